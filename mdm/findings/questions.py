"""The questions that are asked of a comparison. Each sets two shares against each other, seed by seed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import resources
from itertools import product
from statistics import fmean
from typing import Any

import yaml

from mdm.evaluation.schemas import ORACLE

from .comparison import Comparison, differences
from .entry import Entry
from .finding import Finding, Question, in_points
from .inference import ALPHA, HALF, Share, paired_test

_ALPHA_BELOW_HARDEST = 0.02  # shared by the easier strata. Only one side of each interval gives a "yes".
_CLAIMS = yaml.safe_load(resources.files(__package__).joinpath("claims.yaml").read_bytes())


Pair = tuple[tuple[Entry, Share], tuple[Entry, Share]]  # two shares of one seed, each with its run


def findings_of(c: Comparison) -> list[Finding]:
    if not c.kinds:
        return []
    usual = "confidence" if "confidence" in c.decoders else c.entries[0].decoder
    arms_alpha = ALPHA / max(len(c.ranked) - 1, 1)
    return [*_shortcut(c, usual), *_remedies(c, usual), *_arms(c, arms_alpha), *_claims(c, arms_alpha)]


def _shortcut(c: Comparison, usual: str) -> Iterator[Finding]:
    """Over all arms. It is "yes" if it is so at any difficulty, and "no" only if it is so at none."""
    if ORACLE not in c.decoders or not any(usual in entry.decoders for entry in c.entries):
        return
    found = []
    for stratum in c.difficulties:
        alpha = ALPHA if stratum == c.hardest else _ALPHA_BELOW_HARDEST / (len(c.difficulties) - 1)
        sides = c.problems(stratum), "the oracle's order solves", f"`{usual}`"
        pairs = _same_model(c, ORACLE, usual, stratum)
        asks = "Does the model take the shortcut?"
        found.append(_finding(c, "shortcut", usual, asks, sides, pairs, alpha, by_oracle=True))
    yield max(found, key=lambda each: (("no", "undecided", "yes").index(each.verdict), each.estimate or 0))


def _remedies(c: Comparison, usual: str) -> list[Finding]:
    """The best comes first."""
    others = [label for label in c.decoders if label != usual and any(label in e.decoders for e in c.entries)]
    found = []
    for decoder in others:
        asks = f"Does the decoder `{decoder}` help?"
        sides = c.problems(c.hardest), "it solves", f"`{usual}`"
        pairs = _same_model(c, decoder, usual, c.hardest)
        found.append(_finding(c, "remedy", decoder, asks, sides, pairs, ALPHA / len(others)))
    return sorted(found, key=lambda each: -(each.estimate or 0))


def _arms(c: Comparison, alpha: float) -> Iterator[Finding]:
    """Each arm against the first, and each by the decoder that it lists first."""
    cells = [(arm, c.arms[arm][0].decoder) for arm in c.ranked]
    names = [f"`{arm}`" if len({each for _, each in cells}) == 1 else f"`{arm}` by `{own}`" for arm, own in cells]
    for cell, name in zip(cells[1:], names[1:], strict=True):
        sides = c.problems(c.hardest), f"{name} solves", names[0]
        pairs = _same_seed(c, cell, cells[0])
        yield _finding(c, "arms", cell[0], f"Does {name} differ from {names[0]}?", sides, pairs, alpha, both_ways=True)


def _claims(c: Comparison, alpha: float) -> Iterator[Finding]:
    """Those of "The Confidence Shortcut", if the set-up follows it. A masking stands for its first arm."""
    if not c.results["preset"].startswith(("paper/", "small/")):
        return
    for claim in _CLAIMS.get(c.results["task"], ()):
        cells = [(c.arm_of.get(masking, ""), decoder) for masking, decoder in claim["of"]]
        if not all(arm and decoder in c.decoders for arm, decoder in cells):
            continue
        if "count" in claim:
            sides = f"wrong answers to {c.problems(c.hardest)}", "that is so in", "the claim needs over"
            pairs = [*_in_most_failures(c, cells[0], claim["count"])]
        else:
            first, second = (f"`{arm}` by `{decoder}`" for arm, decoder in cells)
            sides = c.problems(c.hardest), f"{first} solves", second
            pairs = _same_seed(c, *cells)
        by_oracle = any(decoder == ORACLE for _, decoder in cells)
        asks = f"The paper finds that {claim['says']}. Is that so here?"
        yield _finding(c, "published", claim["says"], asks, sides, pairs, alpha, by_oracle=by_oracle)


def _same_model(c: Comparison, first: str, second: str, stratum: str) -> Iterator[Pair]:
    """Two decoders on the same weights. Arms that differ only in their decoders have the same weights."""
    ours, theirs = (_shares(c.entries, decoder, stratum) for decoder in (first, second))
    for entry, share in ours.items():
        twins = (each for each in (entry, *theirs) if each in theirs and each.seed == entry.seed)
        if twin := next((each for each in twins if not differences(entry, each)), None):
            yield (entry, share), (twin, theirs[twin])


def _same_seed(c: Comparison, *cells: tuple[str, str]) -> list[Pair]:
    """Two cells, each an arm and a decoder, on the hardest problems."""
    ours, theirs = (_shares(c.arms[arm], decoder, c.hardest).items() for arm, decoder in cells)
    return [(own, other) for own, other in product(ours, theirs) if own[0].seed == other[0].seed]


def _in_most_failures(c: Comparison, cell: tuple[str, str], path: Sequence[str]) -> Iterator[Pair]:
    """A share of each run's failures, against one half. `path` leads to their count, in a row of the diagnosis."""
    for entry in c.counted(cell[0]):
        found: Any = entry.rows.get((cell[1], c.hardest), {})
        if failures := found.get("trajectory_failures", 0) + found.get("representation_failures", 0):
            for key in path:
                found = found.get(key, {})
            yield (entry, Share((found or 0) / failures, failures)), (entry, HALF)


