"""Problems to evaluate on, each under the label of the row that it counts in."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mdm.data.cache import DAMAGE, pack, unpack
from mdm.data.reader import ProblemFile
from mdm.problem.strata import ALL, RowKind, Stratum, kinds_of_rows, label_of, without_nesting
from mdm.problem.task import Problem, Task
from mdm.system.errors import UserError
from mdm.system.storage import check_format, write_atomically

FORMAT = 2


@dataclass
class HeldOut:
    source: str  # "generated", or the file that the problems came from
    problems: list[Problem] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # one a problem
    rows: dict[str, RowKind] = field(default_factory=dict)  # by label, in the table's order
    lines: list[int] = field(default_factory=list)  # one a problem, if they are a whole file
    skipped: list[Any] = field(default_factory=list)  # the `line` and `cause` of each unusable problem
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of_file(cls, file: ProblemFile, path: Path, strata: Sequence[Stratum]) -> HeldOut:
        strata = without_nesting(strata)
        labels = [label_of(difficulty, strata) for difficulty in file.difficulties]
        order = [label_of(-float("inf"), strata), *(stratum.label for stratum in strata)]
        rows: dict[str, RowKind] = {ALL: "all", **dict.fromkeys(sorted(set(labels), key=order.index), "difficulty")}
        skipped = [entry._asdict() for entry in file.skipped]
        return cls(str(path.resolve()), list(file.problems), labels, rows, file.lines.tolist(), skipped)

    def counts_in(self, row: str, index: int) -> bool:
        label = self.labels[index]
        return label == row or (row == ALL and self.rows[label] != "category")

    def is_seen(self, index: int) -> bool:
        """Whether the model was trained on this problem."""
        return False

    def is_right(self, task: Task, index: int, answer: str) -> bool:
        return bool(task.verify(self.problems[index], answer))

    def add(self, label: str, kind: RowKind, problems: list[Problem], wanted: int) -> None:
        if len(problems) < wanted:
            self.notes.append(f"Stratum {label} could be filled with only {len(problems)} of {wanted} problems.")
        if problems:
            self.problems += problems
            self.labels += [label] * len(problems)
            self.rows[label] = kind
            self.lines = []  # it is no longer just one whole file

    def save(self, path: Path) -> None:
        write_atomically(path, pack({"format": FORMAT, **vars(self)}))

    @classmethod
    def load(cls, path: Path) -> HeldOut:
        try:
            stored = unpack(path.read_bytes())
        except DAMAGE:
            raise UserError(f"{path} is damaged or cut off. Delete it, and it is made again.") from None
        check_format(stored, FORMAT, path)
        if stored.pop("format") == 1:
            stored["rows"] = kinds_of_rows(stored["rows"], stored.pop("kinds", ()))
        return cls(**stored | {"problems": [Problem(*row) for row in stored["problems"]]})


def digest(problems: Iterable[Problem]) -> str:
    """Equal for the same problems in the same order."""
    sha = hashlib.sha256()
    for problem in problems:
        sha.update(f"{problem.prompt}\0{problem.answer}\0".encode())
    return sha.hexdigest()[:16]
