"""A bidirectional pre-norm transformer. It has no time input: the masks tell it how far along it is."""

from collections.abc import Callable
from typing import Annotated

import torch
from einops import rearrange
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, pad, silu

from mdm.problem.batch import Inputs
from mdm.problem.layout import Specification
from mdm.system import UserError

from .base import Denoiser, Visit
from .dropout import Dropout, attention
from .geometry import Geometry, Relations, rotate

Window = slice | Tensor  # the same columns in every row, or each row's own positions: (batch, count)
Cache = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # from the new keys and values to all of them
Layers = Annotated[int, Field(gt=0, le=1000)]
Width = Annotated[int, Field(gt=0, le=32_768)]
Expansion = Annotated[int, Field(gt=0, le=128)]
Strength = Annotated[float, Field(ge=0, le=1e6)]

_MOST_WEIGHTS = 20 * 10**9


class Transformer(Denoiser):
    """The denoiser of every preset.

    Options:
        layers, heads, width: the size of the network.
        expansion: the width of each feed-forward layer, as a multiple of `width`.
        gated: use SwiGLU there, instead of GELU.
        dropout: on embeddings, attention weights and the outputs of each block.
        qk_norm: normalise queries and keys, which keeps high learning rates stable.
        tie_embeddings: read out with the token embeddings.
        geometry: the strength of the layout's distance penalties; 0 turns them off.
        bias: give the linear layers of each block a bias, which starts at zero.
        mask_logit: in training, the softmax has a logit for the mask token too. It is never decoded.
        quality_head: also give `quality`, the logit that a written token is right. The masking `prism` trains it.
    """

    def __init__(
        self,
        specification: Specification,
        *,
        layers: Layers = 4,
        heads: PositiveInt = 4,
        width: Width = 96,
        expansion: Expansion = 4,
        gated: bool = False,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        qk_norm: bool = False,
        tie_embeddings: bool = False,
        geometry: Strength = 1.0,
        bias: bool = False,
        mask_logit: bool = False,
        quality_head: bool = False,
    ) -> None:
        super().__init__(specification)
        if width % (2 * heads):
            raise UserError(f"--denoiser.width ({width}) must be a multiple of twice --denoiser.heads ({heads}).")
        if (weights := layers * width**2 * (4 + (2 + gated) * expansion)) > _MOST_WEIGHTS:
            raise UserError(
                f"The denoiser would have {weights:,} weights, and the limit is {_MOST_WEIGHTS:,}. "
                "Lower --denoiser.width, --denoiser.layers or --denoiser.expansion."
            )
        self.geometry = Geometry(specification, heads, width // heads, geometry)
        scale = 0.02 if tie_embeddings else 0.5  # tied embeddings start small, or the first logits would be huge
        slots = specification.context_size  # together they start as loud as the token itself
        self.token_table = TokenTable(specification, width, scale)
        self.context_tables = nn.ModuleList(TokenTable(specification, width, scale / slots**0.5) for _ in range(slots))
        self.coordinate_embeddings = nn.ModuleDict(
            {str(i): nn.Embedding(a.size, width) for i, a in enumerate(specification.axes) if a.use == "embedding"}
        )
        self.dropout, self.mask_logit = Dropout(dropout), mask_logit
        self.blocks = nn.ModuleList(
            Block(width, heads, expansion, gated, dropout, qk_norm, bias) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head_table = None if tie_embeddings else TokenTable(specification, width, 0.02)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02 if isinstance(module, nn.Linear) else scale)
            if isinstance(module, nn.Linear) and bias:
                nn.init.zeros_(module.bias)
        self.quality_head = nn.Linear(width, 1) if quality_head else None

    def forward(self, inputs: Inputs, window: Window) -> Tensor:
        relations, hidden = self._relations_of(inputs), self.embed(inputs)
        for block in self.blocks:
            # Nothing reads the last block outside the window, so it is not computed there.
            hidden = block(hidden, relations, window if block is self.blocks[-1] else slice(None))
        return self.read_out(hidden)

    def logits_at(self, inputs: Inputs, positions: Tensor) -> Tensor:
        return self(inputs, positions)

    def outputs(self, inputs: Inputs) -> dict[str, Tensor]:
        streams: list[Tensor] = []

        def keep(_: int, hidden: Tensor) -> Tensor:
            streams[:] = [hidden]
            return hidden

        outputs = {"logits": self.probe(inputs, keep)}
        if self.quality_head is not None:
            outputs["quality"] = self.quality_head(self.norm(streams[0]))[..., 0].float()
        return outputs

    def probe(self, inputs: Inputs, visit: Visit) -> Tensor:
        relations, hidden = self._relations_of(inputs), visit(0, self.embed(inputs))
        for layer, block in enumerate(self.blocks, 1):
            hidden = visit(layer, block(hidden, relations, slice(None)))
        return self.read_out(hidden)

    def _relations_of(self, inputs: Inputs) -> Relations:
        return self.geometry(inputs)

    def embed(self, inputs: Inputs) -> Tensor:
        hidden = embedding(inputs.tokens, self.token_table())
        for slot, table in enumerate(self.context_tables):
            hidden = hidden + embedding(inputs.context[..., slot], table())
        for axis, vectors in self.coordinate_embeddings.items():
            hidden = hidden + vectors(inputs.coordinates[..., int(axis)])
        return self.dropout(hidden)

    def read_out(self, hidden: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):  # bf16 logits would tie, and fake an order
            table = (self.head_table or self.token_table)()
            table = table if self.mask_logit and self.training else table[:-1]  # the mask token is the last
            return self.norm(hidden.to(table.dtype)).float() @ table.float().T

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.blocks.parameters() if parameter.ndim == 2]


