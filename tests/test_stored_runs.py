"""What is on disk: old runs open, damaged or newer ones are refused, and none of them runs code."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest
import torch
from tiny import ROOT, assert_same_predictions, assert_same_weights, checkpoint_of, metrics_of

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
    assert_same_predictions("again", run / "eval")


def test_a_run_of_format_1_resumes_to_where_it_ended_then(run):
    shutil.copy(run / "checkpoints/step-12.ckpt", run / "checkpoints/last.ckpt")
    mdm.train(out=run, resume=True, skip_evaluation=True)
    assert_same_weights(run, FORMAT_1, tolerance=1e-4)


def test_newer_formats_are_refused(cli, run):
    results = run / "eval/results.json"
    results.write_text(json.dumps(json.loads(results.read_text()) | {"format": 2}))
    with pytest.raises(mdm.UserError, match=r"results\.json has format 2"):
        mdm.load_run(run).results()
    torch.save({"mdm": {"format": 4}}, run / "checkpoints/best.ckpt")
    assert "best.ckpt has format 4, and this version of mdm reads up to 3" in cli("evaluate", run)[2]
    (run / "config.yaml").write_text("format: 4\nsomething: new")
    assert "config.yaml has format 4" in cli("evaluate", run, "--checkpoint", "last")[2]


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


@pytest.mark.parametrize("place", [0.1, 0.5, 0.9])
def test_a_checkpoint_with_zeroed_bytes_is_refused_and_the_good_ones_are_named(cli, run, place):
    for name in ("best", "step-12"):
        content = bytearray((run / f"checkpoints/{name}.ckpt").read_bytes())
        start = int(place * len(content))
        content[start : start + 512] = bytes(512)
        (run / f"checkpoints/{name}.ckpt").write_bytes(content)
    status, _, err = cli("evaluate", run)
    assert status == 2
    assert "best.ckpt cannot be loaded: it is cut off or damaged. Still good: last.ckpt, step-24.ckpt." in err


@pytest.mark.parametrize("room", [2**10, 2**14, 2**16])  # less than the predictions, the results, the page
def test_an_evaluation_that_cannot_be_written_leaves_the_last_one_whole(cli, run, room):
    (run / "eval/notes.txt").write_text("mine")
    (run / "eval/report.html").write_text("the old report")
    before = {path: path.read_bytes() for path in (run / "eval").rglob("*")}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    command = ("evaluate", run, "--decoders", "random", "confidence", "--evaluation.report", "true")
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        status, _, err = cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, "Cannot write run/eval/" in err, ".partial" in err) == (1, True, False)
    assert before == {path: path.read_bytes() for path in (run / "eval").rglob("*")}
    assert cli(*command)[0] == 0
    assert [path.name for path, old in before.items() if path.read_bytes() == old] == ["notes.txt"]


def test_metrics_that_a_spreadsheet_has_saved_again_resume_and_damaged_ones_are_named(cli, run):
    shutil.copy(run / "checkpoints/step-12.ckpt", run / "checkpoints/last.ckpt")
    text = (run / "metrics.csv").read_text()
    (run / "metrics.csv").write_text(text.replace("\n4,", "\nfour,"))
    status, _, err = cli("train", "--resume", "--out", run)
    assert (status, "metrics.csv is damaged" in err) == (2, True)
    (run / "metrics.csv").write_text(text.replace(",", ";").replace(".", ",").strip(), "utf-16", newline="\r\n")
    assert cli("train", "--resume", "--out", run)[0] == 0
    ours, theirs = ([float(row["train/loss"]) for row in metrics_of(folder)] for folder in (run, FORMAT_1))
    assert ours == pytest.approx(theirs, abs=1e-4)
