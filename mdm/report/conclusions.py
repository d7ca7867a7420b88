"""What a comparison shows: one line for its first figure, and the questions that a reader came with.

Each question has one test. Two arms differ if the interval of their difference over the seeds excludes zero. A run
takes the shortcut if the interval of the oracle's lead over its test problems does.
"""

from collections import Counter
from collections.abc import Iterator

from mdm.report.comparison import Cell, Comparison
from mdm.report.table_formats import shown
from mdm.report.wording import as_name, listed, problems_of


def headline(c: Comparison) -> str:
    best = _ranked(c)[0]
    if len(c.arms) == 1:
        shares = (f"{shown(c.solved((*best[:2], s)), 'percent±')} of {problems_of(s)}" for s in c.headline_strata)
        return f"{_recipe(c, best)} solves {listed(shares)}."
    return f"On {problems_of(c.hardest)}, {_recipe(c, best)} scores highest: {shown(c.solved(best), 'percent±')}."


def conclusions(c: Comparison) -> dict[str, list[str]]:
    """By question, a short answer and then its reasons. Those that the results cannot speak to are left out."""
    answers = {
        "Which arm does best on hard problems?": list(_best_arm(c)),
        "Does the model take the shortcut?": list(_shortcut(c)),
        "What removes it?": list(_remedy(c)),
    }
    if differences := c.results["config"]["evaluation"].get("differences"):
        answers["Is this the published set-up?"] = ["No.", *differences]
    return {question: sentences for question, sentences in answers.items() if sentences}


def _best_arm(c: Comparison) -> Iterator[str]:
    best, *others = _ranked(c)
    if not others:
        return
    leads = {cell: c.difference(best, cell) for cell in others}
    if all(lead is None or lead.low is None for lead in leads.values()):
        yield "That takes at least two seeds that the arms share."
        return
    beaten = [cell for cell, lead in leads.items() if lead and lead.sign > 0]
    yield f"{_recipe(c, best)}." if beaten == others else "None is shown to be ahead of all the others."
    if beaten:
        yield f"Over the seeds, {_recipe(c, best)} is ahead of {listed(_recipe(c, cell) for cell in beaten)}."
    if level := [_recipe(c, cell) for cell in others if cell not in beaten]:
        yield f"No difference is shown between {_recipe(c, best)} and {listed(level)}."
    baseline = next(iter(c.arms))
    if any(arm == baseline for arm, _, _ in beaten):
        yield f"It needs training of its own: no decoder that was tried on {as_name(c.name(baseline))} does as well."
    for arm in c.arms:
        difference = c.difference((arm, c.decoder, c.hardest), (baseline, c.decoder, c.hardest))
        if difference and difference.sign < 0:
            behind, ahead = as_name(c.name(arm)), as_name(c.name(baseline))
            yield f"With {as_name(c.decoder)} for both, {behind} is behind {ahead}."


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
    yield from filter(None, [c.results.get("caveat")])


def _remedy(c: Comparison) -> Iterator[str]:
    affected = [(arm, seed) for arm in c.arms for seed, behind in c.behind_oracle(arm, c.decoder).items() if behind]
    if not affected or c.roles[c.decoder] != "solver_free":
        return
    cures = {decoder: cured for decoder in c.remedies if (cured := _cures(c, decoder, affected))}
    if not cures:
        yield "No other decoder was tried."
        yield "`mdm evaluate RUN --decoders confidence repair oracle` tries one that needs no solver."
    elif not any(any(cured.values()) for cured in cures.values()):
        yield f"None of the decoders that were tried: {listed(map(as_name, cures))}."
    else:
        best = max(cures, key=lambda decoder: Counter(cures[decoder].values())[True] / len(cures[decoder]))
        cured = cures[best]
        yield f"The decoder {as_name(best)}{'' if all(cured.values()) else ', in part'}."
        yield (
            f"It uses no solver, and was tried on {_runs(len(cured), len(affected))} with the shortcut. "
            f"In {_runs(sum(cured.values()), len(cured))}, the oracle is no longer shown to be ahead."
        )
        arms = dict.fromkeys(arm for (arm, _), is_cured in cured.items() if is_cured)
        if any(arm not in arms for arm, _ in affected):
            yield f"That is shown only for models trained as {listed(as_name(c.name(arm)) for arm in arms)}."
    baseline, *others = c.arms
    for arm in others:
        behind = c.behind_oracle(arm, c.decoder)
        gain = c.difference((arm, c.decoder, c.hardest), (baseline, c.decoder, c.hardest))
        if behind and not any(behind.values()) and gain and gain.sign > 0:
            yield f"Trained as {as_name(c.name(arm))}, no run takes it in the first place."


def _cures(c: Comparison, decoder: str, runs: list[tuple[str, int]]) -> dict[tuple[str, int], bool]:
    """For each of the runs that tried the decoder: whether it solves more with it, and no longer trails the oracle."""
    cured = {}
    for arm, seed in runs:
        if seed in (behind := c.behind_oracle(arm, decoder)):
            now, before = (c.values((arm, each, c.hardest))[seed] for each in (decoder, c.decoder))
            cured[arm, seed] = now > before and not behind[seed]
    return cured


def _ranked(c: Comparison) -> list[Cell]:
    """Each arm as its user would run it, on the hardest problems, with the highest score first."""
    cells = ((arm, c.best_decoder(arm), c.hardest) for arm in c.arms)
    return sorted((cell for cell in cells if c.values(cell)), key=lambda cell: -(c.mean(cell) or 0))


def _recipe(c: Comparison, cell: Cell) -> str:
    return f"{as_name(c.name(cell[0]))} with {as_name(cell[1])}"


def _runs(count: int, total: int) -> str:
    return f"{count} of {total} {'run' if total == 1 else 'runs'}"
