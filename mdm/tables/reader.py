"""A user's file as solved problems. Each row is either used, or named with its line and cause."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mdm.problem.keys import keys_of
from mdm.problem.layout import Layout
from mdm.problem.task import Fields, Problem, Task
from mdm.system import InvalidProblem, UserError, progress, quote, say, warn
from mdm.system.workers import on_all_cores

from .columns import problem_in
from .fields import Row, refusing_undecoded
from .rows import read_rows

_RATING_COLUMNS = ("rating", "difficulty")
_PART = 1000  # rows
_MOST_NOTES = 5  # each row of a JSON file may have other columns
_ENOUGH_FAULTS = 50  # to tell whether the rows are at fault, or the file

Doubts = dict[str, tuple[int, str | None]]  # by column, the hash of a row's cell, and the column's remedy


class Skipped(NamedTuple):
    line: int
    cause: str


@dataclass
class ProblemFile:
    """A file, or a part of one. The three arrays have an entry for each problem."""

    problems: Sequence[Problem]
    lines: np.ndarray  # where it starts
    keys: np.ndarray  # see `key_of`
    difficulties: np.ndarray
    skipped: list[Skipped]
    left_out: dict[str, list[int]]  # the lines that are no problems, by what they are
    rated: bool  # the difficulties are the file's own ratings
    notes: list[str] = field(default_factory=list)  # the choices that were made in reading it

    @classmethod
    def joined(cls, parts: Sequence["ProblemFile"]) -> "ProblemFile":
        left_out: dict[str, list[int]] = {}
        for kind, lines in (item for part in parts for item in part.left_out.items()):
            left_out.setdefault(kind, []).extend(lines)
        return cls(
            [problem for part in parts for problem in part.problems],
            np.concatenate([part.lines for part in parts]),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.difficulties for part in parts]),
            [skipped for part in parts for skipped in part.skipped],
            left_out,
            any(part.rated for part in parts),
            list(dict.fromkeys(note for part in parts for note in part.notes))[:_MOST_NOTES],
        )

    def take(self, rows: np.ndarray) -> list[Problem]:
        problems: Any = self.problems
        return [problems[row] for row in rows] if isinstance(problems, list) else problems.take(rows)


def read_problems(
    task: Task,
    path: Path,
    *,
    layout: Layout | None = None,
    encoding: str | None = None,
    skip_invalid: bool = False,
    by_rating: bool = False,
    quiet: bool = False,
    most_warnings: int | None = 20,
    keep: Callable[[Callable[[], Iterable[ProblemFile]]], ProblemFile] = lambda read: ProblemFile.joined(list(read())),
) -> ProblemFile:
    """Solves every problem and verifies any given answer. With a layout, each must also fit the model.

    `keep` makes the whole from the parts, which it need not ask for if it has them from an earlier time.
    """
    solver = _RowSolver(task, layout, skip_invalid, rated=None if by_rating else False)
    file = keep(lambda: _parts(solver, path, encoding))
    if quiet and file.problems:  # the file will be read again
        return file
    for note in file.notes:
        say(f"{path}: {note}.")
    for kind, lines in file.left_out.items():
        listed = ", ".join(map(str, lines[:5])) + (", …" if len(lines) > 5 else "")
        say(f"{path}: left out {len(lines):,} line{'s' if len(lines) > 1 else ''} as a {kind} ({listed}).")
    for line, cause in file.skipped[:most_warnings]:
        warn(f"{path}, line {line}: {cause}.")
    if file.skipped:
        warn(f"Skipped {len(file.skipped):,} of the {len(file.skipped) + len(file.problems):,} problems in {path}.")
    if not file.problems:
        raise UserError(f"{path} holds no {'usable ' if file.skipped else ''}problems.")
    if by_rating and not file.rated:
        say(f"{path} has no rating column, so difficulty is the task's own.")
    return file


@dataclass
class _RowSolver:
    task: Task
    layout: Layout | None
    skip_invalid: bool
    rated: bool | None  # None until the first problem has shown whether there are ratings

    def __call__(self, rows: Sequence[Row]) -> tuple[ProblemFile, list[Doubts]]:
        """The problems, and for each what its `Task.doubtful_columns` hold."""
        problems, lines, skipped, left_out, doubts = [], [], [], defaultdict(list), []
        notes = [row.note for row in rows if row.note]
        doubtful_among: dict[tuple[str, ...], Mapping[str, str | None]] = {}
        for line, cells, left_out_as, _ in rows:
            if cells is None:
                if left_out_as:
                    left_out[left_out_as].append(line)
                continue
            try:
                if isinstance(cells, InvalidProblem):
                    raise cells
                problem = problem_in(self.task, fields := refusing_undecoded(cells))
                left_out_as = None  # it is a problem, so whatever else is wrong with it is an error
                if self.layout is not None:
                    self.layout.check(problem)
                if self.rated is None:
                    self.rated = any(name in fields for name in _RATING_COLUMNS)
                problems.append(replace(problem, difficulty=_rating(fields)) if self.rated else problem)
                lines.append(line)
                if (names := tuple(cells)) not in doubtful_among:
                    doubtful_among[names] = self.task.doubtful_columns(names)
                    notes += filter(None, [self.task.describe_columns(names)])
                doubts.append(
                    {name: (hash(cells[name]), remedy) for name, remedy in doubtful_among[names].items() if cells[name]}
                )
            except InvalidProblem as error:
                if left_out_as:
                    left_out[left_out_as].append(line)
                    continue
                skipped.append(Skipped(line, str(error)))
                if len(skipped) == _ENOUGH_FAULTS and not self.skip_invalid:
                    break
        arrays = (
            np.array(lines, np.int64),
            keys_of(self.task, problems),
            np.array([p.difficulty for p in problems], float),
        )
        return ProblemFile(problems, *arrays, skipped, dict(left_out), bool(self.rated), notes[:_MOST_NOTES]), doubts


def _parts(solver: _RowSolver, path: Path, encoding: str | None) -> Iterator[ProblemFile]:
    account, read = _ColumnAccount(path, solver.task), 0
    with progress(f"Reading {path.name}", 1) as update:
        rows = read_rows(solver.task, path, encoding, update)
        chunks = chain([list(islice(rows, _PART))], iter(lambda: list(islice(rows, _PART)), []))
        for part, doubts in on_all_cores(solver, chunks):
            read += len(part.problems)
            if part.skipped and not solver.skip_invalid:
                (line, cause), failed = part.skipped[0], len(part.skipped)
                remedy = "Fix it, or pass --skip-invalid."
                if failed > max(read, 1):
                    remedy = (
                        f"{failed} of the first {failed + read} rows fail, so the cause is the file's form, or the "
                        "task's options. --task.problem_column and --task.answer_column choose its columns."
                    )
                raise InvalidProblem(f"{path}, line {line}: {cause}. {remedy}")
            account.check(part, doubts)
            yield part


class _ColumnAccount:
    """Refuses a file in which a column that is left out may be part of the problem: see `Task.doubtful_columns`."""

    def __init__(self, path: Path, task: Task) -> None:
        self.path, self.task = path, task
        self.by_key: dict[int, tuple[int, int, Doubts]] = {}  # a prompt's first row: its line, its answer's hash, ...
        self.first: Doubts | None = None

    def check(self, part: ProblemFile, doubts: Sequence[Doubts]) -> None:
        for key, line, problem, cells in zip(part.keys.tolist(), part.lines, part.problems, doubts, strict=True):
            self.first = cells if self.first is None else self.first
            for name, (_, remedy) in sorted(cells.items() ^ self.first.items(), key=str):
                if remedy:
                    raise UserError(f"{self.path}, line {line}: the column {quote(name)} {remedy}.")
            if not (cells or self.by_key):
                continue
            first_line, answer, first = self.by_key.setdefault(key, (line, hash(problem.answer), cells))
            if answer != hash(problem.answer) and cells != first:
                differing = ", ".join(name for name in first | cells if first.get(name) != cells.get(name))
                raise UserError(
                    f"{self.path}, line {line}: line {first_line} has the same prompt and another answer. They differ "
                    f"in {quote(differing)}, which would be left out. {self.task.columns_hint()}."
                )


def _rating(fields: Fields) -> float:
    text = next((fields[name] for name in _RATING_COLUMNS if name in fields), "")
    if re.fullmatch(r"\s*[-+]?[1-9]\d{0,2}(,\d{3})+\s*", text):
        raise InvalidProblem(
            f"the comma in the rating {quote(text)} may mark thousands or decimals; use none, or a point"
        )
    try:
        rating = float(text.replace(",", "."))
    except ValueError:
        rating = math.nan
    if not math.isfinite(rating):
        raise InvalidProblem(f"the rating {quote(text)} is not a number")
    return int(rating) if rating.is_integer() else rating
