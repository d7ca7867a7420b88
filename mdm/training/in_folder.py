"""Training in a run folder: `Trainer.fit` on the public module and data module, with the folder's callbacks."""

import gc
import logging
import secrets
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger

from mdm.config.resolve import to_yaml
from mdm.data.fitting import keep_rows
from mdm.data.held_out import digest
from mdm.data.module import TaskDataModule
from mdm.run.checkpoint import load_checkpoint
from mdm.run.folder import RunFolder
from mdm.run.schemas import Results
from mdm.system.cluster import Cluster, explaining_failures, has_bf16, lightning_environment
from mdm.system.console import progress, say
from mdm.system.storage import write_atomically
from mdm.training.callbacks import AtomicCheckpointIO, RunFolderCallback, ShowProgress
from mdm.training.fit import check_same_problems
from mdm.training.loggers import RunLog, log_results, start_wandb
from mdm.training.module import DiffusionModule
from mdm.training.setup import TrainingSetup
from mdm.training.sharding import ShardedStrategy

_MEMORY_FLAG = "--data.batch_size, or keep the experiment and raise --trainer.accumulate_grad_batches"
_ADVICE = (
    *("available but not used", "LeafSpec", "smaller than the logging interval", "callbacks used to"),
    *("AccumulateGrad node's stream", "in eval mode at the start"),
)


def build_modules(setup: TrainingSetup) -> tuple[DiffusionModule, TaskDataModule]:
    module = DiffusionModule(setup.layout, setup.denoiser, setup.masking, config=setup.settings)
    data = TaskDataModule.of(setup.settings, setup.layout)
    module.seen = data.sets.seen = setup.seen
    return module, data


