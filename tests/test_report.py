"""The report's files, and what it prints. test_conclusions.py has its sentences."""

import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from planted import HARDEST, arm, compared, planted_results, write_study
from rich.console import Console
from tiny import HOSTILE, ROOT, TINY

import mdm
from mdm.config.registry import BUILT_IN, description_of, lookup
from mdm.data.held_out import HeldOut
from mdm.evaluation.evaluator import Attempt, Scores
from mdm.masking.uniform import Uniform
from mdm.report import comparison_plots, comparison_tables
from mdm.report.audit import audit_sections
from mdm.report.comparison import comparisons
from mdm.report.section import comparison_section
from mdm.report.sources import read_sources
from mdm.report.table_formats import Table
from mdm.report.terminal import findings_text

ESCAPE = "\x1b[2J"


@pytest.fixture
def without_plots(monkeypatch):
    """Drawing takes nearly all of a report's time."""
    monkeypatch.setattr(comparison_plots, "ALL_PLOTS", ())


def text_of_report():
    """The page, and the tables beside it."""
    files = [Path("report.html"), *Path("report-files").glob("*/*.csv"), *Path("report-files").glob("*/*.tex")]
    return "".join(file.read_text(encoding="utf-8") for file in files)


def test_accuracy_against_passes_counts_what_is_solved_within_each_budget():
    held_out = HeldOut("test", [None] * 4, ["natural"] * 4, {"natural": "natural"})
    attempts = [
        Attempt(i, "", solved, solved, [0], [1], passes, False)
        for i, (solved, passes) in enumerate([(True, 9), (False, 2), (True, 3), (True, 3)])
    ]
    (row,) = Scores("confidence", held_out, attempts).by_passes()
    assert row["points"] == [[3, 0.5], [9, 0.75]]
    new, old = planted_results(natural=0.75, confidence=0), planted_results(seed=1, natural=0.25, confidence=0)
    new["by_passes"], old["by_passes"] = [row], []  # older results know only that it took 5 passes
    assert compared(base=[new, old]).by_passes(("base", "confidence", "natural")) == {3: 0.25, 5: 0.375, 9: 0.5}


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
def test_every_latex_file_compiles_and_fits_an_articles_page():
    labels = (HOSTILE + ESCAPE, "α = 5, WITH_A_VERY_LONG_NAME_THAT_HAS_NO_SPACES_AT_ALL")
    planted = compared(**{label: arm(confidence=[0.1, 0.2]) for label in labels})
    study = comparisons(read_sources([ROOT / "docs/results/fast.json"]).entries)[0]
    makers = (*comparison_tables.MAIN_TABLES, *comparison_tables.FURTHER_TABLES)
    tables = [make(c) for c in (planted, study) for make in makers]
    audits = read_sources(list((ROOT / "tests/fixtures/release-1").rglob("audit.json"))).audits
    tables += [table for section in audit_sections(audits, with_plots=False) for table in section.tables]
    for name, content in comparison_plots.accuracy(planted).files.items():
        Path(name).write_bytes(content)
    body = "\n".join([*(table.latex() for table in tables if table.rows), r"\input{accuracy.figure.tex}"])
    Path("all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx,longtable}}\begin{{document}}{body}\end{{document}}"
    )
    log = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True, text=True, errors="replace"
    )
    assert log.returncode == 0, log.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*", log.stdout) == []
    assert {"summary", "diagnosis", "errors", "mistakes", "measures"} <= {table.name for table in tables if table.rows}


def test_a_summary_of_twelve_rows_is_one_latex_table_with_its_caption_and_the_spread():
    arms = {label: arm(confidence=[0.4, 0.6], random=[0.1, 0.1]) for label in "abcd"}
    latex = comparison_tables.summary(compared(**arms)).latex()
    assert latex.count(r"\toprule") == 1
    assert latex.count(r"50.0\% $\pm$14.1") == 4
    assert r"\caption{The share solved in each stratum. Means over the seeds" in latex


def test_a_figure_is_as_wide_as_a_papers_text_and_shows_any_label():
    plot = comparison_plots.accuracy(compared(**{f"_a{ESCAPE} $b$": arm(confidence=[0.5])}))
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", plot.pdf)[1]) == 5.5 * 72
    assert "_a␛[2J $b$" in ElementTree.fromstring(plot.svg).itertext()
    assert rb"\caption{Accuracy against difficulty." in plot.files["accuracy.figure.tex"]


def test_a_logarithmic_axis_has_plain_numbers():
    results = planted_results(confidence=0.5)
    results["by_passes"] = [{"decoder": "confidence", "stratum": "4+", "points": [[33, 0.2], [600, 0.5]]}]
    results["rows"] = [row | {"passes": 33} for row in results["rows"]]
    labels = list(ElementTree.fromstring(comparison_plots.passes(compared(base=[results])).svg).itertext())
    assert "100" in labels
    assert [label for label in labels if "$" in label] == []


