"""The `Layout`: where a problem's symbols and answer units lie in the denoiser's input.

A layout builds its `Frame` from the prompt alone. The answer is then written into the frame's
slots and nowhere else, so length, padding, context and coordinates cannot give it away.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, groupby, islice, pairwise, takewhile
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mdm.system import InvalidProblem, UserError

from .task import Problem, Symmetry, Task
from .tokenizer import MASK, Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

END = "<end>"
FILLERS = tuple(f"<pad{index}>" for index in range(16))

TaskT = TypeVar("TaskT", bound=Task)


@dataclass(frozen=True)
class Axis:
    """One coordinate of a position, from 0 to `size` - 1, and how the denoiser is to use it.

    `embedding` learns a vector for each value, `rotary` tells attention about differences, and
    `relation` serves only the layout's `distances`.
    """

    size: int
    use: Literal["embedding", "rotary", "relation"]


@dataclass(frozen=True)
class Specification:
    """All that a denoiser knows about a layout."""

    vocabulary_size: int  # the tokens that can be predicted; the mask token comes after them
    length: int  # the most positions that a problem takes
    context_size: int  # context tokens at each position
    axes: Sequence[Axis]
    features: np.ndarray | None  # see `Layout.features`
    distances: Callable[[Tensor, Tensor], Sequence[Tensor]]  # see `Layout.distances`
    tokens: Sequence[str] = ()  # the vocabulary
    endings: Sequence[int] = ()  # see `Layout.endings`
    fillers: Sequence[int] = ()  # see `Layout.fillers`

    @property
    def mask_token(self) -> int:
        return self.vocabulary_size


@dataclass(frozen=True)
class Frame:
    """What a prompt fixes. Each field has one entry a position."""

    tokens: Sequence[str | None]  # None marks a slot for the answer
    coordinates: ArrayLike  # (length, axes)
    context: Sequence[Sequence[str]] = ()  # (length, context size)


class Encoded(NamedTuple):
    """One problem as numbers: a row of a `Batch`."""

    tokens: list[int]
    slots: list[int]  # the maskable positions
    ranks: list[int]  # of the slots
    context: list[list[int]]
    coordinates: ArrayLike
    fillers: Sequence[int] = ()  # the slots that hold no part of the answer, but for the first, which ends it


class Layout(ABC, Generic[TaskT]):
    """By default the answer units that are not clues fill the frame's slots, one each, in order."""

    context_size = 0

    def __init__(self, task: TaskT) -> None:
        self.task = task

    @abstractmethod
    def vocabulary(self) -> Sequence[str]:
        """Every token but the mask. Stored runs depend on its order."""

    @abstractmethod
    def length(self) -> int:
        """The most positions that a problem takes."""

    @abstractmethod
    def axes(self) -> Sequence[Axis]:
        """What the columns of a frame's coordinates mean."""

    @abstractmethod
    def frame(self, prompt: str) -> Frame:
        """Lays out a prompt."""

    def features(self) -> np.ndarray | None:
        """(vocabulary, features): fixed facts about each token, such as a number's size. Zeros for none."""
        return None

    def distances(self, query: Tensor, key: Tensor) -> Sequence[Tensor]:
        """For each of the first attention heads, what to subtract from its scores.

        `query[a]` and `key[a]` are coordinate a, and broadcast to (batch, queries, keys).
        """
        return ()

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        """Each slot's token, and the answer unit that it belongs to. A slot of no unit ranks last."""
        units = self.task.units(problem)
        clues = self.task.clues(problem.prompt) or [None] * len(units)
        return [(text, unit) for unit, (text, clue) in enumerate(zip(units, clues, strict=True)) if clue is None]

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        """The answer units that the tokens in the slots stand for."""
        clues, tokens = self.task.clues(prompt), iter(written)
        return list(written) if clues is None else [next(tokens) if clue is None else clue for clue in clues]

    def endings(self) -> Sequence[str]:
        """The tokens that end an answer, or follow its end."""
        return [END, *FILLERS]

    def fillers(self) -> Sequence[str]:
        """The tokens that follow an answer's end in a cycle, if that is all that can. A decoder writes them at once."""
        return ()

    def permutation(self, symmetry: Symmetry) -> Sequence[int]:
        """For each position, the one whose token moves there under `symmetry`."""
        raise UserError("This layout cannot apply symmetries. Set --data.symmetries false.")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The task's tokenizer, with this layout's vocabulary."""
        return self.task.make_tokenizer().with_vocabulary(self.vocabulary())

    @cached_property
    def token_ids(self) -> dict[str, int]:
        return self.tokenizer.ids

    @cached_property
    def specification(self) -> Specification:
        return Specification(
            self.token_ids[MASK],
            self.length(),
            self.context_size,
            self.axes(),
            self.features(),
            self.distances,
            self.tokenizer.tokens[:-1],
            self.tokenizer.ids_of(token for token in self.endings() if token in self.token_ids),
            self.tokenizer.ids_of(token for token in self.fillers() if token in self.token_ids),
        )

    def encode(self, problem: Problem) -> Encoded:
        """Raises `InvalidProblem` if the model cannot hold the problem."""
        self.task.check_size(problem.prompt)
        self.task.check_answer_size(problem)
        frame, written = self.frame(problem.prompt), self.write(problem)
        encoded = self._fill(frame, [token for token, _ in written], slot_ranks(written, self._order(problem)))
        spare = [slot for slot, (_, unit) in zip(encoded.slots, written, strict=True) if unit is None]
        return encoded._replace(fillers=spare[1:])

    def check(self, problem: Problem) -> None:
        """Raises what `encode` would. Each row of a file is checked, so override it if there is a quicker way."""
        self.encode(problem)

    def encode_prompt(self, prompt: str) -> Encoded:
        """A problem whose answer is not known: its slots hold the mask token."""
        self.task.check_size(prompt)
        frame = self.frame(prompt)
        slots = sum(token is None for token in frame.tokens)
        return self._fill(frame, [MASK] * slots, [0] * slots)

    def dependencies(self, problem: Problem) -> list[list[int]]:
        """For each slot, the slots that it is worked out from."""
        units = [unit for _, unit in self.write(problem)]
        slots_of: dict[int, list[int]] = {}
        for slot, unit in enumerate(units):
            if unit is not None:
                slots_of.setdefault(unit, []).append(slot)
        needs: Sequence[Sequence[int]] | dict[int, list[int]] | None = self.task.dependencies(problem)
        if needs is None:  # each unit is taken to need those of the rank before its own
            rank_of = self._order(problem).__getitem__
            tiers = [[], *(list(tier) for _, tier in groupby(sorted(slots_of, key=rank_of), rank_of))]
            needs = {unit: before for before, tier in pairwise(tiers) for unit in tier}
        return [[] if unit is None else [s for other in needs[unit] for s in slots_of.get(other, ())] for unit in units]

    def decode(self, prompt: str, slot_tokens: Sequence[int]) -> str:
        """The answer that the token ids in the slots spell."""
        return self.task.join(prompt, self.read(prompt, self.tokenizer.tokens_of(slot_tokens)))

    def _fill(self, frame: Frame, written: Sequence[str], ranks: list[int]) -> Encoded:
        """The frame as numbers, with `written` in its slots."""
        slots = [position for position, token in enumerate(frame.tokens) if token is None]
        if len(written) != len(slots):
            raise InvalidProblem(f"the answer takes {len(written)} positions, and the model has {len(slots)}")
        answer, ids_of = iter(written), self.tokenizer.ids_of
        tokens = ids_of([next(answer) if token is None else token for token in frame.tokens])
        return Encoded(tokens, slots, ranks, list(map(ids_of, frame.context)), frame.coordinates)

    def _order(self, problem: Problem) -> Sequence[int]:
        """The oracle's rank of each unit. Without an oracle they all tie."""
        return self.task.order(problem) if self.task.can("order") else [0] * len(self.task.units(problem))


