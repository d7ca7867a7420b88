"""The `DiffusionModule`: a denoiser, trained under a masking and scored by decoders, for any Lightning Trainer.

    batch ─▶ Masking.prepare ─▶ Denoiser ─▶ Masking.loss ─▶ optimiser, EMA

All that a step reads or changes is a tensor on the device: the step number, the rates, the rows' keys, the
masking's rows and the running sums. So no step waits for the host, and a step can be replayed as a CUDA graph.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from lightning import Callback, LightningModule
from torch import Tensor

from mdm.config import registry
from mdm.config.building import build_denoiser, build_layout, build_masking
from mdm.config.resolve import resolve_for_objects
from mdm.config.settings import Settings
from mdm.data.held_out_batches import HeldOutBatch
from mdm.data.module import TaskDataModule
from mdm.data.seen import SeenProblems
from mdm.data.training_set import StepBatch
from mdm.decoding.base import Decoder
from mdm.denoiser.base import Denoiser
from mdm.denoiser.calling import Predictor
from mdm.denoiser.frozen import copy_sharing_frozen
from mdm.evaluation.methods import Methods
from mdm.evaluation.schemas import Prediction
from mdm.masking.base import Masking, TrainingState, TrainingStep
from mdm.masking.deduce import Deduce
from mdm.problem.batch import Batch
from mdm.problem.layout import Layout
from mdm.problem.task import Task
from mdm.run.checkpoint import UNTRAINED, load_checkpoint, metadata_of
from mdm.run.contents import check_vocabularies
from mdm.run.loading import TrainedModel, seen_by_checkpoint, settings_of
from mdm.system.errors import UserError
from mdm.system.trust import trusting
from mdm.training import trainer_rules
from mdm.training.fit import Fit
from mdm.training.optimizer import Optimizer
from mdm.training.replay import ReplayedStep
from mdm.training.scoring import Scoring
from mdm.training.setup import check_masking
from mdm.training.sharding import ShardedDenoiser, ShardedStrategy


def masked_loss(masking: Masking, fresh: Batch, step: TrainingStep) -> tuple[Tensor, TrainingState, Tensor]:
    """The mean loss over the masking's passes, and the state and the logits of the last. `compile` covers this."""
    passes = list(masking.forward_passes(masking.prepare(fresh, step), step))
    loss = torch.stack([masking.loss(state, logits).mean() for state, logits in passes]).mean()
    state, logits = passes[-1]
    masking.observe(state, logits.detach()[..., : fresh.mask_token], step)  # less any logit for the mask itself
    return loss, state, logits.detach()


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

    _fit: Fit  # from the start of `Trainer.fit` on

    def __init__(
        self,
        layout: Layout,
        denoiser: Denoiser,
        masking: Masking,
        *,
        decoders: Mapping[str, Decoder] | None = None,
        config: Mapping[str, Any] | Settings | None = None,
    ) -> None:
        super().__init__()
        check_masking(masking, layout.task, denoiser)
        denoiser.expects_candidates = isinstance(masking, Deduce)
        if not isinstance(config, Settings):
            config = resolve_for_objects(layout, denoiser, masking, config or {})
        self.layout, self.denoiser, self.masking, self.settings = layout, denoiser, masking, config
        # The average is a network of its own, so validation never swaps weights in and out.
        self.ema = copy_sharing_frozen(denoiser).requires_grad_(False) if config.optimizer.ema_decay else None
        self._sharded: dict[Denoiser, ShardedDenoiser] = {}  # a plain dictionary, so that they are no submodules
        self._validating = ExitStack()
        self.seen, self.record, self._step, self._decoders = SeenProblems(), UNTRAINED, 0, decoders
        methods = Methods(layout.task, denoiser, vars(masking), config.evaluation)
        self.validation_methods = methods.of(decoders) if decoders else methods.for_validation()
        self.test_methods = methods.for_test(decoders)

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
        strict: bool | None = None,
        weights_only: bool | None = None,
    ) -> Self:
        """Builds the parts that the checkpoint names, except those that are passed, and loads their weights.

        No code is run from the file, whatever `weights_only` is.
        """
        registry.load_plugins(plugins)
        checkpoint = load_checkpoint(Path(checkpoint_path))
        settings = settings_of(checkpoint, Path(checkpoint_path))
        with trusting(trust_remote_code), torch.random.fork_rng(devices=[]):
            layout = layout or (registry.build_layout(settings.layout, task) if task else build_layout(settings))
            denoiser = build_denoiser(settings, layout) if denoiser is None else denoiser
        module = cls(layout, denoiser, masking or build_masking(settings), decoders=decoders, config=settings)
        module._take_over(checkpoint, Path(checkpoint_path))  # type: ignore[arg-type]
        module.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        return module.to(map_location or "cpu")

    def __getstate__(self) -> dict[str, Any]:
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
        step = TrainingStep(fit.share_done(), batch.noise, Predictor(self.denoiser, fresh.window, fit.autocast))
        loss, state, logits = fit.compiled(masked_loss)(masking, fresh, step)
        fit.count(batch.part, loss, state, logits, passes=step.predict.calls)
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
            for copy, buffer in zip(self.ema.buffers(), self.denoiser.buffers(), strict=True):
                copy.copy_(buffer)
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
        trainer_rules.adapt(self.trainer, self.settings.trainer)  # Lightning's earliest hook, before any `setup`
        return []

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self._fit = Fit(self.trainer, self.layout, self.masking, self.settings, self.record["run_id"])
            self.settings = self._fit.settings
            self._add_seen(self._fit.data.sets.seen_in_training)
        else:
            self._add_seen(SeenProblems())

    def configure_model(self) -> None:
        strategy = getattr(self._trainer, "strategy", None)
        if isinstance(strategy, ShardedStrategy) and not self._sharded:
            networks = (each for each in (self.denoiser, self.ema) if each is not None)
            self._sharded = {each: ShardedDenoiser(each, strategy.device_mesh["data_parallel"]) for each in networks}

    def configure_optimizers(self) -> Optimizer:
        fit = self._fit
        fit.begin(self.denoiser, self.masking)
        self.record, self._replayed = fit.record, ReplayedStep(self._whole_step, fit.optimizer, self.masking)
        return fit.optimizer

    def on_train_batch_start(self, batch: StepBatch, batch_idx: int) -> None:
        if self.settings.trainer.precision == "tf32":
            trainer_rules.allow_tf32(True)

    def on_train_batch_end(self, *_: Any) -> None:
        if self.settings.trainer.precision == "tf32":
            trainer_rules.allow_tf32(False)  # decoding is exact

    def on_train_end(self) -> None:
        self._fit.end()
        self._step = self.global_step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        progress = self._fit.progress() if hasattr(self, "_fit") else None
        own = metadata_of(self.settings, self.layout, self.record, self.seen.state_dict(), progress)
        checkpoint["mdm"] = {**checkpoint.get("mdm", {}), **own}  # a run folder's callback has added its best score

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._take_over(checkpoint, Path(str(self.trainer.ckpt_path)))
        if self.trainer.state.fn == "fit":
            self._fit.resume_from(checkpoint)

    def _take_over(self, checkpoint: dict[str, Any], path: Path) -> None:
        """What a checkpoint says of its weights."""
        if checkpoint["mdm"]["vocabulary"] != list(self.layout.token_ids):
            raise UserError("The checkpoint has another vocabulary than this module's task and layout.")
        self.record, self._step = checkpoint["mdm"]["record"], checkpoint["global_step"]
        check_vocabularies(self.record["contents"], self.settings)
        self._add_seen(seen_by_checkpoint(checkpoint, path))  # type: ignore[arg-type]

    def _add_seen(self, more: SeenProblems) -> None:
        self.seen |= more
        if isinstance(data := getattr(self._trainer, "datamodule", None), TaskDataModule):
            data.sets.seen = self.seen

    def as_trained_model(self) -> TrainedModel:
        """For `mdm.load_run`. It has a copy of the weights, so that it and further training leave each other alone."""
        weights: Any = "raw" if self.ema is None else "ema"
        denoiser, step = deepcopy(self._evaluated).eval(), max(self._step, self.global_step)
        options: dict[str, Any] = {"progress": None, "masking_options": vars(self.masking), "decoders": self._decoders}
        return TrainedModel(self.settings, self.layout, denoiser, weights, step, self.record, self.seen, **options)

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

    def predict_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> list[Prediction]:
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
