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

# Tuples cross between processes several times as fast as Problems.
Part = list[tuple[str, str, float, Mapping[str, Any]]]


def generate(
    task: Task, split: Split, seed: int, count: int, stratum: Stratum | None, disjoint: bool = True
) -> list[Problem]:
    """Up to `count` problems: fewer if there are no more."""

    def make_part(part: int) -> Part:
        problems = islice(draw(task, seed, split, stratum, part, disjoint=disjoint), min(_PART, count - part * _PART))
        return [(problem.prompt, problem.answer, problem.difficulty, problem.metadata) for problem in problems]

    problems: list[Problem] = []
    title = f"Generating {split} problems" + (f" of difficulty {stratum.label}" if stratum else "")
    with progress(title, count) as update:
        if split == "train":
            for part in on_all_cores(make_part, range(-(-count // _PART))):
                problems += [Problem(*row) for row in part]
                update(len(problems))
        else:  # held-out problems are distinct, which takes one stream
            for problem in islice(draw(task, seed, split, stratum, disjoint=disjoint), count):
                problems.append(problem)
                update(len(problems))
    return problems
