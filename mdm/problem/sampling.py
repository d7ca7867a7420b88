"""The hooks of a `Task` that shape its sets of problems: strata, splits and symmetries."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from numpy.random import Generator

from mdm.problem.problem import Problem, Symmetry
from mdm.problem.strata import Stratum, strata_from
from mdm.system.errors import MissingAbility, quote


class SamplingHooks(ABC):
    """By default a stratum is filled by drawing natural problems, and two problems are one if their prompts are."""

    fewer_is_harder: ClassVar[bool] = False  # true if the hardest stratum is the lowest

    @property
    @abstractmethod
    def edges(self) -> Sequence[float]: ...

    @abstractmethod
    def generate(self, rng: Generator) -> Problem: ...

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        """Candidates for one problem of `stratum`; the first that fits is taken. Override it for rare strata."""
        yield self.generate(rng)

    def strata(self) -> list[Stratum]:
        return strata_from(self.edges)

    def canonical(self, prompt: str) -> str:
        """The same text for all prompts that are one problem in disguise. It decides the split."""
        return prompt

    def symmetry(self, rng: Generator) -> Symmetry | None:
        """A random symmetry, if the task has any. It must leave `canonical` unchanged."""
        return None

    def is_of_kind(self, problem: Problem, kind: str) -> bool:
        """Whether the problem is of a kind that is no range of difficulty. `data.kinds` gives each a row of results."""
        raise MissingAbility(f"The task {type(self).__name__} knows no problems of the kind {quote(kind)}.")

    def always_shown(self) -> Sequence[Problem]:
        """Solved examples that go with every prompt. A model that trains with them has seen them."""
        return ()
