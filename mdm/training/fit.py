"""One call of `Trainer.fit`: sets the `Learner` up for that Trainer, and takes it to and from a checkpoint."""

import math
import secrets
import time
from dataclasses import asdict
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
from mdm.data.training_set import StepBatch, rows_of
from mdm.denoiser.base import Denoiser
from mdm.masking.base import Masking
from mdm.problem.layout import Layout
from mdm.run.checkpoint import OwnPart, RunMetadata, TrainingProgress
from mdm.run.contents import contents_of
from mdm.system.cluster import Cluster
from mdm.system.console import warn
from mdm.system.errors import RunFailure, UserError
from mdm.training import trainer_rules
from mdm.training.coverage import Coverage
from mdm.training.replay import LONGEST_STRETCH, Replayer, seed_dropout
from mdm.training.step import Learner


class Fit:
    """Lightning's order is: the constructor, `resume_from` if there is a checkpoint, `begin`, the steps, `end`."""

    learner: Learner

    def __init__(self, trainer: Trainer, layout: Layout, settings: Settings, run_id: str | None) -> None:
        data = getattr(trainer, "datamodule", None)
        if not isinstance(data, TaskDataModule):
            raise UserError("A DiffusionModule trains on a TaskDataModule: call trainer.fit(module, data).")
        trainer_rules.check_same_layout(layout, data.layout)
        self.trainer, self.cluster, self.sets = trainer, Cluster.of(trainer), data._sets
        self.training_set = data._training_set_on(self.cluster.device)
        self.rows = rows_of(self.sets.data.batch_size, trainer.accumulate_grad_batches, self.cluster)
        self.settings = settings.model_copy(deep=True, update={"data": self.sets.data, "seed": self.sets.seed})
        self.settings.trainer.max_steps = trainer.max_steps
        self.record = RunMetadata(
            run_id=run_id or secrets.token_hex(6),
            source=self.sets.data.train_file or "generated",
            size=len(self.sets.training),
            skipped=self.sets.skipped_in_training,
            digest=digest(self.sets.training),
            tiers=asdict(self.sets.tiers) if self.sets.tiers else None,
            plugins=training_plugins(settings),
            contents=contents_of(self.settings),
        )
        self._resumed: TrainingProgress | None = None
        self._logged_names: dict[str, float] = {}
        self._seconds_before, self._started, self._ended = 0.0, time.monotonic(), math.inf

    def resume_from(self, checkpoint: dict[str, Any]) -> None:
        own: OwnPart = checkpoint["mdm"]
        self._resumed = own["training"]
        trainer_rules.continue_at(self.trainer, checkpoint)
        if self._resumed is None:
            return
        with self.cluster.fail_together():
            check_same_problems(own["record"], self.record["digest"])
        if edited := differences(own["record"].get("contents", {}), self.record["plugins"]):
            warn(f"Resuming, but the source of a plug-in has changed, and with it its hash: {edited}.")
        self.record["run_id"] = own["record"]["run_id"]
        stored = self.settings if own["settings"] is None else validate(own["settings"])
        if changes := changed_settings(stored, self.settings, within=("seed", "masking.", "data.batch_size")):
            warn(f"Resuming as another experiment, so the masking starts afresh: {changes}.")
            self._resumed = self._resumed | {"masking": {}}
        if changes := differences(self._resumed["hardware"], self._hardware()):
            warn(
                f"Resuming, but the run is no longer exact: {changes}. "
                "Data and masks stay; rounding and dropout differ."
            )

    def begin(self, denoiser: Denoiser, ema: Denoiser | None, masking: Masking) -> Learner:
        """The module is on its device by now."""
        trainer, settings = self.trainer, self.settings
        if settings.optimizer.name == "muon" and not denoiser.hidden_matrices():
            warn(
                f"The denoiser {type(denoiser).__name__} has no `hidden_matrices` for Muon, so AdamW updates all its "
                "weights. Return them there, or say --optimizer.name adamw."
            )
        self.record["solver_supervised"] = masking.solver_supervised
        self.record["masking_description"] = description_of(type(masking))
        self.learner = Learner(
            denoiser,
            ema,
            masking,
            Coverage(self.sets, self.training_set, self.cluster),
            settings.optimizer,
            max_steps=trainer.max_steps,
            parts=len(self.rows),
            autocast=trainer_rules.autocast_type(trainer),
        )
        self.learner.step += trainer.global_step
        if self._resumed is not None:
            self._restore(self._resumed)
        self._note_masking_rows()

        # A replay reuses the memory of the last one's gradients, so they cannot be accumulated.
        can_replay = self.cluster.device.type == "cuda" and len(self.rows) == 1 and not settings.trainer.replay
        self._cuda_graphs = settings.trainer.compile and can_replay
        if settings.trainer.compile:
            mode = "reduce-overhead" if self._cuda_graphs else None
            self.learner.compute_loss = torch.compile(self.learner.loss_of, mode=mode)
        if settings.trainer.replay:
            batch_size, clip = self.sets.data.batch_size, settings.trainer.gradient_clip_val
            self._replayer = Replayer(self.learner, self.training_set, batch_size, self.rows[0], clip)
        self._validation_interval = trainer.val_check_interval
        for logger in trainer.loggers:
            logger.log_hyperparams(settings.model_dump(mode="json"))
        self._started = time.monotonic()
        return self.learner

    def loss(self, batch: StepBatch) -> Tensor:
        seed_dropout(batch.dropout_seed, self.cluster.device)
        if self._cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        loss, masking = self.learner.loss(batch.part, batch.fresh, batch.noise), self.learner.maskings[batch.part]
        if self._cuda_graphs and (state := masking.state_dict()):  # the next replay overwrites this one's outputs
            masking.load_state_dict({name: value.clone() for name, value in state.items()})
        return loss

    def end_step(self) -> dict[str, float]:
        """The metrics to log, at the Trainer's interval and at the last step. Between those, nothing waits."""
        self.learner.end_step()
        return self._metrics_after(self.trainer.global_step + 1)  # Lightning counts a step once its hook has returned

    def replay_stretch(self) -> dict[str, float]:
        """Trains up to the next step at which anything is due, and returns the same."""
        trainer, settings, first = self.trainer, self.settings.trainer, self.trainer.global_step
        intervals = [trainer.log_every_n_steps, settings.save_interval, settings.snapshot_interval, LONGEST_STRETCH]  # type: ignore[attr-defined]
        intervals += [self._validation_batches(first + 1) if trainer.limit_val_batches else None]
        stop = min(trainer.max_steps, *((first // every + 1) * every for every in intervals if every))
        self._replayer.run(range(first, stop))
        trainer_rules.count_steps(trainer, stop - first)
        return self._metrics_after(stop)

    def _validation_batches(self, step: int) -> int | None:
        """The batches between two validations, around this step; None if the Trainer does not go by a count."""
        interval, settings = self._validation_interval, self.settings.trainer
        if not isinstance(interval, int):
            return None
        is_early = settings.early_validations > 1 and 10 * step <= settings.max_steps
        return (
            max(interval // len(self.rows) // settings.early_validations, 1) * len(self.rows) if is_early else interval
        )

    def _metrics_after(self, step: int) -> dict[str, float]:
        self._note_masking_rows()
        if self.settings.trainer.early_validations > 1 and (batches := self._validation_batches(step)):
            self.trainer.val_check_batch = batches
        interval = self.trainer.log_every_n_steps or self.trainer.max_steps  # type: ignore[attr-defined]
        if step == self.trainer.max_steps:
            self.trainer.should_stop = True  # Lightning then logs and validates, whatever its intervals are
        elif step % interval:
            return {}
        metrics = self.learner.take_metrics()
        with self.cluster.fail_together():
            if not math.isfinite(metrics["train/loss"]):
                raise diverged(step)
        # Lightning would repeat the last coverage of a stratum that these steps did not meet.
        self._logged_names |= dict.fromkeys(metrics, math.nan)
        return self._logged_names | metrics

    def end(self) -> None:
        self._ended = time.monotonic()
        if self.trainer.global_step == self.trainer.max_steps:
            self.trainer.should_stop = False

    def progress(self) -> TrainingProgress:
        """Every process must call this: it gathers their maskings' rows."""
        learner = self.learner
        own = [{name: value.cpu() for name, value in rows.items()} for rows in self._masking_rows]
        parts = [part for process in self.cluster.gather(own) for part in process]
        losses = self.cluster.gather(learner.pending_loss.item())
        return {
            "masking": {name: torch.cat([part[name] for part in parts]) for name in parts[0]},
            "pending_loss": sum(losses) / len(losses),
            "pending_steps": int(learner.pending_steps),
            "hardware": self._hardware(),
            "cost": {
                "passes": int(learner.passes),
                "seconds": self._seconds_before + min(time.monotonic(), self._ended) - self._started,
                "strata": learner.coverage.labels,
                "coverage": learner.coverage.state(),
            },
        }

    def _note_masking_rows(self) -> None:
        """As they are between two steps: a callback may save in the middle of an accumulated one."""
        self._masking_rows = [dict(masking.state_dict()) for masking in self.learner.maskings]

    def _restore(self, progress: TrainingProgress) -> None:
        learner = self.learner
        learner.pending_loss += progress["pending_loss"]
        learner.pending_steps += progress["pending_steps"]
        if cost := progress["cost"]:
            learner.passes += cost["passes"]
            self._seconds_before = cost["seconds"]
            if cost["strata"] == learner.coverage.labels:
                learner.coverage.restore(cost["coverage"])
        for masking, rows in zip(learner.maskings, self.rows, strict=True):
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
