"""`mdm.evaluate`, `mdm.load_run` and `mdm.export`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mdm.api.arguments import Plugins, file_key, listed, open_model, stored_model
from mdm.config import registry
from mdm.data.fitting import Rows
from mdm.data.held_out import HeldOut
from mdm.decoding.base import Decoder
from mdm.evaluation.methods import Decoders, Method
from mdm.run.assessment import assess
from mdm.run.cards import plugins_of
from mdm.run.exporting import write_export
from mdm.run.folder import RunFolder
from mdm.run.for_transformers import write_for_transformers
from mdm.run.loading import LoadedCheckpoint, StoredRun, TrainedModel
from mdm.run.results import evaluation_output, folder_for
from mdm.run.schemas import Results, Weights
from mdm.run.trained import Run
from mdm.system.cluster import Cluster, device_named
from mdm.system.console import say
from mdm.system.errors import UserError, unknown
from mdm.system.storage import inside
from mdm.system.trust import trusting

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from mdm.training.module import DiffusionModule


def evaluate(
    run: Run | DiffusionModule | str | Path,
    *,
    data: str | Path | Rows | None = None,
    decoders: Decoders | Decoder | None = None,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    plugins: Plugins = (),
    trust_remote_code: bool = False,
) -> Results:
    """Scores a run by decoder and stratum, writes an evaluation folder, and returns its results.json.

    Args:
        run: a run folder, a checkpoint, an export, a `Run`, whose checkpoint is read again, or a module.
        data: a file of problems, or rows as in `train`, instead of the run's own test set.
        decoders: each `NAME`, `NAME:OPTION=VALUE,...` or an object, or objects by label; by default the run's own.
        checkpoint: `best` (the default), `last`, a snapshot's name, or a path. `all` scores every snapshot
            and the last weights, returns the results of those, and adds `snapshots`: the rows by step.
        weights: `ema` or `raw`; by default the average, if the run kept one.
        overrides: keys of `evaluation`, of the test set, or of the hardware.
        out: by default RUN/eval, or a sibling of it for any other test set than the run's own. For a module
            in memory, nothing is written without it.
    """
    registry.load_plugins(plugins)
    chosen = decoders if isinstance(decoders, Mapping) else listed(decoders)
    are_names = decoders is not None and isinstance(chosen, list) and all(isinstance(each, str) for each in chosen)
    flags = file_key("data.test_file", data) | ({"evaluation.decoders": chosen} if are_names else {})
    keys = {**(overrides or {}), **flags}
    with trusting(trust_remote_code):
        model, choice = open_model(run, "last" if checkpoint == "all" else checkpoint, weights, keys)
    methods = model.methods.for_test(chosen or model.decoders)

    cluster = Cluster.start(model.settings.trainer)
    with cluster.fail_together():
        held_out = model.test_set(choice)
    if checkpoint == "all":
        folder = Path(out or folder_for(stored_model(model).folder.path, choice, "snapshots"))
        with trusting(trust_remote_code):
            return _assess_snapshots(stored_model(model), held_out, methods, cluster, folder)
    if out is None and isinstance(model, LoadedCheckpoint):
        out = folder_for(model.folder.path, choice)
    return assess_and_report(model, held_out, methods, cluster, None if out is None else Path(out))


def load_run(
    path: str | Path | DiffusionModule,
    *,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | None = None,
    plugins: Plugins = (),
    trust_remote_code: bool = False,
) -> Run:
    """Opens a run folder, a lone checkpoint or an export, on the CPU or `device`; or copies a module's weights.

    No code is run from it: name the plug-ins that its task or denoiser needs. `overrides` are as in `evaluate`.
    """
    registry.load_plugins(plugins)
    with trusting(trust_remote_code):
        if overrides or not isinstance(path, str | os.PathLike):
            model = open_model(path, checkpoint, weights, overrides or {})[0]
        else:
            model = LoadedCheckpoint(StoredRun.at(path, checkpoint), weights)
    if device is not None:
        model.denoiser.to(device_named(device, model.settings.trainer))
    return Run(model)


def export(
    run: Run | str | Path,
    out: str | Path,
    *,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    format: Literal["mdm", "transformers", "adapter"] = "mdm",
    include_test_set: bool = False,
    plugins: Plugins = (),
    trust_remote_code: bool = False,
) -> Path:
    """Writes model.safetensors and the config into `out`, which must be new or empty.

    Test problems that came from your own files go with it only if `include_test_set` is true. For a pretrained
    denoiser, the format `transformers` is that library's, with any LoRA merged, and `adapter` is the LoRA alone.
    """
    if format not in ("mdm", "transformers", "adapter"):
        raise unknown("format of an export:", format, ("mdm", "transformers", "adapter"))
    if include_test_set and format != "mdm":
        raise UserError(f"--format {format} holds no test set. Leave out --include-test-set.")
    registry.load_plugins(plugins)
    with trusting(trust_remote_code):
        model = stored_model(open_model(run, checkpoint, weights, {})[0])
        if format == "mdm":
            write_export(model, RunFolder(Path(out)), include_test_set=include_test_set)
        else:
            write_for_transformers(model, RunFolder(Path(out)), as_adapter=format == "adapter")
    needed = plugins_of(model) if format == "mdm" else []
    say(f"The export is in {out}" + (f". It needs your plug-ins: {', '.join(needed)}." if needed else ""))
    return Path(out)


def assess_and_report(
    model: TrainedModel, held_out: HeldOut, methods: list[Method], cluster: Cluster, out: Path | None
) -> Results:
    def add_report(folder: Path) -> None:
        from mdm.report.page import write_page
        from mdm.report.sources import sources_of_evaluation

        run = model.folder.path if isinstance(model, LoadedCheckpoint) else folder
        write_page(sources_of_evaluation(folder, run), folder / "report.html")

    return assess(model, held_out, methods, cluster, out, add_report if model.settings.evaluation.report else None)


def _assess_snapshots(
    last: LoadedCheckpoint, held_out: HeldOut, methods: list[Method], cluster: Cluster, out: Path
) -> Results:
    """Each gets an evaluation folder in `out`, and all share one report."""
    from mdm.report.page import report_output, write_snapshots_report

    if not (snapshots := last.folder.snapshots()):
        raise UserError(f"{last.folder.path} has no snapshots. Train with --trainer.snapshot_interval STEPS.")
    checkpoints = {path.stem: path for path in snapshots} | {f"step-{last.step}": last.checkpoint}
    with cluster.fail_together():
        for output in (
            report_output(out / "report.html"),
            *(evaluation_output(inside(out, name)) for name in checkpoints),
        ):
            output.check(last.data_files)
    by_step = {}
    for name, checkpoint in checkpoints.items():
        model = LoadedCheckpoint(replace(last.run, checkpoint=checkpoint), last.weights, last.settings)
        by_step[model.step] = assess(model, held_out, methods, cluster, out / name, None)
    with cluster.fail_together():
        if cluster.is_first and last.settings.evaluation.report:
            write_snapshots_report([out / name for name in checkpoints], out / "report.html")
    results = by_step[last.step]
    results["snapshots"] = {step: each["rows"] for step, each in by_step.items()}
    return results
