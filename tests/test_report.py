"""The report's files, and what it prints. test_findings.py has its verdicts."""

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
from planted import HARDEST, arm, compared, planted_results, write_study
from rich.console import Console
from tiny import HOSTILE, ROOT, TINY

import mdm
from mdm.config.registry import BUILT_IN, description_of, lookup
from mdm.data.held_out import HeldOut
from mdm.evaluation.evaluator import Attempt, Scores
from mdm.findings.comparison import comparisons
from mdm.findings.sources import read_sources
from mdm.masking.uniform import Uniform
from mdm.report import comparison_figures as figures, comparison_tables as tables
from mdm.report.comparison import comparison_section
from mdm.report.table import Percent, Table
from mdm.report.terminal import findings_text

ESCAPE = "\x1b[2J"


def csv_of(table):
    return list(csv.reader(table.files("t", "")["t.csv"].decode("utf-8-sig").splitlines()))


def text_of_report():
    """The page, and the tables beside it."""
    files = [Path("report.html"), *Path("report-files").glob("*.csv"), *Path("report-files").glob("*.tex")]
    return "".join(file.read_text(encoding="utf-8") for file in files)


def test_accuracy_against_passes_counts_what_is_solved_within_each_budget():
    held_out = HeldOut("test", [None] * 4, ["natural"] * 4, {"natural": "natural"})
    attempts = [
        Attempt(i, "", solved, solved, [0], [1], passes, False)
        for i, (solved, passes) in enumerate([(True, 9), (False, 2), (True, 3), (True, 3)])
    ]
    (row,) = Scores("confidence", held_out, attempts).by_passes()
    assert row["points"] == [[3, 0.5], [9, 0.75]]


def test_a_cost_stands_beside_the_problems_that_it_was_measured_on():
    results = planted_results(repair=1.0)
    results["rows"] = [row | {"passes": 162 if row["stratum"] == HARDEST else 49} for row in results["rows"]]
    row = tables.scores(compared(base=[results])).rows[0]
    assert list(row)[3:] == ["natural problems", "passes (natural)", "problems of difficulty 4+", "passes (4+)"]
    assert (row["passes (natural)"], row["passes (4+)"]) == (49, 162)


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
    table = Table("t", "", "", [{"arm": "=A1 & 5%_\\x{$}", "gain": Percent(-0.5, -0.75, 0.25)}, {"arm": "[b]"}])
    assert csv_of(table) == [
        ["arm", "gain", "gain low", "gain high"],
        ["'=A1 & 5%_\\x{$}", "-0.5", "-0.75", "0.25"],
        ["[b]", "", "", ""],
    ]
    latex = table.files("t", "")["t.tex"].decode()
    assert r"=A1 \& 5\%\_\textbackslash{}x\{\$\}" in latex
    assert r"{[}b{]} & -- \\" in latex


def test_a_spreadsheet_takes_no_label_for_a_date():
    labels = ["4-7", "10-49", "1/2", "3:4", "mar-1", "2 May", "28+", "3", "natural", "[1, 2)", "decay"]
    cells = [row[0] for row in csv_of(Table("t", "", "", [{"arm": label} for label in labels]))]
    assert cells[1:] == [f"'{label}" for label in labels[:6]] + labels[6:]


