"""The usual order: most confident first."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from mdm import Decoder, DecodingState
from mdm.denoiser.scores import SCORES


@dataclass(kw_only=True)
class Confidence(Decoder):
    """Commits the position that the model is surest of.

    Options:
        score: the top-1 `probability`, the top `logit`, the `margin` between the two highest
            probabilities, or `entropy`, lowest first. `rounded_probability` is the probability in float32, where
            sure positions tie at 1 and the leftmost wins.
    """

    description = "The usual decoder: it fills the blank that the model is surest of."

    reads_only_masked = True

    score: Literal["probability", "logit", "margin", "entropy", "rounded_probability"] = "probability"

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        if not logits.is_cpu:  # picking positions out would wait for the device
            return SCORES[self.score](logits)
        return logits.new_zeros(state.masked.shape).masked_scatter(
            state.masked, SCORES[self.score](logits[state.masked])
        )
