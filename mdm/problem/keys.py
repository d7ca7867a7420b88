"""A problem's identity as a number, by which splits, repeats and seen problems are told."""

import hashlib
from collections.abc import Sequence

import numpy as np

from .task import Problem, Task


def key_of(task: Task, problem: Problem) -> int:
    """The problem's identity, as a signed 64-bit number."""
    return hash_of(task.canonical(problem.prompt))


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def keys_of(task: Task, problems: Sequence[Problem]) -> np.ndarray:
    return np.fromiter((key_of(task, problem) for problem in problems), np.int64, len(problems))
