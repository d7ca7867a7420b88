"""Rewrites the tables and the figure that the README and docs/results.md take from the studies' files.

A table follows a line such as `<!-- findings verifier shortcut -->`. It names a function of this file, the studies
with commas between them, and that function's further arguments. The verdicts come from the code behind `mdm.compare`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mdm.findings.comparison import Comparison, comparisons
from mdm.findings.finding import in_points
from mdm.findings.questions import findings_of
from mdm.findings.sources import read_sources
from mdm.report.comparison_figures import curves

HERE = Path(__file__).parent
PAGES = [HERE.parent.parent / "README.md", HERE.parent / "results.md"]
HEADINGS = {"replication": "12 digits", "digits32": "32 digits", "rotary": "Rotary"}


@cache
def compared(studies: str) -> dict[str, Comparison]:
    """Every task of the studies, by its heading."""
    return {
        HEADINGS.get(study) or c.label.removeprefix("small/").capitalize(): c
        for study in studies.split(",")
        for c in comparisons(read_sources([HERE / f"{study}.json"]).entries)
    }


def findings(studies: str, questions: str, subjects: str = "") -> Iterator[list[str]]:
    """Those whose question and subject match the two patterns, with a column for each task."""
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for heading, c in compared(studies).items():
        for each in findings_of(c):
            if re.fullmatch(questions, each.question) and re.search(subjects, each.subject):
                asks = each.subject[0].upper() + each.subject[1:] if each.question == "published" else each.asks
                rows[asks][heading] = f"**{each.verdict}**" + (
                    f", {in_points(each)}".replace(" points", "") if each.runs else ""
                )
    yield ["Claim" if questions == "published" else "Question", *compared(studies)]
    for asks, cells in rows.items():
        yield [asks, *(cells.get(heading, "") for heading in compared(studies))]


def arms(studies: str, *decoders: str) -> Iterator[list[str]]:
    """Each ranked arm's runs that count, and what they solve. The first decoder solves the natural problems."""
    yield ["Set-up", "Arm", "Runs that count", "Natural", *(f"Hardest, by `{each}`" for each in decoders)]
    for heading, c in compared(studies).items():
        for arm in c.ranked:
            shares = [c.solved(arm, decoders[0], c.usual), *(c.solved(arm, each, c.hardest) for each in decoders)]
            cells = [f"{share.value:.1%}" if share else "" for share in shares]
            yield [heading, f"`{arm}`", f"{len(c.counted(arm))}/{len(c.arms[arm])}", *cells]


def hardest(studies: str, *decoders: str) -> Iterator[list[str]]:
    """What every arm solves of the hardest problems, with the tasks side by side."""
    tasks = compared(studies)
    yield ["Arm", *(f"{heading}, by `{each}`" for heading in tasks for each in decoders)]
    for arm in next(iter(tasks.values())).arms:
        shares = (c.solved(arm, each, c.hardest) for c in tasks.values() for each in decoders)
        yield [f"`{arm}`", *(f"{share.value:.1%}" if share else "" for share in shares)]


def decoders(studies: str) -> Iterator[list[str]]:
    """On the first arm's hardest problems: each decoder's score, its cost, and whether it helps."""
    tasks = compared(studies)
    verdicts = {
        (c.label, x.subject): x.verdict for c in tasks.values() for x in findings_of(c) if x.question == "remedy"
    }
    yield ["Decoder", *(head for heading in tasks for head in (f"{heading} solved", "Passes", "Helps"))]
    arm, runs = next(iter(next(iter(tasks.values())).arms.items()))
    for decoder in runs[0].results["decoders"]:
        row = [f"`{decoder}`"]
        for c in tasks.values():
            solved, passes = (c.mean(arm, decoder, c.hardest, key) for key in ("solved", "passes"))
            row += [f"{solved:.1%}", f"{passes:.0f}", verdicts.get((c.label, decoder), "")]
        yield row


def rewritten(page: Path) -> str:
    def table(match: re.Match[str]) -> str:
        function, *arguments = match[2].split()
        heads, *rows = globals()[function](*arguments)
        lines = (f"| {' | '.join(row)} |" for row in (heads, *rows))
        return "\n".join([match[1], "", next(lines), "|---" * len(heads) + "|", *lines, ""])

    return re.sub(r"(<!-- (.+) -->)\n\n(?:\|.*\n)+", table, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page), encoding="utf-8")
    if figure := curves(*compared("digits32").values()):
        (HERE / "digits32-curves.svg").write_bytes(figure.images[0])
