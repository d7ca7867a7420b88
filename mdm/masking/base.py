"""The `Masking` interface.

A step is `prepare`, a forward pass, `loss` and `observe`. Each slice of the global batch (a device,
or a part of an accumulated step) has its own copy of the scheme, so write one as if there were a
single batch. Shapes are (batch, length).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from mdm.denoiser.base import Predict
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise


@dataclass(frozen=True)
class TrainingState:
    """Problems, with the positions that are hidden from the denoiser."""

    batch: Batch
    masked: Tensor

    @property
    def inputs(self) -> Inputs:
        return self.batch.inputs(self.masked)

    def true_log_probs(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(dim=-1).gather(-1, self.batch.tokens[..., None])[..., 0]


@dataclass(frozen=True)
class TrainingStep:
    """What a scheme may use during one step."""

    progress: Tensor  # a scalar on the device: the share of training that is done, from 0 to 1
    noise: Noise  # draw from this, and a run is the same on any number of devices and after a resume
    predict: Predict  # the denoiser in training, for further forward passes


class Masking(ABC):
    """The arguments of the constructor are the scheme's options: `--masking.NAME VALUE`."""

    solver_supervised: ClassVar[bool] = False  # true if it reads the oracle's ranks; results then say so

    @abstractmethod
    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        """The state to train on: usually the fresh problems with some maskable positions hidden."""

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        """(batch,): the loss of each problem."""
        true_log_probs = state.true_log_probs(logits)
        return -(self.loss_weights(true_log_probs, state.masked) * true_log_probs).sum(dim=-1)

    def loss_weights(self, true_log_probs: Tensor, masked: Tensor) -> Tensor:
        """The mean over the masked positions."""
        return masked / masked.sum(dim=-1, keepdim=True).clamp(min=1)

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:  # noqa: B027
        """Sees the step's logits, without their gradient."""

    def state_dict(self) -> dict[str, Tensor]:
        """What must survive a resume. Each tensor has one row a problem of the batch."""
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:  # noqa: B027
        """Takes back what `state_dict` gave."""
