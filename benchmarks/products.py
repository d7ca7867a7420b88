"""The machine's rate of matrix products, which bounds everything else."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import DEVICE, Timing, clock
from mdm.denoiser.dropout import Dropout, attention
from mdm.system.cluster import has_bf16
from mdm.system.workers import keep_freed_memory

HAS_BF16 = has_bf16(DEVICE)


def back_ends(rounds: int) -> None:
    """A feed-forward product of paper/addition, 6,000 × 128 by 128 × 512, through each library."""
    keep_freed_memory()
    hidden, weight = torch.randn(6000, 128, device=DEVICE), torch.randn(512, 128, device=DEVICE)
    rivals: dict[str, Callable[[], Any]] = {"torch's default": lambda: hidden @ weight.T}
    if HAS_BF16:
        halves = hidden.bfloat16(), weight.bfloat16()
        rivals["torch's default, in bf16"] = lambda: halves[0] @ halves[1].T
    if DEVICE.type == "cpu":
        if torch.backends.mkldnn.is_available():
            rivals["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(hidden, weight, None, "none", [], "")
        rivals["NumPy's BLAS"] = lambda: hidden.numpy() @ weight.numpy().T
    for name, product in rivals.items():
        print(f"  {name}: {2 * hidden.numel() * len(weight) / _fastest(product, 30 * rounds) / 1e9:,.0f} GFLOP/s")


def attention_in_bf16(rounds: int) -> None:
    """Attention's forward and backward pass on bf16 tensors, for 32 sums of paper/addition."""
    tensors = torch.randn(3, 32, 2, 99, 64, device=DEVICE).bfloat16().requires_grad_()
    ways: dict[str, Callable[..., torch.Tensor]] = {
        "fused, in bf16": scaled_dot_product_attention,
        "written out, in bf16": lambda query, key, value: (query @ key.mT / 8).softmax(dim=-1) @ value,
        "mdm (fused; on a CPU, through float32)": partial(attention, bias=None, dropout=Dropout(0)),
    }
    for name, way in ways.items():
        seconds = _fastest(lambda way=way: way(*tensors).sum().backward(), rounds)  # type: ignore[misc]
        print(f"  {name}: {1e3 * seconds:.1f} ms" + ("" if HAS_BF16 else " (bf16 is emulated here)"))


def print_shares(timings: Mapping[str, Timing], work: Mapping[str, Callable[[], Any]]) -> None:
    """Counts the products in each rival's `work`, and sets them against the best rate of large float32 ones."""
    size = 8192 if DEVICE.type == "cuda" else 1536
    matrix = torch.randn(size, size, device=DEVICE)
    products = [lambda: matrix @ matrix]
    if DEVICE.type == "cpu" and torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], ""))
    rate = 2 * size**3 / min(_fastest(product, 20) for product in products)
    uncounted = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_operations}
    uncounted[torch.ops.mkldnn._linear_pointwise] = lambda rows, columns, *_, **__: 2 * prod(rows) * columns[0]
    for name, run in work.items():
        with FlopCounterMode(display=False, custom_mapping=uncounted) as counter:
            run()
        share = counter.get_total_flops() / timings[name].median / rate
        print(f"  {name} reaches {share:.0%} of the machine's {rate / 1e9:,.0f} GFLOP/s")


def _attention_operations(query: torch.Size, key: torch.Size, *_: Any, **__: Any) -> int:
    return 4 * prod(query) * key[-2]


def _fastest(run: Callable[[], Any], tries: int) -> float:
    seconds = []
    for _ in range(tries):
        start = clock()
        run()
        seconds.append(clock() - start)
    return min(seconds)
