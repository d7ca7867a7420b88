"""Which split a problem belongs to, and drawing problems for one.

A hash of the problem's canonical form decides, so the splits cannot overlap, whatever the seeds.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.random import Generator, SeedSequence

from mdm.problem.strata import Stratum
from mdm.problem.task import Problem, Task
from mdm.system.errors import UserError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

_PATIENCE = 20_000  # misses in a row, after which there is taken to be nothing more to find


def key_of(task: Task, problem: Problem) -> int:
    """The problem's identity, as a signed 64-bit number."""
    return hash_of(task.canonical(problem.prompt))


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def keys_of(task: Task, problems: Sequence[Problem]) -> np.ndarray:
    return np.fromiter((key_of(task, problem) for problem in problems), np.int64, len(problems))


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

    return _fitting(lambda: task.construct(rng, stratum) if stratum else iter([task.generate(rng)]), fits)


def _fitting(candidates: Callable[[], Iterator[Problem]], fits: Callable[[Problem], bool]) -> Iterator[Problem]:
    """The first candidate that fits, from one fresh attempt after another."""
    misses = 0
    while misses < _PATIENCE:
        misses += 1
        if isinstance(attempt := candidates(), Problem | None):
            raise UserError("A task's `construct` should yield its problems, and not return one.")
        for problem in attempt:
            if fits(problem):
                misses = 0
                yield problem
                break
            misses += 1
            if misses >= _PATIENCE:
                return
