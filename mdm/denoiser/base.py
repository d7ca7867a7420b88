"""The `Denoiser` interface, and the one way in which the rest of the package calls it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification
from mdm.system.errors import UserError

Predict = Callable[[Inputs], Tensor]  # logits, (batch, length, vocabulary)

_SHORTEST_CLASS = 16  # positions; each further class of length is twice as long
_POSITIONS_AT_ONCE = 6000


class Denoiser(nn.Module, ABC):
    """Built from a layout's specification; the constructor's other arguments are its options."""

    def __init__(self, specification: Specification) -> None:
        super().__init__()
        self.specification = specification

    @abstractmethod
    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        """Float32 logits for the columns in `window`: (batch, columns, vocabulary size).

        The mask token lies beyond the vocabulary, so it is never predicted.
        """

    def logits_at(self, inputs: Inputs, positions: Tensor) -> Tensor:
        """Logits for each row's own `positions` (batch, count). Override it if that can save work in decoding."""
        return self(inputs, slice(0, inputs.tokens.shape[1])).take_along_dim(positions[..., None], dim=1)

    def probe(self, inputs: Inputs, visit: Callable[[int, Tensor], Tensor]) -> Tensor:
        """For the audit: logits at every position, from a pass that goes on with what `visit` returns.

        `visit(layer, hidden)` is handed the residual stream, (batch, length, width): as layer 0 the
        embeddings, and then the output of each block.
        """
        raise _not_exposed(self)

    def read_out(self, hidden: Tensor) -> Tensor:
        """For the audit: the logits that the head gives for the residual stream of any layer."""
        raise _not_exposed(self)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon updates, if it is the optimiser. AdamW takes all the others."""
        return []


def predictor(denoiser: Denoiser, window: slice, *, bf16: bool = False) -> Predict:
    """A function from inputs to logits at every position, of which only `window` is computed."""

    def one_pass(inputs: Inputs) -> Tensor:
        length = inputs.tokens.shape[1]
        start, stop, _ = window.indices(length)
        # Without the cache, a pass under `no_grad` cannot leave gradient-free weights to the next one.
        with torch.autocast(inputs.tokens.device.type, torch.bfloat16, cache_enabled=False) if bf16 else nullcontext():
            logits = denoiser(inputs, slice(start, stop))
        return logits if stop - start == length else pad(logits, (0, 0, start, length - stop))

    return _in_groups(one_pass)


def masked_predictor(denoiser: Denoiser) -> Predict:
    """The same, but computed only where the inputs are masked. Its shapes vary, so it is not for training."""

    def one_pass(inputs: Inputs) -> Tensor:
        masked = inputs.tokens == denoiser.specification.mask_token
        positions = (~masked).byte().argsort(dim=-1, stable=True)[:, : max(int(masked.sum(dim=-1).max()), 1)]
        logits = denoiser.logits_at(inputs, positions)
        return logits.new_zeros(*masked.shape, logits.shape[-1]).scatter_(
            1, positions[..., None].expand_as(logits), logits
        )

    return _in_groups(one_pass)


def _in_groups(one_pass: Predict) -> Predict:
    def predict(inputs: Inputs) -> Tensor:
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

    return predict


def _groups_for_cpu(lengths: Tensor) -> list[Tensor]:
    """Rows to compute together: of like length, as a CPU pays for padding, and few enough for its cache."""
    classes = (lengths / _SHORTEST_CLASS).log2().ceil().clamp(min=0)
    alike = [(classes == value).nonzero()[:, 0] for value in classes.unique()]
    return [group for rows in alike for group in rows.split(max(1, _POSITIONS_AT_ONCE // int(lengths[rows].max())))]


def _not_exposed(denoiser: Denoiser) -> UserError:
    return UserError(f"An audit needs the layers of {type(denoiser).__name__}. Give it `probe` and `read_out`.")
