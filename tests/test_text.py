"""The user's own prompts and answers, reasoning-gym, and pretrained models."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from mdm.tasks.text.tokenizers import Words
from texts import QUICK, QUICK_FLAGS, pairs, write
from tiny import json_lines, text_of_page

import mdm
import mdm.testing
from mdm.config import registry
from mdm.problem.batch import encode


def test_a_file_is_enough_and_every_command_works_on_the_run_without_it(cli):
    write("pairs.csv", ["Word", "Backwards"], pairs(1500))
    columns = ["--task.problem_column", "word", "--task.answer_column", "Backwards"]
    small = [
        "--trainer.max_steps",
        "250",
        "--denoiser.layers",
        "2",
        "--data.batch_size",
        "32",
        "--data.test_size",
        "40",
    ]
    assert cli("train", "--config", "text", "--data.train_file", "pairs.csv", *columns, *small, "--out", "run")[0] == 0
    results = mdm.load_run("run").results()
    assert results["rows"][0]["solved"] > 0.9
    assert "no oracle order" in text_of_page("run/eval/report.html")
    assert json_lines(cli("inspect", "text", "pairs.csv", *columns)[1])[0]["answer"] == pairs()[0][1]
    assert cli("audit", "run", "--limit", 4, "--calibration", 2, "--noise-problems", 0)[0] == 0
    Path("pairs.csv").unlink()
    assert cli("solve", "run", "abdc")[1].endswith("\ncdba\n")
    assert cli("export", "run", "--out", "model", "--include-test-set")[0] == 0
    assert mdm.evaluate("model", overrides={"evaluation.report": False})["rows"] == results["rows"]

    for row, message in (
        (("abz", "zba"), "line 3: 'z' is not in the training file, so the model has no token for it; add it"),
        (("abababa", "a"), "line 3: the prompt has 7 tokens, and the model holds 6; raise --task.max_prompt"),
        (("a", "abababa"), "line 3: the answer has 7 tokens, and the model holds 6; raise --task.max_answer"),
    ):
        status, _, err = cli("evaluate", "run", "--data", write("test.csv", ["word", "backwards"], [("ab", "ba"), row]))
        assert (status, message in err) == (2, True), err


AS_WRITTEN = [
    "# no comment",
    " Two  Spaces ",
    "\uff21\uff0c\uff22",
    "958.0",
    '="1"',
    'a" ,b',
    "two\nlines",
    "Total",
    "<mask> \\<end>",
    "نص",
    "a\xa0b",
]


@pytest.mark.parametrize("tokens", ["characters", "words"])
@pytest.mark.parametrize("form", ["csv", "rows"])
def test_text_stays_exactly_as_written(tokens, form):
    rows = list(zip(AS_WRITTEN, reversed(AS_WRITTEN), strict=True))
    source = {"rows": rows} if form == "rows" else {}
    file = {"data.train_file": write("pairs.csv", ["prompt", "answer"], rows)} if form == "csv" else {}
    _, data = mdm.build("text", overrides={"task.tokens": tokens, "data.validation_size": 0} | file, **source)
    problems = data.sets.training
    assert [(problem.prompt, problem.answer) for problem in problems] == rows
    mdm.testing.encoding_round_trips(data.layout.task, problems)
    batch = encode(data.layout, problems)
    assert batch.mask_token not in batch.tokens


@given(st.lists(st.sampled_from(["a", "bc", " ", "  ", "\n", "\t", "<mask>", "\\", "\u3000"])).map("".join))
def test_words_give_any_text_back(text):
    assert Words(()).join(Words(()).split(text)) == text


@pytest.mark.parametrize(
    ("levels", "strata"),
    [
        (["Hard", "easy", "medium", "EASY"], ["easy", "medium", "Hard"]),
        (["green", "red", "all"], ["green", "red", "“all”"]),
        ([3, 1, 2], ["1", "2", "3+"]),
        ([0.5, 1.5], ["[0.5, 1.5)", "[1.5, inf)"]),
    ],
)
def test_difficulty_is_a_name_or_a_number(levels, strata):
    rows = [{"q": p, "answer": a, "level": levels[n % len(levels)]} for n, (p, a) in enumerate(pairs(600))]
    run = mdm.train(
        "text", rows=rows, overrides=QUICK | {"task": {"problem_column": "q", "difficulty_column": "level"}}
    )
    assert list(dict.fromkeys(row["stratum"] for row in run.results()["rows"])) == ["natural", *strata]
    _, only = mdm.evaluate(run, data=rows[1:2], decoders=["confidence"])["seen"]
    assert only["stratum"] == next(label for label in strata if label.lstrip("[").startswith(str(levels[1])))


def test_a_column_of_ranks_gives_the_oracle_and_the_diagnosis(cli):
    rows = [{"prompt": p, "answer": a, "ranks": list(range(len(a)))[::-1]} for p, a in pairs()]
    run = mdm.train("text", rows=rows, overrides=QUICK | {"task.order_column": "ranks"})
    by_oracle = [row for row in run.results()["diagnosis"] if row["decoder"] == "oracle"]
    assert {row["kendall_tau"] for row in by_oracle} == {1}
    with pytest.raises(mdm.UserError, match="line 1: the order should be 2 whole numbers"):
        mdm.evaluate(run, data=[{"prompt": "ab", "answer": "ba", "ranks": "0"}])


@pytest.mark.parametrize(
    ("header", "flags", "message"),
    [
        (["x", "y"], "", "--task.problem_column and --task.answer_column"),
        (["prompt", "y"], "", "the row has no answer under answer or"),
        (["prompt", "answer"], "--task.difficulty_column level", "no column 'level'"),
        (["prompt", "answer"], "--task.tokens letters", "Cannot load 'letters' as a tokenizer"),
        (["prompt", "answer"], "--masking next_token", "Use --denoiser causal"),
    ],
)
def test_a_file_or_flag_that_will_not_do_is_explained(cli, header, flags, message):
    status, _, err = cli("train", *QUICK_FLAGS, "--data.train_file", write("p.csv", header, pairs()), *flags.split())
    assert (status, message in err) == (2, True), err
    assert "Pass one as --data.train_file" in cli("train", "--config", "text")[2]


def test_reasoning_gym_is_stratified_by_its_metadata_and_scored_by_its_scorer():
    task = {"name": "reasoning_gym", "dataset": "spell_backward", "options": {"max_word_len": "5"}}
    sizes = {"train_size": 50, "validation_size": 2, "test_size": 4, "stratum_size": 2}
    run = mdm.train("text", overrides=QUICK | {"task": task, "data": sizes})
    assert [row["stratum"] for row in run.results()["rows"]][:4] == ["natural", "3", "4", "5+"]
    problem = mdm.load_run(run.path).task.generate(np.random.default_rng(0))
    assert run.task.prompt_symbols(problem.prompt) == list(problem.answer[::-1])
    verdicts = [
        run.task.verify(problem, answer) for answer in (problem.answer, problem.answer.upper(), problem.answer[1:])
    ]
    assert verdicts == [True, True, False]  # the scorer ignores case, and its partial credit does not count


def test_a_scorer_that_evaluates_is_never_handed_code():
    task = registry.build("task", "reasoning_gym", {"dataset": "spiral_matrix"})
    problem = task._problem(0, task._entry(0))
    assert not task.verify(problem, "__import__('os').mkdir('ran')")
    assert not Path("ran").exists()
    with pytest.raises(mdm.UserError, match="It takes: min_n"):
        registry.build("task", "reasoning_gym", {"dataset": "spiral_matrix", "options": {"n": 1}})._entry(0)


def test_room_to_spare_changes_neither_what_is_counted_nor_what_is_learned():
    keys = {"trainer.max_steps": 150, "denoiser.layers": 2, "data.batch_size": 32, "task.max_answer": 64}
    keys |= {"evaluation": {"decoders": ["confidence:per_pass=4"], "report": False}, "data.validation_size": 2}
    run = mdm.train("text", rows=pairs(1500), overrides=keys | {"data": {"test_size": 40, "stratum_size": 0}})
    assert run.results()["rows"][0]["solved"] > 0.8

    class Ends(mdm.Decoder):
        def priority(self, state, logits): ...

        def move(self, state, predict):
            return mdm.Move(
                state.masked, torch.full_like(state.inputs.tokens, run.vocabulary.index("<end>")), predict(state.inputs)
            )

    assert mdm.evaluate(run, decoders=Ends())["rows"][0]["token_accuracy"] == 0  # though it has every filler right


def test_the_generators_that_depend_on_their_size_or_on_the_order_of_a_set_give_the_same_items_in_any_process():
    names = "acre gsm_symbolic list_functions word_ladder isomorphic_strings polynomial_multiplication ransom_note"
    code = (
        "from mdm.tasks.reasoning_gym import ReasoningGym\n"
        f"for task in (ReasoningGym(dataset=name) for name in {names.split()}):\n"
        "    for index in (0, 1, 2**30): print(ascii(task._entry(index)['question']))"
    )
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )
        for seed in "12"
    ]
    first, second = (process.communicate()[0].splitlines() for process in processes)
    assert first == second
    assert len(set(first)) == 21


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [("So 5.\n#### 1,250", True), ("#### $1250.", True), ("#### 12,50", False), ("#### 125.0", False), ("1250", False)],
)
def test_a_final_number_is_the_same_with_commas_a_dollar_sign_or_a_full_stop(answer, is_right):
    task = registry.build("task", "text", {"answer_pattern": "#### (.+)"})
    assert task.verify(mdm.Problem("?", "2 + 3\n#### 1250", 0), answer) == is_right
