import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from tiny import TINY, json_lines

import mdm
from mdm.cli import main

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Each training collects garbage, which is slow if it must walk through all the imported libraries."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """One thread, a cache of the tests' own, and clients of W&B and Hugging Face that never reach out."""
    torch.set_num_threads(1)
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("MDM_CACHE", str(home / "cache"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_DATASETS_CACHE", str(home / "datasets"))
        patch.setenv("HF_MODULES_CACHE", str(home / "modules"))
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("CACHE", "CONFIG", "DATA"):
            patch.setenv(f"WANDB_{name}_DIR", str(home / "wandb"))
        yield


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns its status, standard output and standard error."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, _isolated):
    """A finished run on 4-digit addition. Tests copy it before they change it."""
    return mdm.train(TINY, out=tmp_path_factory.mktemp("tiny") / "run").path


@pytest.fixture
def public():
    if "MDM_PUBLIC_DATA" not in os.environ:
        pytest.skip("MDM_PUBLIC_DATA is not set")
    return Path(os.environ["MDM_PUBLIC_DATA"])


@pytest.fixture
def distilbert():
    """A real pretrained model, if it is in Hugging Face's cache. `.ci/run` puts it there."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache("distilbert/distilbert-base-uncased", "model.safetensors"), str):
        pytest.skip("distilbert/distilbert-base-uncased has not been downloaded")
    return "distilbert/distilbert-base-uncased"


@pytest.fixture
def inspect(cli):
    """Runs `mdm inspect` on a file with this content, and returns its status, prompts and answers, and messages."""

    def run(task, content, *flags):
        Path("file").write_bytes(content if isinstance(content, bytes) else content.encode())
        status, out, err = cli("inspect", task, "file", *flags)
        return status, [(line["problem"], line["answer"]) for line in json_lines(out)], err

    return run


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes nearly all of a report's time."""
    monkeypatch.setattr("mdm.report.figure.Figure.images", (b"", b"", b""))