def test_in_csv_a_stratum_needs_no_quote_and_points_are_points():
    section = comparison_section(compared(base=arm(confidence=[0.6] * 3)))
    by_name = {part.name: csv_of(part) for part in section.parts if isinstance(part, Table)}
    assert "problems of difficulty 0-1" in [row[2] for row in by_name["accuracy"]]
    assert dict(zip(*by_name["findings"], strict=True))["difference in points"] == "40"


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="LaTeX is not installed")
def test_the_latex_of_two_tasks_and_an_audit_compiles_in_one_document():
    labels = (HOSTILE + ESCAPE, "α = 5, WITH_A_VERY_LONG_NAME_THAT_HAS_NO_SPACES_AT_ALL")
    sums = write_study({label: arm(confidence=[0.1, 0.2]) for label in labels}).rename("sums.json")
    programs = write_study(
        {label: arm(confidence=[0.9], random=[0.5]) for label in "abcd"}, task=dict.fromkeys("abcd", "programs")
    )
    mdm.write_report([sums, programs, next((ROOT / "tests/fixtures/release-1").rglob("audit.json"))])
    folder = Path("report-files")
    body = "".join(rf"\input{{{file.name}}}\clearpage" for file in folder.glob("*.tex"))
    (folder / "all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-recorder", "all.tex"]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder)
    assert log.returncode == 0, log.stdout[-2000:]
    assert re.findall("Overfull.*|Float too large.*", log.stdout) == []
    included = set(re.findall(r"[\w-]+-accuracy\.pdf", (folder / "all.fls").read_text()))
    assert included == {"sums-accuracy.pdf", "programs-accuracy.pdf"}
    assert len({(folder / name).read_bytes() for name in included}) == 2
    assert r"\caption{programs. The share" in (folder / "programs-accuracy.figure.tex").read_text()


def test_a_figure_is_as_wide_as_a_papers_text_and_shows_any_label():
    label = f"_a{ESCAPE} $b$"
    svg, _, pdf = figures.accuracy(compared(base=arm(**{label: [0.5]}))).images
    assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)[1]) == 5.5 * 72
    assert "_a␛[2J $b$" in ElementTree.fromstring(svg).itertext()


def test_no_two_lines_share_a_colour():
    svg = figures.seeds(compared(base=arm(confidence=[0.5] * 16))).images[0].decode()
    assert len(set(re.findall(r"stroke: (#\w+)", svg))) == 16


def test_a_decoders_settings_are_one_line_with_intervals():
    costs = {"confidence": 33, "repair:rounds=4": 600, "repair:rounds=1": 70, "oracle": 33}
    results = planted_results(**{"confidence": 0.2, "repair:rounds=4": 0.9, "repair:rounds=1": 0.5})
    results["rows"] = [row | {"passes": costs[row["decoder"]]} for row in results["rows"]]
    figure = figures.passes(compared(base=[results]))
    line = figure.panels["base"]["repair"]
    assert [(round(cost), point.value) for cost, point in line.items()] == [(70, 0.5), (600, 0.9)]
    assert all(point.low < point.value < point.high for point in line.values())
    assert "128" in ElementTree.fromstring(figure.images[0]).itertext()


def test_a_sweep_is_plotted_against_the_swept_value():
    arms = {f"papl {alpha}": arm("papl", confidence=[share]) for alpha, share in ((1, 0.9), (5, 0.2))}
    sweep = {label: {"arm": "papl", "values": {"masking.alpha": int(label[-1])}} for label in arms}
    (study,) = comparisons(read_sources([write_study(arms, sweep=sweep)]).entries)
    line = figures.sweep(study).panels["papl: masking.alpha"]["confidence"]
    assert {value: point.value for value, point in line.items()} == {"1": 0.9, "5": 0.2}


def test_the_introduction_says_what_was_trained_on():
    base, other = arm(confidence=[0.5]), arm(confidence=[0.5])
    other[0]["config"]["data"] |= {"strata": [0, 2, 3, 4], "keep": [1, 0.5, 0, 0]}
    assert comparison_section(compared(base=base, other=other)).introduction.endswith(
        "Training of `base` was on generated problems. Training of `other` was on generated problems, "
        "with few of difficulty 2, 3, 4+."
    )


def test_arms_that_share_a_masking_are_told_apart():
    weak, strong = arm("papl", confidence=[0.5]), arm("papl", confidence=[0.5])
    weak[0]["config"]["masking"]["alpha"], strong[0]["config"]["masking"]["alpha"] = 1, 5
    assert comparison_section(compared(weak=weak, strong=strong)).descriptions["strong"] == "Its masking.alpha is 5.0."


