"""The report's sentences, files and page. The page is opened in Chromium, if that is installed."""

import csv
import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from scipy import stats
from tiny import json_lines

import mdm
from mdm.report.comparison import comparisons
from mdm.report.comparison_tables import remedies
from mdm.report.findings import findings
from mdm.report.sources import Entry
from mdm.report.table_formats import Table

HOSTILE = '=1+1 </script><img src=x onerror="document.title=1"> $\\bad$ _50% & {x}'


def entries_with(run, n=1000, **arms):
    """For each arm and seed, the run's results with the given share solved by confidence; the oracle solves all."""
    for arm, shares in arms.items():
        for seed, share in enumerate(shares):
            results = deepcopy(mdm.load_run(run).results()) | {"seed": seed}
            for row, diagnosed in zip(results["rows"], results["diagnosis"], strict=True):
                row["solved"] = 1.0 if row["decoder"] == "oracle" else share
                row["n"] = n
                diagnosed["oracle_gap"] = 1 - row["solved"]
            yield Entry(results, {}, Path("gone"), "sums", arm)


def test_a_difference_is_called_only_if_its_seed_paired_interval_excludes_zero(tiny_run):
    """`steady` overlaps `base` widely, but is behind on every seed. `erratic` is further behind on average."""
    arms = {"base": [0.3, 0.6, 0.9], "steady": [0.21, 0.5, 0.79], "erratic": [0.5, 0.1, 0.3]}
    (compared,) = comparisons(list(entries_with(tiny_run, **arms)))
    low, high = stats.ttest_rel(arms["base"], arms["steady"]).confidence_interval()
    sentences = findings(compared)
    assert (
        f"On natural problems, steady is behind base by 10.0 points [{100 * low:.1f}, {100 * high:.1f}]." in sentences
    )
    assert not any("erratic is" in sentence for sentence in sentences)
    assert "base solves 60.0%, steady solves 50.0% and erratic solves 30.0%" in sentences[0]

    (single,) = comparisons(list(entries_with(tiny_run, base=[0.9], other=[0.1])))
    assert "Comparing the arms takes at least two seeds that they share." in findings(single)


def test_seeds_that_agree_on_one_problem_of_eight_show_no_difference(tiny_run):
    (compared,) = comparisons(list(entries_with(tiny_run, n=8, base=[7 / 8] * 3, other=[1.0] * 3)))
    assert any(sentence.startswith("No arm is shown to differ") for sentence in findings(compared))


def test_the_share_of_a_gap_is_given_only_where_there_is_a_gap(tiny_run):
    for base, closed in (([0.59, 0.6, 0.61], pytest.approx(0.25)), ([0.3, 0.6, 0.9], None)):
        (compared,) = comparisons(list(entries_with(tiny_run, base=base, cure=[share + 0.1 for share in base])))
        assert remedies(compared).rows[0][5:] == [closed, 1]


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
    assert table.latex().splitlines()[4:6] == [
        r"=A1 \& 5\%\_\textbackslash{}x\{\$\} & -50.0\% {[}-75.0, 25.0{]} \\",
        r"{[}b{]} & -- \\",
    ]


def test_an_evaluation_writes_its_report_and_files(tiny_run):
    mdm.evaluate(tiny_run, overrides={"evaluation.report": True}, out="out")
    files = Path("out/report-files/tiny")
    assert "With confidence decoding" in Path("out/report.html").read_text()
    assert (files / "accuracy.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader((files / "accuracy.csv").read_text(encoding="utf-8-sig").splitlines()))
    stored = json.loads(Path("out/results.json").read_text())["rows"]
    assert [float(row["solved high"]) for row in rows] == pytest.approx([row["ci_high"] for row in stored], abs=1e-5)
    assert (files / "diagnosis.tex").read_text().count(r"\\") == len(stored) + 1


def test_what_cannot_be_reported_on_is_named(cli, tiny_run):
    assert "Nothing to report on in nowhere: it does not exist" in cli("report", "nowhere")[2]
    assert "ends in .html" in cli("report", tiny_run, "--out", "notes.txt")[2]
    Path("results.json").write_text('{"format": 1, "rows": [')
    assert "results.json is damaged or cut off" in cli("report", ".")[2]
    Path("results.json").write_text('{"format": 1, "rows": []}')
    assert cli("report", ".")[0] == 2


@pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed")
def test_the_page_works_offline_replays_a_failure_and_keeps_text_as_text(cli, tiny_run):
    run = Path(shutil.copytree(tiny_run, "run"))
    results, replay = mdm.load_run(run).results(), json_lines((run / "eval/replays.jsonl").read_text())[0]
    replay["reference"][0][0][0] = HOSTILE
    (run / "eval/results.json").write_text(json.dumps(results | {"masking": HOSTILE, "preset": HOSTILE}))
    (run / "eval/replays.jsonl").write_text(json.dumps(replay))
    assert cli("report", run)[0] == 0
    predictions = json_lines((run / "eval/predictions.jsonl").read_text())
    answers = [line["answer"] for line in predictions if line["id"] == replay["id"]][:2]
    wrong = replay["decodings"][0]["first_wrong"]

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, trouble, requests = browser.new_page(offline=True), [], []
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("report.html").absolute().as_uri())

        def sums():
            return [text.split("= ")[-1].strip() for text in page.locator(".board pre").all_inner_texts()[:2]]

        assert (page.title(), page.locator("h2").all_inner_texts()) == ("Report", ["Findings", HOSTILE])
        assert f"{HOSTILE} solves" in page.locator("#findings li").first.inner_text()
        assert HOSTILE in page.locator(".board pre").last.inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
        assert page.locator(".board").first.locator(".wrong").all_inner_texts() == [wrong["token"]]
        assert [text.count("·") for text in sums()] == [4 - wrong["step"]] * 2
        page.get_by_label("One step back").click()
        assert page.locator(".board").first.locator(".wrong").count() == 0
        page.get_by_role("button", name="Play").click()
        page.get_by_text("Step 5:").first.wait_for()
        assert [text.lstrip("0") or "0" for text in sums()] == answers
    assert trouble == []
    assert [url for url in requests if not url.startswith(("data:", "file:"))] == []
