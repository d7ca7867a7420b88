"""One step of training, with no Lightning in it.

    batch ─▶ Masking.prepare ─▶ Denoiser ─▶ Masking.loss ─▶ optimiser, EMA

All that a step reads or changes is a tensor on the device: the step number, the rates, the rows' keys,
the masking's rows and the running sums. So no step waits for the host, and a recorded step can be replayed.
"""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor

from mdm.config.settings import OptimizerSettings
from mdm.data.training_set import TrainingSet
from mdm.denoiser.base import Carry, Denoiser
from mdm.denoiser.calling import Predictor
from mdm.masking.base import Masking, TrainingStep
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise
from mdm.training.coverage import Coverage
from mdm.training.optimizer import Optimizer, rate_factor


class Learner:
    """The state of training, and the pieces of a step.

    `whole_step` calls the pieces in their order. A Trainer calls the same ones, and puts its own
    backward pass and accumulation between them.
    """

    def __init__(
        self,
        denoiser: Denoiser,
        ema: Denoiser | None,
        masking: Masking,
        coverage: Coverage,
        settings: OptimizerSettings,
        *,
        max_steps: int,
        parts: int = 1,
        autocast: torch.dtype | None = None,
    ) -> None:
        self.denoiser, self.ema, self.coverage, self.settings = denoiser, ema, coverage, settings
        self.max_steps, self.autocast = max_steps, autocast
        # Plain attributes, not buffers: DDP would overwrite every process's rows with the first one's.
        self.maskings = [masking, *(deepcopy(masking) for _ in range(parts - 1))]
        self.optimizer = Optimizer(denoiser, settings, bf16=autocast == torch.bfloat16)
        self.compute_loss = self.loss_of  # or its compiled form

        device = coverage.cluster.device
        self.step = torch.zeros((), dtype=torch.long, device=device)
        self.passes = torch.zeros_like(self.step)
        self.pending_loss = torch.zeros((), device=device)  # summed since the last logged step
        self.pending_steps = torch.zeros_like(self.step)
        self._rate_type = torch.float64 if device.type == "cpu" else torch.float32  # a GPU's AdamW takes no other

    def whole_step(self, training_set: TrainingSet, keys: Tensor, gradient_clip: float) -> Tensor:
        """From the keys of a batch's rows to updated weights, in place. Returns the loss."""
        (masking,), noise = self.maskings, Noise(keys)
        rows_before = dict(masking.state_dict())
        self.begin_step()
        self.optimizer.zero_grad()
        loss = self.loss(0, training_set.draw(noise), noise)
        loss.backward()
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self.coverage.cluster.average([weight.grad for weight in weights if weight.grad is not None])
        if gradient_clip:
            torch.nn.utils.clip_grad_norm_(weights, gradient_clip)
        self.optimizer.step()
        self.end_step()
        if rows_before:  # a replay reads the masking's rows where this step found them
            rows = {name: value.clone() for name, value in masking.state_dict().items()}
            masking.load_state_dict({name: rows_before[name].copy_(value) for name, value in rows.items()})
        return loss.detach()

    def begin_step(self) -> None:
        self.optimizer.scale_rates(rate_factor(self.settings, self.step.to(self._rate_type), self.max_steps))

    def loss(self, part: int, fresh: Batch, noise: Noise) -> Tensor:
        """The loss of one accumulated part, which also goes into the running sums."""
        progress = (self.step.to(self._rate_type) / self.max_steps).float()
        loss, covered, passes = self.compute_loss(self.maskings[part], fresh, noise, progress)
        self.pending_loss += loss.detach() / len(self.maskings)
        self.coverage.pending += covered
        self.passes += passes if part == 0 else 0
        return loss

    def loss_of(self, masking: Masking, fresh: Batch, noise: Noise, progress: Tensor) -> tuple[Tensor, Tensor, int]:
        """The loss, the sums that `Coverage` keeps, and the number of forward passes."""
        predictor, passes = Predictor(self.denoiser, fresh.window, self.autocast), 0

        def predict(inputs: Inputs) -> Tensor:
            nonlocal passes
            passes += 1
            return predictor(inputs)

        def advance(inputs: Inputs, carry: Carry, hint: Tensor | None) -> tuple[Tensor, Carry]:
            nonlocal passes
            passes += 1
            return predictor.advance(inputs, carry, hint)

        step = TrainingStep(progress, noise, predict, carrying=advance)
        scored = list(masking.forward_passes(masking.prepare(fresh, step), step))
        loss = _mean([masking.loss(state, logits).mean() for state, logits in scored])
        state, logits = scored[-1]
        with torch.no_grad():
            covered = self.coverage.of(state, masking.loss_weights(state.true_log_probs(logits), state.loss_positions))
        masking.observe(state, logits.detach()[..., : fresh.mask_token], step)  # less any logit for the mask itself
        return loss, covered, passes

    @torch.no_grad()
    def end_step(self) -> None:
        """After the optimiser: moves the average of the weights, and counts the step."""
        if self.ema is not None:
            averages: list[Tensor] = list(self.ema.parameters())
            torch._foreach_lerp_(averages, list(self.denoiser.parameters()), 1 - self.settings.ema_decay)
            for copy, buffer in zip(self.ema.buffers(), self.denoiser.buffers(), strict=True):
                copy.copy_(buffer)
        self.step += 1
        self.pending_steps += 1

    def take_metrics(self) -> dict[str, float]:
        """The means since the last call, over all processes, each of which must call this. It waits for the device."""
        cluster = self.coverage.cluster
        loss = cluster.total(self.pending_loss).item() / cluster.size / self.pending_steps.item()
        self.pending_loss.zero_()
        self.pending_steps.zero_()
        coverage = {f"coverage/{label}": share for label, share in self.coverage.flush().items()}
        return {"train/loss": loss, "train/lr": float(self.optimizer.param_groups[0]["lr"]), **coverage}


def _mean(losses: Sequence[Tensor]) -> Tensor:
    return losses[0] if len(losses) == 1 else torch.stack(list(losses)).mean()
