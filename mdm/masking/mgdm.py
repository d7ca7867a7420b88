"""A masking whose loss dwells on the tokens that are still hard."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from mdm import Batch, Masking, TrainingState, TrainingStep


@dataclass(frozen=True)
class _AtLevel(TrainingState):
    level: Tensor  # (batch,): t


@dataclass(kw_only=True)
class MGDM(Masking):
    """Multi-granularity diffusion (Ye et al.). More weight on hard tokens, and on states with few masks.

    A level t from 0 to T − 1 masks each position with probability (t + 1) / T.
    loss = (T − t) Σ α (1 − pᵢ)^β ℓᵢ / E|M| over the masked positions M, where pᵢ = exp(−ℓᵢ). The authors divide by
    the mean |M| of the batch. Its expectation, (T + 1) / 2T of the answer, does not depend on the devices.

    Options:
        levels: T.
        alpha, beta: α and β. The authors have β = 2 for Countdown, and 1 for Sudoku.
        per_problem: divide by the problem's own |M| instead, which favours the states with few masks.
    """

    description = "Training hides a random part of each answer, and counts most the blanks that the model finds hard."

    levels: PositiveInt = 20
    alpha: PositiveFloat = 0.25
    beta: NonNegativeFloat = 2.0
    per_problem: bool = False

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        level = step.noise.integers("level", self.levels)
        rate = (level + 1) / self.levels
        hidden = step.noise.uniform("mask", fresh.tokens.shape[1]) < rate[:, None]
        return _AtLevel(fresh, fresh.maskable & hidden, level, rate=rate)

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        assert isinstance(state, _AtLevel)
        weighted_mean = (self.levels - state.level) * super().loss(state, logits)
        expected_share = (self.levels + 1) / (2 * self.levels)
        return weighted_mean if self.per_problem else weighted_mean * state.masked_share() / expected_share

    def loss_weights(self, true_log_probs: Tensor, masked: Tensor) -> Tensor:
        doubt = (-true_log_probs.expm1()).clamp(min=1e-12)  # 1 − p; at 0, a power below 1 has no gradient
        return super().loss_weights(true_log_probs, masked) * self.alpha * doubt**self.beta
