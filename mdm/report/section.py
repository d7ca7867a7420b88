"""A part of the page, and how a comparison becomes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mdm.report import comparison_plots as plots, comparison_tables as tables
from mdm.report.answers import answers
from mdm.report.comparison import Comparison
from mdm.report.figure_style import Plot
from mdm.report.findings import caveats
from mdm.report.table_formats import Table

_REPLAYS_AN_ARM = 3


@dataclass
class Section:
    title: str
    about: str
    findings: Sequence[str]
    caveats: Sequence[str]
    plots: Sequence[Plot]
    tables: Sequence[Table]
    replays: Sequence[dict[str, Any]] = field(default_factory=list)
    task: str = ""  # what the reader must know first
    answers: Mapping[str, str] = field(default_factory=dict)  # by question
    descriptions: Mapping[str, str] = field(default_factory=dict)  # of its arms and decoders


def comparison_section(c: Comparison) -> Section:
    seeds, results = sorted({entry.seed for entry in c.entries}), c.results
    about = (
        f"Task {results['task']}, preset {results['preset']}, "
        f"{results['config']['trainer']['max_steps']:,} steps, "
        f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}. "
        f"{results['test_set']['size']:,} test problems: {results['test_set']['source']}."
    )
    figures = (plots.accuracy(c), plots.seeds(c), plots.passes(c), plots.failures(c), plots.training(c))
    makers = (
        tables.summary,
        tables.paper,
        tables.accuracy,
        tables.seeds,
        tables.samples,
        tables.likelihood,
        tables.differences,
        tables.diagnosis,
        tables.errors,
        tables.remedies,
        tables.cost,
    )
    filled = [table for make in makers if (table := make(c)).rows]
    task = f"The task: {results.get('description') or results['task'] + ', which gives no description.'}"
    drawn = list(filter(None, figures))
    return Section(c.label, about, [], caveats(c), drawn, filled, _replays(c), task, answers(c), c.descriptions)


def _replays(c: Comparison) -> list[dict[str, Any]]:
    """A few of each arm. First come the failures that the oracle's order solves."""

    def interest(replay: dict[str, Any]) -> tuple[bool, bool]:
        return replay["decodings"][0]["solved"], not replay["decodings"][-1]["solved"]

    chosen = []
    for arm, entries in c.arms.items():
        stored: list[dict[str, Any]] = [
            r | {"run": f"{c.name(arm)}, seed {entry.seed}"} for entry in entries for r in entry.replays()
        ]
        failed = [replay for replay in stored if not replay["decodings"][0]["solved"]]
        solved = [replay for replay in stored if replay["decodings"][0]["solved"]]
        chosen += failed[:_REPLAYS_AN_ARM] + solved[:1]
    return sorted(chosen, key=interest)
