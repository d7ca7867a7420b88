"""The Sudoku task, and its in-place layout."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import isqrt
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, get_args

import numpy as np
from numpy.random import Generator
from pydantic import Field

from mdm import (
    Axis,
    Cell,
    Drawing,
    Frame,
    InvalidProblem,
    Layout,
    Line,
    Problem,
    Stratum,
    Symmetry,
    Task,
    UserError,
    quote,
)

from ..compiled import compiled
from ..numerals import refuse_scientific_notation
from ..paper_layout import PaperLayout
from . import files, small, solver
from .generator import puzzles_in, random_puzzle
from .search import GAVE_UP, MAX_GUESSES, search
from .solver import board_from, successful_branch, to_grid, to_text
from .symmetry import fingerprint, shuffle_cells
from .techniques import SEARCH, technique_levels

if TYPE_CHECKING:
    from torch import Tensor

DIGITS = "123456789"
Order = Literal["deduction", "solver", "technique"]
_COORDINATES = {len(g.CELLS): np.stack([g.ROW, g.COLUMN, g.BOX], axis=-1) for g in (solver, small)}


class GridLayout(Layout["Sudoku"]):
    """One position a cell. Three heads attend within the row, the column and the box."""

    def vocabulary(self) -> str:
        return DIGITS

    def length(self) -> int:
        return self.task.size**2

    def axes(self) -> list[Axis]:
        return [Axis(self.task.size, "relation")] * 3

    def frame(self, prompt: str) -> Frame:
        return Frame(self.task.clues(prompt), _COORDINATES[len(prompt)])

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        return [8.0 * (query[unit] != key[unit]) for unit in range(3)]

    def permutation(self, symmetry: Symmetry) -> Sequence[int]:
        return symmetry.answer

    def check(self, problem: Problem) -> None:
        self.task.check_size(problem.prompt)


class PaperSudokuLayout(PaperLayout["Sudoku"]):
    def check(self, problem: Problem) -> None:
        self.task.check_size(problem.prompt)


@dataclass(kw_only=True)
class Sudoku(Task):
    """81 cells, `.` for a blank, with exactly one solution. Difficulty: the guesses that the solver makes.

    Options:
        oracle: `deduction` follows the solver's successful branch, round by round; `solver` ranks by
            the guesses before a cell is fixed, then in reading order; `technique` by the hardest
            human technique needed until then.
        size: 9, or 4 for puzzles of 16 cells. Those need no guesses, so their difficulty is their blanks.
        several_solutions: accept a file's puzzles that have more than one, and count any of them as right.
        forcing: the technique of forcing chains is tried on cells with at most this many candidates.
    """

    oracle: Order = "deduction"
    size: int = 9
    several_solutions: bool = False
    forcing: Annotated[int, Field(ge=2, le=9)] = 9

    description = "Fill in a Sudoku. Difficulty is the number of guesses that a backtracking solver makes."
    symbols = DIGITS + "."
    edges = (0, 1, 3, 10, 50)
    prompt_length = answer_length = 81
    layouts: ClassVar = {"inplace": GridLayout, "paper": PaperSudokuLayout}
    problem_columns = (
        *Task.problem_columns,
        "puzzle",
        "puzzles",
        "quiz",
        "quizzes",
        "sudoku",
        "grid",
        "clues",
        "givens",
    )
    answer_columns = (*Task.answer_columns, "solutions")

    def __post_init__(self) -> None:
        if self.size not in (4, 9):
            raise UserError(f"--task.size is 9 or 4, not {self.size}.")
        if self.size == 4:
            vars(self).update(edges=(1, 8, 10, 12), prompt_length=16, answer_length=16)
            vars(self)["description"] = "Fill in a Sudoku of 4 × 4 cells. Difficulty is the number of blanks."

    def generate(self, rng: Generator) -> Problem:
        if self.size == 4:
            return self.solve(to_text(small.random_puzzle(rng)))
        return _solved(random_puzzle(rng)[0], limit=1)

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        if self.size == 4:
            return super().construct(rng, stratum)
        return (_solved(puzzle, limit=1) for puzzle in puzzles_in(stratum, rng))

    def solve(self, prompt: str) -> Problem:
        refuse_scientific_notation(prompt)
        cells = files.cells_of(prompt)
        if stray := re.search(r"[^1-9.]", cells):
            raise InvalidProblem(f"{quote(stray[0])} in {quote(prompt)} is not a digit or a blank (0 . _)")
        if len(cells) not in (81, 16):
            raise InvalidProblem(f"the puzzle has {len(cells)} cells, not 81 or 16")
        if "." not in cells:
            raise InvalidProblem("the grid has no blanks, and stands under no puzzle whose solution it could be")
        grid, size = to_grid(cells), isqrt(len(cells))
        if size < 9 and grid.max() > size:
            raise InvalidProblem(f"a puzzle of {size} × {size} cells holds a {grid.max()}")
        unit, digit = _first_clash(grid, _geometry(cells).UNITS)
        if digit:
            raise InvalidProblem(f"{('row', 'column', 'box')[unit // size]} {unit % size + 1} holds two {digit}s")
        return (_solved if size == 9 else _solved_small)(grid, limit=1 if self.several_solutions else 2)

    @property
    def has_several_answers(self) -> bool:
        return self.several_solutions

    def verify(self, problem: Problem, answer: str) -> bool:
        if not self.several_solutions or not re.fullmatch(problem.prompt.replace(".", "[1-9]"), answer):
            return answer == problem.answer
        units = np.sort(to_grid(answer)[_geometry(answer).UNITS])
        return bool((units == np.arange(1, units.shape[1] + 1)).all())

    def faults(self, problem: Problem, units: Sequence[str]) -> list[list[int]] | None:
        """With several solutions, an answer went wrong where two cells that see each other first held one digit."""
        if not self.several_solutions:
            return None
        peers = enumerate(_geometry(problem.prompt).PEERS.tolist())
        return [
            [cell, peer]
            for cell, others in peers
            for peer in others
            if units[cell] == units[peer] and units[cell] in DIGITS
        ]

    def check_size(self, prompt: str) -> None:
        if (size := isqrt(len(prompt))) != self.size:
            raise InvalidProblem(
                f"the puzzle is {size} × {size}, and the model's are {self.size} × {self.size}; set --task.size {size}"
            )

    def canonical(self, prompt: str) -> str:
        return small.canonical(to_grid(prompt)) if len(prompt) == 16 else str(fingerprint(to_grid(prompt)))

    def symmetry(self, rng: Generator) -> Symmetry:
        cells = (shuffle_cells(rng) if self.size == 9 else rng.choice(small.ARRANGEMENTS)).tolist()
        return Symmetry(cells, cells, dict(zip(DIGITS, map(str, rng.permutation(self.size) + 1), strict=False)))

    def order(self, problem: Problem) -> list[int]:
        return self.other_order(problem, self.oracle)

    def other_order(self, problem: Problem, name: str) -> list[int]:
        if name not in get_args(Order):
            raise UserError(f"Sudoku has no order {quote(name)}. It has {', '.join(get_args(Order))}.")
        grid, solution = to_grid(problem.prompt), to_grid(problem.answer)
        if len(grid) == 16:
            return small.deduction_rounds(grid, solution)
        if name == "technique":
            return technique_levels(grid, solution, self.forcing).tolist()
        board = successful_branch(grid, solution)
        return (board[solver.ROUND] if name == "deduction" else 81 * board[solver.DEPTH] + solver.CELLS).tolist()

    def is_of_kind(self, problem: Problem, kind: str) -> bool:
        """`search`: no human technique reaches 95% of the blanks."""
        if kind != "search" or self.size != 9:
            return super().is_of_kind(problem, kind)
        levels = np.array(self.other_order(problem, "technique"))[to_grid(problem.prompt) == 0]
        return bool((levels == SEARCH).mean() >= 0.95)

    def dependencies(self, problem: Problem) -> list[list[int]]:
        """The blanks of a cell's row, column and box that the oracle fills before it."""
        ranks, blank = self.order(problem), [cell == "." for cell in problem.prompt]
        return [
            [peer for peer in peers if blank[cell] and blank[peer] and ranks[peer] < ranks[cell]]
            for cell, peers in enumerate(_geometry(problem.prompt).PEERS.tolist())
        ]

    def clues(self, prompt: str) -> list[str | None]:
        return [None if cell == "." else cell for cell in prompt]

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        rows: list[list[Cell]] = []
        size, box = isqrt(len(prompt)), isqrt(isqrt(len(prompt)))
        for row in range(size):
            if row and row % box == 0:
                rows.append([Cell("─┼─".join(["─" * (2 * box - 1)] * box))])
            rows.append([])
            for cell in range(size * row, size * row + size):
                gap = " │ " if cell % box == box - 1 and cell % size != size - 1 else " "
                rows[-1] += [Cell(units[cell], cell if prompt[cell] == "." else None), Cell(gap)]
        return Drawing(rows)

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        return files.records(super().records(lines))

    def parse_record(self, text: str) -> dict[str, str]:
        return files.parse_record(text)

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        refuse_scientific_notation(answer)
        return super().with_answer(problem, files.cells_of(answer))


