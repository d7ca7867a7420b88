"""Whom a candidate hears in the denoiser `candidates`: the other tokens of its position, and its own token at the
positions of each of its groups. Each class here lays the candidates' states out in its own way.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, linear, pad

_SCALE = 0.25  # of a sum over living candidates, of which a group has a few


@dataclass
class AllCandidates:
    """A state is (batch, length, tokens, width), and every shape is fixed. With `alive`, only those are heard."""

    bias: Tensor  # (batch, groups, length, length)
    alive: Tensor | None

    def __post_init__(self) -> None:
        self.weights = self.bias.softmax(dim=-1) if self.alive is None else _nearest(self.bias).to(self.bias.dtype)

    def pack(self, values: Tensor) -> Tensor:
        return values

    def unpack(self, logits: Tensor) -> Tensor:
        return logits

    def add_heard(self, state: Tensor, values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        """`matrices` map what is heard from the position, and then from each group."""
        if self.alive is None:
            state = state + linear(values.mean(dim=2, keepdim=True), matrices[0])
        else:
            values = _SCALE * values * self.alive[..., None]
            state = state + linear(values.sum(dim=2, keepdim=True), matrices[0])
        for group, matrix in enumerate(matrices[1:]):
            state = state + linear(
                (self.weights[:, group].to(values.dtype) @ values.flatten(2)).view_as(values), matrix
            )
        return state


class LivingCandidates:
    """The same sums, on a state of (living candidates, width). In a search, four in five are struck out."""

    def __init__(self, bias: Tensor, alive: Tensor) -> None:
        self.shape, self.living = alive.shape, alive.flatten().nonzero()[:, 0]
        batch, length, tokens = alive.shape
        row_of = torch.full((alive.numel() + 1,), -1).index_copy_(0, self.living, torch.arange(len(self.living)))
        problem, own = self.living // (length * tokens), self.living % (length * tokens)
        table = _neighbour_table(bias, tokens).expand(batch, -1, -1, -1)[problem, own]  # (living, 1 + groups, most)
        heard = row_of[(table + (self.living - own)[:, None, None]).clamp_(max=alive.numel())]
        is_heard = heard >= 0
        self.bags = _Bags(heard[is_heard], is_heard.sum(dim=-1).flatten())
        self.inverse = self.bags.inverted(len(self.living)) if torch.is_grad_enabled() else None

    def pack(self, values: Tensor) -> Tensor:
        return values.flatten()[self.living]

    def unpack(self, logits: Tensor) -> Tensor:
        return logits.new_zeros(self.shape.numel()).index_copy(0, self.living, logits).view(self.shape)

    def add_heard(self, state: Tensor, values: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        sums = _SumBags.apply(values, self.bags, self.inverse).view(len(values), -1)
        return torch.addmm(state, sums, torch.cat(list(matrices), dim=1).T, alpha=_SCALE)


def _nearest(bias: Tensor) -> Tensor:
    return bias == bias.amax(dim=-1, keepdim=True)


def _neighbour_table(bias: Tensor, tokens: int) -> Tensor:
    """(batch, length · tokens, 1 + groups, most): the candidates that each one hears. A huge number stands for none."""
    nearest, none, token = _nearest(bias).transpose(1, 2), 2**40, torch.arange(tokens)
    most = max(int(nearest.sum(dim=-1).max()), tokens)
    is_near, positions = pad(nearest.byte(), (0, most)).topk(most)  # (batch, length, groups, most)
    in_groups = (tokens * positions).masked_fill(is_near == 0, none)[:, :, None] + token[:, None, None]
    at_position = tokens * torch.arange(bias.shape[-1])[:, None] + pad(token, (0, most - tokens), value=none)
    at_position = at_position[None, :, None, None].expand(len(bias), -1, tokens, 1, -1)
    return torch.cat([at_position, in_groups], dim=3).flatten(1, 2)


class _Bags:
    """Lists of rows to add up, one after another, with the size of each."""

    def __init__(self, rows: Tensor, sizes: Tensor) -> None:
        self.rows, self.sizes, self.starts = rows, sizes, sizes.cumsum(dim=0) - sizes

    def sums(self, values: Tensor) -> Tensor:
        return embedding_bag(self.rows, values.detach().contiguous(), self.starts, mode="sum")

    def inverted(self, rows: int) -> "_Bags":
        """For each row, the bags that it is in."""
        bag_of_entry = torch.repeat_interleave(self.sizes)
        return _Bags(bag_of_entry[self.rows.argsort(stable=True)], self.rows.bincount(minlength=rows))


class _SumBags(torch.autograd.Function):
    """torch's own gradient of `embedding_bag` sorts the rows again in every layer."""

    @staticmethod
    def forward(context: Any, values: Tensor, bags: _Bags, inverse: _Bags) -> Tensor:
        context.inverse = inverse
        return bags.sums(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.inverse.sums(gradient), None, None
