"""Rewrites the tables of docs/results.md from the study files beside this one: `python docs/results/tables.py`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean, stdev

from mdm.evaluation.statistics import Estimate
from mdm.report.comparison import Cell, Comparison, comparisons
from mdm.report.comparison_tables import remedies
from mdm.report.sources import read_sources
from mdm.report.table_formats import shown

HERE = Path(__file__).parent
PAGE = HERE.with_suffix(".md")
NEGLIGIBLE = 0.05  # an interval that allows less of an effect than this counts against it
FEWEST_FAILURES = 20
Row = Sequence[object]


def markdown(head: Row, rows: Iterable[Row]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *rows))


def spread(c: Comparison, cell: Cell, key: str = "solved") -> str:
    values = list(c.values(cell, key).values())
    return f"{100 * fmean(values):.1f} ± {100 * stdev(values):.1f}"


def points(estimate: Estimate | None) -> str:
    return shown(estimate, "percent±").replace("%", "")


def accuracy(studied: Sequence[Comparison]) -> str:
    decoders = ("confidence", "oracle", "random")

    def rows(c: Comparison, key: str) -> Iterator[Row]:
        hardest = c.headline_strata[-1]
        sizes = " + ".join(f"{c.mean(('uniform', 'oracle', s), 'n'):.0f}" for s in c.headline_strata)
        titles = [c.label + ("" if key == "solved" else f", `{key}`"), f"hardest: {hardest}", f"n = {sizes}", ""]
        for title, arm in zip(titles, c.arms, strict=True):
            yield [title, arm, *(spread(c, (arm, d, s), key) for s in c.headline_strata for d in decoders)]

    keys = {c.label: ("solved", "exact_match")[: 1 + (c.label == "countdown")] for c in studied}
    head = ["Task", "Masking", *(f"{part}: {d}" for part in ("Natural", "Hardest") for d in decoders)]
    return markdown(head, (row for c in studied for key in keys[c.label] for row in rows(c, key)))


def effect(estimate: Estimate | None, sign: int) -> tuple[str, str]:
    assert estimate is not None and estimate.low is not None and estimate.high is not None
    most = max(sign * estimate.low, sign * estimate.high)
    return points(estimate), "also seen" if estimate.sign == sign else "not seen" if most < NEGLIGIBLE else "undecided"


def mostly(count: int, failures: int) -> tuple[str, str]:
    verdict = "undecided" if failures < FEWEST_FAILURES else "also seen" if 2 * count > failures else "not seen"
    return f"{count} of {failures} failures", verdict


def claims(c: Comparison) -> Iterator[tuple[str, tuple[str, str]]]:
    hardest, task = c.headline_strata[-1], c.results["task"]

    def against_uniform(
        arm: str, stratum: str = hardest, decoder: str = "confidence", key: str = "solved"
    ) -> Estimate | None:
        return c.difference((arm, decoder, stratum), ("uniform", decoder, stratum), key)

    def errors(fact: str, value: str, *arms: str) -> tuple[str, str]:
        counts = sum((c.errors(arm, "confidence")[fact] for arm in arms), Counter[str]())
        return mostly(counts[value], counts.total())

    if task in ("addition", "maze", "listops"):
        yield f"PUMA is behind uniform on {hardest}", effect(against_uniform("puma"), -1)
        yield f"PAPL is behind uniform on {hardest}", effect(against_uniform("papl"), -1)
    if task in ("addition", "maze"):
        yield "The oracle restores PUMA (its gap)", effect(c.gap(("puma", "confidence", hardest)), 1)
    if task == "addition":
        yield "PAPL stays behind under the oracle", effect(against_uniform("papl", decoder="oracle"), -1)
        yield "PUMA's first wrong digit is at the top of the chain", errors("place", "top of a chain", "puma")
        yield "It is off by one", errors("off by", "1", "puma")
        failures = c.errors("puma", "confidence")["off by"].total()
        yield "It comes before the digit below it", mostly(c.total("puma", "confidence", "premature_errors"), failures)
        yield (
            "Its probability is high (0.9 or more)",
            mostly(c.total("puma", "confidence", "confident_errors"), failures),
        )
    if task == "maze":
        yield "Their errors cut one piece out of the path", errors("pieces removed", "1", "puma", "papl")
    if task == "listops":
        yield "PUMA stays behind under the oracle", effect(against_uniform("puma", decoder="oracle"), -1)
    if task == "countdown":
        for key in ("solved", "exact_match"):
            yield f"PUMA is behind on 11+ ways, by `{key}`", effect(against_uniform("puma", "11+", key=key), -1)
    if task == "sudoku":
        yield "PUMA is ahead of uniform (natural puzzles)", effect(against_uniform("puma", "natural"), 1)


def findings(studied: Sequence[Comparison]) -> str:
    rows = ([c.label * (i == 0), claim, *ours] for c in studied for i, (claim, ours) in enumerate(claims(c)))
    return markdown(["Task", "The paper finds", "Here", "Verdict"], rows)


def cures(studied: Sequence[Comparison]) -> str:
    def row(c: Comparison, stratum: str, arm: str) -> Row:
        found = {to: rest for s, start, to, *rest in remedies(c).rows if (s, start) == (stratum, f"{arm}, confidence")}
        gap, gain, closed, passes = found[f"{arm}, remask"]
        by_masking = found.get(f"{c.name('oracle')}, confidence", [None] * 3)
        masking = points(by_masking[1]), shown(by_masking[2], "percent")
        return [c.label, arm, points(gap), points(gain), shown(closed, "percent"), f"{passes:.2f}", *masking]

    head = ["Task", "From", "Gap", "`remask` gains", "Closed", "Passes ×", "`oracle` masking gains", "Closed"]
    return markdown(head, (row(c, c.headline_strata[-1], arm) for c in studied for arm in ("uniform", "puma")))


def diagnosis(studied: Sequence[Comparison]) -> str:
    def row(c: Comparison, arm: str) -> Row:
        kinds = ("trajectory_failures", "representation_failures", "premature_errors", "confident_errors")
        trajectory, representation, *errors = (c.total(arm, "confidence", kind) for kind in kinds)
        failures = trajectory + representation
        shares = [f"{count / failures:.0%}" if failures else "–" for count in (trajectory, *errors)]
        tau = c.mean((arm, "confidence", c.headline_strata[-1]), "kendall_tau", "diagnosis")
        coverage = c.coverage(arm).values()
        span = f"{min(coverage):.0%} to {max(coverage):.0%}"
        return [c.label * (arm == "uniform"), arm, f"{failures:,}", *shares, shown(tau, "number"), span]

    head = ["Task", "Masking", "Failures", "Trajectory", "Premature", "Confident", "τ", "Coverage"]
    return markdown(head, (row(c, arm) for c in studied for arm in c.arms))


def seeds(studied: Sequence[Comparison]) -> str:
    def row(c: Comparison, arm: str) -> Row:
        plain, oracle = (c.values((arm, decoder, c.headline_strata[-1])) for decoder in ("confidence", "oracle"))
        pairs = (f"{100 * plain[seed]:.0f} → {100 * oracle[seed]:.0f}" for seed in plain)
        natural, gap = spread(c, (arm, "confidence", "natural")), c.gap((arm, "confidence", c.headline_strata[-1]))
        return [c.label * (arm == "uniform"), arm, natural, *pairs, points(gap)]

    numbers = (f"Seed {entry.seed}" for entry in studied[0].arms["uniform"])
    return markdown(["Setting", "Masking", "Natural", *numbers, "Gap"], (row(c, a) for c in studied for a in c.arms))


def page() -> str:
    """The page, with each table put after the comment that names it."""
    fast, shortcut = (comparisons(read_sources([HERE / f"{name}.json"]).entries) for name in ("fast", "shortcut"))
    tables = {"accuracy": accuracy(fast), "seeds": seeds(shortcut)}
    tables |= {make.__name__: make([*fast, *shortcut]) for make in (findings, diagnosis, cures)}
    return re.sub(r"(<!-- (\w+) -->\n\n)(\|.*\n)*", lambda m: m[1] + tables[m[2]], PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
