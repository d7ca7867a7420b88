"""Results for a terminal: an evaluation as a table of strata × decoders, and a report's main tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from mdm.evaluation.schemas import ResultRow
from mdm.report.table_formats import shown
from mdm.run.schemas import Results

if TYPE_CHECKING:
    from mdm.report.section import Section

_GAP = 2  # letters between two columns


@dataclass(frozen=True)
class UnwrappedTable:
    """No cell wraps. The columns that do not fit go into a further table, which repeats those that name a row."""

    heads: Sequence[str]
    rows: Sequence[Sequence[str]]
    name_columns: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [
            max(map(cell_len, [*head.split(), *cells])) for head, *cells in zip(self.heads, *self.rows, strict=True)
        ]
        names = list(range(self.name_columns))
        parts = [[*names]]
        for column in range(self.name_columns, len(widths)):
            needed = sum(widths[each] + _GAP for each in parts[-1]) + widths[column]
            if needed > options.max_width and parts[-1] != names:
                parts.append([*names])
            parts[-1].append(column)
        for part in parts:
            table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, _GAP - 1), pad_edge=False, show_edge=False)
            for column in part:
                side: Any = "left" if column in names else "right"
                table.add_column(Text(self.heads[column]), justify=side, width=widths[column])
            for row in self.rows:
                table.add_row(*(Text(row[column], no_wrap=True) for column in part))
            yield from (Text(), table)


def results_table(results: Results) -> Group:
    length = f"step {results['step']:,}" + (" (shortened)" if results["shortened"] else "")
    masking = f"{results['masking']} masking" + (" (solver-supervised)" if results["solver_supervised"] else "")
    title = f"Preset {results['preset']}, {masking}, seed {results['seed']}, {length}"
    test_set = results["test_set"]
    footer = [
        "Percent solved, with Wilson 95% intervals.",
        f"Training problems: {results['training_set']['source']}. Test problems: {test_set['source']}.",
        *([f"{test_set['skipped']:,} invalid problems were skipped."] if test_set["skipped"] else []),
        *_paper(results),
        *_sampled(results),
        *results["notes"],
        *filter(None, [results["caveat"]]),
    ]
    tables: list[RenderableType] = [_by_stratum(results["rows"])] if results["rows"] else []
    if snapshots := results.get("snapshots"):
        tables = [
            part for step, rows in snapshots.items() if rows for part in (Text(f"\nStep {step:,}"), _by_stratum(rows))
        ]
    if seen := results["seen"]:
        tables += [Text("\nSeen in training (no held-out score)", style="bold"), _by_stratum(seen)]
    return Group(Text(title, style="bold"), *tables, Text("\n".join(["", *footer]), style="dim"))


def findings_text(sections: Sequence["Section"]) -> Group:
    """For a comparison, the short answers and the main tables. For an audit, its findings."""
    parts: list[RenderableType] = []
    for section in sections:
        parts.append(Text(f"\n{section.title}", style="bold"))
        if section.findings:
            bullets = Table.grid(padding=(0, 1))
            for finding in section.findings:
                bullets.add_row("•", Text(finding))
            parts += [bullets, Text(" ".join(section.notes), style="dim")]
        if section.headline:
            parts.append(Text(section.headline))
        parts += [Text(f"{question} {sentences[0]}") for question, sentences in section.conclusions.items()]
        for table in section.main_tables:
            parts.append(Text(f"\n{table.title}", style="bold"))
            parts.append(UnwrappedTable(table.heads, table.formatted(), table.name_columns))
    return Group(*parts)


def _by_stratum(rows: Sequence[ResultRow]) -> UnwrappedTable:
    cells = {(row["stratum"], row["decoder"]): _solved(row) for row in rows}
    sizes = {row["stratum"]: row["n"] for row in reversed(rows)}
    strata, decoders = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
    lines = [[s, f"{sizes[s]:,}", *(cells.get((s, decoder), "–") for decoder in decoders)] for s in strata]
    return UnwrappedTable(["stratum", "n", *decoders], lines, name_columns=2)


def _paper(results: Results) -> Iterator[str]:
    if results["rows"] and (measure := results["config"]["evaluation"]["paper_measure"]):
        for decoder in results["decoders"]:
            rows: list[Any] = [row for row in results["rows"] if row["decoder"] == decoder]
            shares = ", ".join(f"{row['stratum']} {shown(row.get(measure), 'percent')}" for row in rows)
            yield f"The paper's measure, {measure.replace('_', ' ')}, by {decoder}: {shares}."


def _sampled(results: Results) -> Iterator[str]:
    for row in results["rows"]:
        if "pass_at" in row and row["stratum"] == results["rows"][0]["stratum"]:
            k, share = list(row["pass_at"].items())[-1]
            yield (
                f"Sampled by {row['decoder']}, on {row['stratum']}: pass@1 {row['pass_at']['1']:.1%}, "
                f"pass@{k} {share:.1%}, majority {row['majority']:.1%}."
            )
    if elbo := results.get("elbo"):
        name = "log-likelihood" if elbo["exact"] else "ELBO"
        yield f"Negative {name}: {elbo['value']:.4f} nats a token (standard error {elbo['standard_error'] or 0:.4f})."


def _solved(row: ResultRow) -> str:
    interval = f"[{100 * row['ci_low']:.1f}, {100 * row['ci_high']:.1f}]"
    return f"{100 * row['solved']:.1f} {interval:>13}"
