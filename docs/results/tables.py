"""Run this to rewrite the tables and figures of docs/results.md from the studies beside it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from scipy.stats import fisher_exact, t

from mdm.evaluation.statistics import wilson_interval
from mdm.report import comparison_plots
from mdm.report.comparison import Cell, Comparison, comparisons
from mdm.report.sources import read_sources

HERE = Path(__file__).parent
PAGE = HERE.with_suffix(".md")
LEARNED, KEPT = 0.99, 0.9  # the shares of the natural sums and of the long chains, in the small study
DECODERS = ("confidence", "oracle", "repair")
BASE = ("uniform", "confidence")
Row = Sequence[object]


def study(name: str) -> list[Comparison]:
    return comparisons(read_sources([HERE / f"{name}.json"]).entries)


def markdown(head: Row, rows: Iterable[Row]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *rows))


def spread(c: Comparison, cell: Cell, key: str = "solved") -> str:
    values = list(c.values(cell, key).values())
    return f"{100 * fmean(values):.1f} ± {100 * stdev(values):.1f}"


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


def cure(studied: Sequence[Comparison]) -> str:
    decoders = ("confidence", "checked", "repair", "oracle")

    def row(c: Comparison, arm: str) -> Row:
        plain, repaired = (
            c.values((arm, decoder, "natural"), "passes").values() for decoder in ("confidence", "repair")
        )
        natural = " → ".join(
            f"{100 * fmean(c.values((arm, d, 'natural')).values()):.1f}" for d in ("confidence", "repair")
        )
        hardest = (spread(c, (arm, decoder, c.hardest)) for decoder in decoders)
        title = f"{c.label}, {c.hardest}" if arm == "uniform" else ""
        return [title, arm, *hardest, f"{natural}, in {fmean(repaired) / fmean(plain):.2f} × the passes"]

    head = ["Task", "Masking", *(f"`{decoder}`" for decoder in decoders), "Natural: `confidence` → `repair`"]
    return markdown(head, (row(c, arm) for c in studied for arm in c.arms))


# The small study


def learned(c: Comparison, arm: str) -> list[int]:
    return [seed for seed, share in c.values((arm, "confidence", "natural")).items() if share >= LEARNED]


def losing(c: Comparison, arm: str, decoder: str = "confidence") -> list[int]:
    """The seeds that have learned, and lose the long chains both by confidence and by that decoder."""
    shares = [c.values((arm, each, c.hardest)) for each in ("confidence", decoder)]
    return [seed for seed in learned(c, arm) if all(by_seed[seed] < KEPT for by_seed in shares)]


def step_of_learning(c: Comparison, arm: str) -> float:
    """The median step at which validation first reaches `LEARNED`."""
    curves = (entry.curves["val/natural/confidence"] for entry in c.arms[arm] if entry.seed in learned(c, arm))
    return median(min((step for step, share in curve if share >= LEARNED), default=inf) for curve in curves)


def small(c: Comparison) -> str:
    def row(arm: str) -> Row:
        seeds, lost = learned(c, arm), len(losing(c, arm))
        low, high = wilson_interval(lost, len(seeds))
        means = (fmean(c.values((arm, decoder, c.hardest))[seed] for seed in seeds) for decoder in DECODERS)
        counts = f"{len(seeds)} of {len(c.arms[arm])}", f"{step_of_learning(c, arm):,.0f}"
        return [
            arm,
            *counts,
            f"{lost} of {len(seeds)} [{low:.0%}, {high:.0%}]",
            *(f"{100 * mean:.1f}" for mean in means),
        ]

    head = ["Masking", "Learned", "By step (median)", "Lose the long chains", *(f"Their mean: `{d}`" for d in DECODERS)]
    return markdown(head, map(row, c.arms))


def verdicts(c: Comparison) -> str:
    def lost(arm: str) -> int:
        return len(losing(c, arm))

    def restored(arm: str, decoder: str) -> int:
        return lost(arm) - len(losing(c, arm, decoder))

    def p_value(arm: str) -> float:
        table = [[lost(each), len(learned(c, each)) - lost(each)] for each in (arm, "uniform")]
        return fisher_exact(table, alternative="greater").pvalue

    def against_uniform(arm: str) -> str:
        return f"p = {p_value(arm):.2g}; it restores {restored(arm, 'oracle')} of {lost(arm)}"

    def of_pumas_failures(key: str) -> list[Any]:
        by_seed = c.values(("puma", "confidence", c.hardest), key, "diagnosis")
        return [by_seed[seed] for seed in learned(c, "puma")]

    facts = {
        fact: sum((Counter(errors.get(fact, {})) for errors in of_pumas_failures("errors")), Counter[str]())
        for fact in ("off by", "place")
    }
    counts = {
        "early": sum(of_pumas_failures("premature_errors")),
        "sure": sum(of_pumas_failures("confident_errors")),
        "off by one": facts["off by"]["1"],
        "at the chain's top": facts["place"]["top of a chain"],
    }
    failures, all_lost = facts["place"].total(), sum(map(lost, c.arms))
    repaired = sum(restored(arm, "repair") for arm in c.arms)
    steps = step_of_learning(c, "puma-mixed"), step_of_learning(c, "puma")
    claims = [
        (
            "Uniform masking keeps the long chains",
            "At most one run loses them",
            f"{lost('uniform')} of {len(learned(c, 'uniform'))}",
            lost("uniform") <= 1,
        ),
        (
            "PUMA loses some, and the oracle restores them",
            "More runs lose them than under `uniform` (Fisher, one-sided, p < 0.05), and it restores most",
            against_uniform("puma"),
            p_value("puma") < 0.05 and 2 * restored("puma", "oracle") > lost("puma"),
        ),
        (
            "PAPL loses them, and the oracle does not",
            "The same test, and it restores under half",
            against_uniform("papl"),
            p_value("papl") < 0.05 and 2 * restored("papl", "oracle") < lost("papl"),
        ),
        *(
            (
                f"PUMA's first wrong digit is {what}",
                "In most failures on the long chains",
                f"{count:,} of {failures:,}",
                2 * count > failures,
            )
            for what, count in counts.items()
        ),
        (
            "Ours: `repair` restores those models",
            "Most of the runs that lose the chains",
            f"{repaired} of {all_lost}",
            2 * repaired > all_lost,
        ),
        (
            "Ours: mixing keeps PUMA's speed without the loss",
            "At most one run loses them, and it learns no later",
            f"{lost('puma-mixed')} lose them; step {steps[0]:,.0f} against {steps[1]:,.0f}",
            lost("puma-mixed") <= 1 and steps[0] <= steps[1],
        ),
    ]
    return markdown(
        ["Claim", "Test", "Found", "Verdict"], ([*row, "holds" if holds else "not shown"] for *row, holds in claims)
    )


def seeds(c: Comparison) -> str:
    def cell(arm: str, seed: int) -> str:
        text = " / ".join(f"{100 * c.values((arm, decoder, c.hardest))[seed]:.0f}" for decoder in DECODERS)
        return text if seed in learned(c, arm) else f"({text})"

    numbers = [entry.seed for entry in c.arms["uniform"]]
    return markdown(["Seed", *c.arms], ([seed, *(cell(arm, seed) for arm in c.arms)] for seed in numbers))


# Its mazes and Sudokus


def others(studied: Sequence[Comparison]) -> str:
    def row(c: Comparison, arm: str) -> Row:
        cells = ((arm, decoder, stratum) for stratum in ("natural", c.hardest) for decoder in DECODERS)
        return [f"{c.label}, {c.hardest}" if arm == "uniform" else "", arm, *(spread(c, cell) for cell in cells)]

    head = ["Task", "Masking", *(f"{part}: `{d}`" for part in ("Natural", "Hardest") for d in DECODERS)]
    return markdown(head, (row(c, arm) for c in studied for arm in c.arms))


def other_verdicts(studied: Sequence[Comparison]) -> str:
    maze, sudoku = (next(c for c in studied if task in c.label) for task in ("maze", "sudoku"))

    def trails(c: Comparison, arm: str, other: str) -> tuple[str, bool]:
        own, others = (c.values((each, "confidence", c.hardest)) for each in (arm, other))
        gaps = [100 * (own[seed] - others[seed]) for seed in own]
        mean, half = fmean(gaps), t.ppf(0.975, len(gaps) - 1) * stdev(gaps) / len(gaps) ** 0.5
        return f"{mean:+.1f} points [{mean - half:+.1f}, {mean + half:+.1f}]", mean + half < 0

    restored, goal = (fmean(maze.values((*cell, maze.hardest)).values()) for cell in (("puma", "oracle"), BASE))
    claims = [
        ("Mazes: PUMA trails uniform on long corridors", *trails(maze, "puma", "uniform")),
        ("Mazes: so does PAPL", *trails(maze, "papl", "uniform")),
        ("Mazes: the oracle restores PUMA", f"{100 * restored:.1f} against {100 * goal:.1f}", restored >= goal),
        ("Sudoku: uniform trails PUMA", *trails(sudoku, "uniform", "puma")),
    ]
    return markdown(
        ["Claim", "Found", "Verdict"], ([*row, "holds" if holds else "not shown"] for *row, holds in claims)
    )


def page() -> str:
    """The page, with each table put after the comment that names it."""
    tables = {"accuracy": accuracy(study("fast")), "cure": cure(study("demo"))}
    tables |= {make.__name__: make(*study("small")) for make in (small, verdicts, seeds)}
    tables |= {make.__name__: make(study("small_others")) for make in (others, other_verdicts)}
    return re.sub(
        r"(<!-- (\w+) -->\n\n)(\|.*\n)*\n?", lambda m: f"{m[1]}{tables[m[2]]}\n", PAGE.read_text(encoding="utf-8")
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    for plot in (comparison_plots.seeds(*study("small")), comparison_plots.curves(*study("small"))):
        assert plot is not None
        (HERE / f"small-{plot.name}.svg").write_bytes(plot.svg)