def _shares(entries: Sequence[Entry], decoder: str, stratum: str) -> dict[Entry, Share]:
    return {
        entry: Share(row["solved"], row["n"])
        for entry in entries
        if not entry.apart and (row := entry.rows.get((decoder, stratum)))
    }


def _finding(
    c: Comparison,
    question: Question,
    subject: str,
    asks: str,
    sides: tuple[str, str, str],
    pairs: Iterable[Pair],
    alpha: float,
    *,
    both_ways: bool = False,
    by_oracle: bool = False,
) -> Finding:
    """`sides` has the words for the problems, and for the two shares. A seed with several pairs gives their mean."""
    by_seed, runs = defaultdict(list), set[Entry]()
    for (run, share), (other_run, other_share) in pairs:
        by_seed[run.seed].append((share, other_share))
        runs |= {run, other_run}
    means: list[Any] = [tuple(map(_mean, zip(*own, strict=True))) for own in by_seed.values()]
    outcome = paired_test(means, alpha, 1 + both_ways)
    closing = " One seed decides nothing." * (len(means) == 1)
    if by_oracle and c.results["caveat"]:  # the task says that its oracle is no evidence
        outcome, closing = replace(outcome, verdict="undecided", seeds_needed=None), f" {c.results['caveat']}"
    if outcome.seeds_needed:  # one seed cannot show how much seeds differ
        closing += f" About {outcome.seeds_needed:,} seeds would decide it{', if they agree' * (len(means) == 1)}."
    evidence = "No run counts."
    if means:
        first, second = map(_mean, zip(*means, strict=True))
        evidence = (
            f"Of the {sides[0]}, {sides[1]} {first.value:.1%} and {sides[2]} {second.value:.1%}: "
            f"{in_points(outcome)}, on {len(means)} seed{'s' * (len(means) > 1)}"
            f"{', too few for an interval' * (outcome.low is None)}.{closing}"
        )
    return Finding(
        question=question, task=c.label, subject=subject, runs=len(runs), asks=asks, evidence=evidence, **vars(outcome)
    )


def _mean(shares: Sequence[Share]) -> Share:
    return Share(fmean(share.value for share in shares), sum(share.n for share in shares))
