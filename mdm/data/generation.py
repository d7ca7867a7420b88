"""Generates a set of problems, on every core when it is large.

A training set is made of parts with streams of their own, so it is the same on any number of cores.
"""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from mdm.data.splits import Split, draw
from mdm.problem.strata import Stratum
from mdm.problem.task import Problem, Task
from mdm.system.console import progress
from mdm.system.workers import on_all_cores

_PART = 1000  # problems
_SECONDS_BETWEEN_LINES = 10  # of progress, in a log file

# Tuples cross between processes several times as fast as Problems.
Part = list[tuple[str, str, float, Mapping[str, Any]]]


def generate(
    task: Task, split: Split, seed: int, count: int, stratum: Stratum | None, disjoint: bool = True
) -> list[Problem]:
    """Up to `count` problems: fewer if there are no more."""

    def make_part(part: int) -> Part:
        problems = islice(draw(task, seed, split, stratum, part, disjoint=disjoint), min(_PART, count - part * _PART))
        return [(problem.prompt, problem.answer, problem.difficulty, problem.metadata) for problem in problems]

    part_size = _PART if split == "train" else count  # held-out problems are distinct, which takes one stream
    problems: list[Problem] = []
    title = f"Generating {count:,} {split} problems" + (f" of difficulty {stratum.label}" if stratum else "")
    with progress(title, count, every=_SECONDS_BETWEEN_LINES) as update:
        # The first part reports each problem: those of a rare stratum can take a second each.
        for problem in islice(draw(task, seed, split, stratum, disjoint=disjoint), min(part_size, count)):
            problems.append(problem)
            update(len(problems), f"({len(problems):,})")
        starts = range(part_size, count, part_size) if problems else ()  # an empty stratum is not searched again
        for start, part in zip(starts, on_all_cores(make_part, range(1, len(starts) + 1)), strict=True):
            problems += [Problem(*row) for row in part]
            update(start + len(part), f"({len(problems):,})")
    return problems
