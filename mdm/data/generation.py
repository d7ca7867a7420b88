"""Generates a set of problems, on every core when it is large.

A training set is made of parts with streams of their own, so it is the same on any number of cores.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import Any

from mdm.data.splits import Split, draw
from mdm.problem.strata import Stratum
from mdm.problem.task import Problem, Task
from mdm.system.console import progress

_PART = 1000  # problems
_FEWEST_PARTS_FOR_WORKERS = 8

Part = list[
    tuple[str, str, float, Mapping[str, Any]]
]  # tuples cross between processes several times as fast as Problems
_make_part: Callable[[int], Part]  # in a worker


def generate(task: Task, split: Split, seed: int, count: int, stratum: Stratum | None) -> list[Problem]:
    """Up to `count` problems: fewer if there are no more."""

    def make_part(part: int) -> Part:
        problems = islice(draw(task, seed, split, stratum, part), min(_PART, count - part * _PART))
        return [(problem.prompt, problem.answer, problem.difficulty, problem.metadata) for problem in problems]

    problems: list[Problem] = []
    title = f"Generating {split} problems" + (f" of difficulty {stratum.label}" if stratum else "")
    with progress(title, count) as update:
        if split == "train":
            for part in _parts(make_part, -(-count // _PART)):
                problems += [Problem(*row) for row in part]
                update(len(problems))
        else:  # held-out problems are distinct, which takes one stream
            for problem in islice(draw(task, seed, split, stratum), count):
                problems.append(problem)
                update(len(problems))
    return problems


def _parts(make_part: Callable[[int], Part], parts: int) -> Iterator[Part]:
    yield make_part(0)  # here, so that the workers inherit whatever numba has compiled
    # Only a fork hands a plug-in's task to a worker, and only Linux forks safely.
    if sys.platform != "linux" or parts < _FEWEST_PARTS_FOR_WORKERS or multiprocessing.current_process().daemon:
        yield from map(make_part, range(1, parts))
        return
    workers = min(len(os.sched_getaffinity(0)), parts - 1)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (make_part,))
    try:
        yield from pool.map(_work, range(1, parts))
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(make_part: Callable[[int], Part]) -> None:
    global _make_part
    _make_part = make_part
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    set_parent_death_signal = 1  # from prctl.h: an orphan would hold the run's lock for ever
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def _work(part: int) -> Part:
    return _make_part(part)
