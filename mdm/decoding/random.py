"""The order that uniform masking trains for."""

from dataclasses import dataclass

from torch import Tensor

from mdm import Decoder, DecodingState


@dataclass(kw_only=True)
class Random(Decoder):
    """Commits positions in a uniformly random order, which depends only on the problem and the seed."""

    description = "A decoder that fills the blanks in a random order."

    reads_only_masked = True

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        return state.noise.uniform("order", state.masked.shape[1])
