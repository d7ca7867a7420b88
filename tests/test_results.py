"""docs/results.md says what its committed files hold."""

import runpy

import pytest
from tiny import ROOT

from mdm.config.identity import with_every_option
from mdm.config.resolve import validate
from mdm.report.sources import read_sources
from mdm.study.design import jobs_of, load_study


def test_the_tables_are_those_of_the_committed_results():
    page = runpy.run_path(str(ROOT / "docs/results/tables.py"))["page"]()
    assert page == (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert page.count("| --- |") >= 5


@pytest.mark.parametrize("name", ["fast", "shortcut"])
def test_the_committed_results_are_those_of_the_whole_shipped_study(name):
    stored = {
        (e.task, e.arm, e.seed): e.results["config"] for e in read_sources([ROOT / f"docs/results/{name}.json"]).entries
    }
    planned = {(job.task, job.arm, job.settings.seed): job.settings for job in jobs_of(load_study(name), {})}
    assert {run: with_every_option(validate(config)) for run, config in stored.items()} == {
        run: with_every_option(settings) for run, settings in planned.items()
    }
