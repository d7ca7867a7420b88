"""What makes training and decoding fast must change nothing else. Nothing is timed here."""

import math
from copy import deepcopy
from itertools import islice

import pytest
import torch
from lightning import Callback
from tiny import ROOT, SMALL_TASKS, TINY, assert_same_weights, batches_of, metrics_of, parts_for
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import mdm
from mdm.config import registry
from mdm.config.resolve import resolve
from mdm.denoiser import products
from mdm.denoiser.calling import Predictor
from mdm.denoiser.dropout import Dropout, attention
from mdm.denoiser.geometry import Geometry
from mdm.denoiser.transformer import Transformer
from mdm.problem.batch import encode
from mdm.run.starting import build_experiment
from mdm.training.module import DiffusionModule, masked_loss
from mdm.training.replay import ReplayedStep

MASKINGS = [name for name in registry.BUILT_IN["masking"] if name != "next_token"]  # that needs its own denoiser


def loss_curve(**overrides):
    options = {"optimizer": "adamw", "data.stratum_size": 0, "data.validation_size": 1}
    return [
        float(row["train/loss"])
        for row in metrics_of(mdm.train(TINY, overrides=options | overrides, skip_evaluation=True).path)
    ]


@pytest.mark.parametrize(
    ("task", "layout"), [("listops", "inplace"), ("addition", "inplace"), ("addition", "sequence")]
)
def test_the_speed_ups_keep_the_loss_curve(monkeypatch, task, layout):
    """Against a pass over every position of the whole batch, with its geometry worked out afresh."""
    options = {"task": task, "layout": layout, "denoiser.layers": 2}
    monkeypatch.setattr("mdm.denoiser.calling._POSITIONS_AT_ONCE", 100)
    fast = loss_curve(**options)
    monkeypatch.setattr("mdm.denoiser.calling._in_groups", lambda one_pass, inputs: one_pass(inputs))
    monkeypatch.setattr(Geometry, "__call__", lambda self, inputs: self._relations(inputs, padded=True))
    monkeypatch.setattr(
        Transformer, "forward", lambda self, inputs, window: self.probe(inputs, lambda _, h: h)[:, window]
    )
    monkeypatch.delattr(Transformer, "logits_at")
    assert fast == pytest.approx(loss_curve(**options), abs=1e-5)


@pytest.mark.parametrize("layout", ["inplace", "sequence"])
@pytest.mark.parametrize("task", SMALL_TASKS)
def test_computing_only_the_masked_positions_gives_the_same_logits(task, layout):
    options = {
        "task": {"name": task, **SMALL_TASKS[task]},
        "layout": layout,
        "data.train_size": 20,
        "denoiser.layers": 2,
    }
    plan, data = parts_for(options)
    draw = next(batches_of(data))
    masked = draw.fresh.maskable & (draw.noise.uniform("test", draw.fresh.tokens.shape[1]) < 0.5)
    inputs = draw.fresh.inputs(masked)
    whole = Predictor(plan.denoiser, slice(None))(inputs)
    torch.testing.assert_close(Predictor(plan.denoiser, slice(None), only_masked=True)(inputs)[masked], whole[masked])


def test_our_dropout_drops_its_share_independently_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.1)(torch.ones(100_001, 4))
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.9], abs=1e-4)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.1] * 4, abs=0.004)  # each part of a draw
    assert (dropped.T.corrcoef() - torch.eye(4)).abs().max() < 0.015
    assert torch.equal(Dropout(0.1).eval()(dropped), dropped)


def test_our_attention_is_torchs_when_nothing_is_dropped():
    query, key, value, bias = torch.randn(4, 2, 3, 5, 5, generator=torch.Generator().manual_seed(0))
    ours = attention(query, key, value, bias, Dropout(1e-9))
    torch.testing.assert_close(ours, attention(query, key, value, bias, Dropout(0)))
    assert not torch.allclose(ours, attention(query, key, value, bias, Dropout(0.5)))


# One that samples, and asks the verifier, must wait for the device.
WITHOUT_VERIFIER = [name for name in MASKINGS if not registry.lookup("masking", name).uses_verifier]


