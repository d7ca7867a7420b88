"""What a task is handed from a user's file, once encodings and delimiters are dealt with."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mdm.system.errors import InvalidProblem, quote


class Line(NamedTuple):
    number: int  # counted from 1
    text: str  # without its line ending


def content_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that say something, trimmed, without `#` comments and a spreadsheet's empty rows."""
    for number, text in lines:
        text = re.sub(r"(^|[\s\"])#(\s.*|$)|^\s*\"?#.*", "", text).strip(' \t,;"')
        if text:
            yield Line(number, text)


def refuse_scientific_notation(text: str) -> None:
    """A spreadsheet turns a long run of digits into `1.2E+31`, and the digits cannot be recovered."""
    if re.fullmatch(r"\s*[\d.,]+[eE][+-]?\d+\s*", text):
        raise InvalidProblem(f"{quote(text)} is in scientific notation, so digits may be lost; save the column as text")
