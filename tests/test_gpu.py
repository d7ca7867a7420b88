"""Runs only where there is a CUDA or MPS device."""

import subprocess
import sys

import pytest
import torch
from tiny import TINY, assert_same_weights, tiny_config

import mdm
from mdm.config.registry import BUILT_IN
from mdm.training.module import DiffusionModule

MASKINGS = [name for name in BUILT_IN["masking"] if name != "next_token"]  # that needs its own denoiser
ACCELERATOR = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
pytestmark = pytest.mark.skipif(ACCELERATOR is None, reason="there is no GPU")


@pytest.mark.parametrize("masking", MASKINGS)
def test_a_gpu_trains_the_same_experiment_as_the_cpu(masking):
    options = {"masking": masking, "optimizer": "adamw"}
    runs = [mdm.train(TINY, overrides=options | {"trainer.accelerator": kind}) for kind in ("cpu", ACCELERATOR)]
    assert runs[1].results()["device"] != "cpu"
    assert_same_weights(runs[0].path, runs[1].path, tolerance=1e-3)


@pytest.mark.skipif(ACCELERATOR != "cuda", reason="there is no CUDA device")
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_compiled_step_trains_the_same_experiment(masking):
    options = {"masking": masking, "optimizer": "adamw", "trainer.accelerator": "cuda"}
    torch.compiler.reset()
    runs = [mdm.train(TINY, overrides=options | {"trainer.compile": flag}) for flag in (False, True)]
    assert_same_weights(runs[0].path, runs[1].path, tolerance=1e-3)


@pytest.mark.skipif(ACCELERATOR != "cuda", reason="there is no CUDA device")
@pytest.mark.parametrize("masking", MASKINGS)
def test_no_step_between_two_logged_ones_waits_for_the_gpu(monkeypatch, masking):
    def watch(module, *_):
        torch.cuda.set_sync_debug_mode("error" if 2 <= module.global_step < 5 else "default")

    monkeypatch.setattr(DiffusionModule, "on_train_batch_end", watch)
    intervals = dict.fromkeys(("max_steps", "log_every_n_steps", "save_interval", "val_check_interval"), 6)
    try:
        run = mdm.train(TINY, overrides={"masking": masking, "trainer": intervals | {"accelerator": "cuda"}})
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.step == 6


@pytest.mark.skipif(ACCELERATOR != "cuda", reason="there is no CUDA device")
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_replayed_step_trains_the_same_experiment(masking):
    options = {"masking": masking, "optimizer": "adamw", "trainer.accelerator": "cuda", "denoiser.dropout": 0.1}
    runs = [mdm.train(TINY, overrides=options | {"trainer.replay": flag}) for flag in (False, True)]
    assert_same_weights(runs[0].path, runs[1].path, tolerance=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two CUDA devices")
def test_two_gpus_train_the_experiment_of_one():
    flags = ["--config", tiny_config(), "--trainer.accelerator=cuda", "--optimizer=adamw"]
    for devices in "12":
        subprocess.run(
            [sys.executable, "-m", "mdm", "train", *flags, f"--trainer.devices={devices}", f"--out={devices}"],
            check=True,
            timeout=600,
        )
    assert_same_weights("1", "2", tolerance=1e-3)
