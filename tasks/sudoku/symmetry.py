"""Sudoku's symmetries: rename digits, reorder bands, stacks and the lines within them, transpose."""

import numpy as np
from numpy.random import Generator

from ..compiled import compiled
from .solver import BOX, COLUMN, ROW


def shuffle_cells(rng: Generator) -> np.ndarray:
    """For each cell, the cell whose content moves there."""
    within = rng.random((2, 3, 3)).argsort()
    rows, columns = (3 * rng.random((2, 3)).argsort()[..., None] + within).reshape(2, 9)
    cells = 9 * rows[:, None] + columns
    return (cells.T if rng.integers(2) else cells).ravel()


@compiled
def fingerprint(grid: np.ndarray) -> int:
    """A number that no symmetry changes, and that unrelated puzzles all but never share.

    A true canonical form would search three million arrangements. Instead each clue gets a colour,
    which is refined by the colours of the other clues and how each stands to it.
    """
    clues = np.flatnonzero(grid)
    colours = np.ones(len(clues), np.int64)
    for _ in range(3):
        refined = np.zeros_like(colours)
        for i, a in enumerate(clues):
            lengthwise = crosswise = 0
            for j, b in enumerate(clues):
                shared = 8 * (grid[a] == grid[b]) + 4 * (BOX[a] == BOX[b])
                by_row = (ROW[a] == ROW[b]) + (ROW[a] // 3 == ROW[b] // 3)
                by_column = (COLUMN[a] == COLUMN[b]) + (COLUMN[a] // 3 == COLUMN[b] // 3)
                lengthwise += _scramble(colours[j] + 16 * by_row + shared + by_column)
                crosswise += _scramble(colours[j] + 16 * by_column + shared + by_row)
            refined[i] = _scramble(lengthwise) + _scramble(crosswise)  # a transposition swaps the two
        colours = refined
    return colours.sum()


@compiled
def _scramble(value: int) -> int:
    value = (value ^ (value >> 31)) * 0x2545F4914F6CDD1D
    return (value ^ (value >> 29)) * 0x14057B7EF767814F
