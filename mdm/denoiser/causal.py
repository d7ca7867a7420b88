"""The autoregressive baseline's network: the same transformer, in which a position sees only those before it."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm.problem.batch import Inputs
from mdm.system import AnyMapping

from .base import Carry
from .geometry import Relations
from .transformer import Transformer, within


class Causal(Transformer):
    """Predicts each token from the tokens before it. It has the options, and the weights, of the transformer.

    Its carry is a key-value cache, so that decoding from left to right computes each position once.
    """

    is_causal = True

    @classmethod
    def implied_settings(cls, options: AnyMapping) -> AnyMapping:
        """The one order that it can decode in."""
        return {"evaluation.decoders": ["left_to_right"], "evaluation.validation_decoders": ["left_to_right"]}

    def embed(self, inputs: Inputs) -> Tensor:
        before = pad(inputs.tokens[:, :-1], (1, 0), value=self.specification.mask_token)
        return super().embed(inputs._replace(tokens=before))

    def _relations_of(self, inputs: Inputs) -> Relations:
        bias, rotation = super()._relations_of(inputs)
        batch, length = inputs.tokens.shape
        later = torch.full((length, length), -torch.inf, device=inputs.tokens.device).triu(diagonal=1)
        return Relations(
            (later if bias is None else later + bias).expand(batch, 1 if bias is None else -1, -1, -1), rotation
        )

    def advance(self, inputs: Inputs, carry: Carry) -> tuple[Tensor, Carry]:
        """The logits are right up to each row's first mask, which is as far as a causal model can see."""
        tokens, length = inputs.tokens, inputs.tokens.shape[1]
        carry = carry or {"tokens": tokens, "known": torch.zeros_like(tokens[:, 0])}
        # The positions to compute: from the first whose input is new, to the first mask.
        start = torch.minimum(carry["known"], _first(tokens != carry["tokens"]) + 1)
        stop = (_first(tokens == self.specification.mask_token) + 1).clamp(max=length)
        count = max(int((stop - start).max()), 1)
        positions = (stop - count).clamp(min=0)[:, None] + torch.arange(count, device=tokens.device)  # (batch, count)

        def cached(name: str, new: Tensor) -> Tensor:
            """`new` is (batch, ..., count, channels). Returns the same for every position."""
            whole = carry[name] if name in carry else new.new_zeros(*new.shape[:-2], length, new.shape[-1])
            index = positions.view(len(new), *[1] * (new.ndim - 3), count, 1).expand_as(new)
            updated[name] = whole.scatter(-2, index, new)
            return updated[name]

        def with_cache(layer: int) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
            return lambda key, value: (cached(f"keys {layer}", key), cached(f"values {layer}", value))

        updated, (bias, rotation) = {"tokens": tokens, "known": stop}, self._relations_of(inputs)
        assert bias is not None
        own_rotation = rotation and (within(rotation[0], positions), within(rotation[1], positions))
        relations, hidden = Relations(within(bias, positions), own_rotation), within(self.embed(inputs), positions)
        for layer, block in enumerate(self.blocks):
            hidden = block(hidden, relations, slice(None), with_cache(layer))
        return cached("logits", self.read_out(hidden)), updated


def _first(flags: Tensor) -> Tensor:
    """(batch,): the first true position of each row, or the row's length."""
    return (flags.cumsum(dim=-1) == 0).sum(dim=-1)
