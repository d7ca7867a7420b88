"""A part of the page, and how a comparison becomes one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mdm.report import background, comparison_plots as plots, comparison_tables as tables
from mdm.report.comparison import Comparison
from mdm.report.conclusions import conclusions, headline
from mdm.report.figure_style import Plot
from mdm.report.sources import Entry
from mdm.report.table_formats import Table

_REPLAYS_AN_ARM = 3


@dataclass(kw_only=True)
class Section:
    """In the order of the page."""

    title: str
    introduction: str = ""
    plots: Sequence[Plot] = ()  # the first opens the section, and the others follow the conclusions
    headline: str = ""  # the line under that first one
    main_tables: Sequence[Table] = ()
    replays: Sequence[dict[str, Any]] = ()
    conclusions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by question, with the short answer first
    findings: Sequence[str] = ()  # sentences that answer no one question
    notes: Sequence[str] = ()
    tables: Sequence[Table] = ()
    descriptions: Mapping[str, str] = field(default_factory=dict)  # of its arms and decoders


def comparison_section(c: Comparison) -> Section:
    section = Section(
        title=c.label,
        introduction=background.introduction(c),
        notes=[background.set_up(c), *background.caveats(c)],
        descriptions=c.descriptions,
    )
    if not c.strata:
        section.headline = "Every test problem was seen in training, so there is no held-out score."
        section.main_tables = [tables.seen(c)]
        return section
    section.plots = [plot for make in plots.ALL_PLOTS if (plot := make(c))]
    section.headline, section.conclusions, section.replays = headline(c), conclusions(c), _replays(c)
    section.main_tables = [table for make in tables.MAIN_TABLES if (table := make(c)).rows]
    section.tables = [table for make in tables.FURTHER_TABLES if (table := make(c)).rows]
    return section


def snapshots_section(entries: Sequence[Entry]) -> Section:
    """One run over its training, with an arm for each checkpoint."""
    c = Comparison(entries[0].results["preset"], {f"step {each.results['step']:,}": [each] for each in entries})
    last = Comparison(c.label, {c.results["masking"]: [entries[-1]]})
    section = Section(title=c.label, introduction=background.introduction(last), notes=[background.set_up(last)])
    section.plots, section.main_tables = (
        ([plots.snapshots(c)], [tables.summary(c)]) if c.strata else ([], [tables.seen(c)])
    )
    return section


def _replays(c: Comparison) -> list[dict[str, Any]]:
    """A few of each arm. First come the failures that the oracle's order solves."""

    def interest(replay: dict[str, Any]) -> tuple[bool, bool, bool]:
        solved, by_oracle = replay["decodings"][0]["solved"], replay["decodings"][-1]["solved"]
        return solved, not (solved or by_oracle), replay["stratum"] != c.hardest

    chosen = []
    for arm, entries in c.arms.items():
        stored: list[dict[str, Any]] = [
            r | {"run": f"{c.name(arm)}, seed {entry.seed}"} for entry in entries for r in entry.replays()
        ]
        stored.sort(key=interest)
        chosen += [replay for replay in stored if not replay["decodings"][0]["solved"]][:_REPLAYS_AN_ARM]
        chosen += [replay for replay in stored if replay["decodings"][0]["solved"]][:1]
    return sorted(chosen, key=interest)
