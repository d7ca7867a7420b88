"""PUMA, from Kim et al., "Stop Training for the Worst". By default as "The Confidence Shortcut" runs it."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from mdm import Batch, LastingMasking, Share, TrainingState, TrainingStep, UserError, log_odds, rank_among_masked

from .uniform import Uniform


@dataclass(kw_only=True)
class PUMA(LastingMasking):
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
    threshold: Share = 0.9
    uniform_share: Share = 0.0
    staggered: bool = False

    def __post_init__(self) -> None:
        if self.k_end < self.k_start:
            raise UserError(f"--masking.k_end ({self.k_end}) is below --masking.k_start ({self.k_start}).")

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        is_first = "masked" not in self.rows  # torch.compile does not notice when `not self.rows` changes
        masked, stage = fresh.maskable, torch.zeros_like(fresh.tokens[:, :1])
        if self.staggered:
            masked, stage = self._staggered_start(fresh, step, is_first)
        batch = self.renew(None if is_first else ~self.rows["masked"].any(dim=-1), fresh, masked=masked, stage=stage)
        if not self.uniform_share:
            return TrainingState(batch, self.rows["masked"])
        waits, uniform = self._waiting(step), Uniform().prepare(fresh, step)
        return TrainingState(fresh.where(waits, batch), uniform.masked.where(waits, self.rows["masked"]))

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        """Reveals the ⌈|M| / max(K − stage, 1)⌉ surest positions, and all that are above the threshold."""
        masked, stage = self.rows["masked"], self.rows["stage"]
        quota = (masked.sum(dim=-1, keepdim=True) / (self.stages(step.progress) - stage).clamp(min=1)).ceil()
        if self.staggered:
            quota = self._staggered_quota(step)
        confidence = log_odds(logits)
        left = masked & (rank_among_masked(confidence, masked) >= quota) & ~(confidence.sigmoid() > self.threshold)
        next_stage = self._staggered_stage(left, step) if self.staggered else stage + 1
        waits = self._waiting(step)
        self.rows = self.rows | {"masked": masked.where(waits, left), "stage": stage.where(waits, next_stage)}

    def stages(self, progress: Tensor) -> Tensor:
        """K, at this point of training."""
        rises = math.ceil((self.k_end - self.k_start) / self.k_increment)
        return (self.k_start + self.k_increment * (progress / self.ramp * rises).floor()).clamp(max=self.k_end)

    def _waiting(self, step: TrainingStep) -> Tensor:
        """(batch, 1): the rows that train under uniform masking in this step."""
        return step.noise.uniform("uniform row") < self.uniform_share

    # The option `staggered`

    def _staggered_start(self, fresh: Batch, step: TrainingStep, is_first: bool) -> tuple[Tensor, Tensor]:
        """What is masked of a fresh problem, and its stage."""
        stage = (step.noise.uniform("first stage") * self.stages(step.progress) * is_first).long()
        shuffled = rank_among_masked(step.noise.uniform("first shown", fresh.tokens.shape[1]), fresh.maskable)
        return fresh.maskable & (shuffled >= self._shown_at(stage, fresh.maskable, step, "first")), stage

    def _staggered_quota(self, step: TrainingStep) -> Tensor:
        """How many positions the next stage shows beyond this one. After the last stage, all are shown."""
        masked, maskable, next_stage = self.rows["masked"], self.rows["maskable"], self.rows["stage"] + 1
        more = self._shown_at(next_stage, maskable, step, "next") - (maskable & ~masked).sum(dim=-1, keepdim=True)
        return more.masked_fill(next_stage >= self.stages(step.progress), masked.shape[1])

    def _staggered_stage(self, masked: Tensor, step: TrainingStep) -> Tensor:
        """The k for which the share that a row shows lies in (k, k + 1] / K."""
        size = self.rows["maskable"].sum(dim=-1, keepdim=True)
        shown = size - masked.sum(dim=-1, keepdim=True)
        return ((shown * self.stages(step.progress).long() - 1) // size.clamp(min=1)).clamp(min=0)

    def _shown_at(self, stage: Tensor, maskable: Tensor, step: TrainingStep, purpose: str) -> Tensor:
        """(batch, 1): how many positions a staggered row shows at that stage; never all."""
        share = (stage + step.noise.uniform(f"{purpose} share")) / self.stages(step.progress)
        size = maskable.sum(dim=-1, keepdim=True)
        return (share * size).round().long().minimum(size - 1)
