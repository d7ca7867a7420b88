"""The hooks of a `Task` that cut its text into what a model reads and writes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from mdm.problem.problem import Problem
from mdm.problem.tokenizer import Tokenizer
from mdm.system.errors import InvalidProblem


class EncodingHooks(ABC):
    """By default every character is a symbol of the prompt, or a unit of the answer."""

    symbols: ClassVar[Sequence[str]]
    layouts: ClassVar[Mapping[str, type]] = {}  # the task's own subclasses of `Layout`, beside `sequence`
    decided_by_data: ClassVar[Sequence[str]] = ()  # the options that `options_from_data` fills in where they are None
    private_options: ClassVar[Sequence[str]] = ()  # those that hold the user's text. Results have only their hashes

    @property
    @abstractmethod
    def prompt_length(self) -> int: ...

    def make_tokenizer(self) -> Tokenizer:
        """How the task's text is cut into `symbols`: by default, into characters."""
        return Tokenizer(self.symbols)

    @cached_property
    def _task_tokenizer(self) -> Tokenizer:
        return self.make_tokenizer()

    def prompt_symbols(self, prompt: str) -> list[str]:
        return self._task_tokenizer.split(prompt)

    def units(self, problem: Problem) -> list[str]:
        return self._task_tokenizer.split(problem.answer)

    def clues(self, prompt: str) -> Sequence[str | None] | None:
        """If the prompt fixes the answer's shape: each unit that it gives away, and None for the others."""
        return None

    def join(self, prompt: str, units: Sequence[str]) -> str:
        """The answer that a model's units spell. The inverse of `units`."""
        return self._task_tokenizer.join(units)

    def check_size(self, prompt: str) -> None:
        """Raises `InvalidProblem` if a model trained with these options cannot hold the problem."""
        size = len(self.prompt_symbols(prompt))
        if size > self.prompt_length:
            raise InvalidProblem(f"the problem has {size} symbols, and the model holds {self.prompt_length}")

    def check_answer_size(self, problem: Problem) -> None:  # noqa: B027
        """The same for the answer, where the task can name a better remedy than the layout."""

    def options_from_data(self, read: Callable[..., Sequence[Problem]]) -> Mapping[str, Any]:
        """Options that the data decide, such as a vocabulary. `read()` gives the training file's problems, and
        `read(path)` another file's. One that the run will hold out has the key `held out` in its metadata.

        The task is built again with them before training, and they stay with the run.
        """
        return {}

    @classmethod
    def options_to_evaluate(cls, options: Mapping[str, Any], trained: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """What changes in the options for an evaluation. `trained` are the run's, or None for a model as it is."""
        return {}

    def options_to_export(self, *, test_set: bool, examples: bool) -> Mapping[str, Any]:
        """What changes in the options for an export, which takes the user's test rows and examples only on request."""
        return {}

    @classmethod
    def hub_models(cls, options: Mapping[str, Any]) -> Mapping[str, str]:
        """By option, the Hugging Face models or tokenizers that it loads. A run notices if one of them changes."""
        return {}
