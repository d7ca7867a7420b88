"""A new masking that makes an extra forward pass: it hides the positions that the model finds hardest.

mdm train --config addition --plugin examples/hard_first_masking.py --masking hard_first
"""

from dataclasses import dataclass

import torch

import mdm


@mdm.register("hard_first")
@dataclass
class HardFirst(mdm.Masking):
    """Masks a uniform share of the answer, preferring what the model is unsure of when it sees none of it."""

    randomness: float = 1.0  # an option: --masking.randomness 0.5

    def prepare(self, fresh: mdm.Batch, step: mdm.TrainingStep) -> mdm.TrainingState:
        with torch.no_grad():
            doubt = 1 - step.predict(fresh.inputs(masked=fresh.maskable)).softmax(dim=-1).amax(dim=-1)
        score = doubt + self.randomness * step.noise.uniform("jitter", doubt.shape[1])  # (batch, length)
        place = score.masked_fill(~fresh.maskable, -1).argsort(dim=-1, descending=True).argsort(dim=-1)
        count = step.noise.uniform("share") * fresh.maskable.sum(dim=-1, keepdim=True)
        return mdm.TrainingState(fresh, masked=fresh.maskable & (place <= count))
