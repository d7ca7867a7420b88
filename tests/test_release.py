"""What the releases wrote opens, scores the same and resumes: 1b38506, 4e68721 and 1852611, in release-1 to 3.

Nothing in the fixtures may be regenerated or edited. They are the promise that the project keeps.
"""

import json
import pkgutil
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from processes import Job
from tiny import ROOT, TINY, assert_same_predictions, assert_same_weights, checkpoint_of, metrics_of, text_of_page

import mdm
from mdm.findings.comparison import comparisons
from mdm.findings.sources import read_sources

FIRST, SECOND, THIRD = (ROOT / f"tests/fixtures/release-{number}" for number in (1, 2, 3))
PLUGINS = [FIRST / "plugins.py", THIRD / "plugins.py"]
CURVES = {
    name: curve
    for each in (FIRST, SECOND, THIRD)
    for name, curve in json.loads((each / "loss_curves.json").read_text()).items()
}
ON_CPU = {"trainer.accelerator": "cpu"}


def copy_of(folder):
    return Path(shutil.copytree(folder, folder.name))


def losses_of(run):
    return [float(row["train/loss"]) for row in metrics_of(run)]


@pytest.mark.parametrize(
    "run",
    [FIRST / "puma", FIRST / "plugged", SECOND / "rollout", SECOND / "text", THIRD / "deduce", THIRD / "plugged"],
    ids=lambda run: run.name,
)
def test_a_released_run_scores_the_same(run):
    stored = mdm.load_run(run, plugins=PLUGINS).results()
    decoders = [label for label in stored["decoders"] if label != "pinned_stacked"]
    chosen = [label for label in decoders if label != "selective_reveal"]  # a setting adds that one
    again = mdm.evaluate(copy_of(run), out="again", decoders=chosen, overrides=ON_CPU)
    assert again["rows"] == [row for row in stored["rows"] if row["decoder"] in decoders]
    assert again["test_set"] == stored["test_set"]
    assert_same_predictions("again", run / "eval")
    for new, old in zip(
        again["diagnosis"], [row for row in stored["diagnosis"] if row["decoder"] in decoders], strict=True
    ):
        assert new.pop("errors") == old.pop("errors")
        if "remask" in old["decoder"]:  # the release counted each pass of a review as a step
            assert (new.pop("first_wrong_step") or 0) <= (old.pop("first_wrong_step") or 0)
        assert new == pytest.approx(old, abs=1e-4)


def test_a_decoder_that_asks_about_rows_of_its_own_is_told_to_say_whose_they_are():
    with pytest.raises(mdm.UserError, match="problems=indices"):
        mdm.load_run(FIRST / "plugged", plugins=PLUGINS).solve("abca", decoder="pinned_stacked")


def test_a_released_export_scores_as_its_run_did():
    again = mdm.evaluate(copy_of(SECOND / "export"), out="again", overrides=ON_CPU)
    assert again["rows"] == mdm.load_run(SECOND / "text").results()["rows"]
    assert_same_predictions("again", SECOND / "text/eval")


@pytest.mark.parametrize("whole", [FIRST / "puma", SECOND / "rollout"], ids=lambda run: run.name)
def test_a_killed_run_resumes_to_where_the_whole_run_ended(whole):
    run = copy_of(whole.with_name("unfinished"))
    assert checkpoint_of(run)["step"] == 15
    results = mdm.train(out=run, resume=True).results()
    assert_same_weights(run, whole, tolerance=1e-4)
    assert losses_of(run) == pytest.approx(losses_of(whole), abs=1e-4)
    stored = mdm.load_run(whole).results()
    assert (results["step"], results["training"]["passes"]) == (stored["step"], stored["training"]["passes"])
    assert results["training"]["coverage"] == pytest.approx(stored["training"]["coverage"])


