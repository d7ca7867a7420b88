"""The maze task, and its in-place layout."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from numpy.random import Generator
from pydantic import Field

from mdm import Axis, Cell, Drawing, Frame, InvalidProblem, Layout, Line, Problem, Stratum, Task, UserError

from ..paper_layout import PaperLayout
from .drawings import MAX_SIDE, OPEN, PATH, WALL, drawings, is_walled, tidy, without_margin
from .grid import carve, filling_order, find_path, longest_corridor, moves_from, neighbours, scatter, walk_down

if TYPE_CHECKING:
    from torch import Tensor

_PAPER_EDGES = (2, 4, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60)
_OFF_PATH = "<off>"


class OpenCellLayout(Layout["Maze"]):
    """One position an open cell. Walls take none: they show in the coordinates."""

    def vocabulary(self) -> Sequence[str]:
        return OPEN + PATH + "SE"

    def length(self) -> int:
        return self.task.prompt_length

    def axes(self) -> list[Axis]:
        """Row, column and the number of open neighbours, which attention cannot count among equal masks."""
        return [Axis(self.task.side, "relation"), Axis(self.task.side, "relation"), Axis(5, "embedding")]

    def frame(self, prompt: str) -> Frame:
        tokens = [clue for clue in self.task.clues(prompt) if clue != WALL]
        is_open = _characters(prompt) != ord(WALL)
        exits = (neighbours(is_open) >= 0).sum(axis=1)[is_open.ravel()]
        return Frame(tokens, coordinates=np.column_stack([np.argwhere(is_open), exits]))

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        """Two heads see only the cells that touch a cell. Further heads would see the whole maze."""
        steps = (query[0] - key[0]).abs() + (query[1] - key[1]).abs()
        return [16.0 * (steps != 1)] * 2


class WaveLayout(OpenCellLayout):
    """The model shows its work: each open cell holds its distance from E, modulo 3, and says whether it is on the path.

    Both follow from the cells nearby, so a model that loops can spread a wave from E and then walk down it from S.
    Only the path is read back. A cell that cannot reach E has an arbitrary distance: if it had a label of its own,
    the model would learn to give up on a wave that is long in coming.
    """

    def vocabulary(self) -> list[str]:
        return ["S", "E", *(distance + mark for mark in (OPEN, PATH) for distance in "012")]

    def axes(self) -> list[Axis]:
        """Row, column, and which of the four sides are open."""
        return [*super().axes()[:2], Axis(16, "embedding")]

    def frame(self, prompt: str) -> Frame:
        is_open = _characters(prompt) != ord(WALL)
        sides = (neighbours(is_open) >= 0)[is_open.ravel()] @ [1, 2, 4, 8]
        return replace(super().frame(prompt), coordinates=np.column_stack([np.argwhere(is_open), sides]))

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        """Four heads each see the cell on one side, or their own if there is a wall."""
        offset = (key[0] * (MAX_SIDE + 2) + key[1]) - (query[0] * (MAX_SIDE + 2) + query[1])
        elsewhere = 16.0 + 16.0 * (offset != 0)
        return [elsewhere * (offset != step) for step in (1, MAX_SIDE + 2, -1, -MAX_SIDE - 2)]

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        characters = _characters(problem.prompt)
        moves = moves_from(neighbours(characters != ord(WALL)), (characters == ord("E")).argmax())
        arbitrary = np.random.default_rng(zlib.crc32(problem.prompt.encode())).integers(3, size=len(moves))
        distances = np.where(moves < 0, arbitrary, moves % 3).tolist()
        written = super().write(problem)
        return [(f"{distances[cell or 0]}{PATH if mark == PATH else OPEN}", cell) for mark, cell in written]

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        return super().read(prompt, [token.lstrip("012") for token in written])


class PaperMazeLayout(PaperLayout["Maze"]):
    """In the answer, an open cell off the path has a token of its own."""

    def symbols(self) -> list[str]:
        return [*super().symbols(), _OFF_PATH]

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        return [(_OFF_PATH if token == OPEN else token, unit) for token, unit in super().write(problem)]

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        return super().read(prompt, [{_OFF_PATH: OPEN, OPEN: "?"}.get(token, token) for token in written])


@dataclass(kw_only=True)
class Maze(Task):
    """Rows of `#`, space, `S` and `E`; the answer has `X` on a shortest path.

    Difficulty: the longest corridor on the path.

    Options:
        size: the rooms along a side; the drawing is 2 × size + 1 characters wide.
        paper_tests: cumulative strata, "at least L", from a search that prefers to go straight.
        loops: mazes as in Maze-Hard, 2 × size characters wide, whose walls fall at random. They have hardly any
            corridors, so difficulty is then the moves from S to E.
        natural_widths: with loops, the narrowest and widest of the natural mazes. The strata keep the full width.
    """

    size: Annotated[int, Field(ge=2, le=MAX_SIDE // 2)] = 10
    paper_tests: bool = False
    loops: bool = False
    natural_widths: tuple[Annotated[int, Field(ge=4)], int] | None = None

    description = "Mark the path through a maze. Difficulty is the length of its longest stretch without a junction."
    symbols = WALL + OPEN + PATH + "SE"
    layouts: ClassVar = {"inplace": OpenCellLayout, "waves": WaveLayout, "paper": PaperMazeLayout}
    caveat = "A maze's oracle order carries the answer, so what the oracle recovers is no evidence of reasoning."
    error_facts: ClassVar = {
        "cells removed": "Cells of the reference path that the answer leaves out.",
        "pieces removed": "The connected pieces that those form.",
        "cells added": "Cells that the answer marks, and the reference path does not.",
        "pieces added": "The connected pieces that those form.",
    }
    reads = "with spaces"
    problem_columns = (*Task.problem_columns, "maze")

    def __post_init__(self) -> None:
        if self.loops and self.paper_tests:
            raise UserError("--task.paper_tests is for mazes without loops. Set it or --task.loops to false.")
        if self.natural_widths and not (self.loops and self.natural_widths[0] <= self.natural_widths[1] <= self.side):
            raise UserError(f"--task.natural_widths needs --task.loops true, and two rising widths up to {self.side}.")
        if self.loops:
            vars(self)["description"] = "Mark a shortest path through a maze with loops. Difficulty is its length."

    @property
    def side(self) -> int:
        return 2 * self.size + 1

    @property
    def edges(self) -> list[int]:
        if self.loops:
            return [0, *(half_sides * self.size for half_sides in (4, 6, 7))]
        at_size_ten = _PAPER_EDGES if self.paper_tests else (0, 25, 30, 40, 50, 60)
        return sorted({edge * self.size // 10 for edge in at_size_ten})

    @property
    def prompt_length(self) -> int:
        return self.side**2

    @property
    def answer_length(self) -> int:
        return self.side**2

    def strata(self) -> list[Stratum]:
        return [Stratum(f"{edge}+", edge) for edge in self.edges] if self.paper_tests else super().strata()

    def generate(self, rng: Generator) -> Problem:
        if self.loops:
            narrowest, widest = self.natural_widths or (2 * self.size, 2 * self.size)
            return _scattered(int(rng.integers(narrowest, widest + 1)), rng)
        return self._carve(rng, straight=0.0)

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        straight = min(0.95, 0.3 + 0.03 * stratum.low) if self.paper_tests else 0.0
        yield _scattered(2 * self.size, rng) if self.loops else self._carve(rng, straight)

    def solve(self, prompt: str) -> Problem:
        drawn = tidy(prompt)
        if is_walled(inner := without_margin(drawn)) and _moves(inner):
            drawn = inner
        problem = _solved(_characters(drawn.replace(PATH, OPEN)))
        if self.loops:
            problem = replace(problem, difficulty=problem.answer.count(PATH) + 1)
        if PATH in drawn and not self.verify(problem, drawn):
            raise InvalidProblem("the drawn path is not a shortest route from S to E")
        return replace(problem, answer=drawn) if PATH in drawn else problem

    def verify(self, problem: Problem, answer: str) -> bool:
        """Any shortest path is right."""
        as_short = answer.replace(PATH, OPEN) == problem.prompt and answer.count(PATH) == problem.answer.count(PATH)
        return answer == problem.answer or (as_short and _moves(answer.replace(OPEN, WALL)) > 0)

    def order(self, problem: Problem) -> list[int]:
        return filling_order(*_reference_route(problem)).tolist()

    def dependencies(self, problem: Problem) -> list[list[int]]:
        """The neighbours that the oracle labels first: the dead ends beyond a cell, and the path before it."""
        table, path = _reference_route(problem)
        ranks, free = filling_order(table, path), [clue is None for clue in self.clues(problem.prompt)]
        return [
            [other for other in others if other >= 0 and free[cell] and free[other] and ranks[other] < ranks[cell]]
            for cell, others in enumerate(table.tolist())
        ]

    def describe_error(self, problem: Problem, units: Sequence[str], first: int | None) -> dict[str, str | int]:
        """The cells that the answer takes off the path or adds to it, and the connected pieces that they form."""
        from scipy.ndimage import label  # slow to import, and only a diagnosis needs it

        right = _characters(problem.answer) == ord(PATH)
        drawn = np.array([unit == PATH for unit in units]).reshape(right.shape)
        facts: dict[str, str | int] = {}
        for name, cells in (("removed", right & ~drawn), ("added", drawn & ~right)):
            facts |= {f"cells {name}": int(cells.sum()), f"pieces {name}": label(cells)[1]}
        return facts

    def prompt_symbols(self, prompt: str) -> list[str]:
        return list(prompt.replace("\n", ""))

    def units(self, problem: Problem) -> list[str]:
        return self.prompt_symbols(problem.answer)

    def clues(self, prompt: str) -> list[str | None]:
        return [None if cell == OPEN else cell for cell in self.prompt_symbols(prompt)]

    def join(self, prompt: str, units: Sequence[str]) -> str:
        width = len(prompt.partition("\n")[0])
        return "\n".join("".join(units[start : start + width]) for start in range(0, len(units), width))

    def check_size(self, prompt: str) -> None:
        height, width = _characters(prompt).shape
        if max(height, width) > self.side:
            raise InvalidProblem(
                f"the maze is {height} × {width} characters, and the model holds {self.side} × {self.side}; "
                "raise --task.size"
            )

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        cells = [
            Cell("██") if clue == WALL else Cell(f"{units[unit]} ", None if clue else unit)
            for unit, clue in enumerate(self.clues(prompt))
        ]
        width = len(prompt.partition("\n")[0])
        return Drawing([cells[start : start + width] for start in range(0, len(cells), width)])

    def records(self, lines: Iterable[Line]) -> Iterator[Line]:
        return drawings(lines)

    def parse_record(self, text: str) -> dict[str, str]:
        """In plain text, blank columns on the left may be indentation. They are, if the route allows it."""
        whole = tidy(text)
        rows = whole.split("\n")
        indentation = min(len(row) - len(row.lstrip()) for row in rows if row.strip())
        inner = "\n".join(row[indentation:] for row in rows)
        if not indentation or not _moves(inner):
            return {"problem": whole}
        if _moves(whole) < _moves(inner) and not is_walled(without_margin(whole)):
            raise InvalidProblem(
                "the spaces on the left may be indentation or open cells, and the route depends on it; "
                "remove the indentation, or write open cells as dots"
            )
        return {"problem": inner}

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        for drawn in (tidy(answer), without_margin(tidy(answer))):
            if self.verify(problem, drawn):
                return replace(problem, answer=drawn)
        raise InvalidProblem("the given answer is not this maze with X on a shortest route from S to E")

    def _carve(self, rng: Generator, straight: float) -> Problem:
        characters = np.where(carve(self.size, straight, rng), ord(OPEN), ord(WALL)).astype(np.uint8)
        characters[1, 1], characters[-2, -2] = ord("S"), ord("E")
        return _solved(characters)


def _characters(maze: str) -> np.ndarray:
    rows = maze.split("\n")
    return np.frombuffer("".join(rows).encode(), np.uint8).reshape(len(rows), -1)


def _text(characters: np.ndarray) -> str:
    return b"\n".join(map(bytes, characters)).decode()


def _route(characters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's open neighbours, and a shortest path, which is empty if there is none."""
    table = neighbours(characters != ord(WALL))
    return table, find_path(table, (characters == ord("S")).argmax(), (characters == ord("E")).argmax())


