"""Training on episodes: a problem stays in the batch while the model works on it, pass after pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import one_hot

from mdm import Batch, LastingMasking, TrainingState, TrainingStep, UserError
from mdm.denoiser.base import flatten_carry, start_afresh, unflatten_carry
from mdm.denoiser.scores import doubtful_samples


@dataclass(kw_only=True)
class Rollout(LastingMasking):
    """Each row keeps a problem, and the denoiser's carry, for an episode. Every pass is scored on the whole answer.

    A row takes a fresh problem when its episode is over, or after a step in which every pass was right.
    The decoder `revise` runs such a model.

    Options:
        feedback: what a pass is shown of the answer. With `samples`, it is the last pass's own samples, each kept
            with its probability. With `hints`, all is masked, and the denoiser is handed
            `signal` · sin(πa/2) · one-hot answer + `noise` · cos(πa/2) · N(0, 1), where a is the share of the episode
            that has gone. With `none`, it has only its carry.
        passes: the passes of one step; the gradient flows through the carry between them.
        shortest, longest: the range of an episode's length, in passes.
        stay: a row that is right stays to the end of its episode too. The model then learns to hold an answer.
    """

    description = "Training lets the model work on one problem for many passes, and scores each attempt."

    feedback: Literal["samples", "hints", "none"] = "samples"
    passes: Annotated[int, Field(gt=0, le=1000)] = 2
    shortest: PositiveInt = 8
    longest: PositiveInt = 32
    signal: NonNegativeFloat = 1.5
    noise: NonNegativeFloat = 0.5
    stay: bool = False

    def __post_init__(self) -> None:
        if self.longest < self.shortest:
            raise UserError(f"--masking.longest ({self.longest}) is below --masking.shortest ({self.shortest}).")

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        """Beside its problem, a row keeps the tokens `shown`, its episode's `age` and `length`, and the carry."""
        length = self.shortest + step.noise.integers("episode", self.longest - self.shortest + 1)
        over = self.rows.get("age", length) >= self.rows.get("length", length)  # (batch,)
        batch = self.renew(over, fresh, shown=fresh.inputs(fresh.maskable).tokens, age=0 * length, length=length)
        self.rows = self.rows | flatten_carry(start_afresh(unflatten_carry(self.rows, "carry"), over), "carry")
        return _showing(batch, self.rows["shown"])

    def forward_passes(self, state: TrainingState, step: TrainingStep) -> Iterator[tuple[TrainingState, Tensor]]:
        batch, age, length = state.batch, self.rows["age"], self.rows["length"]
        carry, all_right = unflatten_carry(self.rows, "carry"), torch.full_like(age, not self.stay, dtype=torch.bool)
        for index in range(self.passes):
            hint = self._hint(batch, (age + index) / length, step, index) if self.feedback == "hints" else None
            logits, carry = step.advance(state.inputs, carry, hint=hint)
            yield state, logits
            all_right = all_right & ((logits.argmax(dim=-1) == batch.tokens) | ~batch.maskable).all(dim=-1)
            if self.feedback == "samples":
                state = _showing(
                    batch, doubtful_samples(logits.detach(), step.noise, f"pass {index}", batch.mask_token)
                )
        carried = {name: tensor.detach() for name, tensor in flatten_carry(carry, "carry").items()}
        self.rows = (
            self.rows | carried | {"shown": state.inputs.tokens, "age": length.where(all_right, age + self.passes)}
        )

    def _hint(self, batch: Batch, gone: Tensor, step: TrainingStep, index: int) -> Tensor:
        """(batch, length, vocabulary): pure noise at the start of an episode, and the answer at its end."""
        angle = (math.pi / 2 * gone.clamp(max=1))[:, None, None]
        answer = one_hot(batch.tokens, batch.mask_token)
        draws = step.noise.normal(f"hint {index}", answer[0].numel()).view(answer.shape)
        return (self.signal * angle.sin() * answer + self.noise * angle.cos() * draws) * batch.maskable[..., None]


def _showing(batch: Batch, tokens: Tensor) -> TrainingState:
    masked = batch.maskable & (tokens == batch.mask_token)
    return TrainingState(batch, masked, shown=tokens, scored=batch.maskable)
