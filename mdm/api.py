"""The package's functions: what the commands do, from Python. Overrides become settings here, and go no further."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from mdm.config import registry
from mdm.config.evaluating import TestSetChoice, settings_to_evaluate
from mdm.config.resolve import Config, flatten, validate
from mdm.config.settings import TrainerSettings
from mdm.data.fitting import Rows, file_of
from mdm.data.held_out import HeldOut
from mdm.decoding.base import Decoder
from mdm.evaluation.methods import Decoders, Method
from mdm.run.assessment import assess
from mdm.run.audit_schemas import Audit
from mdm.run.cards import plugins_of
from mdm.run.contents import data_contents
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
from mdm.system.storage import file_name, inside
from mdm.system.trust import trusting
from mdm.training.starting import setup_to_resume, setup_to_start
from mdm.training.untrained import save_untrained

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from lightning import Callback
    from lightning.pytorch.loggers import Logger

    from mdm.data.module import TaskDataModule
    from mdm.training.module import DiffusionModule

Plugins = Iterable[str | Path]


def build(
    config: Config | Sequence[Config] = (),
    *,
    overrides: Mapping[str, Any] | None = None,
    rows: Rows | None = None,
    plugins: Plugins = (),
    trust_remote_code: bool = False,
) -> tuple[DiffusionModule, TaskDataModule]:
    """The module and the data module of a config, for a Trainer of your own. The arguments are those of `train`."""
    registry.load_plugins(plugins)
    with trusting(trust_remote_code):
        setup = setup_to_start(_listed(config), {**(overrides or {}), **_file_key("data.train_file", rows)})

    from mdm.training.in_folder import build_modules

    return build_modules(setup)


def train(
    config: Config | Sequence[Config] = (),
    *,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    skip_evaluation: bool = False,
    plugins: Plugins = (),
    callbacks: Callback | Sequence[Callback] | None = None,
    logger: Logger | Sequence[Logger] | None = None,
    rows: Rows | None = None,
    init_from: Run | str | Path | None = None,
    extend: int | None = None,
    skip_training: bool = False,
    trust_remote_code: bool = False,
) -> Run:
    """Trains a model, evaluates its best checkpoint into `out`/eval, and returns it.

    Args:
        config: a preset's name, a YAML file or a dictionary; or several, each overriding the last.
        overrides: config keys, dotted or nested, such as `{"masking": "puma", "trainer.max_steps": 500}`.
        out: the run folder, which must be new or empty. By default one is made under runs/.
        resume: go on from the last checkpoint in `out`. The config may then be left out.
        plugins: Python files that register tasks, maskings, decoders or denoisers.
        callbacks: Lightning callbacks, beside those that keep the run folder.
        logger: one or more Lightning loggers, beside metrics.csv.
        rows: the training problems, instead of `data.train_file`: dictionaries, or pairs of prompt and answer.
        init_from: start from the weights of this run, checkpoint or export. The config may then be left out.
        extend: with `resume`, train a finished run for this many more steps.
        skip_training: save and evaluate the weights that training would start from.
        trust_remote_code: let a Hugging Face model's own code run during this call.
    """
    registry.load_plugins(plugins)
    folder = None if out is None else RunFolder(Path(out))
    keys = {**(overrides or {}), **_file_key("data.train_file", rows)}
    if init_from is not None:
        keys["init_from"] = _stored(init_from._model).checkpoint if isinstance(init_from, Run) else init_from
    if resume and folder is None:
        raise UserError("--resume needs --out, to say which run.")
    if extend is not None and not resume:
        raise UserError("--extend goes with --resume.")

    with trusting(trust_remote_code), ExitStack() as stack:
        if resume and folder is not None:
            setup = setup_to_resume(folder, _listed(config), keys, extend)
        else:
            setup = setup_to_start(_listed(config), keys, trains=not skip_training)
        if setup.settings.only_evaluates and not skip_training:
            raise UserError("With --denoiser.frozen there is no weight to train. Add --skip-training.")
        setup.check_hardware()
        cluster = Cluster.start(setup.settings.trainer)
        with cluster.fail_together():
            if cluster.is_first:
                folder = folder or RunFolder.named_after(setup.settings)
                stack.enter_context(folder.claim(resume=resume))
                results_folder = folder_for(folder.path, TestSetChoice())
                if results_folder.exists() and not skip_evaluation:
                    evaluation_output(results_folder).check()
        folder = cluster.gather(folder)[0]
        assert folder is not None

        settings, training = setup.settings, None
        if settings.only_evaluates:
            test = save_untrained(setup, folder, cluster)
            del setup  # its denoiser, so that the evaluation holds one model
        else:
            from mdm.training.in_folder import FolderTraining

            training = FolderTraining(setup, folder, cluster, _listed(logger))
            stack.enter_context(training.logging())
            training.fit(_listed(callbacks), only_save=skip_training)
            test = training.test
            del setup
            training.release()
        model = LoadedCheckpoint(StoredRun(folder, folder.find_checkpoint(None), settings))
        # A resume has found the same problems in the training file, even if it was saved again.
        model.record["contents"] = model.record.get("contents", {}) | data_contents(settings)
        if not skip_evaluation:
            results = _assess(model, test, model.methods.for_test(), cluster, folder_for(folder.path, TestSetChoice()))
            if training is not None:
                training.log_results(results)
    return Run(model)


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
    chosen = decoders if isinstance(decoders, Mapping) else _listed(decoders)
    are_names = decoders is not None and isinstance(chosen, list) and all(isinstance(each, str) for each in chosen)
    flags = _file_key("data.test_file", data) | ({"evaluation.decoders": chosen} if are_names else {})
    keys = {**(overrides or {}), **flags}
    with trusting(trust_remote_code):
        model, choice = _open(run, "last" if checkpoint == "all" else checkpoint, weights, keys)
    methods = model.methods.for_test(chosen or model.decoders)

    cluster = Cluster.start(model.settings.trainer)
    with cluster.fail_together():
        held_out = model.test_set(choice)
    if checkpoint == "all":
        folder = Path(out or folder_for(_stored(model).folder.path, choice, "snapshots"))
        with trusting(trust_remote_code):
            return _assess_snapshots(_stored(model), held_out, methods, cluster, folder)
    if out is None and isinstance(model, LoadedCheckpoint):
        out = folder_for(model.folder.path, choice)
    return _assess(model, held_out, methods, cluster, None if out is None else Path(out))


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
            model = _open(path, checkpoint, weights, overrides or {})[0]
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
        model = _stored(_open(run, checkpoint, weights, {})[0])
        if format == "mdm":
            write_export(model, RunFolder(Path(out)), include_test_set=include_test_set)
        else:
            write_for_transformers(model, RunFolder(Path(out)), as_adapter=format == "adapter")
    needed = plugins_of(model) if format == "mdm" else []
    say(f"The export is in {out}" + (f". It needs your plug-ins: {', '.join(needed)}." if needed else ""))
    return Path(out)


def run_study(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    seeds: Sequence[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    gpus: Sequence[int] | None = None,
    slurm: bool | Mapping[str, Any] = False,
    plugins: Plugins = (),
    trust_remote_code: bool = False,
) -> Path:
    """Trains and evaluates tasks × arms × seeds, and returns the path of the report. docs/studies.md has the rest.

    Raises `RunFailure` if a run has failed, once the others are done and reported on.
    """
    from mdm.study.running import Machines, plan, run_and_report

    files = [Path(plugin).absolute() for plugin in plugins]
    registry.load_plugins(files)
    with trusting(trust_remote_code):
        study, runs, folder = plan(config, out, seeds, flatten(overrides or {}), slurm)
        run_and_report(study, runs, folder, Machines(jobs, slurm is not False, gpus), plugins=files)
    return folder.path / "report.html"


def run_audit(
    run: Run | str | Path | None = None,
    *,
    model: str | None = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    decoder: str | None = None,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    device: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    plugins: Plugins = (),
    trust_remote_code: bool = False,
    **options: Any,
) -> Audit:
    """Audits a run, or else the Hugging Face causal `model` on `data`. Writes its folder, and returns audit.json.

    `options` are the flags of `mdm audit`, such as `limit=500`. docs/audit.md has the rest.
    """
    from mdm.audit.options import options_from
    from mdm.audit.starting import audit_language_model, audit_run
    from mdm.report import page

    if (run is None) == (model is None):
        raise UserError("Name a run, or else a language model with --model NAME --data FILE.")
    registry.load_plugins(plugins)
    checked, keys, beside = options_from(options), flatten(overrides or {}), list[Path]()
    if run is not None:
        with trusting(trust_remote_code):
            loaded, choice = _open(run, checkpoint, weights, keys | _file_key("data.test_file", data))
            folder = Path(out or folder_for(_stored(loaded).folder.path, choice, "audit"))
            found = audit_run(loaded, choice, decoder, checked, device_named(device, loaded.settings.trainer), folder)
        if isinstance(loaded, LoadedCheckpoint):
            beside = list(folder_for(loaded.folder.path, choice).glob("results.json"))  # of the same problems
    else:
        reading = {key: keys.pop(f"data.{key}") for key in ("skip_invalid", "encoding") if f"data.{key}" in keys}
        for key, value in {**keys, "decoder": decoder, "checkpoint": checkpoint, "weights": weights}.items():
            if value is not None:
                raise UserError(f"--{key} is for a run, not for --model.")
        if data is None:
            raise UserError("--model needs --data, a file of problems with `question` and `answer`.")
        folder = Path(out or Path("runs", f"audit-{file_name(Path(str(model)).resolve().name.lower())}"))
        chosen = device_named(device, TrainerSettings())
        problems = validate({"task": {"name": ""}, "data": {"test_file": str(data), **reading}}).data
        found = audit_language_model(str(model), problems, checked, chosen, folder)
    page.write_report([*beside, folder / "audit.json"], folder / "report.html")
    return found


def write_report(folders: Run | str | Path | Sequence[Run | str | Path], out: str | Path = "report.html") -> Path:
    """Makes one HTML page from runs, evaluations, studies and audits, and returns its path."""
    from mdm.report import page

    page.write_report([each.path if isinstance(each, Run) else Path(each) for each in _listed(folders)], Path(out))
    return Path(out)


def _open(
    run: Run | DiffusionModule | str | Path,
    checkpoint: str | Path | None,
    weights: Weights | None,
    overrides: Mapping[str, Any],
) -> tuple[TrainedModel, TestSetChoice]:
    if isinstance(run, str | os.PathLike):
        stored = StoredRun.at(run, checkpoint)
    elif isinstance(run, Run) and isinstance(run._model, LoadedCheckpoint):
        stored = StoredRun.at(run.path, checkpoint) if checkpoint else run._model.run
        weights = weights or run._model.weights
    else:
        if not (isinstance(run, Run) or hasattr(run, "as_trained_model")):
            raise UserError(f"Pass a path, a Run or a DiffusionModule, not a {type(run).__name__}.")
        model = run._model if isinstance(run, Run) else run.as_trained_model()
        if checkpoint or weights not in (None, model.weights):
            raise UserError(
                f"A module in memory is scored with its {model.weights} weights. Save a checkpoint for others."
            )
        settings, choice = settings_to_evaluate(model.settings, overrides)
        return model.with_settings(settings), choice
    settings, choice = settings_to_evaluate(stored.settings, overrides)
    return LoadedCheckpoint(stored, weights, settings), choice


def _stored(model: TrainedModel) -> LoadedCheckpoint:
    if not isinstance(model, LoadedCheckpoint):
        raise UserError("This needs a stored run, and not a module in memory. Save a checkpoint, and pass its path.")
    return model


def _file_key(key: str, data: str | Path | Rows | None) -> dict[str, Any]:
    return {} if data is None else {key: data if isinstance(data, str | Path) else file_of(data)}


def _listed(one_or_more: Any) -> list[Any]:
    if one_or_more is None or one_or_more is False:
        return []
    is_several = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str | Mapping)
    return list(one_or_more) if is_several else [one_or_more]


def _assess(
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
