"""Mazes as people draw and store them, brought into the task's own symbols."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import isqrt
from textwrap import dedent

from mdm import InvalidProblem, Line, quote

WALL, OPEN, PATH = "#", " ", "X"
MAX_SIDE = 1001  # characters

_PATH_MARKS = "X*O"
_ENDS = ("SE", "SG", "AB", "SF", "ST", "SD", "BE", "PG")  # the letters for the start and the end
_END_LETTERS = "".join(sorted(set("".join(_ENDS))))


def drawings(lines: Iterable[Line]) -> Iterator[Line]:
    """Mazes are parted by empty lines, or by a title: `Maze 3`, or `# ` and a word."""
    for is_drawing, group in groupby(_within_limits(lines), lambda line: bool(line.text) and not _is_title(line.text)):
        rows = list(group) if is_drawing else []
        # A line of spaces is a row of open cells, unless there are several mazes for it to part.
        several = sum(len(re.findall(f"[{_END_LETTERS}]", row.text.upper())) for row in rows) > 2
        blocks = [list(b) for _, b in groupby(rows, lambda row: not row.text.strip())] if several else [rows]
        for block in blocks:
            if all(_is_flat(row.text.upper()) for row in block):
                yield from block
            elif any(row.text.strip() for row in block):
                yield Line(block[0].number, "\n".join(row.text for row in block))


def tidy(text: str) -> str:
    """The drawing in the standard symbols, as a rectangle. No open cell is lost."""
    rows = re.sub(r"\r\n?|\\n", "\n", text).upper().strip("\n").split("\n")
    if len(rows) == 1:
        rows = _folded(rows[0])
    if len(rows) > MAX_SIDE or max(len(row.rstrip()) for row in rows) > MAX_SIDE:
        raise InvalidProblem(f"the maze is beyond the limit of {MAX_SIDE} characters a side")
    rows = "\n".join(_without_gaps(rows)).translate(str.maketrans(_ends_of(rows), "SE")).split("\n")
    for number, row in enumerate(rows, 1):
        if stray := re.search(rf"[^# .SE{_PATH_MARKS}]", row.strip()):
            raise InvalidProblem(f"row {number} holds {quote(stray[0])}; a maze is made of #, space, S, E and X")
    drawn = "\n".join(_rectangle([row.expandtabs() for row in rows]))
    for mark in "SE":
        if drawn.count(mark) != 1:
            raise InvalidProblem(f"the maze has {drawn.count(mark)} cells marked {mark}, not one")
    if "." in drawn and OPEN not in (inner := without_margin(drawn)):
        drawn = inner  # its open cells are dots, so the spaces around it are none
    return re.sub(f"[{_PATH_MARKS}]", PATH, drawn).replace(".", OPEN)


def without_margin(maze: str) -> str:
    """Without the rows and columns of open cells around it."""
    rows = maze.split("\n")
    filled = [number for number, row in enumerate(rows) if row.strip()]
    rows = rows[filled[0] : filled[-1] + 1]
    left, right = min(len(row) - len(row.lstrip()) for row in rows), max(len(row.rstrip()) for row in rows)
    return "\n".join(row[left:right] for row in rows)


def is_walled(maze: str) -> bool:
    """Whether no open cell lies on its border."""
    rows = maze.split("\n")
    return not {OPEN, PATH} & {*rows[0], *rows[-1], *(row[0] for row in rows), *(row[-1] for row in rows)}


def _within_limits(lines: Iterable[Line]) -> Iterator[Line]:
    """Of a maze that is too large, only as many lines as show that. The others would take long to look at."""
    height, is_too_large = 0, False
    for line in lines:
        if not line.text.strip() or _is_title(line.text[:MAX_SIDE]):
            height, is_too_large = -1, False
        if not is_too_large:
            height += 1
            is_too_large = max(height, len(line.text.rstrip())) > MAX_SIDE and not _is_flat(line.text.upper())
            yield line


def _without_gaps(rows: list[str]) -> list[str]:
    """Some files put a space between every two cells. Those have dots for open cells, or a wall of three cells."""
    cells = dedent("\n".join(rows)).split("\n")
    has_gaps = not any(row[1::2].strip() for row in cells)
    return [row[::2] for row in cells] if has_gaps and re.search(r"\.|# # #", "\n".join(cells)) else rows


def _is_title(text: str) -> bool:
    is_row = re.fullmatch(rf"[\s#.{_PATH_MARKS}]*([{_END_LETTERS}][\s#.{_PATH_MARKS}]*){{0,2}}", text.upper())
    return not is_row and re.match(r"\s*(#\s+\w|(MAZE|GRID)\b)", text, re.IGNORECASE) is not None


def _is_flat(row: str) -> bool:
    """Whether this is a whole square maze, written on one line."""
    ends = [match.start() for match in re.finditer(f"[{_END_LETTERS}]", row)]
    is_square = isqrt(len(row)) ** 2 == len(row)
    return len(ends) == 2 and is_square and (len(row) >= 16 or WALL in row[ends[0] : ends[1]])


def _folded(row: str) -> list[str]:
    side = isqrt(len(row))
    if _is_flat(row) or (side**2 == len(row) and side >= 4 and side <= MAX_SIDE):
        return [row[start : start + side] for start in range(0, len(row), side)]
    if re.search(f"[{_END_LETTERS}].*#.*[{_END_LETTERS}]", row) and len(row) > 9:
        raise InvalidProblem(
            f"a maze on one line must be square, and this has {len(row)} cells; were its ends padded or trimmed?"
        )
    return [row]


def _ends_of(rows: list[str]) -> str:
    letters = set(re.findall(f"[{_END_LETTERS}]", "".join(rows)))
    return next((ends for ends in _ENDS if set(ends) == letters), "SE")


def _rectangle(rows: list[str]) -> list[str]:
    if len(set(map(len, rows))) == 1:
        return rows
    drawn = [row for row in rows if row.strip()]
    widths = set(map(len, drawn))
    width = max(widths if len(widths) == 1 else [len(row.rstrip()) for row in drawn], default=0)
    while rows and not rows[0].strip() and len(rows[0]) < width:
        rows = rows[1:]
    while rows and not rows[-1].strip() and len(rows[-1]) < width:
        rows = rows[:-1]
    for number, row in enumerate(rows, 1):
        # An editor may have trimmed a gap in the right-hand wall, but nothing shortens a closed row.
        if len(row) < width - 1 or (len(row) < width and 2 * sum(len(r) >= width for r in rows) <= len(rows)):
            raise InvalidProblem(f"row {number} has {len(row)} characters, and the widest has {width}")
    return [row[:width].ljust(width) for row in rows]
