"""The speed of the decoder `deduce`."""

import os
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

import torch

import mdm
from benchmarks.thresholds import RUNS
from mdm.system.workers import keep_freed_memory


def sudoku_extreme(rounds: int) -> None:
    """strong/sudoku on the 1,000 test puzzles of Sudoku-Extreme, on one thread. It needs MDM_PUBLIC_DATA."""
    if "MDM_PUBLIC_DATA" not in os.environ:
        print("  MDM_PUBLIC_DATA is not set.")
        return
    file, kept = Path(os.environ["MDM_PUBLIC_DATA"], "sudoku/extreme_test.csv"), RUNS / "strong-sudoku"
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        run = mdm.train("strong/sudoku", out=kept, resume=kept.exists(), skip_evaluation=True)
        results = mdm.evaluate(run, data=file, overrides={"evaluation.report": False}, out=Path(folder, "eval"))
    torch.set_num_threads(threads)
    row = results["rows"][0]
    seconds = results["seconds"]["deduce"] / row["n"]
    print(f"  {row['solved']:.1%} solved, in {row['passes']:.0f} passes and {seconds:.2f} s a puzzle")
