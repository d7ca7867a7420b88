"""Problems as tensors. Shapes are (batch, length) unless a comment says otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mdm.system import AnyDict, progress
from mdm.system.workers import on_all_cores

from .layout import Layout
from .task import Problem

_PART = 4096  # problems that are encoded together


@dataclass(frozen=True)
class Inputs:
    """All that a denoiser is handed. Of the answer, it holds only the revealed tokens.

    It unpacks into the four tensors that every pass has. The other fields go by name.
    """

    tokens: Tensor
    padding: Tensor  # true after the problem's last position
    context: Tensor  # (batch, length, context size)
    coordinates: Tensor  # (batch, length, axes)
    _: KW_ONLY
    hint: Tensor | None = None  # (batch, length, vocabulary): a noisy score for every token
    candidates: Tensor | None = None  # (batch, length, vocabulary): the tokens that a search has not struck out
    may_have_padding: bool = True  # known without reading the device. Attention is faster without a mask

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.tokens, self.padding, self.context, self.coordinates))

    def _replace(self, **changes: Tensor | None) -> Inputs:
        """A copy with these fields changed, as a named tuple's method of this name makes."""
        return replace(self, **changes)  # type: ignore[arg-type]

    def select(self, index: Tensor | slice | tuple[Tensor, slice]) -> Inputs:
        """Some rows, or some rows and columns, of every field."""
        return self._replace(**{name: each[index] for name, each in vars(self).items() if isinstance(each, Tensor)})


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # clean: the answer is written out
    maskable: Tensor
    padding: Tensor
    ranks: Tensor  # the oracle's order of the maskable positions; ties allowed
    context: Tensor  # (batch, length, context size)
    coordinates: Tensor  # (batch, length, axes)
    difficulty: Tensor  # (batch,)
    mask_token: int
    window: slice  # the columns outside it are never maskable, and need no logits
    origin: Tensor | None = None  # (batch, 2) in training: the problem's place in the set, and its symmetry's
    filler: Tensor | None = None  # the maskable positions after the answer's end, if they weigh as one token together
    may_have_padding: bool = True  # false if its whole set has none

    def __len__(self) -> int:
        return len(self.tokens)

    def inputs(self, masked: Tensor) -> Inputs:
        """What a denoiser may see when the positions in `masked` are hidden."""
        tokens = self.tokens.masked_fill(masked, self.mask_token)
        return Inputs(tokens, self.padding, self.context, self.coordinates, may_have_padding=self.may_have_padding)

    def token_weights(self) -> Tensor:
        """1, except that a problem's fillers share that weight."""
        if self.filler is None:
            return torch.ones_like(self.tokens, dtype=torch.float32)
        return torch.where(self.filler, 1 / self.filler.sum(dim=-1, keepdim=True).clamp(min=1), 1.0)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def where(self, rows: Tensor, other: Batch) -> Batch:
        """This batch in the rows where `rows` (batch,) is true, and `other` in the rest."""
        return self._map(lambda name, own: own.where(rows.view(-1, *[1] * (own.ndim - 1)), getattr(other, name)))

    def select(self, rows: Tensor | slice) -> Batch:
        """Those rows, widened from the small integers in which `encode` stores a whole set."""
        keeps_type = (torch.bool, torch.float32)
        return self._map(lambda _, own: own[rows] if own.dtype in keeps_type else own[rows].long())

    def repeated(self, count: int) -> Batch:
        """Each row so many times in a row."""
        return self._map(lambda _, own: own.repeat_interleave(count, dim=0))

    def cut_at(self, end: int) -> Batch:
        """The columns before `end`."""
        narrowed = replace(self, window=slice(self.window.start, end))
        return narrowed._map(lambda _, own: own[:, :end] if own.ndim > 1 else own)

    def to(self, device: torch.device) -> Batch:
        return self._map(lambda _, own: own.to(device))

    def _map(self, change: Callable[[str, Tensor], Tensor]) -> Batch:
        changed: AnyDict = {name: change(name, own) for name, own in self.tensors().items()}
        return replace(self, **changed)


