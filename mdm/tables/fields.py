"""What every form of file is read into: rows of named fields, each of which is text."""

import json
import re
from collections import UserDict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from mdm.problem.task import Fields, Task, column_name
from mdm.system import AnyMapping, InvalidProblem
from mdm.system.text import is_decoded, require_decoded, to_text

SPACING = {
    **dict.fromkeys((0xFEFF, 0x200B, 0x1A), ""),  # marks of joined files, zero-width spaces, DOS's end of file
    **dict.fromkeys((0xA0, 0x2009, 0x202F, 0x3000), " "),
}
_FULL_WIDTH = {0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)}  # the forms of East Asian keyboards


class Row(NamedTuple):
    line: int
    fields: Fields | InvalidProblem | None  # a faulty row must not end the file; None is no row at all
    left_out_as: str | None = None  # what the line is if it holds no valid problem, in which case that is no error
    note: str | None = None  # a choice that was made in reading the file, to tell the user


class Numeral(str):
    """A JSON number as it was written, so that a long one stays exact."""


def fold(text: str) -> str:
    """Full-width characters as their plain forms."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


@lru_cache(maxsize=16)  # every row of a JSON file asks again
def column_names(cells: tuple[str, ...]) -> tuple[str, ...]:
    """All different: a name that is taken gets its column's number."""
    names: dict[str, None] = {}
    for number, name in enumerate(map(column_name, cells), 1):
        names[f"{name} ({number})" if name in names else name] = None
    return tuple(names)


def whole_number(text: str) -> str:
    """`958.0` is 958, as long as a float holds it exactly. `958.000` might be thousands, and stays."""
    return re.sub(r"^([0-9]{1,15})\.00?$", r"\1", text) if len(text) < 20 and "." in text else text


def fields_of(task: Task, record: AnyMapping, encoding: str | None = None) -> dict[str, str] | InvalidProblem:
    """A JSON or Parquet record's values as text. A null is an empty field."""

    def text_of(value: Any) -> str:
        if isinstance(value, bytes):
            value = to_text(value, encoding)
        if task.reads != "exactly":
            return whole_number(fold(_as_lines(value)).translate(SPACING))
        return _as_json(value) if isinstance(value, list | tuple) else _as_lines(value)

    try:
        return dict(zip(column_names(tuple(record)), map(text_of, record.values()), strict=True))
    except RecursionError:
        return InvalidProblem("a value is nested too deeply")


def refusing_undecoded(fields: Fields) -> Fields:
    """The same fields, but one with bytes that did not decode raises `InvalidProblem` when it is read."""
    return fields if all(map(is_decoded, fields.values())) else _PartlyDecoded(fields)


class _PartlyDecoded(UserDict[str, str]):
    def __getitem__(self, name: str) -> str:
        return require_decoded(self.data[name])


def _as_lines(value: Any) -> str:
    """A list has an item a line. In a list of lists, which is a grid, cells of one character are joined."""
    if not isinstance(value, list | tuple):
        return "" if value is None else _as_json(value) if isinstance(value, dict | bool) else str(value)

    def line(items: Iterable[Any]) -> str:
        cells = ["." if item is None else whole_number(_as_lines(item)) for item in items]
        return ("" if all(len(cell) == 1 for cell in cells) else "\n").join(cells)

    return "\n".join(line(item if isinstance(item, list | tuple) else [item]) for item in value)


def _as_json(value: Any) -> str:
    """Without spaces. `json.dumps` would put a `Numeral` in quotation marks."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(key)}:{_as_json(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, Numeral) else json.dumps(value, ensure_ascii=False, default=str)
