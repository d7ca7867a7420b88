"""The sequence as *The Confidence Shortcut* writes it, token for token. Each task has it as the layout `paper`."""

from typing import ClassVar, TypeVar

import numpy as np

from mdm import Frame, InvalidProblem, SequenceLayout, Task

TaskT = TypeVar("TaskT", bound=Task)
PAD = "<pad>"


class PaperLayout(SequenceLayout[TaskT]):
    """The sequence layout, with a pad token, and with an end token and fillers only where answers vary in length."""

    separator: ClassVar[str] = "="
    has_fillers: ClassVar[bool] = False
    padded_to: ClassVar[int] = 0  # the padding is attended, like any token

    def vocabulary(self) -> list[str]:
        plain = dict.fromkeys([*self.task.symbols, "="])
        fillers = [token for token in super().vocabulary() if token not in plain and self.has_fillers]
        return list(dict.fromkeys([*self.symbols(), self.separator, *fillers, PAD]))

    def fillers(self) -> list[str]:
        return []  # the paper's decoder spends a pass on each

    def symbols(self) -> list[str]:
        return list(self.task.symbols)

    def spell(self, prompt: str) -> list[str]:
        return self.task.prompt_symbols(prompt)

    def length(self) -> int:
        return max(super().length(), self.padded_to)

    def frame(self, prompt: str) -> Frame:
        tokens = [*self.spell(prompt), self.separator, *(self.task.clues(prompt) or [None] * self.task.answer_length)]
        if len(tokens) > self.length():
            raise InvalidProblem(f"the problem takes {len(tokens)} positions, and the layout has {self.length()}")
        tokens += [PAD] * ((self.length() - len(tokens)) if self.padded_to else 0)
        return Frame(tokens, coordinates=np.arange(len(tokens))[:, None])
