"""`mdm.build` and `mdm.train`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdm.api.arguments import Plugins, file_key, listed, stored_model
from mdm.api.evaluating import assess_and_report
from mdm.config import registry
from mdm.config.evaluating import TestSetChoice
from mdm.config.resolve import Config
from mdm.data.fitting import Rows
from mdm.run.contents import data_contents
from mdm.run.folder import RunFolder
from mdm.run.loading import LoadedCheckpoint, StoredRun
from mdm.run.results import evaluation_output, folder_for
from mdm.run.trained import Run
from mdm.system.cluster import Cluster
from mdm.system.errors import UserError
from mdm.system.trust import trusting
from mdm.training.starting import setup_to_resume, setup_to_start
from mdm.training.untrained import save_untrained

if TYPE_CHECKING:  # Lightning takes seconds to import, so mistakes are reported before that
    from lightning import Callback
    from lightning.pytorch.loggers import Logger

    from mdm.data.module import TaskDataModule
    from mdm.training.module import DiffusionModule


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
        setup = setup_to_start(listed(config), {**(overrides or {}), **file_key("data.train_file", rows)})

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
    keys = {**(overrides or {}), **file_key("data.train_file", rows)}
    if init_from is not None:
        keys["init_from"] = stored_model(init_from._model).checkpoint if isinstance(init_from, Run) else init_from
    if resume and folder is None:
        raise UserError("--resume needs --out, to say which run.")
    if extend is not None and not resume:
        raise UserError("--extend goes with --resume.")

    with trusting(trust_remote_code), ExitStack() as stack:
        if resume and folder is not None:
            setup = setup_to_resume(folder, listed(config), keys, extend)
        else:
            setup = setup_to_start(listed(config), keys, trains=not skip_training)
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

            training = FolderTraining(setup, folder, cluster, listed(logger))
            stack.enter_context(training.logging())
            training.fit(listed(callbacks), only_save=skip_training)
            test = training.test
            del setup
            training.release()
        model = LoadedCheckpoint(StoredRun(folder, folder.find_checkpoint(None), settings))
        # A resume has found the same problems in the training file, even if it was saved again.
        model.record["contents"] |= data_contents(settings)
        if not skip_evaluation:
            results = assess_and_report(
                model, test, model.methods.for_test(), cluster, folder_for(folder.path, TestSetChoice())
            )
            if training is not None:
                training.log_results(results)
    return Run(model)
