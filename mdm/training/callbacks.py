"""What a run folder adds to a Trainer: metrics.csv, atomic saves, signals and a line of progress.

Every process runs these at the same steps, and nothing here waits for the device in between.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mdm.config.settings import TrainerSettings
from mdm.data.training_set import StepBatch
from mdm.problem.strata import NATURAL
from mdm.run.checkpoint import load_checkpoint, save_checkpoint
from mdm.run.folder import RunFolder
from mdm.system import AnyDict, Interrupted, RunFailure, UserError, say
from mdm.system.cluster import Cluster

from . import trainer_rules
from .fit import diverged
from .loggers import RunLog
from .sharding import own_part

# SIGBREAK is the one signal that another process can send on Windows without killing this one.
# SIGUSR2 is submitit's warning of a time limit.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2", "SIGBREAK") if hasattr(signal, name)]
_STEPS_BETWEEN_POLLS = 10  # asking the other processes about signals makes each wait for its device


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own stages a file in the temporary folder, and on a full disk destroys the good checkpoint."""

    failure: UserError | RunFailure | None = None  # of the run folder's last save

    def save_checkpoint(self, checkpoint: AnyDict, path: Any, storage_options: Any = None) -> None:
        """A run folder passes all the paths as `storage_options`, and raises a failure on all processes together."""
        if storage_options is None:
            return save_checkpoint(checkpoint, [Path(path)])
        try:
            if not math.isfinite(checkpoint["mdm"]["training"]["pending_loss"]):
                raise diverged(checkpoint["global_step"])
            save_checkpoint(checkpoint, storage_options)
        except (UserError, RunFailure) as error:
            self.failure = error

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> AnyDict:
        return dict(load_checkpoint(Path(path), is_checked=True))


