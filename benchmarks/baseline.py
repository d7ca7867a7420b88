"""The way this work is usually done: a plain model, an eager loop, and a whole pass for each token.

It has the paper's layout and settings, its data on the device, and PyTorch's own attention. Its
parameters match the product's one for one, so the two can be given the same weights.
"""

from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

from mdm.config.settings import Settings
from mdm.problem.batch import Batch
from mdm.problem.layout import Specification


class Block(nn.Module):
    def __init__(self, width: int, heads: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.attention_norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, expansion * width), nn.Linear(expansion * width, width)

    def forward(self, hidden: Tensor, visible: Tensor | None) -> Tensor:
        normed = self.attention_norm(hidden)
        query, key, value = (
            linear(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        )
        attended = scaled_dot_product_attention(query, key, value, visible, self.dropout.p * self.training)
        hidden = hidden + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        return hidden + self.dropout(self.down(gelu(self.up(self.norm(hidden)))))


class Model(nn.Module):
    def __init__(self, specification: Specification, settings: Settings) -> None:
        super().__init__()
        width, heads, layers, expansion, dropout = map(
            settings.denoiser.options.__getitem__, ("width", "heads", "layers", "expansion", "dropout")
        )
        self.tokens = nn.Embedding(specification.vocabulary_size + 1, width)
        self.positions = nn.Embedding(specification.length, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, expansion, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def take_weights(self, denoiser: nn.Module) -> None:
        self.load_state_dict(dict(zip(self.state_dict(), denoiser.state_dict().values(), strict=True)))

    def forward(self, tokens: Tensor, padding: Tensor | None) -> Tensor:
        hidden = self.dropout(self.tokens(tokens) + self.positions.weight[: tokens.shape[1]])
        for block in self.blocks:
            hidden = block(hidden, None if padding is None else ~padding[:, None, None])
        return self.norm(hidden) @ self.tokens.weight[: None if self.training else -1].T  # the mask is never decoded


def training_steps(model: Model, problems: Batch, settings: Settings) -> Iterator[None]:
    """Trains under uniform masking, and yields after each step."""
    options, size, device = settings.optimizer, settings.data.batch_size, problems.tokens.device
    optimizer = torch.optim.AdamW(model.parameters(), options.lr, options.betas, weight_decay=options.weight_decay)
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / options.warmup_steps, total_iters=options.warmup_steps)
    ema, padded = deepcopy(model).requires_grad_(False), bool(problems.padding.any())
    while True:
        rows = torch.randint(len(problems), (size,), device=device)
        tokens, maskable = problems.tokens[rows].long(), problems.maskable[rows]
        draws = torch.rand(tokens.shape, device=device).masked_fill(~maskable, 2)
        masked = (draws < torch.rand(size, 1, device=device)) | (draws == draws.amin(dim=1, keepdim=True))
        logits = model(tokens.masked_fill(masked, problems.mask_token), problems.padding[rows] if padded else None)
        losses = cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none").view_as(tokens)
        optimizer.zero_grad()
        ((losses * masked).sum(dim=1) / masked.sum(dim=1)).mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), settings.trainer.gradient_clip_val)
        optimizer.step()
        warm_up.step()
        for average, weight in zip(ema.parameters(), model.parameters(), strict=True):
            average.lerp_(weight.detach(), 1 - options.ema_decay)
        yield


@torch.no_grad()
def decode(model: Model, batch: Batch) -> Tensor:
    """Most confident first, by the top logit."""
    tokens = batch.tokens.masked_fill(batch.maskable, batch.mask_token)
    padding = batch.padding if batch.padding.any() else None
    rows = torch.arange(len(batch), device=tokens.device)
    for _ in range(int(batch.maskable.sum(dim=1).max())):
        masked = tokens == batch.mask_token
        scores, guesses = model(tokens, padding).max(dim=-1)
        best = scores.masked_fill(~masked, -torch.inf).argmax(dim=1)
        tokens[rows, best] = guesses[rows, best].where(masked[rows, best], tokens[rows, best])
    return tokens
