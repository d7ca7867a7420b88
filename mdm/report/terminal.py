"""Results for a terminal: an evaluation as a table of strata × decoders, and a report's findings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from mdm.evaluation.schemas import ResultRow
from mdm.report.table_formats import shown
from mdm.run.schemas import Results, paper_measure_of

if TYPE_CHECKING:
    from mdm.report.section import Section


def results_table(results: Results) -> Group:
    cells = {(row["stratum"], row["decoder"]): row for row in results["rows"]}
    decoders = list(results["decoders"])
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("stratum")
    for title in ("n", *decoders):
        table.add_column(Text(title), justify="right", overflow="fold")
    for stratum in dict.fromkeys(stratum for stratum, _ in cells):
        rows = [cells[stratum, decoder] for decoder in decoders]
        table.add_row(Text(stratum), f"{rows[0]['n']:,}", *map(_solved, rows))

    length = f"step {results['step']:,}" + (" (shortened)" if results["shortened"] else "")
    masking = f"{results['masking']} masking" + (" (solver-supervised)" if results.get("solver_supervised") else "")
    title = f"Preset {results['preset']}, {masking}, seed {results['seed']}, {length}"
    test_set = results["test_set"]
    footer = [
        "Percent solved, with Wilson 95% intervals.",
        f"Training problems: {results['training_set']['source']}. Test problems: {test_set['source']}.",
        *([f"{test_set['skipped']:,} invalid problems were skipped."] if test_set["skipped"] else []),
        *_paper(results),
        *_sampled(results),
        *results["notes"],
        *filter(None, [results.get("caveat")]),
    ]
    return Group(Text(f"{title}\n", style="bold"), table, Text("\n".join(["", *footer]), style="dim"))


def findings_text(sections: Sequence["Section"]) -> Group:
    parts: list[Text | Table] = []
    for section in sections:
        bullets = Table.grid(padding=(0, 1))
        for finding in section.findings:
            bullets.add_row("•", Text(finding))
        parts += [Text(f"\n{section.title}", style="bold"), bullets, Text(" ".join(section.caveats), style="dim")]
        parts += [Text.assemble((f"\n{question} ", "bold"), answer) for question, answer in section.answers.items()]
    return Group(*parts)


def _paper(results: Results) -> Iterator[str]:
    if measure := paper_measure_of(results):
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


def _solved(row: ResultRow) -> Text:
    interval = f"[{100 * row['ci_low']:.1f}, {100 * row['ci_high']:.1f}]"
    return Text.assemble(f"{100 * row['solved']:.1f} ", (interval.rjust(13), "dim"))
