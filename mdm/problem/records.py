"""What a task is handed from a user's file, once encodings and delimiters are dealt with."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Line(NamedTuple):
    number: int  # counted from 1
    text: str  # without its line ending


def column_name(text: str) -> str:
    """The name by which a row's fields know a column: in lower case, and without punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def content_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that say something, trimmed, without `#` comments and a spreadsheet's empty rows."""
    for number, text in lines:
        text = re.sub(r"(^|[\s\"])#(\s.*|$)|^\s*\"?#.*", "", text).strip(' \t,;"')
        if text:
            yield Line(number, text)