def _geometry(cells: str) -> ModuleType:
    """The module with the `UNITS` and `PEERS` of a grid of that size."""
    return small if len(cells) == 16 else solver


@compiled
def _first_clash(grid: np.ndarray, units: np.ndarray) -> tuple[int, int]:
    """The first unit that holds a digit twice, and its lowest such digit; that is 0 if there is none."""
    for unit in range(len(units)):
        once = twice = 0
        for cell in units[unit]:
            twice |= once & 1 << grid[cell]
            once |= 1 << grid[cell]
        for digit in range(1, 10):
            if twice >> digit & 1:
                return unit, digit
    return 0, 0


def _require_one(solutions: int) -> None:
    if solutions == 0:
        raise InvalidProblem("the puzzle has no solution")
    if solutions > 1:
        raise InvalidProblem("the puzzle has more than one solution (--task.several_solutions true allows that)")


def _solved_small(grid: np.ndarray, limit: int) -> Problem:
    solutions = small.solutions(grid)[:limit]
    _require_one(len(solutions))
    return Problem(to_text(grid), to_text(solutions[0]), int((grid == 0).sum()))


def _solved(grid: np.ndarray, limit: int) -> Problem:
    count, guesses, solution = search(board_from(grid), limit)
    if count == GAVE_UP:
        raise InvalidProblem(f"the solver gave up after {MAX_GUESSES:,} guesses")
    _require_one(count)
    return Problem(to_text(grid), to_text(solution), guesses)
