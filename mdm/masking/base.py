"""The `Masking` interface.

A step is `prepare`, `forward_passes`, `loss` and `observe`. Each slice of the global batch (a device,
or a part of an accumulated step) has its own copy of the scheme, so write one as if there were a
single batch. Shapes are (batch, length).
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

from torch import Tensor

from mdm.denoiser.base import Carry
from mdm.denoiser.calling import Predictor
from mdm.denoiser.scores import log_probs_of
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise
from mdm.problem.part import Part
from mdm.problem.task import Task
from mdm.system import AnyDict


@dataclass(frozen=True)
class TrainingState:
    """Problems, with what the denoiser is shown of their answers and where its loss is taken.

    Attributes:
        masked: the positions that show the mask token.
        shown: the tokens that the other maskable positions show; by default the true ones.
        scored: the positions that the loss covers; by default the masked ones.
        rate: (batch,), the probability with which each position was masked, if the scheme drew one.
    """

    batch: Batch
    masked: Tensor
    shown: Tensor | None = field(default=None, kw_only=True)
    scored: Tensor | None = field(default=None, kw_only=True)
    rate: Tensor | None = field(default=None, kw_only=True)

    @property
    def inputs(self) -> Inputs:
        if self.shown is None:
            return self.batch.inputs(self.masked)
        tokens = self.shown.where(self.batch.maskable, self.batch.tokens)
        return replace(self.batch, tokens=tokens).inputs(self.masked)

    @property
    def loss_positions(self) -> Tensor:
        return self.masked if self.scored is None else self.scored

    def masked_share(self) -> Tensor:
        """(batch,): of the answer, in which fillers that are pooled count as one token."""
        weights = self.batch.token_weights()
        return (weights * self.masked).sum(dim=-1) / (weights * self.batch.maskable).sum(dim=-1).clamp(min=1)

    def true_log_probs(self, logits: Tensor) -> Tensor:
        return log_probs_of(logits, self.batch.tokens)


class Practice(Protocol):
    """What a masking that `uses_verifier` can ask for, as `step.practice`."""

    def sample(self, batch: Batch, step: "TrainingStep", decoder: str, count: int = 1) -> Batch:
        """The model's own answers, `count` in a row for each problem. They hold nothing of the reference answer.

        `decoder` is NAME:OPTION=VALUE,... It runs without dropout, and draws from `step.noise`.
        """

    def reward(self, batch: Batch) -> Tensor:
        """(batch,): 1 where the task's verifier accepts the answer that a row holds, and 0 elsewhere."""


@dataclass(frozen=True)
class TrainingStep:
    """What a scheme may use during one step."""

    progress: Tensor  # a scalar on the device: the share of training that is done, from 0 to 1
    noise: Noise  # draw from this, and a run is the same on any number of devices and after a resume
    predict: Predictor  # a forward pass of the denoiser in training: from inputs to logits
    practice: Practice = None  # type: ignore[assignment]
    reference: Predictor = None  # type: ignore[assignment]  # if it `needs_reference`: the weights that training began with
    figures: dict[str, Tensor] = field(default_factory=dict)
    losses: list[Tensor] = field(default_factory=list)

    def log(self, name: str, values: Tensor) -> None:
        """Logs the mean of `values` as train/NAME. Call it in every step."""
        self.figures[name] = values.detach().float().mean()

    def add_loss(self, name: str, values: Tensor) -> None:
        """Adds the mean of `values` (batch,) to the step's loss, and logs it."""
        self.log(name, values)
        self.losses.append(values.mean())

    def advance(self, inputs: Inputs, carry: Carry, *, hint: Tensor | None = None) -> tuple[Tensor, Carry]:
        """A forward pass that starts from the denoiser's `carry`, and also returns the next one."""
        return self.predict.advance(inputs, carry, hint)


class Masking(Part):
    """Chooses the states that a model trains on, and how its errors count. Subclasses implement `prepare`.

    The arguments of the constructor are the scheme's options: `--masking.NAME VALUE`.
    """

    needs_causal: ClassVar[bool] = False  # true if it shows the tokens that it scores
    solver_supervised: ClassVar[bool] = False  # true if it reads the oracle's ranks; results then say so
    uses_verifier = False  # true if it asks `step.practice`; results then say so
    needs_reference: ClassVar[bool] = False  # true if it calls `step.reference`
    shows_candidates: ClassVar[bool] = False  # true if its inputs always hold `candidates`
    has_dropout: ClassVar[bool] = True  # false if the denoiser is to train without it

    def fit_to(self, task: Task) -> None:
        """Sees the task, before training begins."""

    @abstractmethod
    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        """The state to train on: usually the fresh problems with some maskable positions hidden."""

    def forward_passes(self, state: TrainingState, step: TrainingStep) -> Iterator[tuple[TrainingState, Tensor]]:
        """The passes that the loss is averaged over, each as its state and its logits. By default there is one."""
        yield state, step.predict(state.inputs)

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        """(batch,): the loss of each problem."""
        true_log_probs = state.true_log_probs(logits)
        weights = self.loss_weights(true_log_probs, state.loss_positions)
        if state.batch.filler is not None:  # the fillers weigh as one token, so that they do not drown the answer
            shares = state.batch.token_weights() * state.loss_positions
            mean_share = shares.sum(dim=-1, keepdim=True) / state.loss_positions.sum(dim=-1, keepdim=True).clamp(min=1)
            weights = weights * state.batch.token_weights() / mean_share.where(mean_share > 0, 1)
        return -(weights * true_log_probs).sum(dim=-1)

    def loss_weights(self, true_log_probs: Tensor, masked: Tensor) -> Tensor:
        """Each position's weight in the loss: equal shares of 1 for `masked`, the positions that are scored."""
        return masked / masked.sum(dim=-1, keepdim=True).clamp(min=1)

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        """Sees the state and the logits of the step's last pass, without their gradient."""

    def state_dict(self) -> dict[str, Tensor]:
        """What must survive a resume. Each tensor has one row a problem of the batch."""
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Takes back what `state_dict` gave."""


class LastingMasking(Masking):
    """A scheme in which a row of the batch keeps its problem across steps."""

    rows: dict[str, Tensor] = {}  # noqa: RUF012  # the tensors of a `Batch`, and the scheme's own. It is only ever replaced

    def renew(self, over: Tensor | None, fresh: Batch, **starting: Tensor) -> Batch:
        """Rows that are `over` (batch,) take a fresh problem and these `starting` values; with None, all do.

        It returns every row's problem.
        """
        new = fresh.tensors() | starting
        if over is not None:
            new = {
                name: each.where(over.view(-1, *[1] * (each.ndim - 1)), self.rows.get(name, each))
                for name, each in new.items()
            }
        self.rows = self.rows | new
        return self.problems(fresh)

    def problems(self, like: Batch) -> Batch:
        """Those that the rows hold."""
        held: AnyDict = {name: self.rows[name] for name in like.tensors()}
        return replace(like, **held)

    def state_dict(self) -> dict[str, Tensor]:
        return self.rows

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.rows = state
