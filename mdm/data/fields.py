"""What every form of file is read into: rows of named fields."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mdm.problem.task import Task
from mdm.system.errors import InvalidProblem

_FULL_WIDTH = {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}  # the forms of East Asian keyboards


class Row(NamedTuple):
    line: int
    fields: Mapping[str, str] | InvalidProblem | None  # a faulty row must not end the file; None is no row at all
    left_out_as: str | None = None  # what the line is if it holds no valid problem, in which case that is no error


def fold(text: str) -> str:
    """Full-width characters as their plain forms."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def whole_number(text: str) -> str:
    """`958.0` is 958, as long as a float holds it exactly. `958.000` might be thousands, and stays."""
    return re.sub(r"^([0-9]{1,15})\.00?$", r"\1", text) if len(text) < 20 and "." in text else text


def names_problem(task: Task, names: Iterable[str]) -> bool:
    """Whether a row with these columns would hold a problem."""
    return task.prompt_from(dict.fromkeys(names, "0")) is not None
