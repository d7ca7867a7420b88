"""Intervals, all at 95%, and the rank correlation."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """The ends are None where there is no interval."""

    value: float
    low: float | None = None
    high: float | None = None


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The score interval, which stays honest at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre = (successes + z**2 / 2) / (trials + z**2)
    spread = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return (centre - spread if successes else 0.0), (centre + spread if successes < trials else 1.0)


def paired_difference(both: int, first_only: int, second_only: int, neither: int) -> Estimate:
    """The first rate less the second, on the same problems: method 10 of Newcombe (1998), for paired data."""
    n = both + first_only + second_only + neither
    first, second = both + first_only, both + second_only
    agreement = both * neither - first_only * second_only
    if agreement > 0:
        agreement = max(agreement - n / 2, 0)  # type: ignore[assignment]
    phi = agreement / math.sqrt(first * (n - first) * second * (n - second)) if agreement else 0.0
    (low_1, high_1), (low_2, high_2) = wilson_interval(first, n), wilson_interval(second, n)

    def reach(a: float, b: float) -> float:
        return math.sqrt(max(a**2 - 2 * phi * a * b + b**2, 0))

    p, q = first / n, second / n
    return Estimate(p - q, p - q - reach(p - low_1, high_2 - q), p - q + reach(high_1 - p, q - low_2))


def kendall_tau(first: Sequence[int], second: Sequence[int]) -> float | None:
    """τ-b, which allows for ties; None if either order is all ties. SciPy's takes as long as decoding a sum."""
    a, b = (np.sign(np.subtract.outer(values, values)).astype(np.int8) for values in (first, second))
    pairs = np.count_nonzero(a) * np.count_nonzero(b)
    return float((a * b).sum() / math.sqrt(pairs)) if pairs else None
