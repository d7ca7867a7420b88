"""From a user's file to rows of named fields. A file's form is told from its content, never from its name."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from mdm.problem.task import Line, Task, content_lines
from mdm.system import InvalidProblem, UserError, quote
from mdm.system.text import MAX_LINE_LENGTH, open_unpacked, require_decoded, text_stream

from . import json_rows
from .delimited import DELIMITERS, find_header, is_comment, table_rows
from .fields import SPACING, Row, fold

_HEAD_LINES = 50  # a header or the first JSON object must come within these
_BLOCK = MAX_LINE_LENGTH + 1000  # characters, so that the first block shows whether the first line is too long
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LFS_POINTER = "version https://git-lfs.github.com/spec/"
_SAVE_AS = "Save it as CSV, TSV, JSON, Parquet or plain text."


def read_rows(task: Task, path: Path, encoding: str | None, on_progress: Callable[[float], None]) -> Iterator[Row]:
    """Every row, and every line that is left out. Now and then it reports the share of the file that is read."""
    with open_unpacked(path, on_progress) as stream:
        if stream.peek(4).startswith(b"PAR1"):
            from .parquet_rows import parquet_rows  # it imports Arrow

            yield from parquet_rows(task, stream.read(), path, encoding)
        elif stream.peek(4).startswith(_WORKBOOKS):
            raise UserError(f"{path} is a zip archive or a workbook. {_SAVE_AS}")
        else:
            text = text_stream(stream, encoding)
            yield from _rows_of_text(task, iter(lambda: text.read(_BLOCK), ""), path)


def _rows_of_text(task: Task, blocks: Iterator[str], path: Path) -> Iterator[Row]:
    start = next(blocks, "")
    if re.search("[\0-\x08]", start[:1024]):
        raise UserError(f"{path} is not a text file. {_SAVE_AS}")
    if start.startswith(_LFS_POINTER):
        raise UserError(f"{path} is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`.")
    lines = _lines(task, chain([start], blocks), path)
    if task.is_record(start.lstrip("\n").partition("\n")[0]):
        return _plain_rows(task, lines)
    return json_rows.document_rows(task, start, blocks, path) or _line_rows(task, lines, str(path))


def _lines(task: Task, blocks: Iterable[str], path: Path) -> Iterator[Line]:
    number, unended, exactly = 1, "", task.reads == "exactly"
    for block in chain(blocks, [None]):
        if block is None:
            ended, unended = [unended] if unended else [], ""
        else:
            *ended, unended = (unended + block).split("\n")
        if len(unended) > MAX_LINE_LENGTH:  # there is no need to find its end
            ended.append(unended)
        for line in ended:
            if len(line) > MAX_LINE_LENGTH:
                raise UserError(f"{path}, line {number}: beyond the limit of {MAX_LINE_LENGTH:,} characters.")
            yield Line(number, line if exactly or line.isascii() else line.translate(SPACING))
            number += 1


def _line_rows(task: Task, lines: Iterator[Line], source: str) -> Iterator[Row]:
    """JSON Lines, a table or plain text, whichever the first lines show."""
    head, exactly = list(islice(lines, _HEAD_LINES)), task.reads == "exactly"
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
            looks_like_row = text.rstrip(" ,").endswith("}") or (exactly and re.search(r"\S\t\S", text))
            if looks_like_row and not is_comment(text):
                yield Row(number, InvalidProblem(f"{quote(text)} looks like a row, but the rows begin at line {first}"))
            else:
                yield Row(number, None, "title or comment")

    if first_object := next((line for line in candidates if json_rows.OBJECT_START.match(line.text)), None):
        return chain(titles_above(first_object.number), json_rows.line_rows(task, starting_at(first_object.number)))
    if header := find_header(task, candidates):
        line, delimiter = header
        return chain(titles_above(line.number), table_rows(task, starting_at(line.number), delimiter, source))
    # A header of one column, or with spaces between the names, stands over plain text.
    may_be_header = candidates[:1] if exactly else reversed(candidates)
    if plain_header := next((line for line in may_be_header if _is_plain_header(task, line.text)), None):
        return chain(titles_above(plain_header.number), _plain_rows(task, starting_at(plain_header.number + 1)))
    rows = _plain_rows(task, starting_at(1))
    # Without a solver, nothing tells two unknown names from a word and its answer.
    if not (candidates and _looks_like_header(candidates[0].text)) or (exactly and not task.can("solve")):
        return rows
    first, text = candidates[0]
    unknown = InvalidProblem(
        f"{quote(text)} looks like a header, but names no column of problems. {task.columns_hint()}"
    )
    return (Row(first, unknown) if row.line == first and row.fields is not None else row for row in rows)


def _is_problem(task: Task, text: str) -> bool:
    if text.startswith("{") or not task.can("solve"):
        return False
    try:
        return bool(task.solve(task.prompt_from(task.parse_record(text)) or ""))
    except InvalidProblem:
        return False


def _is_plain_header(task: Task, text: str) -> bool:
    names = text.casefold().replace('"', "").split()
    is_pair = task.reads == "exactly" and "\t" in text
    return not is_pair and all(name.isalpha() for name in names) and task.is_header(names)


def _looks_like_header(text: str) -> bool:
    cells = re.split(f"[{DELIMITERS}]", text.replace('"', ""))
    return len(cells) > 1 and all(re.fullmatch(r"\s*([^\W\d][\w .-]{0,40})?\s*", cell) for cell in cells) and any(cells)


def _plain_rows(task: Task, lines: Iterable[Line]) -> Iterator[Row]:
    worded: list[int] = []  # lines with a word or a comment. Those that no record covers are left out.

    def noted() -> Iterator[Line]:
        for number, text in lines:
            if re.search(r"^\s*#.*\w|[^\W\d_]|\udcff", text):
                worded.append(number)
            yield Line(number, text if task.reads == "exactly" else fold(text))

    for number, text in task.records(noted()):
        last = number + text.count("\n")
        yield from (Row(other, None, "title or comment") for other in worded if other < number)
        worded[:] = [other for other in worded if other > last]
        try:
            try:
                fields = task.parse_record(text)
            except InvalidProblem:
                require_decoded(text)  # the likelier cause
                raise
            yield Row(number, fields)
        except InvalidProblem as error:
            yield Row(number, error)
    yield from (Row(other, None, "title or comment") for other in worded)
