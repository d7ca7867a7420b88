"""Every masking, decoder and denoiser on a device that is as strict as CUDA, against the CPU."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import lightning
import pytest
import second_device
import torch
from second_device import DEVICE, reads
from texts import save_bert
from tiny import TINY, assert_same_predictions, assert_same_weights, json_lines

import mdm
from mdm.config.registry import BUILT_IN
from mdm.masking.uniform import Uniform

SHORT = {
    "data": {"batch_size": 2, "train_size": 20, "validation_size": 1, "test_size": 3, "stratum_size": 0},
    "task.digits": 3,
    "optimizer": {"name": "adamw", "ema_decay": 0.5},
    "trainer": {"max_steps": 3, "val_check_interval": 3, "snapshot_interval": 2},
    "evaluation": {"decoders": ["left_to_right"], "validation_decoders": ["left_to_right"], "diagnose": False},
}
SUDOKU = {"task": "sudoku", "task.size": 4, "data.symmetries": False}
RECIPES = {name: {"masking": name} for name in BUILT_IN["masking"]} | {
    "muon": {"optimizer": "muon"},
    "next_token": {"masking": "next_token", "denoiser": "causal", "layout": "sequence"},
    "rollout": {
        "masking": {"name": "rollout", "feedback": "hints"},
        "denoiser": {"name": "looped", "width": 16, "layers": 1},
    },
    "deduce": SUDOKU
    | {"masking": "deduce", "denoiser": {"name": "candidates", "layers": 1}, "task.several_solutions": True},
    "pretrained": {"denoiser": {"name": "pretrained", "model": "bert", "lora_rank": 2}},
}


@contextmanager
def elsewhere():
    with pytest.MonkeyPatch.context() as patch:
        second_device.choose(patch)
        yield


def test_every_denoiser_has_a_recipe():
    named = [recipe.get("denoiser", "transformer") for recipe in RECIPES.values()]
    assert {each if isinstance(each, str) else each["name"] for each in named} == set(BUILT_IN["denoiser"])


@pytest.mark.parametrize("name", RECIPES)
def test_training_resuming_evaluating_and_exporting(name):
    if name == "pretrained":
        save_bert("bert", dropout=0)
    mdm.train([TINY, SHORT], overrides=RECIPES[name], out="cpu")
    shutil.copytree("cpu", "other")
    shutil.copy("cpu/checkpoints/step-2.ckpt", "other/checkpoints/last.ckpt")
    with elsewhere():
        assert mdm.train(out="other", resume=True).results()["device"] == "other"
        mdm.export("other", "export")
    assert_same_weights("cpu", "other", tolerance=1e-4)
    assert_same_predictions("other/eval", "cpu/eval")
    mdm.evaluate("export")
    assert_same_predictions("export/eval", "cpu/eval")


def test_every_decoder_writes_the_same_at_the_same_cost():
    keys = {
        "masking": "rollout",
        "denoiser.quality_head": True,
        "layout": "sequence",
        "task": "listops",
        "task.max_depth": 2,
    }
    run = mdm.train([TINY, SHORT], overrides=keys, skip_evaluation=True)
    options = {
        "deduce": ":budget=9,belief=0.3",
        "revise": ":budget=6",
        "repair": ":rounds=2",
        "prism": ":remask=1",
        "mgdm": ":steps=3",
    }
    decoders = [name + options.get(name, "") for name in BUILT_IN["decoder"]] + ["confidence:threshold=0.05,block=2"]
    flags = {"decoders": decoders, "overrides": {"evaluation": {"diagnose": True, "elbo": True}}}
    mdm.evaluate(run, out="cpu", **flags)
    with elsewhere():
        mdm.evaluate(run, out="other", **flags)
    assert_same_predictions("other", "cpu")
    theirs, ours = (json_lines(Path(each, "failures.jsonl").read_text()) for each in ("cpu", "other"))
    assert [line["first_wrong"] and line["first_wrong"]["step"] for line in ours] == [
        line["first_wrong"] and line["first_wrong"]["step"] for line in theirs
    ]


@pytest.mark.parametrize(("name", "decoder"), [("uniform", "confidence"), ("rollout", "revise:budget=5")])
def test_an_audit_measures_the_same(name, decoder):
    run = mdm.train([TINY, SHORT], overrides=RECIPES[name], skip_evaluation=True)
    options = {"decoder": decoder, "limit": 2, "runs": 2, "calibration": 2, "noise_problems": 1, "noise_layers": 1}
    mdm.run_audit(run, out="cpu", **options)
    with elsewhere():
        mdm.run_audit(run, out="other", **options)
    for theirs, ours in zip(
        *(json_lines(Path(each, "problems.jsonl").read_text()) for each in ("cpu", "other")), strict=True
    ):
        assert ours["paper"] == pytest.approx(theirs["paper"], abs=1e-4)


@pytest.mark.parametrize("name", ["puma", "rollout", "deduce", "grpo"])
def test_a_module_is_fitted_again_on_another_device(name):
    module, data = mdm.build([TINY, SHORT], overrides=RECIPES[name])
    quiet = {"max_steps": 1, "logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
    lightning.Trainer(**quiet).fit(module, data)
    second_device.trainer(**quiet).fit(module, data)
    assert {each.device for each in module.masking.state_dict().values()} == {DEVICE}


def test_a_diagnosed_decoding_reads_the_device_every_fourth_move_and_computes_ever_fewer_logits(monkeypatch):
    def reads_and_columns(digits):
        run = mdm.load_run(mdm.build(TINY, overrides={"task.digits": digits})[0])
        columns, logits_at = [], run.denoiser.to(DEVICE).logits_at
        monkeypatch.setattr(
            run.denoiser, "logits_at", lambda inputs, at: columns.append(at.shape[1]) or logits_at(inputs, at)
        )
        reads.clear()
        run.decode("1+2")
        return reads.total(), columns

    (few, _), (many, columns) = reads_and_columns(3), reads_and_columns(19)
    assert many - few == 16 / 4
    assert columns == [count for count in (20, 16, 12, 8, 4) for _ in range(4)]


@pytest.mark.parametrize(
    "fault",
    [
        lambda logits: logits + torch.zeros(logits.shape[-1]),
        lambda logits: logits.gather(-1, torch.zeros(1, 1, 1, dtype=torch.long)),
        lambda logits: torch.zeros(()).add_(logits.sum()),
        lambda logits: logits.numpy(),
    ],
    ids=["a tensor made without a device", "an index for gather", "a sum kept on the host", "numpy"],
)
def test_the_device_catches_a_planted_fault_that_the_cpu_does_not(fault):
    class Faulty(Uniform):
        def observe(self, state, logits, step):
            fault(logits)

    def fit(make_trainer):
        module, data = mdm.build([TINY, SHORT], overrides={"optimizer.ema_decay": 0})
        make_trainer(max_steps=1, logger=False, enable_checkpointing=False, limit_val_batches=0).fit(
            mdm.DiffusionModule(module.layout, module.denoiser, Faulty()), data
        )

    fit(lightning.Trainer)
    with pytest.raises((RuntimeError, TypeError), match=r"same device|can't convert other"):
        fit(second_device.trainer)
