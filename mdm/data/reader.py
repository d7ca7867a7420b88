"""A user's file as solved problems. Each row is either used, or named with its line and cause."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from mdm.data.rows import read_rows
from mdm.problem.layout import Layout
from mdm.problem.task import Problem, Task
from mdm.system.console import progress, say, warn
from mdm.system.errors import InvalidProblem, UserError, quote

_RATING_COLUMNS = ("rating", "difficulty")
_BAR = 1000  # the steps of the progress bar


class Skipped(NamedTuple):
    line: int
    cause: str


@dataclass
class ProblemFile:
    problems: list[Problem] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # where each problem starts
    skipped: list[Skipped] = field(default_factory=list)
    rated: bool = False  # the difficulties are the file's own ratings


def _problem_from(task: Task, fields: Mapping[str, str]) -> Problem:
    prompt = task.prompt_from(fields)
    if prompt is None:
        raise InvalidProblem(f"none of the fields {quote(', '.join(fields))} holds the problem. {task.columns_hint()}")
    if not prompt.strip():
        raise InvalidProblem("the problem is empty")
    answer = next((fields[name] for name in task.answer_columns if fields.get(name, "").strip()), None)
    if not task.can("solve"):
        if answer is None:
            raise InvalidProblem(
                f"the row has no answer under {' or '.join(task.answer_columns)}, and the task cannot solve"
            )
        return task.given_problem(prompt, answer, fields)
    problem = task.solve(prompt)
    return problem if answer is None else task.with_answer(problem, answer)


def read_problems(
    task: Task,
    path: Path,
    *,
    layout: Layout | None = None,
    skip_invalid: bool = False,
    by_rating: bool = False,
    quiet: bool = False,
    most_warnings: int | None = 20,
    parse: Callable[[Task, Mapping[str, str]], Problem] = _problem_from,
) -> ProblemFile:
    """Solves every problem and verifies any given answer. With a layout, each must also fit the model."""
    file = ProblemFile()
    left_out: dict[str, list[int]] = {}
    with progress(f"Reading {path.name}", _BAR) as update:
        for line, fields, left_out_as in read_rows(task, path, lambda share: update(int(share * _BAR))):
            if fields is None:
                left_out.setdefault(left_out_as or "", []).append(line)
                continue
            try:
                if isinstance(fields, InvalidProblem):
                    raise fields
                problem = parse(task, fields)
                left_out_as = None  # it is a problem, so whatever else is wrong with it is an error
                if layout is not None:
                    layout.encode(problem)
                if by_rating and not file.problems:
                    file.rated = any(name in fields for name in _RATING_COLUMNS)
                file.problems.append(replace(problem, difficulty=_rating(fields)) if file.rated else problem)
                file.lines.append(line)
            except InvalidProblem as error:
                if left_out_as:
                    left_out.setdefault(left_out_as, []).append(line)
                elif skip_invalid:
                    file.skipped.append(Skipped(line, str(error)))
                else:
                    raise InvalidProblem(f"{path}, line {line}: {error}. Fix it, or pass --skip-invalid.") from None

    if quiet and file.problems:  # the file will be read again
        return file
    for kind, lines in left_out.items():
        listed = ", ".join(map(str, lines[:5])) + ", …" * (len(lines) > 5)
        say(f"{path}: left out {len(lines):,} line{'s' * (len(lines) > 1)} as a {kind} ({listed}).")
    for line, cause in file.skipped[:most_warnings]:
        warn(f"{path}, line {line}: {cause}.")
    if file.skipped:
        warn(f"Skipped {len(file.skipped):,} of the {len(file.skipped) + len(file.problems):,} problems in {path}.")
    if not file.problems:
        raise UserError(f"{path} holds no {'usable ' if file.skipped else ''}problems.")
    if by_rating and not file.rated:
        warn(f"{path} has no rating column, so difficulty is the task's own.")
    return file


def _rating(fields: Mapping[str, str]) -> float:
    text = next((fields[name] for name in _RATING_COLUMNS if name in fields), "")
    try:
        rating = float(text.replace(",", "."))
    except ValueError:
        rating = math.nan
    if not math.isfinite(rating):
        raise InvalidProblem(f"the rating {quote(text)} is not a number")
    return int(rating) if rating.is_integer() else rating
