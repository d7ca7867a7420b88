"""Studies whose truth is planted: stored results, with shares that a test chooses."""

import json
from copy import deepcopy
from functools import cache
from pathlib import Path

from tiny import ROOT

from mdm.evaluation.statistics import wilson_interval
from mdm.findings.comparison import comparisons
from mdm.findings.sources import read_sources

N = 1000  # test problems in each stratum
HARDEST = "4+"


@cache
def _template():
    return read_sources([ROOT / "tests/fixtures/release-1/puma/eval"]).entries[0].results


def planted_results(masking="uniform", seed=0, natural=1.0, **shares):
    """By decoder, the share of the hardest problems that it solves, or a share by stratum. Else it solves `natural`."""
    results, shares = deepcopy(_template()), {"oracle": 1.0} | shares
    decoders = sorted(shares, key="oracle".__eq__)
    kinds = {row["stratum"]: row["kind"] for row in results["rows"]}
    by_stratum = {name: each if isinstance(each, dict) else {HARDEST: each} for name, each in shares.items()}
    rows, diagnosis = [], []
    for decoder in decoders:
        for stratum, kind in kinds.items():
            right, by_oracle = (round(N * by_stratum[each].get(stratum, natural)) for each in (decoder, "oracle"))
            cell = {"decoder": decoder, "stratum": stratum, "n": N}
            scores = dict(zip(("ci_low", "ci_high"), wilson_interval(right, N), strict=True))
            rows.append(results["rows"][0] | cell | scores | {"kind": kind, "solved": right / N})
            found = {"oracle_gap": (by_oracle - right) / N, "trajectory_failures": max(by_oracle - right, 0)}
            found["representation_failures"] = N - max(right, by_oracle)
            diagnosis.append(results["diagnosis"][0] | cell | found)
    results["config"] |= {"masking": {"name": masking}, "seed": seed}
    results["roles"] = {decoder: "oracle" if decoder == "oracle" else "solver_free" for decoder in decoders}
    results |= {"masking": masking, "seed": seed, "decoders": {decoder: {} for decoder in decoders}}
    return results | {"rows": rows, "diagnosis": diagnosis}


def arm(masking="uniform", **shares):
    """An arm's results. By decoder, `shares` holds one for each seed, or None where it was not tried."""
    by_seed = (dict(zip(shares, each, strict=True)) for each in zip(*shares.values(), strict=True))
    return [
        planted_results(masking, seed, **{decoder: share for decoder, share in own.items() if share is not None})
        for seed, own in enumerate(by_seed)
    ]


def write_study(arms, folder=".", failed=(), learned=None, **of_each_run):
    """`arms` holds the results of each arm by its label. `of_each_run` holds, by key of study.json, a value an arm."""
    runs = [
        {"task": "sums", "arm": label, "run": "gone", "results": results, "curves": {}}
        | {key: values[label] for key, values in of_each_run.items() if label in values}
        for label, seeds in arms.items()
        for results in seeds
    ]
    path = Path(folder, "study.json")
    study = {"format": 1, "name": "planted", "learned": learned, "failed": list(failed), "runs": runs}
    path.write_text(json.dumps(study))
    return path


def compared(**arms):
    (comparison,) = comparisons(read_sources([write_study(arms)]).entries)
    return comparison
