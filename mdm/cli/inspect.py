"""Read a file of problems, and print each with its answer, difficulty and stratum as a JSON line.

  mdm inspect sudoku puzzles.csv

The answers come from the task's solver, so no model is needed and no model's size applies.
For a file that is not in Unicode, pass --data.encoding, as in --data.encoding windows-1252.
"""

import argparse
from pathlib import Path
from typing import Any

from mdm.cli.arguments import add_skip_invalid, add_task, print_problem, task_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_task(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, JSON, Parquet or plain text; may be gzipped")
    add_skip_invalid(parser)


def run(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    from mdm.config.resolve import checked_section
    from mdm.config.settings import DataSettings
    from mdm.data.fitting import options_from
    from mdm.tables.reader import read_problems

    reading: dict[str, Any] = {"encoding": overrides.pop("data.encoding", None), "skip_invalid": arguments.skip_invalid}
    task = task_from(arguments, overrides)
    data = checked_section(DataSettings, {"train_file": str(arguments.file), **reading}, "data.")
    if found := options_from(task, data):
        task = task_from(arguments, overrides | {f"task.{name}": value for name, value in found.items()})
    strata = task.strata()
    for problem in read_problems(task, arguments.file, most_warnings=None, **reading).problems:
        print_problem(problem, strata)
