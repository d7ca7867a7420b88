"""The report's sentences, on studies whose truth is planted."""

from pathlib import Path

import pytest
from planted import HARDEST, arm, compared, planted_results, write_study

from mdm.report import comparison_tables as tables
from mdm.report.background import caveats, introduction
from mdm.report.comparison import comparisons
from mdm.report.conclusions import conclusions, headline
from mdm.report.sources import Entry, read_sources

BEST, SHORTCUT, REMEDY = (
    "Which arm does best on hard problems?",
    "Does the model take the shortcut?",
    "What removes it?",
)
LOW, HIGH, ALL = [0.5, 0.51, 0.52], [0.9, 0.9, 0.91], [1.0, 1.0, 1.0]


def arms_of(*results):
    (comparison,) = comparisons([Entry(each, {}, Path("gone")) for each in results])
    return {label: len(seeds) for label, seeds in comparison.arms.items()}


def test_arms_are_compared_as_their_users_would_run_them():
    study = compared(
        uniform=arm(confidence=[0.6, 0.61]),
        puma=arm("puma", confidence=[0.5, 0.505]),
        rollout=arm("rollout", revise=[0.99, 0.99], confidence=[0.39, 0.39]),
    )
    answers = conclusions(study)
    assert "`rollout` with `revise` scores highest: 99.0%" in headline(study)
    assert answers[BEST] == [
        "`rollout` with `revise`.",
        "Over the seeds, `rollout` with `revise` is ahead of every decoder that was tried on `uniform` and `puma`.",
        "That took training of its own.",
        "`revise` was not tried on `uniform`.",
        "With `confidence` for all, `uniform` is ahead of `puma` and `rollout`.",
    ]
    assert answers[SHORTCUT][0] == "Yes, in 6 of 6 runs."
    assert answers[REMEDY] == [
        "The decoder `revise`.",
        "It uses no solver, and was tried on 2 of 6 runs with the shortcut.",
        "It closes nine tenths of the gap to the oracle, or more, in 2 of 2 runs.",
        "That is shown only for models trained as `rollout`.",
    ]


def test_the_papers_finding_is_told_with_both_its_cures():
    """PUMA takes the shortcut in some seeds. PAPL fails in any order, which is no shortcut and no cure."""
    study = compared(
        uniform=arm(confidence=[1.0] * 6, repair=[1.0] * 6),
        papl=arm("papl", confidence=[0.1] * 6, repair=[0.1] * 6, oracle=[0.1] * 6),
        puma=arm("puma", confidence=[0.3, 0.4, 0.5, 0.4, 0.3, 1.0], repair=[0.97] * 5 + [1.0]),
    )
    answers = conclusions(study)
    assert answers[SHORTCUT][0] == "Yes, in 5 of 18 runs."
    assert answers[SHORTCUT][1].endswith("0 of 6 runs of `uniform`, 0 of 6 runs of `papl` and 5 of 6 runs of `puma`.")
    assert answers[REMEDY][0] == "The decoder `repair`."
    assert answers[REMEDY][-1] == "Trained as `uniform`, no run takes it in the first place."
    behind = {(row[0], row[1]): row[-1] for row in tables.headline(study).rows}
    assert behind["puma", "confidence"] == "5 of 6"


@pytest.mark.parametrize(
    ("other", "answer"),
    [
        (arm("papl", confidence=HIGH), "`other` with `confidence`."),
        (arm("papl", confidence=[0.84, 0.04, 1.0]), "None is shown to be ahead of all the others."),
        (arm("papl", confidence=[1.0]), "That takes at least two seeds that the arms share."),
    ],
)
def test_an_arm_is_best_only_if_its_lead_over_the_seeds_is_shown(other, answer):
    assert conclusions(compared(base=arm(confidence=LOW), other=other))[BEST][0] == answer


def test_an_arm_is_not_ahead_of_one_that_does_as_well_with_another_decoder():
    study = compared(base=arm(confidence=LOW, repair=[0.8, 1.0, 0.85]), other=arm("papl", confidence=HIGH))
    assert conclusions(study)[BEST] == [
        "None is shown to be ahead of all the others.",
        "`other` with `confidence` is not shown to be ahead of `base`.",
    ]


def test_an_arm_that_only_decodes_differently_took_no_training_of_its_own():
    answer = conclusions(compared(base=arm(confidence=LOW), repaired=arm(repair=HIGH)))[BEST]
    assert answer[0] == "`repaired` with `repair`."
    assert "training" not in " ".join(answer)


def test_a_tie_names_no_winner():
    study = compared(base=arm(confidence=ALL), other=arm("papl", confidence=ALL))
    assert headline(study).endswith("`other` with `confidence` share the highest score: 100.0%.")


@pytest.mark.parametrize(("share", "oracle"), [(1.0, 1.0), (0.999, 1.0), (0.2, 0.2), (0.9, 0.5)])
def test_without_a_lead_of_the_oracle_there_is_no_shortcut_and_nothing_to_remove(share, oracle):
    answers = conclusions(compared(base=arm(confidence=[share], oracle=[oracle])))
    assert list(answers) == [SHORTCUT]
    assert answers[SHORTCUT][0] == "It is not shown to."


def test_seeds_that_disagree_do_not_hide_the_shortcut_of_each():
    answers = conclusions(compared(base=arm(confidence=[0.05, 0.95])))  # over the seeds, the gap's interval holds zero
    assert answers[SHORTCUT][0] == "Yes, in 2 of 2 runs."


