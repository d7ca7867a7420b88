"""Each of Lightning's own tools works, or is refused with the reason. None silently does nothing."""

import inspect
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from tiny import TINY

import mdm


def trainer_with(*own, **options):
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": False,
    }
    return lightning.Trainer(**{"accelerator": "cpu", "max_steps": 6, "callbacks": list(own), **quiet, **options})


def logged():
    return Path("logs/lightning_logs/version_0/metrics.csv").read_text()


class Writer(callbacks.BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, *_):
        Path("predicted").write_text(prediction[0]["answer"])


class Freezer(callbacks.BaseFinetuning):
    freeze_before_training = finetune_function = None


REFUSED = {
    "LearningRateFinder": callbacks.LearningRateFinder,
    "BatchSizeFinder": callbacks.BatchSizeFinder,
    "StochasticWeightAveraging": lambda: callbacks.StochasticWeightAveraging(0.01),
    "WeightAveraging": callbacks.WeightAveraging,
    "EMAWeightAveraging": callbacks.EMAWeightAveraging,
    "GradientAccumulationScheduler": lambda: callbacks.GradientAccumulationScheduler({1: 2}),
    "BaseFinetuning": Freezer,
    "BackboneFinetuning": callbacks.BackboneFinetuning,
    "ModelPruning": lambda: callbacks.ModelPruning("l1_unstructured"),
}
# How to make each, and what shows that it has worked: from the Trainer, and from all that was printed.
WORKING = {
    "EarlyStopping": (
        lambda: callbacks.EarlyStopping("val/loss", min_delta=9, patience=1),
        lambda trainer, _: trainer.global_step == 4,
    ),
    "Timer": (lambda: callbacks.Timer({"microseconds": 1}), lambda trainer, _: trainer.global_step < 6),
    "ModelCheckpoint": (
        lambda: callbacks.ModelCheckpoint("."),
        lambda *_: mdm.load_run(next(Path().glob("*.ckpt"))).step == 6,
    ),
    "LearningRateMonitor": (lambda: callbacks.LearningRateMonitor("step"), lambda *_: "lr-Optimizer/pg1" in logged()),
    "ThroughputMonitor": (
        lambda: callbacks.ThroughputMonitor(lambda batch: 4),
        lambda *_: "samples" in logged(),
    ),
    "DeviceStatsMonitor": (callbacks.DeviceStatsMonitor, lambda *_: "cpu_percent" in logged()),
    "LambdaCallback": (
        lambda: callbacks.LambdaCallback(on_train_end=lambda *_: print("over")),
        lambda _, out: "over" in out,
    ),
    "ModelSummary": (callbacks.ModelSummary, lambda _, out: "denoiser" in out),
    "RichModelSummary": (callbacks.RichModelSummary, lambda _, out: "denoiser" in out),
    "TQDMProgressBar": (callbacks.TQDMProgressBar, lambda _, out: "6/6" in out),
    "RichProgressBar": (callbacks.RichProgressBar, lambda _, out: "6/6" in out),
}


def test_every_callback_that_lightning_ships_is_gone_through():
    shipped = {name for name, each in vars(callbacks).items() if inspect.isclass(each)}
    elsewhere = {"BasePredictionWriter", "OnExceptionCheckpoint", "SpikeDetection"}
    assert shipped - {"Callback", "Checkpoint", "ProgressBar"} == {*REFUSED, *WORKING, *elsewhere}


@pytest.mark.parametrize("name", REFUSED)
def test_a_callback_that_cannot_work_is_refused_with_the_reason(name):
    with pytest.raises(mdm.UserError, match=r"cannot work with .*: \w"):
        trainer_with(REFUSED[name](), max_epochs=10).fit(*mdm.build(TINY))


@pytest.mark.parametrize("name", WORKING)
def test_any_other_callback_has_its_effect(name, capsys, caplog):
    make, has_worked = WORKING[name]
    shown = {"enable_progress_bar": "Bar" in name, "enable_checkpointing": "Checkpoint" in name}
    trainer = trainer_with(make(), logger=CSVLogger("logs"), log_every_n_steps=1, val_check_interval=2, **shown)
    with caplog.at_level("INFO"):
        trainer.fit(*mdm.build(TINY))
    assert has_worked(trainer, "".join(capsys.readouterr()) + caplog.text)


def test_a_spike_is_detected_an_exception_saves_and_predictions_are_written():
    module, data = mdm.build(TINY)

    def wreck(trainer, *_):
        module.denoiser.norm.weight.data *= 1 + 1000 * (trainer.global_step == 4)

    spikes, saver = callbacks.SpikeDetection(window=2), callbacks.OnExceptionCheckpoint(".")
    with pytest.raises(RuntimeError, match="spike"):
        trainer_with(
            spikes, saver, callbacks.LambdaCallback(on_train_batch_start=wreck), enable_checkpointing=True
        ).fit(module, data)
    assert mdm.load_run("on_exception.ckpt").step == 5
    trainer_with(Writer()).predict(module, data)
    assert Path("predicted").read_text().isdecimal()


@pytest.mark.parametrize("tool", ["lr_find", "scale_batch_size"])
def test_the_tuner_is_refused(tool):
    module, data = mdm.build(TINY)
    with pytest.raises(mdm.UserError, match="cannot work with"):
        getattr(Tuner(trainer_with()), tool)(module, datamodule=data)


@pytest.mark.parametrize("masking", ["uniform", "puma"])
def test_fitting_again_goes_on_with_new_batches_and_counts_its_steps(masking):
    def batches_of(module, data, trainer_steps):
        keys = []
        note = callbacks.LambdaCallback(on_train_batch_start=lambda *hook: keys.append(hook[2].noise.keys.tolist()))
        for steps in trainer_steps:
            (trainer := trainer_with(note, max_steps=steps)).fit(module, data)
        trainer.save_checkpoint("model.ckpt")
        return keys

    at_once = batches_of(*mdm.build(TINY, overrides={"masking": masking}), [8])
    module, data = mdm.build(TINY, overrides={"masking": masking})
    assert batches_of(module, data, [3, 3]) == at_once[:6]
    assert mdm.load_run(module).step == mdm.load_run("model.ckpt").step == 6
    assert batches_of(mdm.DiffusionModule.load_from_checkpoint("model.ckpt"), data, [2]) == at_once[6:]


def test_a_used_trainer_takes_no_new_module_and_may_go_on_with_its_own():
    trainer, (module, data) = trainer_with(), mdm.build(TINY)
    trainer.fit(module, data)
    trainer.fit_loop.epoch_loop.max_steps = 8
    trainer.fit(module, data)
    assert mdm.load_run(module).step == 8
    with pytest.raises(mdm.UserError, match="has taken 8 steps already"):
        trainer.fit(*mdm.build(TINY))


def test_tf32_leaves_the_users_own_choice_of_precision():
    torch.set_float32_matmul_precision("medium")
    try:
        trainer_with().fit(*mdm.build(TINY, overrides={"trainer.precision": "tf32"}))
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
