"""PRISM's training (Kim et al., "Fine-Tuning Masked Diffusion for Provable Self-Correction").

A few masked positions are filled with the model's own samples y, and a further head g learns whether each is right:

    loss = mean over those positions of BCE(gᵢ(y), [yᵢ = xᵢ]) + λ · the loss of uniform masking
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mdm import TrainingState, TrainingStep, gumbel, quality_of, rank_among_masked
from mdm.system import AnyMapping

from .uniform import Uniform


@dataclass(kw_only=True)
class PRISM(Uniform):
    """Teaches the denoiser's `quality` head to tell which written tokens are wrong. The decoder `prism` reads it.

    Options:
        filled: the masked positions that are filled, chosen at random.
        temperature: of their samples. A model that is seldom wrong at 1 needs more, to meet any mistakes.
        weight: λ.
    """

    description = "Training also teaches the model to tell which of its own written tokens are wrong (PRISM)."

    filled: PositiveInt = 4
    temperature: PositiveFloat = 1.0
    weight: NonNegativeFloat = 5.0

    @classmethod
    def implied_settings(cls, options: AnyMapping) -> AnyMapping:
        return {"denoiser.quality_head": True}

    def forward_passes(self, state: TrainingState, step: TrainingStep) -> Iterator[tuple[TrainingState, Tensor]]:
        batch, logits = state.batch, step.predict(state.inputs)
        tempered = logits.detach()[..., : batch.mask_token] / self.temperature
        samples = (tempered + gumbel(step.noise, "samples", tempered)).argmax(dim=-1)
        shuffled = rank_among_masked(step.noise.uniform("filled", samples.shape[1]), state.masked)
        filled = state.masked & (shuffled < self.filled)
        written = replace(state, masked=state.masked & ~filled, shown=samples.where(filled, batch.tokens))
        quality, is_right = quality_of(step.predict.outputs(written.inputs)), (samples == batch.tokens).float()
        errors = binary_cross_entropy_with_logits(quality, is_right, reduction="none")
        step.add_loss("quality", (errors * filled).sum(dim=-1) / filled.sum(dim=-1).clamp(min=1))
        yield state, logits

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        return self.weight * super().loss(state, logits)
