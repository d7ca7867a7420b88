"""The standard scheme, which favours no order."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from mdm import Batch, Masking, TrainingState, TrainingStep

_EARLIEST = 1e-3  # the least t under `elbo`, whose weight has no bound at 0

# From the time t to the masked share m(t), and its slope m'(t).
_SCHEDULES = {
    "linear": lambda t: (t, torch.ones_like(t)),
    "cosine": lambda t: (1 - torch.cos(math.pi / 2 * t), math.pi / 2 * torch.sin(math.pi / 2 * t)),
    "sine": lambda t: (torch.sin(math.pi / 2 * t), math.pi / 2 * torch.cos(math.pi / 2 * t)),
    "square": lambda t: (t**2, 2 * t),
}


@dataclass(frozen=True)
class _Weighted(TrainingState):
    weight: Tensor  # (batch,): m'(t) / m(t)


@dataclass(kw_only=True)
class Uniform(Masking):
    """Each problem draws t ~ U(0, 1), and masks each answer position with probability m(t).

    Options:
        schedule: m(t) is t (`linear`), 1 − cos(πt/2) (`cosine`), sin(πt/2) (`sine`) or t² (`square`).
        weighting: `mean` masks at least one position, and takes the mean of their losses. `elbo` is MDLM's and
            LLaDA's bound on an answer of N positions: m'(t) / m(t) · Σ ℓᵢ / N, which is 1 / t under `linear`.
    """

    description = "The standard scheme: training hides a random part of each answer."

    schedule: Literal["linear", "cosine", "sine", "square"] = "linear"
    weighting: Literal["mean", "elbo"] = "mean"

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        time = step.noise.uniform("rate")
        rate, slope = _SCHEDULES[self.schedule](time.clamp(min=_EARLIEST) if self.weighting == "elbo" else time)
        draws = step.noise.uniform("mask", fresh.tokens.shape[1]).masked_fill(~fresh.maskable, 2)
        if self.weighting == "elbo":
            return _Weighted(fresh, draws < rate, (slope / rate)[:, 0], rate=rate[:, 0])
        lowest = draws == draws.amin(dim=-1, keepdim=True)
        return TrainingState(fresh, masked=fresh.maskable & ((draws < rate) | lowest), rate=rate[:, 0])

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        mean = super().loss(state, logits)
        return mean * state.weight * state.masked_share() if isinstance(state, _Weighted) else mean
