"""From the problems' records to the figures of audit.json."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, pstdev
from typing import cast, get_args

import numpy as np
from numpy.random import Generator

from mdm.evaluation.statistics import wilson_interval
from mdm.run.audit_schemas import (
    OUTCOMES,
    Compression,
    Described,
    Entropies,
    Form,
    FormSummary,
    Measure,
    ModeSummary,
    NoiseRow,
    StratumSummary,
)
from mdm.system import AnyDict

from . import measures
from .detection import Signal, detection, resample, with_interval
from .recording import Calibration
from .subject import REASONING

FORMS: tuple[Form, ...] = get_args(Form)
_ENTROPY_RESAMPLES = 200


def signals(records: Sequence[AnyDict], fewer_is_harder: bool) -> dict[str, Signal]:
    return {
        "stability": [record["paper"]["stability"] for record in records],
        "calibrated_stability": [record["calibrated"]["stability"] for record in records],
        "faithfulness": [record["paper"]["faithfulness"] for record in records],
        "calibrated_faithfulness": [record["calibrated"]["faithfulness"] for record in records],
        "confidence": [record["confidence"] for record in records],
        "agreement": [record["agreement"] for record in records],
        "difficulty": [record["difficulty"] * (1 if fewer_is_harder else -1) for record in records],
    }


def summarise(records: Sequence[AnyDict], fewer_is_harder: bool, rng: Generator) -> StratumSummary:
    solved, trust = [record["solved"] for record in records], signals(records, fewer_is_harder)

    def of_form(form: Form) -> FormSummary:
        outcomes = Counter(record[form]["outcome"] for record in records)
        counts = {name: outcomes[name] for name in OUTCOMES.values()} | {"undefined": outcomes[None]}
        names: tuple[Measure, ...] = get_args(Measure)
        described = {name: _described(record[form][name] for record in records) for name in names}
        return cast(FormSummary, {**described, "outcomes": counts})

    return {
        "n": len(records),
        "solved": _rate(solved),
        "steps": fmean(record["steps"] for record in records),
        "paper": of_form("paper"),
        "calibrated": of_form("calibrated"),
        "detection": {name: detection(signal, trust["confidence"], solved, rng) for name, signal in trust.items()},
        "norms": np.mean([record["norms"] for record in records], axis=0).tolist(),
        "updates": np.mean([record["updates"] for record in records], axis=0).tolist(),
    }


def noise(
    records: Sequence[AnyDict], verdicts: Mapping[tuple[int, float], list[bool]], rng: Generator
) -> list[NoiseRow]:
    """`records` are those of the problems that met the noise."""
    clean = np.array([record["solved"] for record in records])
    seed = int(rng.integers(2**63))  # every condition meets the same resamples
    rows: list[NoiseRow] = []
    for (layer, sigma), solved in verdicts.items():
        noisy = np.array(solved)
        resampled = resample(
            lambda *pair: measures.importance(*pair) if pair[0].any() else np.nan,
            (clean, noisy),
            np.random.default_rng(seed),
        )
        gamma = measures.importance(clean, noisy)
        interval = None if gamma is None else with_interval(gamma, resampled)
        rows.append({"layer": layer, "sigma": sigma, "solved": fmean(solved), "importance": interval})
    return rows


def entropies(samples: Sequence[np.ndarray], rng: Generator) -> Entropies:
    """`samples` has (layers, places, width) for each problem. Whole problems are resampled."""

    def of(chosen: Iterable[int]) -> np.ndarray:
        return np.array([measures.entropy(layer) for layer in np.concatenate([samples[i] for i in chosen], 1)], float)

    values = of(range(len(samples)))
    if np.isnan(values).any():
        return {"problems": len(samples), "by_layer": None, "bottlenecks": None}
    resampled = resample(of, (np.arange(len(samples)),), rng, _ENTROPY_RESAMPLES).T
    resampled += values - np.nanmean(resampled, axis=0)  # a resample repeats problems, which lowers its entropy
    return {
        "problems": len(samples),
        "by_layer": [
            with_interval(float(value), column.clip(0, 1)) for value, column in zip(values, resampled.T, strict=True)
        ],
        "bottlenecks": measures.bottlenecks(resampled[~np.isnan(resampled).any(axis=1)]) if len(values) > 2 else None,
    }


def reasoning_modes(records: Sequence[AnyDict], calibration: Calibration) -> dict[str, ModeSummary]:
    """Each mode's accuracy and depth, and how alike the implicit mode's profiles are to each other mode's."""

    def alike(mode: str, form: Form, shift: int) -> Described:
        scales = [calibration.scales["implicit"], calibration.scales[mode]] if form == "calibrated" else None
        ours, theirs = (np.array([r["modes"][name]["norms"] for r in records]) for name in ("implicit", mode))
        pairs = zip(ours, np.roll(theirs, shift, axis=0), strict=True) if len(records) > shift else ()
        cosines = [measures.similarity(first, second, scales) for first, second in pairs]
        return _described(None if cosine is None else cosine >= measures.SIMILAR for cosine in cosines)

    def compared(mode: str, form: Form) -> Compression:
        share = alike(mode, form, shift=0)
        return {
            "alike": share["mean"],
            "undefined": share["undefined"],
            "mismatched": alike(mode, form, shift=1)["mean"],
        }

    return {
        mode: {
            "solved": _rate([record["modes"][mode]["solved"] for record in records]),
            "depth": {form: _described(record["modes"][mode]["depth"][form] for record in records) for form in FORMS},
            "compression": None if mode == "implicit" else {form: compared(mode, form) for form in FORMS},
        }
        for mode in REASONING
    }


def _rate(verdicts: Sequence[bool]) -> list[float]:
    return [fmean(verdicts), *wilson_interval(sum(verdicts), len(verdicts))]


def _described(values: Iterable[float | None]) -> Described:
    every = list(values)
    defined = [float(value) for value in every if value is not None]
    mean, deviation = (fmean(defined), pstdev(defined)) if defined else (None, None)
    return {"mean": mean, "sd": deviation, "undefined": len(every) - len(defined)}
