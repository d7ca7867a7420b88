"""The `Solution`: one decoded problem, step by step, with what came too early and what went wrong first.

A position here is one of the answer's, counted from 0. Where a decoder masks a position again or overwrites it,
only the commit that stands at the end counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import NamedTuple

from mdm.problem.drawing import HIDDEN, Drawing
from mdm.problem.layout import Layout
from mdm.problem.task import Problem
from mdm.problem.tokenizer import MASK

from .statistics import kendall_tau

_MOST_FRAMES = 6


class Step(NamedTuple):
    """One position written, overwritten, or masked again, in which case `token` is `<mask>`."""

    step: int  # the decoder's move, from 0
    position: int
    token: str
    probability: float  # of the token that was written, or taken back


class Commit(NamedTuple):
    """A step whose token stands in the answer."""

    step: int
    position: int
    token: str
    probability: float
    premature: bool  # a position that it depends on was still masked, or had yet to be overwritten


class Examination(NamedTuple):
    commits: int
    premature: int  # of the commits
    tau: float | None  # between the order of the commits and the oracle's
    first_wrong: Commit | None = None
    error: Mapping[str, str | int] | None = None  # the task's own account


class Snapshot(NamedTuple):
    title: str
    drawing: Drawing
    changed: list[int]  # the units that differ from the snapshot before


@dataclass(frozen=True)
class Solution:
    """How a model answered one problem. It draws itself in a notebook.

    Attributes:
        problem: the same with a right answer, or None if the task cannot solve it.
        tokens: what stands at each position of the answer in the end.
        steps: all that the decoder wrote or took back, in order.
        passes: the forward passes that it took.
    """

    layout: Layout = field(repr=False)
    prompt: str
    problem: Problem | None = field(repr=False)
    tokens: Sequence[str]
    steps: Sequence[Step] = field(repr=False)
    passes: int
    out_of_budget: bool = False
    given: Mapping[int, str] = field(default_factory=dict)
    ranks: Sequence[int] = field(default=(), repr=False)  # the oracle's

    @cached_property
    def answer(self) -> str:
        return self.layout.task.join(self.prompt, self.layout.read(self.prompt, self.tokens))

    @cached_property
    def solved(self) -> bool | None:
        """None if no right answer is known."""
        return None if self.problem is None else bool(self.layout.task.verify(self.problem, self.answer))

    @cached_property
    def first_wrong(self) -> Commit | None:
        """The commit that made the answer wrong. None if it is right, or none is to blame, as when masks are left."""
        if self.problem is None or self.solved:
            return None
        commits = self._commits
        if faults := self.layout.task.faults(self.problem, self._units):
            units = {position: self.unit_of(position) for position in commits}
            groups = [[commits[position] for position, unit in units.items() if unit in fault] for fault in faults]
            first = min(filter(None, groups), key=max, default=[])
            return min(first, key=lambda commit: (commit.probability, -commit.step), default=None)
        right = [token for token, _ in self.layout.write(self.problem)]
        return min((commit for commit in commits.values() if commit.token != right[commit.position]), default=None)

    def examine(self, solved: bool) -> Examination:
        """For the diagnosis. A file may accept an answer that the problem alone does not, so `solved` is passed."""
        assert self.problem is not None
        units = [unit for _, unit in self.layout.write(self.problem)]
        commits = [each for each in self._commits.values() if units[each.position] is not None]  # fillers have no order
        tau = kendall_tau([commit.step for commit in commits], [self.ranks[commit.position] for commit in commits])
        counts = len(commits), sum(commit.premature for commit in commits), tau
        if solved:
            return Examination(*counts)
        unit = None if self.first_wrong is None else self.unit_of(self.first_wrong.position)
        error = self.layout.task.describe_error(self.problem, self._units, unit)
        return Examination(*counts, self.first_wrong, dict(error))

    def states(self) -> Iterator[tuple[list[Step], list[str]]]:
        """The start, and then each move that changed something: its steps, and the tokens after it."""
        written = [self.given.get(position, HIDDEN) for position in range(len(self.tokens))]
        yield [], list(written)
        for _, group in groupby(self.steps, attrgetter("step")):
            steps = list(group)
            for step in steps:
                written[step.position] = HIDDEN if step.token == MASK else step.token
            yield steps, list(written)

    def snapshots(self) -> Iterator[Snapshot]:
        """The task's drawing after a few evenly spaced moves."""
        states, shown = list(self.states()), range(1, _MOST_FRAMES + 1)
        before, last = self.layout.read(self.prompt, states[0][1]), self.steps[-1].step + 1 if self.steps else 0
        for index in sorted({-(-(len(states) - 1) * frame // _MOST_FRAMES) for frame in shown}):
            steps, written = states[index]
            units = self.layout.read(self.prompt, written)
            changed = [unit for unit, (old, new) in enumerate(zip_longest(before, units)) if old != new]
            title = f"After pass {steps[0].step + 1 if steps else 0} of {last}"
            yield Snapshot(title, self.layout.task.draw(self.prompt, units), changed)
            before = units

    def unit_of(self, position: int) -> int | None:
        """The unit that changes if the position is hidden. An end token belongs to the one after the last."""
        without = self.layout.read(self.prompt, [*self._written[:position], HIDDEN, *self._written[position + 1 :]])
        return next((unit for unit, (a, b) in enumerate(zip_longest(self._units, without)) if a != b), None)

    def _repr_html_(self) -> str:
        frames = "".join(
            f"<div><small>{title}</small><pre>{drawing.html(changed)}</pre></div>"
            for title, drawing, changed in self.snapshots()
        )
        verdict = {True: "Solved", False: "Not solved", None: "Not checked"}[
            self.solved
        ] + f", in {self.passes} passes."
        if wrong := self.first_wrong:
            verdict += (
                f" The first wrong step is {wrong.step}: {wrong.token!r} at position {wrong.position},"
                f" with probability {wrong.probability:.3f}."
            )
        return f'<div style="display: flex; flex-wrap: wrap; gap: 0 2em">{frames}</div><p>{escape(verdict)}</p>'

    @cached_property
    def _commits(self) -> dict[int, Commit]:
        """By position."""
        assert self.problem is not None
        needs, commits, overwritten_at = self.layout.dependencies(self.problem), dict[int, Commit](), dict[int, int]()
        for _, group in groupby(self.steps, attrgetter("step")):
            steps, known = list(group), commits.keys() | self.given.keys()
            for step in steps:
                if step.token == MASK:
                    commits.pop(step.position, None)
                else:
                    overwritten_at[step.position] = step.step if step.position in commits else -1
                    commits[step.position] = Commit(*step, premature=not known.issuperset(needs[step.position]))
        for position, commit in commits.items():
            if any(overwritten_at.get(other, -1) >= commit.step for other in needs[position]):
                commits[position] = commit._replace(premature=True)
        return commits

    @cached_property
    def _written(self) -> list[str]:
        return [HIDDEN if token == MASK else token for token in self.tokens]

    @cached_property
    def _units(self) -> list[str]:
        return self.layout.read(self.prompt, self._written)
