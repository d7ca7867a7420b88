"""What `mdm.compare` finds, in studies whose truth is planted."""

import json
from pathlib import Path

import pytest
from planted import HARDEST, arm, compared, planted_results, write_study
from tiny import ROOT, TINY

import mdm
from mdm.findings.comparison import comparisons
from mdm.findings.entry import Entry

LOW, HIGH, ALL = [0.5, 0.51, 0.52, 0.49, 0.48], [0.9, 0.9, 0.91, 0.89, 0.9], [1.0] * 5


def found(question, study):
    """By subject."""
    path = study if isinstance(study, Path | list) else write_study(study)
    return {each.subject: each for each in mdm.compare(path) if each.question == question}


def shortcut(study):
    return found("shortcut", study)["confidence"]


def arms_of(*results):
    (comparison,) = comparisons([Entry(each, {}, Path("gone")) for each in results])
    return {label: len(seeds) for label, seeds in comparison.arms.items()}


def test_a_finding_is_one_row_and_one_sentence():
    finding = shortcut({"base": arm(confidence=LOW)})
    assert (finding.verdict, finding.runs, finding.task, finding.seeds_needed) == ("yes", 5, "sums", None)
    assert finding.low < finding.estimate == pytest.approx(0.5)
    assert finding.sentence == (
        "Does the model take the shortcut? Yes. Of the problems of difficulty 4+, the oracle's order solves 100.0% and "
        f"`confidence` 50.0%: +50.0 points [{100 * finding.low:.1f}, {100 * finding.high:.1f}], on 5 seeds."
    )


@pytest.mark.parametrize(
    ("confidence", "oracle", "verdict"),
    [
        (ALL, ALL, "no"),
        (LOW, LOW, "no"),
        (HIGH, LOW, "no"),
        (ALL[:3], ALL[:3], "undecided"),
        ([1.0, 1.0, 1.0, 1.0, 0.1], ALL, "undecided"),
        ([1.0] * 15 + [0.1], [1.0] * 16, "undecided"),  # ranks alone would rule the rare collapse out
        (LOW[:3], ALL[:3], "yes"),
        (LOW[:2], ALL[:2], "undecided"),
    ],
)
def test_no_needs_an_interval_that_rules_a_useful_effect_out(confidence, oracle, verdict):
    finding = shortcut({"base": arm(confidence=confidence, oracle=oracle)})
    assert finding.verdict == verdict
    assert (finding.seeds_needed or 0) > len(confidence) if verdict == "undecided" else finding.seeds_needed is None


def test_one_seed_decides_nothing_however_many_runs_it_has():
    study = {name: arm(name, confidence=[share]) for name, share in {"uniform": 0.9, "papl": 0.0, "puma": 0.1}.items()}
    findings = mdm.compare(write_study(study))
    assert [each.verdict for each in findings] == ["undecided"] * 3
    assert all("One seed decides nothing." in each.sentence for each in findings)
    assert all("on 1 seed, too few for an interval." in each.sentence for each in findings)
    assert all(each.sentence.endswith("seeds would decide it, if they agree.") for each in findings)
    assert findings[1].estimate == pytest.approx(-0.9)


@pytest.mark.parametrize(("seeds", "verdict"), [(1, "undecided"), (6, "yes")])
def test_a_lead_below_the_hardest_stratum_is_not_missed(seeds, verdict):
    runs = arm(confidence=[{"3": 0.5, HARDEST: 0}] * seeds, oracle=[{"3": 0.62, HARDEST: 0}] * seeds)
    finding = shortcut({"base": runs})
    assert (finding.verdict, finding.estimate) == (verdict, pytest.approx(0.12))
    assert "difficulty 3," in finding.sentence


def test_an_oracle_that_ran_only_for_the_diagnosis_still_answers():
    runs = arm(confidence=LOW)
    for results in runs:
        del results["decoders"]["oracle"]
        for part in ("rows", "diagnosis"):
            results[part] = [row for row in results[part] if row["decoder"] != "oracle"]
    assert shortcut({"base": runs}).estimate == pytest.approx(0.5)


def test_an_oracle_that_is_no_evidence_gives_no_verdict(cli, without_figures):
    runs = [each | {"caveat": "Its order carries the answer."} for each in arm(confidence=LOW)]
    assert shortcut({"base": runs}).verdict == "undecided"
    assert "Its order carries the answer." in " ".join(cli("report", "study.json")[1].split())


