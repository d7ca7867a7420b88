"""The order in which text is read."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdm import Decoder, DecodingState


@dataclass(kw_only=True)
class LeftToRight(Decoder):
    """Commits the first masked position."""

    description = "A decoder that fills the blanks from left to right."

    reads_only_masked = True

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        return -torch.arange(logits.shape[1], device=logits.device).float().expand_as(state.masked)