def test_a_sweep_is_plotted_against_the_swept_value(monkeypatch):
    arms = {f"papl {alpha}": arm("papl", confidence=[share]) for alpha, share in ((1, 0.9), (5, 0.2))}
    sweep = {label: {"arm": "papl", "values": {"masking.alpha": int(label[-1])}} for label in arms}
    (study,) = comparisons(read_sources([write_study(arms, sweep=sweep)]).entries)
    panels = Figure().subplots(2)
    monkeypatch.setattr(comparison_plots, "plot", lambda *arguments, **_: arguments[-1](list(panels)))
    comparison_plots.sweep(study)
    assert panels[1].get_xlabel() == "masking.alpha"
    assert [label.get_text() for label in panels[1].get_xticklabels()] == ["1", "5"]
    assert list(panels[1].lines[0].get_ydata()) == [0.9, 0.2]


@pytest.mark.parametrize("width", [50, 80, 160])
def test_the_terminal_ends_with_a_table_in_which_no_cell_wraps(without_plots, width):
    study = compared(uniform=arm(confidence=[0.5, 0.6]), papl=arm("papl", confidence=[0.1, 0.2]))
    section, console = comparison_section(study), Console(file=io.StringIO(), width=width)
    console.print(findings_text([section]))
    lines = console.file.getvalue().splitlines()
    assert lines[-1].split()[:2] == ["papl", "oracle"]
    for label, decoder, *cells in section.main_tables[0].formatted():
        own = "\n".join(line for line in lines if line.split()[:2] == [label, decoder])
        assert [cell for cell in cells if cell not in own] == []


def test_no_escape_and_no_folder_of_a_study_reaches_the_terminal_or_a_file(cli, without_plots):
    runs = arm(confidence=[0.5])
    runs[0]["notes"] = [f"Level {ESCAPE} is empty."]
    failed = {"task": "sums", "arm": "b", "seed": 0, "cause": "Cannot read '/home/me/data/sums.csv': it is gone."}
    write_study({f"{ESCAPE} data.train_file=/home/me/mine.csv": runs}, failed=[failed])
    status, out, err = cli("report", ".")
    assert status == 0
    text = out + err + text_of_report()
    assert "\x1b" not in text
    assert "/home/me" not in text
    assert "data.train_file=mine.csv" in out
    assert "sums.csv" in text


def test_a_fine_tuned_runs_report_names_no_folder(cli, tiny_run, without_plots):
    Path("sums.csv").write_text("a,b\n" + "".join(f"{1000 + 7 * i},{2000 + 13 * i}\n" for i in range(40)))
    overrides = {"init_from": str(tiny_run), "data.train_file": str(Path("sums.csv").absolute()), "seed": 1}
    run = mdm.train(TINY, overrides=overrides | {"trainer.max_steps": 2}, out="tuned").path
    assert cli("report", tiny_run, run.absolute())[0] == 0
    text = text_of_report()
    assert "problems from sums.csv, starting from the weights of run." in text
    assert str(Path.cwd().parent) not in text


def test_seen_problems_are_listed_and_count_in_no_score(cli, without_plots):
    partly, wholly = planted_results(confidence=0.25), planted_results("papl", confidence=1.0)
    partly["seen"] = [row | {"solved": 1.0} for row in partly["rows"]]
    wholly |= {"seen": wholly["rows"], "rows": [], "diagnosis": [], "pooled": [], "by_passes": []}
    section = comparison_section(compared(wholly=[wholly], partly=[partly]))
    assert "`partly` with `confidence` scores highest: 25.0%" in section.headline
    scores, seen = section.main_tables
    assert ({row[0] for row in scores.rows}, {row[0] for row in seen.rows}) == ({"partly"}, {"partly", "wholly"})
    assert f"(difficulty {HARDEST})" in section.headline
    status, out, _ = cli("report", write_study({"wholly": [wholly]}))
    assert status == 0
    assert "there is no held-out score" in out


def test_a_report_replaces_its_own_files_and_none_of_the_users(cli, without_plots):
    study = write_study({"base": arm(confidence=[0.5])})
    (mine := Path("paper-files/figure.pdf")).parent.mkdir()
    mine.write_text("mine")
    status, _, err = cli("report", study, "--out", "paper.html")
    assert status == 2
    assert "paper-files would be replaced, and it is not mdm's" in err
    assert mine.read_text() == "mine"

    assert cli("report", study)[0] == 0
    mine = mine.rename("report-files/figure.pdf")
    assert cli("report", study)[0] == 0
    assert mine.read_text() == "mine"


def test_an_evaluation_writes_its_report_and_files(tiny_run):
    mdm.evaluate(tiny_run, overrides={"evaluation.report": True}, out="out")
    files = Path("out/report-files/tiny")
    assert "Accuracy against difficulty" in Path("out/report.html").read_text()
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
