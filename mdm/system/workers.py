"""What this process asks of the operating system: workers on every core, and that it may keep freed memory.

The workers are forked, and not joblib's: those would each load the task again, and compile its solver.
"""

import ctypes
import multiprocessing
import os
import platform
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

_FEWEST_PARTS = 8  # for which it pays to start workers
_work: Callable[[Any], Any]  # in a worker


def on_all_cores(work: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """Like `map`. Only a few parts are taken ahead of the results, so they need not all fit in memory."""
    parts = iter(parts)
    yield from map(work, islice(parts, 1))  # here, so that the workers inherit whatever numba has compiled
    next_few = list(islice(parts, _FEWEST_PARTS - 1))
    # Only a fork hands a plug-in's task to a worker, and only Linux forks safely.
    if sys.platform != "linux" or len(next_few) < _FEWEST_PARTS - 1 or multiprocessing.current_process().daemon:
        yield from map(work, chain(next_few, parts))
        return
    workers = min(len(os.sched_getaffinity(0)), 32)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (work,))
    pending: deque[Future[Result]] = deque()
    try:
        for part in chain(next_few, parts):
            pending.append(pool.submit(_do, part))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    end_with_parent(signal.SIGKILL)  # an orphan would hold the run's lock for ever


def end_with_parent(number: int) -> None:
    """On Linux: this process gets that signal when its parent ends, even by being killed."""
    set_parent_death_signal = 1  # from prctl.h
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(set_parent_death_signal, number)


def _do(part: Any) -> Any:
    return _work(part)


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and the next step faults it back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
