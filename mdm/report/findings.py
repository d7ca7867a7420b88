"""What a comparison shows, in plain sentences. A difference is stated only if its interval excludes zero."""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from mdm.evaluation.statistics import Estimate
from mdm.problem.strata import ALL, NATURAL
from mdm.report.comparison import Comparison
from mdm.report.table_formats import shown
from mdm.run.schemas import paper_measure_of


def findings(c: Comparison) -> list[str]:
    return [*_accuracy(c), *_paper(c), *_gaps(c), *_failures(c), *_arms(c), *_other_decoders(c)]


def caveats(c: Comparison) -> list[str]:
    results = [entry.results for entry in c.entries]
    notes = []
    if not c.results["preset"].startswith("paper/"):
        notes.append(f"The preset {c.results['preset']} is not the set-up of the paper “The Confidence Shortcut”.")
    if any(each["shortened"] for each in results):
        notes.append("Training was shorter than the preset's.")
    if any(each["config"]["data"].get("keep") for each in results):
        notes.append("Problems of some strata were thinned out of training, or left out of it (data.keep).")
    if any(len(entries) == 1 for entries in c.arms.values()):
        notes.append("An interval from one seed covers the choice of test problems, not the luck of training.")
    if any(each.get("solver_supervised") for each in results):
        notes.append("A solver-supervised masking is given the oracle's order in training; the others are not.")
    if len({str([each["config"][key] for key in ("layout", "denoiser")]) for each in results}) > 1:
        notes.append("The arms differ in their networks, so they may not share initial weights.")
    stored = (note for each in results for note in (each.get("caveat"), *each["notes"]) if note)
    return [*notes, *_without_repeats(list(dict.fromkeys(stored)))]


