"""How attention learns where positions lie: rotary angles and distance penalties, from coordinates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification

_ROTARY_BASE = 100.0  # problems span tens of positions, not the thousands of a language model


class Relations(NamedTuple):
    """What attention knows about the positions of a batch."""

    bias: Tensor | None  # added to the scores; it broadcasts to (batch, heads, queries, keys)
    rotation: tuple[Tensor, Tensor] | None  # cosines and sines, (batch, 1, length, head width)


@dataclass
class Geometry:
    specification: Specification
    heads: int
    head_width: int
    strength: float
    finish: Callable[[Tensor], Tensor] | None = None  # turns the bias into what the denoiser uses in its place
    _last: tuple[Tensor, Tensor, Relations] | None = None

    def __call__(self, inputs: Inputs) -> Relations:
        """Decoding asks about the same positions at every pass, so a CPU keeps its last answer."""
        if inputs.tokens.device.type != "cpu" or torch.compiler.is_compiling():
            return self._relations(inputs, inputs.may_have_padding)  # looking at the values would wait for the device
        last = self._last
        if last is None or not (torch.equal(last[0], inputs.coordinates) and torch.equal(last[1], inputs.padding)):
            with torch.inference_mode(False):  # a training step may be the next to ask, and autograd must save these
                relations = self._relations(inputs, padded=bool(inputs.padding.any()))
                last = self._last = inputs.coordinates.clone(), inputs.padding.clone(), relations
        return last[2]

    def _relations(self, inputs: Inputs, padded: bool) -> Relations:
        angles = self._angles(inputs.coordinates)
        bias = self._bias(inputs, padded)
        bias = self.finish(bias) if self.finish and bias is not None else bias
        return Relations(bias, None if angles is None else (angles.cos(), angles.sin()))

    def _angles(self, coordinates: Tensor) -> Tensor | None:
        """The rotary axes take the pairs of channels in turn. The first channel of a pair has the negative angle."""
        axes = [index for index, axis in enumerate(self.specification.axes) if axis.use == "rotary"]
        if not axes:
            return None
        pairs = self.head_width // 2
        frequencies = _ROTARY_BASE ** -(torch.arange(pairs, device=coordinates.device) / pairs)
        values = torch.stack([coordinates[..., axes[pair % len(axes)]] for pair in range(pairs)], dim=-1)
        angles = (values * frequencies)[:, None]
        return torch.cat([-angles, angles], dim=-1)

    def _bias(self, inputs: Inputs, padded: bool) -> Tensor | None:
        """It is not learned: a bias that needs a gradient would leave the fused attention kernels."""
        bias = torch.where(inputs.padding, -torch.inf, 0.0)[:, None, None, :]
        query = rearrange(inputs.coordinates.float(), "batch query coordinate -> coordinate batch query 1").contiguous()
        distances = self.specification.distances(query, query.mT)[: self.heads] if self.strength else ()
        if not distances:
            return bias if padded else None
        batch, length = inputs.tokens.shape
        bias = bias.expand(batch, self.heads, length, length).clone()
        for head, distance in enumerate(distances):
            bias[:, head].sub_(distance, alpha=self.strength)
        return bias


def count_distances(specification: Specification) -> int:
    return len(specification.distances(*torch.zeros(2, len(specification.axes), 1, 1, 1)))


def rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Channel i is paired with the one half a head further. Whole rows multiply faster on a CPU than their halves."""
    partners = vectors.roll(vectors.shape[-1] // 2, dims=-1)
    return (vectors * cos + partners * sin).to(vectors.dtype)
