"""How the time to read a user's file grows with its rows, in each form."""

import json
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import pyarrow
from pyarrow import parquet

from mdm.config import registry
from mdm.data.splits import draw
from mdm.problem.task import Problem
from mdm.tables.reader import read_problems

_FEW = 1000  # rows

Write = Callable[[list[Problem], Path], object]


def _rows(problems: list[Problem]) -> list[dict[str, str]]:
    return [{"problem": problem.prompt, "answer": problem.answer} for problem in problems]


def _lines(line: Callable[[Problem], str], header: str = "") -> Write:
    return lambda problems, path: path.write_text(header + "".join(f"{line(problem)}\n" for problem in problems))


def _grid(problem: Problem) -> list[list[int]]:
    return [[int(cell) for cell in problem.prompt.replace(".", "0")[start : start + 9]] for start in range(0, 81, 9)]


FORMS: dict[str, tuple[str, dict[str, int], Write]] = {
    "CSV": ("addition", {}, _lines(lambda p: f"{p.prompt},{p.answer}", "problem,answer\n")),
    "JSON array": ("addition", {}, lambda problems, path: path.write_text(json.dumps(_rows(problems), indent=1))),
    "Parquet": (
        "addition",
        {},
        lambda problems, path: parquet.write_table(pyarrow.Table.from_pylist(_rows(problems)), path),
    ),
    "worded sums": ("addition", {}, _lines(lambda p: f"What is {p.prompt.replace('+', ' plus ')}?")),
    "nested lists": ("sudoku", {}, _lines(lambda p: json.dumps({"clues": _grid(p)}))),
    "4 × 4 Sudoku": ("sudoku", {"size": 4}, _lines(lambda p: p.prompt)),
    "mazes on one line": (
        "maze",
        {},
        _lines(lambda p: "1," + p.prompt.replace("\n", "").replace("E", "G"), "id,maze\n"),
    ),
    "target as output": (
        "countdown",
        {},
        _lines(lambda p: json.dumps(dict(zip(("input", "output"), p.prompt.rsplit(",", 1), strict=True)))),
    ),
}


def growth(rounds: int) -> None:
    """Reading, solving and verifying 1,000 rows and 7,000, in processor time. So few stay on one core."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problems")
        for name, (task_name, options, write) in FORMS.items():
            task = registry.build("task", task_name, options)
            sample, seconds = list(islice(draw(task, 0, None), 200)), []
            for count in (10, _FEW, 7 * _FEW):  # the first is for whatever happens only once
                write(list(islice(cycle(sample), count)), path)
                start = time.process_time()
                assert len(read_problems(task, path).problems) == count
                seconds.append(time.process_time() - start)
            print(
                f"  {name}: {seconds[2] / 7 / _FEW * 1e6:.0f} µs a row, {seconds[2] / seconds[1]:.1f} × the time",
                flush=True,
            )
