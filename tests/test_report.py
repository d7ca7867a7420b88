"""The report's sentences and files."""

import csv
import inspect
import json
import re
import shutil
import subprocess
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import pytest
from mdm.report.answers import answers
from mdm.report.findings import caveats
from tiny import HOSTILE, ROOT

import mdm
from mdm.config.registry import BUILT_IN, description_of, lookup
from mdm.data.held_out import HeldOut
from mdm.evaluation.evaluator import Attempt, Scores
from mdm.masking.uniform import Uniform
from mdm.report import comparison_tables
from mdm.report.audit import audit_sections
from mdm.report.comparison import comparisons
from mdm.report.comparison_tables import remedies
from mdm.report.sources import Entry, read_sources
from mdm.report.table_formats import Table


def entries_with(run, n=1000, **arms):
    """For each arm and seed, the run's results with the given share solved by confidence; the oracle solves all."""
    for arm, shares in arms.items():
        for seed, share in enumerate(shares):
            results = deepcopy(mdm.load_run(run).results()) | {"seed": seed}
            for row, diagnosed in zip(results["rows"], results["diagnosis"], strict=True):
                row["solved"] = 1.0 if row["decoder"] == "oracle" else share
                row["n"] = n
                gap = 1 - row["solved"]
                diagnosed |= {"oracle_gap": gap, "gap_low": gap - 0.01, "gap_high": gap + 0.01}
            yield Entry(results, {}, Path("gone"), "sums", arm)


def test_a_note_that_many_runs_have_stands_once(tiny_run):
    entries = list(entries_with(tiny_run, base=[0.3, 0.6, 0.9]))
    for entry, count in zip(entries, ("7", "1,200", "7"), strict=True):
        entry.results["notes"] = [
            f"It ran out on {count} of 2,000 problems.",
            *(f"Stratum {label} could be filled with only 0 of 8 problems." for label in ("4", "5")),
        ]
    assert caveats(*comparisons(entries))[-3:] == [
        "It ran out on 7 of 2,000 problems. (That count is one run's, and others differ.)",
        "Stratum 4 could be filled with only 0 of 8 problems.",
        "Stratum 5 could be filled with only 0 of 8 problems.",
    ]


def test_the_share_of_a_gap_is_given_only_where_there_is_a_gap(tiny_run):
    for base, closed in (([0.59, 0.6, 0.61], pytest.approx(0.25)), ([0.3, 0.6, 0.9], None)):
        (compared,) = comparisons(list(entries_with(tiny_run, base=base, cure=[share + 0.1 for share in base])))
        assert remedies(compared).rows[0][5:] == [closed, 1]
    (compared,) = comparisons(list(entries_with(tiny_run, base=[0.89, 0.9, 0.91], worse=[0.5, 0.5, 0.5])))
    assert remedies(compared).rows[0][5] is None


def test_the_answers_say_who_is_best_and_how_sure_that_is_and_whether_it_is_the_shortcut(tiny_run):
    def answered(**arms):
        (compared,) = comparisons(list(entries_with(tiny_run, **arms)))
        return list(answers(compared).values())

    best, shortcut, remedy = answered(base=[0.5, 0.51, 0.52], good=[0.9, 0.9, 0.91])
    assert best.startswith("good. On the hardest problems (difficulty 4+)")
    assert shortcut.startswith("Yes, in all 6 runs.")
    assert remedy.startswith("No other decoder that was tried here does better: random.")
    best, shortcut, _ = answered(base=[0.84, 0.04, 1.0], other=[0.5, 0.6, 0.7])
    assert best.startswith("None is shown to be the best.")
    assert shortcut.startswith("Yes, in 5 of the 6 runs.")
    assert [answer[:15] for answer in answered(base=[1.0])] == ["Trained with ba", "It is not shown"]


def test_accuracy_against_passes_counts_what_is_solved_within_each_budget(tiny_run):
    held_out = HeldOut("test", [None] * 4, ["natural"] * 4, {"natural": "natural"})
    attempts = [
        Attempt(i, "", solved, solved, 0, 1, passes, False)
        for i, (solved, passes) in enumerate([(True, 9), (False, 2), (True, 3), (True, 3)])
    ]
    (row,) = Scores("confidence", held_out, attempts).by_passes()
    assert row["points"] == [[3, 0.5], [9, 0.75]]
    entries = list(entries_with(tiny_run, base=[0.75, 0.25]))
    entries[0].results["by_passes"] = [row]
    del entries[1].results["by_passes"]  # as in older results, which know only that it took 5 passes
    assert comparisons(entries)[0].by_passes(("base", "confidence", "natural")) == {3: 0.25, 5: 0.375, 9: 0.5}


