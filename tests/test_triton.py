"""Compiles each masking's step for an H100, which takes Triton but no GPU."""

import ast
import re
import runpy
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from tiny import batches_of, parts_for

from mdm.config.registry import BUILT_IN
from mdm.denoiser.calling import Predictor
from mdm.masking.base import TrainingStep
from mdm.training.module import masked_loss

triton = pytest.importorskip("triton")


@pytest.mark.parametrize("masking", [name for name in BUILT_IN["masking"] if name != "next_token"])
def test_the_kernels_of_a_step_compile_for_sm_90(masking, monkeypatch):
    sources = kernels_of(masking, monkeypatch)
    assert len(sources) > 10
    for number, source in enumerate(sources):
        assert compiled_for_h100(source, Path(f"kernel_{number}.py")).asm["cubin"]


def kernels_of(masking, monkeypatch):
    """Inductor writes Triton for a CPU too. It is stopped once it has, for the forward and for the backward pass."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor import compile_fx, config, decomposition
    from torch._inductor.codegen.triton import TritonScheduling
    from torch._inductor.graph import GraphLowering

    sources, define = [], TritonScheduling.define_kernel

    def note(self, source, *arguments):
        sources.append(source)
        return define(self, source, *arguments)

    def only_write(self):
        self.codegen()
        raise InterruptedError("written")

    def lower(graph, inputs):
        with pytest.raises(Exception, match="InterruptedError: written"):
            compile_fx.compile_fx_inner(deepcopy(graph), inputs)
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    monkeypatch.setattr(TritonScheduling, "define_kernel", note)
    monkeypatch.setattr(GraphLowering, "compile_to_module", only_write)
    monkeypatch.setattr("torch.utils._triton.triton_hash_with_backend", lambda: "no driver")
    setup, data = parts_for({"masking": masking, "data.batch_size": 8, "task.digits": 32})
    batch = next(batches_of(data))
    step = TrainingStep(torch.tensor(0.0), batch.noise, Predictor(setup.denoiser, batch.fresh.window))
    backend = aot_autograd(fw_compiler=lower, decompositions=decomposition.select_decomp_table())
    torch.compiler.reset()
    with config.patch(cpu_backend="triton", fx_graph_cache=False):
        torch.compile(masked_loss, backend=backend, fullgraph=True)(setup.masking, batch.fresh, step)[0].backward()
    return sources


def compiled_for_h100(source, file):
    from triton.backends.compiler import GPUTarget

    signature = ast.literal_eval(re.search(r"'signature': (\{.*?\})", source)[1])
    imports, body = source[: source.index("triton_helpers.set_driver")], source[source.index("@triton.jit") :]
    file.write_text(imports + body.replace("Placeholder.KERNEL_NAME", "kernel"))
    kernel = runpy.run_path(str(file))["kernel"]
    blocks = {name: 16 for name, kind in signature.items() if kind == "constexpr"}
    return triton.compile(triton.compiler.ASTSource(kernel, signature, blocks), target=GPUTarget("cuda", 90, 32))
