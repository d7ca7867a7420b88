"""What a task, a masking, a decoder and a denoiser can each declare. The core asks this, and never their names."""

from abc import ABC
from collections.abc import Mapping
from typing import ClassVar

from mdm.system import AnyMapping


class Part(ABC):  # noqa: B024
    description: ClassVar[str | None] = None  # a sentence for reports; by default the docstring's first paragraph

    @classmethod
    def implied_settings(cls, options: AnyMapping) -> AnyMapping:
        """Dotted config keys that go with a masking or a denoiser.

        They replace a preset's keys, but not those that the user sets along with this part.
        """
        return {}

    @classmethod
    def hub_models(cls, options: AnyMapping) -> Mapping[str, str]:
        """By option, the Hugging Face models or tokenizers that a task or a denoiser loads. A run notices a change."""
        return {}
