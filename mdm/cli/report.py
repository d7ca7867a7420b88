"""Make one HTML page from finished results. It needs no model.

  mdm report runs/uniform runs/puma --out compared.html
  mdm report runs/study-demo runs/sudoku/audit

Evaluations on one test set are compared, as arms and seeds. Several audits are set side by side.
The figures as PDF, and the tables as CSV and LaTeX, go into a folder beside the page.
"""

import argparse
from pathlib import Path

from mdm.system import AnyDict, stdout

from .arguments import refuse_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="DIR", help="a run, an evaluation, a study or an audit"
    )
    parser.add_argument("--out", type=Path, default=Path("report.html"), metavar="FILE", help="default: report.html")


def run(arguments: argparse.Namespace, overrides: AnyDict) -> None:
    from mdm.report.page import write_report
    from mdm.report.terminal import findings_text

    refuse_overrides(arguments, overrides)
    stdout.print(findings_text(write_report(arguments.folders, arguments.out)))
