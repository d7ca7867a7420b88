"""Measures rivals in turn, each in a process of its own, so that neither inherits the other's memory."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class Trial(NamedTuple):
    seconds: float
    output: Any = None  # for checking that the rivals did the same work


@dataclass(frozen=True)
class Timing:
    seconds: list[float]
    peak_megabytes: float
    output: Any

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        spread = f"{min(self.seconds):.3g} to {max(self.seconds):.3g}"
        return f"{self.median:.3g} s ({spread}), peak {self.peak_megabytes:,.0f} MB"


def in_turn(rivals: Mapping[str, Callable[[], Trial]], rounds: int) -> dict[str, Timing]:
    """Runs each rival once a round, and prints the medians. The functions must be picklable."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in rivals}
        trials = [{name: workers[name].submit(run).result() for name, run in rivals.items()} for _ in range(rounds)]
        timings = {
            name: Timing([t[name].seconds for t in trials], worker.submit(_peak).result(), trials[-1][name].output)
            for name, worker in workers.items()
        }
    for name, timing in timings.items():
        print(f"  {name}: {timing}")
    return timings


def clock() -> float:
    """The time, once the device has done what it was asked."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _peak() -> float:
    if DEVICE.type == "cuda" and torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated() / 1e6
    if sys.platform == "linux":  # there, `ru_maxrss` starts from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