class TokenTable(nn.Module):
    """A vector for each token and the mask: a part of its own, plus a learned mix of its fixed features."""

    features: Tensor | None

    def __init__(self, specification: Specification, width: int, scale: float) -> None:
        super().__init__()
        own, features = scale * torch.randn(specification.vocabulary_size + 1, width), None
        if specification.features is not None:
            features = pad(torch.tensor(specification.features, dtype=torch.float32), (0, 0, 0, 1))  # the mask has none
            own[features.any(dim=-1)] *= 0.3  # so that related tokens start out alike
            self.mix = nn.Parameter(scale * torch.randn(features.shape[1], width) * (2 / features.shape[1]) ** 0.5)
        self.own = nn.Parameter(own)
        self.register_buffer("features", features, persistent=False)

    def forward(self) -> Tensor:
        return self.own if self.features is None else self.own + self.features @ self.mix


class FeedForward(nn.Module):
    def __init__(self, width: int, expansion: int, gated: bool, bias: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up = nn.Linear(width, expansion * width, bias=bias)
        self.gate = nn.Linear(width, expansion * width, bias=bias) if gated else None
        self.down = nn.Linear(expansion * width, width, bias=bias)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = self.norm(hidden)
        return self.down(gelu(self.up(hidden)) if self.gate is None else silu(self.gate(hidden)) * self.up(hidden))


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, expansion: int, gated: bool, dropout: float, qk_norm: bool, bias: bool = False
    ) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width, bias=bias) for _ in range(4))
        self.query_norm = nn.LayerNorm(width // heads) if qk_norm else nn.Identity()
        self.key_norm = nn.LayerNorm(width // heads, bias=False) if qk_norm else nn.Identity()
        self.feed_forward = FeedForward(width, expansion, gated, bias)
        self.dropout = Dropout(dropout)

    def forward(self, hidden: Tensor, relations: Relations, window: Window, cache: Cache | None = None) -> Tensor:
        """(batch, length, width) to (batch, window, width)."""
        attended = self.attend(self.attention_norm(hidden), relations, window, cache)
        hidden = within(hidden, window) + self.dropout(attended)
        return hidden + self.dropout(self.feed_forward(hidden))

    def attend(self, hidden: Tensor, relations: Relations, window: Window, cache: Cache | None) -> Tensor:
        bias, rotation = relations
        by_head = (self.heads, -1)
        query = self.query_norm(self.query(within(hidden, window)).unflatten(-1, by_head)).transpose(1, 2)
        key = self.key_norm(self.key(hidden).unflatten(-1, by_head)).transpose(1, 2)
        value = self.value(hidden).unflatten(-1, by_head).transpose(1, 2)  # (batch, head, position, channel)
        if rotation is not None:
            cos, sin = rotation
            query, key = rotate(query, within(cos, window), within(sin, window)), rotate(key, cos, sin)
        if cache is not None:
            key, value = cache(key, value)
        if bias is not None:
            bias = (bias if bias.shape[2] == 1 else within(bias, window)).to(hidden.dtype)
        attended = attention(query, key, value, bias, self.dropout)
        return self.mix(rearrange(attended, "batch head query channel -> batch query (head channel)"))


def within(values: Tensor, window: Window) -> Tensor:
    """(batch, ..., length, channels) to (batch, ..., window, channels)."""
    if isinstance(window, slice):
        return values[..., window, :]
    starts = torch.arange(0, values.shape[:-1].numel(), values.shape[-2], device=values.device).view(len(values), -1, 1)
    rows = values.flatten(end_dim=-2).index_select(0, (starts + window[:, None]).flatten())  # far faster than `gather`
    return rows.view(*values.shape[:-2], window.shape[1], -1)
