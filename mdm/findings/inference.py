"""The test behind every verdict: is a difference above zero, from one seed to the next?

Each seed gives one difference. From eight seeds on, the test is Wilcoxon's signed-rank test, with Hodges and
Lehmann's estimate and its interval. With fewer it is Student's. docs/reports.md gives the reasons.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from statistics import fmean, median, stdev
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mdm.evaluation.statistics import Estimate, wilson_interval

Verdict = Literal["yes", "no", "undecided"]

ALPHA = 0.05  # the chance of a false "yes" that all the tests of one question share
USEFUL = 0.05  # the least difference that matters, which a "no" must rule out
_SEEDS_FOR_RANKS = 8
_SEEDS_FOR_NO = 5  # fewer would too often miss a failure that only some seeds have


class Share(NamedTuple):
    """A share of `n` problems."""

    value: float
    n: float

    @property
    def variance(self) -> float:
        """From the choice of problems. Half a problem is added on each side, so that 100% is no certainty."""
        smoothed = self.value + (0.5 - self.value) / (self.n + 1)
        return smoothed * (1 - smoothed) / self.n


HALF = Share(0.5, math.inf)  # the bar for a claim about most cases. No share differs from it by more than 0.5.


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a test found. The estimate and its interval are differences of shares, so 0.05 is five points."""

    verdict: Verdict = "undecided"
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    test: str = "none"
    seeds_needed: int | None = None  # about how many would decide it


def paired_test(pairs: Sequence[tuple[Share, Share]], alpha: float, sides: int = 1) -> Outcome:
    """Is the first share of a seed's pair above the second? With two `sides`, does it differ either way?"""
    differences = [first.value - second.value for first, second in pairs]
    seeds = len(pairs)
    # Where a run either succeeds or fails outright, a seed favours one side by chance at most one time in four.
    fewest = math.ceil(math.log(sides / alpha, 4))
    if not pairs:
        return Outcome()
    estimate = fmean(differences)
    noise = math.sqrt(fmean(first.variance + second.variance for first, second in pairs))
    spread = max(stdev(differences) if seeds > 1 else 0, noise)  # a few seeds can agree by luck
    distance = max(abs(estimate), USEFUL - abs(estimate))
    with_power = ((ndtri(1 - alpha / 2) + ndtri(0.8)) * spread / distance) ** 2 + 2
    needed = max(math.ceil(with_power), seeds + 1, fewest, _SEEDS_FOR_NO)
    if seeds < fewest:
        return Outcome(estimate=estimate, seeds_needed=needed)

    reach = _reach(spread, seeds, alpha)
    limit = 0.5 if HALF in pairs[0] else 1
    low, high, test = max(estimate - reach, -limit), min(estimate + reach, limit), "Student's t"
    if seeds >= _SEEDS_FOR_RANKS and (outside := _ranks_outside(seeds, alpha)) >= 0:
        means = sorted(round((a + b) / 2, 9) for a, b in combinations_with_replacement(differences, 2))
        ends = [means[outside], means[-1 - outside]]
        if ends[0] <= 0 <= ends[1]:  # ranks are blind to a rare collapse, which Student's interval still covers
            ends += [low, high]
        estimate, low, high, test = median(means), min(ends), max(ends), "Wilcoxon's signed ranks"

    verdict: Verdict = "undecided"
    if low > 0 or (sides == 2 and high < 0):
        verdict = "yes"
    elif high < USEFUL and (sides == 1 or low > -USEFUL) and seeds >= _SEEDS_FOR_NO:
        verdict = "no"
    return Outcome(
        verdict=verdict,
        estimate=estimate,
        low=low,
        high=high,
        test=f"{test}, {100 * (1 - alpha):.3g}% interval",
        seeds_needed=needed if verdict == "undecided" else None,
    )


def mean_share(shares: Sequence[Share]) -> Estimate:
    """The mean over seeds. Its 95% interval is Student's, and no narrower than Wilson's for one seed's problems."""
    values = [share.value for share in shares]
    mean, n = fmean(values), fmean(share.n for share in shares)
    low, high = wilson_interval(mean * n, n)
    reach = _reach(stdev(values), len(values), ALPHA) if len(values) > 1 else 0
    return Estimate(mean, max(min(low, mean - reach), 0), min(max(high, mean + reach), 1))


def _reach(spread: float, seeds: int, alpha: float) -> float:
    """Half the width of Student's interval."""
    return float(stdtrit(seeds - 1, 1 - alpha / 2)) * spread / math.sqrt(seeds)


def _ranks_outside(seeds: int, alpha: float) -> int:
    """The largest sum of ranks that the test rejects, by the exact distribution. It is -1 if there is none."""
    chances = np.ones(1)
    for rank in range(1, seeds + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    return int((chances.cumsum() <= alpha / 2).sum()) - 1
