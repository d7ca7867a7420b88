"""How the text task lays out a prompt and its answer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from mdm import Axis, Frame, Layout, Problem

if TYPE_CHECKING:
    from .task import Text  # noqa: F401

END, SEPARATOR = "<end>", "<sep>"


class TextLayout(Layout["Text"]):
    """The prompt, a separator, and the answer, filled up with end tokens.

    A position knows its part, its place in that part, and its place counted back from the prompt's end.
    """

    def vocabulary(self) -> list[str]:
        return [END, SEPARATOR, *self.task.symbols]

    def length(self) -> int:
        return self.task.prompt_length + 1 + self.task.answer_length

    def axes(self) -> list[Axis]:
        places = Axis(max(self.task.prompt_length, self.task.answer_length) + 1, "embedding")
        return [Axis(2, "embedding"), places, places, Axis(self.length(), "rotary")]

    def frame(self, prompt: str) -> Frame:
        given, room = self.task.prompt_symbols(prompt), self.task.answer_length
        places = np.concatenate([np.arange(len(given) + 1), np.arange(room)])
        positions = np.arange(len(places))
        coordinates = [positions > len(given), places, (len(given) - places).clip(min=0), positions]
        return Frame([*given, SEPARATOR, *[None] * room], np.column_stack(coordinates))

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        written = super().write(problem)
        return written + [(END, None)] * (self.task.answer_length - len(written))

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        return list(takewhile(lambda token: token != END, written))
