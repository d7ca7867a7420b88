"""PUMA, from Kim et al., "Stop Training for the Worst". By default as "The Confidence Shortcut" runs it."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from mdm.denoiser.scores import log_odds, rank_among_masked
from mdm.masking.base import Masking, TrainingState, TrainingStep
from mdm.masking.uniform import Uniform
from mdm.problem.batch import Batch
from mdm.system.errors import UserError


@dataclass(kw_only=True)
class PUMA(Masking):
    """Each row of the batch keeps a problem across steps, and unmasks it as confidence decoding would.

    A step trains on the row's state. Its logits then choose the positions to reveal, always with
    the true tokens, so that a chain ends within K stages. A finished row takes a fresh problem.

    Options:
        k_start, k_end, k_increment: K rises from the first to the second, in steps of the third.
        ramp: the share of training over which K rises.
        threshold: every position whose top-1 probability is above this is revealed as well.
        uniform_share: in each step, this share of the rows trains on a fresh problem under uniform masking
            instead. Their chains wait.
        staggered: as in PUMA's own code. The first rows begin at random stages. Stage k shows a share of the answer
            that is drawn from [k, k + 1) / K, at first in a random order. A row's stage follows from what it shows.
    """

    description = "Training reveals each answer in the order of the model's own confidence, as decoding will."

    k_start: PositiveInt = 3
    k_end: PositiveInt = 16
    k_increment: PositiveInt = 3
    ramp: Annotated[float, Field(gt=0, le=1)] = 1 / 3
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.9
    uniform_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    staggered: bool = False

    def __post_init__(self) -> None:
        if self.k_end < self.k_start:
            raise UserError(f"--masking.k_end ({self.k_end}) is below --masking.k_start ({self.k_start}).")
        self.chains: dict[str, Tensor] = {}  # a batch's tensors, with each row's `masked` and `stage`

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        is_first = "masked" not in self.chains  # torch.compile does not notice when `not self.chains` changes
        if is_first:
            self._keep(fresh, torch.zeros_like(fresh.maskable), torch.zeros_like(fresh.tokens[:, :1]))
        held: dict[str, Any] = dict(self.chains)
        masked, stage = held.pop("masked"), held.pop("stage")
        running = masked.any(dim=-1, keepdim=True)
        batch = replace(fresh, **held).where(running, fresh)
        first_masked, first_stage = fresh.maskable, torch.zeros_like(stage)
        if self.staggered:
            first_stage = (step.noise.uniform("first stage") * self.stages(step.progress) * is_first).long()
            shuffled = rank_among_masked(step.noise.uniform("first shown", masked.shape[1]), fresh.maskable)
            first_masked = fresh.maskable & (shuffled >= self._shown_at(first_stage, fresh.maskable, step, "first"))
        self._keep(batch, masked.where(running, first_masked), stage.where(running, first_stage))
        if not self.uniform_share:
            return TrainingState(batch, self.chains["masked"])
        waits, uniform = self._waiting(step), Uniform().prepare(fresh, step)
        return TrainingState(fresh.where(waits, batch), uniform.masked.where(waits, self.chains["masked"]))

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        masked, stage = self.chains["masked"], self.chains["stage"]
        stages, maskable = self.stages(step.progress), self.chains["maskable"]
        hidden, size = masked.sum(dim=-1, keepdim=True), maskable.sum(dim=-1, keepdim=True)
        quota = (hidden / (stages - stage).clamp(min=1)).ceil()
        if self.staggered:
            quota = hidden.where(stage + 1 >= stages, self._shown_at(stage + 1, maskable, step, "next") - size + hidden)
        confidence = log_odds(logits)
        left = masked & (rank_among_masked(confidence, masked) >= quota) & ~(confidence.sigmoid() > self.threshold)
        next_stage = stage + 1
        if self.staggered:  # the k for which the share that it shows lies in (k, k + 1] / K
            shown = size - left.sum(dim=-1, keepdim=True)
            next_stage = ((shown * stages.long() - 1) // size.clamp(min=1)).clamp(min=0)
        waits = self._waiting(step)
        self.chains = self.chains | {"masked": masked.where(waits, left), "stage": stage.where(waits, next_stage)}

    def stages(self, progress: Tensor) -> Tensor:
        """K, at this point of training."""
        rises = math.ceil((self.k_end - self.k_start) / self.k_increment)
        return (self.k_start + self.k_increment * (progress / self.ramp * rises).floor()).clamp(max=self.k_end)

    def state_dict(self) -> dict[str, Tensor]:
        return self.chains

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.chains = state

    def _shown_at(self, stage: Tensor, maskable: Tensor, step: TrainingStep, purpose: str) -> Tensor:
        """(batch, 1): how many positions a staggered row shows at that stage; never all."""
        share = (stage + step.noise.uniform(f"{purpose} share")) / self.stages(step.progress)
        size = maskable.sum(dim=-1, keepdim=True)
        return (share * size).round().long().minimum(size - 1)

    def _waiting(self, step: TrainingStep) -> Tensor:
        """(batch, 1): the rows that train under uniform masking in this step."""
        return step.noise.uniform("uniform row") < self.uniform_share

    def _keep(self, batch: Batch, masked: Tensor, stage: Tensor) -> None:
        self.chains = batch.tensors() | {"masked": masked, "stage": stage}
