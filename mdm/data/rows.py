"""From lines to rows of named fields. A file's form is told from its content, never from its name."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from mdm.data.text import MAX_LINE_LENGTH
from mdm.problem.records import Line, content_lines
from mdm.problem.task import Task
from mdm.system.console import warn
from mdm.system.errors import InvalidProblem, UserError, quote

_HEAD_LINES = 50  # a header or the first JSON object must come within these
_DELIMITERS = ",;\t|"

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_LENGTH))


class Row(NamedTuple):
    line: int
    fields: Mapping[str, str] | InvalidProblem  # a faulty row must not end the file


def read_rows(task: Task, lines: Iterator[Line], source: str) -> Iterator[Row]:
    head = list(islice(lines, _HEAD_LINES))
    # What stands above the first problem may be a title or a header; nothing below it may.
    first_problem = next((line.number for line in content_lines(head) if _is_problem(task, line)), len(head) + 1)
    above = [line for line in head[: first_problem - 1] if line.text.strip() and not _is_comment(line.text)]
    if above and re.match(r"\s*\[\s*(\{|$)", above[0].text):
        raise UserError(f"{source} is one JSON array. Save it as JSON Lines, with one object a line.")

    def starting_at(first: int) -> Iterator[Line]:
        for number, text in content_lines(above):
            if number < first and _looks_like_data(text):
                warn(f"{source}, line {number}: {quote(text)} is taken for a title, and not read.")
        return chain(head[first - 1 :], lines)

    if first_object := next((line for line in above if re.match(r'\s*\{\s*["}]', line.text)), None):
        return _json_rows(starting_at(first_object.number))
    if header := _find_header(task, above):
        line, delimiter = header
        return _table_rows(starting_at(line.number), delimiter, source)
    # A header of one column, or with spaces between the names, stands over plain text.
    plain_header = next((line for line in reversed(above) if _is_plain_header(task, line.text)), None)
    return _text_rows(task, starting_at(plain_header.number + 1 if plain_header else 1))


def _is_comment(text: str) -> bool:
    """In a table, `#,a,b`, `#12,3,4` and `#N/A,5` are rows."""
    return re.match(rf"\s*#(\s|[^{_DELIMITERS}]*$)", text.replace("#\t", "#,", 1)) is not None


def _looks_like_data(text: str) -> bool:
    return "}" in text or 3 * sum(map(str.isalpha, text)) < len(text)


def _is_problem(task: Task, line: Line) -> bool:
    try:
        return not line.text.startswith("{") and bool(task.solve(task.prompt_from(task.parse_record(line.text)) or ""))
    except ValueError:
        return False


def _name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _names_problem(task: Task, names: Iterable[str]) -> bool:
    return task.prompt_from(dict.fromkeys(names, "0")) is not None


def _find_header(task: Task, lines: list[Line]) -> tuple[Line, str] | None:
    """The line with the most known columns. Of two such, the upper is a title, unless they are the same."""
    candidates: dict[tuple[str, ...], tuple[int, int, Line, str]] = {}
    for line in lines:
        for delimiter in _DELIMITERS:
            names = tuple(map(_name, line.text.split(delimiter)))
            if len(names) > 1 and _names_problem(task, names):
                known = len({*task.problem_columns, *task.answer_columns}.intersection(names))
                candidates.setdefault(names, (known, line.number, line, delimiter))
    return max(candidates.values())[2:] if candidates else None


def _is_plain_header(task: Task, text: str) -> bool:
    names = text.casefold().replace('"', "").split()
    return all(name.isalpha() for name in names) and _names_problem(task, names)


def _text_rows(task: Task, lines: Iterable[Line]) -> Iterator[Row]:
    for number, text in task.records(lines):
        try:
            yield Row(number, task.parse_record(text))
        except InvalidProblem as error:
            yield Row(number, error)


def _table_rows(lines: Iterable[Line], delimiter: str, source: str) -> Iterator[Row]:
    pending: list[int] = []  # the lines of the row being read: a quoted cell may span several
    after_quote = re.compile(f'" +(?=[{re.escape(delimiter)}]|$)')

    def feed() -> Iterator[str]:
        for number, text in lines:
            if pending or not _is_comment(text):
                pending.append(number)
                yield after_quote.sub('"', text) + "\n"

    names = None
    try:
        for raw in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True):
            number, cells = pending[0], [_cell(cell) for cell in raw]
            pending.clear()
            if names is None:
                names = [_name(cell) for cell in cells]
            elif any(cells[len(names) :]):
                yield Row(number, InvalidProblem(f"the row has {len(cells)} cells, and the header {len(names)}"))
            elif any(cells) and (_name(cells[0]) != names[0] or [_name(cell) for cell in cells] != names):
                cells += [""] * (len(names) - len(cells))
                yield Row(number, dict(reversed(list(zip(names, cells, strict=False)))))
    except csv.Error as error:
        raise UserError(f"{source}, line {pending[0]}: a quotation mark is not closed properly ({error}).") from None


def _cell(text: str) -> str:
    if "\n" in text:
        return text  # a drawing, whose spaces count
    return _whole(re.sub(r'^="(.*)"$', r"\1", text.strip()))  # how a spreadsheet is made to keep digits as text


def _whole(text: str) -> str:
    """`958.0` is 958, as long as a float holds it exactly. `958.000` might be thousands, and stays."""
    return re.sub(r"^([0-9]{1,15})\.00?$", r"\1", text)


def _json_rows(lines: Iterable[Line]) -> Iterator[Row]:
    for number, text in lines:
        if not text.strip() or text.lstrip().startswith("#"):
            continue
        try:
            # Numbers stay text, so that long ones stay exact.
            value = json.loads(text.strip().removesuffix(","), parse_int=str, parse_float=_whole)
            fields = {_name(key): _flatten(item) for key, item in value.items() if item is not None}
        except (ValueError, RecursionError, AttributeError):
            yield Row(number, InvalidProblem("the line is not one JSON object"))
        else:
            yield Row(number, fields)


def _flatten(value: Any) -> str:
    return "\n".join(map(_flatten, value)) if isinstance(value, list) else str(value)
