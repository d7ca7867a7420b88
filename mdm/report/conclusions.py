"""What a comparison shows: one line for its first figure, and the questions that a reader came with.

Each question has one test. Two arms differ if the interval of their difference over the seeds excludes zero. A run
takes the shortcut if the interval of the oracle's lead over its test problems does. A decoder removes it from a run
if it closes nine tenths of that lead.
"""

from collections.abc import Iterable, Iterator
from statistics import fmean

from mdm.config.identity import differing_keys
from mdm.report.comparison import Cell, Comparison
from mdm.report.table_formats import shown
from mdm.report.wording import as_name, listed, problems_of


def headline(c: Comparison) -> str:
    best, *others = _ranked(c)
    if len(c.arms) == 1:
        arm, decoder = best[0], c.own_decoders(best[0])[0]
        shares = (f"{shown(c.solved((arm, decoder, s)), 'percent±')} of {problems_of(s)}" for s in c.headline_strata)
        return f"{_recipe(c, (arm, decoder, c.hardest))} solves {listed(shares)}."
    if tied := [cell for cell in others if c.mean(cell) == c.mean(best)]:
        recipes = listed(_recipe(c, cell) for cell in [best, *tied])
        return f"On {problems_of(c.hardest)}, {recipes} share the highest score: {shown(c.mean(best), 'percent')}."
    return f"On {problems_of(c.hardest)}, {_recipe(c, best)} scores highest: {shown(c.solved(best), 'percent±')}."


def conclusions(c: Comparison) -> dict[str, list[str]]:
    """By question, a short answer and then its reasons. Those that the results cannot speak to are left out."""
    answers = {
        "Which arm does best on hard problems?": list(_best_arm(c)),
        "Does the model take the shortcut?": list(_shortcut(c)),
        "What removes it?": list(_remedy(c)),
    }
    if differences := c.results["config"]["evaluation"]["differences"]:
        answers["Is this the published set-up?"] = ["No.", *differences]
    return {question: sentences for question, sentences in answers.items() if sentences}


def _best_arm(c: Comparison) -> Iterator[str]:
    """To be ahead of an arm is to be ahead of it with each of its decoders."""
    best, *others = _ranked(c)
    leads = {
        arm: [lead for decoder in c.own_decoders(arm) if (lead := c.difference(best, (arm, decoder, c.hardest)))]
        for arm, _, _ in others
    }
    if not leads:
        return
    if not any(lead.low is not None for each in leads.values() for lead in each):
        yield "That takes at least two seeds that the arms share."
        return
    beaten = [arm for arm, each in leads.items() if each and all(lead.sign > 0 for lead in each)]
    level = [arm for arm in leads if arm not in beaten]
    yield "None is shown to be ahead of all the others." if level else f"{_recipe(c, best)}."
    if beaten:
        yield f"Over the seeds, {_recipe(c, best)} is ahead of every decoder that was tried on {_arms(c, beaten)}."
    if level:
        yield f"{_recipe(c, best)} is not shown to be ahead of {_arms(c, level, 'or')}."
    baseline = next(iter(c.arms))
    if baseline in beaten and differing_keys(c.arms[baseline][0].training, c.arms[best[0]][0].training):
        yield "That took training of its own."
        if best[1] not in c.own_decoders(baseline):
            yield f"{as_name(best[1])} was not tried on {_arms(c, [baseline])}."
    if behind := [arm for arm in c.arms if _is_ahead(c, baseline, arm)]:
        yield f"With {as_name(c.decoder)} for all, {_arms(c, [baseline])} is ahead of {_arms(c, behind)}."


