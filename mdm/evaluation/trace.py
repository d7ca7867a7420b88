"""One decoded problem, commit by commit: what came too early, and what went wrong first.

Positions are counted as slots here: the maskable ones, from 0. Where a decoder masks a slot again or
overwrites it, only the commit that stands at the end counts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import NamedTuple

from mdm.decoding.loop import Decoded, Event
from mdm.evaluation.schemas import WrongCommit
from mdm.evaluation.statistics import kendall_tau
from mdm.problem.batch import Batch
from mdm.problem.drawing import HIDDEN
from mdm.problem.layout import Layout
from mdm.problem.task import Problem
from mdm.problem.tokenizer import MASK


class Commit(NamedTuple):
    step: int  # the decoder's move, from 0
    position: int  # the slot
    token: str
    probability: float
    premature: bool  # a slot that it depends on was still masked, or had yet to be overwritten

    def as_record(self) -> WrongCommit:
        return WrongCommit(**self._asdict())  # type: ignore[typeddict-item]


class Examination(NamedTuple):
    commits: int
    premature: int  # of the commits
    tau: float | None  # between the order of the commits and the oracle's
    first_wrong: Commit | None = None
    error: Mapping[str, str | int] | None = None  # the task's own account


@dataclass(frozen=True)
class Trace:
    layout: Layout
    problem: Problem
    events: Sequence[Event]  # their positions are slots
    ranks: Sequence[int]

    def examine(self, solved: bool) -> Examination:
        units = [unit for _, unit in self.layout.write(self.problem)]
        commits = [commit for slot, commit in self.commits.items() if units[slot] is not None]  # fillers have no order
        tau = kendall_tau([commit.step for commit in commits], [self.ranks[commit.position] for commit in commits])
        counts = len(commits), sum(commit.premature for commit in commits), tau
        if solved:
            return Examination(*counts)
        first = self.first_wrong()
        unit = None if first is None else self.unit_of(first.position)
        return Examination(*counts, first, dict(self.layout.task.describe_error(self.problem, self.units, unit)))

    def states(self) -> Iterator[tuple[list[Event], list[str]]]:
        """The events of each move that changed something, and the slots' tokens after it."""
        names = [HIDDEN if name == MASK else name for name in self.layout.tokenizer.tokens]
        written = [HIDDEN] * len(self.ranks)
        for _, group in groupby(self.events, attrgetter("step")):
            events = list(group)
            for event in events:
                written[event.position] = names[event.token]
            yield events, written

    @cached_property
    def commits(self) -> dict[int, Commit]:
        """By slot."""
        needs, mask_token = self.layout.dependencies(self.problem), self.layout.specification.mask_token
        commits: dict[int, Commit] = {}
        overwritten_at: dict[int, int] = {}
        for events, written in self.states():
            early = [any(other not in commits for other in needs[event.position]) for event in events]
            for (step, slot, token, probability), premature in zip(events, early, strict=True):
                if token == mask_token:
                    del commits[slot]
                else:
                    overwritten_at[slot] = step if slot in commits else -1
                    commits[slot] = Commit(step, slot, written[slot], probability, premature)
        for slot, commit in commits.items():
            if any(overwritten_at.get(other, -1) >= commit.step for other in needs[slot]):
                commits[slot] = commit._replace(premature=True)
        return commits

    @cached_property
    def written(self) -> list[str]:
        return [self.commits[slot].token if slot in self.commits else HIDDEN for slot in range(len(self.ranks))]

    @cached_property
    def units(self) -> list[str]:
        return self.layout.read(self.problem.prompt, self.written)

    def first_wrong(self) -> Commit | None:
        """Of a wrong answer. None if no commit is to blame, as when slots were left masked."""
        faults = self.layout.task.faults(self.problem, self.units)
        if faults:
            units = {slot: self.unit_of(slot) for slot in self.commits}
            groups = [[self.commits[slot] for slot, unit in units.items() if unit in fault] for fault in faults]
            first = min(filter(None, groups), key=max, default=[])
            return min(first, key=lambda commit: (commit.probability, -commit.step), default=None)
        right = [token for token, _ in self.layout.write(self.problem)]
        return min((commit for commit in self.commits.values() if commit.token != right[commit.position]), default=None)

    def unit_of(self, slot: int) -> int | None:
        """The unit that changes if the slot is hidden. An end token belongs to the one after the last."""
        without = self.layout.read(self.problem.prompt, [*self.written[:slot], HIDDEN, *self.written[slot + 1 :]])
        return next((unit for unit, (a, b) in enumerate(zip_longest(self.units, without)) if a != b), None)


def traces_of(layout: Layout, problems: Sequence[Problem], batch: Batch, decoded: Decoded) -> Iterator[Trace]:
    rows = zip(problems, decoded.trajectories, batch.maskable.cpu().numpy(), batch.ranks.cpu().numpy(), strict=True)
    for problem, events, maskable, ranks in rows:
        slots = (maskable.cumsum() - 1).tolist()
        in_slots = [Event(step, slots[position], token, p) for step, position, token, p in events]
        yield Trace(layout, problem, in_slots, ranks[maskable].tolist())
