"""The measures of "When Shallow Wins", one function each. They know nothing of the model.

Without its calibration argument a function is the paper's form, and with it the calibrated one.
An undefined value is None. docs/audit.md says which forms are our reconstruction.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from mdm.run.audit_schemas import OUTCOMES, STABLE

from .subject import Recording

SIMILAR = 0.7  # the cosine from which two profiles count as alike
_TIE = 1e-4  # norms within this share of each other are equal, as a looped model's are, whatever the rounding


def stability(pairs: Iterable[tuple[Recording, Recording]], centre: np.ndarray | None = None) -> float | None:
    """S = mean(c) · (1 − min(var(c), 1)) over the layers' cosines c, averaged over the pairs of runs.

    `centre` is the mean activation of each layer and place. Two runs that took the very same path
    are passed over: their S of 1 says only that the model is deterministic.
    """
    values = []
    for first, second in pairs:
        shared = first.present & second.present
        if first.path != second.path:
            a, b = ((run.vectors if centre is None else run.vectors - centre)[:, shared] for run in (first, second))
            cosines = list(map(cosine, a, b))
            if None not in cosines:
                c = np.array(cosines)
                values.append(c.mean() * (1 - min(c.var(), 1)))
    return fmean(values) if values else None


def hops(run: Recording, usual_updates: np.ndarray | None = None) -> int:
    """k: the layers whose change of norm exceeds the 75th percentile of the layers' changes.

    `usual_updates` is each layer's own 75th percentile of the relative update, over problems.
    """
    if usual_updates is not None:
        return int((run.updates > usual_updates).sum())
    changes = np.abs(np.diff(run.norms))
    return int((changes > np.percentile(changes, 75) + _TIE * run.norms.max()).sum()) if len(changes) else 0


def alignment(k: int, steps: int, *, calibrated: bool = False) -> float | None:
    """A = 1 / (1 + |ln(k / s)|). Calibrated, both are raised by one."""
    k, steps = k + calibrated, steps + calibrated
    return 1 / (1 + abs(math.log(k / steps))) if k and steps else None


def depth(run: Recording, *, calibrated: bool = False) -> float | None:
    """D: the mean of the share of layers above the median norm, k / L, and tanh(std / mean) of the norms."""
    if calibrated:
        return run.lens_depth
    m = run.norms
    return (
        fmean([(m > np.median(m) + _TIE * m.max()).mean(), hops(run) / len(m), math.tanh(m.std() / m.mean())])
        if m.any()
        else None
    )


def efficiency(d: float | None, steps: int, layers: int) -> float | None:
    """E = 1 / (1 + |D − min(s / L, 1)|)."""
    return None if d is None else 1 / (1 + abs(d - min(steps / layers, 1)))


def faithfulness(s: float | None, a: float | None, e: float | None) -> float | None:
    return None if s is None or a is None or e is None else 0.35 * s + 0.35 * a + 0.30 * e


def is_faithful(f: float | None, s: float | None, e: float | None) -> bool | None:
    return None if f is None or s is None or e is None else f >= 0.60 and s >= STABLE and e >= 0.60


def outcome(solved: bool, s: float | None) -> str | None:
    return None if s is None else OUTCOMES[solved, s >= STABLE]


def importance(clean: Any, noisy: Any) -> float | None:
    """γ: the relative loss of accuracy."""
    return 1 - sum(noisy) / sum(clean) if any(clean) else None


def entropy(vectors: np.ndarray) -> float | None:
    """Of the eigenvalues of the covariance of (samples, width), as a share of the most that they could have."""
    most = min(len(vectors) - 1, vectors.shape[1])
    if most < 2:
        return None
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    eigenvalues = np.linalg.eigvalsh(centred.T @ centred if most == vectors.shape[1] else centred @ centred.T)
    shares = eigenvalues[eigenvalues > 0] / eigenvalues[eigenvalues > 0].sum()
    return float(-(shares * np.log(shares)).sum() / math.log(most)) if len(shares) else None


def bottlenecks(resampled: np.ndarray) -> list[int]:
    """From (resamples, layers) entropies: the layers, from 1, below both neighbours beyond the 95% interval."""
    low, high = np.percentile(np.diff(resampled, axis=1), [2.5, 97.5], axis=0)
    return [index + 2 for index in range(len(low) - 1) if high[index] < 0 < low[index + 1]]


def similarity(first: np.ndarray, second: np.ndarray, scales: Sequence[np.ndarray] | None = None) -> float | None:
    """The cosine of two profiles of norms. `scales` has, for each, its mode's means and deviations: (2, layers)."""
    if scales is not None:
        first, second = (
            np.divide(norms - mean, deviation, out=np.zeros(len(norms)), where=deviation > 1e-6 * mean)
            for norms, (mean, deviation) in zip((first, second), scales, strict=True)
        )
    return cosine(first, second)


def cosine(first: np.ndarray, second: np.ndarray) -> float | None:
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / lengths if 1e-8 < lengths < math.inf else None
