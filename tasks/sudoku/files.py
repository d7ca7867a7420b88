"""Sudoku as plain text: a puzzle on one line, or drawn as nine rows with or without a frame."""

import re
from collections.abc import Iterable, Iterator

from mdm import InvalidProblem, Line, quote

_DECORATION = re.compile(r'[\s,;"\'|!+*=\[\]─-╿-]')  # frames, spaces and delimiters
_TITLE = re.compile(r"(grid|puzzle|sudoku|solution)\b[\s#:]*\d{0,8}:?", re.IGNORECASE)
_RULE = re.compile(r"[-=+*|.:'\s─-╿]*[-=─═]{3}[-=+*|.:'\s─-╿]*")
_SECTION = re.compile(r"\[([a-z ]+)\]", re.IGNORECASE)
_SAVED_PLAY = ("state", "pencilmarks", "colours", "colors")  # the sections of SadMan's .sdk that hold no puzzle
_MOVE = re.compile(r"[IE]\d{3,6}", re.IGNORECASE)  # Simple Sudoku's .ss lists moves under the grid
_LONGEST_ROW = 17  # a line with more cells than this is meant as a whole puzzle


def cells_of(text: str) -> str:
    """The cells of a puzzle or of a row, with `.` for every kind of blank."""
    return _DECORATION.sub("", text).replace("0", ".").replace("_", ".")


def records(lines: Iterable[Line]) -> Iterator[Line]:
    """One text a puzzle, from the lines that say something. A full grid under a puzzle is its solution."""
    held = None
    for grid in _grids(lines):
        cells = cells_of(grid.text)
        is_full = re.fullmatch(r"[1-9]{81}|[1-4]{16}", cells)
        if held and is_full and len(puzzle := cells_of(held.text)) == len(cells) and "." in puzzle:
            held = Line(held.number, f"{puzzle} {cells}")
            continue
        if held:
            yield held
        held = grid
    if held:
        yield held


def _grids(lines: Iterable[Line]) -> Iterator[Line]:
    """A drawn grid ends with its ninth row, or its fourth of four cells; a short one is passed on, to be refused."""
    rows: list[Line] = []
    in_puzzles, previous = True, 0

    def flush() -> Iterator[Line]:
        if rows:
            yield Line(rows[0].number, "\n".join(row.text for row in rows))
            rows.clear()

    for line in lines:
        after_gap, previous = line.number > previous + 1, line.number
        section = _SECTION.fullmatch(line.text)
        if section or _TITLE.fullmatch(line.text):
            yield from flush()
            in_puzzles = not section or section[1].casefold() not in _SAVED_PLAY
        elif not in_puzzles or _RULE.fullmatch(line.text) or _MOVE.fullmatch(line.text):
            continue
        elif len(cells := cells_of(line.text)) > _LONGEST_ROW or re.fullmatch(r"[1-4.]{16}|[^1-9.]*", cells):
            yield from flush()
            yield line
        else:
            # An empty line may part the bands of one grid, or all its rows. Elsewhere it ends the grid.
            band = 2 if len(cells) == 4 else 3
            if after_gap and len(rows) % band and len(rows) > 1 and rows[-1].number == rows[-2].number + 1:
                yield from flush()
            rows.append(line)
            if len(rows) == 9 or [len(cells_of(row.text)) for row in rows] == [4] * 4:
                yield from flush()
    yield from flush()


def parse_record(text: str) -> dict[str, str]:
    """A drawn grid, or a line: an optional id, the puzzle, then an optional solution and rating."""
    if "\n" in text:
        rows = [cells_of(row) for row in text.split("\n")]
        size = 4 if all(len(row) == 4 for row in rows) else 9
        for number, row in enumerate(rows, 1):
            if len(row) != size:
                raise InvalidProblem(f"row {number} of the grid has {len(row)} cells, not {size}")
        if len(rows) != size:
            raise InvalidProblem(f"the grid has {len(rows)} rows, not {size}")
        return {"problem": "".join(rows)}

    words = re.split(r"[\s,;:|\"']+", text)
    # A long word is a grid, perhaps a damaged one, unless it is a hash that serves as an id.
    grids = [i for i, word in enumerate(words) if len(word) > 64 or re.fullmatch(r"[0-9._]{25,}|[1-9]{13,}", word)]
    grids = (
        grids
        if any(len(word) > 24 for word in words)
        else [i for i, word in enumerate(words) if len(word) == 16] or grids
    )
    if not grids:
        return {"problem": text}  # cells with spaces between them, perhaps
    if len(grids) > 2:
        raise InvalidProblem(f"{quote(text)} holds {len(grids)} grids; expected a puzzle and its solution")
    fields = dict(zip(("problem", "answer"), (words[i] for i in grids), strict=False))
    after = words[grids[-1] + 1 :]
    return fields | ({"rating": after[0]} if after else {})
