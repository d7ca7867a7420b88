"""Strata: ranges of difficulty, given by their lower edges."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

NATURAL, ALL = "natural", "all"  # the labels of the training distribution, and of a whole file
# What a row of results covers: those two, a stratum, a group with no order, or one of `data.kinds`, which
# does not count in `all`.
RowKind = Literal["natural", "all", "difficulty", "group", "category"]


@dataclass(frozen=True)
class Stratum:
    """The difficulties from `low` up to, but not including, `high`."""

    label: str
    low: float
    high: float = math.inf
    is_ordered: bool = True  # false for a group, such as a subject, which is no harder than another

    @property
    def kind(self) -> RowKind:
        return "difficulty" if self.is_ordered else "group"

    def __contains__(self, difficulty: float) -> bool:
        return self.low <= difficulty < self.high


def strata_from(edges: Sequence[float], *, whole_numbers: bool = True) -> list[Stratum]:
    """Disjoint strata; the last has no upper end. Edges 0, 2, 3 give the labels 0-1, 2 and 3+."""

    def label(low: float, high: float) -> str:
        if high == math.inf:
            return f"{low:g}+"
        if not whole_numbers:
            return f"[{low:g}, {high:g})"
        return f"{low:g}" if high == low + 1 else f"{low:g}-{high - 1:g}"

    ends = [*edges[1:], math.inf]
    return [Stratum(label(low, high), low, high) for low, high in zip(edges, ends, strict=True)]


def kinds_of_rows(labels: Iterable[str], categories: Collection[str]) -> dict[str, RowKind]:
    """For stored rows from before they had a kind."""
    known: dict[str, RowKind] = {NATURAL: "natural", ALL: "all"}
    return {label: "category" if label in categories else known.get(label, "difficulty") for label in labels}


def label_of(difficulty: float, strata: Sequence[Stratum]) -> str:
    """The label of the last stratum that holds `difficulty`: of nested ones, the narrowest."""
    return next((s.label for s in reversed(strata) if difficulty in s), f"<{strata[0].low:g}")


def without_nesting(strata: Sequence[Stratum]) -> Sequence[Stratum]:
    """A file's problem counts in one row, so strata such as "at least 4" end where the next begins."""
    nested = any(low.high > high.low for low, high in pairwise(strata))
    return strata_from([stratum.low for stratum in strata]) if nested else strata
