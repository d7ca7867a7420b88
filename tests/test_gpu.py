"""Runs only where there is a CUDA or MPS device."""

import pytest
import torch
from tiny import TINY, assert_same_weights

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
def test_cuda_graphs_train_the_same_experiment(masking):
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
