"""9 × 9 Sudoku."""

from .task import Sudoku

__all__ = ["Sudoku"]
