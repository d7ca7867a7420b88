"""The package's functions: what the commands do, from Python. Overrides become settings here, and go no further."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdm.config import registry
from mdm.config.comparing import changed_settings
from mdm.config.evaluating import TestSetChoice, settings_to_evaluate
from mdm.config.resolve import Config, resolve
from mdm.data.held_out import HeldOut
from mdm.evaluation.methods import Method, methods_from
from mdm.run.assessment import assess
from mdm.run.folder import RunFolder
from mdm.run.loading import LoadedCheckpoint, Run, StoredRun
from mdm.run.results import folder_for
from mdm.run.schemas import Results, Weights
from mdm.system.cluster import Cluster
from mdm.system.errors import UserError
from mdm.training.setup import TrainingSetup

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from lightning import Callback
    from lightning.pytorch.loggers import Logger

    from mdm.data.module import TaskDataModule
    from mdm.training.module import DiffusionModule

Plugins = Iterable[str | Path]


def build(
    config: Config | Sequence[Config] = (), *, overrides: Mapping[str, Any] | None = None, plugins: Plugins = ()
) -> tuple[DiffusionModule, TaskDataModule]:
    """The module and the data module of a config, for a Trainer of your own. The arguments are those of `train`."""
    registry.load_plugins(plugins)
    setup = TrainingSetup(resolve(_listed(config), overrides or {}))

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
    """
    registry.load_plugins(plugins)
    folder = None if out is None else RunFolder(Path(out))
    if not resume:
        setup = TrainingSetup(resolve(_listed(config), overrides or {}))
    elif folder is None:
        raise UserError("--resume needs --out, to say which run.")
    else:
        stored = folder.settings()
        setup = TrainingSetup(resolve(_listed(config) or [folder.config], overrides or {}))
        if changes := changed_settings(stored, setup.settings):
            raise UserError(
                f"The run began with other settings: {changes}. Resume without those changes "
                "(`--resume --out RUN` alone is enough), or start a new run with another --out."
            )
    setup.check_hardware()

    cluster = Cluster.start(setup.settings.trainer)
    with ExitStack() as stack:
        with cluster.fail_together():
            if cluster.is_first:
                folder = folder or RunFolder.named_after(setup.settings)
                stack.enter_context(folder.claim(resume=resume))
        folder = cluster.gather(folder)[0]
        assert folder is not None

        from mdm.training.in_folder import FolderTraining

        training = FolderTraining(setup, folder, cluster, _listed(logger))
        stack.enter_context(training.logging())
        training.fit(_listed(callbacks))
        model = LoadedCheckpoint(StoredRun(folder, folder.find_checkpoint(None), setup.settings))
        if not skip_evaluation:
            results_folder = folder_for(folder.path, TestSetChoice())
            training.log_results(_assess(model, training.test, setup.test_methods, cluster, results_folder))
    return Run(model)


def evaluate(
    run: Run | str | Path,
    *,
    data: str | Path | None = None,
    decoders: Sequence[str] | None = None,
    checkpoint: str | Path | None = None,
    weights: Weights | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    plugins: Plugins = (),
) -> Results:
    """Scores a run by decoder and stratum, writes an evaluation folder, and returns its results.json.

    Args:
        run: a run folder, a checkpoint, or a `Run`, whose checkpoint is read again.
        data: a file of problems, instead of the run's own test set.
        decoders: each `NAME` or `NAME:OPTION=VALUE,...`; by default those of the run's config.
        checkpoint: `best` (the default), `last`, a snapshot's name, or a path.
        weights: `ema` or `raw`; by default the average, if the run kept one.
        overrides: keys of `evaluation`, of the test set, or of the hardware.
        out: by default RUN/eval, or a sibling of it for any other test set than the run's own.
    """
    registry.load_plugins(plugins)
    if isinstance(run, Run):
        stored = StoredRun.at(run.path, checkpoint) if checkpoint else run._model.run
        weights = weights or run._model.weights
    else:
        stored = StoredRun.at(run, checkpoint)
    flags: dict[str, Any] = {} if data is None else {"data.test_file": data}
    if decoders is not None:
        flags["evaluation.decoders"] = _listed(decoders)
    settings, choice = settings_to_evaluate(stored.settings, {**(overrides or {}), **flags})
    model, methods = LoadedCheckpoint(stored, weights, settings), methods_from(settings.evaluation)

    cluster = Cluster.start(settings.trainer)
    with cluster.fail_together():
        held_out = model.test_set(choice)
    return _assess(model, held_out, methods, cluster, Path(out or folder_for(stored.folder.path, choice)))


def load_run(
    path: str | Path, *, checkpoint: str | Path | None = None, weights: Weights | None = None, plugins: Plugins = ()
) -> Run:
    """Opens a run folder or a lone checkpoint, on the CPU.

    No code is run from it: name the plug-ins that its task or denoiser needs.
    """
    registry.load_plugins(plugins)
    return Run(LoadedCheckpoint(StoredRun.at(path, checkpoint), weights))


def _listed(one_or_more: Any) -> list[Any]:
    if one_or_more is None or one_or_more is False:
        return []
    is_several = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str | Mapping)
    return list(one_or_more) if is_several else [one_or_more]


def _assess(model: LoadedCheckpoint, held_out: HeldOut, methods: list[Method], cluster: Cluster, out: Path) -> Results:
    def add_report(folder: Path) -> None:
        from mdm.report.page import write_page
        from mdm.report.sources import sources_of_evaluation

        write_page(sources_of_evaluation(folder, model.folder.path), folder / "report.html")

    return assess(model, held_out, methods, cluster, out, add_report if model.settings.evaluation.report else None)
