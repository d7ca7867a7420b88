"""Group relative policy optimisation (Shao et al.), with the ELBO of a whole answer as its likelihood, as in ESPO.

    Aᵢ = rᵢ − the mean reward of the problem's group
    ρᵢ = exp(ELBO(yᵢ) − ELBO_old(yᵢ)), with each ELBO taken for one token
    loss = mean over the group of  −min(ρᵢ Aᵢ, clip(ρᵢ, 1 − ε, 1 + ε) Aᵢ) + β/2 · (ELBO(yᵢ) − ELBO_reference(yᵢ))²

A group shares its masks, and each mask comes with its complement. Both lower the variance of the differences.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from mdm import Batch, LastingMasking, Noise, TrainingState, TrainingStep
from mdm.system import AnyMapping

from .self_taught import Count


@dataclass(kw_only=True)
class GRPO(LastingMasking):
    """A policy gradient: it makes the samples likelier that score above their group's mean, and the others less likely.

    Options:
        decoder: the one that samples.
        group: the samples of each problem.
        updates: the steps that train on one set of samples, each with masks of its own.
        clip: ε.
        beta: β, the pull towards the weights that training began with.
    """

    description = "Training lets the model answer, and rewards those of its answers that a verifier accepts (GRPO)."

    uses_verifier = True
    needs_reference = True
    has_dropout = False  # it would make the ratio differ from 1 before any update

    decoder: str = "confidence:temperature=1"
    group: Count = 4
    updates: Count = 2
    clip: Annotated[float, Field(gt=0, le=1)] = 0.2
    beta: NonNegativeFloat = 0.04

    @classmethod
    def implied_settings(cls, options: AnyMapping) -> AnyMapping:
        """At Muon's usual rate, a policy gradient destroys a model within a hundred steps."""
        return {"optimizer.muon_lr": 0.002, "trainer.select_by": "solved"}

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        """Beside its problem, a row keeps its `samples`, their `rewards` and `old` ELBOs, its `keys` and its `age`."""
        if "age" not in self.rows or self.rows["age"][0] == self.updates:
            samples = step.practice.sample(fresh, step, self.decoder, self.group)
            by_problem = (len(fresh), self.group)
            self.renew(
                None,
                replace(fresh, tokens=fresh.inputs(fresh.maskable).tokens),
                samples=samples.tokens.unflatten(0, by_problem),
                rewards=step.practice.reward(samples).view(by_problem),
                keys=step.noise.keys,
                age=torch.zeros_like(step.noise.keys),
            )
            with torch.no_grad():
                old = [
                    _elbo(state := self._masked(fresh, update), step.predict(state.inputs))
                    for update in range(self.updates)
                ]
            self.rows = self.rows | {"old": torch.stack(old, dim=-1).unflatten(0, by_problem)}
        step.log("reward", self.rows["rewards"])
        return self._masked(fresh, int(self.rows["age"][0]))

    def forward_passes(self, state: TrainingState, step: TrainingStep) -> Iterator[tuple[TrainingState, Tensor]]:
        logits = step.predict(state.inputs)
        if self.beta:
            with torch.no_grad():
                reference = _elbo(state, step.reference(state.inputs))
            step.add_loss("kl", self.beta / 2 * (_elbo(state, logits) - reference) ** 2)
        yield state, logits

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        rewards, old = self.rows["rewards"], self.rows["old"][..., self.rows["age"][0]]
        advantages = (rewards - rewards.mean(dim=-1, keepdim=True)).flatten()
        ratios = (_elbo(state, logits) - old.flatten()).exp()
        return -torch.minimum(ratios * advantages, ratios.clamp(1 - self.clip, 1 + self.clip) * advantages)

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        self.rows = self.rows | {"age": self.rows["age"] + 1}

    def _masked(self, like: Batch, update: int) -> TrainingState:
        """Each sample twice in a row: under its group's mask of this update, and under the complement."""
        problems, noise = self.problems(like), Noise(self.rows["keys"]).fork(f"update {update}")
        hidden = noise.uniform("mask", problems.tokens.shape[1]) < noise.uniform("rate")
        masks = torch.stack([hidden, ~hidden], dim=1).repeat(1, self.group, 1).flatten(end_dim=1)
        tokens = self.rows["samples"].flatten(end_dim=1).repeat_interleave(2, dim=0)
        batch = replace(problems.repeated(2 * self.group), tokens=tokens, filler=None)
        return TrainingState(batch, masks & batch.maskable)


def _elbo(state: TrainingState, logits: Tensor) -> Tensor:
    """(samples,): the mean log-probability of the masked tokens, averaged over a mask and its complement."""
    sums, counts = (state.true_log_probs(logits) * state.masked).sum(dim=-1), state.masked.sum(dim=-1)
    return (sums / counts.clamp(min=1)).view(-1, 2).sum(dim=-1) / (counts > 0).view(-1, 2).sum(dim=-1).clamp(min=1)