def test_a_plug_in_describes_itself_and_does_not_inherit_a_description():
    @dataclass
    class Documented(Uniform):
        """Hides the
        first half.

        Options: none.
        """

    @dataclass
    class Silent(Uniform):
        pass

    assert (description_of(Documented), description_of(Silent)) == ("Hides the first half.", None)
    assert all("description" in vars(lookup(kind, name)) for kind in ("masking", "decoder") for name in BUILT_IN[kind])


def test_runs_are_seeds_of_one_arm_only_if_nothing_else_differs(tiny_run):
    entries = list(entries_with(tiny_run, uniform=[0.5] * 4))
    entries[2].results["config"]["optimizer"]["lr"] = 1
    entries[3].results["test_set"]["hash"] = "another"
    first, second = comparisons(entries)
    assert {arm: len(seeds) for arm, seeds in first.arms.items()} == {"uniform": 2, "uniform in gone": 1}
    assert second.label == "sums, test set anothe"


def test_text_stays_text_in_csv_and_latex():
    table = Table(
        "t", "", "", {"arm": "text", "gain": "percent±"}, [["=A1 & 5%_\\x{$}", (-0.5, -0.75, 0.25)], ["[b]", None]]
    )
    assert list(csv.reader(table.csv().splitlines())) == [
        ["arm", "gain", "gain low", "gain high"],
        ["'=A1 & 5%_\\x{$}", "-0.5", "-0.75", "0.25"],
        ["[b]", "", "", ""],
    ]
    assert r"=A1 \& 5\%\_\textbackslash{}x\{\$\}" in table.latex()
    assert r"{[}b{]} & -- \\" in table.latex()


def test_a_spreadsheet_takes_no_label_for_a_date():
    labels = ["4-7", "10-49", "1/2", "3:4", "mar-1", "2 May", "28+", "3", "natural", "[1, 2)", "decay"]
    cells = [
        row[0] for row in csv.reader(Table("t", "", "", {"stratum": "text"}, [[x] for x in labels]).csv().splitlines())
    ]
    assert cells[1:] == [f"'{label}" for label in labels[:6]] + labels[6:]


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="LaTeX is not installed")
def test_every_latex_table_compiles_and_fits_an_articles_page(tiny_run):
    arms = {HOSTILE: [0.1, 0.2], "α = 5, WITH_A_VERY_LONG_NAME_THAT_HAS_NO_SPACES_AT_ALL": [0.3, 0.4]}
    study = comparisons(read_sources([ROOT / "docs/results/fast.json"]).entries)[:2]
    makers = [
        make
        for _, make in inspect.getmembers(comparison_tables, inspect.isfunction)
        if make.__module__ == comparison_tables.__name__
    ]
    tables = [make(c) for c in (*comparisons(list(entries_with(tiny_run, **arms))), *study) for make in makers]
    audits = read_sources(list((ROOT / "tests/fixtures/release-1").rglob("audit.json"))).audits
    tables += [table for section in audit_sections(audits, with_plots=False) for table in section.tables]
    body = "\n".join(table.latex() for table in tables if table.rows)
    Path("all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx,longtable}}\begin{{document}}{body}\end{{document}}"
    )
    log = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True, text=True, errors="replace"
    )
    assert log.returncode == 0, log.stdout[-2000:]
    assert re.findall("Overfull.*", log.stdout) == []
    assert {"summary", "diagnosis", "errors", "measures"} <= {table.name for table in tables if table.rows}


def test_an_evaluation_writes_its_report_and_files(tiny_run):
    mdm.evaluate(tiny_run, overrides={"evaluation.report": True}, out="out")
    files = Path("out/report-files/tiny")
    assert "With confidence decoding" in Path("out/report.html").read_text()
    assert (files / "accuracy.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader((files / "accuracy.csv").read_text(encoding="utf-8-sig").splitlines()))
    stored = json.loads(Path("out/results.json").read_text())["rows"]
    assert [float(row["solved high"]) for row in rows] == pytest.approx([row["ci_high"] for row in stored], abs=1e-5)
    assert (files / "summary.tex").read_text().count(r"\\" + "\n") == 1 + 3  # the head, and a row a decoder


def test_what_cannot_be_reported_on_is_named(cli, tiny_run):
    assert "Nothing to report on in nowhere: it does not exist" in cli("report", "nowhere")[2]
    assert "ends in .html" in cli("report", tiny_run, "--out", "notes.txt")[2]
    Path("results.json").write_text('{"format": 1, "rows": [')
    assert "results.json is damaged or cut off" in cli("report", ".")[2]
    Path("results.json").write_text('{"format": 1, "rows": []}')
    assert cli("report", ".")[0] == 2
