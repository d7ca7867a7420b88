"""The standard scheme, which favours no order."""

from dataclasses import dataclass

from mdm.masking.base import Masking, TrainingState, TrainingStep
from mdm.problem.batch import Batch


@dataclass(kw_only=True)
class Uniform(Masking):
    """Each problem draws t ~ U(0, 1), and masks each answer position with probability t; at least one."""

    description = "The standard scheme: training hides a random part of each answer."

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        rate = step.noise.uniform("rate")
        draws = step.noise.uniform("mask", fresh.tokens.shape[1]).masked_fill(~fresh.maskable, 2)
        lowest = draws == draws.amin(dim=-1, keepdim=True)
        return TrainingState(fresh, masked=fresh.maskable & ((draws < rate) | lowest), rate=rate[:, 0])
