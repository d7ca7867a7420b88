"""Evaluates a stored run on a test set, and writes what was found."""

import platform
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mdm.data.held_out import HeldOut, digest
from mdm.data.splits import keys_of
from mdm.evaluation.diagnosis import ORACLE, Diagnosis
from mdm.evaluation.evaluator import Evaluator
from mdm.evaluation.methods import Method, method_from
from mdm.evaluation.replays import replays
from mdm.run.checkpoint import load_checkpoint
from mdm.run.loading import LoadedCheckpoint
from mdm.run.results import FORMAT, predictions, write_results
from mdm.system.cluster import Cluster, explaining_failures
from mdm.system.console import say, warn
from mdm.system.errors import UserError
from mdm.system.storage import check_writable


def assess(
    model: LoadedCheckpoint, held_out: HeldOut, methods: list[Method], cluster: Cluster, out: Path
) -> dict[str, Any]:
    """Returns the contents of results.json, on every process."""
    settings = model.settings
    with cluster.fail_together():
        if cluster.is_first:
            check_writable(out)
    overlap = _seen_in_training(model, held_out)
    notes = list(held_out.notes)
    if overlap is None:
        notes.append("The record of the training problems is missing, so overlap with them was not checked.")
    elif overlap:
        notes.append(f"{overlap:,} of these {len(held_out.problems):,} problems were in the training set.")
    for note in notes:
        warn(note)

    evaluator = Evaluator(model.layout, cluster, settings.evaluation.batch_size, settings.data.test_seed)
    with explaining_failures("--evaluation.batch_size"):
        denoiser = model.denoiser.to(cluster.device)
        diagnose, scores, seconds = settings.evaluation.diagnose, {}, {}
        for method in methods:
            start = time.monotonic()
            scores[method.label] = evaluator.score(denoiser, held_out, method, examine=diagnose and method.solves_alone)
            seconds[method.label] = round(time.monotonic() - start, 2)
        diagnosis, shown = Diagnosis(held_out, {}, []), []
        if diagnose:
            oracle = method_from(ORACLE, settings.evaluation)
            by_oracle = scores.get(ORACLE) or evaluator.score(denoiser, held_out, oracle)
            diagnosis = Diagnosis(held_out, scores, by_oracle.solved)
            subject = next((m for m in methods if m.solves_alone and m.label != ORACLE), oracle)
            chosen = diagnosis.worth_replaying(subject.label, model.layout.task.fewer_is_harder)
            shown = replays(
                evaluator, denoiser, held_out, chosen, [subject] if subject is oracle else [subject, oracle]
            )

    on_gpu = cluster.device.type == "cuda"
    results = {
        "format": FORMAT,
        "task": settings.task.name,
        "preset": settings.preset,
        "masking": settings.masking.name,
        "solver_supervised": model.record.get("solver_supervised", False),
        "seed": settings.seed,
        "step": model.step,
        "shortened": settings.shortened,
        "checkpoint": model.checkpoint.name,
        "weights": model.weights,
        "device": torch.cuda.get_device_name(cluster.device) if on_gpu else cluster.device.type,
        "processes": cluster.size,
        "versions": {"python": platform.python_version()}
        | {n: version(n) for n in ("mdm-reasoning", "torch", "lightning")},
        "training_set": {key: model.record[key] for key in ("source", "size", "skipped")},
        "training": _effort(model),
        "test_set": {
            "source": held_out.source,
            "hash": digest(held_out.problems),
            "size": len(held_out.problems),
            "seen_in_training": overlap,
            "skipped": len(held_out.skipped),
            "skipped_problems": held_out.skipped,
        },
        "fewer_is_harder": model.layout.task.fewer_is_harder,
        "notes": notes,
        "caveat": model.layout.task.caveat,
        "decoders": {method.label: method.options for method in methods},
        "rows": [row for scored in scores.values() for row in scored.rows],
        "diagnosis": diagnosis.rows(),
        "seconds": seconds,
        "config": settings.model_dump(mode="json"),
    }
    with cluster.fail_together():
        if cluster.is_first:
            write_results(
                out, results, predictions=predictions(held_out, scores), failures=diagnosis.failures(), replays=shown
            )
    say(f"Results are in {out}")
    return results


def _effort(model: LoadedCheckpoint) -> dict[str, Any] | None:
    """Of the whole run, whichever of its checkpoints is evaluated."""
    try:
        last = load_checkpoint(model.folder.checkpoint("last"))
    except UserError:
        return None
    if not (effort := last.get("effort")):
        return None
    sums = zip(effort["strata"], effort["coverage"].sum(dim=0).tolist(), strict=True)
    coverage = {label: ready / weight for label, (ready, weight) in sums if weight}
    return {
        "steps": last["step"],
        "passes": effort["passes"],
        "seconds": round(effort["seconds"], 2),
        "coverage": coverage,
    }


def _seen_in_training(model: LoadedCheckpoint, held_out: HeldOut) -> int | None:
    trained = model.folder.training_keys()
    return None if trained is None else int(np.isin(keys_of(model.layout.task, held_out.problems), trained).sum())
