"""A looped denoiser for tasks whose tokens are interchangeable, as Sudoku's digits are."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, relu, rms_norm

from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification
from mdm.system import UserError

from .base import Carry, Denoiser
from .deduction import with_candidates
from .geometry import Geometry, count_distances
from .neighbours import AllCandidates, LivingCandidates
from .transformer import Expansion, FeedForward, Layers, Width

Neighbours = AllCandidates | LivingCandidates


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
        groups = count_distances(specification)
        if not groups or specification.context_size or any(axis.use != "relation" for axis in specification.axes):
            raise UserError(
                "The denoiser candidates reads only a layout's distances, such as Sudoku's. This layout has none, or "
                "has context, or embedding or rotary axes. Use the denoiser looped."
            )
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
        inputs = with_candidates(inputs, self)
        mask_token, neighbours = self.specification.mask_token, self._neighbours(inputs)
        kinds = one_hot(inputs.tokens, mask_token + 1)[..., :-1] + (inputs.tokens != mask_token)[..., None]
        hint = torch.zeros_like(kinds) if inputs.hint is None else inputs.hint
        given = self.kinds(neighbours.pack(kinds)) + neighbours.pack(hint)[..., None] * self.hint_vector
        state: Any = carry["state"] if carry and self.carries and inputs.candidates is None else 0
        drafts = []
        for loop in range(self.loops):
            if loop > 1 and self.training and inputs.candidates is not None:
                drafts.append(neighbours.unpack(self.read_out(state)))
            state = state + given
            for block in self.blocks:
                state = block(state, neighbours)
            state = rms_norm(state, state.shape[-1:])
        logits = neighbours.unpack(self.read_out(state))
        return logits, {"state": state} if inputs.candidates is None else {"drafts": drafts}

    def read_out(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            return self.head(hidden.to(self.head.weight.dtype))[..., 0].float()

    def _neighbours(self, inputs: Inputs) -> Neighbours:
        alive = inputs.candidates
        shapes_may_vary = alive is not None and alive.device.type == "cpu" and not torch.compiler.is_compiling()
        if shapes_may_vary and (inputs.coordinates == inputs.coordinates[0]).all() and not inputs.padding.any():
            inputs = inputs.select(slice(1))  # the first row's geometry serves them all
        bias = self.geometry(inputs).bias
        assert bias is not None
        return LivingCandidates(bias, alive) if alive is not None and shapes_may_vary else AllCandidates(bias, alive)

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.blocks.parameters() if parameter.ndim == 2]


class CandidateBlock(nn.Module):
    def __init__(self, width: int, groups: int, expansion: int) -> None:
        super().__init__()
        self.value, self.from_position = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.from_groups = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(groups))
        self.feed_forward = FeedForward(width, expansion, gated=True)

    def forward(self, state: Tensor, neighbours: Neighbours) -> Tensor:
        matrices: list[Any] = [each.weight for each in (self.from_position, *self.from_groups)]
        state = neighbours.add_heard(state, relu(self.value(state)), matrices)
        return state + self.feed_forward(state)
