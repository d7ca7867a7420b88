"""AdamW, with Muon for the hidden matrices on request, and the learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mdm.config.settings import OptimizerSettings
from mdm.denoiser.base import Denoiser
from mdm.system import AnyDict

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the quintic of the original Muon, applied five times
_MUON_MOMENTUM = 0.95


class Optimizer(torch.optim.AdamW):
    """AdamW that leaves the groups marked `muon` to Muon.

    One optimiser keeps Lightning's automatic optimisation, with its clipping and accumulation.
    `torch.optim.Muon` is not used because it always multiplies in bf16, which many CPUs emulate
    twenty times slower, and takes one matrix at a time.
    """

    def __init__(self, denoiser: Denoiser, settings: OptimizerSettings, *, bf16: bool) -> None:
        matrices = denoiser.hidden_matrices() if settings.name == "muon" else []
        taken = set(matrices)
        rest = [p for p in denoiser.parameters() if p.requires_grad and p not in taken]
        groups: list[AnyDict] = [
            {"params": [p for p in rest if p.ndim >= 2], "peak_lr": settings.lr},
            {
                "params": [p for p in rest if p.ndim < 2],
                "peak_lr": settings.lr,
                "weight_decay": settings.weight_decay * settings.decay_all,
            },
            {"params": matrices, "peak_lr": settings.muon_lr, "muon": True},
        ]
        super().__init__(groups, settings.lr, settings.betas, weight_decay=settings.weight_decay, fused=True)
        self.muon_dtype = torch.bfloat16 if bf16 else torch.float32
        self._step_supports_amp_scaling = False  # Muon and clipping need gradients that are already unscaled

    def load_state_dict(self, state_dict: AnyDict) -> None:
        """Only the moments are taken. The rates are the settings', which a resume may have been allowed to change."""
        groups = self.state_dict()["param_groups"]
        fits = [group["params"] for group in groups] == [group["params"] for group in state_dict["param_groups"]]
        super().load_state_dict({"state": state_dict["state"] if fits else {}, "param_groups": groups})

    def scale_rates(self, factor: Tensor) -> None:
        for group in self.param_groups:
            group["lr"] = group["peak_lr"] * factor

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("muon"):
                self._muon_step(group)
        super().step()
        return loss

    @torch.no_grad()
    def _muon_step(self, group: AnyDict) -> None:
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:  # AdamW expects a `step` in every state that it loads
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
            state["momentum"].lerp_(weight.grad, 1 - _MUON_MOMENTUM)
            by_shape[weight.shape].append((weight, weight.grad.lerp(state["momentum"], _MUON_MOMENTUM)))
            weight.grad = None  # so that AdamW passes over it
        for (rows, columns), pairs in by_shape.items():
            updates = orthogonalise(torch.stack([update for _, update in pairs]).to(self.muon_dtype))
            rate = torch.as_tensor(group["lr"] * math.sqrt(max(1, rows / columns)))
            for (weight, _), update in zip(pairs, updates, strict=True):
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.addcmul_(rate, update, value=-1)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves the singular values of each matrix in (count, rows, columns) close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices


def rate_factor(settings: OptimizerSettings, step: Tensor, max_steps: Tensor | int) -> Tensor:
    """The learning rate of a step, counted from 0, as a share of the peak."""
    if settings.schedule == "cosine":
        done = (step - settings.warmup_steps) / torch.as_tensor(max_steps - settings.warmup_steps).clamp(min=1)
        height = (1 + torch.cos(math.pi * done)) / 2
    elif settings.schedule == "linear":
        height = (2 * (1 - step / max_steps)).clamp(max=1)
    else:
        height = torch.ones_like(step)
    floor = settings.final_lr / settings.lr
    warming_up = (step + 1) / max(settings.warmup_steps, 1)
    return torch.where(step < settings.warmup_steps, warming_up, floor + (1 - floor) * height)