class FolderTraining:
    """One stretch of training in a claimed folder: from the start, or from last.ckpt if it is there."""

    def __init__(self, setup: TrainingSetup, folder: RunFolder, cluster: Cluster, loggers: Sequence[Logger]) -> None:
        self.settings, self.folder, self.cluster, self.loggers = setup.settings, folder, cluster, loggers
        self.run_log = RunLog(folder.metrics)
        self.module, self.data = build_modules(setup)
        self.sets, self.first_step = self.data.sets, 0
        # Whatever can be wrong with the data is found here, where all processes can end with one message.
        with explaining_failures("--data.train_size, or the size of the denoiser"), cluster.fail_together():
            self.resume_from = folder.checkpoint_to_resume()
            self.test, self.validation, _ = self.sets.test, self.sets.validation, self.sets.probe
            self.data.training_set_on(cluster.device)
            if self.resume_from is not None:
                checkpoint = load_checkpoint(self.resume_from)
                check_same_problems(checkpoint["mdm"]["record"], digest(self.sets.training))
                self.first_step, self.module.record = checkpoint["global_step"], checkpoint["mdm"]["record"]
            else:
                self.module.record = self.module.record | {"run_id": secrets.token_hex(6)}

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Writes the run's files and opens its logs."""
        folder = self.folder
        with self.cluster.fail_together():
            if self.cluster.is_first:
                write_atomically(folder.config, to_yaml(keep_rows(self.settings, folder.test_set.parent)).encode())
                self.test.save(folder.test_set)
                if self.first_step == 0:
                    folder.save_training_keys(self.sets.training_keys)
                self.run_log.cut_back_to(self.first_step)
                if self.settings.wandb.enabled:
                    folder.note_logging()
                    self.run_log.wandb = start_wandb(self.settings, folder.path, self.module.record["run_id"])
        failed = True
        try:
            yield
            failed = False
        finally:
            if self.run_log.wandb is not None:
                self.run_log.wandb.experiment.finish(exit_code=int(failed))

    def fit(self, callbacks: Sequence[Callback], *, only_save: bool = False) -> None:
        """Trains to the last step. Raises `Interrupted` after a signal, once the run is saved.

        With `only_save`, it takes no step, and saves the weights as they are.
        """
        settings = self.settings.trainer
        if self.first_step >= settings.max_steps:
            say(f"{self.folder.path} has done all its {self.first_step:,} steps.")
            return
        decoders = [method.label for method in self.module.validation_methods]
        keeper = RunFolderCallback(self.folder, settings, self.run_log, self.cluster, selecting_decoder=decoders[0])
        shows_bar = settings.enable_progress_bar and not _any_of(ProgressBar, callbacks)
        with keeper.catching_signals(), explaining_failures(_MEMORY_FLAG), _quiet_lightning():
            if not only_save:
                self._announce()
            with progress("Training", settings.max_steps, show=shows_bar) as update:
                line = ShowProgress(update, decoders, list(self.validation.rows), settings.log_every_n_steps)
                trainer = self._trainer([*callbacks, line, keeper], keeper.io, only_save)
                trainer.fit(self.module, self.data, ckpt_path=self.resume_from)
            if only_save:
                keeper.save(trainer, ["last"])

    def release(self) -> None:
        """Frees the trained weights and the optimiser's state, before an evaluation loads the best ones."""
        self.last_step = self.module.global_step
        del self.module, self.data
        gc.collect()  # the module and its Trainer refer to each other

    def log_results(self, results: Results) -> None:
        if self.run_log.wandb is not None:
            log_results(self.run_log.wandb, results)
        solved = {f"test/{row['stratum']}/{row['decoder']}": row["solved"] for row in results["rows"]}
        if self.cluster.is_first:
            for logger in self.loggers:
                logger.log_metrics(solved, self.last_step)
                logger.save()

    @property
    def _bf16(self) -> bool:
        precision = self.settings.trainer.precision
        return has_bf16(self.cluster.device) if precision == "auto" else precision == "bf16-mixed"

    def _trainer(self, callbacks: list[Callback], io: AtomicCheckpointIO, only_save: bool) -> Trainer:
        settings = self.settings.trainer
        strategy = "ddp" if settings.strategy == "ddp" else ShardedStrategy(self.cluster.size)
        return Trainer(
            accelerator=self.cluster.device.type,
            devices=self.cluster.size // settings.num_nodes,
            num_nodes=settings.num_nodes,
            strategy=strategy if self.cluster.size > 1 else "auto",
            deterministic=settings.deterministic or None,
            plugins=[lightning_environment(), io],
            precision="bf16-mixed" if self._bf16 else "32-true",
            max_steps=settings.max_steps,
            limit_train_batches=0 if only_save else None,
            accumulate_grad_batches=settings.accumulate_grad_batches,
            log_every_n_steps=settings.log_every_n_steps,
            num_sanity_val_steps=-1 if settings.early_validations > 1 and not self.resume_from else 0,
            callbacks=callbacks,
            logger=[self.run_log, *self.loggers],
            default_root_dir=self.folder.path,
            enable_checkpointing=_any_of(Checkpoint, callbacks),
            enable_progress_bar=_any_of(ProgressBar, callbacks),
            enable_model_summary=_any_of(ModelSummary, callbacks),
        )

    def _announce(self) -> None:
        settings = self.settings
        parameters = sum(weight.numel() for weight in self.module.denoiser.parameters() if weight.requires_grad)
        steps = f"{settings.trainer.max_steps:,} steps" + (f" from step {self.first_step:,}" if self.first_step else "")
        say(
            f"Training {settings.preset} with {settings.masking.name} masking in {self.folder.path}: {steps}, "
            f"{parameters:,} parameters, {len(self.sets.training):,} problems, "
            f"{self.cluster.size} × {self.cluster.device.type}, {'bf16' if self._bf16 else 'fp32'}"
        )


def _any_of(kind: type, callbacks: Sequence[Callback]) -> bool:
    return any(isinstance(callback, kind) for callback in callbacks)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides Lightning's banners, and its advice that does not apply here."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for advice in _ADVICE:
            warnings.filterwarnings("ignore", message=f".*{advice}")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