class RunFolderCallback(Callback):
    """Writes the run folder between two steps, when the last one's validation and all callbacks are done."""

    def __init__(
        self, folder: RunFolder, settings: TrainerSettings, log: RunLog, cluster: Cluster, selecting_decoder: str
    ) -> None:
        self.folder, self.settings, self.run_log, self.cluster = folder, settings, log, cluster
        self.io = AtomicCheckpointIO()
        self._solved_key = f"val/{NATURAL}/{selecting_decoder}"
        self._best_score: float | None = None
        self._validated: dict[str, float] = {}  # at this step
        self._kept_step = -1
        self._signal = 0  # the one that this process has received

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        previous = {number: signal.getsignal(number) for number in _SIGNALS}
        self._listen()
        try:
            yield
        finally:
            _set_handlers(previous)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: AnyDict) -> None:
        self._best_score, self._kept_step = checkpoint["mdm"].get("best_score"), checkpoint["global_step"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: AnyDict) -> None:
        checkpoint["mdm"] = {"best_score": self._best_score}

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """By now a checkpoint is loaded, and known to be of this experiment. Only then is anything written."""
        experiment, sets, step = pl_module.experiment, trainer.datamodule.sets, trainer.global_step
        with self.cluster.fail_together():
            if self.cluster.is_first:
                self.run_log.begin(experiment, sets.test)
        if step >= self.settings.max_steps:
            say(f"{self.folder.path} has done all its {step:,} steps.")
            return
        parameters = sum(weight.numel() for weight in pl_module.parameters() if weight.requires_grad)
        say(
            f"Training {experiment.settings.preset} with {experiment.settings.masking.name} masking in "
            f"{self.folder.path}: {self.settings.max_steps:,} steps{f' from step {step:,}' if step else ''}, "
            f"{parameters:,} parameters, {len(sets.training):,} problems, "
            f"{self.cluster.size} × {self.cluster.device.type}, {'fp32' if '32' in trainer.precision else 'bf16'}"
        )

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._listen()  # Lightning has just put in its own handler, which can hang several processes
        trainer_rules.stop_polling_for_signals(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._validated = {key: float(trainer.callback_metrics[key]) for key in ("val/loss", self._solved_key)}
        if trainer.sanity_checking:  # the validation before the first step, which Lightning would not log
            self.run_log.log_metrics({key: float(value) for key, value in trainer.callback_metrics.items()})

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: StepBatch, batch_idx: int) -> None:
        if batch.part == 0:
            self._keep(trainer, is_last=False)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._keep(trainer, is_last=True)

    def _keep(self, trainer: Trainer, *, is_last: bool) -> None:
        step, settings = trainer.global_step, self.settings
        if step == self._kept_step:
            return
        self._kept_step = step
        validated, self._validated = self._validated, {}
        if validated or is_last or step % settings.log_every_n_steps == 0:
            with self.cluster.fail_together():
                if not all(map(math.isfinite, validated.values())):
                    raise diverged(step)
                if self.cluster.is_first:
                    self.run_log.write_row(step)

        is_best = self._is_best(validated, step) if validated else is_last and self._best_score is None
        names = ["best"] if is_best else []  # a run that never validates has its last weights for its best
        if step and settings.snapshot_interval and step % settings.snapshot_interval == 0:
            names.append(f"step-{step}")
        polls = self.cluster.size == 1 or is_last or step % _STEPS_BETWEEN_POLLS == 0
        stopped_by = max(self.cluster.gather(self._signal)) if polls else 0
        if names or validated or stopped_by or is_last or step % settings.save_interval == 0:
            self.save(trainer, [*names, "last"])  # last.ckpt last: it must not claim a best that is not there
        if stopped_by:
            say(
                f"Stopped by {signal.Signals(stopped_by).name} and saved at step {step:,}. "
                f"Go on with the same command and --resume --out {self.folder.path}"
            )
            self.cluster.end_with(Interrupted(128 + stopped_by))

    def _is_best(self, validated: dict[str, float], step: int) -> bool:
        """Of equal scores, the one that has trained longer is better. While nothing is solved, the loss decides."""
        fit = -validated["val/loss"]
        scores = {"solved": validated[self._solved_key] or fit, "loss": fit, "step": step}
        score = scores[self.settings.select_by]
        if self._best_score is not None and np.float32(score) < np.float32(self._best_score):
            return False
        self._best_score = score
        return True

    def save(self, trainer: Trainer, names: Sequence[str]) -> None:
        with self.cluster.fail_together():
            trained = (own_part(weight) for weight in trainer.lightning_module.parameters() if weight.requires_grad)
            if not torch.stack([weight.isfinite().all() for weight in trained]).all():
                raise diverged(trainer.global_step)
        paths = [self.folder.checkpoint(name) for name in names]
        trainer.save_checkpoint(paths[-1], weights_only=False, storage_options=paths)
        with self.cluster.fail_together():
            if self.io.failure is not None:
                raise self.io.failure

    def _listen(self) -> None:
        _set_handlers(dict.fromkeys(_SIGNALS, lambda received, _: setattr(self, "_signal", received)))


class ShowProgress(Callback):
    """Moves the progress bar, and prints a line for each validation."""

    def __init__(
        self, update: Callable[..., None], decoders: Sequence[str], strata: Sequence[str], interval: int
    ) -> None:
        self._update, self._decoders, self._strata, self._interval = update, decoders, strata, interval
        self._note = ""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step = trainer.global_step
        if step and step % self._interval == 0 and "train/loss" in trainer.callback_metrics:
            self._note = f"loss {trainer.callback_metrics['train/loss']:.4f}"
        self._update(step, f"step {step:,} {self._note}")

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        metrics = trainer.callback_metrics
        shares = ", ".join(
            f"{label} " + "/".join(f"{metrics[f'val/{part}/{decoder}']:.0%}" for decoder in self._decoders)
            for label, part in zip(self._strata, (NATURAL, "hardest"), strict=False)
        )
        say(f"Step {trainer.global_step:,}: val/loss {metrics['val/loss']:.3f}; {'/'.join(self._decoders)}: {shares}")


def _set_handlers(handlers: Mapping[Any, Any]) -> None:
    if threading.current_thread() is threading.main_thread():  # no other may
        for number, handler in handlers.items():
            signal.signal(number, handler)
