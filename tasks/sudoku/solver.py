"""Deduction by naked and hidden singles, round by round. It gives the oracle's order.

A grid is 81 digits with 0 for a blank. A board holds candidate sets, one 9-bit mask a cell;
a fixed cell's mask is empty. All of it is compiled by numba, and cached on disk after the first use.
"""

import numpy as np

from ..compiled import compiled


def geometry(box: int) -> tuple[np.ndarray, ...]:
    """For boxes of that width: the cells; each one's row, column and box; the cells of each unit; each cell's peers."""
    side, cells = box**2, np.arange(box**4)
    row, column = divmod(cells, side)
    groups = row, column, row // box * box + column // box
    units = np.array([cells[group == index] for group in groups for index in range(side)])
    return cells, *groups, units, np.array([np.setdiff1d(units[(units == cell).any(axis=1)], cell) for cell in cells])


CELLS, ROW, COLUMN, BOX, UNITS, PEERS = geometry(3)
ALL = 0b111111111
SIZE = np.array([mask.bit_count() for mask in range(ALL + 1)])
DIGIT = np.array([mask.bit_length() for mask in range(ALL + 1)])  # of a mask with one candidate

_TO_NUMBERS = bytes.maketrans(b".0123456789", bytes([0, *range(10)]))
_TO_CHARACTERS = bytes.maketrans(bytes(range(10)), b".123456789")

# A board is (4, 81): for each cell its candidates, its digit, and the round and depth of search that fixed it.
CANDIDATES, DIGITS, ROUND, DEPTH = range(4)


@compiled
def board_from(grid: np.ndarray) -> np.ndarray:
    """The clues must not clash."""
    board = np.zeros((4, 81), np.int16)
    board[CANDIDATES] = ALL
    for cell in range(81):
        if grid[cell]:
            place(board, cell, 1 << (grid[cell] - 1), 0, 0)
    return board


@compiled
def place(board: np.ndarray, cell: int, bit: int, round_: int, depth: int) -> None:
    board[CANDIDATES, cell], board[DIGITS, cell] = 0, DIGIT[bit]
    board[ROUND, cell], board[DEPTH, cell] = round_, depth
    for index in range(20):
        board[CANDIDATES, PEERS[cell, index]] &= ~bit


@compiled
def propagate(board: np.ndarray, depth: int) -> bool:
    """Fixes singles, all that are visible at once forming a round. False on a contradiction."""
    round_ = board[ROUND].max()
    forced = np.empty(81, np.int16)
    while True:
        for cell in range(81):
            candidates = board[CANDIDATES, cell]
            if candidates == 0 and board[DIGITS, cell] == 0:
                return False
            forced[cell] = candidates if SIZE[candidates] == 1 else 0
        for unit in range(27):
            once = twice = placed = 0
            for index in range(9):
                cell = UNITS[unit, index]
                twice |= once & board[CANDIDATES, cell]
                once |= board[CANDIDATES, cell]
                placed |= (1 << board[DIGITS, cell]) >> 1
            if once | placed != ALL:
                return False
            if once != twice:
                for index in range(9):
                    forced[UNITS[unit, index]] |= board[CANDIDATES, UNITS[unit, index]] & ~twice
        if not forced.any():
            return True
        round_ += 1
        for cell in range(81):
            if forced[cell]:
                if SIZE[forced[cell]] > 1 or not forced[cell] & board[CANDIDATES, cell]:
                    return False
                place(board, cell, forced[cell], round_, depth)


@compiled
def tightest(board: np.ndarray) -> int:
    """The first open cell with the fewest candidates, or -1 if none is open."""
    best, fewest = -1, 10
    for cell in range(81):
        if 0 < SIZE[board[CANDIDATES, cell]] < fewest:
            best, fewest = cell, SIZE[board[CANDIDATES, cell]]
    return best


@compiled
def successful_branch(grid: np.ndarray, solution: np.ndarray) -> np.ndarray:
    """The board of a search that guesses right each time."""
    board, depth = board_from(grid), 0
    while propagate(board, depth) and tightest(board) >= 0:
        cell, depth = tightest(board), depth + 1
        place(board, cell, 1 << (solution[cell] - 1), board[ROUND].max() + 1, depth)
    return board


def to_grid(text: str) -> np.ndarray:
    return np.frombuffer(text.encode().translate(_TO_NUMBERS), np.uint8).astype(np.int16)


def to_text(grid: np.ndarray) -> str:
    return grid.astype(np.uint8).tobytes().translate(_TO_CHARACTERS).decode()