@pytest.mark.parametrize("masking", WITHOUT_VERIFIER)
def test_a_step_compiles_as_one_graph_with_static_shapes(masking):
    plan, data = parts_for({"masking": masking, "task": "listops"})
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(masked_loss, fullgraph=True, dynamic=False, backend=lambda g, _: graphs.append(g) or g)
    eager = deepcopy(plan.masking)
    for step, draw in enumerate(islice(batches_of(data), 6)):
        losses = [
            loss_of(masking, draw.fresh, mdm.TrainingStep(torch.tensor(step / 6), draw.noise, predictor))[0]
            for loss_of, masking in ((compiled, plan.masking), (masked_loss, eager))
            for predictor in [Predictor(plan.denoiser, draw.fresh.window)]
        ]
        torch.testing.assert_close(*losses)
    assert len(graphs) == (2 if masking in ("puma", "rollout", "deduce") else 1)  # their first step starts the rows


PAPER = {"layout": "paper", "optimizer": {"name": "adamw", "decay_all": True}}
PAPER |= {"denoiser": {"bias": True, "mask_logit": True, "tie_embeddings": True, "dropout": 0.1}}


@pytest.mark.parametrize(("masking", "keys"), [*((name, {}) for name in WITHOUT_VERIFIER), ("puma", PAPER)])
def test_a_whole_step_that_is_recorded_once_replays_the_trainers_run(monkeypatch, masking, keys):
    """Drawing, masking, both passes, clipping, the rates, the optimiser and the EMA: no Python runs in a replay.

    A trace of the operations stands in for the CUDA graph. Like one, it has fixed shapes, and cannot read a value.
    """
    overrides = {"masking": masking, "optimizer.schedule": "cosine", "optimizer.weight_decay": 0.1, **keys}
    monkeypatch.setattr("mdm.denoiser.calling._in_groups", lambda one_pass, inputs: one_pass(inputs))
    monkeypatch.setattr(Geometry, "__call__", lambda self, inputs: self._relations(inputs, padded=True))
    monkeypatch.setattr(Dropout, "is_ours", lambda self, values: False)
    eager, traces = mdm.train(TINY, overrides=overrides, skip_evaluation=True), []

    def capture(replayed):
        def replay():
            if traces:
                with torch.no_grad():
                    return traces[0]()
            with HostReads() as reads:  # tracing runs the step
                traces.append(make_fx(lambda: replayed._step_in_place())())
            assert reads.seen == []
            replayed.step = None
            return torch.zeros(())

        return replay

    monkeypatch.setattr(ReplayedStep, "_capture", capture)
    replayed = mdm.train(TINY, overrides=overrides | {"trainer.replay": True}, skip_evaluation=True)
    assert len(traces) == 1
    assert_same_weights(eager.path, replayed.path, tolerance=1e-5)
    ours, theirs = ([float(row["train/loss"]) for row in metrics_of(run.path)] for run in (replayed, eager))
    assert ours == pytest.approx(theirs, abs=1e-5)


def test_a_replayed_run_shows_callbacks_every_step_and_resumes_exactly():
    class Watch(Callback):
        def on_train_batch_end(self, trainer, *_):
            visits.append(trainer.global_step)

        def on_train_batch_start(self, trainer, *_):
            if trainer.global_step == 16 and "resumed" not in visits:
                raise RuntimeError("the power fails")

    visits, keys = [], {"masking": "puma", "denoiser.dropout": 0.1, "trainer.log_every_n_steps": 8}
    eager = mdm.train(TINY, overrides=keys, skip_evaluation=True)
    options = {
        "overrides": keys | {"trainer.replay": True},
        "out": "run",
        "callbacks": [Watch()],
        "skip_evaluation": True,
    }
    with pytest.raises(RuntimeError, match="the power fails"):
        mdm.train(TINY, **options)
    visits += ["resumed"]
    replayed = mdm.train(TINY, **options, resume=True)
    assert visits == [*range(1, 17), "resumed", *range(16, 25)]
    assert_same_weights(eager.path, replayed.path)
    assert metrics_of(replayed.path) == metrics_of(eager.path)
    with pytest.raises(mdm.UserError, match="replay cannot accumulate"):
        mdm.train(TINY, overrides={"trainer": {"replay": True, "accumulate_grad_batches": 2}})


