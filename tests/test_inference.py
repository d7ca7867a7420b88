"""How often the verdicts are wrong, in seeded simulations of whole studies."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from planted import planted_results
from scipy import stats

from mdm.findings.comparison import Comparison
from mdm.findings.entry import Entry
from mdm.findings.inference import HALF, Share, mean_share, paired_test
from mdm.findings.questions import findings_of

STUDIES, PROBLEMS = 300, 100
ARMS, DECODERS = ("uniform", "papl", "puma"), ("confidence", "repair", "checked", "oracle")

# The true share of a run, for seeds that are alike and for seeds that differ in kind.
SEEDS = {
    "alike": lambda rng: rng.normal(0.5, 0.05),
    "spread": lambda rng: rng.uniform(0.1, 0.9),
    "half fail": lambda rng: rng.choice([0.05, 0.98]),
    "a few fail": lambda rng: 0.1 if rng.random() < 0.2 else 0.99,
}


def shares_of_yes(seeds, draw, gap=lambda arm, decoder: 0):
    """By question, the share of simulated studies in which any of its findings says yes. Every score is drawn anew."""
    rng, yes = np.random.default_rng(0), {"shortcut": 0, "remedy": 0, "arms": 0}
    results = planted_results(**dict.fromkeys(DECODERS, 1.0))
    arms = {arm: [Entry(results | {"seed": seed}, {}, Path()) for seed in range(seeds)] for arm in ARMS}
    for _ in range(STUDIES):
        for arm, entries in arms.items():
            for entry in entries:
                entry.experiment = {"arm": arm}
                for (decoder, _), row in entry.rows.items():
                    share = np.clip(draw(rng) + gap(arm, decoder), 0, 1)
                    row |= {"n": PROBLEMS, "solved": rng.binomial(PROBLEMS, share) / PROBLEMS}
        for question in {each.question for each in findings_of(Comparison("sums", arms)) if each.verdict == "yes"}:
            yes[question] += 1
    return {question: count / STUDIES for question, count in yes.items()}


@pytest.mark.parametrize(("kind", "seeds"), [("alike", 3), ("spread", 11), ("half fail", 3), ("a few fail", 8)])
def test_where_nothing_differs_a_study_seldom_says_yes(kind, seeds):
    assert max(shares_of_yes(seeds, SEEDS[kind]).values()) <= 0.05


def test_a_gap_of_thirty_points_on_five_seeds_is_found():
    def gap(arm, decoder):
        return 0.3 * (decoder in ("oracle", "repair")) - 0.3 * (arm == "puma")

    assert min(shares_of_yes(5, SEEDS["alike"], gap).values()) >= 0.9


@pytest.mark.parametrize(("kind", "seeds"), product(SEEDS, (2, 3, 5, 8, 16)))
def test_one_test_keeps_its_level(kind, seeds):
    rng = np.random.default_rng(1)

    def share():
        return Share(rng.binomial(PROBLEMS, SEEDS[kind](rng)) / PROBLEMS, PROBLEMS)

    verdicts = [paired_test([(share(), share()) for _ in range(seeds)], 0.05, sides=2).verdict for _ in range(500)]
    assert stats.binomtest(verdicts.count("yes"), 500, 0.05, "greater").pvalue > 0.01


@pytest.mark.parametrize("seeds", [5, 8, 13])
def test_the_verdicts_are_those_of_scipys_tests(seeds):
    rng, agreed = np.random.default_rng(2), set()
    for _ in range(100):
        differences = rng.normal(0.06, 0.1, seeds)
        outcome = paired_test([(Share(0.5 + each, 10**9), Share(0.5, 10**9)) for each in differences], 0.025, sides=2)
        theirs = stats.wilcoxon(differences, method="exact") if seeds >= 8 else stats.ttest_1samp(differences, 0)
        agreed.add((outcome.verdict == "yes", bool(theirs.pvalue <= 0.025)))
    assert agreed == {(True, True), (False, False)}


def test_about_as_many_seeds_as_it_asks_for_do_decide():
    rng = np.random.default_rng(3)

    def outcome(seeds):
        return paired_test([(Share(rng.normal(0.6, 0.2), 1000), Share(0.5, 1000)) for _ in range(seeds)], 0.05)

    needed = int(np.median([each.seeds_needed for each in map(outcome, [5] * 100) if each.seeds_needed]))
    assert 0.5 < np.mean([outcome(needed).verdict == "yes" for _ in range(100)]) < 1


def test_seeds_that_agree_are_no_more_certain_than_one_test_set():
    assert mean_share([Share(1.0, 50)] * 5).low == pytest.approx(
        stats.binomtest(50, 50).proportion_ci(method="wilson").low
    )


@pytest.mark.parametrize("values", [(1, 1, 0.9, 0.6), (0, 0, 0.1, 0.4), (1, 0, 1, 0), (1, 1, 1, 1, 1, 0, 0, 0.9)])
def test_an_interval_holds_only_differences_that_are_possible(values):
    against_half = paired_test([(Share(value, 20), HALF) for value in values], 0.05)
    assert max(-against_half.low, against_half.high) == 0.5
    against_none = paired_test([(Share(value, 20), Share(0, 20)) for value in values], 0.05)
    assert -1 <= against_none.low < against_none.high <= 1
    assert against_none.high > 0.4
