"""The diagnosis, on scripted decodings whose faults are known."""

import json

import pytest
import torch
from hypothesis import given, strategies as st
from mdm.tasks.addition import Addition
from mdm.tasks.countdown import Countdown
from mdm.tasks.listops import ListOps
from mdm.tasks.maze import Maze
from scipy import stats
from tiny import json_lines
from torch.nn.functional import one_hot

import mdm
from mdm.config.registry import build_layout
from mdm.config.settings import EvaluationSettings
from mdm.data.held_out import HeldOut
from mdm.evaluation.diagnosis import Diagnosis
from mdm.evaluation.evaluator import Evaluator
from mdm.evaluation.methods import Methods
from mdm.evaluation.solution import Commit
from mdm.evaluation.statistics import kendall_tau, paired_difference
from mdm.system.cluster import Cluster


def trace_of(task, prompt, moves, layout="inplace", unsure=()):
    """`moves` lists, for each step, the tokens that it writes by slot. `unsure` has probabilities by slot."""
    layout, problem = build_layout(layout, task), task.solve(prompt)
    steps = [
        mdm.Step(step, slot, token, dict(unsure).get(slot, 0.95))
        for step, move in enumerate(moves)
        for slot, token in move.items()
    ]
    written, ranks = {step.position: step.token for step in steps}, layout.encode(problem).ranks
    tokens = [written.get(slot, "<mask>") for slot in range(len(ranks))]
    return mdm.Solution(layout, problem.prompt, problem, tokens, steps, passes=len(moves), ranks=ranks)


class Shortcut(mdm.Denoiser):
    """Adds rightly where the digit below is revealed. Otherwise it bets, surest of all, that a 9 passes no carry.

    It also thinks that 7 + 7 is 10, whatever it is shown.
    """

    def forward(self, inputs, window):
        sums = inputs.context.sum(dim=-1)
        below, written = (torch.nn.functional.pad(values[:, 1:], (0, 1)) for values in (sums, inputs.tokens))
        carry = (below > 9) | ((below == 9) & (written == 0))
        digits = (sums + carry).masked_fill((inputs.context == 7).all(dim=-1), 0) % 10
        sureness = 5.0 + 0.1 * torch.arange(sums.shape[1]) + 5 * ((below == 9) & (written == 10) & (sums != 9))
        return (one_hot(digits, 10) * sureness[..., None])[:, window]


def test_failures_are_classed_and_traced_to_their_first_wrong_commit():
    task = Addition(digits=3)
    layout = build_layout("inplace", task)
    problems = [task.solve(text) for text in ("111+222", "145+255", "117+117")]
    held_out = HeldOut("test", problems, ["x"] * 3, {"x": "difficulty"})
    evaluator, denoiser = Evaluator(layout, Cluster(torch.device("cpu")), 2, 0), Shortcut(layout.specification)
    methods = Methods(task, denoiser, {}, EvaluationSettings()).of(["confidence", "oracle", "remask"])
    scores = {method.label: evaluator.score(denoiser, held_out, method, examine=True) for method in methods}
    assert [[each.answer for each in scored.attempts] for scored in scores.values()] == [
        ["333", "300", "230"],
        *[["333", "400", "230"]] * 2,
    ]

    diagnosis = Diagnosis(held_out, scores, scores["oracle"].solved)
    early, blind = list(diagnosis.failures())[:2]
    assert (early["id"], early["failure"], blind["id"], blind["failure"]) == (1, "trajectory", 2, "representation")
    sure = pytest.approx(1 / (1 + 9 * torch.e**-10.1))
    assert early["first_wrong"] == {"step": 0, "position": 1, "token": "3", "probability": sure, "premature": True}
    assert early["error"] == {"wrong digits": 1, "off by": 1, "place": "top of a chain", "chain columns below it": 1}
    assert (blind["first_wrong"]["premature"], blind["error"]["off by"]) == (False, 4)

    row, by_oracle, _ = diagnosis.rows()
    assert (row["trajectory_failures"], row["representation_failures"]) == (1, 1)
    assert row["gap_low"] < row["oracle_gap"] == pytest.approx(1 / 3)
    assert (row["premature_commits"], row["premature_errors"], row["confident_errors"]) == (1 / 12, 1, 2)
    assert row["kendall_tau"] == pytest.approx((1 + 1 / 3 + 1) / 3)  # two of one sum's six pairs are out of order
    assert (by_oracle["kendall_tau"], by_oracle["premature_commits"], by_oracle["oracle_gap"]) == (1, 0, 0)
    assert diagnosis.worth_replaying("confidence", fewer_is_harder=False) == [1, 2]


