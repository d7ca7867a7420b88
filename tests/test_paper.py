"""The `paper/` presets against the paper's own numbers, worked out by hand, and the options that make them exact."""

import json
import math
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from mdm.tasks.sudoku.techniques import SEARCH
from scripting import decode
from tiny import TINY, batch_of, checkpoint_of, metrics_of, noise_for

import mdm
from mdm.config.resolve import resolve
from mdm.data.sets import ProblemSets
from mdm.data.splits import draw
from mdm.decoding.confidence import Confidence
from mdm.decoding.oracle import Oracle, ranked_for
from mdm.decoding.state import Decoded
from mdm.problem.batch import encode
from mdm.problem.keys import keys_of
from mdm.run.starting import build_experiment
from mdm.training.optimizer import Optimizer, rate_factor


def layout_of(task, **overrides):
    return tiny.layout_of(resolve([f"paper/{task}"], overrides))


def sets_of(config, **overrides):
    settings = resolve([config], overrides)
    return ProblemSets.of(settings, tiny.layout_of(settings))


def spelled(layout, problem):
    return layout.tokenizer.tokens_of(layout.encode(problem).tokens)


# A block has 10 w² in matrices, 8 w in biases and 4 w in norms. Add (tokens + positions + 2) w for the rest.
@pytest.mark.parametrize(
    ("task", "tokens", "positions", "weights"),
    [
        ("addition", 14, 99, 2 * 165_376 + 115 * 128),
        ("maze", 9, 883, 3 * 370_944 + 894 * 192),
        ("listops", 37, 200, 8 * 1_479_168 + 239 * 384),
        ("countdown", 36, 60, 12 * 1_479_168 + 98 * 384),
        ("sudoku", 13, 163, 8 * 658_432 + 178 * 256),
    ],
)
def test_the_size_of_each_model(task, tokens, positions, weights):
    with torch.device("meta"):
        setup = build_experiment(resolve([f"paper/{task}"], {}))
    assert (len(setup.layout.token_ids), setup.layout.length()) == (tokens, positions)
    assert sum(map(torch.numel, setup.denoiser.parameters())) == weights


@pytest.mark.parametrize(
    ("task", "rates", "rises"),
    [
        ("addition", {0: 5e-7, 1999: 1e-3, 151_000: 5.5e-4, 300_000: 1e-4}, {25_000: (3, 6), 125_000: (15, 16)}),
        ("maze", {999: 1.5e-4, 26_000: 1.55e-4, 50_000: 1e-5}, {1667: (10, 13), 16_667: (37, 40)}),
        ("listops", {1999: 3e-4, 151_000: 1.55e-4, 300_000: 1e-5}, {25_000: (2, 4), 100_000: (8, 10)}),
        ("countdown", {999: 3e-4, 100_500: 1.55e-4, 200_000: 1e-5}, {13_333: (4, 7), 79_998: (19, 20)}),
        ("sudoku", {1999: 3e-4, 151_000: 1.55e-4, 300_000: 1e-5}, {16_666: (8, 13), 116_662: (38, 40)}),
    ],
)
def test_each_schedule(task, rates, rises):
    with torch.device("meta"):
        setup = build_experiment(resolve([f"paper/{task}"], {"masking": "puma"}))
    optimizer, steps = setup.settings.optimizer, setup.settings.trainer.max_steps
    found = {step: optimizer.lr * float(rate_factor(optimizer, torch.tensor(float(step)), steps)) for step in rates}
    assert found == pytest.approx(rates, rel=1e-4)
    around = {step: setup.masking.stages(torch.tensor([(step - 1) / steps, step / steps])) for step in rises}
    assert {step: tuple(pair.tolist()) for step, pair in around.items()} == rises


