"""How well a signal tells wrong answers from right ones. A signal is higher for a more trusted answer."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.stats import bootstrap, permutation_test, rankdata

from mdm.run.audit_schemas import Detection

Signal = Sequence[float | None]
RESAMPLES = 1000
_BATCH = 50  # resamples at a time


def auroc(signal: np.ndarray, solved: np.ndarray) -> np.ndarray:
    """The chance that a right answer outranks a wrong one, along the last axis. NaN without both kinds."""
    right, wrong = solved.sum(axis=-1), (~solved).sum(axis=-1)
    wins = (rankdata(signal, axis=-1) * solved).sum(axis=-1) - right * (right + 1) / 2
    return np.where(right * wrong > 0, wins, np.nan) / np.maximum(right * wrong, 1)


def detection(signal: Signal, baseline: Signal, solved: Sequence[bool], rng: Generator) -> Detection:
    """Over the problems where the signal is defined; the baseline is scored on the same ones, and resampled alike."""
    values, others, labels = np.array(signal, float), np.array(baseline, float), np.array(solved, bool)
    defined = ~np.isnan(values)
    values, others, labels = values[defined], others[defined], labels[defined]
    result: Detection = {
        "undefined": int((~defined).sum()),
        "right": int(labels.sum()),
        "wrong": int((~labels).sum()),
        "auroc": None,
        "over_confidence": None,
        "shuffled": None,
    }
    if labels.all() or not labels.any():
        return result

    def with_lead(ours: np.ndarray, theirs: np.ndarray, right: np.ndarray, axis: int) -> np.ndarray:
        own = auroc(ours, right > 0)
        return np.stack([own, own - auroc(theirs, right > 0)])

    ours, lead = resample(with_lead, (values, others, labels), rng)
    shuffled = permutation_test(
        (labels,),
        lambda right, axis: auroc(values, right > 0),
        permutation_type="pairings",
        n_resamples=RESAMPLES,
        batch=_BATCH,
        rng=rng,
    )
    chance = shuffled.null_distribution
    value = float(auroc(values, labels))
    return result | {
        "auroc": with_interval(value, ours),
        "over_confidence": with_interval(value - float(auroc(others, labels)), lead),
        "shuffled": with_interval(float(chance.mean()), chance),
    }


def resample(
    statistic: Callable[..., Any], columns: Sequence[np.ndarray], rng: Generator, count: int = RESAMPLES
) -> np.ndarray:
    """The statistic of each bootstrap resample of the problems, along the last axis. It may be NaN for some."""
    if len(columns[0]) < 2:
        return np.asarray(statistic(*columns))[..., None]
    with warnings.catch_warnings(action="ignore"):  # about those NaNs, which SciPy's own interval cannot pass over
        found = bootstrap(
            columns, statistic, paired=True, n_resamples=count, batch=_BATCH, method="percentile", rng=rng
        )
    return found.bootstrap_distribution


def with_interval(value: float, resampled: np.ndarray) -> list[float]:
    """[value, low, high], by percentiles."""
    return [value, *np.nanpercentile(resampled, [2.5, 97.5]).tolist()]
