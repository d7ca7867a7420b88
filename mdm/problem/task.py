"""The `Task`: a family of problems, their answers and what makes one hard.

A task thinks in text and in *answer units*, the pieces that a model writes one at a time: a digit,
a cell, a number. It never sees a token position; those belong to the `Layout`.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import ClassVar, Literal

from numpy.random import Generator

from mdm.problem.diagnosing import DiagnosisHooks
from mdm.problem.encoding import EncodingHooks
from mdm.problem.problem import Problem, Symmetry
from mdm.problem.reading import ReadingHooks
from mdm.problem.sampling import SamplingHooks
from mdm.system.errors import MissingAbility

__all__ = ["Problem", "Symmetry", "Task"]


class Task(EncodingHooks, SamplingHooks, ReadingHooks, DiagnosisHooks):
    """A family of problems. A subclass supplies `symbols`, `edges` and the two lengths; the rest is optional.

    Three abilities are worth adding. Without `generate`, problems come from a file. Without `solve`, a file
    must give the answers. Without `order`, there is no oracle decoder, and so no diagnosis.

    The arguments of the constructor are the task's options: `--task.NAME VALUE`.

    Every further hook has a default, and is found by its job: `EncodingHooks` for tokens and sizes, `SamplingHooks`
    for strata and splits, `ReadingHooks` for users' files, and `DiagnosisHooks` for explaining wrong answers.
    """

    symbols: ClassVar[Sequence[str]]  # every symbol of a prompt, and every token of an answer

    @property
    @abstractmethod
    def edges(self) -> Sequence[float]:
        """The lower edges of the strata, rising. Like the two lengths, it may be a class attribute."""

    @property
    @abstractmethod
    def prompt_length(self) -> int:
        """The most symbols that a prompt has."""

    @property
    @abstractmethod
    def answer_length(self) -> int:
        """The most tokens that an answer's units have together."""

    def generate(self, rng: Generator) -> Problem:
        """A problem from the natural distribution, drawn with `rng` alone."""
        raise MissingAbility(
            f"The task {type(self).__name__} cannot generate problems. Give it `generate`, or pass a file with "
            "enough problems as --data.train_file."
        )

    def solve(self, prompt: str) -> Problem:
        """The problem that a user's text describes, in its tidy form. Raises `InvalidProblem`."""
        raise MissingAbility(f"The task {type(self).__name__} cannot solve problems. Give it `solve`.")

    def verify(self, problem: Problem, answer: str) -> bool:
        """Whether `answer`, which may be any text at all, is right."""
        return answer == problem.answer

    def final_value(self, answer: str) -> Hashable | None:
        """What an answer comes to, or None if it says nothing. Answers of equal value vote together."""
        return answer

    @property
    def has_several_answers(self) -> bool:
        """Whether `verify` may accept others than the reference. By default, whether the subclass overrides it."""
        return type(self).verify is not Task.verify

    def order(self, problem: Problem) -> Sequence[int]:
        """The oracle's rank of each answer unit: from 0, lowest first, ties allowed."""
        raise MissingAbility(f"The task {type(self).__name__} has no oracle order. Give it `order`.")

    def can(self, ability: Literal["generate", "solve", "order"]) -> bool:
        """Whether the subclass supplies that method."""
        return getattr(type(self), ability) is not getattr(Task, ability)
