"""Results for a terminal: an evaluation as a table of strata × decoders, and a report's findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich import box, table
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from mdm.evaluation.schemas import ResultRow
from mdm.run.schemas import Results
from mdm.system import AnyDict

from .table import Percent, Table

if TYPE_CHECKING:
    from .section import Section

_GAP = 2  # letters between two columns


@dataclass(frozen=True)
class Unwrapped:
    """No cell wraps. The columns that do not fit go into a further table, which repeats those that name a row."""

    values: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        heads, rows = [*self.values.columns], self.values.cells
        widths = [max(map(cell_len, [*head.split(), *cells])) for head, *cells in zip(heads, *rows, strict=True)]
        names = list(range(self.values.name_columns))
        parts = [[*names]]
        for column in range(len(names), len(widths)):
            needed = sum(widths[each] + _GAP for each in parts[-1]) + widths[column]
            if needed > options.max_width and parts[-1] != names:
                parts.append([*names])
            parts[-1].append(column)
        yield Text(f"\n{self.values.question}", style="bold")
        for part in parts:
            shown = table.Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, _GAP - 1), pad_edge=False, show_edge=False)
            for column in part:
                side: Any = "left" if column in names else "right"
                shown.add_column(Text(heads[column]), justify=side, width=widths[column])
            for row in rows:
                shown.add_row(*(Text(row[column], no_wrap=True) for column in part))
            yield from (Text(), shown)


def results_table(results: Results) -> Group:
    masking = f"{results['masking']} masking" + " (solver-supervised)" * results["solver_supervised"]
    masking += " (uses a verifier)" * results["verifier_used"]
    run = f"Preset {results['preset']}, {masking}, seed {results['seed']}"
    by_title = {
        f"{run}, step {step:,}{' (shortened)' * results['shortened']}": rows
        for step, rows in sorted(results.get("snapshots", {results["step"]: results["rows"]}).items())
    }
    by_title["Seen in training (no held-out score)"] = results["seen"]
    test_set = results["test_set"]
    footer = [
        "\nThe share solved, with 95% intervals.",
        f"Training problems: {results['training_set']['source']}. Test problems: {test_set['source']}.",
        test_set["skipped"] and f"{test_set['skipped']:,} invalid problems were skipped.",
        *_further_measures(results),
        *results["notes"],
        results["caveat"],
    ]
    tables = (_by_stratum(title, rows) for title, rows in by_title.items() if rows)
    return Group(*tables, Text("\n".join(map(str, filter(None, footer))), style="dim"))


def findings_text(sections: Sequence["Section"]) -> Group:
    """Each section's findings, and a comparison's first table."""
    parts: list[RenderableType] = []
    for section in sections:
        bullets = table.Table.grid(padding=(0, 1))
        for sentence in [*(finding.sentence for finding in section.findings), *section.warnings]:
            bullets.add_row("•", Text(sentence))
        about = Text(" ".join([section.introduction, *section.notes]), style="dim")
        parts += [Text(f"\n{section.title}", style="bold"), about, bullets]
        if section.kind == "comparison":
            parts += [Unwrapped(part) for part in section.parts if isinstance(part, Table)][:1]
    return Group(*parts)


def _by_stratum(title: str, rows: Sequence[ResultRow]) -> Unwrapped:
    lines: dict[str, AnyDict] = {}
    for row in rows:
        line = lines.setdefault(row["stratum"], {"stratum": row["stratum"], "n": f"{row['n']:,}"})
        line[row["decoder"]] = Percent(row["solved"], row["ci_low"], row["ci_high"])
    return Unwrapped(Table("", title, "", [*lines.values()]))


def _further_measures(results: Any) -> Iterator[str]:
    if results["rows"] and (measure := results["config"]["evaluation"]["paper_measure"]):
        for decoder in results["decoders"]:
            rows = [row for row in results["rows"] if row["decoder"] == decoder]
            shares = ", ".join(f"{row['stratum']} {row.get(measure) or 0:.1%}" for row in rows)
            yield f"The paper's measure, {measure.replace('_', ' ')}, by {decoder}: {shares}."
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
