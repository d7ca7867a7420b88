"""Read a file of problems, and print each with its answer, difficulty and stratum as a JSON line.

  mdm inspect sudoku puzzles.csv

The answers come from the task's solver, so no model is needed and no model's size applies.
For a file that is not in Unicode, pass --data.encoding, as in --data.encoding windows-1252.
"""

import argparse
from pathlib import Path

from mdm.system import AnyDict

from .arguments import add_skip_invalid, add_task, print_problem, task_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_task(parser)
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, JSON, Parquet or plain text; may be gzipped")
    add_skip_invalid(parser)


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.tables.reader import read_problems

    reading: AnyDict = {"encoding": overrides.pop("data.encoding", None), "skip_invalid": arguments.skip_invalid}
    task = task_from(arguments, overrides, train_file=str(arguments.file), **reading)
    strata = task.strata()
    for problem in read_problems(task, arguments.file, most_warnings=None, **reading).problems:
        print_problem(problem, strata)
