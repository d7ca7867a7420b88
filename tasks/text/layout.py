"""How the text task lays out a prompt and its answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np

from mdm import Axis, Frame, Layout, Problem

from .prompts import END, SEPARATOR

if TYPE_CHECKING:
    from .task import Text  # noqa: F401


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
        (*given, last), room = self.task.before_answer(prompt), self.task.answer_length
        places = np.concatenate([np.arange(len(given) + 1), np.arange(room)])
        positions = np.arange(len(places))
        coordinates = [positions > len(given), places, (len(given) - places).clip(min=0), positions]
        return Frame([*given, last, *[None] * room], np.column_stack(coordinates))

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        written = super().write(problem)[: self.task.answer_length]  # see the option `cut_references`
        return written + [(END, None)] * (self.task.answer_length - len(written))

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        endings = self.endings()
        return list(takewhile(lambda token: token not in endings, written))

    def fillers(self) -> Sequence[str]:
        return [END]

    def endings(self) -> Sequence[str]:
        """A pretrained model may end its reply with any of its special tokens."""
        return [END, *self.task.special_tokens]


class RotaryTextLayout(TextLayout):
    """The same tokens, which know only their distances."""

    def axes(self) -> list[Axis]:
        return super().axes()[-1:]

    def frame(self, prompt: str) -> Frame:
        frame = super().frame(prompt)
        return replace(frame, coordinates=np.arange(len(frame.tokens))[:, None])
