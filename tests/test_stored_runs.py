"""What is on disk: old runs open, damaged or newer ones are refused, and none of them runs code."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from tiny import ROOT, assert_same_weights, checkpoint_of

import mdm

# Written by the first version of the formats. Never regenerate it: add a folder for each later format.
FORMAT_1 = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def run():
    return Path(shutil.copytree(FORMAT_1, "run"))


def test_a_run_of_format_1_gives_the_results_that_it_gave_then(run):
    stored = mdm.load_run(run).results()
    again = mdm.evaluate(run, out="again", overrides={"trainer.accelerator": "cpu"})
    assert (again["rows"], again["test_set"]) == (stored["rows"], stored["test_set"])
    assert Path("again/predictions.jsonl").read_text() == (run / "eval/predictions.jsonl").read_text()


def test_a_run_of_format_1_resumes_to_where_it_ended_then(run):
    shutil.copy(run / "checkpoints/step-12.ckpt", run / "checkpoints/last.ckpt")
    mdm.train(out=run, resume=True, skip_evaluation=True)
    assert_same_weights(run, FORMAT_1, tolerance=1e-4)


def test_newer_formats_are_refused(cli, run):
    results = run / "eval/results.json"
    results.write_text(json.dumps(json.loads(results.read_text()) | {"format": 2}))
    with pytest.raises(mdm.UserError, match=r"results\.json has format 2"):
        mdm.load_run(run).results()
    torch.save({"mdm": {"format": 3}}, run / "checkpoints/best.ckpt")
    assert "best.ckpt has format 3, and this version of mdm reads up to 2" in cli("evaluate", run)[2]
    (run / "config.yaml").write_text("format: 2\nsomething: new")
    assert "config.yaml has format 2" in cli("evaluate", run)[2]


def test_a_truncated_checkpoint_is_named_and_the_other_still_loads(cli, run):
    last = run / "checkpoints/last.ckpt"
    last.write_bytes(last.read_bytes()[:5000])
    for command in (["train", "--resume", "--out", run], ["evaluate", run, "--checkpoint", "last"]):
        status, _, err = cli(*command)
        assert status == 2
        assert "last.ckpt cannot be loaded" in err
        assert "best.ckpt" in err
    assert mdm.load_run(run).step == checkpoint_of(run, "best")["step"]


def test_resuming_without_the_last_checkpoint_does_not_start_again_over_the_run(cli, run):
    (run / "checkpoints/last.ckpt").unlink()
    status, _, err = cli("train", "--resume", "--out", run)
    assert status == 2
    assert "Copy best.ckpt" in err
    assert (run / "metrics.csv").read_text() == (FORMAT_1 / "metrics.csv").read_text()


def test_another_runs_checkpoint_is_not_scored_under_this_runs_name(cli, run, tiny_run):
    assert "belongs to another run" in cli("evaluate", run, "--checkpoint", tiny_run / "checkpoints/last.ckpt")[2]


def test_a_checkpoint_that_holds_code_is_refused_unrun(cli, run):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save(checkpoint_of(run) | {"step": MakesAFolder()}, run / "checkpoints/best.ckpt")
    assert cli("evaluate", run)[0] == 2
    assert not Path("made").exists()
