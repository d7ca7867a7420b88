"""The tables of a comparison."""

from collections.abc import Iterator
from itertools import product
from statistics import fmean, stdev
from typing import Any

from mdm.report.comparison import Cell, Comparison
from mdm.report.findings import on
from mdm.report.table_formats import Table
from mdm.run.schemas import paper_measure_of

_COMMONEST = 5  # values of a fact that are listed


def summary(c: Comparison) -> Table:
    rows = [
        [c.name(arm), decoder, *(c.mean((arm, decoder, stratum)) for stratum in c.strata)]
        for arm, decoder in product(c.arms, c.graded_decoders)
        if c.values((arm, decoder, c.strata[0]))
    ]
    columns: Any = {"arm": "text", "decoder": "text"} | dict.fromkeys(c.strata, "percent")
    note = "Means over the seeds. The table Accuracy has their intervals."
    return Table("summary", "The share solved in each stratum", note, columns, rows)


def paper(c: Comparison) -> Table:
    measure = paper_measure_of(c.results)
    rows = [
        [c.name(cell[0]), *cell[1:], c.mean(cell), c.mean(cell, measure), c.published(cell)]
        for cell in product(c.arms, c.decoders, c.strata)
        if measure and c.values(cell)
    ]
    name = f"paper's measure: {(measure or '').replace('_', ' ')}"
    columns: Any = dict.fromkeys(("arm", "decoder", "stratum"), "text") | dict.fromkeys(
        ("solved", name, "published"), "percent"
    )
    note = "Means over the seeds. A dash stands where no published figure is known."
    return Table("paper", "Beside the paper that the preset follows", note, columns, rows)


def seeds(c: Comparison) -> Table:
    hardest, numbers = c.headline_strata[-1], sorted({entry.seed for entry in c.entries})
    rows = [
        [c.name(arm), decoder, *map(shares.get, numbers)]
        for arm, decoder in product(c.arms, c.graded_decoders)
        if len(numbers) > 1 and (shares := c.values((arm, decoder, hardest)))
    ]
    columns: Any = {"arm": "text", "decoder": "text"} | {f"seed {number}": "percent" for number in numbers}
    return Table("seeds", f"The share of {on(hardest)} that each run solves", "", columns, rows)


def accuracy(c: Comparison) -> Table:
    def rows() -> Iterator[list[Any]]:
        for cell in product(c.arms, c.decoders, c.strata):
            if values := list(c.values(cell).values()):
                spread = stdev(values) if len(values) > 1 else None
                means = [c.mean(cell, key) for key in ("exact_match", "token_accuracy", "passes")]
                yield [c.name(cell[0]), *cell[1:], c.mean(cell, "n"), len(values), c.solved(cell), spread, *means]

    return Table(
        "accuracy",
        "Every arm, decoder and stratum",
        "n counts test problems. Means over the seeds, with 95% intervals. The spread is the standard "
        "deviation of solved over the seeds.",
        {"arm": "text", "decoder": "text", "stratum": "text", "n": "count", "seeds": "count", "solved": "percent±"}
        | {"spread": "percent", "exact match": "percent", "token accuracy": "percent", "passes": "number"},  # type: ignore[arg-type]
        list(rows()),
    )


def samples(c: Comparison) -> Table:
    by_cell = {cell: list(c.values(cell, "pass_at").values()) for cell in product(c.arms, c.graded_decoders, c.strata)}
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
        for arm, decoder, stratum in product(others, c.graded_decoders, c.strata)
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
        for cell in product(c.arms, c.graded_decoders, c.strata):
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
        "Why answers are wrong",
        "Failures are counted over all seeds. Premature and confident errors are the failures whose first wrong commit "
        "came while a dependency was masked, or had a probability of 0.9 or more. Its probability and step "
        "(from 0) are each "
        "seed's median, averaged. The gap is the oracle's share solved less the decoder's. τ is Kendall's rank "
        "correlation: 1 if the blanks were filled in the oracle's order, and -1 if in the opposite one.",
        {"arm": "text", "decoder": "text", "stratum": "text", "gap to the oracle": "percent±"}
        | {"trajectory failures": "count", "representation failures": "count"}
        | {"premature errors": "percent", "confident errors": "percent", "probability": "percent", "step": "count"}
        | {"premature commits": "percent", "τ": "number"},  # type: ignore[arg-type]
        list(rows()),
    )


def errors(c: Comparison) -> Table:
    stored: Any = c.results.get("descriptions", {})
    meanings = stored.get("error_facts", {})
    rows = [
        [
            c.name(arm),
            fact,
            counts.total(),
            ", ".join(f"{value}: {n / counts.total():.0%}" for value, n in common),
            meanings.get(fact),
        ]
        for arm in c.arms
        for fact, counts in c.errors(arm, c.decoder).items()
        if (common := counts.most_common(_COMMONEST))
    ]
    note = (
        f"The task's own account of the failures of {c.decoder} decoding, over all seeds and strata. "
        "“1: 80%” means that the fact had the value 1 in 80% of them."
    )
    columns: Any = {"arm": "text", "fact": "text", "failures": "count", "commonest values": "text", "meaning": "text"}
    return Table("errors", "What the errors look like", note, columns, rows)


def remedies(c: Comparison) -> Table:
    first, *others = c.arms

    def row(cell: Cell, reference: Cell) -> list[Any]:
        gain, gap = c.difference(cell, reference), c.gap(reference)
        # A share of the gap is told only if both are shown to be above zero, and the gain stays within the gap.
        is_share = gain and gap and gain.sign > 0 and gap.sign > 0 and gain.value <= gap.value + 1e-6
        closed = gain.value / gap.value if gain and gap and is_share else None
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
        "The gap is the oracle's lead, and the gain is what another arm or decoder adds. The share of the gap that it "
        "closes is given only where the intervals of both are above zero, and the gain is no larger than the gap.",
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
