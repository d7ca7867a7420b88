"""What the remedies `remask`, `checked` and `repair` share: a decoder to start from, and the review.

A review hides groups of positions in turn, and asks the model what belongs there, given the rest of its answer.
"""

from copy import copy
from dataclasses import dataclass, fields
from typing import Self

import torch
from pydantic import InstanceOf
from torch import Tensor

from mdm import Decoder, DecodingState, Network, UserError, log_probs_of
from mdm.config.building import build_decoder
from mdm.system import AnyMapping

from .confidence import Confidence
from .history import History
from .state import Decoded


@dataclass(kw_only=True)
class Remedy(Confidence):
    """A decoder that has another one write an answer, and then improves it. Subclasses override `decode`.

    Options:
        base: that other decoder, as an object or as NAME:OPTION=VALUE,...; by default confidence.
    """

    base: str | InstanceOf[Decoder] | None = None

    def __post_init__(self) -> None:
        if self.base is None:
            return
        base = self.base = build_decoder(self.base) if isinstance(self.base, str) else self.base
        if ignored := [each.name for each in fields(Confidence) if getattr(self, each.name) != each.default]:
            raise UserError(f"With a base, {ignored[0]} is the base's option: write base=NAME:{ignored[0]}=VALUE.")
        for name in ("needs_ranks", "uses_solver", "reads_only_masked"):
            setattr(self, name, getattr(base, name))

    @property
    def writer(self) -> Decoder:
        return self.base.writer if isinstance(self.base, Decoder) else self

    def fitted_to(self, masking: AnyMapping) -> Self:
        fitted = copy(self)
        if isinstance(self.base, Decoder):
            fitted.base = self.base.fitted_to(masking)
        return fitted

    def draft(self, state: DecodingState, network: Network, history: History) -> Decoded:
        """The base's answer. It has a copy of the network, so that its carry stays with it."""
        decode = self.base.decode if isinstance(self.base, Decoder) else super().decode
        return decode(state, copy(network), history)


def interleaved(positions: Tensor, groups: int) -> Tensor:
    """(batch, length): for each of the positions its group, dealt out from the left. The others have -1."""
    return (positions.cumsum(dim=-1) % groups).masked_fill(~positions, -1)


def review(state: DecodingState, network: Network, group_of: Tensor) -> Tensor:
    """(batch, length, vocabulary): each position's logits while its group is hidden. A group takes a pass."""
    logits = torch.zeros(*group_of.shape, state.mask_token, device=group_of.device)
    if network.is_causal:  # it never sees the token that it predicts, so one pass with nothing hidden serves all
        group_of = group_of.clamp(max=0)
    for group in group_of[group_of >= 0].unique():
        hidden = group_of == group
        rows = hidden.any(dim=-1).nonzero()[:, 0]
        shown = state if network.is_causal else state.hiding(hidden)
        logits[rows] += network(shown.inputs.select(rows), problems=rows).where(hidden[rows, :, None], 0)
    return logits


def log_beliefs(state: DecodingState, logits: Tensor) -> Tensor:
    """(batch, length): the log-probability of each written token of the answer; -inf for a mask, and 0 elsewhere."""
    log_probs = log_probs_of(logits, state.inputs.tokens.masked_fill(state.masked, 0))
    return log_probs.masked_fill(state.masked, -torch.inf).where(state.maskable, 0)
