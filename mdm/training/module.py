"""The `DiffusionModule`: a denoiser, trained under a masking and scored by decoders, for any Lightning Trainer.

    batch ─▶ Masking.prepare ─▶ Denoiser ─▶ Masking.loss ─▶ optimiser, EMA

All that a step reads or changes is a tensor on the device: the step number, the rates, the rows' keys, the
masking's rows and the running sums. So no step waits for the host, and a step can be replayed as a CUDA graph.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from lightning import Callback, LightningModule
from torch import Tensor

from mdm.config import registry
from mdm.config.building import build_part
from mdm.config.resolve import nested, override, validate
from mdm.config.settings import Settings
from mdm.data.held_out import SeenProblems
from mdm.data.held_out_batches import HeldOutBatch
from mdm.data.module import TaskDataModule
from mdm.data.training_set import StepBatch
from mdm.decoding.base import Decoder
from mdm.denoiser.base import Denoiser
from mdm.denoiser.calling import Predictor
from mdm.denoiser.frozen import copy_sharing_frozen
from mdm.masking.base import Masking, TrainingState, TrainingStep
from mdm.problem.batch import Batch
from mdm.problem.layout import Layout
from mdm.problem.task import Task
from mdm.run.checkpoint import load_checkpoint
from mdm.run.experiment import Experiment, check_fit
from mdm.run.loading import continue_from, load_experiment
from mdm.system import AnyDict, AnyMapping, UserError
from mdm.system.cluster import Cluster

from . import trainer_rules
from .fit import FitState
from .optimizer import Optimizer
from .replay import ReplayedStep
from .scoring import Scoring
from .sharding import ShardedDenoiser, ShardedStrategy


def masked_loss(masking: Masking, fresh: Batch, step: TrainingStep) -> tuple[Tensor, TrainingState, Tensor]:
    """The mean loss over the masking's passes, and the state and the logits of the last. `compile` covers this."""
    passes = list(masking.forward_passes(masking.prepare(fresh, step), step))
    loss = torch.stack([masking.loss(state, logits).mean() for state, logits in passes]).mean()
    state, logits = passes[-1]
    masking.observe(state, logits.detach()[..., : fresh.mask_token], step)  # less any logit for the mask itself
    return sum(step.losses, loss), state, logits.detach()


