"""Evaluates a trained model on a test set, and writes what was found."""

import platform
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import torch

from mdm.config.building import decoder_plugins
from mdm.config.identity import shareable_config
from mdm.config.registry import description_of
from mdm.data.held_out import HeldOut
from mdm.decoding.base import Decoder
from mdm.evaluation.diagnosis import Diagnosis
from mdm.evaluation.evaluator import Evaluator, Scores
from mdm.evaluation.methods import Method
from mdm.evaluation.replays import replays
from mdm.evaluation.sampling import add_sampled_measures, elbo_of
from mdm.evaluation.schemas import ORACLE
from mdm.system import AnyDict, say, warn, write_json, write_json_lines
from mdm.system.cluster import Cluster, explaining_failures

from .experiment import Experiment
from .loading import at_snapshot
from .provenance import plugins_among
from .results import evaluation_output, keep_earlier
from .schemas import RESULTS_FORMAT, Results

# An evaluation that differs in one of these from the one that replaces it is kept.
_TELLING_KEYS = ("step", "weights", "decoders", "training_set", "test_set", "seed", "rows", "seen", "diagnosis", "elbo")


def assess(
    model: Experiment,
    methods: Sequence[Method],
    cluster: Cluster,
    out: Path | None,
    add_report: Callable[[Path], None] | None,
) -> Results:
    """Returns the contents of results.json, on every process. `add_report` is handed the folder of the new files."""
    settings, task = model.settings, model.layout.task
    with cluster.fail_together():
        held_out = model.test_set().marked(task, model.seen)
        if out and cluster.is_first:
            evaluation_output(out).check(model.data_files)
    notes, has_unseen = model.notes_on(held_out), bool(held_out.unseen_ids)
    if not task.can("order"):
        notes.append("The task has no oracle order, so there is no oracle decoding, and failures are not diagnosed.")
    for note in notes:
        warn(note)

    scores_fillers = settings.trainer.fillers == "each"
    evaluator = Evaluator(
        model.layout, cluster, settings.evaluation.batch_size, settings.data.test_seed, scores_fillers
    )
    has_oracle = task.can("order") and not model.denoiser.is_causal
    diagnose, scores, seconds = settings.evaluation.diagnose and has_oracle and has_unseen, {}, {}
    with explaining_failures("--evaluation.batch_size"):
        denoiser = model.denoiser.to(cluster.device)
        for method in methods:
            start = time.monotonic()
            scores[method.label] = evaluator.score(denoiser, held_out, method, examine=diagnose and method.solves_alone)
            seconds[method.label] = round(time.monotonic() - start, 2)
            if settings.evaluation.paper_measure == "slot_match":
                scores[method.label].add_slot_match()
            if (samples := settings.evaluation.samples) and method.solves_alone and has_unseen:
                add_sampled_measures(scores[method.label].rows, evaluator, denoiser, held_out, method, samples)
            if budget_note := scores[method.label].budget_note:
                warn(budget_note)
                notes.append(budget_note)
        diagnosis, shown = Diagnosis(held_out, {}, []), list[AnyDict]()
        elbo = elbo_of(evaluator, denoiser, held_out) if settings.evaluation.elbo and has_unseen else None
        if diagnose:
            diagnosis, shown = _diagnose(model, evaluator, held_out, methods, scores)

    on_gpu = cluster.device.type == "cuda"
    results: Results = {
        "format": RESULTS_FORMAT,
        "task": settings.task.name,
        "preset": settings.preset,
        "masking": settings.masking.name,
        "solver_supervised": model.record["solver_supervised"],
        "verifier_used": model.record["verifier_used"],
        "changes": model.record["changes"],
        "optimizer": _optimizer_of(model),
        "seed": settings.seed,
        "step": model.step,
        "shortened": settings.shortened,
        "cut_short": model.is_cut_short,
        "checkpoint": model.checkpoint.name if model.checkpoint else "memory",
        "weights": model.weights,
        "device": torch.cuda.get_device_name(cluster.device) if on_gpu else cluster.device.type,
        "processes": cluster.size,
        "versions": {"python": platform.python_version()}
        | {package: version(package) for package in ("mdm-reasoning", "torch", "lightning")},
        "plugins": plugins_among(model.record["contents"]) | decoder_plugins(settings.evaluation),
        "contents": model.record["contents"],
        "training_set": {
            "source": Path(model.record["source"]).name,
            "size": model.record["size"],
            "skipped": model.record["skipped"],
        },
        "training": model.summary,
        "test_set": {
            "source": held_out.source,
            "hash": held_out.hash,
            "size": len(held_out.problems),
            "seen_in_training": sum(held_out.seen) if any(held_out.seen) or model.seen.is_complete else None,
            "skipped": len(held_out.skipped),
            "skipped_problems": held_out.skipped,
        },
        "fewer_is_harder": task.fewer_is_harder,
        "description": task.description or description_of(type(task)),
        "descriptions": {
            "masking": model.record["masking_description"],
            "decoders": {method.label: method.description for method in methods},
            "error_facts": dict(task.error_facts),
        },
        "notes": notes,
        "caveat": task.caveat,
        "decoders": {method.label: method.options for method in methods},
        "roles": {method.label: method.role for method in methods},
        "rows": [row for scored in scores.values() for row in scored.rows],
        "seen": [row for scored in scores.values() for row in scored.seen_rows],
        "by_passes": [row for scored in scores.values() for row in scored.by_passes()],
        "diagnosis": diagnosis.rows(),
        "pooled": diagnosis.pooled(),
        "seconds": seconds,
        "config": shareable_config(settings),
    }
    if elbo is not None:
        results["elbo"] = elbo
    if settings.evaluation.snapshots and model.folder:
        results["snapshots"] = {model.step: results["rows"]}
        earlier = [step for step in model.folder.snapshots() if step < model.step]
        for step in earlier[-settings.evaluation.snapshots :]:
            snapshot = at_snapshot(model, step).denoiser
            results["snapshots"][step] = [
                row for each in methods for row in evaluator.score(snapshot, held_out, each).rows
            ]
    if out is None:
        return results
    with cluster.fail_together():
        if cluster.is_first:
            output = evaluation_output(out)
            predictions = (line for each in scores.values() for line in each.predictions())
            with output.replacing() as new:
                for name, lines in ("predictions", predictions), ("failures", diagnosis.failures()), ("replays", shown):
                    write_json_lines(new / f"{name}.jsonl", lines, RESULTS_FORMAT)
                write_json(new / "results.json", results)
                if add_report is not None:
                    add_report(new)
                keep_earlier(output, new, _TELLING_KEYS)
    say(f"Results are in {out}" + (f", and the report is {out / 'report.html'}" if add_report else ""))
    return results


