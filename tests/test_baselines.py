"""The autoregressive baseline, the measures from samples, larger problems, and going on from a run."""

import json
import shutil
from itertools import combinations, permutations, product
from pathlib import Path
from statistics import fmean

import pytest
import torch
from safetensors.torch import load_file
from scripting import decode
from texts import pairs, write
from tiny import (
    SMALL_TASKS,
    TINY,
    assert_same_weights,
    batches_of,
    checkpoint_of,
    metrics_of,
    noise_for,
    parts_for,
    text_of_page,
)

import mdm
from mdm.config import registry
from mdm.config.resolve import resolve
from mdm.decoding.left_to_right import LeftToRight
from mdm.evaluation.evaluator import Attempt
from mdm.evaluation.sampling import majority_is_right, negative_elbos, pass_at
from mdm.run.starting import build_experiment

FEW = {"test_size": 3, "validation_size": 1, "stratum_size": 0, "train_size": 20}


def test_the_baseline_has_the_same_size_and_the_same_first_weights():
    ours, theirs = (
        build_experiment(resolve(["paper/addition", *more], {"layout": "paper"})).denoiser
        for more in ([], ["autoregressive"])
    )
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("task", "layout"), [("listops", "sequence"), ("sudoku", "relative"), ("countdown", "sequence")]
)
def test_a_causal_model_sees_only_the_past_and_its_cache_changes_nothing(task, layout):
    parts = {"denoiser": "causal", "masking": "next_token", "denoiser.layers": 2, "data.train_size": 20}
    setup, data = parts_for({"task": task, "layout": layout, "evaluation.settle": False} | parts)
    denoiser, batch = setup.denoiser.eval(), next(batches_of(data)).fresh
    for weight in denoiser.hidden_matrices():
        torch.nn.init.normal_(weight, std=0.3)
    inputs = batch.inputs(~batch.maskable & batch.maskable)
    changed = inputs._replace(tokens=inputs.tokens.index_fill(1, torch.arange(5, inputs.tokens.shape[1]), 1))
    first, second = (denoiser(each, slice(None)) for each in (inputs, changed))
    torch.testing.assert_close(first[:, :6], second[:, :6])
    assert not torch.allclose(first[:, 6:], second[:, 6:])

    widths = []
    denoiser.blocks[0].register_forward_hook(lambda _, __, hidden: widths.append(hidden.shape[1]))
    cached = decode(denoiser, LeftToRight(), batch, noise_for(8)).tokens
    assert task == "sudoku" or set(widths[1:]) == {1}  # Sudoku's clues stand between its blanks
    assert torch.equal(cached, decode(lambda x: denoiser(x, slice(None)), LeftToRight(), batch, noise_for(8)).tokens)


def test_a_study_from_python_compares_the_baseline_on_a_users_file():
    study = {
        "tasks": {"words": {"config": "text", "data.train_file": write("pairs.csv", ["prompt", "answer"], pairs())}},
        "arms": {"diffusion": {}, "baseline": {"config": "autoregressive"}},
        "overrides": {"trainer.max_steps": 3, "evaluation": {"samples": 2, "elbo": True, "report": False}},
    }
    page = text_of_page(mdm.run_study(study, seeds=[0], out="study"))
    parts = ("diffusion (set apart) confidence", "baseline (set apart) left_to_right", "pass@2", "negative ELBO")
    assert [part for part in parts if part not in page] == []
    baseline = mdm.load_run("study/runs/words/baseline/seed0")
    assert baseline.solve("abc") == baseline.solve("abc", decoder="left_to_right")
    assert mdm.run_audit(baseline, limit=3, calibration=2, noise_problems=0)["problems"]["size"] == 3
    assert "Audit of text" in mdm.write_report(baseline, "one.html").read_text()


def test_pass_at_k_is_the_share_of_subsets_with_a_right_answer():
    for right, k in product(range(7), range(1, 7)):
        assert pass_at(k, 6, right) == pytest.approx(fmean(min(subset) < right for subset in combinations(range(6), k)))


