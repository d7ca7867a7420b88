"""A denoiser that thinks for longer than it is deep: a few shared layers, and a state that lasts between passes."""

from itertools import count
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification
from mdm.system import AnyDict, UserError

from .base import Carry, Denoiser, Visit
from .deduction import with_candidates
from .geometry import Relations, count_distances
from .transformer import Expansion, FeedForward, Layers, Strength, Transformer, Width, Window


class Looped(Transformer):
    """A transformer whose layers are applied several times a pass, to a state that the next pass takes over.

    Each loop is state = RMSNorm(layers(state + input)), and the first pass starts from zeros. The input is the
    embedded tokens, plus a linear map of the hint or of a search's candidates.

    Options:
        loops: how often the layers are applied in one pass.
        mixing: `attention`, or `means`, in which each head takes the plain mean over the positions that the
            layout's distances allow it. With `nearest`, it reads only the nearest of them. Those two are cheaper,
            and need a layout with distances.
        carry: if false, every pass starts from zeros.
        layers, heads, width, expansion, gated, qk_norm, geometry, quality_head: as in the transformer.
    """

    reads_hints = True

    def __init__(
        self,
        specification: Specification,
        *,
        loops: Layers = 2,
        mixing: Literal["attention", "means", "nearest"] = "attention",
        carry: bool = True,
        layers: Layers = 2,
        heads: PositiveInt = 4,
        width: Width = 64,
        expansion: Expansion = 2,
        gated: bool = True,
        qk_norm: bool = True,
        geometry: Strength = 1.0,
        quality_head: bool = False,
    ) -> None:
        size: AnyDict = {"layers": layers, "heads": heads, "width": width, "expansion": expansion}
        super().__init__(
            specification, **size, gated=gated, qk_norm=qk_norm, geometry=geometry, quality_head=quality_head
        )
        self.loops, self.carries = loops, carry
        if mixing != "attention":
            if not (geometry and count_distances(specification)):
                raise UserError(
                    f"--denoiser.mixing {mixing} needs a layout with distances. Use attention with this one."
                )
            self.blocks = nn.ModuleList(MeanBlock(width, heads, expansion, gated) for _ in range(layers))
            self.geometry.finish = _equal_weights if mixing == "means" else _nearest_positions
        tokens = specification.vocabulary_size
        self.hint_table = nn.Parameter(0.5 * torch.randn(tokens, width) / tokens**0.5)

    def forward(self, inputs: Inputs, window: Window) -> Tensor:
        return self.advance(inputs, None)[0][:, window]

    def advance(self, inputs: Inputs, carry: Carry) -> tuple[Tensor, Carry]:
        states = self._states(inputs, carry, lambda _, hidden: hidden)
        drafts = states[1:-1] if self.training and inputs.candidates is not None else []
        return self.read_out(states[-1]), {"state": states[-1], "drafts": tuple(map(self.read_out, drafts))}

    def logits_at(self, inputs: Inputs, positions: Tensor) -> Tensor:
        return Denoiser.logits_at(self, inputs, positions)  # every position feeds the next loop, so none is spared

    def probe(self, inputs: Inputs, visit: Visit) -> Tensor:
        return self.probe_from(inputs, None, visit)[0]

    def probe_from(self, inputs: Inputs, carry: Carry, visit: Visit) -> tuple[Tensor, Carry]:
        """Each use of a block counts as a layer."""
        state = self._states(inputs, carry, visit)[-1]
        return self.read_out(state), {"state": state}

    def _states(self, inputs: Inputs, carry: Carry, visit: Visit) -> list[Tensor]:
        """After each loop: (batch, length, width)."""
        inputs = with_candidates(inputs, self)
        state: Any = carry["state"] if carry and self.carries and inputs.candidates is None else 0
        given, relations, states, layers = self.embed(inputs), self.geometry(inputs), [], count(1)
        hint = inputs.hint if inputs.candidates is None else inputs.candidates.to(self.hint_table.dtype)
        given = visit(0, given if hint is None else given + hint @ self.hint_table)
        for _ in range(self.loops):
            state = state + given
            for block in self.blocks:
                state = block(state, relations, slice(None))
                state = visit(next(layers), rms_norm(state, state.shape[-1:]) if block is self.blocks[-1] else state)
            states.append(state)
        return states


def _equal_weights(bias: Tensor) -> Tensor:
    return bias.softmax(dim=-1)


def _nearest_positions(bias: Tensor) -> Tensor:
    """(batch, length, heads): for each, the row of the values, flattened to (batch · length · heads), that it reads."""
    batch, heads, length, _ = bias.shape
    first_of_problem = length * torch.arange(batch, device=bias.device)[:, None, None]
    return (first_of_problem + bias.max(dim=-1).indices.mT) * heads + torch.arange(heads, device=bias.device)


class MeanBlock(nn.Module):
    """A transformer block without queries and keys. The `bias` of its relations says what each head reads."""

    def __init__(self, width: int, heads: int, expansion: int, gated: bool) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.value, self.mix = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.feed_forward = FeedForward(width, expansion, gated)

    def forward(self, hidden: Tensor, relations: Relations, window: slice) -> Tensor:
        assert relations.bias is not None
        values = self.value(self.norm(hidden)).unflatten(-1, (self.heads, -1))  # (batch, position, head, channel)
        if relations.bias.is_floating_point():
            read = (relations.bias.to(values.dtype) @ values.transpose(1, 2)).transpose(1, 2)
        else:
            read = values.flatten(end_dim=2).index_select(0, relations.bias.flatten())
        hidden = hidden + self.mix(read.reshape(hidden.shape))
        return hidden + self.feed_forward(hidden)
