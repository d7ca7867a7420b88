"""Makes the `Experiment` of anything that has weights: a run, a checkpoint, an export, a `Run` or a module."""

import os
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mdm.config.evaluating import settings_to_evaluate
from mdm.config.identity import differences, identity
from mdm.config.resolve import validate
from mdm.config.settings import Settings
from mdm.data.fitting import fitted_to_evaluation
from mdm.data.held_out import SeenProblems, digest
from mdm.denoiser.frozen import copy_sharing_frozen
from mdm.system import AnyDict, AnyMapping, UserError, permitting, warn

from .checkpoint import Checkpoint, load_checkpoint, weights_of
from .experiment import Experiment
from .folder import RunFolder
from .provenance import compare, inherited, model_contents
from .schemas import TrainingSummary, Weights


def load_experiment(
    source: Any,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    overrides: AnyMapping | None = None,
    *,
    resumed_as: Settings | None = None,
    **parts: Any,
) -> Experiment:
    """`overrides` are those of an evaluation, and `parts` are objects in place of those that the settings name.

    `resumed_as` are the settings of a resume that has just ended, which may have had no step left to save them at.
    """
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "as_experiment"):
            raise UserError(f"Pass a path, a Run or a DiffusionModule, not a {type(source).__name__}.")
        given: Experiment = source.as_experiment()
        if given.checkpoint is None:
            return _in_memory(given, checkpoint, weights, overrides or {})
        source = given.run_folder.path if checkpoint else given.checkpoint
        weights = weights or given.weights

    folder, path = locate(Path(source), checkpoint)
    stored = load_checkpoint(path)
    latest = _latest_of(folder, path, stored)
    trained = settings = folder.located(resumed_as or settings_of(latest, path))
    changed: AnyDict = {"checkpoint": path, "folder": folder, "summary": _summary_of(latest)}
    if overrides is not None or path == folder.export:  # an export may have left out what the task needs
        settings, changed["choice"] = settings_to_evaluate(trained, overrides or {})
        settings = fitted_to_evaluation(settings, trained.task)
    if folder.config.exists() and (edits := differences(identity(trained, {}), identity(folder.settings(), {}))):
        warn(f"{folder.config} is only a copy of the checkpoint's settings, which hold. In it, {'; '.join(edits)}.")
    record = latest["mdm"]["record"]
    changes = compare(path, (trained, record["contents"]), (trained, model_contents(settings)))

    experiment = replace(
        Experiment.of(settings, **parts),
        record=record | inherited(record, record, changes),
        step=stored["mdm"]["record"]["steps_before"] + stored["global_step"],
        weights=weights or ("ema" if weights_of(stored, "ema") else "raw"),
        **changed,
    )
    if experiment.weights not in ("ema", "raw") or (weights == "ema" and not weights_of(stored, "ema")):
        raise UserError(f"{path} has no {weights} weights. Leave --weights out, or pass --weights raw.")
    experiment.take_weights(weights_of(stored, experiment.weights), stored["mdm"]["vocabulary"], path)
    experiment.denoiser.eval().expects_candidates = record["shows_candidates"]
    experiment.recall_seen = partial(_seen_by, copy(experiment), stored["mdm"]["seen"])
    return experiment


def continue_from(experiment: Experiment, stored: Checkpoint, path: Path, *, trains: bool) -> list[str]:
    """Gives a module's experiment the provenance of the checkpoint that a Trainer loads. Returns what has changed."""
    own, settings, now = stored["mdm"], experiment.settings, experiment.record
    if own["vocabulary"] != list(experiment.layout.token_ids):
        raise UserError("The checkpoint has another vocabulary than this module's task and layout.")
    record = own["record"]
    began = settings if own["settings"] is None else validate(own["settings"])
    before, today = dict(record["contents"]), now["contents"] | model_contents(settings)
    if trains and own["training"]:
        before["the training problems"], today["the training problems"] = record["digest"], now["digest"]
    free = ["trainer.max_steps", "trainer.extended_from", "init_from"]  # the length is the Trainer's
    if not trains:
        free += ["task.", "masking.", "data.", "optimizer.", "trainer.", "evaluation.", "seed"]
    with permitting(False, experiment.may_change):
        changes = compare(path, (began, before), (settings, today), *free)
    experiment.record = (now if trains else record) | inherited(record, now, changes) | {"run_id": record["run_id"]}
    experiment.record["contents"] = record["contents"] | experiment.record["contents"]
    experiment.step = record["steps_before"] + stored["global_step"]
    experiment.seen |= _seen_by(replace(experiment, folder=locate(path)[0], record=record), own["seen"])
    return changes