def test_the_majority_vote_splits_a_tie():
    votes = ("aab", "abb", "ab", "abcc")
    task = registry.build("task", "text", {})
    shares = [majority_is_right(task, [Attempt(0, a, a == "a", False, 0, 0, 0, False) for a in each]) for each in votes]
    assert shares == [1, 0, 0.5, 0]


def test_samples_are_seeded_and_their_measures_follow_from_the_model(monkeypatch):
    """Each of two digits is right with probability 1/2, so a sample is with 1/4."""
    tiny = {"task.digits": 1, "trainer.max_steps": 1, "data": FEW}
    run = mdm.train(TINY, overrides=tiny, skip_evaluation=True)
    coin = lambda self, inputs, window: torch.tensor([0.0, 0, *[-99] * 8]).expand(len(inputs.tokens), 2, 10)  # noqa: E731
    monkeypatch.setattr(type(run.denoiser), "forward", coin)
    measures = {"evaluation": {"samples": 300, "elbo": True, "diagnose": False}}
    first, again = (
        mdm.evaluate(run, data=[("0+1", "1"), ("5+5", "10")], decoders=["random"], overrides=measures) for _ in "12"
    )
    row = first["rows"][0]
    assert first["rows"] == again["rows"]
    assert [row["pass_at"][k] for k in ("1", "2", "300")] == pytest.approx([1 / 4, 7 / 16, 1], abs=0.06)
    assert first["elbo"] == {
        "value": pytest.approx(0.6931, abs=1e-3),
        "standard_error": pytest.approx(0, abs=1e-6),
        "n": 2,
        "exact": False,
    }


def test_the_elbo_is_the_mean_log_likelihood_over_all_orders():
    setup, data = parts_for({"task.digits": 2, "layout": "sequence"})
    for weight in setup.denoiser.parameters():
        torch.nn.init.normal_(weight, std=0.7, generator=torch.Generator().manual_seed(weight.numel()))
    one = next(batches_of(data)).fresh.select(slice(1))
    slots = one.maskable[0].nonzero()[:, 0].tolist()

    def nats(order):
        for done, slot in enumerate(order):
            masked = torch.zeros_like(one.maskable).index_fill(1, torch.tensor(order[done:]), True)
            yield (
                -setup.denoiser(one.inputs(masked), slice(None))[0, slot].log_softmax(-1)[one.tokens[0, slot]].item()
            )

    by_order = [sum(nats(order)) for order in permutations(slots)]
    estimates = negative_elbos(setup.denoiser, one.select(torch.zeros(3600).long()), noise_for(3600))
    error = estimates.std().item() / 60
    assert estimates.mean().item() == pytest.approx(fmean(by_order), abs=3 * error)
    assert max(by_order) - min(by_order) > 12 * error  # so any one order would not have done


LARGER = {
    "addition": {"digits": 9},
    "countdown": {"max_number": 30},
    "listops": {"max_depth": 5, "max_operators": 30},
    "maze": {"size": 5},
    "program": {"lines": 12},
    "sudoku": {"size": 9},
}


@pytest.mark.parametrize("layout", ["inplace", "relative"])
@pytest.mark.parametrize("task", SMALL_TASKS)
def test_a_model_is_tested_on_larger_problems_once_the_option_is_raised(cli, task, layout):
    small = {"name": task, **SMALL_TASKS[task], **({"size": 4} if task == "sudoku" else {})}
    small |= {"max_operators": 3} if task == "listops" else {}
    overrides = {"task": small, "layout": layout, "trainer.max_steps": 1, "data": FEW}
    run = mdm.train(TINY, overrides=overrides, skip_evaluation=True).path
    flags = [word for key, value in (SMALL_TASKS[task] | LARGER[task]).items() for word in (f"--task.{key}", value)]
    Path("large.jsonl").write_text(cli("generate", task, "--count", 6, *flags)[1])
    evaluate = [
        "evaluate",
        run,
        "--data",
        "large.jsonl",
        "--decoders",
        "confidence:per_pass=99",
        "--evaluation.diagnose",
        "false",
    ]
    status, _, err = cli(*evaluate)
    assert (status, any(f"--task.{key}" in err for key in LARGER[task])) == (2, True)
    assert cli(*evaluate, *flags)[0] == 0


def test_learned_positions_cannot_grow_and_the_message_says_what_can(cli):
    run = mdm.train(TINY, overrides={"layout": "sequence", "trainer.max_steps": 1}, skip_evaluation=True)
    assert "train with --layout relative" in cli("evaluate", run.path, "--task.digits", 9)[2]


def test_init_from_starts_at_the_evaluated_weights_and_then_stands_alone(cli, tiny_run):
    shutil.copytree(tiny_run, "source")
    assert cli("train", "--init-from", "source", "--out", "run", "--masking", "puma", "--skip-training")[0] == 0
    begun = mdm.load_run("run").denoiser.state_dict()
    torch.testing.assert_close(begun, checkpoint_of("source", "best")["ema"], rtol=0, atol=0)
    whole = mdm.train(init_from="source", overrides={"masking": "puma"}, skip_evaluation=True)
    shutil.rmtree("source")
    assert_same_weights(mdm.train(out="run", resume=True).path, whole.path)


def test_init_from_keeps_the_vocabulary_and_names_what_does_not_fit(cli, tiny_run):
    quick = {"trainer.max_steps": 1, "data.validation_size": 0}
    first = mdm.train("text", rows=pairs(), overrides=quick, skip_evaluation=True)
    second = mdm.train("text", rows=pairs(letters="bc"), overrides=quick, init_from=first, skip_evaluation=True)
    assert second.task.symbols == list("abcd")
    status, _, err = cli("train", "--init-from", tiny_run, "--denoiser.width", 32)
    assert (status, "is [11, 16] there, and [11, 32] here" in err) == (2, True)


def test_extend_trains_a_finished_run_further(cli, tiny_run):
    shutil.copytree(tiny_run, "run")
    assert cli("train", "--resume", "--out", "run", "--extend", "1e1")[0] == 0
    assert [int(row["step"]) for row in metrics_of("run")] == list(range(2, 35, 2))
    assert metrics_of("run")[:12] == metrics_of(tiny_run)
    assert (mdm.load_run("run").results()["training"]["steps"], float(metrics_of("run")[12]["train/lr"]) > 0) == (
        34,
        True,
    )
    shutil.copy(tiny_run / "checkpoints/last.ckpt", "run/checkpoints/last.ckpt")
    assert "has done 24 of its 34 steps" in cli("train", "--resume", "--out", "run", "--extend", 10)[2]
    assert "goes with --resume" in cli("train", "--config", "addition", "--extend", 10)[2]


def test_an_export_holds_the_weights_alone_and_scores_the_same(cli, tiny_run):
    assert cli("export", tiny_run, "--out", "model")[0] == 0
    torch.testing.assert_close(
        load_file("model/model.safetensors"), checkpoint_of(tiny_run, "best")["ema"], rtol=0, atol=0
    )
    ours, theirs = mdm.evaluate("model"), mdm.load_run(tiny_run).results()
    assert all(ours[key] == theirs[key] for key in ("rows", "test_set", "step", "weights"))
    assert "never overwritten" in cli("export", tiny_run, "--out", "model")[2]
    assert "is an export" in cli("train", "--resume", "--out", "model")[2]
    content = Path("model/model.safetensors").read_bytes()
    Path("model/model.safetensors").write_bytes(content[:-512] + bytes(512))
    assert "cut off or damaged" in cli("evaluate", "model")[2]


def test_solve_takes_a_list_and_a_seed(tiny_run):
    run, sums, sampled = mdm.load_run(tiny_run), [f"{n}+{3 * n}" for n in range(9)], "confidence:temperature=1"
    assert run.solve(sums) == [run.solve(text) for text in sums]
    first, again, other = (run.solve(sums, decoder=sampled, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert run.solve([]) == []


def test_without_validation_every_row_trains():
    Path("sums.txt").write_text("\n".join(f"{number}+1" for number in range(100)))
    run = mdm.train(TINY, overrides={"data.train_file": "sums.txt", "data.validation_size": 0})
    results = json.loads((run.path / "eval/results.json").read_text())
    assert (results["training_set"]["size"], results["step"], results["test_set"]["source"]) == (100, 24, "generated")
    assert not any(name.startswith("val/") for name in metrics_of(run.path)[0])
