"""Search on a new task: fill a square so that no row or column holds a digit twice. Most have many right answers.

mdm train --plugin examples/latin_square.py --config examples/latin_square.yaml
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator
from torch import Tensor

import mdm

SIZE = 5
DIGITS = "12345"


class Cells(mdm.Layout):
    """One position a cell. The distances tell the denoiser which cells share a row, and which a column."""

    def vocabulary(self) -> str:
        return DIGITS

    def length(self) -> int:
        return SIZE**2

    def axes(self) -> list[mdm.Axis]:
        return [mdm.Axis(SIZE, "relation")] * 2

    def frame(self, prompt: str) -> mdm.Frame:
        return mdm.Frame(self.task.clues(prompt), [divmod(cell, SIZE) for cell in range(SIZE**2)])

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        return [8.0 * (query[axis] != key[axis]) for axis in range(2)]


@mdm.register("latin")
@dataclass
class LatinSquare(mdm.Task):
    """Fill in a Latin square, whose blanks are dots. Difficulty is the number of blanks."""

    symbols = DIGITS + "."
    edges = (10, 14, 18)
    prompt_length = answer_length = SIZE**2
    layouts: ClassVar = {"cells": Cells}

    def generate(self, rng: Generator) -> mdm.Problem:
        rows: list[np.ndarray] = []
        while len(rows) < SIZE:  # any rows without a clash can be completed
            row = rng.permutation(SIZE) + 1
            if all((row != other).all() for other in rows):
                rows.append(row)
        answer, blanks = "".join(map(str, np.concatenate(rows))), int(rng.integers(10, 22))
        hidden = rng.permutation(SIZE**2) < blanks
        return mdm.Problem("".join(np.where(hidden, ".", list(answer))), answer, blanks)

    def clues(self, prompt: str) -> list[str | None]:
        return [None if cell == "." else cell for cell in prompt]

    def verify(self, problem: mdm.Problem, answer: str) -> bool:
        rows = [answer[SIZE * index :][:SIZE] for index in range(SIZE)]
        columns = [answer[index::SIZE] for index in range(SIZE)]
        keeps_clues = all(clue in (".", cell) for clue, cell in zip(problem.prompt, answer, strict=False))
        return keeps_clues and all(sorted(line) == list(DIGITS) for line in rows + columns)