def test_each_decoder_is_set_against_confidence_and_the_best_comes_first():
    remedies = found("remedy", {"base": arm(confidence=LOW, random=[0.1] * 5, repair=HIGH, checked=[1.0, *[None] * 4])})
    assert {name: each.verdict for name, each in remedies.items()} == {
        "checked": "undecided",
        "repair": "yes",
        "random": "no",
    }
    assert list(remedies) == ["checked", "repair", "random"]
    assert "98.3% interval" in remedies["repair"].test


def test_arms_that_differ_only_in_their_decoders_are_a_remedy():
    study = {"base": arm(confidence=LOW), "repaired": arm(repair=ALL), "other": arm("papl", checked=ALL)}
    remedies = found("remedy", study)
    assert (remedies["repair"].verdict, remedies["repair"].estimate) == ("yes", pytest.approx(0.5))
    assert remedies["checked"].estimate is None  # its model never met `confidence`


def test_an_arm_is_compared_by_the_decoder_that_it_lists_first():
    study = {"base": arm(confidence=LOW, repair=ALL), "rollout": arm("rollout", revise=HIGH, confidence=[0.1] * 5)}
    finding = found("arms", study)["rollout"]
    assert (finding.verdict, finding.estimate) == ("yes", pytest.approx(0.4))
    assert finding.asks == "Does `rollout` by `revise` differ from `base` by `confidence`?"


def test_an_arm_that_is_behind_differs_too_and_arms_that_tie_do_not():
    arms = found("arms", {"base": arm(confidence=ALL), "a": arm("papl", confidence=LOW), "b": arm(confidence=ALL)})
    assert (arms["a"].verdict, arms["a"].high < 0, arms["b"].verdict) == ("yes", True, "no")


def test_a_run_that_did_not_learn_is_set_apart():
    dull = [planted_results("papl", seed, natural=0.03, confidence=0.0, repair=0.6, oracle=0.6) for seed in range(5)]
    findings = mdm.compare(write_study({"base": arm(confidence=ALL), "dull": dull}))
    assert {each.question: (each.verdict, each.runs) for each in findings} == {
        "shortcut": ("no", 5),
        "remedy": ("undecided", 0),
        "arms": ("undecided", 0),
    }


def test_a_study_says_what_counts_as_learned():
    runs = [*arm(confidence=LOW), planted_results(seed=5, natural=0.9, confidence=0.0)]
    assert shortcut(write_study({"base": runs})).runs == 6
    assert shortcut(write_study({"base": runs}, learned=0.95)).runs == 5


def test_a_study_keeps_its_verdicts_beside_another():
    Path("other").mkdir()
    first = write_study({"base": arm(confidence=LOW), "better": arm(confidence=HIGH)})
    other = write_study({"base": arm(confidence=HIGH), "third": arm(confidence=LOW)}, "other")
    other.write_text(json.dumps(json.loads(other.read_text()) | {"name": "other"}))
    together = mdm.compare([first, other])
    assert [each.sentence for each in together] == [each.sentence for each in mdm.compare(first) + mdm.compare(other)]
    assert {each.task for each in together} == {"sums", "sums in other"}


def test_a_run_that_was_cut_short_is_in_no_mean(cli, without_figures):
    runs = arm(confidence=[0.4, 0.4, 0.0])
    runs[2]["cut_short"] = True
    assert compared(base=runs).solved("base", "confidence", HARDEST).value == pytest.approx(0.4)
    assert "Seed 2 of `base` is set apart. It was cut short" in cli("report", "study.json")[1]


def test_a_score_is_the_mean_of_the_snapshots():
    results = planted_results(confidence=0.9)
    results["snapshots"] = {1: planted_results(confidence=0.3)["rows"], results["step"]: results["rows"]}
    assert shortcut({"base": [results]}).estimate == pytest.approx(0.4)


def test_an_arm_that_others_start_from_is_not_ranked_and_each_seed_has_its_own_start():
    arms = {"start": arm(confidence=[0.0] * 5), "base": arm(confidence=LOW), "other": arm("papl", confidence=HIGH)}
    for results in arms["base"] + arms["other"]:
        results["config"]["init_from"] = results["contents"]["init_from"] = f"seed{results['seed']}"
    ranked = found("arms", write_study(arms, starts_from={"base": "start", "other": "start"}))
    assert {name: (each.runs, each.estimate) for name, each in ranked.items()} == {"other": (10, pytest.approx(0.4))}


