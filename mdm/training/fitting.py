"""Puts a run together, from its settings to a Lightning Trainer."""

import logging
import secrets
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger, WandbLogger

from mdm.config.resolve import to_yaml
from mdm.data.held_out import digest
from mdm.data.module import TaskDataModule
from mdm.data.sets import ProblemSets
from mdm.data.splits import keys_of
from mdm.evaluation.evaluator import Evaluator
from mdm.problem.strata import NATURAL
from mdm.run.checkpoint import Record
from mdm.run.folder import RunFolder
from mdm.system.cluster import Cluster, explaining_failures, lightning_environment
from mdm.system.console import progress, say, warn
from mdm.system.errors import Interrupted
from mdm.system.storage import write_atomically
from mdm.training.callbacks import Log, Save, Validate
from mdm.training.coverage import Coverage
from mdm.training.loggers import MetricsFile, start_wandb
from mdm.training.module import DiffusionModule
from mdm.training.resuming import check_checkpoint, checkpoint_to_resume
from mdm.training.setup import TrainingSetup

_MEMORY_FLAG = "--data.batch_size, or keep the experiment and raise --trainer.accumulate_grad_batches"


class Training:
    """One stretch of training in a claimed folder: from the start, or from last.ckpt if it is there."""

    def __init__(self, plan: TrainingSetup, folder: RunFolder, cluster: Cluster) -> None:
        self.plan, self.settings, self.folder, self.cluster = plan, plan.settings, folder, cluster
        self.loggers: list[Logger] = []
        self.wandb: WandbLogger | None = None
        with explaining_failures("--data.train_size, or the size of the denoiser"), cluster.fail_together():
            checkpoint = checkpoint_to_resume(folder)
            self.sets = ProblemSets(self.settings, plan.layout)
            self.test, self.validation = self.sets.test, self.sets.validation
            self.data = TaskDataModule(self.settings, plan.layout, self.sets.training, cluster)
            coverage = Coverage(self.sets, self.data, cluster)
            self.module = DiffusionModule(self.settings, plan.denoiser, plan.masking, coverage, cluster)
            self.record = self._record()
            if checkpoint is not None:
                check_checkpoint(checkpoint, self.record, self.module.hardware())
                self.record = checkpoint["record"]
                self.module.restore(checkpoint)
                self.data.first_step = self.module.step
        for note in self.validation.notes:
            warn(f"Validation: {note}")

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Writes the run's files and opens its loggers."""
        with self.cluster.fail_together():
            if self.cluster.is_first:
                write_atomically(self.folder.config, to_yaml(self.settings).encode())
                if self.module.step == 0:
                    self.test.save(self.folder.test_set)
                    self.folder.save_training_keys(keys_of(self.plan.layout.task, self.sets.training))
                self.loggers = [MetricsFile(self.folder.metrics, self.module.step)]
                if self.settings.wandb.enabled:
                    self.wandb = start_wandb(self.settings, self.folder.path, self.record["run_id"])
                    self.loggers.append(self.wandb)
        failed = True
        try:
            yield
            failed = False
        finally:
            if self.wandb is not None:
                self.wandb.experiment.finish(exit_code=int(failed))

    def fit(self) -> None:
        """Trains to the last step. Raises `Interrupted` after a signal, once the run is saved."""
        settings, module = self.settings, self.module
        if module.step == settings.trainer.max_steps:
            say(f"{self.folder.path} has done all its {module.step:,} steps.")
            return
        evaluator = Evaluator(self.plan.layout, self.cluster, settings.evaluation.batch_size, settings.data.test_seed)
        methods = self.plan.validation_methods
        save = Save(self.folder, self.record, score_key=f"val/{NATURAL}/{methods[0].label}")
        bar = progress("Training", settings.trainer.max_steps, show=settings.trainer.enable_progress_bar)
        with save.catching_signals(), explaining_failures(_MEMORY_FLAG), _quiet_lightning():
            if module.step == 0:
                save.save(module, ["last"])  # from here on there is always a checkpoint to go back to
            self._announce()
            with bar as update:
                callbacks = [Validate(evaluator, self.validation, methods), Log(self.loggers, update), save]
                self._trainer(callbacks).fit(module, datamodule=self.data)
        if save.stopped_by:
            say(
                f"Stopped by {signal.Signals(save.stopped_by).name} and saved at step {module.step:,}. "
                f"Go on with the same command and --resume --out {self.folder.path}"
            )
            self.cluster.end_with(Interrupted(128 + save.stopped_by))

    def _trainer(self, callbacks: Sequence[Callback]) -> Trainer:
        settings = self.settings.trainer
        return Trainer(
            accelerator=self.cluster.device.type,
            devices=self.cluster.size // settings.num_nodes,
            num_nodes=settings.num_nodes,
            strategy="ddp" if self.cluster.size > 1 else "auto",
            plugins=lightning_environment(),
            precision="32-true",  # the module applies autocast itself, around the denoiser alone
            max_steps=settings.max_steps - self.module.step,
            accumulate_grad_batches=settings.accumulate_grad_batches,
            gradient_clip_val=settings.gradient_clip_val,
            callbacks=list(callbacks),
            default_root_dir=self.folder.path,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )

    def _record(self) -> Record:
        return Record(
            run_id=secrets.token_hex(6),
            vocabulary=list(self.plan.layout.token_ids),
            source=self.settings.data.train_file or "generated",
            size=len(self.sets.training),
            skipped=self.sets.skipped_in_training,
            digest=digest(self.sets.training),
            tiers=asdict(self.sets.tiers) if self.sets.tiers else None,
            solver_supervised=self.plan.masking.solver_supervised,
        )

    def _announce(self) -> None:
        settings, module = self.settings, self.module
        parameters = sum(map(torch.numel, module.denoiser.parameters()))
        steps = f"{settings.trainer.max_steps:,} steps" + (f" from step {module.step:,}" if module.step else "")
        say(
            f"Training {settings.preset} with {settings.masking.name} masking in {self.folder.path}: {steps}, "
            f"{parameters:,} parameters, {self.record['size']:,} problems, "
            f"{self.cluster.size} × {self.cluster.device.type}, {'bf16' if module.bf16 else 'fp32'}"
        )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides Lightning's banners, and its advice that does not apply here."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*(in eval mode at the start|available but not used|LeafSpec).*")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