def test_attention_in_bf16_on_a_cpu_trains_through_float32():
    tensors = torch.randn(3, 2, 2, 5, 8, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        ours = attention(*tensors, None, Dropout(0))
    exact = tensors.detach().double().requires_grad_()
    plain = (exact[0] @ exact[1].mT / 8**0.5).softmax(dim=-1) @ exact[2]
    assert torch.equal(ours, plain.bfloat16())  # rounded once, which bf16 inside would not be
    ours.sum().backward()
    plain.sum().backward()
    torch.testing.assert_close(tensors.grad, exact.grad.bfloat16())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("shape", "bias", "frozen"), [((3, 5, 24), True, False), ((1, 24), False, False), ((7, 24), True, True)]
)
def test_onednns_product_is_the_plain_one_forwards_and_backwards(monkeypatch, shape, bias, frozen):
    monkeypatch.setattr(products, "MOST_ROWS", math.inf)
    monkeypatch.setattr(products, "LEAST_WORK", 0)
    torch.manual_seed(0)
    plain = torch.nn.Linear(24, 10, bias).requires_grad_(not frozen)
    fast, found = deepcopy(plain), []
    products.use_fast_products(fast)
    inputs, gradient = torch.randn(*shape[:-1], 48), torch.randn(*shape[:-1], 10)
    for layer in (plain, fast):
        outputs = layer(inputs.requires_grad_()[..., ::2])
        trained = [inputs, *(each for each in layer.parameters() if each.requires_grad)]
        found.append([outputs, *torch.autograd.grad(outputs, trained, gradient)])
    assert "_Product" in str(outputs.grad_fn.next_functions)
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("denoiser", ["transformer", "looped"])
def test_a_run_through_onednn_follows_the_plain_loss_curve(monkeypatch, denoiser):
    keys, losses = {"denoiser": denoiser, "denoiser.width": 16, "optimizer": "adamw"}, []
    monkeypatch.setattr(products, "LEAST_WORK", 0)
    for rows in (0, math.inf if torch.backends.mkldnn.is_available() else 0):
        monkeypatch.setattr(products, "MOST_ROWS", rows)
        losses.append(
            [float(row["train/loss"]) for row in metrics_of(mdm.train(TINY, overrides=keys, skip_evaluation=True).path)]
        )
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


class HostReads(TorchDispatchMode):
    """Notes the operations for which a GPU would make the host wait: their results or shapes depend on values."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        self.seen += [str(operation)] * bool(waits)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("masking", "expected"),
    [*((name, []) for name in WITHOUT_VERIFIER), ("peeking", ["aten._local_scalar_dense.default"] * 3)],
)
def test_no_step_between_two_logged_ones_reads_a_value_back(monkeypatch, masking, expected):
    """Lightning's whole loop is watched, with the shortcuts that only a CPU takes turned off."""

    @mdm.register("peeking")
    class Peeking(registry.lookup("masking", "uniform")):
        def observe(self, state, logits, step):
            logits.sum().item()

    monkeypatch.setattr("mdm.denoiser.calling._in_groups", lambda one_pass, inputs: one_pass(inputs))
    monkeypatch.setattr(Geometry, "__call__", lambda self, inputs: self._relations(inputs, padded=True))
    reads = HostReads()

    def watch(module, *_):
        if module.global_step in (2, 5):
            reads.__enter__() if module.global_step == 2 else reads.__exit__(None, None, None)

    monkeypatch.setattr(DiffusionModule, "on_train_batch_end", watch)
    intervals = dict.fromkeys(("max_steps", "log_every_n_steps", "save_interval", "val_check_interval"), 6)
    data = {"symmetries": True, "train_size": 20, "stratum_size": 0, "validation_size": 1, "test_size": 1}
    mdm.train(
        TINY, overrides={"masking": masking, "task": "sudoku", "trainer": intervals, "data": data}, skip_evaluation=True
    )
    assert reads.seen == expected


def test_the_benchmarks_baseline_is_the_same_network(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.baseline import Model

    plan = build_experiment(resolve(["paper/addition"], {}))
    model = Model(plan.layout.specification, plan.settings).eval()
    model.take_weights(plan.denoiser)
    batch = encode(plan.layout, [plan.layout.task.solve("958+47")]).select(slice(None))
    inputs = batch.inputs(batch.maskable)
    torch.testing.assert_close(model(inputs.tokens, None), plan.denoiser.eval()(inputs, slice(None)))