def encode(layout: Layout, problems: Sequence[Problem | str]) -> Batch:
    """A set of problems, padded to the longest and stored compactly: take batches with `select`.

    A string is a prompt whose answer is not known.
    """
    starts = range(0, len(problems), _PART)
    parts = on_all_cores(lambda start: _as_arrays(layout, problems[start : start + _PART]), starts)
    if len(starts) == 1:
        arrays = next(parts)
    else:
        with progress("Encoding", len(problems)) as update:
            arrays = _joined(parts, len(problems), update)
    answer_columns = np.flatnonzero(arrays["maskable"].any(axis=0)).tolist() or [0]

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).expand(len(problems), *[-1] * (array.ndim - 1))

    tensors: AnyDict = {name: tensor(array) for name, array in arrays.items()}
    if not arrays["filler"].any():
        del tensors["filler"]
    return Batch(
        **tensors,
        difficulty=torch.tensor([getattr(problem, "difficulty", 0) for problem in problems], dtype=torch.float32),
        mask_token=layout.specification.mask_token,
        window=slice(answer_columns[0], answer_columns[-1] + 1),
        may_have_padding=bool(arrays["padding"].any()),
    )


def _as_arrays(layout: Layout, problems: Sequence[Problem | str]) -> dict[str, np.ndarray]:
    """The fields of a `Batch`, as long as the longest of these problems."""
    spec = layout.specification
    rows = [layout.encode_prompt(each) if isinstance(each, str) else layout.encode(each) for each in problems]
    shape = (len(rows), max(len(encoded.tokens) for encoded in rows))
    tokens, ranks = _zeros(shape, spec.mask_token), np.zeros(shape, np.int16)
    maskable, filler, padding = np.zeros(shape, bool), np.zeros(shape, bool), np.ones(shape, bool)
    context = _zeros((*shape, spec.context_size), spec.mask_token)
    coordinates = _zeros((*shape, len(spec.axes)), max((axis.size for axis in spec.axes), default=0))
    for row, encoded in enumerate(rows):
        length = len(encoded.tokens)
        tokens[row, :length], padding[row, :length] = encoded.tokens, False
        maskable[row, encoded.slots], ranks[row, encoded.slots] = True, encoded.ranks
        filler[row, list(encoded.fillers)], coordinates[row, :length] = True, encoded.coordinates
        if spec.context_size:
            context[row, :length] = encoded.context
    return {
        "tokens": tokens,
        "maskable": maskable,
        "filler": filler,
        "padding": padding,
        "ranks": ranks,
        "context": context,
        "coordinates": coordinates,
    }


def _joined(parts: Iterable[dict[str, np.ndarray]], rows: int, update: Callable[[int], None]) -> dict[str, np.ndarray]:
    """The parts, one below the other. A field that is the same in all rows, as coordinates often are, keeps one row."""
    whole: dict[str, np.ndarray] = {}
    for index, part in enumerate(parts):
        for name, array in part.items():
            kept = whole.setdefault(name, array[:1])
            length = max(kept.shape[1], array.shape[1])
            array, kept = _widened(array, length, name == "padding"), _widened(kept, length, name == "padding")
            whole[name] = kept
            if len(kept) == 1 and (array != kept).any():
                kept = whole[name] = kept.repeat(rows, axis=0)
            if len(kept) > 1:
                kept[index * _PART :][: len(array)] = array
        update(index * _PART)
    return whole


def _widened(array: np.ndarray, length: int, value: bool) -> np.ndarray:
    more = [(0, 0), (0, length - array.shape[1]), (0, 0)][: array.ndim]
    return array if array.shape[1] == length else np.pad(array, more, constant_values=value)


def _zeros(shape: tuple[int, ...], largest: int) -> np.ndarray:
    return np.zeros(shape, np.min_scalar_type(-largest - 1))  # signed: torch does little with unsigned
