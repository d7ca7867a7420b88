"""A held-out score covers only problems that the weights have never been trained on, each once."""

import random
import shutil
from itertools import islice, product
from pathlib import Path

import pytest
import torch
from mdm.tasks.countdown import Countdown
from mdm.tasks.countdown.task import _public_tests, checksum
from texts import QUICK, save_bert, write
from tiny import TINY, json_lines, text_of_page

import mdm
from mdm.data.splits import draw
from mdm.evaluation import evaluator

WORDS = ["".join(letters) for letters in product("abcd", repeat=4)]
ROWS = list(zip(WORDS, random.Random(0).choices("abcd", k=len(WORDS)), strict=True))
HEADER = ["prompt", "answer"]
ONE = {"decoders": ["confidence"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On all of the first 200 rows, with the others as its test file."""
    folder = tmp_path_factory.mktemp("held-out")
    files = {"train_file": write(folder / "train.csv", HEADER, ROWS[:200]), "validation_size": 0}
    files["test_file"] = write(folder / "test.csv", HEADER, ROWS[200:])
    return mdm.train("text", overrides=QUICK | {"data": files}, out=folder / "run").path


def predictions_of(folder):
    return json_lines(Path(folder, "predictions.jsonl").read_text())


def test_seen_problems_are_marked_and_scored_apart(trained):
    results = mdm.evaluate(trained, data=ROWS[190:220], out="out", **ONE)
    assert (results["rows"][0]["n"], results["seen"][0]["n"], results["test_set"]["seen_in_training"]) == (20, 10, 10)
    assert [line["seen"] for line in predictions_of("out")] == [True] * 10 + [False] * 20


def test_where_none_is_unseen_there_is_no_score(cli, trained):
    write("old.csv", HEADER, ROWS[:20])
    assert mdm.evaluate(trained, data="old.csv", out="out", overrides={"evaluation.report": True})["rows"] == []
    assert "no held-out score" in text_of_page("out/report.html")
    status, _, err = cli("audit", trained, "--data", "old.csv", "--out", "audit")
    assert status == 2
    assert "train" in err


def test_an_audit_covers_only_unseen_problems(trained):
    mixed = write("mixed.csv", HEADER, ROWS[196:203])
    audit = mdm.run_audit(trained, data=mixed, out="audit", calibration=2, noise_problems=0)
    assert audit["strata"]["all"]["n"] == 3
    lines = json_lines(Path("audit/problems.jsonl").read_text())
    assert {line["problem"] for line in lines if not line["seen"]} == set(WORDS[200:203])


def test_a_file_that_all_trains_gives_no_score():
    run = mdm.train("text", rows=ROWS[:4], overrides=QUICK | {"data.validation_size": 0})
    assert run.results()["rows"] == []
    assert run.results()["seen"][0]["n"] == 4


@pytest.mark.parametrize("through_an_export", [False, True])
def test_a_run_knows_what_its_ancestors_trained_on(trained, through_an_export):
    parent = mdm.export(trained, "export") if through_an_export else shutil.copytree(trained, "parent")
    child = mdm.train("text", rows=ROWS[200:], overrides=QUICK, init_from=parent, skip_evaluation=True)
    shutil.rmtree(parent)
    grandchild = mdm.train("text", rows=ROWS, overrides=QUICK, init_from=child)
    lines = predictions_of(grandchild.path / "eval")
    assert {line["seen"] for line in lines if line["problem"] in WORDS[:200]} == {True}
    assert grandchild.results()["rows"][0]["n"] == len({line["problem"] for line in lines if not line["seen"]})


def test_prompts_with_the_same_tokens_are_one_problem():
    save_bert("bert")  # it is uncased
    rows = [(spelling, answer) for word, answer in ROWS for spelling in (word, word.upper(), word.title())]
    run = mdm.train("text", rows=rows, overrides=QUICK | {"task.tokens": "bert"})
    tested = {line["problem"].lower() for line in predictions_of(run.path / "eval")}
    assert run.results()["rows"][0]["n"] == len(tested)
    mdm.evaluate(run, data=[(word.swapcase(), answer) for word, answer in ROWS], out="all", **ONE)
    assert tested <= {line["problem"].lower() for line in predictions_of("all") if not line["seen"]}
    assert sum(line["seen"] for line in predictions_of("all")) > len(WORDS) / 2


def test_a_repeated_row_counts_once(trained):
    (row, *_) = mdm.evaluate(trained, data=[ROWS[-1]] * 100, out="out", **ONE)["rows"]
    assert row["n"] == 1
    assert row["ci_high"] - row["ci_low"] > 0.7


class Writes(mdm.Decoder):
    def __init__(self, token):
        super().__init__()
        self.token = token

    def priority(self, state, logits):
        return logits.amax(dim=-1)

    def move(self, state, predict):
        return mdm.Move(state.masked, torch.full_like(state.inputs.tokens, self.token), predict(state.inputs))


def test_any_answer_that_a_file_gives_to_a_prompt_is_right(trained):
    vocabulary = mdm.load_run(trained).vocabulary
    decoders = {letter: Writes(vocabulary.index(letter)) for letter in "abc"}
    rows = [(word, answer) for answer in "ab" for word in WORDS[200:210]]
    results = mdm.evaluate(trained, data=rows, decoders=decoders, out="out")
    found = {row["decoder"]: (row["n"], row["solved"]) for row in results["rows"] if row["stratum"] == "all"}
    assert found == {"a": (10, 1), "b": (10, 1), "c": (10, 0)}


def test_countdown_generates_no_problem_of_the_public_tests():
    def public(**options):
        task = Countdown(numbers=3, max_number=99, max_result=200, **options)
        return sum(
            checksum(task.canonical(each.prompt)) in _public_tests() for each in islice(draw(task, 0, "train"), 3000)
        )

    assert public() == 0 < public(avoid_public_tests=False)


def test_the_selective_reveal_gives_no_length_away_by_default(monkeypatch):
    shown, solve = [], evaluator.solve

    def spying(*arguments, given, **options):
        shown.extend(token for row in given for token in row.values())
        return solve(*arguments, given=given, **options)

    monkeypatch.setattr(evaluator, "solve", spying)
    keys = {
        "task": "listops",
        "layout": "sequence",
        "evaluation": {"selective_reveal": True, "decoders": ["confidence"]},
    }
    run = mdm.train(TINY, overrides=keys | {"evaluation.diagnose": False}, skip_training=True)
    assert shown
    assert not [token for token in shown if token.startswith("<")]
    mdm.evaluate(run, overrides={"evaluation.reveal_fillers": True})
    assert "<end>" in shown
