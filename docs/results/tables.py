"""Rewrites the tables and the figure that the README and docs/results.md take from the studies' files.

A table follows a line such as `<!-- findings verifier shortcut -->`. It names a function of this file, a study, and
that function's further arguments. Every verdict is that of `mdm.compare`.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import mdm
from mdm.findings.comparison import Comparison, comparisons
from mdm.findings.finding import in_points
from mdm.findings.sources import read_sources
from mdm.report.comparison_figures import curves

HERE = Path(__file__).parent
PAGES = [HERE.parent.parent / "README.md", HERE.parent / "results.md"]


@cache
def compared(study: str) -> list[Comparison]:
    return comparisons(read_sources([HERE / f"{study}.json"]).entries)


def findings(study: str, questions: str, subjects: str = "") -> Iterator[list[str]]:
    """Those whose question and subject match the two patterns."""
    has_tasks = len(compared(study)) > 1
    yield ["Task"] * has_tasks + ["Claim" if questions == "published" else "Question", "Verdict", "Difference"]
    for each in mdm.compare(HERE / f"{study}.json"):
        if re.fullmatch(questions, each.question) and re.search(subjects, each.subject):
            asks = each.subject[0].upper() + each.subject[1:] if each.question == "published" else each.asks
            yield [each.task] * has_tasks + [asks, f"**{each.verdict}**", in_points(each) if each.runs else ""]


def arms(study: str, *decoders: str) -> Iterator[list[str]]:
    """Each arm's runs that count, and what they solve. The natural problems are those of the first decoder."""
    has_tasks = len(compared(study)) > 1
    yield ["Task"] * has_tasks + ["Arm", "Runs that count", "Natural", *(f"Hardest, `{each}`" for each in decoders)]
    for c in compared(study):
        for arm in c.arms:
            shares = [c.solved(arm, decoders[0], c.usual), *(c.solved(arm, each, c.hardest) for each in decoders)]
            cells = [f"{share.value:.1%}" if share else "" for share in shares]
            yield [c.label] * has_tasks + [f"`{arm}`", f"{len(c.counted(arm))} of {len(c.arms[arm])}", *cells]


def decoders(study: str) -> Iterator[list[str]]:
    """On the first arm's hardest problems: each decoder's score, its cost, and whether it helps."""
    verdicts = {(x.task, x.subject): x.verdict for x in mdm.compare(HERE / f"{study}.json") if x.question == "remedy"}
    tasks = compared(study)
    yield ["Decoder", *(head for c in tasks for head in (f"{c.label.capitalize()} solved", "Passes", "Helps"))]
    arm = next(iter(tasks[0].arms))
    for decoder in tasks[0].arms[arm][0].results["decoders"]:
        row = [f"`{decoder}`"]
        for c in tasks:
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
    if figure := curves(compared("digits32")[0]):
        (HERE / "digits32-curves.svg").write_bytes(figure.images[0])
