"""A looped denoiser for tasks whose tokens are interchangeable, as Sudoku's digits are."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, relu, rms_norm

from mdm.denoiser.base import Carry, Denoiser
from mdm.denoiser.geometry import Geometry
from mdm.denoiser.transformer import Expansion, FeedForward, Layers, Width
from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification
from mdm.system.errors import UserError


class Candidates(Denoiser):
    """Like `looped`, but with a state for every candidate: each token at each position. All share their weights.

    A candidate hears from the other tokens of its position, and from its own token at the positions that each of
    the layout's distances allows. So renaming the tokens only renames the output, and nothing is learned twice.
    It reads no context and no coordinates but those distances.

    Options:
        layers, loops: each pass applies the layers this often.
        width, expansion: of a candidate's state, and of the feed-forward layers as a multiple of that.
        carry: if false, every pass starts from zeros.
    """

    reads_hints = True

    def __init__(
        self,
        specification: Specification,
        *,
        layers: Layers = 2,
        loops: Layers = 2,
        width: Width = 16,
        expansion: Expansion = 2,
        carry: bool = True,
    ) -> None:
        super().__init__(specification)
        groups = len(specification.distances(*torch.zeros(2, len(specification.axes), 1, 1, 1)))
        if not groups or specification.context_size:
            raise UserError("The denoiser candidates needs a layout with distances and no context, such as Sudoku's.")
        self.loops, self.geometry = loops, Geometry(specification, groups, 2, strength=1.0)
        self.carries = carry
        self.kinds = nn.Embedding(3, width)  # the position is masked, shows another token, or shows this one
        nn.init.normal_(self.kinds.weight, std=0.5)
        self.hint_vector = nn.Parameter(0.5 * torch.randn(width))
        self.blocks = nn.ModuleList(CandidateBlock(width, groups, expansion) for _ in range(layers))
        self.head = nn.Linear(width, 1, bias=False)

    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        return self.advance(inputs, None)[0][:, window]

    def advance(self, inputs: Inputs, carry: Carry) -> tuple[Tensor, Carry]:
        mask_token = self.specification.mask_token
        kinds = one_hot(inputs.tokens, mask_token + 1)[..., :-1] + (inputs.tokens != mask_token)[..., None]
        hint = torch.zeros_like(kinds) if inputs.hint is None else inputs.hint  # DDP expects a gradient either way
        given = self.kinds(kinds) + hint[..., None] * self.hint_vector  # (batch, length, tokens, width)
        bias = self.geometry(inputs).bias
        assert bias is not None
        weights = bias.softmax(dim=-1).to(given.dtype)
        state: Any = carry["state"] if carry and self.carries else 0
        for _ in range(self.loops):
            state = state + given
            for block in self.blocks:
                state = block(state, weights)
            state = rms_norm(state, state.shape[-1:])
        with torch.autocast(state.device.type, enabled=False):
            return self.head(state.to(self.head.weight.dtype))[..., 0].float(), {"state": state}

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.blocks.parameters() if parameter.ndim == 2]


class CandidateBlock(nn.Module):
    def __init__(self, width: int, groups: int, expansion: int) -> None:
        super().__init__()
        self.value, self.from_position = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.from_groups = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(groups))
        self.feed_forward = FeedForward(width, expansion, gated=True)

    def forward(self, state: Tensor, weights: Tensor) -> Tensor:
        """`weights` is (batch, groups, length, length), and each of its rows takes a mean."""
        values = relu(self.value(state))
        state = state + self.from_position(values.mean(dim=2, keepdim=True))
        for group, mix in enumerate(self.from_groups):
            state = state + mix((weights[:, group] @ values.flatten(2)).view_as(values))
        return state + self.feed_forward(state)
