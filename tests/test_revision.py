"""Decoders that check or revise, the published remedies, and the parts of a model that revises."""

import shutil
from itertools import islice
from math import log
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from processes import Job, die
from scripting import Function, decode, order_of, scripted
from test_diagnosis import Shortcut, trace_of
from test_masking import logits_for_token_zero, step_at
from tiny import SMALL_TASKS, TINY, assert_same_weights, batch_of, json_lines, noise_for
from torch.nn.functional import one_hot

import mdm
from mdm.config import registry
from mdm.data.splits import draw
from mdm.decoding.checked import Checked
from mdm.decoding.confidence import Confidence
from mdm.decoding.published import P2, EasyFirst, EntropyBound, ReMDM
from mdm.decoding.repair import Repair
from mdm.decoding.revise import Revise
from mdm.denoiser.base import flatten_carry, unflatten_carry
from mdm.denoiser.calling import Predictor
from mdm.denoiser.candidates import Candidates
from mdm.denoiser.looped import Looped
from mdm.masking.base import TrainingStep
from mdm.masking.mgdm import MGDM
from mdm.masking.rollout import Rollout
from mdm.problem.batch import encode

LOOPED = {"denoiser": {"name": "looped", "layers": 1, "heads": 2, "width": 16}}
SHORT_EPISODES = {"name": "rollout", "shortest": 2, "longest": 7}


def test_checked_keeps_an_answer_that_passes_and_otherwise_tries_the_next_order():
    layout = registry.build_layout("inplace", registry.build("task", "addition", {"digits": 3}))
    batch = encode(layout, [layout.task.solve(text) for text in ("111+222", "145+255")]).select(slice(None))
    predict = Shortcut(layout.specification)
    assert decode(predict, Confidence(), batch, noise_for(2)).tokens.tolist() == [[0, 3, 3, 3], [0, 3, 0, 0]]
    decoded = decode(predict, Checked(), batch, noise_for(2), detail="everything")
    assert decoded.tokens.tolist() == [[0, 3, 3, 3], [0, 4, 0, 0]]
    assert (decoded.passes.tolist(), decoded.out_of_budget.any()) == ([4 + 4, 2 * (4 + 4)], False)
    rejected, taken_back, winner = (decoded.trajectories[1][start : start + 4] for start in (0, 4, 8))
    assert (rejected[0][:3], {event.token for event in taken_back}) == ((0, 1, 3), {batch.mask_token})
    assert [event.position for event in winner] == [3, 2, 1, 0]
    assert len(decode(predict, Checked(), batch, noise_for(2), "standing").trajectories[1]) == 4


@pytest.mark.parametrize("orders", ["forward+backward", "backward+forward"])
def test_checked_takes_the_likeliest_answer_if_none_passes(orders):
    def predict(inputs):  # each position copies the other; alone, the first says 0 and the second 1
        other = inputs.tokens.flip(1)
        wanted = other.where(other != 3, torch.tensor([0, 1]))
        return one_hot(wanted, 3) * (1.0 + wanted[..., None])  # surer of ones, but never sure

    assert decode(predict, Checked(orders=orders), batch_of([[0, 0]]), noise_for(1)).tokens.tolist() == [[1, 1]]


def test_the_entropy_bound_commits_while_the_sum_less_the_largest_stays_under_gamma():
    logits = logits_for_token_zero([0.9, 0.999, 0.5, 0.99])[0]  # entropies 0.325, 0.008, 0.693, 0.056
    assert order_of(EntropyBound(gamma=0.05), logits, vocabulary=2) == [[1, 3], [0], [2]]
    assert order_of(EntropyBound(gamma=0.07), logits, vocabulary=2) == [[0, 1, 3], [2]]
    assert order_of(EntropyBound(gamma=0), logits, vocabulary=2) == [[1], [3], [0], [2]]


