"""How attention learns where positions lie: rotary angles and distance penalties, from coordinates."""

import torch
from einops import rearrange
from torch import Tensor

from mdm.batch import Inputs
from mdm.layout import Specification

_ROTARY_BASE = 100.0  # problems span tens of positions, not the thousands of a language model


def rotary_angles(specification: Specification, coordinates: Tensor, head_width: int) -> Tensor | None:
    """(batch, 1, length, head_width / 2): the rotary axes take the pairs of channels in turn."""
    axes = [index for index, axis in enumerate(specification.axes) if axis.use == "rotary"]
    if not axes:
        return None
    pairs = head_width // 2
    frequencies = _ROTARY_BASE ** -(torch.arange(pairs, device=coordinates.device) / pairs)
    values = torch.stack([coordinates[..., axes[pair % len(axes)]] for pair in range(pairs)], dim=-1)
    return (values * frequencies)[:, None]


def rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = vectors.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1).to(vectors.dtype)


def attention_bias(specification: Specification, inputs: Inputs, heads: int, strength: float) -> Tensor:
    """What is added to the attention scores; it broadcasts to (batch, heads, queries, keys).

    The bias is not learned: one that needs a gradient would leave the fused attention kernels.
    """
    bias = torch.where(inputs.padding, -torch.inf, 0.0)[:, None, None, :]
    query = rearrange(inputs.coordinates.float(), "batch query coordinate -> coordinate batch query 1")
    distances = specification.distances(query, query.mT)[:heads] if strength else ()
    if not distances:
        return bias
    batch, length = inputs.tokens.shape
    bias = bias.expand(batch, heads, length, length).clone()
    for head, distance in enumerate(distances):
        bias[:, head].sub_(distance, alpha=strength)
    return bias