def test_the_papers_claims_get_a_verdict_each():
    arms = {
        "uniform": arm(confidence=ALL),
        "papl": arm("papl", confidence=ALL),
        "puma": arm("puma", confidence=LOW),
    }
    for results in (each for runs in arms.values() for each in runs):
        results["preset"] = "small/addition"
        for row in results["diagnosis"]:
            row |= {"premature_errors": 450, "confident_errors": 50, "errors": {"off by": {"1": 400, "2": 50}}}
    assert {says: each.verdict for says, each in found("published", arms).items()} == {
        "PUMA trails uniform masking": "yes",
        "the oracle's order restores PUMA": "yes",
        "PAPL trails uniform masking": "no",
        "PAPL trails even in the oracle's order": "no",
        "PUMA's first wrong digit is written too early": "yes",
        "PUMA is sure of its first wrong digit": "no",
        "PUMA's first wrong digit is off by one": "yes",
        "PUMA's first wrong digit is at the top of a carry chain": "no",
    }


# Only like is compared with like


def test_arms_are_compared_on_the_problems_that_all_of_them_hold_out():
    """Both solve the same half of the file. One of them was trained on the other half."""
    for name, has_seen in {"plain": False, "tuned": True}.items():
        lines = [{"id": i, "solved": i < 40, "seen": has_seen and i >= 40} for i in range(80)]
        lines = [line | {"decoder": "confidence", "stratum": HARDEST, "passes": 5} for line in lines]
        results = planted_results(
            name.replace("plain", "uniform").replace("tuned", "papl"), confidence=0.5 + has_seen / 2
        )
        results["test_set"]["seen_in_training"] = 40 * has_seen
        Path(name).mkdir()
        Path(name, "results.json").write_text(json.dumps(results))
        Path(name, "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert found("arms", ["plain", "tuned"])["papl"].estimate == 0
    Path("plain/predictions.jsonl").unlink()
    assert found("arms", ["plain", "tuned"])["papl"].estimate is None


def test_checkpoints_that_a_user_has_named_are_seeds_of_one_arm():
    runs = [each | {"checkpoint": f"seed{each['seed']}.ckpt"} for each in arm(confidence=LOW)]
    assert arms_of(*runs) == {"uniform": 5}
    runs[3]["checkpoint"], runs[4]["checkpoint"] = "best.ckpt", "step-2.ckpt"
    assert sorted(arms_of(*runs).values()) == [1, 4]


def test_a_fine_tuned_run_is_no_seed_of_one_from_scratch():
    scratch, tuned = arm(confidence=[0.0, 1.0])
    tuned["config"]["init_from"] = "pretrained"
    assert arms_of(scratch, tuned) == {"uniform": 1, "uniform, init_from=pretrained": 1}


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


def test_other_test_sets_are_not_compared_and_are_named_by_what_differs():
    run = mdm.train(TINY, overrides={"layout": "relative", "trainer.max_steps": 2}, out="run")
    for digits in (5, 6):
        mdm.evaluate(run, overrides={"task.digits": digits}, out=f"at{digits}")
    tasks = [each.task for each in mdm.compare(["at5", "at6"]) if each.question == "shortcut"]
    assert tasks == ["addition-tiny, task.digits=5", "addition-tiny, task.digits=6"]


def test_a_row_of_data_kinds_is_not_the_hardest_stratum():
    results = planted_results(confidence=0.5)
    results["rows"] += [row | {"stratum": "search", "kind": "category"} for row in results["rows"] if row["solved"] < 1]
    study = compared(base=[results])
    assert ([*study.kinds][-1], study.hardest) == ("search", HARDEST)


def test_where_fewer_is_harder_the_first_stratum_is_the_hardest():
    assert compared(base=[planted_results(confidence=0.5) | {"fewer_is_harder": True}]).hardest == "0-1"


# Audits


@pytest.mark.parametrize(
    ("alike", "control", "verdict"), [(1.0, 1.0, "no"), (0.9, 0.2, "yes"), (0.8, 0.78, "undecided")]
)
def test_compression_is_judged_against_its_control(alike, control, verdict):
    audit = json.loads(next((ROOT / "tests/fixtures/release-1").rglob("audit.json")).read_text())
    audit["strata"]["all"] |= {"n": 500, "solved": [0.5, 0.4, 0.6]}
    audit["modes"]["concise"]["compression"]["calibrated"] = {"alike": alike, "mismatched": control, "undefined": 0}
    Path("audit.json").write_text(json.dumps(audit))
    assert found("published", Path("audit.json"))["compression"].verdict == verdict