@pytest.mark.parametrize("eta", [0, 0.2, 1])
def test_remdm_keeps_the_marginals_of_the_forward_process_and_remasks_at_its_rate(eta):
    revealed, remasked = [], []

    class Watched(ReMDM):
        def move(self, state, predict):
            move = super().move(state, predict)
            revealed.append((~state.masked).float().mean().item())
            remasked.append((move.remask.sum() / (~state.masked).sum().clamp(min=1)).item())
            return move

    batch = batch_of([[0] * 10] * 2000)
    decoded = decode(scripted([[1, 0, 0]] * 10), Watched(steps=4, eta=eta), batch, noise_for(2000))
    assert revealed == pytest.approx([0, 0.25, 0.5, 0.75], abs=0.015)
    assert remasked == pytest.approx([0, min(eta, 0.5 / 0.25), min(eta, 0.25 / 0.5), 0], abs=0.02)
    assert (decoded.tokens.unique().tolist(), decoded.out_of_budget.any()) == ([0], False)


def shown_to(decoder, answers):
    """What each pass is shown, and the end, when the passes give these probabilities of token 0."""
    seen, script = [], iter(answers)

    def predict(inputs):
        seen.append(inputs.tokens[0].tolist())
        return logits_for_token_zero(next(script))

    return [decode(predict, decoder, batch_of([[0] * 3], vocabulary=2), noise_for(1)).tokens[0].tolist(), seen]


def test_p2_takes_back_a_written_token_where_the_fresh_guess_is_least_sure():
    sure_of_another = [[0.9, 0.6, 0.7], [0.05, 0.8, 0.7], [0.1, 0.9, 0.9]]  # the authors' code keeps it then
    assert shown_to(P2(), sure_of_another) == [[0, 0, 0], [[2, 2, 2], [0, 2, 2], [0, 0, 2]]]
    answers = [[0.9, 0.6, 0.7], [0.4, 0.8, 0.7], [0.1, 0.9, 0.9]]
    assert shown_to(P2(), answers) == [[1, 0, 0], [[2, 2, 2], [0, 2, 2], [2, 0, 0]]]
    assert shown_to(P2(eta=0), answers) == [[0, 0, 0], [[2, 2, 2], [0, 2, 2], [0, 0, 2]]]


def test_mgdms_decoder_overwrites_everything_and_masks_the_least_likely_share():
    answers = [[0.9, 0.6, 0.7], [0.05, 0.8, 0.7], [0.1, 0.3, 0.9]]
    assert shown_to(EasyFirst(steps=3, randomness=0), answers) == [[1, 1, 0], [[2, 2, 2], [0, 2, 2], [1, 0, 2]]]


def test_mgdms_loss_matches_a_worked_example():
    masking, rows = MGDM(levels=4), 4000
    state = masking.prepare(batch_of([[0, 0]] * rows), step_at(rows=rows))
    shares = [state.masked[state.level == level].float().mean().item() for level in range(4)]
    assert shares == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.03)
    losses = masking.loss(state, logits_for_token_zero([0.5, 0.8]).expand(rows, -1, -1))
    both_at_one = losses[(state.level == 1) & state.masked.all(dim=-1)][0]
    assert both_at_one == pytest.approx(3 * 0.25 * (0.5**2 * log(2) + 0.2**2 * -log(0.8)) / (2 * 5 / 8))
    first_at_one = losses[(state.level == 1) & state.masked[:, 0] & ~state.masked[:, 1]][0]
    assert first_at_one == pytest.approx(3 * 0.25 * 0.5**2 * log(2) / (2 * 5 / 8))  # 5/8 is masked in the mean


class Scripted(mdm.Denoiser):
    """Its carry counts the passes, and each pass gives the next probability of token 0."""

    def __init__(self, script):
        super().__init__(SimpleNamespace(endings=[], fillers=[]))
        self.script, self.hints = torch.tensor(script), []

    def forward(self, inputs, window):
        raise AssertionError("a pass without its carry")

    def advance(self, inputs, carry):
        made = torch.zeros_like(inputs.tokens) if carry is None else carry
        return torch.stack([self.script[made], 1 - self.script[made]], dim=-1).log(), made + 1

    def add_hint(self, carry, hint):
        self.hints.append(hint)
        return carry


def revised(script, **options):
    batch, decoder = batch_of([[0]], vocabulary=2), Revise(**{"feedback": "none", "patience": 2} | options)
    decoded = decode(Scripted(script), decoder, batch, noise_for(1), detail="everything")
    return [event.token for event in decoded.trajectories[0]], decoded.passes.item(), decoded.out_of_budget.item()


def test_revise_overwrites_stops_by_itself_restarts_and_keeps_its_best_guess():
    assert revised([0.95, 0.01, 0.01, 0.01, 0.99]) == ([0, 1], 4, False)
    assert revised([0.8, 0.8, 0.8, 0.8, 0.95]) == ([0], 5, False)  # standing still is not enough
    assert revised([0.6, 0.85, 0.3, 0.4], budget=4) == ([0, 1, 0], 4, True)
    assert revised([0.8, 0.3], budget=5, restart=2) == ([0, 1, 0, 1, 0], 5, True)


def test_a_decoders_hints_are_noise_whatever_the_answer_is():
    first, second = Scripted([0.6] * 3), Scripted([0.6] * 3)
    for token, denoiser in enumerate((first, second)):
        batch = batch_of([[token] * 500], vocabulary=2)
        decode(denoiser, Revise(feedback="hints", noise=0.3, budget=3), batch, noise_for(1))
    hints = torch.cat(first.hints).flatten(1)
    assert torch.equal(hints, torch.cat(second.hints).flatten(1))
    torch.testing.assert_close(hints.cov(), 0.09 * torch.eye(3), atol=0.012, rtol=0)


def test_the_diagnosis_needs_only_the_overwrites_that_stand():
    guesses = iter(torch.randint(3, (20, 2, 4), generator=torch.Generator().manual_seed(0)).repeat(2, 1, 1))
    every, standing = (
        decode(
            lambda _: one_hot(next(guesses), 3).float(),
            Revise(budget=20),
            batch_of([[0] * 4] * 2),
            noise_for(2),
            detail=kind,
        )
        for kind in ("everything", "standing")
    )
    for whole, short in zip(every.trajectories, standing.trajectories, strict=True):
        assert {event.position: event for event in whole} == {event.position: event for event in short}
        assert len(short) == 8 < len(whole)


def test_a_commit_is_premature_if_what_it_depends_on_is_overwritten_later():
    task, text = registry.build("task", "listops", {}), "[MAX 2 [MIN 3 4 ] ]"
    assert trace_of(task, text, [{0: "4"}, {1: "4"}, {0: "3"}]).examine(solved=False).first_wrong.premature
    assert not trace_of(task, text, [{0: "4", 1: "1"}, {0: "3"}, {1: "4"}]).examine(solved=False).first_wrong.premature


def episode(masking, denoiser, steps):
    """For each step, the problem that a row holds. The fresh problem of step s has the difficulty s."""
    for number in range(steps):
        fresh = batch_of([[0, 0]], maskable=[[0, 1]], vocabulary=2)
        fresh.difficulty.fill_(number)
        step = TrainingStep(torch.tensor(0.0), noise_for(1, number), Predictor(denoiser, slice(None)))
        (state, _), _ = masking.forward_passes(masking.prepare(fresh, step), step)
        assert state.loss_positions.tolist() == [[False, True]]
        yield int(state.batch.difficulty)


def test_a_row_keeps_its_problem_and_carry_until_its_episode_ends_or_it_is_solved():
    assert list(episode(Rollout(shortest=6, longest=6), Scripted([0.1] * 6), 7)) == [0, 0, 0, 3, 3, 3, 6]
    assert list(episode(Rollout(shortest=6, longest=6), Scripted([0.1, 0.9, 0.9, 0.9]), 5)) == [0, 0, 2, 2, 4]


def test_a_hint_rises_from_nothing_to_the_answer_over_an_episode():
    denoiser = Scripted([0.1] * 4)
    list(episode(Rollout(feedback="hints", shortest=4, longest=4, signal=2, noise=0), denoiser, 3))
    hints = torch.cat(denoiser.hints)
    assert hints[:, 1, 0].tolist() == pytest.approx([0, 0.7654, 1.4142, 1.8478, 0, 0.7654], abs=1e-4)
    assert not (hints[:, 0].any() or hints[..., 1].any())


def test_a_carry_of_any_shape_survives_a_checkpoint():
    carry = {"state": torch.ones(2), "cache": ((torch.zeros(2), torch.ones(2, 3)), {"a": torch.zeros(2, 1)})}
    for original in (carry, carry["state"], None):
        torch.testing.assert_close(unflatten_carry(flatten_carry(original, "carry"), "carry"), original)


@pytest.mark.parametrize("mixing", ["attention", "means"])
def test_a_looped_denoiser_takes_zeros_for_no_carry_and_ignores_padding(mixing):
    layout = registry.build_layout("inplace", registry.build("task", "listops", {}))
    problems = [layout.task.solve(text) for text in ("[MAX 2 3 ]", "[MAX 2 [MIN 3 4 ] 1 ]")]
    denoiser = Looped(layout.specification, mixing=mixing)
    both, short = (encode(layout, part).select(slice(None)) for part in (problems, problems[:1]))
    logits, carry = denoiser.advance(both.inputs(both.maskable), None)
    torch.testing.assert_close(logits[:1, :3], denoiser(short.inputs(short.maskable), slice(None)))
    torch.testing.assert_close(logits, denoiser.advance(both.inputs(both.maskable), {"state": 0 * carry["state"]})[0])
    assert not torch.allclose(logits, denoiser.advance(both.inputs(both.maskable), carry)[0])


@pytest.mark.parametrize("layout", ["inplace", "sequence"])
@pytest.mark.parametrize("task", SMALL_TASKS)
def test_every_task_trains_revises_is_diagnosed_and_replayed(task, layout):
    decoders = ["revise:budget=6", "checked:per_pass=30,orders=sampled+random", "p2:steps=3", "remdm:steps=3", "mgdm"]
    overrides = {"task": {"name": task, **SMALL_TASKS[task]}, "layout": layout, "masking": SHORT_EPISODES, **LOOPED}
    small = {
        "trainer.max_steps": 3,
        "data": {"test_size": 2, "validation_size": 1, "stratum_size": 0, "train_size": 20},
    }
    run = mdm.train(TINY, overrides=overrides | small | {"evaluation.decoders": decoders})
    assert [row["decoder"] for row in run.results()["diagnosis"]] == decoders
    assert json_lines((run.path / "eval/replays.jsonl").read_text())[0]["decodings"][0]["decoder"] == decoders[0]
    assert not any("<mask>" in line["answer"] for line in json_lines((run.path / "eval/predictions.jsonl").read_text()))


def test_hints_for_a_denoiser_that_takes_none_are_refused(cli, tiny_run):
    status, _, err = cli("solve", tiny_run, "1+1", "--decoder", "revise:feedback=hints")
    assert (status, "Transformer takes no hints" in err) == (2, True)


@pytest.mark.parametrize("feedback", ["samples", "hints"])
def test_episodes_resume_exactly_and_are_the_same_on_two_processes(feedback):
    overrides = LOOPED | {"masking": SHORT_EPISODES | {"feedback": feedback}, "optimizer": "adamw"}
    whole = mdm.train(TINY, overrides=overrides | {"trainer.snapshot_interval": 7}, out="whole", skip_evaluation=True)
    shutil.copytree("whole", "cut")
    shutil.copy("cut/checkpoints/step-7.ckpt", "cut/checkpoints/last.ckpt")
    assert_same_weights(whole.path, mdm.train(out="cut", resume=True, skip_evaluation=True).path)
    command = ["train", "--config", "whole/config.yaml", "--out", "two", "--skip-evaluation"]
    Job(*command, ranks=2, faults=dict.fromkeys([0, 1], (8, die))).wait()
    Job(*command, "--resume", ranks=2).succeed()
    assert_same_weights("whole", "two", tolerance=1e-4)


def test_extra_problems_are_added_to_their_strata():
    plain, more = (mdm.build(TINY, overrides=extra)[1].sets.training for extra in ({}, {"data.extra": [0, 0, 30, 0]}))
    assert (more[:200], [problem.difficulty for problem in more[200:]]) == (plain, [3] * 30)


def test_renaming_the_digits_only_renames_what_the_candidates_denoiser_says():
    layout = registry.build_layout("inplace", registry.build("task", "sudoku", {}))
    batch = encode(layout, [layout.task.generate(np.random.default_rng(0))]).select(slice(None))
    denoiser, inputs, hint = Candidates(layout.specification), batch.inputs(batch.maskable), torch.randn(1, 81, 9)
    names = torch.tensor([3, 0, 8, 1, 2, 7, 6, 4, 5, 9])  # the mask keeps its name
    logits, _ = denoiser.advance(inputs, denoiser.add_hint(None, hint[..., names[:-1]]))
    renamed, _ = denoiser.advance(inputs._replace(tokens=names[inputs.tokens]), denoiser.add_hint(None, hint))
    torch.testing.assert_close(renamed[..., names[:-1]], logits, atol=1e-4, rtol=0)
    assert logits.std(dim=-1).min() > 0.01


def test_checked_repeats_an_order_and_samples_from_the_left():
    batch, logits = batch_of([[0, 0, 0]]), torch.zeros(1, 3, 3)
    decoded = decode(lambda _: logits, Checked(orders="sampled_forward*4", groups=3), batch, noise_for(1), "standing")
    assert (decoded.passes.item(), [event.position for event in decoded.trajectories[0]]) == (4 * (3 + 3), [0, 1, 2])
    Checked(orders="sampled*10000")
    for orders in ("sampled*0", "sampled*x", "sampled*9999+random*2"):
        with pytest.raises(mdm.UserError, match="takes 1 to 10,000 attempts"):
            Checked(orders=orders)


def test_reading_the_nearest_position_is_the_mean_over_that_one_and_the_carry_can_be_turned_off():
    layout = registry.build_layout("waves", registry.build("task", "maze", {"size": 3, "loops": True}))
    batch = encode(layout, list(islice(draw(layout.task, 0, None), 3))).select(slice(None))
    inputs, logits = batch.inputs(batch.maskable), {}
    for mixing, carry in (("means", True), ("nearest", True), ("nearest", False)):
        torch.manual_seed(0)
        denoiser = Looped(layout.specification, mixing=mixing, carry=carry, width=16)
        first, carried = denoiser.advance(inputs, None)
        logits[mixing, carry] = first[~batch.padding], denoiser.advance(inputs, carried)[0][~batch.padding]
    torch.testing.assert_close(logits["nearest", True], logits["means", True], atol=1e-4, rtol=0)
    assert torch.equal(*logits["nearest", False])
    assert not torch.equal(*logits["nearest", True])


@pytest.mark.parametrize(("stay", "age"), [(False, 9), (True, 2)])
def test_a_row_that_is_right_leaves_unless_it_is_to_stay(stay, age):
    masking, right = Rollout(shortest=9, longest=9, stay=stay), torch.tensor([[[9.0, 0, 0]] * 2])
    step = TrainingStep(torch.tensor(0.0), noise_for(1), Predictor(Function(lambda _: right), slice(None)))
    list(masking.forward_passes(masking.prepare(batch_of([[0, 0]]), step), step))
    assert masking.state_dict()["age"].item() == age


def test_a_maze_with_loops_is_labelled_with_its_distances_and_has_a_shortest_path():
    task = registry.build("task", "maze", {"size": 6, "loops": True, "natural_widths": [5, 8]})
    layout = registry.build_layout("waves", task)
    small = task.solve("#####\n#S  #\n# # #\n#  E#\n#####")
    assert [token[0] for token, _ in layout.write(small)] == list("020121")
    natural, long = (list(islice(draw(task, 0, None, stratum), 30)) for stratum in (None, task.strata()[1]))
    assert [{problem.prompt.index("\n") for problem in each} for each in (natural, long)] == [{5, 6, 7, 8}, {12}]
    for problem in natural + long:
        solved = task.solve(problem.prompt)
        assert (solved.difficulty, task.verify(solved, problem.answer)) == (problem.difficulty, True)
    assert any(task.solve(problem.prompt).answer != problem.answer for problem in long)  # so there are loops


