"""Evaluates a stored run on a test set, and writes what was found."""

import platform
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from mdm.config.building import decoder_plugins
from mdm.config.registry import BUILT_IN, description_of, lookup
from mdm.data.held_out import HeldOut, digest
from mdm.data.splits import keys_of
from mdm.decoding.base import Decoder
from mdm.evaluation.diagnosis import REPLAYS, Diagnosis
from mdm.evaluation.evaluator import Evaluator, Scores
from mdm.evaluation.methods import Method, method_from, possible_for
from mdm.evaluation.replays import replays
from mdm.evaluation.sampling import add_sampled_measures, elbo_of
from mdm.evaluation.schemas import ORACLE, Replay
from mdm.run.checkpoint import load_checkpoint
from mdm.run.loading import LoadedCheckpoint
from mdm.run.results import evaluation_output, write_results
from mdm.run.schemas import RESULTS_FORMAT, Results, TrainingSummary
from mdm.system.cluster import Cluster, explaining_failures
from mdm.system.console import say, warn
from mdm.system.errors import UserError


def assess(
    model: LoadedCheckpoint,
    held_out: HeldOut,
    methods: Sequence[Method],
    cluster: Cluster,
    out: Path,
    add_report: Callable[[Path], None] | None,
) -> Results:
    """Returns the contents of results.json, on every process. `add_report` is handed the folder of the new files."""
    settings, task = model.settings, model.layout.task
    with cluster.fail_together():
        methods = possible_for(task, methods)
        if cluster.is_first:
            evaluation_output(out).check()
    overlap, notes = _seen_in_training(model, held_out), list(held_out.notes)
    if overlap is None:
        notes.append("The record of the training problems is missing, so overlap with them was not checked.")
    elif overlap:
        notes.append(f"{overlap:,} of these {len(held_out.problems):,} problems were in the training set.")
    if settings.init_from:
        notes.append(f"Training began from {settings.init_from}, whose own problems were not checked for overlap.")
    if not task.can("order"):
        notes.append("The task has no oracle order, so there is no oracle decoding, and failures are not diagnosed.")
    for note in notes:
        warn(note)

    evaluator = Evaluator(model.layout, cluster, settings.evaluation.batch_size, settings.data.test_seed)
    diagnose, scores, seconds = settings.evaluation.diagnose and task.can("order"), {}, {}
    with explaining_failures("--evaluation.batch_size"):
        denoiser = model.denoiser.to(cluster.device)
        for method in methods:
            start = time.monotonic()
            scores[method.label] = evaluator.score(denoiser, held_out, method, examine=diagnose and method.solves_alone)
            seconds[method.label] = round(time.monotonic() - start, 2)
            if settings.evaluation.paper_measure == "slot_match":
                scores[method.label].add_slot_match()
            if (samples := settings.evaluation.samples) and method.solves_alone:
                add_sampled_measures(scores[method.label].rows, evaluator, denoiser, held_out, method, samples)
            if budget_note := scores[method.label].budget_note:
                warn(budget_note)
                notes.append(budget_note)
        diagnosis, shown = Diagnosis(held_out, {}, []), list[Replay]()
        elbo = elbo_of(evaluator, denoiser, held_out) if settings.evaluation.elbo else None
        if diagnose:
            diagnosis, shown = _diagnose(model, evaluator, held_out, methods, scores)

    on_gpu = cluster.device.type == "cuda"
    results: Results = {
        "format": RESULTS_FORMAT,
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
        | {package: version(package) for package in ("mdm-reasoning", "torch", "lightning")},
        "plugins": model.record.get("plugins", {}) | decoder_plugins(settings),
        "contents": model.record.get("contents", {}),
        "training_set": {
            "source": model.record["source"],
            "size": model.record["size"],
            "skipped": model.record["skipped"],
        },
        "training": _training_summary(model),
        "test_set": {
            "source": held_out.source,
            "hash": digest(held_out.problems),
            "size": len(held_out.problems),
            "seen_in_training": overlap,
            "skipped": len(held_out.skipped),
            "skipped_problems": held_out.skipped,
        },
        "fewer_is_harder": task.fewer_is_harder,
        "description": task.description if isinstance(task.description, str) else description_of(type(task)),
        "descriptions": {
            "masking": model.record.get("masking_description") or _built_in_description(settings.masking.name),
            "decoders": {method.label: method.description for method in methods},
            "error_facts": dict(task.error_facts),
        },
        "notes": notes,
        "caveat": task.caveat,
        "decoders": {method.label: method.options for method in methods},
        "roles": {method.label: method.role for method in methods},
        "rows": [row for scored in scores.values() for row in scored.rows],
        "by_passes": [row for scored in scores.values() for row in scored.by_passes()],
        "diagnosis": diagnosis.rows(),
        "pooled": diagnosis.pooled(),
        "seconds": seconds,
        "config": settings.model_dump(mode="json"),
    }
    if elbo is not None:
        results["elbo"] = elbo
    with cluster.fail_together():
        if cluster.is_first:
            predictions = (line for scored in scores.values() for line in scored.predictions())
            with evaluation_output(out).replacing() as new:
                write_results(new, results, predictions=predictions, failures=diagnosis.failures(), replays=shown)
                if add_report is not None:
                    add_report(new)
    say(f"Results are in {out}" + f", and the report is {out / 'report.html'}" * (add_report is not None))
    return results


