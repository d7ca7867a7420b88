"""What a report opens with: the three questions that its reader came with, each answered in a few sentences."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from mdm.evaluation.schemas import ORACLE
from mdm.evaluation.statistics import Estimate, mean_over_seeds
from mdm.report.comparison import Comparison
from mdm.report.findings import listed, on, points
from mdm.report.table_formats import shown


def answers(c: Comparison) -> dict[str, str]:
    """By question. Those that the results cannot speak to are left out."""
    first = "Which scheme does best on hard problems?" if len(c.arms) > 1 else "How well does it do?"
    found = {first: _best(c), "Does the model take the shortcut?": _shortcut(c), "What removes it?": _remedy(c)}
    return {question: answer for question, sentences in found.items() if (answer := " ".join(sentences))}


def _best(c: Comparison) -> Iterator[str]:
    usual, hardest = c.headline_strata[0], c.headline_strata[-1]
    solved = {arm: share for arm in c.arms if (share := c.solved(c.cell(arm, hardest)))}
    if not solved:
        return
    best, *others = sorted(solved, key=lambda arm: -solved[arm].value)
    with_decoder = f"with {c.decoder_of(best)} decoding"
    if not others:
        shares = [f"{shown(c.solved(c.cell(best, s)), 'percent±')} of {on(s)}" for s in dict.fromkeys((usual, hardest))]
        yield f"Trained with {c.name(best)}, and {with_decoder}, it solves {listed(shares)}."
        return
    leads = {arm: c.difference(c.cell(best, hardest), c.cell(arm, hardest)) for arm in others}
    beaten = {arm: lead for arm, lead in leads.items() if lead and lead.sign > 0}
    yield f"{c.name(best)}." if len(beaten) == len(others) else "None is shown to be the best."
    rest = listed([f"{shown(solved[arm], 'percent±')} for {c.name(arm)}" for arm in others])
    yield f"On {on(hardest)}, {with_decoder}, {c.name(best)} solves {shown(solved[best], 'percent±')}, against {rest}."
    if beaten:
        yield f"Over the seeds, it leads {listed([f'{arm} by {points(lead)}' for arm, lead in beaten.items()])}."
    if all(lead is None or lead.low is None for lead in leads.values()):
        yield "One seed cannot tell a better scheme from a luckier run."
    elif level := [arm for arm in others if arm not in beaten]:
        yield f"The seeds vary too much, or are too few, to set it apart from {listed(level)}."


def _shortcut(c: Comparison) -> Iterator[str]:
    decoder, hardest = _usual_decoder(c), c.headline_strata[-1]
    gaps = _gaps(c, decoder)
    if c.roles[decoder] == "oracle" or not gaps:
        return
    behind, runs = sum(gap.sign > 0 for gap in gaps.values()), len(gaps)
    own, gap = _mean(c, decoder, hardest), fmean(gap.value for gap in gaps.values())
    how_many = "" if runs == 1 else f", in all {runs} runs" if behind == runs else f", in {behind} of the {runs} runs"
    yield f"Yes{how_many}." if behind else "It is not shown to."
    shares = [f"{_share(c, decoder, stratum)} of {on(stratum)}" for stratum in dict.fromkeys(c.headline_strata)]
    yield f"With {decoder} decoding it solves {listed(shares)}."
    by_oracle = _share(c, ORACLE, hardest) if _gaps(c, ORACLE) else f"{own + gap:z.1%}"
    yield f"In the oracle's order, the same {'models solve' if runs > 1 else 'model solves'} {by_oracle} of those."
    if behind:
        yield "So it knew more than it showed, and filled the blanks in a bad order."
    elif own + gap < 0.9:
        yield "So what it gets wrong is not shown to be a matter of order."
    if runs > 1:
        yield "These are means over the runs; a run counts if the interval of the oracle's lead is above zero."
    yield from filter(None, [c.results.get("caveat")])


def _remedy(c: Comparison) -> Iterator[str]:
    usual, hardest = _usual_decoder(c), c.headline_strata[-1]
    affected = [run for run, gap in _gaps(c, usual).items() if gap.sign > 0]
    if not affected:
        return
    others = [d for d in c.graded_decoders if d != usual and c.roles[d] == "solver_free" and _gaps(c, d)]
    better = [d for d in others if _mean(c, d, hardest) > _mean(c, usual, hardest)]
    if not better:
        yield (
            f"No other decoder that was tried here does better: {listed(others)}."
            if others
            else "No remedy was tried here."
        )
        if "checked" not in c.decoders:
            yield "`mdm evaluate RUN --decoders confidence checked oracle` tries one that needs no solver."
        return
    best = max(better, key=lambda decoder: _mean(c, decoder, hardest))
    gaps = _gaps(c, best)
    cured = sum(run in gaps and gaps[run].sign <= 0 for run in affected)
    yield f"The decoder {best}{'' if cured == len(affected) else ', in part'}."
    yield f"With no solver and no further training, it solves {_share(c, best, hardest)} of {on(hardest)}."
    if len(affected) > 1:
        yield (
            f"In {cured} of the {len(affected)} runs that take the shortcut, the oracle is no longer shown to be ahead."
        )
    else:
        yield f"The oracle is {'no longer shown to be' if cured else 'still'} ahead."
    costs = (_mean(c, decoder, c.headline_strata[0], "passes") for decoder in (best, usual))
    yield f"On {on(c.headline_strata[0])}, it takes {next(costs):.1f} passes, where {usual} takes {next(costs):.1f}."


def _usual_decoder(c: Comparison) -> str:
    return "confidence" if "confidence" in c.graded_decoders else c.decoder


def _gaps(c: Comparison, decoder: str) -> dict[tuple[str, int], Estimate]:
    """By arm and seed, the oracle's lead on the hardest problems, with its interval over those problems."""
    rows = {
        (arm, e.seed): e.row(decoder, c.headline_strata[-1], "diagnosis")
        for arm, entries in c.arms.items()
        for e in entries
    }
    return {run: Estimate(row["oracle_gap"], row["gap_low"], row["gap_high"]) for run, row in rows.items() if row}


def _share(c: Comparison, decoder: str, stratum: str) -> str:
    """Over all arms. Its interval is over the seeds, and no narrower than that of one run over its problems."""
    by_seed = defaultdict(list)
    for entry in c.entries:
        if entry.row(decoder, stratum, "diagnosis") and (row := entry.row(decoder, stratum)):
            by_seed[entry.seed].append(row["solved"])
    value, low, high = mean_over_seeds([fmean(shares) for shares in by_seed.values()])
    least, most = (_mean(c, decoder, stratum, end) for end in ("ci_low", "ci_high"))
    ends = (least, most) if low is None or high is None else (max(min(low, least), 0), min(max(high, most), 1))
    return shown((value, *ends), "percent±")


def _mean(c: Comparison, decoder: str, stratum: str, key: str = "solved") -> float:
    """Over the runs that have a diagnosis of that decoder."""
    diagnosed = (entry for entry in c.entries if entry.row(decoder, stratum, "diagnosis"))
    return fmean(row[key] for entry in diagnosed if (row := entry.row(decoder, stratum)))
