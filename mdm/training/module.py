"""The one LightningModule: a denoiser, trained under a masking scheme."""

import time
from copy import deepcopy
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from mdm.config.settings import Settings
from mdm.data.module import Draw, rows_of
from mdm.denoiser.base import Denoiser, predictor
from mdm.masking.base import Masking, TrainingStep
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise
from mdm.run.checkpoint import FORMAT, Checkpoint, Effort, Record
from mdm.system.cluster import Cluster, uses_bf16
from mdm.training.coverage import Coverage
from mdm.training.optimizer import Optimizer, rate_factor


class DiffusionModule(LightningModule):
    """`step` counts optimiser steps over the whole run; Lightning's own count restarts with each resume."""

    def __init__(
        self, settings: Settings, denoiser: Denoiser, masking: Masking, coverage: Coverage, cluster: Cluster
    ) -> None:
        super().__init__()
        self.settings, self.coverage, self.cluster = settings, coverage, cluster
        self.bf16 = uses_bf16(settings.trainer, cluster.device)
        self.denoiser = denoiser.to(cluster.device)
        # The average is a network of its own, so validation never swaps weights in and out.
        self.ema = deepcopy(denoiser).requires_grad_(False).eval() if settings.optimizer.ema_decay else None
        # Plain attributes, not buffers: DDP would overwrite every process's chains with the first one's.
        self.maskings = [deepcopy(masking) for _ in range(settings.trainer.accumulate_grad_batches)]
        self.optimizer = Optimizer(self.denoiser, settings.optimizer, bf16=self.bf16)
        self.step = 0
        self.best_score: float | None = None
        self.pending_loss = torch.zeros((), device=cluster.device)  # since the last logged row
        self.pending_metrics: dict[str, float] = {}
        self.passes, self.seconds = 0, 0.0
        self._timed_since: float | None = None
        # A replay reuses the memory of the last one's gradients, so they cannot be accumulated.
        replays = settings.trainer.cuda_graphs and cluster.device.type == "cuda" and len(self.maskings) == 1
        self.cuda_graphs = settings.trainer.compile and replays
        mode = "reduce-overhead" if self.cuda_graphs else None
        self.compute_loss = torch.compile(self.loss_of, mode=mode) if settings.trainer.compile else self.loss_of

    def loss_of(self, masking: Masking, fresh: Batch, noise: Noise, progress: Tensor) -> tuple[Tensor, Tensor, int]:
        """The loss, the sums that `Coverage` keeps, and the number of forward passes."""
        forward, passes = predictor(self.denoiser, fresh.window, bf16=self.bf16), 0

        def predict(inputs: Inputs) -> Tensor:
            nonlocal passes
            passes += 1
            return forward(inputs)

        step = TrainingStep(progress, noise, predict)
        state = masking.prepare(fresh, step)
        logits = predict(state.inputs)
        loss = masking.loss(state, logits).mean()
        with torch.no_grad():
            covered = self.coverage.of(state, masking.loss_weights(state.true_log_probs(logits), state.masked))
        masking.observe(state, logits.detach(), step)
        return loss, covered, passes

    def on_train_start(self) -> None:
        self._timed_since = time.monotonic()

    def training_step(self, draw: Draw) -> Tensor:
        _seed_dropout(draw.dropout_seed, self.cluster.device)
        progress = torch.full((), self.step / self.settings.trainer.max_steps, device=self.cluster.device)
        masking = self.maskings[draw.part]
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        loss, covered, passes = self.compute_loss(masking, draw.fresh, draw.noise, progress)
        if self.cuda_graphs and (state := masking.state_dict()):  # the next replay overwrites this one's outputs
            masking.load_state_dict({name: value.clone() for name, value in state.items()})
        self.pending_loss += loss.detach() / len(self.maskings)
        self.coverage.pending += covered
        self.passes += passes if draw.part == 0 else 0
        return loss

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self.optimizer.scale_rates(rate_factor(self.settings.optimizer, self.step, self.settings.trainer.max_steps))
        super().optimizer_step(*args, **kwargs)
        self.step += 1
        if self.ema is not None:
            average = get_ema_multi_avg_fn(self.settings.optimizer.ema_decay)
            average(list(self.ema.parameters()), list(self.denoiser.parameters()), None)
            for copy, buffer in zip(self.ema.buffers(), self.denoiser.buffers(), strict=True):
                copy.copy_(buffer)

    def is_due(self, interval: int) -> bool:
        return self.step % interval == 0 or self.step == self.settings.trainer.max_steps

    def hardware(self) -> dict[str, Any]:
        """A resume is exact only if all of this is as it was."""
        return {
            "device": self.cluster.device.type,
            "processes": self.cluster.size,
            "accumulation": len(self.maskings),
            "bf16": self.bf16,
            "compile": self.settings.trainer.compile,
            "threads": torch.get_num_threads() if self.cluster.device.type == "cpu" else None,
            "torch": str(torch.__version__),
        }

    def to_checkpoint(self, record: Record) -> Checkpoint:
        """Every process must call this: it gathers their maskings' rows."""
        own = [{name: value.cpu() for name, value in masking.state_dict().items()} for masking in self.maskings]
        parts = [part for process in self.cluster.gather(own) for part in process]
        losses = self.cluster.gather(self.pending_loss.item())
        seconds = self.seconds + (0 if self._timed_since is None else time.monotonic() - self._timed_since)
        return Checkpoint(
            format=FORMAT,
            record=record,
            step=self.step,
            weights=self.denoiser.state_dict(),
            ema=None if self.ema is None else self.ema.state_dict(),
            optimizer=self.optimizer.state_dict(),
            masking={name: torch.cat([part[name] for part in parts]) for name in parts[0]},
            best_score=self.best_score,
            pending_loss=sum(losses) / len(losses),
            hardware=self.hardware(),
            effort=Effort(
                passes=self.passes, seconds=seconds, strata=self.coverage.labels, coverage=self.coverage.state()
            ),
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step, self.best_score = checkpoint["step"], checkpoint["best_score"]
        self.pending_loss.fill_(checkpoint["pending_loss"])
        if effort := checkpoint.get("effort"):
            self.passes, self.seconds = effort["passes"], effort["seconds"]
            self.coverage.restore(effort["coverage"])
        self.denoiser.load_state_dict(checkpoint["weights"])
        if self.ema is not None and checkpoint["ema"] is not None:
            self.ema.load_state_dict(checkpoint["ema"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        for masking, rows in zip(self.maskings, rows_of(self.settings, self.cluster), strict=True):
            if state := checkpoint["masking"]:
                masking.load_state_dict({name: value[rows].to(self.cluster.device) for name, value in state.items()})


def _seed_dropout(seed: int, device: torch.device) -> None:
    """Seeds only the generator in use: `torch.manual_seed` visits every back end, at a cost."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.get_device_module(device).manual_seed(seed)
