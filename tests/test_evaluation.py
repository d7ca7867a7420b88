import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from mdm.tasks.addition import Addition, ColumnLayout
from mdm.tasks.maze import Maze
from scipy.stats import binomtest
from tiny import TINY, json_lines, layout_of
from torch.nn.functional import one_hot

import mdm
from mdm.config.settings import EvaluationSettings
from mdm.data.held_out import HeldOut
from mdm.data.sets import ProblemSets
from mdm.evaluation.evaluator import Evaluator
from mdm.evaluation.methods import Methods
from mdm.evaluation.statistics import wilson_interval
from mdm.run.folder import RunFolder
from mdm.system.cluster import Cluster
from mdm.tables.reader import ProblemFile


@pytest.fixture
def run(tiny_run):
    return Path(shutil.copytree(tiny_run, "run"))


@given(st.integers(1, 2000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilson_intervals_agree_with_scipy(counts):
    assert wilson_interval(*counts) == pytest.approx(tuple(binomtest(*counts).proportion_ci(method="wilson")))


def score_without_carries(settings):
    """A denoiser that forgets every carry, on three sums: it gets 3, 2 and 0 of their 3 digits right."""
    task, seen = Addition(digits=2), []

    class Forgetful(mdm.Denoiser):
        def forward(self, inputs, window):
            seen.append(inputs.tokens)
            return one_hot(inputs.context.sum(dim=-1) % 10, 10).float()[:, window]

    problems = [task.solve(text) for text in ("12+34", "15+15", "99+1")]
    held_out = HeldOut(
        "test", problems, ["easy", "easy", "hard"], {"all": "all", "easy": "difficulty", "hard": "difficulty"}
    )
    evaluator = Evaluator(ColumnLayout(task), Cluster(torch.device("cpu")), batch_size=2, seed=0)
    denoiser = Forgetful(evaluator.layout.specification)
    return evaluator.score(denoiser, held_out, Methods(task, denoiser, {}, settings).for_test()[-1]), seen


def test_scores_match_a_worked_example():
    scores, _ = score_without_carries(EvaluationSettings(decoders=["oracle"]))
    assert ([each.answer for each in scores.attempts], scores.solved) == (["46", "20", "90"], [True, False, False])
    summary = [
        (row["n"], row["solved"], row["exact_match"], row["token_accuracy"], row["passes"]) for row in scores.rows
    ]
    assert summary == [(3, 1 / 3, 1 / 3, 6 / 9, 3), (2, 1 / 2, 1 / 2, 5 / 6, 3), (1, 0, 0, 1 / 3, 3)]


def test_the_selective_reveal_shows_half_and_scores_the_rest_from_one_pass():
    scores, seen = score_without_carries(EvaluationSettings(selective_reveal=True))
    hidden = torch.cat(seen) == 10
    wrong = torch.tensor([[0, 0, 0], [0, 1, 0], [1, 1, 0]]).bool()
    assert hidden.sum(dim=-1).tolist() == [2, 2, 2]
    assert (scores.rows[0]["decoder"], scores.rows[0]["passes"]) == ("selective_reveal", 1)
    assert scores.rows[0]["token_accuracy"] == (hidden & ~wrong).sum().item() / 6


def test_results_keep_their_contract_and_agree_with_the_predictions(run):
    results = json.loads((run / "eval/results.json").read_text())
    predictions = json_lines((run / "eval/predictions.jsonl").read_text())
    expected = {"format": 1, "task": "addition", "preset": "tiny", "masking": "uniform", "weights": "ema", "seed": 0}
    assert expected.items() <= results.items()
    assert results["test_set"]["seen_in_training"] == 0
    assert [row["stratum"] for row in results["rows"]] == ["natural", "0-1", "2", "3", "4+"] * 3
    for row in results["rows"]:
        own = [p for p in predictions if (p["decoder"], p["stratum"]) == (row["decoder"], row["stratum"])]
        assert row["n"] == len({p["id"] for p in own}) == (13 if row["stratum"] == "natural" else 3)
        assert row["solved"] == sum(p["answer"] == str(sum(map(int, p["problem"].split("+")))) for p in own) / row["n"]
        assert row["ci_low"] <= row["solved"] <= row["ci_high"]


def test_predictions_do_not_depend_on_the_batch_size_or_on_the_stored_test_set(run):
    (run / "data/test.json.gz").unlink()
    mdm.evaluate(run, overrides={"evaluation.batch_size": 11}, out="again")
    assert Path("again/predictions.jsonl").read_text() == (run / "eval/predictions.jsonl").read_text()


def test_a_file_gets_its_own_folder_with_its_skips_and_a_warning_of_overlap(cli, run):
    settings = RunFolder(run).settings()
    a, b = ProblemSets.of(settings, layout_of(settings)).training[0].prompt.split("+")
    Path("mine.txt").write_text(f"{b}+{a}\n123456+1\n4545+5454\n")
    before = (run / "eval/results.json").read_text()

    status, _, err = cli("evaluate", run, "--data", "mine.txt")
    assert status == 2
    assert "mine.txt, line 2: an operand has 6 digits, and the model holds 4" in err
    assert not (run / "eval-mine").exists()

    status, out, err = cli("evaluate", run, "--data", "mine.txt", "--skip-invalid", "--decoders", "random:per_pass=2")
    results = mdm.load_run(run).results("eval-mine")
    assert status == 0
    assert "1 of these 2 problems trained the model" in err
    assert "random:per_pass=2" in out
    assert (results["test_set"]["skipped"], results["test_set"]["skipped_problems"][0]["line"]) == (1, 2)
    assert [results["rows"][0][key] for key in ("stratum", "n", "passes")] == ["all", 1, 3]
    assert results["seen"][0]["n"] == 1
    assert (run / "eval/results.json").read_text() == before


def test_another_test_set_does_not_replace_the_runs_own_results(run):
    mdm.evaluate(run, overrides={"data.test_size": 5})
    loaded = mdm.load_run(run)
    assert [loaded.results(name)["rows"][0]["n"] for name in ("eval", "eval-data.test_size=5")] == [13, 5]


def test_a_rating_column_can_stratify(run):
    Path("rated.csv").write_text("a;b;rating\n1;2;0,5\n3;4;2,5\n5;6;2\n")
    overrides = {"data.by_rating": True, "data.strata": [1, 2, 3]}
    rows = mdm.evaluate(run, data="rated.csv", decoders=["oracle"], overrides=overrides)["rows"]
    assert [(row["stratum"], row["n"]) for row in rows] == [("all", 3), ("<1", 1), ("[2, 3)", 2)]


def test_a_problem_in_two_rows_counts_once_among_the_pooled_failures():
    sizes = {"task.digits": 2, "data.test_size": 200, "data.stratum_size": 200, "trainer.max_steps": 1}
    run = mdm.train(TINY, overrides=sizes | {"evaluation": {"decoders": ["confidence"], "batch_size": 256}})
    failed = [
        line["problem"] for line in json_lines((run.path / "eval/predictions.jsonl").read_text()) if not line["solved"]
    ]
    (row,) = run.results()["pooled"]
    pooled = row["trajectory_failures"] + row["representation_failures"]
    assert pooled == len(set(failed)) < len(failed)


def test_a_files_rows_are_labelled_by_what_they_hold_where_the_strata_are_nested():
    difficulties = np.array([3, 27, 70])
    problems = [mdm.Problem(str(difficulty), "", difficulty) for difficulty in difficulties]
    file, task = ProblemFile(problems, difficulties, difficulties, difficulties, [], {}, False), Maze(paper_tests=True)
    assert HeldOut.of_file(task, file, "mazes", task.strata()).labels == ["2-3", "25-29", "60+"]