def _shortcut(c: Comparison) -> Iterator[str]:
    runs = {arm: behind for arm in c.arms if (behind := c.behind_oracle(arm, c.decoder))}
    if not runs or c.roles[c.decoder] != "solver_free":
        return
    affected, tried = sum(sum(behind.values()) for behind in runs.values()), sum(map(len, runs.values()))
    lead = f"the oracle's order solves more of {problems_of(c.hardest)} than {as_name(c.decoder)}"
    if not affected:
        yield "It is not shown to."
        yield f"In no run is it shown that {lead}."
    elif tried == 1:
        yield "Yes."
        yield f"With the same weights, {lead}."
    else:
        counts = (f"{_runs(sum(own.values()), len(own))} of {as_name(c.name(arm))}" for arm, own in runs.items())
        yield f"Yes, in {_runs(affected, tried)}."
        yield f"With the same weights, {lead}, in {listed(counts)}."
    yield from filter(None, [c.results["caveat"]])


def _remedy(c: Comparison) -> Iterator[str]:
    behind = {arm: c.behind_oracle(arm, c.decoder) for arm in c.arms}
    affected = [(arm, seed) for arm, runs in behind.items() for seed, is_behind in runs.items() if is_behind]
    if not affected or c.roles[c.decoder] != "solver_free":
        return
    cures = {decoder: cured for decoder in c.remedies if (cured := _cures(c, decoder, affected))}
    if helpful := [decoder for decoder, cured in cures.items() if any(cured.values())]:
        best = max(helpful, key=lambda decoder: (fmean(cures[decoder].values()), len(cures[decoder])))
        cured = cures[best]
        yield f"The decoder {as_name(best)}{'' if all(cured.values()) else ', in part'}."
        yield f"It uses no solver, and was tried on {_runs(len(cured), len(affected))} with the shortcut."
        yield f"It closes nine tenths of the gap to the oracle, or more, in {_runs(sum(cured.values()), len(cured))}."
        arms = dict.fromkeys(arm for (arm, _), is_cured in cured.items() if is_cured)
        if any(arm not in arms for arm, _ in affected):
            yield f"That is shown only for models trained as {_arms(c, arms)}."
    # An arm that fails in any order has no gap to the oracle either, so it must also be ahead of one that has.
    spared = [arm for arm, runs in behind.items() if runs and not any(runs.values())]
    if spared := [arm for arm in spared if any(_is_ahead(c, arm, other) for other, _ in affected)]:
        yield f"Trained as {_arms(c, spared, 'or')}, no run takes it in the first place."
    if not helpful:
        yield (
            f"No decoder that was tried does: {listed(map(as_name, cures))}."
            if cures
            else "No other decoder was tried."
        )
        if "repair" not in cures:
            yield "`mdm evaluate RUN --decoders confidence repair oracle` tries one that needs no solver."


def _cures(c: Comparison, decoder: str, runs: list[tuple[str, int]]) -> dict[tuple[str, int], bool]:
    """For each of the runs that tried the decoder: whether at most a tenth of its gap to the oracle is left."""
    cured = {}
    for arm, seed in runs:
        after, before = (c.values((arm, each, c.hardest), "oracle_gap", "diagnosis") for each in (decoder, c.decoder))
        if seed in after:
            cured[arm, seed] = after[seed] <= before[seed] / 10 + 1e-6
    return cured


def _ranked(c: Comparison) -> list[Cell]:
    """Each arm as its user would run it, on the hardest problems, with the highest score first."""
    cells = ((arm, c.best_decoder(arm), c.hardest) for arm in c.arms)
    return sorted((cell for cell in cells if c.values(cell)), key=lambda cell: -(c.mean(cell) or 0))


def _is_ahead(c: Comparison, arm: str, other: str) -> bool:
    """On the hardest problems, with the usual decoder for both."""
    lead = c.difference((arm, c.decoder, c.hardest), (other, c.decoder, c.hardest))
    return lead is not None and lead.sign > 0


def _arms(c: Comparison, arms: Iterable[str], conjunction: str = "and") -> str:
    return listed((as_name(c.name(arm)) for arm in arms), conjunction)


def _recipe(c: Comparison, cell: Cell) -> str:
    return f"{as_name(c.name(cell[0]))} with {as_name(cell[1])}"


def _runs(count: int, total: int) -> str:
    return f"{count} of {total} {'run' if total == 1 else 'runs'}"
