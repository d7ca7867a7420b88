import shutil
from copy import deepcopy
from itertools import product
from pathlib import Path
from statistics import fmean

import pytest
import torch
from tiny import SMALL_TASKS, TINY, assert_same_weights, checkpoint_of, layout_of, metrics_of

import mdm
from mdm.config.resolve import resolve
from mdm.config.settings import OptimizerSettings
from mdm.data.held_out import HeldOut
from mdm.data.sets import ProblemSets
from mdm.run.folder import RunFolder
from mdm.run.starting import build_experiment
from mdm.training.optimizer import Optimizer, rate_factor


def train(out, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return mdm.train(TINY, overrides=overrides, out=out, skip_evaluation=True).path


def test_a_tiny_model_really_learns_to_add():
    overrides = {"task.digits": 3, "trainer.max_steps": 600, "data.train_size": 8000, "data.test_size": 200}
    run = mdm.train("addition", overrides=overrides | {"data.stratum_size": 10, "data.batch_size": 64})
    assert run.results()["rows"][0]["solved"] >= 0.98
    assert run.solve("958+47", decoder="oracle") == "1005"


@pytest.mark.parametrize("layout", ["sequence", "inplace"])
@pytest.mark.parametrize("task", SMALL_TASKS)
def test_every_task_trains_evaluates_and_draws_in_both_layouts(cli, task, layout):
    overrides = {"task": {"name": task, **SMALL_TASKS[task]}, "layout": layout, "masking": "puma"}
    small = {"trainer.max_steps": 2, "data.test_size": 3, "data.validation_size": 1, "data.stratum_size": 0}
    run = mdm.train(TINY, overrides=overrides | small)
    assert [(row["decoder"], row["n"]) for row in run.results()["rows"]] == [
        ("confidence", 3),
        ("oracle", 3),
        ("random", 3),
    ]
    prompt = HeldOut.load(run.path / "data/test.json.gz").problems[0].prompt
    status, out, _ = cli("solve", run.path, prompt)
    assert status == 0
    assert "After pass" in out
    assert out.endswith(f"\n{run.solve(prompt)}\n")


def test_the_stored_config_alone_repeats_the_run(tiny_run):
    assert_same_weights(tiny_run, mdm.train(tiny_run / "config.yaml", skip_evaluation=True).path)
    with pytest.raises(AssertionError):
        assert_same_weights(tiny_run, train("other", seed=1))


def test_papl_with_alpha_zero_trains_exactly_as_uniform(tiny_run):
    assert_same_weights(tiny_run, train("papl", masking="papl", masking__alpha=0))


def test_validation_leaves_training_alone():
    options = {"masking": "puma", "denoiser__dropout": 0.2, "optimizer__ema_decay": 0}
    assert_same_weights(train("often", trainer__val_check_interval=5, **options), train("seldom", **options))


@pytest.mark.parametrize("masking", ["uniform", "puma"])
def test_accumulation_is_the_same_experiment(masking):
    options = {"masking": masking, "optimizer": "adamw"}
    whole, parts = train("whole", **options), train("parts", trainer__accumulate_grad_batches=4, **options)
    assert_same_weights(whole, parts, tolerance=1e-5)
    losses = [[float(row["train/loss"]) for row in metrics_of(run)] for run in (whole, parts)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)


def test_validation_tracks_the_average_and_the_hardest_stratum(tiny_run):
    validated = [row for row in metrics_of(tiny_run) if row["val/loss"]]
    assert [row["step"] for row in validated] == ["12", "24"]

    # Part-way through learning, so that the average, the raw weights and the two sets all score differently.
    overrides = {"task.digits": 3, "trainer.max_steps": 150, "optimizer.ema_decay": 0.98, "data.train_size": 2000}
    sizes = {"data.validation_size": 60, "data.stratum_size": 30, "data.strata": [0, 1]}
    run = mdm.train("addition", overrides=overrides | sizes, skip_evaluation=True).path
    settings, logged = RunFolder(run).settings(), metrics_of(run)[-1]
    held_out = ProblemSets.of(settings, layout_of(settings)).validation

    def shares(weights):
        model = mdm.load_run(run, checkpoint="last", weights=weights)
        for decoder, label in product(("confidence", "oracle"), ("natural", "1+")):
            sums = [p.prompt for p, own in zip(held_out.problems, held_out.labels, strict=True) if own == label]
            yield fmean(model.solve(text, decoder=decoder) == str(sum(map(int, text.split("+")))) for text in sums)

    names = [f"val/{part}/{decoder}" for decoder in ("confidence", "oracle") for part in ("natural", "hardest")]
    by_hand = list(shares("ema"))
    assert [float(logged[name]) for name in names] == pytest.approx(by_hand)
    assert by_hand[0] != by_hand[1]
    assert by_hand != list(shares("raw"))


def test_the_best_checkpoint_has_the_best_validation_loss():
    options = {"trainer__val_check_interval": 2, "optimizer__ema_decay": 0, "optimizer__schedule": "constant"}
    run = train("run", trainer__select_by="loss", optimizer__lr=0.2, **options)
    best = min(metrics_of(run), key=lambda row: float(row["val/loss"]))
    assert checkpoint_of(run, "best")["step"] == int(best["step"]) != 24


def test_the_ema_follows_its_formula_and_a_validated_checkpoint_keeps_both_weights():
    run = train("run", trainer__snapshot_interval=1)
    before, after = checkpoint_of(run, "step-11"), checkpoint_of(run, "step-12")  # validation is at step 12
    expected = {name: 0.8 * value + 0.2 * after["weights"][name] for name, value in before["ema"].items()}
    torch.testing.assert_close(after["ema"], expected)
    for weights, key in (("raw", "weights"), ("ema", "ema"), (None, "ema")):
        loaded = mdm.load_run(run, checkpoint="step-12", weights=weights)
        torch.testing.assert_close(loaded.denoiser.state_dict(), after[key], rtol=0, atol=0)
    shutil.copytree(run, "again")
    shutil.copy("again/checkpoints/step-12.ckpt", "again/checkpoints/last.ckpt")
    assert_same_weights(run, mdm.train(out="again", resume=True, skip_evaluation=True).path)


def test_bf16_trains_close_to_float32(tiny_run):
    run = train("run", trainer__precision="bf16")
    losses = [[float(row["train/loss"]) for row in metrics_of(folder)] for folder in (run, tiny_run)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], abs=0.02)