@pytest.mark.parametrize(
    ("others", "answer"),
    [
        ({}, "No other decoder was tried."),
        ({"random": [0.1] * 3, "repair": [0.6] * 3}, "No decoder that was tried does: `random` and `repair`."),
        ({"repair": [1.0, 0.51, 1.0]}, "The decoder `repair`, in part."),
        ({"checked": [1.0, None, None], "repair": ALL}, "The decoder `repair`."),
    ],
)
def test_a_decoder_removes_the_shortcut_where_it_closes_the_gap(others, answer):
    sentences = conclusions(compared(base=arm(confidence=LOW, **others)))[REMEDY]
    assert sentences[0] == answer
    assert ("mdm evaluate" in sentences[-1]) == (not others)


def test_the_share_of_a_gap_is_given_only_where_there_is_a_gap():
    def closed(base, other):
        return tables.remedies(compared(base=arm(confidence=base), other=arm(confidence=other))).rows[-1][5:]

    assert closed([0.59, 0.6, 0.61], [0.69, 0.7, 0.71]) == [pytest.approx(0.25), 1]
    assert closed([0.3, 0.6, 0.9], [0.4, 0.7, 1.0]) == [None, 1]
    assert closed([0.89, 0.9, 0.91], [0.5, 0.5, 0.5]) == [None, 1]


def test_the_oracle_has_no_gap_to_itself_and_gaps_are_in_points():
    table = tables.diagnosis(compared(base=arm(confidence=[0.6])))
    gaps = {row[1]: row[3] for row in table.formatted() if row[2] == HARDEST}
    assert table.heads[3] == "gap to the oracle, in points"
    assert gaps["oracle"] == "–"
    assert gaps["confidence"].startswith("40.0 [")


def test_a_seed_that_has_not_learned_is_not_said_to_lose_the_hardest_problems():
    runs = [*arm(confidence=[1.0, 0.2]), planted_results(seed=2, natural=0.3, confidence=0.0)]
    seeds, did_not_learn, lose_it = tables.losses(compared(base=runs)).rows[0][2:5]
    assert (seeds, did_not_learn, lose_it) == (3, 1, 1)


def test_a_row_of_data_kinds_is_not_the_hardest_stratum():
    results = planted_results(confidence=0.5)
    results["rows"] += [row | {"stratum": "search", "kind": "category"} for row in results["rows"] if row["solved"] < 1]
    study = compared(base=[results])
    assert study.strata[-1] == "search"
    assert headline(study).endswith(f"(difficulty {HARDEST}).")


def test_where_fewer_is_harder_the_first_stratum_is_the_hardest():
    assert compared(base=[planted_results(confidence=0.5) | {"fewer_is_harder": True}]).hardest == "0-1"


def test_the_introduction_says_what_was_trained_on():
    base, other = arm(confidence=[0.5]), arm(confidence=[0.5])
    other[0]["config"]["data"] |= {"strata": [0, 2, 3, 4], "keep": [1, 0.5, 0, 0]}
    assert introduction(compared(base=base, other=other)).endswith(
        "Training for `base` was on 200 generated problems. Training for `other` was on 200 generated problems, "
        "with all those of difficulty 3 and 4+ kept out, with those of difficulty 2 thinned out."
    )


def test_a_fine_tuned_run_is_no_seed_of_one_from_scratch():
    scratch, tuned = arm(confidence=[0.0, 1.0])
    tuned["config"]["init_from"] = "pretrained"
    assert arms_of(scratch, tuned) == {"uniform": 1, "uniform, init_from=pretrained": 1}
    assert "starting from the weights of pretrained" in introduction(compared(base=[scratch, tuned]))


def test_runs_are_seeds_of_one_arm_only_if_nothing_else_differs():
    runs = arm(confidence=[0.5] * 5)
    runs[1]["config"]["trainer"]["devices"] = 2  # which does not change what is trained
    runs[2]["config"]["optimizer"]["lr"] = 1
    runs[3]["config"]["trainer"]["fillers"] = "pooled"
    runs[0]["contents"], runs[4]["contents"] = {"data.train_file": "one"}, {"data.train_file": "another"}
    assert arms_of(*runs) == {
        "uniform": 2,
        "uniform, optimizer.lr=1.0": 1,
        "uniform, trainer.fillers=pooled": 1,
        "uniform, the content of data.train_file=another": 1,
    }


def test_runs_on_another_test_set_are_not_compared():
    runs = arm(confidence=[0.5] * 2)
    runs[1]["test_set"]["hash"] = "another"
    assert comparisons(read_sources([write_study({"base": runs})]).entries)[1].label == "sums, test set anothe"


def test_arms_that_share_a_masking_are_told_apart():
    weak, strong = arm("papl", confidence=[0.5]), arm("papl", confidence=[0.5])
    weak[0]["config"]["masking"]["alpha"], strong[0]["config"]["masking"]["alpha"] = 1, 5
    descriptions = compared(base=arm(confidence=[0.5]), weak=weak, strong=strong).descriptions
    assert descriptions["weak"].endswith("masking.alpha is 1.")
    assert descriptions["strong"].endswith("masking.alpha is 5.")


def test_a_note_that_many_runs_have_stands_once():
    runs = arm(confidence=LOW)
    for results, count in zip(runs, ("7", "1,200", "7"), strict=True):
        results["notes"] = [
            f"It ran out on {count} of 2,000 problems.",
            *(f"Stratum {label} could be filled with only 0 of 8 problems." for label in ("4", "5")),
        ]
    assert caveats(compared(base=runs))[-3:] == [
        "It ran out on 7 of 2,000 problems. (That count is one run's, and others differ.)",
        "Stratum 4 could be filled with only 0 of 8 problems.",
        "Stratum 5 could be filled with only 0 of 8 problems.",
    ]
