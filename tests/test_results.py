"""docs/results.md says what its committed files hold."""

import runpy

import pytest
from mdm.report.sources import read_sources
from tiny import ROOT

from mdm.config.identity import identity, with_every_option
from mdm.config.resolve import validate
from mdm.study.design import jobs_of, load_study


def test_the_tables_are_those_of_the_committed_results():
    page = runpy.run_path(str(ROOT / "docs/results/tables.py"))["page"]()
    assert page == (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert page.count("| --- |") >= 5


@pytest.mark.parametrize(
    ("name", "changes", "flags"),
    [
        ("small", {}, {}),
        ("small_others", {}, {}),
        ("demo", {"seeds": [0, 1, 2, 3, 4]}, {}),
        ("fast", {}, {"trainer.fillers": "each"}),  # as its file of format 1 says; its layouts have none
    ],
)
def test_the_committed_results_are_those_of_the_whole_shipped_study(name, changes, flags):
    def what_counts(settings):
        return identity(with_every_option(settings), {}), settings.evaluation.decoders

    entries = read_sources([ROOT / f"docs/results/{name}.json"]).entries
    stored = {(each.task, each.arm, each.seed): what_counts(validate(each.results["config"])) for each in entries}
    jobs = jobs_of(load_study(name, **changes), flags)
    assert stored == {(job.task, job.arm, job.settings.seed): what_counts(job.settings) for job in jobs}
