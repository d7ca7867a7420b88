"""`train`, `evaluate` and `load_run`: what the commands of the same names do, from Python."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mdm.config import registry
from mdm.config.resolve import Config, flatten, resolve
from mdm.config.settings import TEST_SET_KEYS
from mdm.data.held_out import HeldOut
from mdm.evaluation.methods import Method, methods_from
from mdm.run.folder import RunFolder
from mdm.run.loading import LoadedCheckpoint, Run, Weights, settings_to_evaluate
from mdm.run.results import folder_for
from mdm.system.cluster import Cluster
from mdm.system.errors import UserError
from mdm.training.resuming import check_settings
from mdm.training.setup import TrainingSetup

Plugins = Iterable[str | Path]


def train(
    config: Config | Sequence[Config] = (),
    *,
    overrides: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    skip_evaluation: bool = False,
    plugins: Plugins = (),
) -> Run:
    """Trains a model, evaluates its best checkpoint into `out`/eval, and returns it.

    Args:
        config: a preset's name, a YAML file or a dictionary; or several, each overriding the last.
        overrides: config keys, dotted or nested, such as `{"masking": "puma", "trainer.max_steps": 500}`.
        out: the run folder, which must be new or empty. By default one is made under runs/.
        resume: go on from the last checkpoint in `out`. The config may then be left out.
        plugins: Python files that register tasks, maskings, decoders or denoisers.
    """
    registry.load_plugins(plugins)
    configs = [config] if isinstance(config, str | Path | Mapping) else list(config)
    folder = None if out is None else RunFolder(Path(out))
    if not resume:
        plan = TrainingSetup(resolve(configs, overrides or {}))
    elif folder is None:
        raise UserError("--resume needs --out, to say which run.")
    else:
        stored = resolve([folder.settings().model_dump(mode="json")], {})
        plan = TrainingSetup(resolve(configs or [folder.config], overrides or {}))
        check_settings(stored, plan.settings)

    cluster = Cluster.start(plan.settings.trainer)
    with ExitStack() as stack:
        with cluster.fail_together():
            if cluster.is_first:
                folder = folder or RunFolder.named_after(plan.settings)
                stack.enter_context(folder.claim(resume=resume))
        folder = cluster.gather(folder)[0]
        assert folder is not None

        # Lightning and torchmetrics take seconds to import, so mistakes are reported before that.
        from mdm.training.fitting import Training
        from mdm.training.loggers import log_results

        training = Training(plan, folder, cluster)
        stack.enter_context(training.logging())
        training.fit()
        model = LoadedCheckpoint(folder, plan.settings, checkpoint=None, weights=None)
        if not skip_evaluation:
            results = _assess(model, training.test, plan.test_methods, cluster, folder_for(folder.path, {}))
            if training.wandb is not None:
                log_results(training.wandb, results)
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
) -> dict[str, Any]:
    """Scores a run by decoder and stratum, writes an evaluation folder, and returns its results.json.

    Args:
        run: a run folder, or a `Run`, whose checkpoint is read again.
        data: a file of problems, instead of the run's own test set.
        decoders: each `NAME` or `NAME:OPTION=VALUE,...`; by default those of the run's config.
        checkpoint: `best` (the default), `last`, a snapshot's name, or a path.
        weights: `ema` or `raw`; by default the average, if the run kept one.
        overrides: keys of `evaluation`, of the test set, or of the hardware.
        out: by default RUN/eval, or a sibling of it for any other test set than the run's own.
    """
    registry.load_plugins(plugins)
    if isinstance(run, Run):
        checkpoint, weights = checkpoint or run._model.checkpoint, weights or run._model.weights
        run = run.path
    changes = flatten(overrides or {})
    if data is not None:
        changes["data.test_file"] = data
    if decoders is not None:
        changes["evaluation.decoders"] = [decoders] if isinstance(decoders, str) else list(decoders)
    folder = RunFolder(Path(run))
    settings = settings_to_evaluate(folder, changes)
    model, methods = LoadedCheckpoint(folder, settings, checkpoint, weights), methods_from(settings.evaluation)
    test_set_changes = {key: value for key, value in changes.items() if key.startswith(TEST_SET_KEYS)}

    cluster = Cluster.start(settings.trainer)
    with cluster.fail_together():
        held_out = model.test_set(test_set_changes)
    return _assess(model, held_out, methods, cluster, Path(out or folder_for(folder.path, test_set_changes)))


def load_run(
    path: str | Path, *, checkpoint: str | Path | None = None, weights: Weights | None = None, plugins: Plugins = ()
) -> Run:
    """Opens a run on the CPU. No code is run from it: name the plug-ins that its task or denoiser needs."""
    registry.load_plugins(plugins)
    folder = RunFolder(Path(path))
    return Run(LoadedCheckpoint(folder, folder.settings(), checkpoint, weights))


def _assess(
    model: LoadedCheckpoint, held_out: HeldOut, methods: list[Method], cluster: Cluster, out: Path
) -> dict[str, Any]:
    from mdm.run.assessment import assess

    results = assess(model, held_out, methods, cluster, out)
    with cluster.fail_together():
        if cluster.is_first and model.settings.evaluation.report:
            from mdm.report.page import write_report

            write_report([out / "results.json"], out / "report.html")
        elif cluster.is_first:
            (out / "report.html").unlink(missing_ok=True)  # it would describe an earlier evaluation
            shutil.rmtree(out / "report-files", ignore_errors=True)
    return results
