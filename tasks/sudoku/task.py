"""The Sudoku task, and its in-place layout."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from numpy.random import Generator

from mdm import Axis, Cell, Drawing, Frame, InvalidProblem, Layout, Line, Problem, Stratum, Symmetry, Task, quote

from ..text import refuse_scientific_notation
from . import files, solver
from .generator import puzzles_in, random_puzzle
from .solver import board_from, search, to_grid, to_text
from .symmetry import fingerprint, shuffle_cells
from .techniques import technique_levels

if TYPE_CHECKING:
    from torch import Tensor

DIGITS = "123456789"
_COORDINATES = np.stack([solver.ROW, solver.COLUMN, solver.BOX], axis=-1)


class GridLayout(Layout["Sudoku"]):
    """One position a cell. Three heads attend within the row, the column and the box."""

    def vocabulary(self) -> str:
        return DIGITS

    def length(self) -> int:
        return 81

    def axes(self) -> list[Axis]:
        return [Axis(9, "relation")] * 3

    def frame(self, prompt: str) -> Frame:
        return Frame(self.task.clues(prompt), _COORDINATES)

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        return [8.0 * (query[unit] != key[unit]) for unit in range(3)]

    def permutation(self, symmetry: Symmetry) -> Sequence[int]:
        return symmetry.answer


@dataclass(kw_only=True)
class Sudoku(Task):
    """81 cells, `.` for a blank, with exactly one solution. Difficulty: the guesses that the solver makes.

    Options:
        oracle: `deduction` follows the solver's successful branch, round by round; `solver` ranks by
            the guesses before a cell is fixed, then in reading order; `technique` by the hardest
            human technique needed until then.
    """

    oracle: Literal["deduction", "solver", "technique"] = "deduction"

    description = "Fill in a Sudoku. Difficulty is the number of guesses that a backtracking solver makes."
    symbols = DIGITS + "."
    edges = (0, 1, 3, 10, 50)
    prompt_length = answer_length = 81
    layouts: ClassVar = {"inplace": GridLayout}
    problem_columns = (*Task.problem_columns, "puzzle", "puzzles", "quiz", "quizzes", "sudoku", "grid")
    answer_columns = (*Task.answer_columns, "solutions")

    def generate(self, rng: Generator) -> Problem:
        return _solved(random_puzzle(rng)[0], limit=1)

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        return (_solved(puzzle, limit=1) for puzzle in puzzles_in(stratum, rng))

    def solve(self, prompt: str) -> Problem:
        refuse_scientific_notation(prompt)
        cells = files.cells_of(prompt)
        if stray := re.search(r"[^1-9.]", cells):
            raise InvalidProblem(f"{quote(stray[0])} in {quote(prompt)} is not a digit or a blank (0 . _)")
        if len(cells) != 81:
            raise InvalidProblem(f"the puzzle has {len(cells)} cells, not 81")
        if "." not in cells:
            raise InvalidProblem("the grid has no blanks, and stands under no puzzle whose solution it could be")
        grid = to_grid(cells)
        units = np.sort(grid[solver.UNITS])
        for unit, index in np.argwhere((units[:, 1:] == units[:, :-1]) & (units[:, 1:] > 0)):
            kind = ("row", "column", "box")[unit // 9]
            raise InvalidProblem(f"{kind} {unit % 9 + 1} holds two {units[unit, index]}s")
        return _solved(grid, limit=2)

    def canonical(self, prompt: str) -> str:
        return str(fingerprint(to_grid(prompt)))

    def symmetry(self, rng: Generator) -> Symmetry:
        cells = shuffle_cells(rng).tolist()
        return Symmetry(cells, cells, dict(zip(DIGITS, map(str, rng.permutation(9) + 1), strict=True)))

    def order(self, problem: Problem) -> list[int]:
        grid = to_grid(problem.prompt)
        if self.oracle == "technique":
            return technique_levels(grid, to_grid(problem.answer)).tolist()
        board = search(board_from(grid), 1)[2]
        ranks = board[solver.ROUND] if self.oracle == "deduction" else 81 * board[solver.DEPTH] + solver.CELLS
        return ranks.tolist()

    def dependencies(self, problem: Problem) -> list[list[int]]:
        """The blanks of a cell's row, column and box that the oracle fills before it."""
        ranks, blank = self.order(problem), [cell == "." for cell in problem.prompt]
        return [
            [peer for peer in peers if blank[cell] and blank[peer] and ranks[peer] < ranks[cell]]
            for cell, peers in enumerate(solver.PEERS.tolist())
        ]

    def clues(self, prompt: str) -> list[str | None]:
        return [None if cell == "." else cell for cell in prompt]

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        rows: list[list[Cell]] = []
        for row in range(9):
            if row in (3, 6):
                rows.append([Cell("──────┼───────┼──────")])
            rows.append([])
            for cell in range(9 * row, 9 * row + 9):
                gap = " │ " if cell % 9 in (2, 5) else " "
                rows[-1] += [Cell(units[cell], cell if prompt[cell] == "." else None), Cell(gap)]
        return Drawing(rows)

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        return files.records(super().records(lines))

    def parse_record(self, text: str) -> dict[str, str]:
        return files.parse_record(text)

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        refuse_scientific_notation(answer)
        return super().with_answer(problem, files.cells_of(answer))


def _solved(grid: np.ndarray, limit: int) -> Problem:
    count, guesses, board = search(board_from(grid), limit)
    if count == solver.GAVE_UP:
        raise InvalidProblem(f"the solver gave up after {solver.MAX_GUESSES:,} guesses")
    if count != 1:
        raise InvalidProblem("the puzzle has more than one solution" if count else "the puzzle has no solution")
    return Problem(to_text(grid), to_text(board[solver.DIGITS]), guesses)
