"""From settings to the objects that they name, and back."""

from collections.abc import Iterable
from typing import Any

from mdm.config import registry
from mdm.config.code import code_digest
from mdm.config.resolve import COMPONENTS
from mdm.config.settings import Settings
from mdm.problem.layout import Layout


def build_layout(settings: Settings) -> Layout:
    task = registry.build("task", settings.task.name, settings.task.options)
    return registry.build_layout(settings.layout, task)


def build_denoiser(settings: Settings, layout: Layout) -> Any:
    return registry.build("denoiser", settings.denoiser.name, settings.denoiser.options, layout.specification)


def build_masking(settings: Settings) -> Any:
    return registry.build("masking", settings.masking.name, settings.masking.options)


def training_plugins(settings: Settings) -> dict[str, str]:
    """By "KIND NAME", a hash of the source of the task, the denoiser and the masking, if they are the user's."""
    return _digests((kind, getattr(settings, kind).name) for kind in COMPONENTS)


def decoder_plugins(settings: Settings) -> dict[str, str]:
    """The same for the decoders of the final evaluation."""
    return _digests(("decoder", label.partition(":")[0]) for label in settings.evaluation.decoders)


def _digests(parts: Iterable[tuple[str, str]]) -> dict[str, str]:
    named = ((kind, name) for kind, name in parts if not name.startswith("<"))
    digests = {f"{kind} {name}": code_digest(registry.lookup(kind, name), with_built_in=False) for kind, name in named}
    return {key: digest for key, digest in digests.items() if digest}