def _without_repeats(notes: Sequence[str]) -> Iterator[str]:
    """Of notes that differ only in how many problems they count, the first stands for all."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(re.sub(r"[\d,]+ of ", "", note), []).append(note)
    for first, *others in alike.values():
        yield f"{first} (That count is one run's, and others differ.)" if others else first


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def points(estimate: Estimate) -> str:
    """The size of a difference whose direction the sentence gives."""
    low, high = sorted(abs(100 * (end or 0)) for end in estimate[1:])
    return f"{abs(100 * estimate.value):.1f} points [{low:.1f}, {high:.1f}]"


def on(stratum: str) -> str:
    """The problems of a headline stratum, in words."""
    return {NATURAL: "natural problems", ALL: "all the problems"}.get(
        stratum, f"the hardest problems (difficulty {stratum})"
    )


def _accuracy(c: Comparison) -> Iterator[str]:
    for stratum in c.headline_strata:
        for decoder in dict.fromkeys(map(c.decoder_of, c.arms)):
            shares = {arm: c.solved(c.cell(arm, stratum)) for arm in c.arms if c.decoder_of(arm) == decoder}
            if parts := [f"{c.name(arm)} solves {shown(share, 'percent±')}" for arm, share in shares.items() if share]:
                yield f"On {on(stratum)}, with {decoder} decoding, {listed(parts)}."


def _paper(c: Comparison) -> Iterator[str]:
    if measure := paper_measure_of(c.results):
        for decoder, stratum in product(c.graded_decoders, c.strata):
            cells = [(arm, decoder, stratum) for arm in c.arms if c.values((arm, decoder, stratum), measure)]
            is_headline = decoder == c.decoder and stratum in c.headline_strata
            if cells and (is_headline or any(c.published(cell) is not None for cell in cells)):
                parts = [
                    f"{c.mean(cell, measure):.1%} for {cell[0]}"
                    + ("" if (theirs := c.published(cell)) is None else f" (published: {theirs:.1%})")
                    for cell in cells
                ]
                yield (
                    f"In the stratum {stratum}, with {decoder} decoding, the paper's measure, "
                    f"{measure.replace('_', ' ')}, is {listed(parts)}."
                )


def _gaps(c: Comparison) -> Iterator[str]:
    gaps = {(arm, s): gap for s in c.headline_strata for arm in c.arms if (gap := c.gap((arm, c.decoder, s)))}
    if c.roles[c.decoder] == "oracle" or not gaps:
        return
    for stratum in c.headline_strata:
        for sign, verb in ((1, "solves more"), (-1, "solves less")):
            called = [f"{points(g)} for {arm}" for (arm, s), g in gaps.items() if s == stratum and g.sign == sign]
            if called:
                yield f"On {on(stratum)}, the oracle's order {verb} with the same weights: by {listed(called)}."
        if level := [arm for (arm, s), gap in gaps.items() if s == stratum and not gap.sign]:
            yield (
                f"On {on(stratum)}, no gap between oracle and {c.decoder} decoding is shown for {listed(level)}: "
                "the interval includes zero."
            )
    if without := [arm for arm in c.arms if not any(arm == own for own, _ in gaps)]:
        yield f"{listed(without)} had no diagnosis of {c.decoder} decoding, so no gap to the oracle is known there."


def _failures(c: Comparison) -> Iterator[str]:
    def total(key: str) -> int:
        return sum(c.total(arm, c.decoder, key) for arm in c.arms)

    trajectory, failures = total("trajectory_failures"), total("trajectory_failures") + total("representation_failures")
    diagnosed = sum(entry.row(c.decoder, c.strata[0], "diagnosis") is not None for entry in c.entries)
    runs = "" if diagnosed == len(c.entries) else f", in the {diagnosed} of {len(c.entries)} runs that have a diagnosis"
    if failures:
        yield (
            f"Of the failures of {c.decoder} decoding ({failures:,} over all strata{runs}), "
            f"the oracle's order solves {trajectory / failures:.0%}. "
            f"The first wrong commit came before something that it depends on in "
            f"{total('premature_errors') / failures:.0%} of them, and had a probability of 0.9 or more in "
            f"{total('confident_errors') / failures:.0%}."
        )
    elif total("n"):
        yield f"{c.decoder.capitalize()} decoding solved every test problem{runs}."


def _arms(c: Comparison) -> Iterator[str]:
    first, *others = c.arms
    differences = {
        (arm, stratum): difference
        for stratum in c.headline_strata
        for arm in others
        if (difference := c.difference(c.cell(arm, stratum), c.cell(first, stratum)))
    }
    for (arm, stratum), difference in differences.items():
        if difference.sign:
            side = "ahead of" if difference.sign > 0 else "behind"
            yield f"On {on(stratum)}, {c.name(arm)} is {side} {first} by {points(difference)}."
    if others and all(difference.low is None for difference in differences.values()):
        yield "Comparing the arms takes at least two seeds that they share."
    elif others and not any(difference.sign for difference in differences.values()):
        where = " or ".join(map(on, c.headline_strata))
        yield f"No arm is shown to differ from {first} on {where}: each interval over the seeds includes zero."
    else:
        for stratum in c.headline_strata:
            if level := [arm for arm in others if not differences.get((arm, stratum), Estimate(0, None, None)).sign]:
                yield (
                    f"On {on(stratum)}, no difference from {first} is shown for {listed(level)}: the seeds vary "
                    "too much, or are too few."
                )


def _other_decoders(c: Comparison) -> Iterator[str]:
    stratum = c.headline_strata[-1]
    for decoder in c.remedies:
        gains, shares, level = [], [], []
        for arm in (arm for arm in c.arms if c.decoder_of(arm) != decoder):
            if (share := c.solved((arm, decoder, stratum))) is None:
                continue
            shares.append(f"{shown(share, 'percent±')} for {arm}")
            cells = (arm, decoder, stratum), (arm, c.decoder, stratum)
            if (gain := c.difference(*cells)) and gain.sign > 0:
                ours, theirs = (c.mean(cell, "passes") for cell in cells)
                gains.append(
                    f"{points(gain)} for {arm}, in {shown(ours, 'count')} passes against {shown(theirs, 'count')}"
                )
            else:
                level.append(arm)
        if shares:
            yield f"On {on(stratum)}, {decoder} decoding, which uses no solver, solves {listed(shares)}."
        if gains:
            yield f"On {on(stratum)}, {decoder} decoding beats {c.decoder}: by {'; by '.join(gains)}."
        if gains and level:
            yield f"For {listed(level)}, the interval of that gain is not above zero."
