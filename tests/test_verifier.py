"""Maskings that learn from a task's verifier, and the two published remedies that need more than one output or pass."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from mdm.tasks.addition import Addition
from processes import Job
from scripting import Function, decode
from texts import pretrained, save_bert
from tiny import (
    TINY,
    assert_same_weights,
    batch_of,
    batches_of,
    checkpoint_of,
    metrics_of,
    noise_for,
    parts_for,
    tiny_config,
)

import mdm
from mdm.config import registry
from mdm.denoiser.calling import Predictor
from mdm.training.module import masked_loss

LEARNERS = ["self_taught", "grpo"]
ONE_DIGIT = {"task.digits": 1, "data": {"disjoint": False, "stratum_size": 0}, "masking.group": 4}


class Lenient(Addition):
    """An untrained model gets half of its samples accepted, whatever the reference answer is."""

    def verify(self, problem, answer):
        return answer[-1:] in "02468"


@mdm.register("misleading")
@dataclass(kw_only=True)
class Misleading(Lenient):
    reference: str = "0"

    def generate(self, rng):
        return replace(super().generate(rng), answer=self.reference)


@pytest.mark.parametrize("masking", LEARNERS)
def test_the_reference_answer_does_not_reach_the_loss(masking):
    def trained(reference, masking):
        keys = {"task": {"name": "misleading", "reference": reference}, "masking": masking, "trainer.max_steps": 4}
        keys["data"] = {"stratum_size": 0, "validation_size": 0}
        return checkpoint_of(mdm.train(TINY, overrides=keys, skip_evaluation=True).path)["weights"]["norm.weight"]

    assert torch.equal(trained("12", masking), trained("9876", masking))
    assert not torch.equal(trained("12", masking), torch.ones(16))
    assert not torch.equal(trained("12", "uniform"), trained("9876", "uniform"))


@pytest.mark.parametrize("masking", LEARNERS)
def test_it_resumes_exactly_and_is_the_same_on_two_processes(masking):
    flags = f"--masking {masking} --task.digits 1 --data.disjoint false --data.stratum_size 0 --optimizer.name adamw"
    words = [
        "train",
        "--config",
        tiny_config(),
        *flags.split(),
        "--trainer.max_steps=8",
        "--trainer.snapshot_interval=3",
    ]
    Job(*words, "--out", "one", "--skip-evaluation").succeed()
    assert max(float(row["train/reward"] or 0) for row in metrics_of("one")) > 0
    Job(*words, "--out", "two", "--skip-evaluation", ranks=2).succeed()
    assert_same_weights("one", "two", tolerance=1e-4)
    shutil.copytree("one", "resumed")
    Path("resumed/checkpoints/step-3.ckpt").replace("resumed/checkpoints/last.ckpt")
    mdm.train(out="resumed", resume=True, skip_evaluation=True)
    assert_same_weights("one", "resumed")


def test_the_verifier_sees_the_prompt_that_the_model_saw_under_a_symmetry():
    rewards = []

    @mdm.register("checking")
    class Checking(registry.lookup("masking", "self_taught")):
        def prepare(self, fresh, step):
            swapped = replace(fresh, tokens=fresh.tokens.where(~fresh.maskable, (fresh.tokens + 1) % 4))
            rewards.append([step.practice.reward(each).mean().item() for each in (fresh, swapped)])
            return super().prepare(fresh, step)

    keys = {
        "task": {"name": "sudoku", "size": 4},
        "data": {"symmetries": True, "stratum_size": 0},
        "masking": "checking",
    }
    mdm.train(TINY, overrides=keys | {"trainer.max_steps": 3}, skip_evaluation=True)
    assert rewards == [[1, 0]] * 3


@pytest.mark.parametrize("masking", LEARNERS)
def test_the_reward_rises_and_a_ruinous_rate_hands_back_the_start(masking):
    keys = {"task.digits": 1, "data": {"disjoint": False, "stratum_size": 0, "batch_size": 32, "validation_size": 50}}
    keys |= {"trainer": {"max_steps": 150, "select_by": "step"}, "denoiser.width": 32}
    start = mdm.train(TINY, overrides=keys, skip_evaluation=True)
    tuned = mdm.train(init_from=start, overrides={"masking": masking, "trainer.max_steps": 40})
    rewards = [float(row["train/reward"]) for row in metrics_of(tuned.path) if row["train/reward"]]
    assert sum(rewards[-4:]) > sum(rewards[:4]) + 0.2
    assert tuned.results()["verifier_used"]

    ruinous = {"masking": masking, "optimizer": {"lr": 3, "muon_lr": 3}, "trainer.max_steps": 4}
    kept = mdm.train(init_from=start, overrides=ruinous, skip_evaluation=True)
    torch.testing.assert_close(kept.denoiser.state_dict(), start.denoiser.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("masking", LEARNERS)
def test_a_pretrained_model_learns_with_lora_from_a_files_final_answers(masking):
    save_bert("bert")
    rows = [(f"{a} {b} {c}", "a 1" if a < "c" else "b 2") for a in "abcd" for b in "0123456789" for c in "abcd"]
    keys = pretrained(lora_rank=2) | {"masking": masking, "task.answer_pattern": r"(\d)", "masking.group": 8}
    run = mdm.train("text", rows=rows, overrides=keys | {"data.batch_size": 8, "trainer.log_every_n_steps": 1})
    assert max(float(row["train/reward"] or 0) for row in metrics_of(run.path)) > 0
    assert any(each.any() for name, each in checkpoint_of(run.path)["weights"].items() if "lora_B" in name)


class Canned:
    """A practice with fixed samples, of which every other one is right."""

    def sample(self, batch, step, decoder, count):
        samples = batch.repeated(count)
        return replace(
            samples, tokens=torch.randint(10, samples.tokens.shape, generator=torch.Generator().manual_seed(0))
        )

    def reward(self, batch):
        return (torch.arange(len(batch)) % 3 == 0).float()


def test_grpo_has_the_clipped_objective_and_its_pull_to_the_reference():
    setup, data = parts_for({"masking": {"name": "grpo", "group": 4, "updates": 2, "beta": 0.5, "clip": 0.05}})
    draw, masking, first = next(batches_of(data)), setup.masking, setup.denoiser
    second = parts_for({"seed": 1})[0].denoiser
    torch.nn.init.normal_(second.head_table.own, std=0.1)

    def step_of(denoiser):
        predictors = (Predictor(each, draw.fresh.window) for each in (denoiser, first))
        return mdm.TrainingStep(torch.tensor(0.0), draw.noise, next(predictors), Canned(), next(predictors))

    assert masked_loss(masking, draw.fresh, step_of(first))[0].item() == pytest.approx(0, abs=1e-6)
    loss, state, _ = masked_loss(masking, draw.fresh, step_of(second))  # as if the update had led to those weights
    assert torch.equal(state.masked[0::2] ^ state.masked[1::2], state.batch.maskable[0::2])
    assert torch.equal(state.masked[0], state.masked[2])  # a group shares its masks

    def elbos(denoiser):
        log_probs = state.true_log_probs(denoiser(state.inputs, slice(None)))
        means = [
            own[masked].mean().item() if masked.any() else None
            for own, masked in zip(log_probs, state.masked, strict=True)
        ]
        pairs = ([mean for mean in means[i : i + 2] if mean is not None] for i in range(0, len(means), 2))
        return [sum(pair) / len(pair) for pair in pairs]

    rewards, terms, clipped = Canned().reward(range(32)).tolist(), [], 0
    for index, (new, old) in enumerate(zip(elbos(second), elbos(first), strict=True)):
        advantage, ratio = rewards[index] - sum(rewards[index // 4 * 4 :][:4]) / 4, math.exp(new - old)
        terms.append(-min(ratio * advantage, min(max(ratio, 0.95), 1.05) * advantage) + 0.25 * (new - old) ** 2)
        clipped += abs(ratio - 1) > 0.05
    assert 0 < clipped < 32
    assert loss.item() == pytest.approx(sum(terms) / 32, abs=1e-5)


# PRISM and Info-Gain


def test_prism_adds_a_head_to_a_stored_model_and_logs_its_second_loss(tiny_run):
    with pytest.raises(mdm.UserError, match="needs a model with a quality head"):
        mdm.load_run(tiny_run).solve("1+2", decoder="prism")
    run = mdm.train(init_from=tiny_run, overrides={"masking": "prism"}, skip_evaluation=True)
    losses = [float(row["train/quality"]) for row in metrics_of(run.path) if row["train/quality"]]
    assert losses[-1] < losses[0]
    assert run.decode("1+2", decoder="prism:remask=1").passes == 5


def test_prism_takes_back_the_token_of_lowest_quality():
    class Judging(Function):
        """It is surest of position 0, and right about it only once position 1 is known."""

        def outputs(self, inputs):
            knows = inputs.tokens[0, 1] == 1
            logits = torch.tensor([[0.0, 9 * knows, 8], [0, 5, 0], [0, 4, 0], [0, 3, 0], [0, 2, 0]])[None]
            return {"logits": logits, "quality": (inputs.tokens == 1).float()}

    batch = batch_of([[1] * 5])
    for remask, answer in ((0, [2, 1, 1, 1, 1]), (1, [1] * 5)):
        decoder = registry.build("decoder", "prism", {"remask": remask})
        assert decode(Judging(None), decoder, batch, noise_for(1)).tokens.tolist() == [answer]


def test_info_gain_commits_the_position_that_settles_the_others():
    def predict(inputs):
        """Position 0 is the surest, but only position 2 tells what the others are."""
        knows = (inputs.tokens[:, 2] != 3)[:, None, None]
        return torch.tensor([[0.0, 1.2, 0], [0, 0.1, 0], [0, 1, 0]]).where(~knows, torch.tensor([0.0, 0, 9]))

    batch = batch_of([[0] * 3])
    greedy, informed = (registry.build("decoder", "info_gain", {"candidates": count}) for count in (1, 64))
    assert decode(predict, greedy, batch, noise_for(1)).tokens.tolist() == [[1, 2, 1]]
    outcome = decode(predict, informed, batch, noise_for(1))
    assert (outcome.tokens.tolist(), outcome.passes.tolist()) == ([[2, 2, 1]], [1 + 3])


# What a plug-in needs, to be as short as those


def test_a_subclass_inherits_its_parents_options_and_a_layout_serves_a_built_in_task():
    @mdm.register("louder")
    class Louder(registry.lookup("denoiser", "transformer")):
        def __init__(self, specification, *, volume: float = 1.0, **options):
            super().__init__(specification, **options)
            self.volume = volume

    @mdm.register("backwards")
    class Backwards(mdm.SequenceLayout):
        def frame(self, prompt):
            frame = super().frame(prompt)
            return replace(frame, coordinates=frame.coordinates[::-1])

    keys = {"denoiser": {"name": "louder", "volume": 2, "layers": 3}, "layout": "backwards", "trainer.max_steps": 1}
    run = mdm.train(TINY, overrides=keys, skip_evaluation=True)
    assert (run.denoiser.volume, len(run.denoiser.blocks), run.config["layout"]) == (2, 3, "backwards")
    decoder = run.as_experiment().methods.one("repair:base=info_gain,candidates=2").decoder
    assert decoder.base.candidates == 2