def test_clipping_bounds_the_gradient():
    run = train("run", optimizer="adamw", trainer__gradient_clip_val=0.01, trainer__max_steps=1)
    first_moments = [state["exp_avg"].flatten() for state in checkpoint_of(run)["optimizer"]["state"].values()]
    assert torch.cat(first_moments).norm().item() == pytest.approx(0.1 * 0.01, rel=1e-3)


def test_the_optimiser_agrees_with_torchs_muon_and_adamw():
    ours = build_experiment(resolve([TINY], {})).denoiser
    theirs, start = deepcopy(ours), deepcopy(ours)
    matrices = theirs.hidden_matrices()
    rest = [parameter for parameter in theirs.parameters() if parameter not in set(matrices)]
    optimisers = [
        Optimizer(ours, OptimizerSettings(lr=0.01, muon_lr=0.01), bf16=False),
        torch.optim.Muon(matrices, lr=0.01, weight_decay=0),
        torch.optim.AdamW(rest, lr=0.01, betas=(0.9, 0.99), weight_decay=0),
    ]
    torch.manual_seed(0)
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for mine, other, origin in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (mine - other).norm() < 0.05 * (other - origin).norm()  # torch's Muon rounds to bf16


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("linear", [0.1, 1, 1, 0.92, 0.1 + 0.9 / 55]),
        ("cosine", [0.1, 1, 1, 0.55, 0.1]),
        ("constant", [0.1, 1, 1, 1, 1]),
    ],
)
def test_schedules(schedule, factors):
    settings = OptimizerSettings(schedule=schedule, warmup_steps=10, lr=1, final_lr=0.1)
    assert [
        rate_factor(settings, torch.tensor(float(step)), 110).item() for step in (0, 9, 10, 60, 109)
    ] == pytest.approx(factors, abs=2e-3)


def test_compiled_and_uncompiled_runs_take_each_others_checkpoints(capsys):
    options = {"optimizer": "adamw", "trainer__snapshot_interval": 12}
    runs = {flag: train(f"compile-{flag}", trainer__compile=flag, **options) for flag in (True, False)}
    for flag, run in runs.items():
        copy = Path(shutil.copytree(run, f"switched-{flag}"))
        shutil.copy(copy / "checkpoints/step-12.ckpt", copy / "checkpoints/last.ckpt")
        mdm.train(out=copy, resume=True, overrides={"trainer.compile": not flag}, skip_evaluation=True)
        assert f"no longer exact: compile was {flag}" in capsys.readouterr().err
        assert_same_weights(copy, runs[False], tolerance=1e-4)