def _diagnose(
    model: LoadedCheckpoint,
    evaluator: Evaluator,
    held_out: HeldOut,
    methods: Sequence[Method],
    scores: Mapping[str, Scores],
) -> tuple[Diagnosis, list[Replay]]:
    """Sets every decoder against the oracle, and replays a few problems of the first solver-free one."""
    oracle = method_from(ORACLE, model.settings.evaluation)
    by_oracle = scores.get(ORACLE) or evaluator.score(model.denoiser, held_out, oracle)
    diagnosis = Diagnosis(held_out, scores, by_oracle.solved)
    subject = next((method for method in methods if method.role == "solver_free"), methods[0])
    fewer_is_harder = model.layout.task.fewer_is_harder
    chosen = diagnosis.worth_replaying(subject.label, fewer_is_harder)
    # Beside it go the decoders with moves of their own, such as those that check or revise.
    own_moves = [m for m in methods if m.role == "solver_free" and type(m.decoder).move is not Decoder.move]
    if subject in own_moves:  # how it comes to a right answer is worth seeing too
        chosen = list(dict.fromkeys([*diagnosis.hardest_solved(subject.label, fewer_is_harder), *chosen]))[:REPLAYS]
    compared = list({method.label: method for method in [subject, *own_moves[:2], oracle]}.values())
    return diagnosis, replays(evaluator, model.denoiser, held_out, chosen, compared)


def _built_in_description(masking: str) -> str | None:
    """For a run from before the description was stored with it."""
    return description_of(lookup("masking", masking)) if masking in BUILT_IN["masking"] else None


def _training_summary(model: LoadedCheckpoint) -> TrainingSummary | None:
    """Of the whole run, whichever of its checkpoints is evaluated."""
    try:
        last = load_checkpoint(
            model.folder.checkpoint("last") if model.folder.checkpoint("last").exists() else model.checkpoint
        )
    except UserError:
        return None
    progress = last["mdm"]["training"]
    if not (progress and (cost := progress["cost"])):
        return None
    sums = zip(cost["strata"], cost["coverage"].sum(dim=0).tolist(), strict=True)
    return {
        "steps": last["global_step"],
        "passes": cost["passes"],
        "seconds": round(cost["seconds"], 2),
        "coverage": {label: ready / weight for label, (ready, weight) in sums if weight},
    }


def _seen_in_training(model: LoadedCheckpoint, held_out: HeldOut) -> int | None:
    trained = model.folder.training_keys()
    return None if trained is None else int(np.isin(keys_of(model.layout.task, held_out.problems), trained).sum())
