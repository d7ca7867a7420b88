"""From a file like the paper's Sudoku file to the training set on the device: the first time, and again."""

import csv
import os
import resource
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import mdm
from benchmarks.harness import DEVICE, Trial, clock, in_turn
from mdm.config import registry
from mdm.data.splits import draw

ROWS = int(os.environ.get("MDM_BENCHMARK_ROWS", 100_000))  # the paper's file has 3.8 million


def sudoku(rounds: int) -> None:
    """paper/sudoku on rows that are symmetries of Sudoku-Extreme's; without MDM_PUBLIC_DATA, of easier puzzles."""
    with tempfile.TemporaryDirectory() as folder:
        _write(file := Path(folder, "train.csv"))
        print(f"  {ROWS:,} rows, {file.stat().st_size / 1e6:,.0f} MB", flush=True)
        for use in ("first use", "second use"):
            (timing,) = in_turn({use: partial(_prepare, file)}, 1).values()
            kept, worker = timing.output
            print(f"    {timing.median / ROWS * 1e3:.3f} ms a row; {kept:,} train; a worker's peak {worker:,.0f} MB")


def _write(file: Path) -> None:
    task = registry.build("task", "sudoku", {})
    if public := os.environ.get("MDM_PUBLIC_DATA"):
        lines = Path(public, "sudoku/extreme_train.csv").read_text().splitlines()
        puzzles = [(row["question"], row["answer"], row["rating"]) for row in csv.DictReader(lines)]
    else:
        puzzles = [(p.prompt, p.answer, str(p.difficulty)) for p in islice(draw(task, 0, None), 1000)]
    grids = np.array([[list(text.encode()) for text in puzzle[:2]] for puzzle in puzzles], np.uint8)
    rng = np.random.default_rng(0)
    with file.open("w") as out:
        out.write("source,question,answer,rating\n")
        for row, index in enumerate(islice(cycle(range(len(puzzles))), ROWS)):
            if index == 0:
                moved = grids[..., task.symmetry(rng).prompt]
            question, answer = (grid.tobytes().decode() for grid in moved[index])
            out.write(f"puzzle {row},{question},{answer},{puzzles[index][2]}\n")


def _prepare(file: Path) -> Trial:
    os.environ["MDM_CACHE"] = str(file.with_name("cache"))
    _, data = mdm.build("paper/sudoku", overrides={"data.train_file": file})
    start, sets = clock(), data.sets
    data.training_set_on(DEVICE)
    _ = sets.training_keys, sets.validation, sets.probe
    workers = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3  # most of it is shared with this process
    return Trial(clock() - start, (len(sets.training), workers))
