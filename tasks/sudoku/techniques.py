"""Ranks cells by the hardest human technique needed before each can be fixed.

Each technique removes candidates and says whether it removed any. They are tried from the easiest
up, and from the start again after every success.
"""

import numpy as np

from ..compiled import compiled
from .solver import BOX, CANDIDATES, COLUMN, DIGITS, ROW, SIZE, UNITS, board_from, place, propagate, tightest

SINGLES, SUBSETS, PATTERNS, FORCING, SEARCH = range(5)
_PAIRS_AND_TRIPLES = np.array([mask for mask in range(512) if mask.bit_count() in (2, 3)])


@compiled
def technique_levels(grid: np.ndarray, solution: np.ndarray, forcing: int) -> np.ndarray:
    board = board_from(grid)
    candidates = board[CANDIDATES]
    levels = np.zeros(81, np.int64)
    hardest = SINGLES
    while True:
        was_open = board[DIGITS] == 0
        propagate(board, 0)
        levels[was_open] = hardest
        cell = tightest(board)
        if cell < 0:
            return levels
        if _subsets(candidates) or _pointing(candidates):
            hardest = max(hardest, SUBSETS)
        elif _fish(candidates) or _xy_wing(candidates):
            hardest = max(hardest, PATTERNS)
        elif _forcing(board, forcing):
            hardest = max(hardest, FORCING)
        else:
            hardest = levels[cell] = SEARCH
            place(board, cell, 1 << (solution[cell] - 1), 0, 0)


@compiled
def _remove(candidates: np.ndarray, cell: int, digits: int) -> bool:
    present = candidates[cell] & digits
    candidates[cell] &= ~digits
    return present != 0


@compiled
def _confine(options: np.ndarray) -> np.ndarray:
    """The pigeonhole rule: if n of nine items share just n options, the others lose those options.

    Returns what each item loses, for n = 2 and 3.
    """
    lost = np.zeros(9, np.int64)
    for shared in _PAIRS_AND_TRIPLES:
        inside = 0
        for item in range(9):
            inside += options[item] != 0 and options[item] & ~shared == 0
        if inside == SIZE[shared]:
            for item in range(9):
                if options[item] & ~shared:
                    lost[item] |= options[item] & shared
    return lost


@compiled
def _places(candidates: np.ndarray, unit: int, digit: int) -> int:
    """Where in a unit a digit (from 0) can stand, as a 9-bit mask."""
    places = 0
    for index in range(9):
        places |= (candidates[UNITS[unit, index]] >> digit & 1) << index
    return places


@compiled
def _subsets(candidates: np.ndarray) -> bool:
    """Naked pairs and triples (cells share digits), and hidden ones (digits share cells)."""
    removed = False
    for unit in range(27):
        naked = _confine(candidates[UNITS[unit]].astype(np.int64))
        hidden = _confine(np.array([_places(candidates, unit, digit) for digit in range(9)]))
        for index in range(9):
            removed |= _remove(candidates, UNITS[unit, index], naked[index])
            for digit in range(9):
                removed |= _remove(candidates, UNITS[unit, index], (hidden[digit] >> index & 1) << digit)
    return removed


@compiled
def _pointing(candidates: np.ndarray) -> bool:
    """Where a box and a line cross: a digit that one of them has only there leaves the rest of the other."""
    removed = False
    for box in range(9):
        for line in range(18):
            on_line = ROW if line < 9 else COLUMN
            crossing = box_only = line_only = 0
            for index in range(9):
                in_box, in_line = UNITS[18 + box, index], UNITS[line, index]
                box_only |= candidates[in_box] * (on_line[in_box] != line % 9)
                line_only |= candidates[in_line] * (BOX[in_line] != box)
                crossing |= candidates[in_line] * (BOX[in_line] == box)
            for index in range(9):
                in_box, in_line = UNITS[18 + box, index], UNITS[line, index]
                if BOX[in_line] != box:
                    removed |= _remove(candidates, in_line, crossing & ~box_only)
                if on_line[in_box] != line % 9:
                    removed |= _remove(candidates, in_box, crossing & ~line_only)
    return removed


@compiled
def _fish(candidates: np.ndarray) -> bool:
    """X-wing and swordfish: for one digit, rows share columns, or columns share rows."""
    removed = False
    for digit in range(9):
        for first in (0, 9):
            lost = _confine(np.array([_places(candidates, first + line, digit) for line in range(9)]))
            for line in range(9):
                for index in range(9):
                    removed |= _remove(candidates, UNITS[first + line, index], (lost[line] >> index & 1) << digit)
    return removed


@compiled
def _sees(a: int, b: int) -> bool:
    return a != b and (ROW[a] == ROW[b] or COLUMN[a] == COLUMN[b] or BOX[a] == BOX[b])


@compiled
def _xy_wing(candidates: np.ndarray) -> bool:
    """A cell {x, y} sees cells {x, z} and {y, z}: whatever sees both of those cannot be z."""
    pairs = np.array([cell for cell in range(81) if SIZE[candidates[cell]] == 2])
    for pivot in pairs:
        for left in pairs:
            for right in pairs:
                is_wing = candidates[left] ^ candidates[right] == candidates[pivot]
                if is_wing and _sees(pivot, left) and _sees(pivot, right):
                    z, removed = candidates[left] & candidates[right], False
                    for cell in range(81):
                        if _sees(cell, left) and _sees(cell, right):
                            removed |= _remove(candidates, cell, z)
                    if removed:
                        return True
    return False


@compiled
def _forcing(board: np.ndarray, most_candidates: int) -> bool:
    """Removes the first candidate from which singles alone lead to a contradiction."""
    for cell in range(81):
        for digit in range(9):
            if board[CANDIDATES, cell] >> digit & 1 and SIZE[board[CANDIDATES, cell]] <= most_candidates:
                trial = board.copy()
                place(trial, cell, 1 << digit, 0, 0)
                if not propagate(trial, 0):
                    return _remove(board[CANDIDATES], cell, 1 << digit)
    return False
