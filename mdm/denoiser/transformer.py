"""A bidirectional pre-norm transformer. It has no time input: the masks tell it how far along it is."""

from typing import Annotated

import torch
from einops import rearrange
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from mdm.batch import Inputs
from mdm.denoiser.base import Denoiser
from mdm.denoiser.geometry import attention_bias, rotary_angles, rotate
from mdm.errors import UserError
from mdm.layout import Specification


class Transformer(Denoiser):
    """The denoiser of every preset.

    Options:
        layers, heads, width: the size of the network.
        expansion: the width of each feed-forward layer, as a multiple of `width`.
        dropout: on embeddings, attention weights and the outputs of each block.
        qk_norm: normalise queries and keys, which keeps high learning rates stable.
        tie_embeddings: read out with the token embeddings.
        geometry: the strength of the layout's distance penalties; 0 turns them off.
    """

    def __init__(
        self,
        specification: Specification,
        *,
        layers: PositiveInt = 4,
        heads: PositiveInt = 4,
        width: PositiveInt = 96,
        expansion: PositiveInt = 4,
        dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0,
        qk_norm: bool = False,
        tie_embeddings: bool = False,
        geometry: NonNegativeFloat = 1.0,
    ) -> None:
        super().__init__(specification)
        if width % (2 * heads):
            raise UserError(f"--denoiser.width ({width}) must be a multiple of twice --denoiser.heads ({heads}).")
        self.heads, self.head_width, self.geometry = heads, width // heads, geometry
        tokens = specification.vocabulary_size
        self.token_embedding = nn.Embedding(tokens + 1, width)
        self.context_embeddings = nn.ModuleList(nn.Embedding(tokens, width) for _ in range(specification.context_size))
        self.coordinate_embeddings = nn.ModuleDict(
            {str(i): nn.Embedding(a.size, width) for i, a in enumerate(specification.axes) if a.use == "embedding"}
        )
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, expansion, dropout, qk_norm) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = None if tie_embeddings else nn.Linear(width, tokens, bias=False)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
            elif isinstance(module, nn.Embedding):  # tied ones start small, or the first logits would be huge
                nn.init.normal_(module.weight, std=0.02 if tie_embeddings else 0.5)

    def forward(self, inputs: Inputs, window: slice) -> Tensor:
        bias = attention_bias(self.specification, inputs, self.heads, self.geometry)
        angles = rotary_angles(self.specification, inputs.coordinates, self.head_width)
        rotation = None if angles is None else (angles.cos(), angles.sin())
        hidden = self.embed(inputs)
        for block in self.blocks:
            # Nothing reads the last block outside the window, so it is not computed there.
            hidden = block(hidden, bias, rotation, window if block is self.blocks[-1] else slice(None))
        return self.read_out(hidden)

    def embed(self, inputs: Inputs) -> Tensor:
        hidden = self.token_embedding(inputs.tokens)
        for slot, embedding in enumerate(self.context_embeddings):
            hidden = hidden + embedding(inputs.context[..., slot])
        for axis, embedding in self.coordinate_embeddings.items():
            hidden = hidden + embedding(inputs.coordinates[..., int(axis)])
        return self.dropout(hidden)

    def read_out(self, hidden: Tensor) -> Tensor:
        weight = self.token_embedding.weight[:-1] if self.head is None else self.head.weight
        with torch.autocast(hidden.device.type, enabled=False):  # bf16 logits would tie, and fake an order
            return self.norm(hidden.float()) @ weight.T

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.blocks.parameters() if parameter.ndim == 2]


class Block(nn.Module):
    def __init__(self, width: int, heads: int, expansion: int, dropout: float, qk_norm: bool) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.query_norm = nn.LayerNorm(width // heads) if qk_norm else nn.Identity()
        self.key_norm = nn.LayerNorm(width // heads, bias=False) if qk_norm else nn.Identity()
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, expansion * width, bias=False),
            nn.GELU(),
            nn.Linear(expansion * width, width, bias=False),
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, hidden: Tensor, bias: Tensor, rotation: tuple[Tensor, Tensor] | None, window: slice) -> Tensor:
        """(batch, length, width) to (batch, window, width)."""
        hidden = hidden[:, window] + self.dropout(self.attend(self.attention_norm(hidden), bias, rotation, window))
        return hidden + self.dropout(self.feed_forward(hidden))

    def attend(self, hidden: Tensor, bias: Tensor, rotation: tuple[Tensor, Tensor] | None, window: slice) -> Tensor:
        by_head = (self.heads, -1)
        query = self.query_norm(self.query(hidden[:, window]).unflatten(-1, by_head)).transpose(1, 2)
        key = self.key_norm(self.key(hidden).unflatten(-1, by_head)).transpose(1, 2)
        value = self.value(hidden).unflatten(-1, by_head).transpose(1, 2)  # (batch, head, position, channel)
        if rotation is not None:
            cos, sin = rotation
            query, key = rotate(query, cos[:, :, window], sin[:, :, window]), rotate(key, cos, sin)
        bias = bias if bias.shape[2] == 1 else bias[:, :, window]
        dropout = self.dropout.p if self.training else 0.0
        attended = scaled_dot_product_attention(query, key, value, attn_mask=bias, dropout_p=dropout)
        return self.mix(rearrange(attended, "batch head query channel -> batch query (head channel)"))