def slot_ranks(written: Sequence[tuple[str, int | None]], order: Sequence[int]) -> list[int]:
    """From `Layout.write` and the ranks of the answer's units, the rank of each slot."""
    last = max((order[unit] for _, unit in written if unit is not None), default=0) + 1
    return [last if unit is None else order[unit] for _, unit in written]


class SequenceLayout(Layout[TaskT]):
    """`prompt=answer`, the answer spelled in the tokenizer's tokens, with learned absolute positions.

    Unless the prompt fixes its shape, an answer is followed by an end token and a cycle of distinct
    fillers. They are maskable and rank last, so the answer's length is the model's to find.
    """

    def vocabulary(self) -> list[str]:
        return list(dict.fromkeys([*self.task.symbols, "=", END, *FILLERS]))

    def length(self) -> int:
        return self.task.prompt_length + 1 + self.task.answer_length

    def axes(self) -> list[Axis]:
        return [Axis(self.length(), "embedding")]

    def frame(self, prompt: str) -> Frame:
        answer = self.task.clues(prompt) or [None] * self.task.answer_length
        tokens = [*self.task.prompt_symbols(prompt), "=", *answer]
        return Frame(tokens, coordinates=np.arange(len(tokens))[:, None])

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        spelled = [(token, unit) for text, unit in super().write(problem) for token in self.tokenizer.spell(text)]
        if self.task.clues(problem.prompt) is not None:
            return spelled
        room = max(self.task.answer_length - len(spelled), 0)
        return spelled + [(token, None) for token in [END, *islice(cycle(FILLERS), room)][:room]]

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        if self.task.clues(prompt) is None:
            return list(takewhile(lambda token: token != END, written))
        return super().read(prompt, written)

    def fillers(self) -> Sequence[str]:
        return FILLERS

    def permutation(self, symmetry: Symmetry) -> list[int]:
        equals = len(symmetry.prompt)
        return [*symmetry.prompt, equals, *(equals + 1 + unit for unit in symmetry.answer)]


class RotaryLayout(SequenceLayout[Task]):
    """The same sequence with rotary positions in place of learned ones, as in diffusion language models."""

    def axes(self) -> list[Axis]:
        return [Axis(self.length(), "rotary")]


class RelativeLayout(SequenceLayout[Task]):
    """The same sequence, with no weights that depend on its length, so that a model can be tested on larger problems.

    Attention is told differences: of position, and of the distance to the end of a field. The fields are the answer,
    and the parts of the prompt between `+` and `,`, so the digits of one column of a sum are at no distance.
    """

    def axes(self) -> list[Axis]:
        return [Axis(self.length(), "rotary"), Axis(self.length(), "rotary"), Axis(2, "embedding")]

    def frame(self, prompt: str) -> Frame:
        tokens, equals = super().frame(prompt).tokens, len(self.task.prompt_symbols(prompt))
        positions = np.arange(len(tokens))
        ends = np.array([*(p for p in range(equals) if tokens[p] in ("+", ",")), equals, len(tokens)])
        to_end = ends[ends.searchsorted(positions)] - positions
        return Frame(tokens, np.column_stack([positions, to_end, positions > equals]))
