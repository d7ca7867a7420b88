"""Dropout, and attention with dropout, made cheap on a CPU.

There torch draws one random number for each element, on one thread, and that is a large part of a
step of the paper's presets. One 64-bit draw serves four elements here. Other devices use torch's own.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

_LEVELS = 2**16  # so the rate is rounded to a multiple of 1/65,536


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        if not self.is_ours(values):
            return super().forward(values)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: values.numel()].view(values.shape) >= dropped - _LEVELS // 2
        return values * kept.view(torch.uint8).to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))

    def is_ours(self, values: Tensor) -> bool:
        return self.training and self.p > 0 and values.device.type == "cpu" and not torch.compiler.is_compiling()


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: Dropout) -> Tensor:
    """All are (batch, head, position, channel). The CPU's fused kernel has no dropout, so nothing is lost here."""
    if query.device.type == "cpu" and value.dtype == torch.bfloat16 and value.requires_grad:
        with torch.autocast("cpu", enabled=False):  # in bf16, the backward pass of the CPU's fused kernel is very slow
            bias = bias if bias is None else bias.float()
            return attention(query.float(), key.float(), value.float(), bias, dropout).bfloat16()
    if not dropout.is_ours(query):
        return scaled_dot_product_attention(query, key, value, bias, dropout_p=dropout.p if dropout.training else 0.0)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return dropout((scores if bias is None else scores + bias).softmax(dim=-1)) @ value
