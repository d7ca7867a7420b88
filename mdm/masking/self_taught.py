"""A model that teaches itself: it samples answers, and imitates those that the task's verifier accepts."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field

from mdm import Batch, Masking, TrainingState, TrainingStep
from mdm.system import AnyMapping

from .uniform import Uniform

Count = Annotated[int, Field(gt=0, le=1024)]


@dataclass(kw_only=True)
class SelfTaught(Masking):
    """Samples a group of answers to each problem, and trains on the right ones under uniform masking.

    A problem with no right sample has no loss. The reference answers are never read.

    Options:
        decoder: the one that samples.
        group: the samples of each problem.
        masks: the masked copies that each problem trains on. They take its right samples in turn.
    """

    description = "Training lets the model answer, and imitates those of its answers that a verifier accepts."

    uses_verifier = True

    decoder: str = "confidence:temperature=1"
    group: Count = 2
    masks: Count = 2

    @classmethod
    def implied_settings(cls, options: AnyMapping) -> AnyMapping:
        """A rate for fine-tuning. The best weights are chosen on validation, with the starting ones among them."""
        return {"optimizer.muon_lr": 0.004, "trainer.select_by": "solved"}

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        samples = step.practice.sample(fresh, step, self.decoder, self.group)
        rewards = step.practice.reward(samples).view(len(fresh), self.group)
        step.log("reward", rewards)
        right = rewards.sum(dim=-1, keepdim=True).long()
        in_turn = torch.arange(self.masks, device=right.device) % right.clamp(min=1)
        chosen = rewards.argsort(dim=-1, descending=True, stable=True).gather(1, in_turn)  # (batch, masks)
        rows = (chosen + self.group * torch.arange(len(fresh), device=right.device)[:, None]).flatten()
        state = Uniform().prepare(
            samples.select(rows), replace(step, noise=step.noise.fork("masks").repeated(self.masks))
        )
        return replace(state, scored=state.masked & rewards.flatten()[rows, None].bool())
