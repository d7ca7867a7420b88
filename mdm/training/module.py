"""The `DiffusionModule`: a denoiser, trained under a masking and scored by decoders, for any Lightning Trainer."""

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from lightning import Callback, LightningModule
from torch import Tensor

from mdm.config import registry
from mdm.config.building import build_denoiser, build_layout, build_masking
from mdm.config.resolve import resolve_for_objects
from mdm.config.settings import Settings
from mdm.data.held_out_batches import HeldOutBatch
from mdm.data.training_set import StepBatch
from mdm.decoding.base import Decoder
from mdm.denoiser.base import Denoiser
from mdm.evaluation.evaluator import Attempt, Scores, attempt, fully_masked_losses
from mdm.evaluation.methods import Method, methods_from, possible_for, validation_methods_from
from mdm.evaluation.schemas import Prediction
from mdm.masking.base import Masking
from mdm.problem.layout import Layout
from mdm.problem.strata import NATURAL
from mdm.problem.task import Task
from mdm.run.checkpoint import RunMetadata, load_checkpoint
from mdm.run.loading import settings_of
from mdm.system.cluster import Cluster, explaining_failures
from mdm.system.console import warn
from mdm.system.trust import trusting
from mdm.training import checkpointing, trainer_rules
from mdm.training.fit import Fit
from mdm.training.optimizer import Optimizer
from mdm.training.setup import check_masking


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
    """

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
        if not isinstance(config, Settings):
            config = resolve_for_objects(layout, denoiser, masking, config or {})
        self.layout, self.denoiser, self.masking, self._settings = layout, denoiser, masking, config
        # The average is a network of its own, so validation never swaps weights in and out.
        self.ema = deepcopy(denoiser).requires_grad_(False) if config.optimizer.ema_decay else None
        own = [Method(label, decoder, {}) for label, decoder in (decoders or {}).items()]
        self._validation_methods = possible_for(layout.task, own or validation_methods_from(config.evaluation))
        self._test_methods = possible_for(layout.task, own or methods_from(config.evaluation))
        self.automatic_optimization = not config.trainer.replay
        self._record: RunMetadata | None = None
        self._run_id: str | None = None  # a run folder chooses it
        self._fit: Fit | None = None
        self._attempts: dict[str, list[Attempt]] = {}  # of the validation or test in progress, by decoder
        self._losses: list[float] = []
        self._warned_of: set[str] = set()  # the decoders whose budget has run out in a validation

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
        module.on_load_checkpoint(checkpoint)  # type: ignore[arg-type]
        module.load_state_dict(checkpoint["state_dict"], strict=strict is not False)
        return module.to(map_location or "cpu")

    def __getstate__(self) -> dict[str, Any]:
        """A copy takes no part in the training that is going on."""
        return super().__getstate__() | {"_fit": None}

    # Training. `step.py` has the step itself.

    def configure_callbacks(self) -> list[Callback]:
        trainer_rules.adapt(self.trainer, self._settings.trainer)  # Lightning's earliest hook, before any `setup`
        return []

    def setup(self, stage: str) -> None:
        self._fit = Fit(self.trainer, self.layout, self._settings, self._run_id) if stage == "fit" else self._fit

    def configure_optimizers(self) -> Optimizer:
        assert self._fit is not None
        self._record = self._fit.record
        return self._fit.begin(self.denoiser, self.ema, self.masking).optimizer

    def training_step(self, batch: StepBatch, batch_idx: int = 0) -> Tensor | None:
        assert self._fit is not None
        with trainer_rules.full_precision(self.device):  # only the denoiser runs in the Trainer's lower precision
            if self.automatic_optimization:
                return self._fit.loss(batch)
            self._log_training(self._fit.replay_stretch())
            return None

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        limit = self._settings.trainer.gradient_clip_val if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        assert self._fit is not None
        self._fit.learner.begin_step()
        super().optimizer_step(*args, **kwargs)  # the last part's forward and backward pass, clipping, the update
        self._log_training(self._fit.end_step())

    def _log_training(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.log(name, value, prog_bar=name == "train/loss" and self.trainer.progress_bar_callback is not None)

    def on_train_end(self) -> None:
        assert self._fit is not None
        self._fit.end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpointing.add_own_part(checkpoint, self._settings, self.layout, self._record, self._fit)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._record = checkpointing.check_fits(checkpoint, self.layout)
        if self._fit is not None and self.trainer.state.fn == "fit":
            self._fit.resume_from(checkpoint)

    # Validating, testing and predicting. No masking takes part.

    def validation_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> None:
        self._attempt(batch, self._validation_methods)
        with trainer_rules.full_precision(self.device):
            losses = zip(batch.ids, fully_masked_losses(self._evaluated, batch), strict=True)
        self._losses += [loss for index, loss in losses if batch.held_out.labels[index] == NATURAL]

    def on_validation_epoch_end(self) -> None:
        if (probe := getattr(self.trainer.datamodule, "_probe", None)) is not None:  # type: ignore[attr-defined]
            with trainer_rules.full_precision(self.device):
                self._losses = [loss for batch in probe for loss in fully_masked_losses(self._evaluated, batch)]
        losses = [loss for theirs in Cluster.of(self.trainer).gather(self._losses) for loss in theirs]
        self._log_whole("val/loss", fmean(losses) if losses else math.nan)
        for scores in self._scores():
            for row in scores.rows:
                part = NATURAL if row["stratum"] == NATURAL else "hardest"
                self._log_whole(f"val/{part}/{row['decoder']}", row["solved"])

    def test_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> None:
        self._attempt(batch, self._test_methods)

    def on_test_epoch_end(self) -> None:
        for row in (row for scores in self._scores() for row in scores.rows):
            self._log_whole(f"test/{row['stratum']}/{row['decoder']}", row["solved"])

    def predict_step(self, batch: HeldOutBatch, batch_idx: int = 0) -> list[Prediction]:
        """The batch's records of predictions.jsonl."""
        self._forget_attempts()
        self._attempt(batch, self._test_methods)
        by_decoder = (Scores(label, batch.held_out, attempts) for label, attempts in self._attempts.items())
        return [record for scores in by_decoder for record in scores.predictions()]

    def _forget_attempts(self) -> None:
        self._attempts, self._losses = {}, []

    def on_validation_epoch_start(self) -> None:
        self._forget_attempts()

    def on_test_epoch_start(self) -> None:
        self._forget_attempts()

    @property
    def _evaluated(self) -> Denoiser:
        return self.denoiser if self.ema is None else self.ema

    def _attempt(self, batch: HeldOutBatch, methods: Iterable[Method]) -> None:
        trainer_rules.check_same_layout(self.layout, batch.source.layout)
        self._held_out = batch.held_out
        with trainer_rules.full_precision(self.device), explaining_failures("--evaluation.batch_size"):
            for method in methods:
                self._attempts.setdefault(method.label, []).extend(attempt(self._evaluated, batch, method))

    def _scores(self) -> list[Scores]:
        cluster = Cluster.of(self.trainer)
        gathered = [Scores.gathered(label, self._held_out, own, cluster) for label, own in self._attempts.items()]
        for scores in gathered:
            if scores.budget_note and (self.trainer.testing or scores.decoder not in self._warned_of):
                warn(scores.budget_note)
                self._warned_of.add(scores.decoder)
        return gathered

    def _log_whole(self, name: str, value: float) -> None:
        """Every process has the value for all problems, so their maximum is that value."""
        self.log(name, value, batch_size=1, sync_dist=True, reduce_fx="max")
