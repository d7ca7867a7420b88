"""How the rest of the package calls a denoiser: which positions are computed, and in what precision.

Whatever is computed, the logits that come back have the shape (batch, length, vocabulary).
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm.denoiser.base import Carry, Denoiser, Predict
from mdm.problem.batch import Inputs

Advance = Callable[[Inputs, Carry, Tensor | None], tuple[Tensor, Carry]]

_SHORTEST_CLASS = 16  # positions; each further class of length is twice as long
_POSITIONS_AT_ONCE = 6000


@dataclass(frozen=True)
class Predictor:
    """A function from inputs to logits, which computes only the columns in `window`."""

    denoiser: Denoiser
    window: slice
    autocast: torch.dtype | None = None  # the precision of the denoiser's products, if it is not its weights'

    def __call__(self, inputs: Inputs) -> Tensor:
        """One pass that starts from no carry."""
        return _in_groups(self._one_pass, inputs)

    def advance(self, inputs: Inputs, carry: Carry, hint: Tensor | None = None) -> tuple[Tensor, Carry]:
        """One pass that starts from `carry`, and also returns the next one."""
        carry = carry if hint is None else self.denoiser.add_hint(carry, hint)
        if type(self.denoiser).advance is Denoiser.advance:
            return self(inputs), carry
        with self._precision(inputs):
            return self.denoiser.advance(inputs, carry)

    def _one_pass(self, inputs: Inputs) -> Tensor:
        length = inputs.tokens.shape[1]
        start, stop, _ = self.window.indices(length)
        with self._precision(inputs):
            logits = self.denoiser(inputs, slice(start, stop))
        return logits if stop - start == length else pad(logits, (0, 0, start, length - stop))

    def _precision(self, inputs: Inputs) -> AbstractContextManager[object]:
        if self.autocast is None:
            return nullcontext()
        # Without the cache, a pass under `no_grad` cannot leave gradient-free weights to the next one.
        return torch.autocast(inputs.tokens.device.type, self.autocast, cache_enabled=False)


class MaskedPredictor(Predictor):
    """A function from inputs to logits that computes only the masked positions.

    Its shapes depend on the inputs, so it serves decoding and not training.
    """

    def _one_pass(self, inputs: Inputs) -> Tensor:
        masked = inputs.tokens == self.denoiser.specification.mask_token
        most = max(int(masked.sum(dim=-1).max()), 1)
        positions = (~masked).byte().argsort(dim=-1, stable=True)[:, :most]  # each row's masked ones first
        logits = self.denoiser.logits_at(inputs, positions)
        everywhere = logits.new_zeros(*masked.shape, logits.shape[-1])
        return everywhere.scatter_(1, positions[..., None].expand_as(logits), logits)


def _in_groups(one_pass: Predict, inputs: Inputs) -> Tensor:
    """On a CPU, computes a large or padded batch in groups of rows, each without its padding."""
    if inputs.tokens.device.type != "cpu" or torch.compiler.is_compiling():
        return one_pass(inputs)  # static shapes
    if inputs.tokens.numel() <= _POSITIONS_AT_ONCE and not inputs.padding.any():
        return one_pass(inputs)
    lengths = (~inputs.padding).sum(dim=-1)
    groups = _groups_for_cpu(lengths)
    parts = []
    for rows in groups:
        longest = int(lengths[rows].max())
        logits = one_pass(Inputs(*(tensor[rows, :longest] for tensor in inputs)))
        parts.append(pad(logits, (0, 0, 0, inputs.tokens.shape[1] - longest)))
    return torch.cat(parts)[torch.cat(groups).argsort()]


def _groups_for_cpu(lengths: Tensor) -> list[Tensor]:
    """Rows to compute together: of like length, as a CPU pays for padding, and few enough for its cache."""
    classes = (lengths / _SHORTEST_CLASS).log2().ceil().clamp(min=0)
    alike = [(classes == value).nonzero()[:, 0] for value in classes.unique()]
    return [group for rows in alike for group in rows.split(max(1, _POSITIONS_AT_ONCE // int(lengths[rows].max())))]