def _reference_route(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The same, with the path that the problem's answer takes."""
    _, path = _route(_characters(problem.answer.replace(OPEN, WALL)))
    table = neighbours(_characters(problem.prompt) != ord(WALL))
    return (table, path) if len(path) else _route(_characters(problem.prompt))


def _moves(maze: str) -> int:
    """The length of a shortest route; 0 if there is none."""
    return max(len(_route(_characters(maze))[1]) - 1, 0)


def _solved(characters: np.ndarray) -> Problem:
    table, path = _route(characters)
    if len(path) == 0:
        raise InvalidProblem("there is no route from S to E")
    answer = characters.copy()
    answer.flat[path[1:-1]] = ord(PATH)
    return Problem(_text(characters), _text(answer), longest_corridor(table, path))


def _scattered(width: int, rng: Generator) -> Problem:
    """Of several shortest paths, the answer takes the one that can be told from each cell's neighbours."""
    grid, start, end = scatter(width, rng)
    maze = np.where(grid, ord(OPEN), ord(WALL)).astype(np.uint8)
    maze.flat[[start, end]] = ord("S"), ord("E")
    answer, path = maze.copy(), walk_down(neighbours(grid), start, end)
    answer.flat[path[1:-1]] = ord(PATH)
    return Problem(_text(maze), _text(answer), len(path) - 1)
