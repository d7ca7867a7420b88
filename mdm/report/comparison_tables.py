"""The tables of a comparison."""

from collections.abc import Iterator
from itertools import product
from statistics import fmean, stdev
from typing import Any

from mdm.report.comparison import Cell, Comparison
from mdm.report.table_formats import Table

_COMMONEST = 5  # values of a fact that are listed


def accuracy(c: Comparison) -> Table:
    def rows() -> Iterator[list[Any]]:
        for cell in product(c.arms, c.decoders, c.strata):
            if values := list(c.values(cell).values()):
                spread = stdev(values) if len(values) > 1 else None
                means = [c.mean(cell, key) for key in ("exact_match", "token_accuracy", "passes")]
                yield [c.name(cell[0]), *cell[1:], c.mean(cell, "n"), len(values), c.solved(cell), spread, *means]

    return Table(
        "accuracy",
        "Accuracy",
        "Means over the seeds, with 95% intervals. The spread is the standard deviation of solved over the seeds.",
        {"arm": "text", "decoder": "text", "stratum": "text", "n": "count", "seeds": "count", "solved": "percent±"}
        | {"spread": "percent", "exact match": "percent", "token accuracy": "percent", "passes": "number"},  # type: ignore[arg-type]
        list(rows()),
    )


def samples(c: Comparison) -> Table:
    by_cell = {cell: list(c.values(cell, "pass_at").values()) for cell in product(c.arms, c.solvers, c.strata)}
    ks = sorted({int(k) for seeds in by_cell.values() for each in seeds for k in each})
    ks = [k for k in ks if k.bit_count() == 1 or k == ks[-1]]
    rows = [
        [
            c.name(cell[0]),
            *cell[1:],
            *(fmean(s[str(k)] for s in seeds) if all(str(k) in s for s in seeds) else None for k in ks),
            c.mean(cell, "majority"),
        ]
        for cell, seeds in by_cell.items()
        if seeds
    ]
    columns: Any = dict.fromkeys(("arm", "decoder", "stratum"), "text")
    columns |= dict.fromkeys((*(f"pass@{k}" for k in ks), "majority"), "percent")
    note = (
        "pass@k is the chance that one of k sampled answers is right. The majority is the commonest of all the samples."
    )
    return Table("samples", "Several samples", note, columns, rows)


def likelihood(c: Comparison) -> Table:
    rows = [
        [c.name(arm), entry.seed, "exact" if elbo["exact"] else "upper bound", elbo["value"], elbo["standard_error"]]
        for arm, entries in c.arms.items()
        for entry in entries
        if (elbo := entry.results.get("elbo"))
    ]
    columns: Any = {"arm": "text", "seed": "count", "kind": "text", "nats a token": "fine", "standard error": "fine"}
    return Table("likelihood", "Negative log-likelihood", "The upper bound is the negative ELBO.", columns, rows)


def differences(c: Comparison) -> Table:
    first, *others = c.arms
    verdicts = {1: "ahead", -1: "behind", 0: "undecided"}
    rows = [
        [c.name(arm), decoder, stratum, difference, verdicts[difference.sign]]
        for arm, decoder, stratum in product(others, c.solvers, c.strata)
        for theirs in [c.decoder_of(first) if decoder == c.decoder_of(arm) else decoder]  # each arm by its own
        if (difference := c.difference((arm, decoder, stratum), (first, theirs, stratum)))
    ]
    return Table(
        "differences",
        f"Each arm against {first}",
        f"Differences in the share solved, paired by seed. The {len(rows)} intervals are not corrected for their "
        "number: one in twenty may exclude zero by chance.",
        {"arm": "text", "decoder": "text", "stratum": "text", "difference": "percent±", "verdict": "text"},
        rows,
    )


