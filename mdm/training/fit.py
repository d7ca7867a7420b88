"""The state of one call of `Trainer.fit`, beside the weights: how it is set up, counted, logged and saved."""

import math
import secrets
import time
from copy import deepcopy
from dataclasses import asdict
from functools import cache
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from mdm.config.building import training_plugins
from mdm.config.identity import changed_settings, differences
from mdm.config.registry import description_of
from mdm.config.resolve import validate
from mdm.config.settings import Settings
from mdm.data.held_out import digest
from mdm.data.module import TaskDataModule
from mdm.data.training_set import rows_of
from mdm.denoiser.base import Denoiser
from mdm.masking.base import Masking, TrainingState
from mdm.problem.layout import Layout
from mdm.run.checkpoint import MdmMetadata, RunMetadata, TrainingProgress
from mdm.run.contents import contents_of
from mdm.system.cluster import Cluster
from mdm.system.console import warn
from mdm.system.errors import RunFailure, UserError
from mdm.training import trainer_rules
from mdm.training.coverage import Coverage
from mdm.training.optimizer import Optimizer, rate_factor

_KEYS_OF_MASKING_ROWS = ("seed", "masking.", "data.batch_size", "trainer.fillers")


class Fit:
    """Lightning's order is: the constructor, `resume_from` if there is a checkpoint, `begin`, the steps, `end`."""

    def __init__(self, trainer: Trainer, layout: Layout, masking: Masking, settings: Settings, run_id: str) -> None:
        data = getattr(trainer, "datamodule", None)
        if not isinstance(data, TaskDataModule):
            raise UserError("A DiffusionModule trains on a TaskDataModule: call trainer.fit(module, data).")
        trainer_rules.check_same_layout(layout, data.layout)
        self.trainer, self.cluster, self.data, sets = trainer, Cluster.of(trainer), data, data.sets
        self.rows = rows_of(sets.data.batch_size, trainer.accumulate_grad_batches, self.cluster)
        self.settings = settings.model_copy(deep=True, update={"data": sets.data, "seed": sets.seed})
        self.settings.trainer.max_steps = trainer.max_steps
        self.autocast = trainer_rules.autocast_type(trainer)
        self.compiled: Any = cache(torch.compile) if settings.trainer.compile else lambda function: function
        self.record = RunMetadata(
            run_id=run_id or secrets.token_hex(6),
            source=sets.data.train_file or "generated",
            size=len(sets.training),
            skipped=sets.skipped_in_training,
            digest=digest(sets.training),
            tiers=asdict(sets.tiers) if sets.tiers else None,
            solver_supervised=masking.solver_supervised,
            masking_description=description_of(type(masking)),
            plugins=training_plugins(settings),
            contents=contents_of(self.settings),
        )
        self._resumed: TrainingProgress | None = None
        self._seconds_before, self._started, self._ended = 0.0, time.monotonic(), math.inf

    def resume_from(self, checkpoint: dict[str, Any]) -> None:
        own: MdmMetadata = checkpoint["mdm"]
        self._resumed = own["training"]
        trainer_rules.continue_at(self.trainer, checkpoint)
        if self._resumed is None:
            return
        with self.cluster.fail_together():
            check_same_problems(own["record"], self.record["digest"])
        if edited := differences(own["record"]["contents"], self.record["plugins"]):
            warn(f"Resuming, but the source of a plug-in has changed, and with it its hash: {edited}.")
        self.record["run_id"] = own["record"]["run_id"]
        stored = self.settings if own["settings"] is None else validate(own["settings"])
        if changes := changed_settings(stored, self.settings, within=_KEYS_OF_MASKING_ROWS):
            warn(f"Resuming as another experiment, so the masking starts afresh: {changes}.")
            self._resumed = self._resumed | {"masking": {}}
        if changes := differences(self._resumed["hardware"], self._hardware()):
            warn(
                f"Resuming, but the run is no longer exact: {changes}. "
                "Data and masks stay; rounding and dropout differ."
            )

    def begin(self, denoiser: Denoiser, masking: Masking) -> None:
        """The module is on its device by now."""
        trainer, settings, device = self.trainer, self.settings, self.cluster.device
        self.optimizer = Optimizer(denoiser, settings.optimizer, bf16=self.autocast == torch.bfloat16)
        # Plain attributes, not buffers: DDP would overwrite every process's rows with the first one's.
        self.maskings = [masking, *(deepcopy(masking) for _ in self.rows[1:])]
        self.coverage = Coverage(self.data.sets, self.data.training_set_on(device), self.cluster)
        rate_type = torch.float64 if device.type == "cpu" else torch.float32  # a GPU's AdamW takes no other
        self.step = torch.tensor(trainer.global_step, device=device)
        self._lengths = torch.tensor(
            [*settings.trainer.extended_from, trainer.max_steps], dtype=rate_type, device=device
        )
        self._passes, self._pending_loss = torch.zeros_like(self.step), torch.zeros((), device=device)
        self._pending_steps = 0  # since the last logged step
        if self._resumed is not None:
            self._restore(self._resumed)
        self._note_masking_rows()
        self._validation_interval = trainer.val_check_interval
        self._logged_names = ["train/loss", "train/lr", *(f"coverage/{label}" for label in self.coverage.labels)]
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
    def count(self, part: int, loss: Tensor, state: TrainingState, logits: Tensor, passes: int) -> None:
        """Adds one accumulated part of a step to the running sums."""
        self._pending_loss += loss / len(self.maskings)
        self._passes += passes if part == 0 else 0
        weights = self.maskings[part].loss_weights(state.true_log_probs(logits), state.loss_positions)
        self.coverage.pending += self.coverage.of(state, weights)

    # Between two steps

    def metrics_to_log(self) -> dict[str, float]:
        """The means since the last logged step, at the Trainer's interval and at the last step, and else none."""
        trainer, step = self.trainer, self.trainer.global_step + 1  # Lightning counts a step once its hook has returned
        self._pending_steps += 1
        self._note_masking_rows()
        if (times := self.settings.trainer.early_validations) > 1 and isinstance(self._validation_interval, int):
            early = max(self._validation_interval // len(self.rows) // times, 1) * len(self.rows)
            trainer.val_check_batch = early if 10 * step <= trainer.max_steps else self._validation_interval
        if step == trainer.max_steps:
            trainer.should_stop = True  # Lightning then logs and validates, whatever its intervals are
        elif step % (trainer.log_every_n_steps or trainer.max_steps):  # type: ignore[attr-defined]
            return {}
        loss = self.cluster.total(self._pending_loss).item() / self.cluster.size / self._pending_steps
        self._pending_loss.zero_()
        self._pending_steps = 0
        with self.cluster.fail_together():
            if not math.isfinite(loss):
                raise diverged(step)
        # A stratum that these steps did not meet has NaN, or Lightning would repeat its last coverage.
        values = [loss, float(self.optimizer.param_groups[0]["lr"]), *self.coverage.flush()]
        return dict(zip(self._logged_names, values, strict=True))

    def end(self) -> None:
        self._ended = time.monotonic()
        if self.trainer.global_step == self.trainer.max_steps:
            self.trainer.should_stop = False

    def progress(self) -> TrainingProgress:
        """Every process must call this: it gathers their maskings' rows."""
        own = [{name: value.cpu() for name, value in rows.items()} for rows in self._masking_rows]
        parts = [part for process in self.cluster.gather(own) for part in process]
        losses = self.cluster.gather(self._pending_loss.item())
        return {
            "masking": {name: torch.cat([part[name] for part in parts]) for name in parts[0]},
            "pending_loss": sum(losses) / len(losses),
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
        self._pending_loss += progress["pending_loss"]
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

    def _hardware(self) -> dict[str, Any]:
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


def check_same_problems(record: RunMetadata, training_digest: str) -> None:
    if record["digest"] != training_digest:
        raise UserError(
            "The training problems are not those that the run began with: the training file, the seed or the task's "
            "code has changed. Put it back, or start a new run with another --out."
        )


def diverged(step: int) -> RunFailure:
    return RunFailure(
        f"The loss or the weights stopped being finite by step {step:,}. The checkpoints are from before "
        "that. Start a new run with a lower --optimizer.lr or --optimizer.muon_lr, or --trainer.precision 32-true."
    )
