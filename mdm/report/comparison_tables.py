"""The tables of a comparison."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from statistics import fmean
from typing import Any

from mdm.evaluation.statistics import Estimate
from mdm.findings.comparison import Comparison
from mdm.findings.finding import Finding
from mdm.system import AnyDict

from .table import Table, percent

_MEANS = "Means over the seeds, with 95% intervals. A pass is one run of the network on one problem."


def scores(c: Comparison) -> Table:
    rows = []
    for arm, decoder in product(c.arms, c.graded):
        if runs := len(c.rows(arm, decoder, c.usual)):
            rows.append(row := {"arm": c.name(arm), "decoder": decoder, "runs": runs})
            for stratum in (c.usual, c.hardest):
                row[c.problems(stratum)] = percent(c.solved(arm, decoder, stratum))
                row[f"passes ({stratum})"] = c.mean(arm, decoder, stratum, "passes")
    return Table("scores", "How many problems are solved, and at what cost?", f"The share solved. {_MEANS}", rows)


def published(c: Comparison) -> Table:
    """Each published figure, beside the first arm of its masking."""
    settings, rows = c.results["config"]["evaluation"], []
    measure = settings["paper_measure"] or "solved"
    for figure in settings["published"]:
        stratum = figure["stratum"] if figure["stratum"] in c.kinds else c.hardest
        if arm := c.arm_of.get(figure["masking"]):
            rows.append(
                {
                    "arm": c.name(arm),
                    "decoder": figure["decoder"],
                    f"here, on {c.problems(stratum)}": percent(c.mean(arm, figure["decoder"], stratum, measure)),
                    f"in the paper, on difficulty {figure['stratum']}": percent(figure["value"]),
                }
            )
    caption = " ".join([f"The measure is “{measure.replace('_', ' ')}”.", *settings["differences"]])
    return Table("published", "What did the paper find, and what differs here?", caption, rows)


def failures(c: Comparison) -> Table:
    rows, meanings = [], dict[str, str]()
    for arm, (entry, *_) in c.arms.items():
        runs = [row for row in c.rows(arm, entry.decoder, c.hardest) if "errors" in row]
        if wrong := sum(row["trajectory_failures"] + row["representation_failures"] for row in runs):
            rows.append(own := {"arm": c.name(arm), "decoder": entry.decoder, "wrong answers": wrong})
            shares = {
                "the oracle solves": "trajectory_failures",
                "early": "premature_errors",
                "sure": "confident_errors",
            }
            own |= {head: percent(sum(row[key] for row in runs) / wrong) for head, key in shares.items()}
            facts: dict[str, Counter[str]] = defaultdict(Counter)
            for row in runs:
                for fact, counts in row["errors"].items():
                    facts[fact].update(counts)
            for fact, counted in facts.items():
                ((value, times),) = counted.most_common(1)
                own[fact] = f"{value} ({times / counted.total():.0%})"
                meanings[fact] = c.results["descriptions"]["error_facts"].get(fact, "")
    caption = (
        f"The wrong answers to {c.problems(c.hardest)}, over all seeds. The first wrong token is early if it was "
        "written before something that it depends on, and sure if the model gave it a probability of 0.9 or more."
    )
    caption += " The further columns give the commonest value of a fact." * bool(meanings)
    caption += "".join(f" “{fact}”: {meaning}" for fact, meaning in meanings.items() if meaning)
    return Table("failures", "Why are answers wrong?", caption, rows)


def tests(findings: Sequence[Finding]) -> Table:
    def row(each: Finding) -> AnyDict:
        points = [100 * part for part in (each.estimate, each.low, each.high) if part is not None]
        difference = {"difference in points": Estimate(*points) if points else None}
        return {"question": each.asks, "runs": each.runs, "verdict": each.verdict, **difference, "test": each.test}

    caption = "An interval above 95% allows for the number of arms or decoders that were tried."
    return Table("findings", "Which test gave each verdict?", caption, [*map(row, findings)])


def accuracy(c: Comparison) -> Table:
    rows = []
    for cell in product(c.arms, c.decoders, c.kinds):
        if runs := c.rows(*cell):
            row: AnyDict = {"arm": c.name(cell[0]), "decoder": cell[1], "problems": c.problems(cell[2])}
            rows.append(row)
            row |= {"n": runs[0]["n"], "solved": percent(c.solved(*cell)), "passes": c.mean(*cell, "passes")}
            for key in ("exact_match", "token_accuracy", "slot_match", "majority"):
                row[key.replace("_", " ")] = percent(c.mean(*cell, key))
            sampled = [run["pass_at"] for run in runs if "pass_at" in run]
            for k in ("1", max(sampled[0], key=int)) if sampled else ():
                row[f"pass@{k}"] = percent(fmean(run[k] for run in sampled if k in run))
    caption = (
        f"{_MEANS} An exact match is the reference answer itself, and token accuracy is the share of single blanks "
        "that agree with it."
    )
    return Table("accuracy", "What is the score at each difficulty?", caption, rows)


def runs(c: Comparison) -> Table:
    rows = []
    for arm, entries in c.arms.items():
        for entry in entries:
            results: Any = entry.results
            row: AnyDict = {"arm": arm, "seed": str(entry.seed), "decoder": entry.decoder}
            rows.append(row)
            for stratum in (c.usual, c.hardest):
                row[c.problems(stratum)] = percent(entry.rows.get((entry.decoder, stratum), {}).get("solved"))
            row["seen problems"] = percent(results["seen"][0]["solved"]) if results["seen"] else None
            row |= {f"training {key}": (results["training"] or {}).get(key) for key in ("steps", "passes", "seconds")}
            row |= {"negative ELBO, in nats": results.get("elbo", {}).get("value"), "set apart": entry.apart}
    caption = "The share that each run solves, and what its training cost."
    return Table("runs", "How did each run do?", caption, rows)
