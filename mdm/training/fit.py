"""The state of one call of `Trainer.fit`, beside the weights: how it is set up, counted, logged and saved."""

import math
import os
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from mdm.config.identity import differences
from mdm.config.registry import description_of
from mdm.data.held_out import digest
from mdm.data.module import TaskDataModule
from mdm.data.training_set import rows_of
from mdm.masking.base import Masking, TrainingState, TrainingStep
from mdm.run.checkpoint import TrainingProgress
from mdm.run.experiment import Experiment
from mdm.run.provenance import data_contents, model_contents
from mdm.system import AnyDict, RunFailure, UserError, warn
from mdm.system.cluster import Cluster

from . import trainer_rules
from .coverage import Coverage
from .optimizer import Optimizer, rate_factor
from .practice import VerifiedPractice


class FitState:
    """Lightning's order is: the constructor, `resume_from` if there is a checkpoint, `begin`, the steps, `end`."""

    def __init__(self, trainer: Trainer, experiment: Experiment, masking: Masking) -> None:
        """Brings the experiment up to date with the Trainer and its data."""
        data = getattr(trainer, "datamodule", None)
        if not isinstance(data, TaskDataModule):
            raise UserError("A DiffusionModule trains on a TaskDataModule: call trainer.fit(module, data).")
        trainer_rules.check_same_layout(experiment.layout, data.layout)
        self.trainer, self.experiment, self.data, self.masking = trainer, experiment, data, masking
        self.cluster = Cluster.of(trainer)
        sets, record = data.sets, experiment.record
        self.rows = rows_of(sets.data.batch_size, trainer.accumulate_grad_batches, self.cluster)
        self.settings = experiment.settings.model_copy(deep=True, update={"data": sets.data, "seed": sets.seed})
        self.settings.trainer.max_steps = trainer.max_steps
        self.autocast = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(trainer.precision)
        self.compiled: Any = cache(torch.compile) if self.settings.trainer.compile else lambda function: function
        experiment.settings = self.settings
        experiment.seen |= sets.seen_in_training
        experiment.record = record | {
            "source": ", ".join(map(os.path.basename, sets.data.train_files)) or "generated",
            "size": len(sets.training),
            "skipped": sets.skipped_in_training,
            "digest": digest(sets.training),
            "tiers": asdict(sets.tiers) if sets.tiers else None,
            "solver_supervised": record["solver_supervised"] or masking.solver_supervised,
            "verifier_used": record["verifier_used"] or masking.uses_verifier,
            "masking_description": description_of(type(masking)),
            "contents": record["contents"] | data_contents(self.settings) | model_contents(self.settings),
        }
        self.practice: Any = VerifiedPractice(experiment, data) if masking.uses_verifier else None
        self._resumed: TrainingProgress | None = None
        self._seconds_before = 0.0
        self._started, self._ended = time.monotonic(), math.inf

    def resume_from(self, checkpoint: AnyDict, changes: list[str]) -> None:
        """`changes` are the differences from the checkpoint's experiment that were allowed."""
        self._resumed = checkpoint["mdm"]["training"]
        trainer_rules.continue_at(self.trainer, checkpoint)
        if self._resumed is None:
            return
        if changes:  # its rows may be another masking's, or of another batch
            self._resumed = self._resumed | {"masking": {}}
        if other_hardware := differences(self._resumed["hardware"], self._hardware()):
            warn(
                f"Resuming, but the run is no longer exact: {'; '.join(other_hardware)}. "
                "Data and masks stay; rounding and dropout differ."
            )

    def begin(self) -> None:
        """The module is on its device by now."""
        trainer, settings, experiment, masking = self.trainer, self.settings, self.experiment, self.masking
        device = self.cluster.device
        self.data.steps_before = experiment.step - trainer.global_step
        if self.data.steps_before < 0 or (self._resumed is None and trainer.global_step >= trainer.max_steps):
            raise UserError(f"This Trainer has taken {trainer.global_step:,} steps already. Make a new one.")
        if rows := masking.state_dict():  # from an earlier Trainer, which may have had another device or batch
            size = self.rows[0].stop - self.rows[0].start
            masking.load_state_dict({name: each.to(device) for name, each in rows.items() if len(each) == size})
        self.optimizer = Optimizer(experiment.denoiser, settings.optimizer, bf16=self.autocast == torch.bfloat16)
        # Plain attributes, not buffers: DDP would overwrite every process's rows with the first one's.
        self.maskings = [masking, *(deepcopy(masking) for _ in self.rows[1:])]
        self.coverage = Coverage(self.data.sets, self.data.training_set_on(device), self.cluster)
        rate_type = torch.float64 if device.type == "cpu" else torch.float32  # a GPU's AdamW takes no other
        self.step = torch.tensor(trainer.global_step, device=device)
        self._lengths = torch.tensor(
            [*settings.trainer.extended_from, trainer.max_steps], dtype=rate_type, device=device
        )
        self._passes = torch.zeros_like(self.step)
        self._pending: dict[str, Tensor] = defaultdict(
            partial(torch.zeros, (), device=device)
        )  # the sums of each figure
        self._pending_steps = 0  # since the last logged step
        if self._resumed is not None:
            self._restore(self._resumed)
        self._note_masking_rows()
        self._validation_interval = trainer.val_check_interval
        for logger in trainer.loggers:
            logger.log_hyperparams(settings.model_dump(mode="json"))
        self._started = time.monotonic()

    # During a step. Nothing here waits for the device.

    def share_done(self) -> Tensor:
        return (self.step / self._length()).float()

    def set_rates(self) -> None:
        self.optimizer.scale_rates(rate_factor(self.settings.optimizer, self.step.to(self._lengths), self._length()))

    def _length(self) -> Tensor:
        """That of the schedule which this step follows: an extended run has had several."""
        if len(self._lengths) == 1:
            return self._lengths[0]
        return self._lengths.where(self._lengths > self.step, self._lengths[-1]).min()

    @torch.no_grad()
    def count(self, part: int, loss: Tensor, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        """Adds one accumulated part of a step to the running sums."""
        for name, value in {"loss": loss, **step.figures}.items():
            self._pending[name] += value / len(self.maskings)
        self._passes += step.predict.calls if part == 0 else 0
        weights = self.maskings[part].loss_weights(state.true_log_probs(logits), state.loss_positions)
        self.coverage.pending += self.coverage.of(state, weights)

    # Between two steps

    def metrics_to_log(self) -> dict[str, float]:
        """The means since the last logged step, at the Trainer's interval and at the last step, and else none."""
        trainer = self.trainer
        step = trainer.global_step + 1  # Lightning counts a step once its hook has returned
        self.experiment.step += 1
        self._pending_steps += 1
        self._note_masking_rows()
        self._choose_validation_interval(step)
        if step == trainer.max_steps:
            trainer.should_stop = True  # Lightning then logs and validates, whatever its intervals are
        elif step % (trainer.log_every_n_steps or trainer.max_steps):  # type: ignore[attr-defined]
            return {}
        means = {f"train/{name}": total / self._pending_steps for name, total in self._pending_sums().items()}
        for total in self._pending.values():
            total.zero_()
        self._pending_steps = 0
        with self.cluster.fail_together():
            if not math.isfinite(means["train/loss"]):
                raise diverged(step)
        return means | {"train/lr": float(self.optimizer.param_groups[0]["lr"])} | self.coverage.flush()

    def _choose_validation_interval(self, step: int) -> None:
        """In the first tenth of training, validations are `early_validations` times as frequent."""
        usual, parts = self._validation_interval, len(self.rows)
        if (times := self.settings.trainer.early_validations) > 1 and isinstance(usual, int):
            early = max(usual // parts // times, 1) * parts
            self.trainer.val_check_batch = early if 10 * step <= self.trainer.max_steps else usual

    def _pending_sums(self) -> dict[str, float]:
        """Over the steps since the last logged one, and averaged over the processes."""
        names = dict.fromkeys(["loss", *self._pending])
        return {name: self.cluster.total(self._pending[name]).item() / self.cluster.size for name in names}

    def end(self) -> None:
        self._ended = time.monotonic()
        if self.trainer.global_step == self.trainer.max_steps:
            self.trainer.should_stop = False

    def progress(self) -> TrainingProgress:
        """Every process must call this: it gathers their maskings' rows."""
        own = [{name: value.cpu() for name, value in rows.items()} for rows in self._masking_rows]
        parts = [part for process in self.cluster.gather(own) for part in process]
        sums = self._pending_sums()
        return {
            "masking": {name: torch.cat([part[name] for part in parts]) for name in parts[0]},
            "pending_loss": sums.pop("loss"),
            "pending_figures": sums,
            "pending_steps": self._pending_steps,
            "hardware": self._hardware(),
            "cost": {
                "passes": int(self._passes),
                "seconds": self._seconds_before + min(time.monotonic(), self._ended) - self._started,
                "strata": self.coverage.labels,
                "coverage": self.coverage.state(),
            },
        }

    def _note_masking_rows(self) -> None:
        """As they are between two steps: a callback may save in the middle of an accumulated one."""
        self._masking_rows = [dict(masking.state_dict()) for masking in self.maskings]

    def _restore(self, progress: TrainingProgress) -> None:
        for name, total in {"loss": progress["pending_loss"], **progress["pending_figures"]}.items():
            self._pending[name] += total
        self._pending_steps += progress["pending_steps"]
        if cost := progress["cost"]:
            self._passes += cost["passes"]
            self._seconds_before = cost["seconds"]
            if cost["strata"] == self.coverage.labels:
                self.coverage.restore(cost["coverage"])
        for masking, rows in zip(self.maskings, self.rows, strict=True):
            state = {name: value[rows].to(self.cluster.device) for name, value in progress["masking"].items()}
            if state:
                masking.load_state_dict(state)

    def _hardware(self) -> AnyDict:
        """A resume is exact only if all of this is as it was."""
        return {
            "device": self.cluster.device.type,
            "processes": self.cluster.size,
            "accumulation": len(self.rows),
            "bf16": self.trainer.precision.startswith("bf16"),
            "tf32": self.settings.trainer.precision == "tf32" and self.cluster.device.type == "cuda",
            "strategy": self.settings.trainer.strategy if self.cluster.size > 1 else None,
            "compile": self.settings.trainer.compile,
            "threads": torch.get_num_threads() if self.cluster.device.type == "cpu" else None,
            "torch": str(torch.__version__),
        }


def diverged(step: int) -> RunFailure:
    return RunFailure(
        f"The loss or the weights stopped being finite by step {step:,}. The checkpoints are from before "
        "that. Start a new run with a lower --optimizer.lr or --optimizer.muon_lr, or --trainer.precision 32-true."
    )