def at_snapshot(experiment: Experiment, step: int) -> Experiment:
    """The same experiment with the weights that its run had at that step."""
    path = experiment.run_folder.snapshots()[step]
    earlier = replace(experiment, denoiser=copy_sharing_frozen(experiment.denoiser), step=step, checkpoint=path)
    earlier.denoiser.load_state_dict(weights_of(load_checkpoint(path), experiment.weights))
    return earlier


def locate(path: Path, checkpoint: str | Path | None = None) -> tuple[RunFolder, Path]:
    """The folder and the checkpoint that a path stands for."""
    if path.is_dir() or not (path.is_file() or path.suffix == ".ckpt"):
        return RunFolder(path), RunFolder(path).find_checkpoint(checkpoint)
    if checkpoint is not None:
        raise UserError(f"{path} is a checkpoint already. Leave out --checkpoint, or name a run folder.")
    beside = path.with_suffix("") if path.suffix else path.with_name(f"{path.name}-results")
    return RunFolder.holding(path) or RunFolder(beside), path


def settings_of(checkpoint: Checkpoint, path: Path) -> Settings:
    if checkpoint["mdm"]["settings"] is None:
        raise UserError(f"{path} has format 1, which holds no settings. Put it back into its run's checkpoints folder.")
    return validate(checkpoint["mdm"]["settings"])


def _in_memory(given: Experiment, checkpoint: object, weights: Weights | None, overrides: AnyMapping) -> Experiment:
    if checkpoint or weights not in (None, given.weights):
        raise UserError(f"A module in memory is scored with its {given.weights} weights. Save a checkpoint for others.")
    experiment = copy(given)
    experiment.settings, experiment.choice = settings_to_evaluate(given.settings, overrides)
    if any(key.startswith("task") for key in overrides):
        raise UserError("A module in memory keeps its task. Save a checkpoint, and evaluate that.")
    return experiment


def _latest_of(folder: RunFolder, path: Path, stored: Checkpoint) -> Checkpoint:
    """The run's last checkpoint. It knows how far the run got, and whether it was extended or changed since."""
    last = folder.checkpoint("last")
    try:
        latest = stored if path == last else load_checkpoint(last)
    except UserError:  # there is none, or it is damaged, which does not keep the others from being scored
        return stored
    if latest["mdm"]["record"]["run_id"] == stored["mdm"]["record"]["run_id"]:
        return latest
    raise UserError(f"{path} belongs to another run than {folder.path}. Evaluate that run.")


def _summary_of(checkpoint: Checkpoint) -> TrainingSummary | None:
    progress = checkpoint["mdm"]["training"]
    if not (progress and (cost := progress["cost"])):
        return checkpoint["mdm"].get("summary")
    sums = zip(cost["strata"], cost["coverage"].sum(dim=0).tolist(), strict=True)
    return {
        "steps": checkpoint["global_step"],
        "passes": cost["passes"],
        "seconds": round(cost["seconds"], 2),
        "coverage": {label: ready / weight for label, (ready, weight) in sums if weight},
    }


def _seen_by(experiment: Experiment, stored: AnyMapping) -> SeenProblems:
    """From a checkpoint's key `seen`. What an export or an earlier format lacks there is in a file, or made again."""
    settings, complete = experiment.settings, stored.get("is_complete", True)
    keys = stored["keys"].numpy() if "keys" in stored else experiment.run_folder.training_keys()
    validated = frozenset(stored.get("validated", ()))
    with suppress(UserError):  # its file may be gone
        sets = experiment.problem_sets(settings.data)
        if keys is None and digest(sets.training) == experiment.record["digest"]:
            keys = sets.training_keys
        if "validated" not in stored and settings.data.train_file:
            validated = sets.validation_keys
    seen = SeenProblems(is_complete=False) if keys is None else SeenProblems(keys, complete, validated)
    if stored or settings.init_from is None:
        return seen
    with suppress(UserError, RecursionError):  # the first formats did not record what the runs before had seen
        return seen | load_experiment(settings.init_from).seen
    return seen | SeenProblems(is_complete=False)