def _diagnose(
    model: Experiment,
    evaluator: Evaluator,
    held_out: HeldOut,
    methods: Sequence[Method],
    scores: Mapping[str, Scores],
) -> tuple[Diagnosis, list[AnyDict]]:
    """Sets every decoder against the oracle, and replays a few problems of the first solver-free one."""
    oracle = model.methods.one(ORACLE)
    by_oracle = scores.get(ORACLE) or evaluator.score(model.denoiser, held_out, oracle)
    diagnosis = Diagnosis(held_out, scores, by_oracle.solved)
    subject = next((method for method in methods if method.role == "solver_free"), methods[0])
    chosen = diagnosis.worth_replaying(subject.label, model.layout.task.fewer_is_harder)
    # Beside it go the decoders with moves of their own, such as those that check or revise.
    own_moves = [m for m in methods if m.role == "solver_free" and _takes_back(m.decoder)]
    compared = list({method.label: method for method in [subject, *own_moves[:2], oracle]}.values())
    return diagnosis, replays(evaluator, model.denoiser, held_out, chosen, compared)


def _takes_back(decoder: Decoder) -> bool:
    return type(decoder).move is not Decoder.move or type(decoder).decode is not Decoder.decode


def _optimizer_of(model: Experiment) -> str:
    """The one that ran. Muon leaves a denoiser without hidden matrices to AdamW."""
    if not any(weight.requires_grad for weight in model.denoiser.parameters()):
        return "none"
    return model.settings.optimizer.name if model.denoiser.hidden_matrices() else "adamw"
