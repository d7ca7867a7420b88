"""Problems to evaluate on, each under the label of the row that it counts in.

Rows of a file that show the model the same prompt are one problem, and each of their answers is right.
"""

from __future__ import annotations

import gzip
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdm.config.identity import without_folder
from mdm.problem.keys import hash_of, keys_of
from mdm.problem.strata import ALL, RowKind, Stratum, kinds_of_rows, label_of, without_nesting
from mdm.problem.task import Problem, Task
from mdm.system import AnyDict, UserError, check_format, write_atomically
from mdm.tables.reader import ProblemFile

from .cache import pack, unpack


@dataclass(frozen=True, eq=False)
class SeenProblems:
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # see `key_of`
    is_complete: bool = True  # false if the record of some of the training is lost
    validated: frozenset[int] = frozenset()  # the keys of the validation problems, which choose among checkpoints

    def __or__(self, other: SeenProblems) -> SeenProblems:
        keys = np.union1d(self.keys, other.keys)
        return SeenProblems(keys, self.is_complete and other.is_complete, self.validated | other.validated)

    def among(self, task: Task, problems: Sequence[Problem]) -> list[bool]:
        """For each problem, whether it trained the weights or helped to choose them."""
        known = np.concatenate([self.keys, np.fromiter(self.validated, np.int64)])
        # An earlier run's task may have had no canonical form, and then its keys are those of the prompts.
        as_written = np.array([hash_of(problem.prompt) for problem in problems], np.int64)
        return (np.isin(keys_of(task, problems), known) | np.isin(as_written, known)).tolist()

    def state_dict(self) -> AnyDict:
        return {
            "keys": torch.from_numpy(self.keys),
            "is_complete": self.is_complete,
            "validated": sorted(self.validated),
        }


FORMAT = 2


@dataclass
class HeldOut:
    source: str  # "generated", or the name of the file that the problems came from
    problems: list[Problem] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # one a problem
    rows: dict[str, RowKind] = field(default_factory=dict)  # by label, in the table's order
    lines: list[int] = field(default_factory=list)  # one a problem, if they are a whole file
    skipped: list[Any] = field(default_factory=list)  # the `line` and `cause` of each unusable problem
    notes: list[str] = field(default_factory=list)
    other_answers: dict[str, list[Problem]] = field(default_factory=dict)  # by prompt, the file's further right ones
    file_digest: str | None = None  # of the test file, as it was read
    seen: list[bool] = field(default_factory=list)  # one a problem, once they are `marked`

    @classmethod
    def of_file(cls, task: Task, file: ProblemFile, name: str, strata: Sequence[Stratum]) -> HeldOut:
        """Every problem of the file, once."""
        strata, distinct = without_nesting(strata), distinct_rows(task, file)
        labels = [label_of(difficulty, strata) for difficulty in file.difficulties[distinct]]
        order = [label_of(-float("inf"), strata), *(stratum.label for stratum in strata)]
        rows: dict[str, RowKind] = {ALL: "all", **dict.fromkeys(sorted(set(labels), key=order.index), strata[0].kind)}
        whole = cls(name, file.take(distinct), labels, rows, file.lines[distinct].tolist())
        whole.skipped = [entry._asdict() for entry in file.skipped]
        if repeated := len(file.keys) - len(distinct):
            whole.other_answers = other_answers(task, file, whole.problems)
            whole.notes.append(f"{repeated:,} of the {len(file.keys):,} rows repeat a prompt, which counts once.")
        return whole

    def add(self, label: str, kind: RowKind, problems: list[Problem], wanted: int) -> None:
        if len(problems) < wanted:
            self.notes.append(f"Stratum {label} could be filled with only {len(problems)} of {wanted} problems.")
        if problems:
            self.problems += problems
            self.labels += [label] * len(problems)
            self.rows[label] = kind
            self.lines = []  # it is no longer just one whole file

    def counts_in(self, row: str, index: int, *, seen: bool = False) -> bool:
        """A problem that the model was trained on counts only in the rows of `seen` problems."""
        label = self.labels[index]
        return self.is_seen(index) == seen and (label == row or (row == ALL and self.rows[label] != "category"))

    @property
    def hash(self) -> str:
        return digest(chain(self.problems, *self.other_answers.values()))

    # Which answers are right

    def references(self, problem: Problem) -> list[Problem]:
        """The problem with each answer that is given for it."""
        return [problem, *self.other_answers.get(problem.prompt, ())]

    def accepts(self, task: Task, problem: Problem, answer: str) -> bool:
        return any(task.verify(reference, answer) for reference in self.references(problem))

    # Which problems are held out

    def marked(self, task: Task, seen: SeenProblems) -> HeldOut:
        """A copy that knows which of its problems a model was trained on."""
        return replace(self, seen=seen.among(task, self.problems))

    def is_seen(self, index: int) -> bool:
        return bool(self.seen) and self.seen[index]

    @property
    def unseen_ids(self) -> list[int]:
        return [index for index in range(len(self.problems)) if not self.is_seen(index)]

    def without_seen(self) -> HeldOut:
        ids = self.unseen_ids
        problems, labels = [self.problems[index] for index in ids], [self.labels[index] for index in ids]
        rows = {label: kind for label, kind in self.rows.items() if label in labels}
        return replace(self, problems=problems, labels=labels, rows=rows, lines=[], seen=[])

    @property
    def seen_note(self) -> str | None:
        seen, size = sum(self.seen), len(self.problems)
        if not seen:
            return None
        outcome = "So there is no held-out score" if seen == size else "They are left out of every held-out score"
        return (
            f"{seen:,} of these {size:,} problems trained the model or chose its checkpoint. {outcome}; they are "
            "scored as `seen`."
        )

    # A run's own copy

    def save(self, path: Path) -> None:
        write_atomically(path, pack({"format": FORMAT, **vars(self), "seen": []}))

    @classmethod
    def load(cls, path: Path) -> HeldOut:
        try:
            stored = unpack(path.read_bytes())
        except (EOFError, ValueError, zlib.error, gzip.BadGzipFile):
            raise UserError(f"{path} is damaged or cut off. Delete it, and it is made again.") from None
        check_format(stored, FORMAT, path)
        if stored.pop("format") == 1:
            stored["rows"] = kinds_of_rows(stored["rows"], stored.pop("kinds", ()))
            stored["source"] = without_folder(stored["source"])
        loaded = cls(**stored)
        loaded.problems = [Problem(*row) for row in stored["problems"]]
        for prompt, rows in stored.get("other_answers", {}).items():
            loaded.other_answers[prompt] = [Problem(*row) for row in rows]
        return loaded


def digest(problems: Iterable[Problem]) -> str:
    """Equal for the same problems in the same order."""
    sha = hashlib.sha256()
    for problem in problems:
        sha.update(f"{problem.prompt}\0{problem.answer}\0".encode())
    return sha.hexdigest()[:16]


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