def test_every_parameter_decays_and_biases_start_at_zero():
    setup = build_experiment(resolve(["paper/addition"], {}))
    groups = Optimizer(setup.denoiser, setup.settings.optimizer, bf16=False).param_groups
    assert {group["weight_decay"] for group in groups} == {0.1}
    biases = [weight for name, weight in setup.denoiser.named_parameters() if name.endswith("bias")]
    assert (len(biases), any(bias.any() for bias in biases)) == (2 * 8 + 1, False)


def test_the_mask_is_in_the_softmax_of_training_and_nowhere_else():
    setup = build_experiment(resolve(["paper/addition"], {}))
    batch = encode(setup.layout, ["1+1"]).select(slice(None))
    widths = [setup.denoiser.train(mode)(batch.inputs(batch.maskable), slice(None)).shape[-1] for mode in (True, False)]
    assert widths == [14, 13]


def test_validation_comes_at_step_0_and_more_often_in_the_first_tenth():
    trainer = {"max_steps": 40, "val_check_interval": 10, "early_validations": 5, "select_by": "loss"}
    for replay in (False, True):
        run = mdm.train(TINY, overrides={"trainer": trainer | {"replay": replay}}, skip_evaluation=True)
        assert [int(row["step"]) for row in metrics_of(run.path) if row["val/loss"]] == [0, 2, 4, 10, 20, 30, 40]


def test_the_probe_gives_the_loss_that_chooses_the_checkpoint():
    keys = {"data.probe_size": 9, "data.probe_stratum": "each", "trainer.select_by": "loss"}
    run, sets = mdm.train(TINY, overrides=keys, skip_evaluation=True), sets_of(TINY, **keys)
    assert Counter(sets.probe.labels) == {"0-1": 9, "2": 9, "3": 9, "4+": 9}
    assert not set(keys_of(run.task, sets.probe.problems)) & set(keys_of(run.task, sets.test.problems))
    batch = encode(sets.layout, sets.probe.problems).select(slice(None))
    loss = torch.nn.functional.cross_entropy(run.denoiser(batch.inputs(batch.maskable), slice(None)).mT, batch.tokens)
    logged = [float(row["val/loss"]) for row in metrics_of(run.path) if row["val/loss"]]
    assert loss.item() == pytest.approx(min(logged), abs=1e-5)


def test_ties_go_to_the_left_where_the_paper_has_them():
    logits = torch.tensor([[[30.0, 0, 0], [40, 0, 0], [50, 0, 0]]])

    def order(decoder):
        decoded = decode(
            lambda _: logits, decoder, batch_of([[0, 0, 0]], ranks=[[1, 0, 0]]), noise_for(1), detail="everything"
        )
        return [event.position for event in decoded.trajectories[0]]

    assert (order(Confidence()), order(Confidence(score="rounded_probability"))) == ([2, 1, 0], [0, 1, 2])
    assert (order(Oracle()), order(Oracle(ties="position"))) == ([2, 1, 0], [1, 2, 0])


def test_operands_have_all_their_digits_and_a_chain_at_the_top_leads_with_1_to_4():
    task = layout_of("addition").task
    natural, chains = (list(islice(draw(task, 0, None, stratum), 500)) for stratum in (None, task.strata()[-1]))
    assert {len(problem.prompt) for problem in natural + chains} == {65}
    assert {problem.difficulty for problem in chains} == {28}
    at_the_top = [p.prompt[0] for p in chains if int(p.prompt[0]) + int(p.prompt[33]) == 9]
    assert (set(at_the_top), len(at_the_top)) == (set("1234"), pytest.approx(100, abs=30))


def test_a_maze_has_a_token_for_cells_off_the_path():
    layout = layout_of("maze")
    problem = layout.task.solve("#####\n#S E#\n# ###\n#####")
    assert "".join(spelled(layout, problem)) == "######S E## ########=######SXE##<off>########"