def diagnosis(c: Comparison) -> Table:
    def rows() -> Iterator[list[Any]]:
        for cell in product(c.arms, c.solvers, c.strata):
            if gap := c.gap(cell):
                kinds = ("trajectory_failures", "representation_failures", "premature_errors", "confident_errors")
                trajectory, representation, *errors = (sum(c.values(cell, k, "diagnosis").values()) for k in kinds)
                shares = [
                    count / (trajectory + representation) if trajectory + representation else None for count in errors
                ]
                means = ("first_wrong_probability", "first_wrong_step", "premature_commits", "kendall_tau")
                row = [c.name(cell[0]), *cell[1:], gap, trajectory, representation, *shares]
                yield row + [c.mean(cell, key, "diagnosis") for key in means]

    return Table(
        "diagnosis",
        "Diagnosis",
        "Failures are counted over all seeds. Premature and confident errors are the failures whose first wrong commit "
        "came while a dependency was masked, or had a probability of 0.9 or more. Its probability and step are each "
        "seed's median, averaged. τ is Kendall's, between the decoded order and the oracle's.",
        {"arm": "text", "decoder": "text", "stratum": "text", "gap to the oracle": "percent±"}
        | {"trajectory failures": "count", "representation failures": "count"}
        | {"premature errors": "percent", "confident errors": "percent", "probability": "percent", "step": "count"}
        | {"premature commits": "percent", "τ": "number"},  # type: ignore[arg-type]
        list(rows()),
    )


def errors(c: Comparison) -> Table:
    rows = [
        [c.name(arm), fact, counts.total(), ", ".join(f"{value}: {n / counts.total():.0%}" for value, n in common)]
        for arm in c.arms
        for fact, counts in c.errors(arm, c.decoder).items()
        if (common := counts.most_common(_COMMONEST))
    ]
    note = f"The task's own account of the failures of {c.decoder} decoding, over all seeds and strata."
    columns: Any = {"arm": "text", "fact": "text", "failures": "count", "commonest values": "text"}
    return Table("errors", "What the errors look like", note, columns, rows)


def remedies(c: Comparison) -> Table:
    first, *others = c.arms

    def row(cell: Cell, reference: Cell) -> list[Any]:
        gain, gap = c.difference(cell, reference), c.gap(reference)
        closed = gain.value / gap.value if gain and gap and gap.sign > 0 else None
        ours, theirs = c.mean(cell, "passes"), c.mean(reference, "passes")
        cost = ours / theirs if ours and theirs else None
        return [cell[2], f"{reference[0]}, {reference[1]}", f"{c.name(cell[0])}, {cell[1]}", gap, gain, closed, cost]

    rows = []
    for s in c.headline_strata:
        rows += [row(c.cell(arm, s), c.cell(first, s)) for arm in others]
        rows += [
            row((arm, decoder, s), (arm, c.decoder, s))
            for decoder in c.remedies
            for arm in c.arms
            if c.values((arm, decoder, s)) and c.values((arm, c.decoder, s))
        ]
    return Table(
        "remedies",
        "Closing the gap to the oracle",
        "What another arm or decoder gains. The share of the gap that it closes is given only where there is shown to "
        "be one.",
        {"stratum": "text", "from": "text", "to": "text", "gap": "percent±", "gain": "percent±"}
        | {"gap closed": "percent", "passes ×": "number"},  # type: ignore[arg-type]
        rows,
    )


def cost(c: Comparison) -> Table:
    rows = [
        [c.name(arm), entry.seed, *map(training.get, ("steps", "passes", "seconds")), entry.results["step"], decoding]
        for arm, entries in c.arms.items()
        for entry in entries
        if (training := entry.results.get("training"))
        for decoding in [sum(entry.results["seconds"].values())]
    ]
    counts = ("seed", "steps", "forward passes", "seconds of training", "step evaluated", "seconds of evaluation")
    columns: Any = {"arm": "text"} | dict.fromkeys(counts, "count")
    return Table("cost", "Cost of each run", "Training time includes validation and saving.", columns, rows)
