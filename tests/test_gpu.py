"""Runs only where there is a CUDA or MPS device."""

import pytest
import torch
from tiny import TINY, assert_same_weights

import mdm

ACCELERATOR = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
pytestmark = pytest.mark.skipif(ACCELERATOR is None, reason="there is no GPU")


@pytest.mark.parametrize("masking", ["uniform", "papl", "puma"])
def test_a_gpu_trains_the_same_experiment_as_the_cpu(masking):
    options = {"masking": masking, "optimizer": "adamw"}
    runs = [mdm.train(TINY, overrides=options | {"trainer.accelerator": kind}) for kind in ("cpu", ACCELERATOR)]
    assert runs[1].results()["device"] != "cpu"
    assert_same_weights(runs[0].path, runs[1].path, tolerance=1e-3)
