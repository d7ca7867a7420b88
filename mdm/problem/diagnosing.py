"""The hooks of a `Task` that let a report explain a wrong answer."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from mdm.problem.drawing import Cell, Drawing
from mdm.problem.problem import Problem
from mdm.system.errors import MissingAbility, quote


class DiagnosisHooks:
    """A diagnosis needs only `Task.order`. Each of these makes it say more."""

    description: ClassVar[str | None] = None  # a sentence for reports: what the task is, and what difficulty counts
    caveat: ClassVar[str | None] = None  # why the oracle's scores are no evidence; no verdict then rests on them
    error_facts: ClassVar[Mapping[str, str]] = {}  # for reports: what each fact of `describe_error` means

    def other_order(self, problem: Problem, name: str) -> Sequence[int]:
        """Like `order`, for a task with several oracles. The decoder `oracle:order=NAME` follows it."""
        raise MissingAbility(f"The task {type(self).__name__} has no order named {quote(name)}.")

    def dependencies(self, problem: Problem) -> Sequence[Sequence[int]] | None:
        """For each answer unit, the units that it is worked out from. They rank before it.

        Without these, a unit is taken to depend on those of the rank before its own.
        """
        return None

    def faults(self, problem: Problem, units: Sequence[str]) -> Sequence[Sequence[int]] | None:
        """For a task with several right answers: groups of a wrong answer's `units` that cannot stand together.

        The group that was completed first made the answer invalid, and its least likely commit takes the
        blame. Without this, the blame goes to the first commit that differs from the reference answer.
        """
        return None

    def describe_error(self, problem: Problem, units: Sequence[str], first: int | None) -> Mapping[str, str | int]:
        """Facts about a wrong answer, whose values the diagnosis counts. `first` is the first wrong commit's unit."""
        return {}

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        """A picture of the problem with the units written so far; the others are a middle dot."""
        return Drawing([[Cell(prompt)], [Cell(text, unit) for unit, text in enumerate(units)]])
