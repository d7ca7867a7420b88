"""What happens after an optimiser step, in this order: validate, log, save, show progress.

Every process runs each of them at the same steps, and nothing here waits for the device in between.
"""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger

from mdm.data.held_out import HeldOut
from mdm.data.module import Draw
from mdm.evaluation.evaluator import Evaluator
from mdm.evaluation.methods import Method
from mdm.problem.strata import NATURAL
from mdm.run.checkpoint import Record, save_checkpoint
from mdm.run.folder import RunFolder
from mdm.system.cluster import explaining_failures
from mdm.system.console import say
from mdm.system.errors import RunFailure
from mdm.training.module import DiffusionModule

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STEPS_BETWEEN_POLLS = 10  # asking the other processes about signals makes each wait for its device


class AfterStep(Callback):
    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Draw, batch_idx: int) -> None:
        if batch.part == trainer.accumulate_grad_batches - 1:
            self.after_step(trainer, module)

    def after_step(self, trainer: Trainer, module: DiffusionModule) -> None:
        raise NotImplementedError


@dataclass(eq=False)
class Validate(AfterStep):
    """Decodes natural and hardest problems with the weights that would be evaluated. No masking takes part."""

    evaluator: Evaluator
    held_out: HeldOut
    methods: Sequence[Method]

    def after_step(self, trainer: Trainer, module: DiffusionModule) -> None:
        if not module.is_due(module.settings.trainer.val_check_interval):
            return
        denoiser = (module.ema or module.denoiser).eval()
        natural = self.held_out.problems[: self.held_out.labels.count(NATURAL)]
        with explaining_failures("--evaluation.batch_size"):
            metrics = {"val/loss": self.evaluator.fully_masked_loss(denoiser, natural)}
            scores = [self.evaluator.score(denoiser, self.held_out, method, show=False) for method in self.methods]
        module.denoiser.train()
        rows = [row for scored in scores for row in scored.rows]
        for row in rows:
            metrics[f"val/{NATURAL if row['stratum'] == NATURAL else 'hardest'}/{row['decoder']}"] = row["solved"]
        module.pending_metrics |= metrics
        decoders = "/".join(method.label for method in self.methods)
        by_stratum = ", ".join(
            f"{label} " + "/".join(f"{row['solved']:.0%}" for row in rows if row["stratum"] == label)
            for label in self.held_out.rows
        )
        say(f"Step {module.step:,}: val/loss {metrics['val/loss']:.3f}; {decoders}: {by_stratum}")


@dataclass(eq=False)
class Log(AfterStep):
    """Writes the mean training loss since the last row, with whatever validation found at this step."""

    loggers: Sequence[Logger]
    show_progress: Callable[..., None]
    note: str = ""

    def after_step(self, trainer: Trainer, module: DiffusionModule) -> None:
        interval, metrics = module.settings.trainer.log_every_n_steps, dict(module.pending_metrics)
        if module.is_due(interval):
            steps = (module.step - 1) % interval + 1
            loss = module.cluster.total(module.pending_loss).item() / module.cluster.size / steps
            module.pending_loss.zero_()
            metrics = {"train/loss": loss, "train/lr": module.optimizer.param_groups[0]["lr"], **metrics}
            metrics |= {f"coverage/{label}": share for label, share in module.coverage.flush().items()}
            self.note = f"loss {loss:.4f}"
        if metrics:
            with module.cluster.fail_together():
                if not all(map(math.isfinite, metrics.values())):
                    raise _diverged(module)
                for logger in self.loggers:
                    logger.log_metrics(metrics, module.step)
        self.show_progress(module.step, f"step {module.step:,} {self.note}")


@dataclass(eq=False)
class Save(AfterStep):
    """Saves at intervals, at a new best score, and before stopping for a signal."""

    folder: RunFolder
    record: Record
    score_key: str  # of the metric that `select_by: solved` follows
    received: int = 0  # the signal that this process got
    stopped_by: int = 0  # the signal that all of them agreed to stop for

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        previous = {number: signal.getsignal(number) for number in _SIGNALS}
        self._listen()
        try:
            yield
        finally:
            for number, handler in previous.items() if _can_listen() else ():
                signal.signal(number, handler)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._listen()  # Lightning has just put in its own handler, which can hang several processes

    def after_step(self, trainer: Trainer, module: DiffusionModule) -> None:
        settings, metrics = module.settings.trainer, module.pending_metrics
        names = []
        if metrics:
            scores = {"solved": metrics[self.score_key], "loss": -metrics["val/loss"], "step": module.step}
            score = scores[settings.select_by]
            if module.best_score is None or score >= module.best_score:  # of equals, the longer trained
                module.best_score = score
                names.append("best")
        if settings.snapshot_interval and module.step % settings.snapshot_interval == 0:
            names.append(f"step-{module.step}")
        if module.cluster.size == 1 or module.is_due(_STEPS_BETWEEN_POLLS):
            self.stopped_by = max(module.cluster.gather(self.received))
        if names or metrics or self.stopped_by or module.is_due(settings.save_interval):
            self.save(module, [*names, "last"])  # last.ckpt last: it must not claim a best that is not there
        module.pending_metrics = {}
        trainer.should_stop = bool(self.stopped_by)

    def save(self, module: DiffusionModule, names: Sequence[str]) -> None:
        checkpoint = module.to_checkpoint(self.record)
        with module.cluster.fail_together():
            finite = torch.stack([weight.isfinite().all() for weight in module.denoiser.parameters()]).all()
            if not (finite and math.isfinite(checkpoint["pending_loss"])):
                raise _diverged(module)
            if module.cluster.is_first:
                save_checkpoint(checkpoint, [self.folder.checkpoint(name) for name in names])

    def _listen(self) -> None:
        for number in _SIGNALS if _can_listen() else ():
            signal.signal(number, lambda received, _: setattr(self, "received", received))


def _can_listen() -> bool:
    return threading.current_thread() is threading.main_thread()


def _diverged(module: DiffusionModule) -> RunFailure:
    return RunFailure(
        f"The loss or the weights stopped being finite by step {module.step:,}. The checkpoints are from before "
        "that. Start a new run with a lower --optimizer.lr or --optimizer.muon_lr, or --trainer.precision 32-true."
    )
