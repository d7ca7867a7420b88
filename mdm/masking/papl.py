"""A masking that trains hardest on the positions which confidence decoding would fill first."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from .uniform import Uniform


@dataclass(kw_only=True)
class PAPL(Uniform):
    """Planner-aware path learning (Peng et al.): uniform masks, with more weight on positions that are already easy.

    loss = Σ (1 + α wᵢ) ℓᵢ / |M| over the masked positions M, where w = softmax(−ℓ / τ) has no gradient.

    Options:
        alpha: α, the extra weight that the best-predicted positions share; 0 is uniform masking.
        temperature: τ.
    """

    description = (
        "Training hides a random part of each answer, and counts most the blanks that the model already finds easy."
    )

    alpha: NonNegativeFloat = 1.0
    temperature: Annotated[float, Field(ge=1e-30)] = 1.0  # below that, float32 overflows

    def loss_weights(self, true_log_probs: Tensor, masked: Tensor) -> Tensor:
        scores = true_log_probs.detach() / self.temperature
        planner = scores.where(masked, torch.finfo(scores.dtype).min).softmax(dim=-1)
        return super().loss_weights(true_log_probs, masked) * (1 + self.alpha * planner)