def test_countdown_asks_a_problem_whose_reference_is_beyond_the_model_and_cannot_copy_it():
    task = registry.build("task", "countdown", {"max_result": 100})
    problem, layout = (
        task.with_answer(task.solve("50,40,25,1,80"), "50*40=2000,2000/25=80,80*1=80"),
        registry.build_layout("capped", task),
    )
    assert not task.verify(problem, layout.decode(problem.prompt, layout.encode(problem).tokens))


@pytest.mark.parametrize(("fallback", "answer"), [("surest", 0), ("last", 1)])
def test_out_of_budget_revise_gives_its_surest_guess_or_its_last(fallback, answer):
    passes = iter(torch.tensor([[[[2.0, 0, 0]]], [[[0, 1.0, 0]]]]))
    decoded = decode(lambda _: next(passes), Revise(budget=2, fallback=fallback), batch_of([[0]]), noise_for(1))
    assert decoded.tokens.item() == answer


class Follower(mdm.Denoiser):
    """For `program`: a line is sure of its value, and takes a line that it reads to be 0 while that is masked."""

    def forward(self, inputs, window):
        own, first, second, _ = inputs.coordinates.unbind(dim=-1)
        values = inputs.tokens.where(inputs.tokens < 3, 0)
        read = sum(values.gather(1, line) * (line != own) for line in (first, second))
        return (9.0 + 0.01 * own[..., None]) * one_hot((inputs.context[..., 0] + read) % 3, 3)[:, window]


def test_repair_mends_answers_whose_right_order_depends_on_the_problem():
    layout = registry.build_layout("inplace", task := registry.build("task", "program", {}))
    batch = encode(layout, list(islice(draw(task, 0, "test", task.strata()[-1]), 20))).select(slice(None))
    solved = {
        type(decoder): (decode(Follower(layout.specification), decoder, batch, noise_for(20)).tokens == batch.tokens)
        .all(dim=-1)
        .sum()
        for decoder in (Confidence(), Checked(), Repair())
    }
    assert solved[Repair] >= 18  # two reviews in a row may each hide both sides of a seam
    assert max(solved[Confidence], solved[Checked]) < 5


def test_repair_leaves_a_right_answer_alone_for_two_reviews():
    right = [2, 0, 1] * 4
    decoded = decode(scripted(9.0 * one_hot(torch.tensor(right), 3)), Repair(), batch_of([right]), noise_for(1))
    assert (decoded.tokens.tolist(), decoded.passes.tolist()) == ([right], [12 + 2 * 4])


@pytest.mark.parametrize("feedback", ["hints", "none"])
def test_revise_takes_its_feedback_from_the_runs_training(feedback):
    keys = {
        "masking": SHORT_EPISODES | {"feedback": feedback, "noise": 0.3},
        "evaluation.decoders": ["revise:budget=3"],
    }
    run = mdm.train(TINY, overrides=LOOPED | keys | {"trainer.max_steps": 1})
    (options,) = run.results()["decoders"].values()
    assert (options["feedback"], options["noise"]) == (feedback, 0.3)


@pytest.mark.parametrize(
    "asked", [{"decoders": ["random"]}, {"decoders": ["left_to_right:per_pass=2"]}, {"selective_reveal": True}], ids=str
)
def test_a_decoder_that_a_causal_model_cannot_serve_is_refused_before_training(asked):
    with pytest.raises(mdm.UserError, match="causal model"):
        mdm.train([TINY, "autoregressive"], overrides={"evaluation": asked})
    assert not Path("runs").exists()


def test_checked_takes_as_many_attempts_as_it_says():
    assert len(Checked(orders="sampled*10000")._attempts) == 10_000
    with pytest.raises(mdm.UserError, match="1 to 10,000"):
        Checked(orders="sampled*10001")