def test_listops_is_spelled_in_characters_and_only_its_digits_are_scored():
    layout = layout_of("listops")
    problem = layout.task.solve("[MAX 2 [SM 3 4 ] 1 ]")
    tokens = spelled(layout, problem)
    assert ("".join(tokens[:19]), tokens[19:21], tokens[36:]) == (
        "[X 2 [S 3 4] 1]=77<end>",
        ["<pad0>", "<pad1>"],
        ["<pad>"] * 164,
    )
    assert not encode(layout, [problem]).padding.any()
    assert layout.decode(problem.prompt, layout.tokenizer.ids_of("777")) == problem.answer


def test_listops_trees_have_the_papers_shape_and_may_repeat():
    sets = sets_of("paper/listops", **{"data.train_size": 6000, "data.test_size": 1})
    depths = Counter(problem.difficulty for problem in sets.training)
    assert [depths[depth] / 60 for depth in range(1, 6)] == pytest.approx([52, 26, 13, 5.7, 3.1], abs=1.5)
    test = {
        label: [p.prompt for p, own in zip(sets.test.problems, sets.test.labels, strict=True) if own == label]
        for label in sets.test.rows
    }
    assert np.mean([prompt.count("]") for prompt in test["5+"]]) == pytest.approx(13.6, abs=0.5)  # the paper has 12.6
    assert len(set(test["1"])) < 500
    assert set(test["1"]) & {problem.prompt for problem in sets.training}


def test_countdown_has_its_own_separator_and_any_of_the_ways():
    layout = layout_of("countdown")
    problems = list(islice(draw(layout.task, 0, None), 300))
    tokens = spelled(layout, problems[0])
    assert "".join(tokens).startswith(f"{problems[0].prompt}|{problems[0].answer}<end><pad0>")
    assert (len(tokens), tokens[-1]) == (60, "<pad>")
    assert all(layout.task.verify(problem, problem.answer) for problem in problems)
    pairs = [(int(a), int(b)) for p in problems for a, b in re.findall(r"(\d+)[+*](\d+)", p.answer)]
    assert np.mean([a < b for a, b in pairs]) == pytest.approx(0.5, abs=0.08)


def test_the_selective_reveal_can_keep_the_length_of_the_answer_hidden(monkeypatch):
    keys = {"task": "countdown", "layout": "paper", "trainer.max_steps": 1, "data.stratum_size": 0}
    keys |= {"trainer.fillers": "each"}
    keys |= {"evaluation": {"selective_reveal": True, "reveal_fillers": False, "paper_measure": "slot_match"}}
    run = mdm.train(
        TINY,
        overrides=keys | {"evaluation.decoders": ["confidence"], "evaluation.diagnose": False},
        skip_evaluation=True,
    )
    seen = []

    def right_but_for_the_fillers(self, state, network, history):
        prompts = (
            "".join(run.vocabulary[i] for i in row[: row.index(separator)]) for row in state.inputs.tokens.tolist()
        )
        batch = encode(run._model.layout, [references[prompt] for prompt in prompts]).select(slice(None))
        seen.extend(zip(batch.tokens, state.masked, batch.maskable, strict=True))
        tokens = batch.tokens.masked_fill(batch.maskable & (batch.tokens > 17), 17)  # each filler becomes an end
        return Decoded(tokens, torch.zeros(len(tokens), dtype=torch.bool))

    references = {problem.prompt: problem for problem in sets_of(TINY, **keys).test.problems}
    separator = run.vocabulary.index("|")
    monkeypatch.setattr(Confidence, "decode", right_but_for_the_fillers)
    whole, revealed = mdm.evaluate(run)["rows"]
    assert (whole["solved"], whole["slot_match"], revealed["slot_match"], revealed["token_accuracy"]) == (1, 0, 1, 1)
    for tokens, masked, slots in seen[13:]:
        chain = slots & (tokens < 16)
        assert masked[slots & ~chain].all()
        assert (chain & ~masked).sum() == math.floor(chain.sum() / 2)


