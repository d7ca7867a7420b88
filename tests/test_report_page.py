"""The report's page in Chromium, if that is installed: on a desk, on a phone, in the dark and in print."""

import base64
import json
import re
import shutil
from io import BytesIO
from pathlib import Path

import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright
from tiny import HOSTILE, ROOT, json_lines

import mdm

pytestmark = pytest.mark.skipif(shutil.which("chromium") is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_run):
    """Decoded by confidence and by a decoder that revises. Its report has it twice, as two seeds of an arm."""
    folder = tmp_path_factory.mktemp("page")
    run = Path(shutil.copytree(tiny_run, folder / "run"))
    results = mdm.evaluate(run, decoders=["confidence", "revise:feedback=samples,budget=6,temperature=1", "oracle"])
    (run / "eval/results.json").write_text(json.dumps(results | {"masking": HOSTILE, "preset": HOSTILE}))
    replays = json_lines((run / "eval/replays.jsonl").read_text())
    replays[0]["reference"][0][0][0] = HOSTILE
    (run / "eval/replays.jsonl").write_text("\n".join(map(json.dumps, replays)))
    other = Path(shutil.copytree(run, folder / "other"))
    (other / "eval/results.json").write_text(json.dumps(results | {"masking": HOSTILE, "preset": HOSTILE, "seed": 1}))
    mdm.write_report([run, other], out=folder / "report.html")
    return run


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def opened(browser, run):
    """Opens the page offline. No test may see an error in it, or a request."""
    pages, trouble = [], []

    def open_page(path=run.parent / "report.html", **options):
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("request", lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request.url))
        page.goto(path.absolute().as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []


def replay_shown(page):
    return json.loads(page.locator(".replay script").text_content())[
        page.evaluate("document.querySelector('select').selectedIndex")
    ]


def test_users_text_stays_text(opened):
    page = opened()
    assert (page.title(), page.locator("section h2").all_inner_texts()) == ("Report", [f"addition-{HOSTILE}"])
    assert HOSTILE in page.locator("td").first.inner_text()
    assert HOSTILE in page.locator(".replay script").evaluate(
        "s => JSON.parse(s.textContent).map(r => r.reference[0][0][0])"
    )
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_demos_page_opens_with_its_findings_and_prints_to_twelve_pages(opened):
    demo = ROOT / "tests/fixtures/release-3/demo.json"
    path, findings = mdm.write_report(demo), mdm.compare(demo)
    for width, height in ((390, 844), (1280, 900)):
        page = opened(path, viewport={"width": width, "height": height})
        shown = page.locator(".finding")
        assert [each.get_attribute("data-verdict") for each in shown.all()] == [each.verdict for each in findings]
        assert max(each.bounding_box()["y"] + each.bounding_box()["height"] for each in shown.all()) < height
        assert "confidence shortcut" in page.locator("header dfn").all_inner_texts()
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 12


def test_an_audits_page_opens_with_its_verdict_and_lists_the_answers_to_review(opened):
    audit = next((ROOT / "tests/fixtures/release-1").rglob("audit.json"))
    page = opened(mdm.write_report(audit.parent.parent))
    assert "give its wrong answers away?" in page.locator(".finding").first.inner_text()
    listed = page.locator("[data-table=review] td:first-child").all_inner_texts()
    assert listed == [line["problem"] for line in json_lines(audit.with_name("review.jsonl").read_text())]


def test_each_file_downloads_as_it_is_in_the_folder(opened, run):
    page = opened()
    names = page.locator("a[download]").evaluate_all("links => links.map(link => link.download)")
    assert sorted(names) == sorted(path.name for path in run.parent.glob("report-files/*"))
    with page.expect_download() as started:
        page.locator("[data-table=scores] a", has_text="CSV").click()
    assert Path(started.value.path()).read_bytes() == next(run.parent.glob("report-files/*-scores.csv")).read_bytes()


def test_the_replay_counts_steps_as_the_files_do_and_ends_at_the_answers(opened, run):
    page = opened()
    replay, board = replay_shown(page), page.locator(".board").first
    failures, predictions = (
        json_lines((run / f"eval/{name}.jsonl").read_text()) for name in ("failures", "predictions")
    )
    wrong = next(line["first_wrong"] for line in failures if line["id"] == replay["id"])
    assert f"The first mistake that stays is at step {wrong['step']}: blank {wrong['position']} " in board.inner_text()
    assert board.locator(".wrong").all_inner_texts() == [wrong["token"]]
    board.click()
    page.keyboard.press("ArrowLeft")
    assert board.locator(".wrong").count() == 0
    page.get_by_role("button", name="Play").click()
    page.get_by_text("Step 5:").first.wait_for()
    sums = [text.split("= ")[-1].strip().lstrip("0") or "0" for text in page.locator(".board pre").all_inner_texts()]
    assert sums[:3] == [line["answer"] for line in predictions if line["id"] == replay["id"]]


def test_the_replay_shows_a_decoder_changing_its_mind(opened):
    page = opened()
    page.get_by_role("button", name="Next change of mind").click()
    board = page.locator(".board", has_text="revise")
    position, before, after = re.search(r'blank (\d) changes from "(\d)" to "(\d)"', board.inner_text()).groups()
    assert board.locator(".changed").count() > 0
    assert board.locator(".unit").all_inner_texts()[int(position)] == after
    page.get_by_label("One step back").click()
    assert board.locator(".unit").all_inner_texts()[int(position)] == before


def test_the_menu_and_the_boards_agree_after_back(opened):
    page = opened()
    page.get_by_label("Problem").select_option(index=1)
    Path("elsewhere.html").write_text("Elsewhere")
    page.goto(Path("elsewhere.html").absolute().as_uri())
    page.go_back()
    replay = replay_shown(page)
    assert f"problem {replay['id']}," in page.locator(".chosen").inner_text()
    assert replay["problem"].partition("+")[2] in page.locator(".board pre").first.inner_text()


def test_on_a_phone_nothing_is_cut_off_and_the_figures_can_be_read(opened):
    page = opened(viewport={"width": 360, "height": 740}, is_mobile=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("img:visible").count() == page.locator("figure").count()
    for image in page.locator("img:visible").all():
        svg = base64.b64decode(image.evaluate("image => image.currentSrc").partition(",")[2]).decode()
        scale = image.bounding_box()["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        assert scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) >= 10
    labels = page.get_by_label("Problem").locator("option").all_inner_texts()
    assert len(set(labels)) == len(labels) > 1
    table = page.locator(".scroll").first
    table.evaluate("table => table.scrollTo(10000, 0)")
    assert table.evaluate("table => table.scrollLeft") > 0
    assert table.locator("tbody td").first.bounding_box()["x"] >= 0
    page.get_by_text("Scroll the table sideways").first.wait_for()


def test_on_a_desk_no_table_is_cut_off(opened):
    page = opened(viewport={"width": 1280, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert max(page.locator(".scroll").evaluate_all("all => all.map(each => each.scrollWidth - each.clientWidth)")) == 0


def test_there_is_a_dark_theme(opened):
    page = opened(color_scheme="dark")
    text, ground = (
        int(re.search(r"\d+", page.evaluate(f"getComputedStyle(document.body).{part}"))[0])
        for part in ("color", "backgroundColor")
    )
    assert (text > 200, ground < 40) == (True, True)
    figures = (each.locator("img").first.screenshot() for each in (page, opened(color_scheme="light")))
    dark, light = (imread(BytesIO(figure))[..., :3] for figure in figures)
    assert dark.mean() < 0.2 < 0.8 < light.mean()
    assert dark.max() > 0.7  # its text and lines stand out


def test_in_print_every_table_is_whole_and_the_marks_stay(opened):
    page = opened(viewport={"width": 700, "height": 1000}, color_scheme="dark")  # A4, less its margins
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    page.emulate_media(media="print")
    for table in page.locator("table").all():
        box = table.bounding_box()
        assert table.is_visible()
        assert box["x"] + box["width"] <= 700
    assert page.locator(".board .wrong").first.evaluate("mark => getComputedStyle(mark).printColorAdjust") == "exact"
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
