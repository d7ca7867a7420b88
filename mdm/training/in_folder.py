"""Training in a run folder: `Trainer.fit` on the public module and data module, with the folder's callbacks."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger

from mdm.config.building import is_frozen
from mdm.data.module import TaskDataModule
from mdm.data.sets import ProblemSets
from mdm.run.checkpoint import PREFIXES, save_checkpoint
from mdm.run.experiment import Experiment
from mdm.system import progress
from mdm.system.cluster import Cluster, explaining_failures, has_bf16, lightning_environment

from .callbacks import RunFolderCallback, ShowProgress
from .loggers import RunLog
from .module import DiffusionModule
from .sharding import ShardedStrategy

_MEMORY_FLAG = "--data.batch_size, or keep the experiment and raise --trainer.accumulate_grad_batches"
_ADVICE = (
    *("available but not used", "LeafSpec", "smaller than the logging interval", "callbacks used to"),
    *("AccumulateGrad node's stream", "in eval mode at the start"),
)


def build_modules(experiment: Experiment) -> tuple[DiffusionModule, TaskDataModule]:
    assert experiment.masking is not None
    module = DiffusionModule(experiment.layout, experiment.denoiser, experiment.masking, config=experiment)
    data = TaskDataModule.of(experiment.settings, experiment.layout)
    data.sets.seen = experiment.seen
    return module, data


def train_in_folder(
    experiment: Experiment, cluster: Cluster, log: RunLog, callbacks: Sequence[Callback], loggers: Sequence[Logger]
) -> None:
    """Trains to the last step: from the experiment's checkpoint if it has one. Raises `Interrupted` after a signal."""
    settings, folder, resumes = experiment.settings.trainer, experiment.run_folder, experiment.checkpoint
    module, data = build_modules(experiment)
    # Whatever can be wrong with the data is found here, where all processes can end with one message.
    with explaining_failures("--data.train_size, or the size of the denoiser"), cluster.fail_together():
        strata, _, _ = list(data.sets.validation.rows), data.sets.test, data.sets.probe
        data.training_set_on(cluster.device)
    decoders = [method.label for method in module.validation_methods]
    keeper = RunFolderCallback(folder, settings, log, cluster, selecting_decoder=decoders[0])
    bf16 = has_bf16(cluster.device) if settings.precision == "auto" else settings.precision == "bf16-mixed"
    devices = (
        [cluster.device.index] if cluster.size == 1 and cluster.device.index else cluster.size // settings.num_nodes
    )
    strategy = "ddp" if settings.strategy == "ddp" else ShardedStrategy(cluster.size)
    # Learning from a verifier can go wrong quickly, so the weights that it starts from may stay the best.
    validates_first = not resumes and (settings.early_validations > 1 or module.masking.uses_verifier)
    shows_bar = settings.enable_progress_bar and not _any_of(ProgressBar, callbacks)
    with (
        keeper.catching_signals(),
        explaining_failures(_MEMORY_FLAG),
        _quiet_lightning(),
        progress("Training", settings.max_steps, show=shows_bar) as update,
    ):
        Trainer(
            accelerator=cluster.device.type,
            devices=devices,
            num_nodes=settings.num_nodes,
            strategy=strategy if cluster.size > 1 else "auto",
            deterministic=settings.deterministic or None,
            plugins=[lightning_environment(), keeper.io],
            precision="bf16-mixed" if bf16 else "32-true",
            max_steps=settings.max_steps,
            accumulate_grad_batches=settings.accumulate_grad_batches,
            log_every_n_steps=settings.log_every_n_steps,
            num_sanity_val_steps=-1 if validates_first else 0,
            callbacks=[*callbacks, ShowProgress(update, decoders, strata, settings.log_every_n_steps), keeper],
            logger=[log, *loggers],
            default_root_dir=folder.path,
            enable_checkpointing=_any_of(Checkpoint, callbacks),
            enable_progress_bar=_any_of(ProgressBar, callbacks),
            enable_model_summary=_any_of(ModelSummary, callbacks),
        ).fit(module, data, ckpt_path=resumes)


def save_untrained(experiment: Experiment, cluster: Cluster, log: RunLog) -> None:
    """Makes the run folder of the weights that training would start from."""
    with cluster.fail_together():
        sets = ProblemSets.of(experiment.settings, experiment.layout)
        if not is_frozen(experiment.settings.denoiser):  # so that it is scored on the same problems as once trained
            experiment.seen |= sets.seen_in_training
        test = sets.test
        if cluster.is_first:
            log.begin(experiment, test)
            state = dict(experiment.denoiser.state_dict(prefix=PREFIXES["raw"]))
            stored = {"global_step": 0, "state_dict": state, "mdm": experiment.metadata()}
            save_checkpoint(stored, [experiment.run_folder.checkpoint("last")])


def _any_of(kind: type, callbacks: Sequence[Callback]) -> bool:
    return any(isinstance(callback, kind) for callback in callbacks)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides Lightning's banners, and its advice that does not apply here."""
    with warnings.catch_warnings(), ExitStack() as afterwards:
        for advice in _ADVICE:
            warnings.filterwarnings("ignore", message=f".*{advice}")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            afterwards.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield
