"""The masking and the decoder `deduce`."""

import shutil
from pathlib import Path

import pytest
import torch
from processes import Job
from scripting import decode
from tiny import ROOT, TINY, assert_same_weights, batch_of, batches_of, noise_for, parts_for, tiny_config

import mdm
from mdm.decoding.deduce import Deduce
from mdm.denoiser import candidates, deduction, neighbours
from mdm.denoiser.calling import Predictor
from mdm.masking.base import TrainingStep
from mdm.training.module import masked_loss

SMALL_SUDOKU = {
    "task": {"name": "sudoku", "size": 4},
    "denoiser": {"name": "candidates", "layers": 1, "loops": 3, "width": 16},
    "masking": "deduce",
    "data.stratum_size": 0,
}


def rising(inputs):
    """Right answers rise. It likes every candidate, except where a position shows a token too low for its left one."""
    tokens, is_shown = inputs.tokens, inputs.tokens < inputs.candidates.shape[-1]
    clashes = is_shown & is_shown.roll(1, 1) & (tokens <= tokens.roll(1, 1)) & (torch.arange(tokens.shape[1]) > 0)
    return torch.where(clashes, -9.0, 9.0)[..., None].expand_as(inputs.candidates)


def test_it_starts_again_at_each_dead_end_until_the_model_believes_a_full_answer():
    decoded = decode(rising, Deduce(), batch_of([[0] * 4] * 6, vocabulary=4), noise_for(6))
    assert decoded.tokens.tolist() == [[0, 1, 2, 3]] * 6
    assert not decoded.out_of_budget.any()
    assert decoded.passes.max() > 256  # so several chains ran side by side
    for row in range(6):
        alone = decode(rising, Deduce(), batch_of([[0] * 4], vocabulary=4), mdm.Noise(noise_for(6).keys[row : row + 1]))
        assert alone.passes == decoded.passes[row]


@pytest.mark.parametrize("budget", [1, 131, 700])
def test_every_chains_passes_count_and_a_spent_budget_leaves_a_full_answer(budget):
    rows = []

    def predict(inputs):
        rows.append(len(inputs.tokens))
        return rising(inputs)

    decoded = decode(predict, Deduce(budget=budget), batch_of([[0] * 4], vocabulary=3), noise_for(1))  # none is right
    assert decoded.passes.item() == sum(rows) == budget
    assert decoded.out_of_budget.item()
    assert decoded.tokens.max() < 3


def test_a_candidate_is_struck_out_by_its_share_of_the_likeliest():
    logits = deduction.among(torch.tensor([[[True, True, True, False]]]), torch.tensor([[[0.5, 0.02, 0.004, 9]]]).log())
    assert deduction.struck(logits, 0.02).tolist() == [[[True, True, False, False]]]


def test_training_scores_sound_states_only_and_comes_back_from_dead_ends():
    setup, data = parts_for(SMALL_SUDOKU | {"masking": {"name": "deduce", "leave": 0}})
    states = []
    for batch, _ in zip(batches_of(data), range(60), strict=False):
        step = TrainingStep(torch.tensor(0.0), batch.noise, Predictor(setup.denoiser, slice(None)))
        states.append(masked_loss(setup.masking, batch.fresh, step)[1])
    assert states[0].inputs.candidates[states[0].batch.maskable].all()  # nothing of the answer is shown at first
    for state in states:
        holds_answer = state.inputs.candidates.gather(-1, state.batch.tokens[..., None]).all(dim=1)[:, 0]
        assert torch.equal(state.is_dead, ~holds_answer)
        assert not state.loss_positions[state.is_dead].any()
    dead = torch.stack([state.is_dead for state in states])
    assert (dead[:-1] & ~dead[1:]).any()
    assert not torch.equal(states[0].batch.tokens, states[-1].batch.tokens)


def test_skipping_the_struck_candidates_changes_neither_logits_nor_gradients(monkeypatch):
    setup, data = parts_for(SMALL_SUDOKU)
    batch = next(batches_of(data)).fresh
    alive = deduction.candidates_of(batch.tokens, 9) | (noise_for(8).uniform("alive", 16 * 9).view(8, 16, 9) < 0.3)
    found = []
    for kind in (neighbours.LivingCandidates, neighbours.AllCandidates):
        monkeypatch.setattr(candidates, "LivingCandidates", kind)
        logits = setup.denoiser(deduction.showing(batch.inputs(batch.maskable), alive), slice(None))[alive]
        found.append((logits, torch.autograd.grad(logits.square().mean(), list(setup.denoiser.parameters()))))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


def test_it_learns_small_sudokus():
    keys = {"trainer": {"max_steps": 200, "val_check_interval": 200}, "data.test_size": 50, "optimizer.ema_decay": 0}
    evaluation = {"decoders": ["deduce:budget=64"], "validation_decoders": ["deduce:budget=4"], "batch_size": 64}
    keys["denoiser"] = {"name": "looped", "layers": 1, "loops": 3, "width": 32, "mixing": "means"}
    run = mdm.train(TINY, overrides=SMALL_SUDOKU | keys | {"evaluation": evaluation, "optimizer.lr": 0.01})
    assert run.results()["rows"][0]["solved"] >= 0.9


@pytest.mark.parametrize("denoiser", ["looped", "transformer"])
def test_a_plug_in_task_is_searched_diagnosed_and_reported(denoiser):
    keys = {
        "task": "colouring",
        "layout": "sequence",
        "denoiser": {"name": denoiser, "layers": 1, "width": 16},
        "masking": "deduce",
    }
    keys |= {"trainer.max_steps": 4, "evaluation": {"decoders": ["deduce:budget=20"], "report": True}}
    run = mdm.train(TINY, overrides=keys, plugins=[ROOT / "examples/graph_colouring.py"])
    assert run.results()["roles"] == {"deduce:budget=20": "solver_free"}
    assert run.results()["diagnosis"]


def test_a_search_resumes_exactly_and_is_the_same_on_two_processes():
    flags = (
        "--task sudoku --task.size 4 --denoiser candidates --masking deduce --optimizer.name adamw --skip-evaluation"
    )
    words = [
        "train",
        "--config",
        tiny_config(),
        *flags.split(),
        "--trainer.snapshot_interval",
        10,
        "--data.stratum_size=0",
    ]
    Job(*words, "--out", "one").succeed()
    Job(*words, "--out", "two", ranks=2).succeed()
    assert_same_weights("one", "two", tolerance=1e-4)
    shutil.copytree("one", "resumed")
    Path("resumed/checkpoints/step-10.ckpt").replace("resumed/checkpoints/last.ckpt")
    Job(*words, "--out", "resumed", "--resume").succeed()
    assert_same_weights("one", "resumed")


@pytest.mark.parametrize("denoiser", ["candidates", "looped"])
def test_under_other_decoders_a_searching_model_has_every_candidate_and_no_carry(denoiser):
    keys = SMALL_SUDOKU | {"denoiser": {"name": denoiser, "width": 16}, "trainer.max_steps": 2}
    run = mdm.train(TINY, overrides=keys, skip_evaluation=True)
    batch = next(batches_of(parts_for(keys)[1])).fresh
    inputs = batch.inputs(batch.maskable)
    searched = run.denoiser(deduction.showing(inputs, deduction.candidates_of(inputs.tokens, 9)), slice(None))
    first, carry = run.denoiser.advance(inputs, None)
    torch.testing.assert_close([first, run.denoiser.advance(inputs, carry)[0]], [searched, searched])


def test_it_solves_latin_squares_that_have_many_answers():
    keys = {
        "trainer.max_steps": 300,
        "data": {"batch_size": 16, "train_size": 1000, "validation_size": 0, "test_size": 4},
    }
    keys |= {"data.stratum_size": 20, "evaluation": {"decoders": ["deduce:budget=256"], "report": False}}
    run = mdm.train(ROOT / "examples/latin_square.yaml", overrides=keys, plugins=[ROOT / "examples/latin_square.py"])
    hardest = run.results()["rows"][-1]
    assert (hardest["solved"] >= 0.9, hardest["exact_match"] < 0.5) == (True, True)
