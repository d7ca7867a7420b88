"""What a decoder is shown, and what it answers with. Shapes are (batch, length) unless a comment says otherwise."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from mdm.denoiser.base import select_rows
from mdm.problem.batch import Inputs
from mdm.problem.noise import Noise
from mdm.system import AnyMapping


@dataclass(frozen=True)
class DecodingState:
    """The unfinished problems of a batch. Shapes are (batch, length). The true answer is not here."""

    inputs: Inputs
    masked: Tensor
    maskable: Tensor  # the positions that the decoder may write: the answer, less any part that is given
    ranks: Tensor | None  # the oracle's order, for a decoder that `needs_ranks`
    noise: Noise  # seeded by the problem
    step: int  # the moves made so far
    mask_token: int
    memory: AnyMapping = field(default_factory=dict)  # what the last move left

    def select(self, rows: Tensor) -> "DecodingState":
        """The state of some of the problems."""
        parts = {"masked": self.masked, "maskable": self.maskable, "ranks": self.ranks, "memory": dict(self.memory)}
        selected = select_rows(parts, rows)
        return replace(self, **selected, inputs=self.inputs.select(rows), noise=Noise(self.noise.keys[rows]))

    def showing(self, tokens: Tensor) -> "DecodingState":
        """The same problems, with these tokens written."""
        return replace(self, inputs=self.inputs._replace(tokens=tokens), masked=tokens == self.mask_token)

    def hiding(self, positions: Tensor) -> "DecodingState":
        return self.showing(self.inputs.tokens.masked_fill(positions, self.mask_token))


@dataclass(frozen=True)
class Move:
    """Write `tokens` where `commit` is true, and mask again where `remask` is."""

    commit: Tensor
    tokens: Tensor
    logits: Tensor  # (batch, length, vocabulary): what the tokens were chosen from
    remask: Tensor | None = None
    memory: AnyMapping = field(default_factory=dict)  # for the next state: tensors, one row a problem
    eligible: Tensor | None = None  # the masked positions that `block` and `end_last` left to choose from

    def applied_to(self, state: DecodingState) -> Tensor:
        """The tokens after it."""
        tokens = self.tokens.where(self.commit & state.maskable, state.inputs.tokens)
        return tokens if self.remask is None else tokens.masked_fill(self.remask & state.maskable, state.mask_token)


class Decoded(NamedTuple):
    tokens: Tensor
    out_of_budget: Tensor  # (batch,): true where the decoder was stopped before it had finished
