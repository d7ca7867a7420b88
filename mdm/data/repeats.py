"""Rows of a file that show the model the same prompt. They are one problem, and each of their answers is right."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

import numpy as np

from mdm.data.splits import keys_of
from mdm.problem.task import Problem, Task
from mdm.tables.reader import ProblemFile


def distinct_rows(task: Task, file: ProblemFile) -> np.ndarray:
    """The first row of each problem."""
    every_row = np.arange(len(file.keys))
    later = [row for group in _repeats(task, file, every_row) for row in list(group)[1:]]
    return np.setdiff1d(every_row, later)


def first_distinct(task: Task, problems: Iterable[Problem], count: int) -> list[Problem]:
    found: dict[tuple[str, ...], Problem] = {}
    for problem in takewhile(lambda _: len(found) < count, problems):
        found.setdefault(tuple(task.prompt_symbols(problem.prompt)), problem)
    return list(found.values())


def other_answers(task: Task, file: ProblemFile, problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    """By the prompt of each of `problems` to which the file gives several answers: a row for each further one."""
    rows = np.flatnonzero(np.isin(file.keys, keys_of(task, problems)))
    answer_to = {problem.prompt: problem.answer for problem in problems}
    found = {}
    for group in _repeats(task, file, rows):
        by_answer = {row.answer: row for row in group.values()}
        for prompt in dict.fromkeys(row.prompt for row in group.values() if row.prompt in answer_to):
            if others := [row for answer, row in by_answer.items() if answer != answer_to[prompt]]:
                found[prompt] = others
    return found


def _repeats(task: Task, file: ProblemFile, rows: np.ndarray) -> Iterator[dict[int, Problem]]:
    """Groups of those rows with the same tokens. The key alone would also join 1+2 with 2+1, or a grid and its turn."""
    _, key_index, counts = np.unique(file.keys[rows], return_inverse=True, return_counts=True)
    suspects = rows[counts[key_index] > 1]
    groups: dict[tuple[str, ...], dict[int, Problem]] = defaultdict(dict)
    for row, problem in zip(suspects.tolist(), file.take(suspects), strict=True):
        groups[tuple(task.prompt_symbols(problem.prompt))][row] = problem
    return (group for group in groups.values() if len(group) > 1)
