"""What the first release (commit 1b38506) wrote and ran: its runs open, score the same and resume.

Nothing in the fixtures may be regenerated or edited. They are the promise that the project keeps.
"""

import json
import shutil
from pathlib import Path

import pytest
from tiny import ROOT, TINY, assert_same_weights, checkpoint_of, metrics_of

import mdm
from mdm.report.comparison import comparisons
from mdm.report.sources import read_sources

RELEASE = ROOT / "tests/fixtures/release-1"
PLUGINS = [RELEASE / "plugins.py"]
CURVES = json.loads((RELEASE / "loss_curves.json").read_text())


def copy_of(name):
    return Path(shutil.copytree(RELEASE / name, name))


def losses_of(run):
    return [float(row["train/loss"]) for row in metrics_of(run)]


@pytest.mark.parametrize("name", ["puma", "plugged"])
def test_a_released_run_scores_the_same(name):
    stored = mdm.load_run(RELEASE / name, plugins=PLUGINS).results()
    again = mdm.evaluate(copy_of(name), out="again", overrides={"trainer.accelerator": "cpu"})
    for row in stored["rows"]:
        if row["decoder"] == "pinned_stacked":  # the release counted one pass for a call with sixteen copies
            row["passes"] *= 16
    assert (again["rows"], again["test_set"]) == (stored["rows"], stored["test_set"])
    assert Path("again/predictions.jsonl").read_text() == (RELEASE / name / "eval/predictions.jsonl").read_text()
    for new, old in zip(again["diagnosis"], stored["diagnosis"], strict=True):
        assert new.pop("errors") == old.pop("errors")
        assert new == pytest.approx(old, abs=1e-4)


def test_a_killed_run_resumes_to_where_the_whole_run_ended():
    run = copy_of("unfinished")
    assert checkpoint_of(run)["step"] == 15
    results = mdm.train(out=run, resume=True).results()
    assert_same_weights(run, RELEASE / "puma", tolerance=1e-4)
    assert losses_of(run) == pytest.approx(losses_of(RELEASE / "puma"), abs=1e-4)
    whole = mdm.load_run(RELEASE / "puma").results()
    assert (results["step"], results["training"]["passes"]) == (whole["step"], 24)
    assert results["training"]["coverage"] == pytest.approx(whole["training"]["coverage"])


def test_a_run_of_released_plugins_resumes():
    run = copy_of("plugged")
    shutil.copy(run / "checkpoints/step-12.ckpt", run / "checkpoints/last.ckpt")
    mdm.train(out=run, resume=True, skip_evaluation=True, plugins=PLUGINS)
    assert_same_weights(run, RELEASE / "plugged", tolerance=1e-4)


def test_released_results_and_audits_make_a_report(cli):
    status, out, _ = cli("report", RELEASE / "puma", RELEASE / "plugged")
    assert status == 0
    assert "With confidence decoding" in Path("report.html").read_text().replace("with", "With")
    assert "Audit of tiny, puma, seed 0" in out


@pytest.mark.parametrize("name", CURVES)
def test_training_follows_the_released_loss_curve(name):
    run = mdm.train(TINY, overrides=CURVES[name]["overrides"], skip_evaluation=True, plugins=PLUGINS)
    assert losses_of(run.path) == pytest.approx(CURVES[name]["losses"], abs=1e-4)


def test_a_new_seed_joins_the_arm_of_a_released_run():
    new = mdm.train(RELEASE / "puma/config.yaml", overrides={"seed": 1})
    (compared,) = comparisons(read_sources([RELEASE / "puma/eval", new.path]).entries)
    assert [entry.seed for entry in compared.arms["puma"]] == [0, 1]
