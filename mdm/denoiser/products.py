"""Float32 linear layers through oneDNN, on the CPUs where that beats torch's default.

The default is MKL, which uses no AVX-512 on AMD's processors, and is slow there for few rows. The choice goes by the
kind of CPU and by shapes, and never by a timing, so that a resumed run rounds as it did before.
"""

from typing import Any

import torch
from torch import Tensor, nn

_IS_AMD = torch.backends.mkldnn.is_available() and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
# oneDNN takes the products of up to so many rows.
MOST_ROWS = 0 if not _IS_AMD else torch.inf if torch.backends.cpu.get_cpu_capability() == "AVX512" else 32
LEAST_WORK = 2**23  # multiplications; below it, calling oneDNN costs more than it saves


def use_fast_products(network: nn.Module) -> None:
    """Sends the network's plain linear layers through `linear`. Their weights and names stay."""
    for layer in network.modules():
        if MOST_ROWS and type(layer) is nn.Linear:
            layer.__class__ = Linear


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_plain = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    pays = inputs.shape[:-1].numel() <= MOST_ROWS and inputs.numel() * len(weight) >= LEAST_WORK
    if not torch.compiler.is_compiling() and is_plain and pays:
        return _Product.apply(inputs.reshape(-1, inputs.shape[-1]), weight, bias).view(*inputs.shape[:-1], -1)
    return nn.functional.linear(inputs, weight, bias)


def _product(rows: Tensor, columns: Tensor, bias: Tensor | None = None) -> Tensor:
    """rows · columnsᵀ + bias. The operator is private to torch, and has no gradient."""
    return torch.ops.mkldnn._linear_pointwise(rows, columns, bias, "none", [], "")


def _transposed(matrix: Tensor) -> Tensor:
    """`matrix.T.contiguous()`, several times as fast: a shuffle of one pixel's channels is the same, and vectorised."""
    pixel = matrix.reshape(1, 1, 1, -1).movedim(-1, 1)
    return nn.functional.channel_shuffle(pixel, len(matrix)).view(-1, len(matrix))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if context.needs_input_grad[1] else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), needs = context.saved_tensors, context.needs_input_grad
        return (
            _product(gradient, weight.T) if needs[0] else None,
            _product(_transposed(gradient), rows.T) if needs[1] else None,
            gradient.sum(dim=0) if needs[2] else None,
        )
