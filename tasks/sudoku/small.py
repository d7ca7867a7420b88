"""Sudoku of 4 × 4 cells. It has only 288 full grids, so solving a puzzle is looking it up."""

from functools import cache
from itertools import permutations, product

import numpy as np
from numpy.random import Generator

from .solver import geometry

CELLS, ROW, COLUMN, BOX, UNITS, PEERS = geometry(2)

_LINES = [lines for lines in permutations(range(4)) if lines[0] // 2 == lines[1] // 2]  # each band stays whole
_GRIDS = [4 * np.array(rows)[:, None] + columns for rows, columns in product(_LINES, repeat=2)]
ARRANGEMENTS = np.array([turned.ravel() for grid in _GRIDS for turned in (grid, grid.T)])  # (128, 16)


def solutions(puzzle: np.ndarray) -> np.ndarray:
    """(count, 16)"""
    return _full_grids()[((_full_grids() == puzzle) | (puzzle == 0)).all(axis=1)]


def random_puzzle(rng: Generator) -> np.ndarray:
    """A puzzle with one solution and 6 to 12 blanks."""
    puzzle, blanks = _full_grids()[rng.integers(288)].copy(), rng.integers(6, 13)
    for cell in rng.permutation(16):
        digit, puzzle[cell] = puzzle[cell], 0
        if (puzzle == 0).sum() > blanks or len(solutions(puzzle)) > 1:
            puzzle[cell] = digit
    return puzzle


def canonical(puzzle: np.ndarray) -> str:
    """The least of all its arrangements, with the digits renamed in the order of their first use."""
    arranged = puzzle[ARRANGEMENTS]
    first_use = np.where(arranged[..., None] == np.arange(1, 5), CELLS[:, None], 16).min(axis=1)  # (128, digits)
    names = np.pad(first_use.argsort(axis=1).argsort(axis=1) + 1, ((0, 0), (1, 0)))
    return f"small {(np.take_along_axis(names, arranged, axis=1) @ 5**CELLS).min()}"


def deduction_rounds(puzzle: np.ndarray, solution: np.ndarray) -> list[int]:
    """The round in which each cell is fixed: the naked and hidden singles, or without any the first blank."""
    grid, rounds = puzzle.copy(), np.zeros(16, int)
    while (blank := grid == 0).any():
        possible = blank[:, None] & (grid[PEERS][..., None] != np.arange(1, 5)).all(axis=1)  # (16, digits)
        single = possible.sum(axis=1) == 1
        for unit in UNITS:
            single[unit] |= (possible[unit] & (possible[unit].sum(axis=0) == 1)).any(axis=1)
        fixed = single if single.any() else blank.argmax() == CELLS
        grid[fixed], rounds[fixed] = solution[fixed], rounds.max() + 1
    return rounds.tolist()


@cache
def _full_grids() -> np.ndarray:
    rows = np.array(list(permutations(range(1, 5))), np.int16)
    grids = rows[np.indices((24,) * 4).reshape(4, -1).T].reshape(-1, 16)
    return grids[((1 << grids[:, UNITS]).sum(axis=-1) == 0b11110).all(axis=1)]
