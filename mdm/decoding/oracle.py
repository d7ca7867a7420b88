"""The task's own order: each position after those that it depends on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mdm.decoding.base import DecodingState
from mdm.decoding.confidence import Confidence
from mdm.denoiser.scores import rank_among_masked


@dataclass(kw_only=True)
class Oracle(Confidence):
    """Commits the position of lowest oracle rank; confidence breaks ties. It never sees a true token."""

    needs_ranks = True

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        assert state.ranks is not None
        tie_break = rank_among_masked(super().priority(state, logits), state.masked)
        return -(state.ranks * state.masked.shape[1] + tie_break).float()

    def ready(self, state: DecodingState) -> Tensor:
        assert state.ranks is not None
        ranks = state.ranks.masked_fill(~state.masked, torch.iinfo(state.ranks.dtype).max)
        return state.masked & (ranks == ranks.amin(dim=-1, keepdim=True))