@pytest.mark.parametrize(
    ("whole", "overrides"),
    [
        (FIRST / "plugged", {}),
        (SECOND / "text", {"data.train_file": SECOND / "pairs.csv"}),
        (THIRD / "deduce", {}),
        (THIRD / "plugged", {}),
    ],
    ids=["plug-ins", "a file that has moved", "deduce", "a plug-in with a hash"],
)
def test_a_released_run_resumes_from_a_snapshot(whole, overrides):
    run = copy_of(whole)
    shutil.copy(run / "checkpoints/step-12.ckpt", run / "checkpoints/last.ckpt")
    mdm.train(out=run, resume=True, skip_evaluation=True, plugins=PLUGINS, overrides=overrides)
    assert_same_weights(run, whole, tolerance=1e-4)


def test_a_released_lora_run_and_its_export_score_the_same_and_notice_another_base():
    moved = {"denoiser.model": copy_of(THIRD / "bert"), "task.tokens": "bert"}
    for name, overrides in (("lora", moved), ("export", {})):
        again = mdm.evaluate(copy_of(THIRD / name), out=f"{name} again", overrides=ON_CPU | overrides)
        assert again["rows"] == json.loads((THIRD / "lora/eval/results.json").read_text())["rows"]
        assert_same_predictions(f"{name} again", THIRD / "lora/eval")
    weights = safetensors.torch.load_file("bert/model.safetensors")
    safetensors.torch.save_file({name: 2 * each for name, each in weights.items()}, "bert/model.safetensors")
    with pytest.raises(mdm.UserError, match="not those that this run was made with"):
        mdm.load_run("lora", overrides=moved)


def test_a_released_run_notices_that_its_plugin_was_edited():
    Path("edited.py").write_text((THIRD / "plugins.py").read_text().replace("2 *", "3 *"))
    job = Job("evaluate", copy_of(THIRD / "plugged"), "--plugin", "edited.py")
    assert (job.wait(), "the content of denoiser pinned_scaled was" in job.output) == ([2], True)


def test_released_results_and_audits_make_a_report(cli):
    status, out, _ = cli("report", FIRST / "puma", FIRST / "plugged", SECOND / "rollout", SECOND / "text")
    assert status == 0
    assert "puma (set apart) confidence" in text_of_page("report.html")
    assert "/data/" not in text_of_page("report.html")
    assert "Audit of tiny, puma, seed 0" in out


@pytest.mark.parametrize("name", CURVES)
def test_training_follows_the_released_loss_curve(name):
    config = [TINY, {"trainer.fillers": "each"}]
    as_released = {"masking.per_problem": True} if name == "mgdm" else {}
    run = mdm.train(config, overrides=CURVES[name]["overrides"] | as_released, skip_evaluation=True, plugins=PLUGINS)
    # Under PUMA, mirrored cells of a maze tie, and each CPU's rounding picks another. "maze, uniform" is exact.
    tolerance = 1e-2 if name == "maze, inplace" else 1e-4
    assert losses_of(run.path) == pytest.approx(CURVES[name]["losses"], abs=tolerance)


def test_a_new_seed_joins_the_arm_of_a_released_run():
    new = mdm.train(FIRST / "puma/config.yaml", overrides={"seed": 1})
    (compared,) = comparisons(read_sources([FIRST / "puma/eval", new.path]).entries)
    assert [entry.seed for entry in compared.arms["puma"]] == [0, 1]


@pytest.mark.parametrize(
    "path",
    [
        *(f"masking.{each}" for each in ("uniform.Uniform", "papl.PAPL", "puma.PUMA", "oracle.OraclePrefix")),
        *(f"masking.{each}" for each in ("mgdm.MGDM", "rollout.Rollout", "deduce.Deduce", "next_token.NextToken")),
        *(f"decoding.{name}.{name.title()}" for name in ("confidence", "oracle", "random", "repair", "remask")),
        *(f"decoding.{each}" for each in ("left_to_right.LeftToRight", "checked.Checked", "revise.Revise")),
        *(f"decoding.published.{name}" for name in ("EntropyBound", "ReMDM", "P2", "EasyFirst")),
        *(f"denoiser.{name}.{name.title()}" for name in ("transformer", "looped", "candidates", "causal")),
        *("decoding.deduce.Deduce", "denoiser.pretrained.Pretrained"),
    ],
)
def test_a_part_keeps_the_import_path_that_the_release_documents(path):
    assert isinstance(pkgutil.resolve_name(f"mdm.{path}"), type)
