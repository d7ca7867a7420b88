"""The search that solves and rates puzzles: naked and hidden singles, then a guess in the tightest cell.

It makes the same deductions as `solver.propagate`, on bits, which is several times as fast. A *band* is three
rows: 27 bits in reading order. A state has, for each digit and band, the cells where that digit stands or may
stand, and after those the cells of each band that are still open.
"""

import numpy as np

from ..compiled import compiled
from .solver import CANDIDATES, DIGITS, PEERS

MAX_GUESSES = 1_000_000  # the hardest known puzzles take a few thousand
GAVE_UP = -1

_OPEN = 9  # the row of a state that holds the open cells
_ROW = 0b111111111
_FIRST = 1 | 1 << 9 | 1 << 18  # the first cell of each row of a band
_LAST, _REST = _FIRST << 8, _FIRST * 0b11111111
_PEERS = np.array([[sum(1 << int(p) % 27 for p in peers if p // 27 == band) for band in range(3)] for peers in PEERS])
_INDEX = np.zeros(37, np.int64)  # of a single bit, by its remainder: no two of the 27 share one
_INDEX[2 ** np.arange(27) % 37] = np.arange(27)
# For a set of columns: all the columns of the boxes that hold any of them, and of those that hold exactly one.
_BOXES = (0b111, 0b111 << 3, 0b111 << 6)
_BOXES_WITH_ANY = np.array([sum(box for box in _BOXES if columns & box) for columns in range(512)])
_BOXES_WITH_ONE = np.array([sum(box for box in _BOXES if (columns & box).bit_count() == 1) for columns in range(512)])


@compiled
def search(board: np.ndarray, limit: int) -> tuple[int, int, np.ndarray]:
    """Depth first, lowest digit first, until `limit` solutions are found.

    Returns their number (or `GAVE_UP`), the digits tried at branch points before the first solution,
    and that solution's grid.
    """
    stack = np.empty((82, 10, 3), np.int64)  # a state for each depth
    branch = np.empty((82, 2), np.int64)  # its cell, and the next digit to try there
    _load(stack[0], board)
    solution = board[DIGITS].copy()
    found = guesses = guesses_to_first = depth = 0
    consistent = _fix_singles(stack[0])
    while True:
        if consistent:
            branch[depth, 0], branch[depth, 1] = _tightest(stack[depth]), 0
            if branch[depth, 0] < 0:
                if found == 0:
                    guesses_to_first = guesses
                    for cell in range(81):
                        solution[cell] = _next_digit(stack[depth], cell, 0) + 1
                found += 1
                consistent = False
        if not consistent:
            depth -= 1
            while depth >= 0 and _next_digit(stack[depth], branch[depth, 0], branch[depth, 1]) == 9:
                depth -= 1
        if depth < 0 or found == limit:
            return found, guesses_to_first, solution
        if guesses == MAX_GUESSES:
            return GAVE_UP, guesses, solution
        cell = branch[depth, 0]
        digit = _next_digit(stack[depth], cell, branch[depth, 1])
        branch[depth, 1], guesses, depth = digit + 1, guesses + 1, depth + 1
        for row in range(10):
            for band in range(3):
                stack[depth, row, band] = stack[depth - 1, row, band]
        _place(stack[depth], digit, cell // 27, 1 << cell % 27)
        consistent = _fix_singles(stack[depth])


@compiled
def _load(state: np.ndarray, board: np.ndarray) -> None:
    state[:] = 0
    for cell in range(81):
        band, index = cell // 27, cell % 27
        options = board[CANDIDATES, cell] | (1 << board[DIGITS, cell]) >> 1
        for digit in range(9):
            state[digit, band] |= (options >> digit & 1) << index
        state[_OPEN, band] |= int(board[DIGITS, cell] == 0) << index


@compiled
def _next_digit(state: np.ndarray, cell: int, digit: int) -> int:
    """The lowest candidate of the cell from `digit` on, counted from 0; 9 if there is none."""
    while digit < 9 and not state[digit, cell // 27] >> cell % 27 & 1:
        digit += 1
    return digit


@compiled
def _place(state: np.ndarray, digit: int, band: int, cells: int) -> None:
    """If two of the cells see each other, both lose the digit, and `_fix_singles` then finds a contradiction."""
    for row in range(10):
        state[row, band] &= ~cells
    state[digit, band] |= cells
    while cells:
        cell = 27 * band + _INDEX[np.uint32(cells & -cells) % np.uint32(37)]
        for other in range(3):
            state[digit, other] &= ~_PEERS[cell, other]
        cells &= cells - 1


@compiled
def _fix_singles(state: np.ndarray) -> bool:
    """False on a contradiction. Hidden singles cost more to find, so they wait until no naked one is left."""
    while True:
        progress = False
        for band in range(3):
            once = twice = 0
            for digit in range(9):
                twice |= once & state[digit, band]
                once |= state[digit, band]
            if once != _FIRST * _ROW:
                return False
            naked = state[_OPEN, band] & ~twice
            if naked:
                progress = True
                for digit in range(9):
                    if state[digit, band] & naked:
                        _place(state, digit, band, state[digit, band] & naked)
        if progress:
            continue
        for digit in range(9):
            once = twice = 0  # the columns in which the digit has a place, and more than one
            for band in range(3):
                band_once, band_twice = _columns(state[digit, band])
                if _BOXES_WITH_ANY[band_once] != _ROW or _rows_with_any(state[digit, band]) != _LAST:
                    return False
                twice |= band_twice | once & band_once
                once |= band_once
            if once != _ROW:
                return False
            for band in range(3):
                places = state[digit, band]
                band_once, band_twice = _columns(places)
                columns = _ROW & ~twice | _BOXES_WITH_ONE[band_once] & ~_BOXES_WITH_ANY[band_twice]
                rows = (_LAST ^ _rows_with_any(places & (places - _FIRST))) >> 8
                hidden = places & state[_OPEN, band] & (columns * _FIRST | rows * _ROW)
                if hidden:
                    _place(state, digit, band, hidden)
                    progress = True
                    break  # the digit's other bands have changed
        if not progress:
            return True


@compiled
def _columns(cells: int) -> tuple[int, int]:
    """The columns that hold any of a band's cells, and those that hold several."""
    top, middle, bottom = cells & _ROW, cells >> 9 & _ROW, cells >> 18
    return top | middle | bottom, top & middle | (top | middle) & bottom


@compiled
def _rows_with_any(cells: int) -> int:
    """The last bit of each such row: adding to the rest of a row carries into it."""
    return ((cells & _REST) + _REST | cells) & _LAST


@compiled
def _tightest(state: np.ndarray) -> int:
    """The first open cell with the fewest candidates, or -1 if none is open."""
    for band in range(3):  # nearly always, some cell has just two
        once = twice = thrice = 0
        for digit in range(9):
            thrice |= twice & state[digit, band]
            twice |= once & state[digit, band]
            once |= state[digit, band]
        pairs = twice & ~thrice
        if pairs:
            return 27 * band + _INDEX[(pairs & -pairs) % 37]
    best, fewest = -1, 10
    for cell in range(81):
        if state[_OPEN, cell // 27] >> cell % 27 & 1:
            count = 0
            for digit in range(9):
                count += state[digit, cell // 27] >> cell % 27 & 1
            if count < fewest:
                best, fewest = cell, count
    return best
