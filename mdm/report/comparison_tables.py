"""The tables of a comparison."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from statistics import fmean, stdev
from typing import Any

from mdm.evaluation.schemas import ORACLE
from mdm.report.comparison import GOOD, Cell, Comparison
from mdm.report.table_formats import Table
from mdm.report.wording import problems_of

_COMMONEST = 5  # values of a fact that are listed
_FAILURES = ("trajectory_failures", "representation_failures", "premature_errors", "confident_errors")


def headline(c: Comparison) -> Table:
    def behind(arm: str, decoder: str) -> str | None:
        runs = c.behind_oracle(arm, decoder)
        return f"{sum(runs.values())} of {len(runs)}" if runs and decoder != ORACLE else None

    rows = [
        [c.name(arm), decoder, *(c.solved((arm, decoder, s)) for s in c.headline_strata), passes, behind(arm, decoder)]
        for arm, decoder in product(c.arms, c.graded_decoders)
        if (passes := c.mean((arm, decoder, c.strata[0]), "passes")) is not None
    ]
    columns: Any = {"arm": "text", "decoder": "text"} | dict.fromkeys(c.headline_strata, "percent±")
    columns |= {"passes": "count", "behind oracle": "text"}
    note = (
        f"Means over the seeds, with 95% intervals. The passes are those for {problems_of(c.strata[0])}. A run is "
        f"behind the oracle if the interval of its gap on {problems_of(c.hardest)} is above zero."
    )
    return Table("headline", "The share solved", note, columns, rows)


def published(c: Comparison) -> Table:
    """Each published figure, beside the first arm of its masking."""
    rows, measure = [], c.results["config"]["evaluation"]["paper_measure"] or "solved"
    for figure in c.results["config"]["evaluation"]["published"]:
        arm = next((arm for arm, runs in c.arms.items() if runs[0].results["masking"] == figure["masking"]), None)
        stratum = figure["stratum"] if figure["stratum"] in c.strata else c.hardest
        if arm is not None and (values := list(c.values((arm, figure["decoder"], stratum), measure).values())):
            ours = fmean(values), _spread(values)
            rows.append([c.name(arm), figure["decoder"], stratum, ours, figure["stratum"], figure["value"]])
    columns: Any = dict.fromkeys(("arm", "decoder", "our stratum"), "text")
    columns |= {"ours": "percent with spread", "their stratum": "text", "published": "percent"}
    note = f"The measure is “{measure.replace('_', ' ')}”. Ours is the mean over the seeds ± their standard deviation."
    return Table("published", "Beside the published figures", note, columns, rows)


def seen(c: Comparison) -> Table:
    rows = [
        [c.name(arm), row["decoder"], row["stratum"], entry.seed, row["n"], row["solved"]]
        for arm, entries in c.arms.items()
        for entry in entries
        for row in entry.results["seen"]
    ]
    columns: Any = dict.fromkeys(("arm", "decoder", "stratum"), "text")
    columns |= {"seed": "count", "n": "count", "solved": "percent"}
    note = "Memory alone can solve them, so they count in no other table or figure."
    return Table("seen", "Test problems that were seen in training", note, columns, rows)


def summary(c: Comparison) -> Table:
    def mean_and_spread(cell: Cell) -> tuple[float, float | None] | None:
        values = list(c.values(cell).values())
        return (fmean(values), _spread(values)) if values else None

    rows = [
        [c.name(arm), decoder, *(mean_and_spread((arm, decoder, stratum)) for stratum in c.strata)]
        for arm, decoder in product(c.arms, c.graded_decoders)
        if c.values((arm, decoder, c.strata[0]))
    ]
    columns: Any = {"arm": "text", "decoder": "text"} | dict.fromkeys(c.strata, "percent with spread")
    note = "Means over the seeds, ± their standard deviation if there are several."
    return Table("summary", "The share solved in each stratum", note, columns, rows)


def losses(c: Comparison) -> Table:
    """Seeds can differ in kind: most keep the hardest problems and some lose them. A mean alone would hide that."""
    learned, rows = c.learned(), []
    for arm, decoder in product(c.arms, c.graded_decoders):
        cell = arm, decoder, c.hardest
        if len(c.headline_strata) > 1 and (seeds := len(c.values(cell))) > 1:
            shares = learned.values(cell).values()
            counts = seeds, seeds - len(shares), sum(share < GOOD for share in shares)
            rows.append([c.name(arm), decoder, *counts, learned.share_lost(cell), learned.solved(cell)])
    columns: Any = {"arm": "text", "decoder": "text"} | dict.fromkeys(("seeds", "did not learn", "lose it"), "count")
    columns |= {"share that lose it": "percent±", "mean solved": "percent±"}
    note = (
        f"A seed has learned if it solves {GOOD:.0%} of {problems_of(c.strata[0])} without a solver. Of those seeds, "
        f"one loses the stratum if it solves less than {GOOD:.0%} of it. The share, with Wilson's interval, and the "
        "mean are over the seeds that have learned."
    )
    return Table("losses", f"Seeds that lose {problems_of(c.hardest)}", note, columns, rows)


def mistakes(c: Comparison) -> Table:
    learned, rows = c.learned(), []
    for arm in c.arms:
        cell = arm, c.decoder_of(arm), c.hardest
        trajectory, representation, *counts = (sum(learned.values(cell, k, "diagnosis").values()) for k in _FAILURES)
        if failures := trajectory + representation:
            medians = (learned.mean(cell, key, "diagnosis") for key in ("first_wrong_step", "first_wrong_probability"))
            shares = (count / failures for count in (trajectory, *counts))
            facts = "; ".join(f"{fact} = {_commonest(values, 1)}" for fact, values in learned.errors(*cell).items())
            rows.append([c.name(arm), cell[1], failures, *shares, *medians, facts or None])
    columns: Any = {"arm": "text", "decoder": "text", "failures": "count", "the oracle solves": "percent"}
    columns |= {"premature": "percent", "confident": "percent", "step": "count", "probability": "percent"}
    columns |= {"commonest values": "text"}
    note = (
        f"Over the seeds that solve {GOOD:.0%} of {problems_of(c.strata[0])}. A confident commit has a probability of "
        "0.9 or more. The step (from 0) and the probability are each seed's median, averaged."
    )
    return Table("mistakes", f"The first wrong commit on {problems_of(c.hardest)}", note, columns, rows)


def paper(c: Comparison) -> Table:
    measure = c.results["config"]["evaluation"]["paper_measure"] or "solved"
    rows = [
        [c.name(arm), decoder, *(c.mean((arm, decoder, stratum), measure) for stratum in c.strata)]
        for arm, decoder in product(c.arms, c.decoders)
        if measure != "solved" and c.values((arm, decoder, c.strata[0]))
    ]
    columns: Any = {"arm": "text", "decoder": "text"} | dict.fromkeys(c.strata, "percent")
    return Table("paper", f"The paper's measure: {measure.replace('_', ' ')}", "Means over the seeds.", columns, rows)


def seeds(c: Comparison) -> Table:
    hardest, numbers = c.hardest, sorted({entry.seed for entry in c.entries})
    rows = [
        [c.name(arm), decoder, *map(shares.get, numbers)]
        for arm, decoder in product(c.arms, c.graded_decoders)
        if len(numbers) > 1 and (shares := c.values((arm, decoder, hardest)))
    ]
    columns: Any = {"arm": "text", "decoder": "text"} | {f"seed {number}": "percent" for number in numbers}
    return Table("seeds", f"The share of {problems_of(hardest)} that each run solves", "", columns, rows)


def accuracy(c: Comparison) -> Table:
    def rows() -> Iterator[list[Any]]:
        for cell in product(c.arms, c.decoders, c.strata):
            if values := list(c.values(cell).values()):
                means = [c.mean(cell, key) for key in ("exact_match", "token_accuracy", "passes")]
                yield [
                    c.name(cell[0]),
                    *cell[1:],
                    c.mean(cell, "n"),
                    len(values),
                    c.solved(cell),
                    _spread(values),
                    *means,
                ]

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
        {"arm": "text", "decoder": "text", "stratum": "text", "difference": "points±", "verdict": "text"},
        rows,
    )


def diagnosis(c: Comparison) -> Table:
    rows = []
    for cell in product(c.arms, c.graded_decoders, c.strata):
        if c.values(cell, "n", "diagnosis"):
            trajectory, representation, *errors = (sum(c.values(cell, k, "diagnosis").values()) for k in _FAILURES)
            shares = (
                count / (trajectory + representation) if trajectory + representation else None for count in errors
            )
            means = (c.mean(cell, key, "diagnosis") for key in ("premature_commits", "kendall_tau"))
            rows.append([c.name(cell[0]), *cell[1:], c.gap(cell), trajectory, representation, *shares, *means])
    columns: Any = {"arm": "text", "decoder": "text", "stratum": "text", "gap to the oracle": "points±"}
    columns |= {"trajectory failures": "count", "representation failures": "count"}
    columns |= dict.fromkeys(("premature errors", "confident errors", "premature commits"), "percent") | {"τ": "number"}
    note = (
        "Failures are counted over all seeds. Premature and confident errors are the failures whose first wrong commit "
        "came while a dependency was masked, or had a probability of 0.9 or more. The gap is the oracle's share solved "
        "less the decoder's. τ is Kendall's rank correlation: 1 if the blanks were filled in the oracle's order, and "
        "-1 if in the opposite one."
    )
    return Table("diagnosis", "Why answers are wrong", note, columns, rows)


def errors(c: Comparison) -> Table:
    meanings = c.results["descriptions"]["error_facts"]
    rows = [
        [c.name(arm), fact, counts.total(), _commonest(counts, _COMMONEST), meanings.get(fact)]
        for arm in c.arms
        for fact, counts in c.errors(arm, c.decoder).items()
        if counts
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
        {"stratum": "text", "from": "text", "to": "text", "gap": "points±", "gain": "points±"}
        | {"gap closed": "percent", "passes ×": "number"},  # type: ignore[arg-type]
        rows,
    )


def cost(c: Comparison) -> Table:
    rows = [
        [c.name(arm), entry.seed, *map(training.get, ("steps", "passes", "seconds")), entry.results["step"], decoding]
        for arm, entries in c.arms.items()
        for entry in entries
        if (training := entry.results["training"])
        for decoding in [sum(entry.results["seconds"].values())]
    ]
    counts = ("seed", "steps", "forward passes", "seconds of training", "step evaluated", "seconds of evaluation")
    columns: Any = {"arm": "text"} | dict.fromkeys(counts, "count")
    return Table("cost", "Cost of each run", "Training time includes validation and saving.", columns, rows)


def _spread(values: list[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def _commonest(counts: Counter[str], most: int) -> str | None:
    return ", ".join(f"{value}: {n / counts.total():.0%}" for value, n in counts.most_common(most)) or None


MAIN_TABLES = (headline, published, seen)
FURTHER_TABLES = (
    summary, losses, seeds, mistakes, paper, accuracy, samples, likelihood, differences, diagnosis, errors, remedies,
    cost,
)  # fmt: skip
