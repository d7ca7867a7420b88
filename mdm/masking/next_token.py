"""The autoregressive baseline's loss."""

from dataclasses import dataclass

import torch

from mdm import Batch, Masking, TrainingState, TrainingStep


@dataclass(kw_only=True)
class NextToken(Masking):
    """Teacher forcing: nothing is masked, and a causal denoiser predicts each answer token from those before it."""

    description = "Training predicts each token from those before it, as for a usual language model."

    needs_causal = True

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        return TrainingState(fresh, masked=torch.zeros_like(fresh.maskable), scored=fresh.maskable)
