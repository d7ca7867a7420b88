"""`mdm.build` and `mdm.train`."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from mdm.config.registry import with_users_code
from mdm.config.resolve import Config
from mdm.data.fitting import Rows
from mdm.run.experiment import Experiment
from mdm.run.folder import RunFolder
from mdm.run.loading import load_experiment
from mdm.run.provenance import data_contents
from mdm.run.results import evaluation_output, folder_for
from mdm.run.starting import build_experiment, check_hardware, experiment_to_resume, settings_to_start
from mdm.run.trained import Run
from mdm.system import UserError
from mdm.system.cluster import Cluster

from .arguments import Overrides, UsersCode, file_key, listed
from .evaluating import assess_and_report

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from lightning import Callback
    from lightning.pytorch.loggers import Logger

    from mdm.data.module import TaskDataModule
    from mdm.training.module import DiffusionModule


def build(
    config: Config | Sequence[Config] = (),
    *,
    overrides: Overrides = None,
    rows: Rows | None = None,
    **code: Unpack[UsersCode],
) -> tuple[DiffusionModule, TaskDataModule]:
    """The module and the data module of a config, for a Trainer of your own. The arguments are those of `train`."""
    with with_users_code(**code):
        keys = {**(overrides or {}), **file_key("data.train_file", rows)}
        experiment = build_experiment(settings_to_start(listed(config), keys))

    from mdm.training.in_folder import build_modules

    return build_modules(experiment)


def train(
    config: Config | Sequence[Config] = (),
    *,
    overrides: Overrides = None,
    out: str | Path | None = None,
    resume: bool = False,
    skip_evaluation: bool = False,
    callbacks: Callback | Sequence[Callback] | None = None,
    logger: Logger | Sequence[Logger] | None = None,
    rows: Rows | None = None,
    init_from: Run | str | Path | None = None,
    extend: int | None = None,
    skip_training: bool = False,
    **code: Unpack[UsersCode],
) -> Run:
    """Trains a model, evaluates its best checkpoint into `out`/eval, and returns it.

    Args:
        config: a preset's name, a YAML file or a dictionary; or several, each overriding the last.
        overrides: config keys, dotted or nested, such as `{"masking": "puma", "trainer.max_steps": 500}`.
        out: the run folder, which must be new or empty. By default one is made under runs/.
        resume: go on from the last checkpoint in `out`. The config may then be left out.
        callbacks: Lightning callbacks, beside those that keep the run folder.
        logger: one or more Lightning loggers, beside metrics.csv.
        rows: the training problems, instead of `data.train_file`: dictionaries, or pairs of prompt and answer.
        init_from: start from the weights of this run, checkpoint or export. The config may then be left out.
        extend: with `resume`, train a finished run for this many more steps.
        skip_training: save and evaluate the weights that training would start from.
    """
    keys = {**(overrides or {}), **file_key("data.train_file", rows)}
    if init_from is not None:
        keys["init_from"] = (
            (init_from.as_experiment().checkpoint or init_from.path) if isinstance(init_from, Run) else init_from
        )
    if resume and out is None:
        raise UserError("--resume needs --out, to say which run.")
    if extend is not None and not resume:
        raise UserError("--extend goes with --resume.")

    with with_users_code(**code), ExitStack() as stack:
        if resume and out:
            experiment = experiment_to_resume(RunFolder(Path(out)), listed(config), keys, extend)
        else:
            experiment = build_experiment(settings_to_start(listed(config), keys, trains=not skip_training))
        check_hardware(experiment)
        settings, cluster = experiment.settings, Cluster.start(experiment.settings.trainer)
        folder = experiment.folder = _claimed(
            out, experiment, cluster, stack, resume=resume, evaluates=not skip_evaluation
        )

        from mdm.training.in_folder import save_untrained, train_in_folder
        from mdm.training.loggers import RunLog

        log = stack.enter_context(RunLog(folder.metrics))
        if not skip_training:
            train_in_folder(experiment, cluster, log, listed(callbacks), listed(logger))
        elif not resume:
            save_untrained(experiment, cluster, log)
        del experiment  # so that the evaluation holds one model, and no optimiser
        gc.collect()

        model = load_experiment(folder.path, resumed_as=settings)
        model.record["contents"] |= data_contents(settings)  # a resume has found the same problems in them
        if not skip_evaluation:
            results = assess_and_report(model, model.methods.for_test(), cluster, folder_for(folder.path, model.choice))
            log.log_results(results, listed(logger) if cluster.is_first else [])
    return Run(model)


def _claimed(
    out: str | Path | None, experiment: Experiment, cluster: Cluster, stack: ExitStack, *, resume: bool, evaluates: bool
) -> RunFolder:
    """The run's folder, which the first process holds until `stack` closes."""
    folder = RunFolder(Path(out or ""))
    with cluster.fail_together():
        if cluster.is_first:
            folder = folder if out else RunFolder.named_after(experiment.settings)
            stack.enter_context(folder.claim(resume=resume))
            if evaluates and (results := folder_for(folder.path, experiment.choice)).exists():
                evaluation_output(results).check()
    return cluster.gather(folder)[0]
