"""The two orders that ignore what the model predicts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdm import Decoder, DecodingState


@dataclass(kw_only=True)
class Random(Decoder):
    """Commits positions in a uniformly random order, which depends only on the problem and the seed."""

    description = "A decoder that fills the blanks in a random order."

    reads_only_masked = True

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        return state.noise.uniform("order", state.masked.shape[1])


@dataclass(kw_only=True)
class LeftToRight(Decoder):
    """Commits the first masked position."""

    description = "A decoder that fills the blanks from left to right."

    reads_only_masked = True

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        return -torch.arange(logits.shape[1], device=logits.device).float().expand_as(state.masked)
