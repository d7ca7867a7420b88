"""The one LightningModule: a denoiser, trained under a masking scheme."""

from copy import deepcopy
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from mdm.batch import Batch
from mdm.cluster import Cluster, uses_bf16
from mdm.data.module import Draw, rows_of
from mdm.denoiser.base import Denoiser, predictor
from mdm.masking.base import Masking, TrainingStep
from mdm.noise import Noise
from mdm.run.checkpoint import FORMAT, Checkpoint, Record
from mdm.settings import Settings
from mdm.training.optimizer import Optimizer, rate_factor


class DiffusionModule(LightningModule):
    """`step` counts optimiser steps over the whole run; Lightning's own count restarts with each resume."""

    def __init__(self, settings: Settings, denoiser: Denoiser, masking: Masking, cluster: Cluster) -> None:
        super().__init__()
        self.settings, self.cluster = settings, cluster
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
        self.compute_loss = torch.compile(self.loss_of) if settings.trainer.compile else self.loss_of

    def loss_of(self, masking: Masking, fresh: Batch, noise: Noise, progress: Tensor) -> Tensor:
        step = TrainingStep(progress, noise, predictor(self.denoiser, fresh.window, bf16=self.bf16))
        state = masking.prepare(fresh, step)
        logits = step.predict(state.inputs)
        loss = masking.loss(state, logits).mean()
        masking.observe(state, logits.detach(), step)
        return loss

    def training_step(self, draw: Draw) -> Tensor:
        _seed_dropout(draw.dropout_seed, self.cluster.device)
        progress = torch.full((), self.step / self.settings.trainer.max_steps, device=self.cluster.device)
        loss = self.compute_loss(self.maskings[draw.part], draw.fresh, draw.noise, progress)
        self.pending_loss += loss.detach() / len(self.maskings)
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
        )

    def restore(self, checkpoint: Checkpoint) -> None:
        self.step, self.best_score = checkpoint["step"], checkpoint["best_score"]
        self.pending_loss.fill_(checkpoint["pending_loss"])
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