def test_a_note_that_many_runs_have_stands_once():
    runs = arm(confidence=[0.5] * 3)
    for results, count in zip(runs, ("7", "1,200", "7"), strict=True):
        results["notes"] = [f"It ran out on {count} of 2,000 problems.", "Stratum 4 has only 0 of 8 problems."]
    assert comparison_section(compared(base=runs)).notes[-2:] == [
        "It ran out on 7 of 2,000 problems. (That count is one run's.)",
        "Stratum 4 has only 0 of 8 problems.",
    ]


@pytest.mark.parametrize("width", [50, 80, 160])
def test_the_terminal_ends_with_a_table_in_which_no_cell_wraps(width):
    study = compared(uniform=arm(confidence=[0.5, 0.6]), papl=arm("papl", confidence=[0.1, 0.2]))
    section, console = comparison_section(study), Console(file=io.StringIO(), width=width)
    console.print(findings_text([section]))
    lines = console.file.getvalue().splitlines()
    assert lines[-1].split()[:2] == ["papl", "oracle"]
    for label, decoder, *cells in tables.scores(study).cells:
        own = "\n".join(line for line in lines if line.split()[:2] == [label, decoder])
        assert [cell for cell in cells if cell not in own] == []


def test_no_escape_and_no_folder_of_a_study_reaches_the_terminal_or_a_file(cli, without_figures):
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


def test_a_fine_tuned_runs_report_names_no_folder(cli, tiny_run, without_figures):
    Path("sums.csv").write_text("a,b\n" + "".join(f"{1000 + 7 * i},{2000 + 13 * i}\n" for i in range(40)))
    overrides = {"init_from": str(tiny_run), "data.train_file": str(Path("sums.csv").absolute()), "seed": 1}
    run = mdm.train(TINY, overrides=overrides | {"trainer.max_steps": 2}, out="tuned").path
    assert cli("report", tiny_run, run.absolute())[0] == 0
    text = text_of_report()
    assert "problems from sums.csv, starting from the weights of run." in text
    assert str(Path.cwd().parent) not in text


def test_seen_problems_are_listed_and_count_in_no_score(cli, without_figures):
    partly, wholly = planted_results(confidence=0.25), planted_results("papl", confidence=1.0)
    partly["seen"] = [row | {"solved": 1.0} for row in partly["rows"]]
    wholly |= {"seen": wholly["rows"], "rows": [], "diagnosis": [], "pooled": [], "by_passes": []}
    study = compared(wholly=[wholly], partly=[partly])
    assert {row["arm"] for row in tables.scores(study).rows} == {"partly"}
    assert [row["seen problems"].value for row in tables.runs(study).rows] == [1, 1]
    status, out, _ = cli("report", write_study({"wholly": [wholly]}))
    assert status == 0
    assert "there is no held-out score" in out


def test_a_report_replaces_its_own_files_and_none_of_the_users(cli, without_figures):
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
    files = Path("out/report-files")
    assert "Which problems does the model get wrong?" in Path("out/report.html").read_text()
    assert (files / "addition-tiny-accuracy.pdf").read_bytes().startswith(b"%PDF")
    rows = csv.DictReader((files / "addition-tiny-accuracy.csv").read_text(encoding="utf-8-sig").splitlines())
    stored = json.loads(Path("out/results.json").read_text())["rows"]
    assert [float(row["solved high"]) for row in rows] == pytest.approx([row["ci_high"] for row in stored], abs=1e-5)


def test_what_cannot_be_reported_on_is_named(cli, tiny_run):
    assert "Nothing to report on in nowhere: it does not exist" in cli("report", "nowhere")[2]
    assert "ends in .html" in cli("report", tiny_run, "--out", "notes.txt")[2]
    Path("results.json").write_text('{"format": 1, "rows": [')
    assert "results.json is damaged or cut off" in cli("report", ".")[2]
    Path("results.json").write_text('{"format": 1, "rows": []}')
    assert cli("report", ".")[0] == 2
