"""How the rest of the package calls a denoiser: which positions are computed, and in what precision.

Whatever is computed, the logits that come back have the shape (batch, length, vocabulary).
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm.problem.batch import Inputs

from .base import Carry, Denoiser

_SHORTEST_CLASS = 16  # positions; each further class of length is twice as long
_POSITIONS_AT_ONCE = 6000


@dataclass
class Predictor:
    """A function from inputs to logits. Training, decoding and scoring all reach the denoiser through it."""

    denoiser: Denoiser
    window: slice  # the columns whose logits are computed
    autocast: torch.dtype | None = None  # the precision of the denoiser's products, if it is not its weights'
    only_masked: bool = False  # compute still less: the masked positions. It is for decoding
    most_masked: int = 2**31  # of a row, from the left. Off the CPU this serves in place of counting them
    calls: int = 0

    def __call__(self, inputs: Inputs) -> Tensor:
        """One pass that starts from no carry, and keeps none."""
        self.calls += 1
        one_pass = self._at_masks if self.only_masked else self._in_window
        with self._precision(inputs):
            if inputs.tokens.device.type != "cpu" or torch.compiler.is_compiling() or self.denoiser.is_sharded:
                return one_pass(inputs)  # fixed shapes, and nothing is read from the device
            return _in_groups(one_pass, inputs)

    def advance(self, inputs: Inputs, carry: Carry, hint: Tensor | None = None) -> tuple[Tensor, Carry]:
        """One pass that starts from `carry`, and also returns the next one."""
        if hint is not None:
            inputs, carry = inputs._replace(hint=hint), self.denoiser.add_hint(carry, hint)
        if not self.denoiser.has_carry:
            return self(inputs), carry
        self.calls += 1
        with self._precision(inputs):
            return self.denoiser.advance(inputs, carry)

    def outputs(self, inputs: Inputs) -> dict[str, Tensor]:
        """One pass that also gives what the denoiser's further heads say: see `Denoiser.outputs`."""
        self.calls += 1
        with self._precision(inputs):
            return self.denoiser.outputs(inputs)

    def _in_window(self, inputs: Inputs) -> Tensor:
        length = inputs.tokens.shape[1]
        start, stop, _ = self.window.indices(length)
        logits = self.denoiser(inputs, slice(start, stop))
        return logits if stop - start == length else pad(logits, (0, 0, start, length - stop))

    def _at_masks(self, inputs: Inputs) -> Tensor:
        masked = inputs.tokens == self.denoiser.specification.mask_token
        most = max(min(self.most_masked, int(masked.sum(dim=-1).max())) if masked.is_cpu else self.most_masked, 1)
        positions = (~masked).byte().argsort(dim=-1, stable=True)[:, :most]  # each row's masked ones first
        logits = self.denoiser.logits_at(inputs, positions)
        everywhere = logits.new_zeros(*masked.shape, logits.shape[-1])
        return everywhere.scatter_(1, positions[..., None].expand_as(logits), logits)

    def _precision(self, inputs: Inputs) -> AbstractContextManager[object]:
        if self.autocast is None:
            return nullcontext()
        # Without the cache, a pass under `no_grad` cannot leave gradient-free weights to the next one.
        return torch.autocast(inputs.tokens.device.type, self.autocast, cache_enabled=False)


def _in_groups(one_pass: Callable[[Inputs], Tensor], inputs: Inputs) -> Tensor:
    """Computes a large or padded batch in groups of rows, each without its padding."""
    if inputs.tokens.numel() <= _POSITIONS_AT_ONCE and not inputs.padding.any():
        return one_pass(inputs)
    lengths = (~inputs.padding).sum(dim=-1)
    groups = _groups_for_cpu(lengths)
    parts = []
    for rows in groups:
        longest = int(lengths[rows].max())
        logits = one_pass(inputs.select((rows, slice(longest))))
        parts.append(pad(logits, (0, 0, 0, inputs.tokens.shape[1] - longest)))
    return torch.cat(parts)[torch.cat(groups).argsort()]


def _groups_for_cpu(lengths: Tensor) -> list[Tensor]:
    """Rows to compute together: of like length, as a CPU pays for padding, and few enough for its cache."""
    classes = (lengths / _SHORTEST_CLASS).log2().ceil().clamp(min=0)
    alike = [(classes == value).nonzero()[:, 0] for value in classes.unique()]
    return [group for rows in alike for group in rows.split(max(1, _POSITIONS_AT_ONCE // int(lengths[rows].max())))]