def test_a_whole_file_trains_and_the_validation_problems_are_others():
    task = {"name": "countdown", "numbers": 3, "max_number": 9}
    problems = list(islice(draw(sets_of(TINY, task=task).task, 0, None), 500))
    Path("all.jsonl").write_text("".join(json.dumps({"input": p.prompt, "output": p.answer}) + "\n" for p in problems))
    sets = sets_of(TINY, task=task, data={"train_file": "all.jsonl", "whole_file": True})
    assert sets.training == problems
    assert sets.validation.problems
    assert not set(keys_of(sets.task, sets.validation.problems + sets.test.problems)) & set(sets.training_keys)


def test_a_percentile_can_belong_to_the_easier_tier():
    rows = [f"{100 + row}+{row},{rating}" for row, rating in enumerate([0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 20])]
    Path("rated.csv").write_text("\n".join(["problem,rating", *rows]))
    data = {"train_file": "rated.csv", "by_rating": True, "percentiles": [50], "validation_size": 0}
    labels = [
        [s.label for s in sets_of(TINY, data=data | {"percentile_side": side}).strata] for side in ("harder", "easier")
    ]
    assert labels == [["0", "1-4", "5+"], ["0", "1-5", "6+"]]


def test_sudokus_test_has_the_first_of_each_tier_and_a_row_for_search(public):
    files = {f"{split}_file": public / f"sudoku/extreme_{split}.csv" for split in ("train", "test")}
    sets = sets_of("paper/sudoku", data=files | {"tier_sizes": [6, 5, 4, 3, 2, 1], "kinds": {"search": 7}})
    test, task = sets.test, sets.task
    assert [sum(test.counts_in(row, i) for i in range(28)) for row in test.rows] == [21, 6, 5, 4, 3, 2, 1, 7]
    rows = [line.split(",") for line in files["test_file"].read_text().splitlines()]
    assert [problem.prompt for problem in test.problems[:6]] == [row[1] for row in rows if row[3] == "0"][:6]

    hard = test.problems[-7:]
    batch = encode(sets.layout, hard).select(slice(None))
    ranks = ranked_for(Oracle(order="technique"), sets.layout, hard, batch).ranks
    assert (((ranks == SEARCH) & batch.maskable).sum(dim=1) >= 0.95 * batch.maskable.sum(dim=1)).all()
    assert not task.is_of_kind(test.problems[0], "search")
    with pytest.raises(mdm.UserError, match="Sudoku has no order 'tehcnique'"):
        task.other_order(hard[0], "tehcnique")


@pytest.mark.parametrize(
    ("task", "files", "flags"),
    [
        ("addition", {}, []),
        ("listops", {"test": "test_d20s.tsv"}, ["--task.median", "mean", "--skip-invalid"]),
        ("countdown", {"train": "tinyzero_test.jsonl", "test": "cd4_test.jsonl"}, ["--task.max_number", 100]),
        ("sudoku", {"train": "extreme_train.csv", "test": "extreme_test.csv"}, []),
    ],
)
def test_each_preset_trains_and_evaluates_on_public_files(cli, public, task, files, flags):
    for split, name in files.items():  # their first rows, to keep the test short
        lines = (public / task / name).read_text().splitlines()
        Path(name).write_text("\n".join(lines[: 200 if split == "train" else 12]))
        flags = [*flags, f"--data.{split}_file", name]
    small = "--trainer.max_steps 2 --denoiser.layers 1 --denoiser.width 24 --denoiser.heads 2 --data.batch_size 4"
    small += (
        " --data.train_size 50 --data.validation_size 1 --data.probe_size 2 --data.test_size 2 --data.stratum_size 1"
    )
    status, out, err = cli(
        "train", "--config", f"paper/{task}", "--out", "run", *small.split(), *flags, "--evaluation.report", "false"
    )
    assert (status, checkpoint_of("run")["step"]) == (0, 2), err
    assert "The paper's measure" in out