def test_a_commit_is_premature_beside_its_dependency_and_a_withdrawn_one_does_not_count():
    together = trace_of(ListOps(), "[MAX 2 [MIN 3 4 ] ]", [{0: "3", 1: "9"}])
    assert together.examine(solved=False)[:4] == (2, 1, None, Commit(0, 1, "9", 0.95, True))
    redone = trace_of(ListOps(), "[MAX 2 [MIN 3 4 ] ]", [{1: "9"}, {0: "3"}, {1: "<mask>"}, {1: "8"}])
    assert redone.examine(solved=False)[:4] == (2, 0, 1, Commit(3, 1, "8", 0.95, False))


def test_countdown_blames_the_least_likely_commit_of_the_first_invalid_equation():
    task, order = Countdown(max_number=13, max_result=200), [11, 0, 1, 2, 3, 4, 7, 6, 5, 8, 9, 10]
    tokens = ["1", "+", "2", "3", "3", "*", "3", "8", "8", "+", "4", "24"]  # begins rightly, unlike the reference
    moves = [{slot: tokens[slot]} for slot in order]
    examined = trace_of(task, "1,2,3,4,24", moves, unsure={11: 0.1, 7: 0.3}).examine(solved=False)
    assert examined.first_wrong == Commit(6, 7, "8", 0.3, premature=True)
    assert examined.error == {"first invalid equation": 2, "fault": "false arithmetic"}

    spelled = [*"1+2=3,3*9=27,27-3=24", "<end>", *["<pad0>"] * 19]
    examined = trace_of(task, "1,2,3,4,24", [{i: c} for i, c in enumerate(spelled)], "sequence", {8: 0.3}).examine(
        solved=False
    )
    assert (examined.first_wrong.position, examined.error["fault"]) == (8, "number not available")


def test_fillers_have_no_part_in_the_order():
    moves = [{slot: "<pad0>"} for slot in range(19, 2, -1)] + [{2: "<end>"}, {0: "3"}, {1: "3"}]
    assert trace_of(ListOps(), "[MAX 2 [MIN 3 4 ] ]", moves, "sequence").examine(solved=True)[:3] == (2, 0, 1)


def test_a_mazes_error_is_counted_in_cells_and_pieces():
    task = Maze(size=4)
    problem = task.solve("#########\n#S     E#\n# ### ###\n#########")
    drawn = "#########\n#S  X XE#\n#X### ###\n#########"
    facts = task.describe_error(problem, list(drawn.replace("\n", "")), None)
    assert facts == {"cells removed": 3, "pieces removed": 2, "cells added": 1, "pieces added": 1}


def test_without_dependencies_a_unit_needs_the_rank_before_its_own(monkeypatch):
    monkeypatch.setattr(ListOps, "dependencies", lambda self, problem: None)
    problem = ListOps().solve("[SM [MAX [MIN 1 2 ] 3 ] [MIN 3 4 ] ]")
    assert build_layout("inplace", ListOps()).dependencies(problem) == [[], [0, 2], [], [1]]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 300)), min_size=2, max_size=30))
def test_kendalls_tau_agrees_with_scipy(pairs):
    first, second = zip(*pairs, strict=True)
    tau = kendall_tau(first, second)
    assert (float("nan") if tau is None else tau) == pytest.approx(stats.kendalltau(first, second)[0], nan_ok=True)


def test_the_paired_interval_matches_newcombes_example_and_keeps_its_level():
    assert paired_difference(36, 12, 2, 0) == pytest.approx((0.2, 0.0569, 0.3404), abs=1e-4)
    tables = stats.multinomial(60, [0.6, 0.2, 0.05, 0.15], seed=0).rvs(2000).tolist()
    covered = [low <= 0.15 <= high for _, low, high in (paired_difference(*table) for table in tables)]
    assert 0.935 < sum(covered) / len(covered) < 0.975


def test_an_evaluation_is_diagnosed_even_if_the_oracle_is_not_listed(tiny_run, tmp_path):
    results = mdm.evaluate(tiny_run, decoders=["confidence"], out=tmp_path)
    stored = json.loads((tiny_run / "eval/results.json").read_text())
    assert results["diagnosis"] == [row for row in stored["diagnosis"] if row["decoder"] == "confidence"]
    failures = json_lines((tmp_path / "failures.jsonl").read_text())
    assert len(failures) == sum(round(row["n"] * (1 - row["solved"])) for row in results["rows"]) > 0
    replay = json_lines((tmp_path / "replays.jsonl").read_text())[0]
    assert [decoding["decoder"] for decoding in replay["decodings"]] == ["confidence", "oracle"]
    failure = next(failure for failure in failures if failure["id"] == replay["id"])
    assert replay["decodings"][0]["first_wrong"]["position"] == failure["first_wrong"]["position"]
    assert mdm.evaluate(tiny_run, overrides={"evaluation.diagnose": False}, out=tmp_path)["diagnosis"] == []
