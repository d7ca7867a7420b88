"""Rows in JSON: an object a line, an array, indented objects, or one object that wraps a list of rows.

A document is read value by value, so that each row is known by its line and the whole is never in memory.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mdm.problem.task import Line, Task
from mdm.system import AnyDict, InvalidProblem, UserError, quote
from mdm.system.text import MAX_LINE_LENGTH

from .fields import Numeral, Row, column_names, fields_of, fold

_MAX_VALUE_LENGTH = 8_000_000  # characters; the largest maze as a list of lists takes five million
_DECODER = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral)
# Of objects, of texts, of grids or of drawings. `[[5, 3, ...` and `[["5", ...` are one grid, which is plain text.
_ARRAY = re.compile(r'\s*\[\s*(\{|"|\[\s*\[|\[\s*"[^"]{2}|\]\s*$)')
_SEPARATORS = re.compile(r"[\s,:\ufeff\x1a]*")  # with the marks at the seam of two joined files
OBJECT_START = re.compile(r'\s*\{\s*["}]')


def line_rows(task: Task, lines: Iterable[Line]) -> Iterator[Row]:
    """JSON Lines, in which a damaged row leaves the others whole."""
    for number, text in lines:
        if text.lstrip().startswith("#"):
            yield Row(number, None, "title or comment")
        elif text.strip():
            # Full-width punctuation is folded only in a line that was typed with it throughout.
            value = _one_object(text) or _one_object(fold(text))
            yield Row(
                number, InvalidProblem("the line is not one JSON object") if value is None else fields_of(task, value)
            )


def document_rows(task: Task, start: str, rest: Iterator[str], path: Path) -> Iterator[Row] | None:
    """None unless the file is a JSON document. `start` is its first block of text, and `rest` gives the others."""
    if _ARRAY.match(start):
        return _top_level_rows(task, _Scanner(chain([start], rest), path, "array"))
    if not OBJECT_START.match(start):
        return None
    scanner, first_line = _Scanner(chain([start], rest), path, "object"), start.lstrip().partition("\n")[0].rstrip()
    is_indented = first_line.endswith(("{", "[", ",")) and _one_object(first_line) is None
    try:
        first, end = _DECODER.raw_decode(start, start.index("{"))
    except (ValueError, RecursionError):  # it is damaged, or it goes on beyond the block
        return _wrapped_rows(task, scanner) if is_indented or len(first_line) > MAX_LINE_LENGTH else None
    if _SEPARATORS.fullmatch(start, end):
        if first and all(isinstance(each, dict) and "".join(each).isdecimal() for each in first.values()):
            raise UserError(f"{path} is stored by column, as pandas does by default. Save it with orient='records'.")
        if _wraps_rows(task, first):
            return _wrapped_rows(task, scanner)
    return _top_level_rows(task, scanner) if "\n" in start[:end].lstrip() else None


def _one_object(text: str) -> AnyDict | None:
    try:
        value = _DECODER.decode(text.strip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _is_row(task: Task, value: Any) -> bool:
    return isinstance(value, dict) and task.is_header(column_names(tuple(value)))


def _wraps_rows(task: Task, only_value: AnyDict) -> bool:
    """A file's only object may also be its only row, and hold a list of chat messages or of options."""
    firsts = [items[0] for items in only_value.values() if isinstance(items, list) and items]
    has_objects = any(isinstance(first, dict) for first in firsts)
    return has_objects and not _is_row(task, only_value)


def _row(task: Task, line: int, value: Any) -> Row:
    return Row(line, fields_of(task, value if isinstance(value, dict) else {task.problem_columns[0]: value}))


def _top_level_rows(task: Task, scanner: "_Scanner") -> Iterator[Row]:
    while mark := scanner.next_mark():
        for line, value in scanner.items() if mark == "[" else [scanner.value()]:
            yield _row(task, line, value)


def _wrapped_rows(task: Task, scanner: "_Scanner") -> Iterator[Row]:
    """Of the object's lists of objects, the one whose columns name a problem. Failing that, the last one's first."""
    found, unknown = None, Row(1, InvalidProblem("the JSON object holds no list of rows"))
    for key in scanner.member_names():
        items = scanner.items() if scanner.next_mark() == "[" else iter([(scanner.value()[0], None)])
        for line, first in islice(items, 1):
            if _is_row(task, first):
                if found is not None:
                    lists = f"{quote(found)} and {quote(key)}"
                    raise UserError(f"{scanner.path}, line {line}: both {lists} hold rows. Give each a file.")
                found = key
                yield _row(task, line, first)._replace(note=f"the rows are those under {quote(key)}")
                yield from (_row(task, *item) for item in items)
            elif isinstance(first, dict):
                names = quote(", ".join(first))
                unknown = Row(line, InvalidProblem(f"the rows have the fields {names}. {task.columns_hint()}"))
        for _ in items:  # any other list is passed over
            pass
    if found is None:
        yield unknown
    if scanner.next_mark():
        raise UserError(f"{scanner.path}, line {scanner.line}: more follows the object that holds the rows.")


class _Scanner:
    """A place in JSON text that comes in blocks. At least the longest allowed value lies ahead of it, or the end."""

    def __init__(self, blocks: Iterator[str], path: Path, kind: str) -> None:
        self.blocks, self.path, self.kind = blocks, path, kind
        self.text, self.position, self.line = "", 0, 1

    def next_mark(self) -> str:
        """Moves on to the next value or closing bracket, and returns its first character; at the end, none."""
        self._move_to(self.position)
        while (gap := _SEPARATORS.match(self.text, self.position)) and gap[0]:
            self._move_to(gap.end())
        return self.text[self.position : self.position + 1]

    def value(self) -> tuple[int, Any]:
        """The next value, after the line on which it begins."""
        self.next_mark()
        line = self.line
        try:
            value, end = _DECODER.raw_decode(self.text, self.position)
        except RecursionError:
            raise UserError(f"{self.path}, line {line}: a value is nested too deeply.") from None
        except json.JSONDecodeError as error:
            reached = len(self.text) if error.msg.startswith("Unterminated string") else error.pos
            if reached - self.position > _MAX_VALUE_LENGTH:
                cause = f"a value is beyond the limit of {_MAX_VALUE_LENGTH:,} characters"
            else:
                line += self.text.count("\n", self.position, error.pos)
                cause = f"the JSON {self.kind} is damaged or cut off ({error.msg})"
            raise UserError(f"{self.path}, line {line}: {cause}.") from None
        self._move_to(end)
        return line, value

    def items(self) -> Iterator[tuple[int, Any]]:
        """The values of the array that begins here."""
        return self._values_until("]")

    def member_names(self) -> Iterator[str]:
        """The keys of the object that begins here. The caller reads the value of each."""
        return (str(key) for _, key in self._values_until("}"))

    def _values_until(self, closing: str) -> Iterator[tuple[int, Any]]:
        self.next_mark()
        self._move_to(self.position + 1)
        while self.next_mark() != closing:
            yield self.value()
        self._move_to(self.position + 1)

    def _move_to(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position
        while len(self.text) - self.position <= _MAX_VALUE_LENGTH and (more := "".join(islice(self.blocks, 8))):
            self.text, self.position = self.text[self.position :] + more, 0