class DiffusionModule(LightningModule):
    """A masked diffusion model. Train it with a `TaskDataModule`; `mdm.build` makes both from a config.

    Args:
        layout: the data module's.
        denoiser: the network, built from `layout.specification`.
        masking: the states that it trains on.
        decoders: objects by label, to validate and test with in place of the config's decoders.
        config: keys of the `optimizer`, `trainer` and `evaluation` sections, dotted or nested. What the
            Trainer sets itself takes precedence.

    Attributes:
        denoiser: the raw weights.
        ema: their moving average, if `optimizer.ema_decay` is set. It is the one that is validated and tested.
        seen: the problems that the weights have been trained on. No score covers them.
    """

    _fit: FitState  # from the start of `Trainer.fit` on

    def __init__(
        self,
        layout: Layout,
        denoiser: Denoiser,
        masking: Masking,
        *,
        decoders: Mapping[str, Decoder] | None = None,
        config: AnyMapping | Experiment | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(config, Experiment):
            keys = nested(config or {})
            for key in keys.keys() - {"optimizer", "trainer", "evaluation", "preset"}:
                raise UserError(
                    f"A module's config takes keys of optimizer, trainer and evaluation, and {key} is not one. "
                    "The parts are passed as objects, and data keys go to the TaskDataModule."
                )
            named = _names_of(layout, task=layout.task, denoiser=denoiser, masking=masking)
            config = Experiment.of(validate(keys | named), layout=layout, denoiser=denoiser)
        config.train_under(masking)
        config.decoders = decoders
        self.experiment, self.layout, self.denoiser, self.masking = config, layout, denoiser, masking
        # The average is a network of its own, so validation never swaps weights in and out.
        self.ema = _frozen_copy(denoiser) if self.settings.optimizer.ema_decay else None
        self.reference = _frozen_copy(denoiser) if masking.needs_reference else None
        self._sharded: dict[Denoiser, ShardedDenoiser] = {}  # a plain dictionary, so that they are no submodules
        self._validating, self._during_step = ExitStack(), ExitStack()
        self.validation_methods = config.methods.of(decoders) if decoders else config.methods.for_validation()
        self.test_methods = config.methods.for_test(decoders)

    @property
    def settings(self) -> Settings:
        return self.experiment.settings

    @property
    def seen(self) -> SeenProblems:
        return self.experiment.seen

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: str | torch.device | None = None,
        *,
        plugins: Iterable[str | Path] = (),
        task: Task | None = None,
        layout: Layout | None = None,
        denoiser: Denoiser | None = None,
        masking: Masking | None = None,
        decoders: Mapping[str, Decoder] | None = None,
        trust_remote_code: bool = False,
        allow_changes: bool = False,
        strict: bool | None = None,
        weights_only: bool | None = None,
    ) -> Self:
        """Builds the parts that the checkpoint names, except those that are passed, and loads their weights.

        No code is run from the file, whatever `weights_only` is.
        """
        with registry.with_users_code(plugins, trust_remote_code, allow_changes):
            experiment = load_experiment(checkpoint_path, weights="raw", task=task, layout=layout, denoiser=denoiser)
        if masking is not None:
            experiment.settings = override(experiment.settings, _names_of(experiment.layout, masking=masking))
        masking = masking or build_part("masking", experiment.settings.masking)
        module = cls(experiment.layout, experiment.denoiser, masking, decoders=decoders, config=experiment)
        state = module.state_dict() | load_checkpoint(Path(checkpoint_path), is_checked=True)["state_dict"]
        module.load_state_dict(state, strict=strict is not False)
        return module.train().to(map_location or "cpu")

    def __getstate__(self) -> AnyDict:
        """A copy takes no part in the training that is going on."""
        return {name: value for name, value in super().__getstate__().items() if name not in ("_fit", "_replayed")}

    # A step

    def training_step(self, batch: StepBatch, batch_idx: int = 0) -> Tensor:
        trainer_rules.seed_dropout(batch.dropout_seed, self.device)
        with trainer_rules.full_precision(self.device):  # only the denoiser runs in the Trainer's lower precision
            if self._sharded:
                return self._sharded[self.denoiser](lambda: self._loss(batch))
            return self._replayed(batch) if self.settings.trainer.replay else self._loss(batch)

    def _loss(self, batch: StepBatch) -> Tensor:
        fit, masking = self._fit, self._fit.maskings[batch.part]
        fresh = batch.fresh if self.settings.trainer.fillers == "pooled" else replace(batch.fresh, filler=None)
        if not masking.has_dropout:
            self.denoiser.eval()
        predict = Predictor(self.denoiser, fresh.window, fit.autocast)
        reference: Any = self.reference and replace(predict, denoiser=self.reference.eval())
        step = TrainingStep(fit.share_done(), batch.noise, predict, fit.practice, reference)
        loss, state, logits = fit.compiled(masked_loss)(masking, fresh, step)
        fit.count(batch.part, loss, state, logits, step)
        if fit.cluster.size > 1 and not self._sharded:  # DDP expects a gradient even for a weight that had no part
            loss = loss + 0 * sum(each.flatten()[0] for each in self.denoiser.parameters() if each.requires_grad)
        return loss

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        if self.settings.trainer.replay:
            optimizer_closure()  # it calls `training_step`, whose graph holds the update too
        else:
            self._fit.set_rates()
            optimizer.step(closure=optimizer_closure)  # `training_step`, the backward pass, clipping and the update
            self._finish_step()
        for name, value in self._fit.metrics_to_log().items():
            self.log(name, value, prog_bar=name == "train/loss" and self.trainer.progress_bar_callback is not None)

    @torch.no_grad()
    def _finish_step(self) -> None:
        if self.ema is not None:
            pairs = zip(self.ema.parameters(), self.denoiser.parameters(), strict=True)
            averages, weights = zip(*(pair for pair in pairs if pair[1].requires_grad), strict=True)
            torch._foreach_lerp_(averages, weights, 1 - self.settings.optimizer.ema_decay)
            for own, buffer in zip(self.ema.buffers(), self.denoiser.buffers(), strict=True):
                own.copy_(buffer)
        self._fit.step += 1

    def _whole_step(self, batch: StepBatch) -> Tensor:
        """What the Trainer does with a batch, as one function for `replay` to capture."""
        self._fit.set_rates()
        self._fit.optimizer.zero_grad()
        loss = self._loss(batch)
        loss.backward()
        self.configure_gradient_clipping(self._fit.optimizer, self.trainer.gradient_clip_val)
        self._fit.optimizer.step()
        self._finish_step()
        return loss.detach()

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self.settings.trainer.replay:
            super().backward(loss, *args, **kwargs)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        limit = self.settings.trainer.gradient_clip_val if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    # Before and after the steps

    def configure_callbacks(self) -> list[Callback]:
        trainer_rules.adapt(self.trainer, self.experiment)  # Lightning's earliest hook, before any `setup`
        return []

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self._fit = FitState(self.trainer, self.experiment, self.masking)
        self._share_seen()

    def configure_model(self) -> None:
        strategy = getattr(self._trainer, "strategy", None)
        if isinstance(strategy, ShardedStrategy) and not self._sharded:
            networks = (each for each in (self.denoiser, self.ema) if each is not None)
            self._sharded = {each: ShardedDenoiser(each, strategy.device_mesh["data_parallel"]) for each in networks}

    def configure_optimizers(self) -> Optimizer:
        self._fit.begin()
        self._replayed = ReplayedStep(self._whole_step, self._fit.optimizer, self.masking)
        return self._fit.optimizer

    def on_train_batch_start(self, batch: StepBatch, batch_idx: int) -> None:
        if self.settings.trainer.precision == "tf32":
            self._during_step.enter_context(trainer_rules.tf32())  # and not in decoding, which is exact

    def on_train_batch_end(self, *_: Any) -> None:
        self._during_step.close()

    def on_train_end(self) -> None:
        self._fit.end()

    def on_save_checkpoint(self, checkpoint: AnyDict) -> None:
        progress = self._fit.progress() if hasattr(self, "_fit") else None
        own = self.experiment.metadata(progress)
        own["record"] = own["record"] | {"steps_before": self.experiment.step - checkpoint["global_step"]}
        checkpoint["mdm"] = {**checkpoint.get("mdm", {}), **own}  # a run folder's callback has added its best score

    def on_load_checkpoint(self, checkpoint: Any) -> None:
        trains = self.trainer.state.fn == "fit"
        with Cluster.of(self.trainer).fail_together():
            changes = continue_from(self.experiment, checkpoint, Path(str(self.trainer.ckpt_path)), trains=trains)
            check_fit(checkpoint["state_dict"], self.state_dict(), self.trainer.ckpt_path)
        self._share_seen()
        if trains:
            self._fit.resume_from(checkpoint, changes)

    def _share_seen(self) -> None:
        if isinstance(data := getattr(self._trainer, "datamodule", None), TaskDataModule):
            data.sets.seen = self.seen

    def as_experiment(self) -> Experiment:
        """For `mdm.load_run`. It has a copy of the weights, so that it and further training leave each other alone."""
        experiment = copy(self.experiment)
        experiment.denoiser = deepcopy(self._evaluated).eval()
        experiment.weights = "raw" if self.ema is None else "ema"
        experiment.checkpoint = experiment.folder = experiment.summary = None
        return experiment

    # Validating, testing and predicting. No masking takes part.

    def on_validation_epoch_start(self) -> None:
        if self._sharded:
            self._validating.enter_context(self._sharded[self._evaluated].gathered())
        self._scoring = Scoring(self._evaluated, self.layout, self.validation_methods, self.settings)

    def validation_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> None:
        self._scoring.decode(batch)
        if not self._loss_batches:
            self._scoring.add_losses(batch, only_natural=True)

    def on_validation_epoch_end(self) -> None:
        for batch in self._loss_batches:
            self._scoring.add_losses(batch, only_natural=False)
        self._validating.close()
        self.log_dict(self._scoring.of_validation(), sync_dist=True)

    def on_test_epoch_start(self) -> None:
        self._scoring = Scoring(self._evaluated, self.layout, self.test_methods, self.settings)

    def test_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> None:
        self._scoring.decode(batch)

    def on_test_epoch_end(self) -> None:
        self.log_dict(self._scoring.of_test(), sync_dist=True)

    def predict_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> list[AnyDict]:
        """The batch's records of predictions.jsonl."""
        by_decoder = Scoring(self._evaluated, self.layout, self.test_methods, self.settings).decode(batch)
        return [record for scores in by_decoder for record in scores.predictions()]

    @property
    def _evaluated(self) -> Denoiser:
        return self.denoiser if self.ema is None else self.ema

    @property
    def _loss_batches(self) -> list[HeldOutBatch]:
        data = getattr(self.trainer, "datamodule", None)
        return data.loss_batches if isinstance(data, TaskDataModule) else []


def _frozen_copy(denoiser: Denoiser) -> Denoiser:
    return copy_sharing_frozen(denoiser).requires_grad_(False)


def _names_of(layout: Layout, **parts: Any) -> AnyDict:
    """The sections of a config that stand for these objects."""
    named = {kind: registry.describe(kind, part) for kind, part in parts.items()}
    return named | {"layout": registry.describe_layout(layout)}
