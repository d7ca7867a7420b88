"""From a user's file to rows of named fields. A file's form is told from its content, never from its name."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mdm.data.fields import Row, column_name, fold, names_problem, whole_number
from mdm.data.tables import DELIMITERS, MAX_LINE_LENGTH, find_header, is_comment, table_rows
from mdm.problem.records import Line, content_lines
from mdm.problem.task import Task
from mdm.system.console import warn
from mdm.system.errors import InvalidProblem, UserError, quote
from mdm.system.text import read_blocks, to_text

_HEAD_LINES = 50  # a header or the first JSON object must come within these
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SAVE_AS = "Save it as CSV, TSV, JSON, Parquet or plain text."
_SPACING = {
    **dict.fromkeys((0xFEFF, 0x200B, 0x1A), ""),  # marks of joined files, zero-width spaces, DOS's end of file
    **dict.fromkeys((0xA0, 0x2009, 0x202F, 0x3000), " "),
}
# Of objects, of texts, of grids or of drawings. `[[5, 3, ...` and `[["5", ...` are one grid, which is plain text.
_JSON_ARRAY = re.compile(r'\s*\[\s*(\{|"|\[\s*\[|\[\s*"[^"]{2}|\]\s*$)')
_JSON = json.JSONDecoder(parse_int=str, parse_float=str)  # numbers stay text, so that long ones stay exact


def read_rows(task: Task, path: Path, on_progress: Callable[[float], None]) -> Iterator[Row]:
    """Every row, and every line that is left out. Now and then it reports the share of the file that is read."""
    blocks = read_blocks(path, on_progress)
    first = next(blocks)
    if first.startswith(b"PAR1"):
        return _parquet_rows(task, b"".join([first, *blocks]), path, on_progress)
    if first.startswith(_WORKBOOKS):
        raise UserError(f"{path} is a zip archive or a workbook. {_SAVE_AS}")
    if not json.detect_encoding(first).startswith("utf-8"):  # UTF-16 cannot be cut at a byte that is a line feed
        first = b"".join([first, *blocks])
    texts = chain([text := to_text(first)], map(to_text, blocks))
    if re.search("[\0-\x08]", text[:1024]):
        raise UserError(f"{path} is not a text file. {_SAVE_AS}")
    if _JSON_ARRAY.match(text):
        return _array_rows(task, "".join(texts), path, on_progress)
    return _line_rows(task, _lines(task, texts, path), str(path))


def _lines(task: Task, texts: Iterable[str], path: Path) -> Iterator[Line]:
    for number, ended in enumerate((line for text in texts for line in io.StringIO(text, newline=None)), 1):
        line = ended.removesuffix("\n")
        if len(line) > MAX_LINE_LENGTH:
            raise UserError(f"{path}, line {number}: beyond the limit of {MAX_LINE_LENGTH:,} characters.")
        yield Line(number, line if task.reads == "exactly" or line.isascii() else line.translate(_SPACING))


def _line_rows(task: Task, lines: Iterator[Line], source: str) -> Iterator[Row]:
    head = list(islice(lines, _HEAD_LINES))
    folded = [Line(number, fold(text)) for number, text in head]
    # What stands above the first problem may be a title or a header; nothing below it may.
    # A task that takes any text for a problem cannot tell where that is.
    takes_anything = _is_problem(task, "problem,answer")
    problems = (line.number for line in content_lines(folded) if not takes_anything and _is_problem(task, line.text))
    above = [line for line in folded[: next(problems, len(head) + 1) - 1] if line.text.strip()]
    candidates = [line for line in above if not is_comment(line.text)]

    def starting_at(first: int) -> Iterator[Line]:
        return chain(head[first - 1 :], lines)

    def titles_above(first: int) -> Iterator[Row]:
        for number, text in (line for line in above if line.number < first and line.text.strip(' \t,;|"')):
            if _looks_like_data(text) and not is_comment(text):
                warn(f"{source}, line {number}: {quote(text)} is taken for a title, and not read.")
            yield Row(number, None, "title or comment")

    if first_object := next((line for line in candidates if re.match(r'\s*\{\s*["}]', line.text)), None):
        return chain(titles_above(first_object.number), _json_rows(task, starting_at(first_object.number)))
    if header := find_header(task, candidates):
        line, delimiter = header
        return chain(titles_above(line.number), table_rows(task, starting_at(line.number), delimiter, source))
    # A header of one column, or with spaces between the names, stands over plain text.
    if plain_header := next((line for line in reversed(candidates) if _is_plain_header(task, line.text)), None):
        return chain(titles_above(plain_header.number), _text_rows(task, starting_at(plain_header.number + 1)))
    rows = _text_rows(task, starting_at(1))
    if not (candidates and _looks_like_header(candidates[0].text)):
        return rows
    first, unknown = candidates[0].number, _unknown_header(task, candidates[0].text)
    if takes_anything:
        warn(f"{source}, line {first}: {unknown}. As it is, each whole line is read as a problem.")
        return rows
    return (Row(first, unknown) if row.line == first and row.fields is not None else row for row in rows)


def _looks_like_data(text: str) -> bool:
    return "}" in text or 3 * sum(map(str.isalpha, text)) < len(text)


def _is_problem(task: Task, text: str) -> bool:
    try:
        return not text.startswith("{") and bool(task.solve(task.prompt_from(task.parse_record(text)) or ""))
    except Exception:  # this is any text at all, on which a plug-in's `solve` may fail in any way
        return False


def _is_plain_header(task: Task, text: str) -> bool:
    names = text.casefold().replace('"', "").split()
    return all(name.isalpha() for name in names) and names_problem(task, names)


def _looks_like_header(text: str) -> bool:
    cells = re.split(f"[{DELIMITERS}]", text.replace('"', ""))
    return len(cells) > 1 and all(re.fullmatch(r"\s*([^\W\d][\w .-]{0,40})?\s*", cell) for cell in cells) and any(cells)


def _unknown_header(task: Task, text: str) -> InvalidProblem:
    return InvalidProblem(f"{quote(text)} looks like a header, but names no column of problems. {task.columns_hint()}")


def _text_rows(task: Task, lines: Iterable[Line]) -> Iterator[Row]:
    worded: list[int] = []  # lines with a word or a comment. Those that no record covers are left out.

    def noted() -> Iterator[Line]:
        for number, text in lines:
            if re.search(r"^\s*#.*\w|[^\W\d_]", text):
                worded.append(number)
            yield Line(number, text if task.reads == "exactly" else fold(text))

    for number, text in task.records(noted()):
        last = number + text.count("\n")
        yield from (Row(other, None, "title or comment") for other in worded if other < number)
        worded[:] = [other for other in worded if other > last]
        try:
            yield Row(number, task.parse_record(text))
        except InvalidProblem as error:
            yield Row(number, error)
    yield from (Row(other, None, "title or comment") for other in worded)


def _json_rows(task: Task, lines: Iterable[Line]) -> Iterator[Row]:
    for number, text in lines:
        if text.lstrip().startswith("#"):
            yield Row(number, None, "title or comment")
        elif text.strip():
            # Full-width punctuation is folded only in a line that was typed with it throughout.
            value = _json_object(text) or _json_object(fold(text))
            yield Row(
                number, InvalidProblem("the line is not one JSON object") if value is None else fields_of(task, value)
            )


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = _JSON.decode(text.strip().removesuffix(","))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _array_rows(task: Task, text: str, path: Path, on_progress: Callable[[float], None]) -> Iterator[Row]:
    """Item by item, so that each is known by its line."""
    position, line, counted = text.index("[") + 1, 1, 0
    between = re.compile(r"[\s,]*(\]\s*(\[[\s,]*)?)?")  # it passes over the seam of two joined files, too
    while (gap := between.match(text, position)) and not (gap[1] and gap.end() == len(text)):
        line += text.count("\n", counted, gap.end())
        counted = gap.end()
        try:
            item, position = _JSON.raw_decode(text, counted)
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", "it is nested too deeply")
            raise UserError(f"{path}, line {where}: the JSON array is damaged or cut off ({cause}).") from None
        on_progress(position / len(text))
        yield Row(line, fields_of(task, item if isinstance(item, dict) else {task.problem_columns[0]: item}))


def _parquet_rows(task: Task, content: bytes, path: Path, on_progress: Callable[[float], None]) -> Iterator[Row]:
    """A row's line is its number, from 1."""
    import pyarrow
    from pyarrow import parquet

    try:
        file, number = parquet.ParquetFile(pyarrow.BufferReader(content), page_checksum_verification=True), 0
        for batch in file.iter_batches(4096, use_threads=False):
            for record in batch.to_pylist():
                yield Row(number := number + 1, fields_of(task, record))
            on_progress(number / file.metadata.num_rows)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is a damaged or cut-off Parquet file ({error}).") from None


def fields_of(task: Task, record: dict[str, Any]) -> dict[str, str] | InvalidProblem:
    """A record's values as text. A null is an empty field."""

    def tidy(value: Any) -> str:
        text = _as_text(value)
        return text if task.reads == "exactly" else whole_number(fold(text).translate(_SPACING))

    try:
        return {column_name(str(key)): tidy(value) for key, value in record.items()}
    except RecursionError:
        return InvalidProblem("a value is nested too deeply")


def _as_text(value: Any) -> str:
    """A list has an item a line. In a list of lists, which is a grid, cells of one character are joined."""
    if not isinstance(value, list | tuple):
        return "" if value is None else to_text(value) if isinstance(value, bytes) else str(value)

    def cell(item: Any) -> str:
        return "." if item is None else whole_number(_as_text(item))

    def line(item: Any) -> str:
        cells = list(map(cell, item)) if isinstance(item, list | tuple) else [cell(item)]
        return ("" if all(len(each) == 1 for each in cells) else "\n").join(cells)

    return "\n".join(map(line, value))
