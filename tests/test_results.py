"""The README and docs/results.md say what the committed files hold."""

import runpy

import pytest
from tiny import ROOT

import mdm
from mdm.config.identity import identity
from mdm.config.resolve import validate
from mdm.findings.sources import read_sources
from mdm.study.design import jobs_of, load_study


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_the_tables_are_those_of_the_committed_results(page):
    rewritten = runpy.run_path(str(ROOT / "docs/results/tables.py"))["rewritten"](ROOT / page)
    assert rewritten == (ROOT / page).read_text(encoding="utf-8")
    for study in ("replication", "digits32"):
        (claim,) = (x for x in mdm.compare(ROOT / f"docs/results/{study}.json") if "PUMA trails" in x.subject)
        assert f"| **{claim.verdict}**, {100 * claim.estimate:+.1f} [{100 * claim.low:.1f}, " in rewritten


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("docs/results/*.json"))])
def test_the_committed_results_are_those_of_the_whole_shipped_study(name):
    def what_counts(settings):
        keys = identity(settings, {})
        return keys | {"init_from": bool(keys["init_from"])}, settings.evaluation.decoders

    study, entries = load_study(name), read_sources([ROOT / f"docs/results/{name}.json"]).entries
    stored = {(each.task, each.arm, each.seed): what_counts(validate(each.results["config"])) for each in entries}
    assert stored == {(job.task, job.arm, job.settings.seed): what_counts(job.settings) for job in jobs_of(study, {})}
    assert {each.learned for each in entries} == {study.learned}


def test_a_study_of_the_last_release_sets_its_unlearned_run_apart():
    found = mdm.compare(ROOT / "tests/fixtures/release-3/study.json")
    (papl,) = (each for each in found if (each.question, each.subject) == ("arms", "papl"))
    assert papl.runs == 14  # of 16: seed 1 solves 2% under PAPL
    assert abs(papl.estimate) < 0.05
