"""Which split a problem belongs to, and generating problems for one, on every core if they are many.

A hash of the problem's canonical form decides, so the splits cannot overlap, whatever the seeds. A training set is
made of parts with streams of their own, so it is the same on any number of cores.
"""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.random import Generator, SeedSequence

from mdm.problem.keys import key_of
from mdm.problem.strata import Stratum
from mdm.problem.task import Problem, Task
from mdm.system import AnyMapping, UserError, progress
from mdm.system.workers import on_all_cores

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

_PATIENCE = 20_000  # misses in a row, after which there is taken to be nothing more to find


def in_split(keys: Any, split: Split) -> Any:
    """For one key or an array of them. Test and validation have a tenth each."""
    return keys % 10 > 1 if split == "train" else keys % 10 == ("test", "validation").index(split)


def stream(seed: int, purpose: str, index: int = 0) -> Generator:
    """Random numbers that are independent of those for any other seed, purpose or index."""
    return np.random.default_rng(SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index)))


def draw(
    task: Task, seed: int, split: Split | None, stratum: Stratum | None = None, part: int = 0, *, disjoint: bool = True
) -> Iterator[Problem]:
    """Problems of a split (None for any), natural or of one stratum, until no more can be found.

    Only training problems may repeat: they are a sample of the distribution, not a set to count over.
    Without `disjoint`, every split is such a sample, and may share problems with the others.
    """
    rng = stream(seed, f"{split} {stratum.label if stratum else 'natural'}", part)
    seen: set[int] = set()

    def fits(problem: Problem) -> bool:
        if stratum and problem.difficulty not in stratum:
            return False
        if not disjoint:
            return True
        key = key_of(task, problem)
        if (split and not in_split(key, split)) or key in seen:
            return False
        if split != "train":
            seen.add(key)
        return True

    misses = 0
    while misses < _PATIENCE:  # each fresh attempt gives its first candidate that fits
        misses += 1
        attempt = task.construct(rng, stratum) if stratum else [task.generate(rng)]
        if isinstance(attempt, Problem | None):
            raise UserError("A task's `construct` should yield its problems, and not return one.")
        for problem in attempt:
            if fits(problem):
                misses = 0
                yield problem
                break
            misses += 1
            if misses >= _PATIENCE:
                return


_PART = 1000  # problems
_SECONDS_BETWEEN_LINES = 10  # of progress, in a log file

# Tuples cross between processes several times as fast as Problems.
Part = list[tuple[str, str, float, AnyMapping]]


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
