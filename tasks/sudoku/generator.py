"""Makes puzzles that have exactly one solution, and no clue to spare."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from mdm import Stratum

from ..compiled import compiled
from .search import search
from .solver import CANDIDATES, UNITS, board_from
from .symmetry import shuffle_cells

_CLIMB_STEPS = 1000
_CLUES_PUT_BACK = 4


def random_puzzle(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A minimal puzzle and its solution."""
    grid = np.zeros(81, np.int16)
    for box in (0, 4, 8):  # the diagonal boxes do not constrain each other
        grid[UNITS[18 + box]] = rng.permutation(9) + 1
    completed = search(board_from(grid), 1)[2]
    # The solver tries low digits first; a random symmetry spreads that bias evenly.
    solution = (rng.permutation(9) + 1).astype(np.int16)[completed[shuffle_cells(rng)] - 1]
    return _dig(solution, rng.permutation(81)), solution


def puzzles_in(stratum: Stratum, rng: Generator) -> Iterator[np.ndarray]:
    """Climbs to the stratum and wanders there: put a few clues back, dig again, keep it if no further off."""
    puzzle, solution = random_puzzle(rng)
    neighbour, shortfall = puzzle, np.inf
    for _ in range(_CLIMB_STEPS):
        guesses = search(board_from(neighbour), 1)[1]
        if guesses in stratum:
            yield neighbour
        distance = max(stratum.low - guesses, guesses + 1 - stratum.high, 0)
        if distance <= shortfall:
            puzzle, shortfall = neighbour, distance
        fuller, cells = puzzle.copy(), rng.permutation(81)
        restored = cells[puzzle[cells] == 0][:_CLUES_PUT_BACK]
        fuller[restored] = solution[restored]
        neighbour = _dig(fuller, np.concatenate([cells[puzzle[cells] > 0], restored]))


@compiled
def _dig(grid: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Removes each of these clues in turn, unless another digit could then stand in its cell."""
    puzzle = grid.copy()
    for cell in cells:
        digit, puzzle[cell] = puzzle[cell], 0
        board = board_from(puzzle)
        board[CANDIDATES, cell] &= ~(1 << (digit - 1))
        if board[CANDIDATES, cell] and search(board, 1)[0] != 0:
            puzzle[cell] = digit
    return puzzle
