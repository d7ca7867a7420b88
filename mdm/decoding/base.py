"""The `Decoder` interface: from a half-written answer, what to write next."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from mdm.decoding.network import Network
from mdm.denoiser.carry import select_rows
from mdm.denoiser.scores import gumbel, rank_among_masked
from mdm.problem.batch import Inputs
from mdm.problem.noise import Noise
from mdm.system.errors import UserError

DEFAULT_CALLS_PER_POSITION = 8  # stops a decoder that never finishes; what is still masked then is wrong


@dataclass(frozen=True)
class DecodingState:
    """The unfinished problems of a batch. Shapes are (batch, length). The true answer is not here."""

    inputs: Inputs
    masked: Tensor
    maskable: Tensor
    ranks: Tensor | None  # the oracle's order, for a decoder that `needs_ranks`
    noise: Noise  # seeded by the problem
    step: int  # the moves made so far
    mask_token: int
    memory: Mapping[str, Any] = field(default_factory=dict)  # what the last move left

    def select(self, rows: Tensor) -> "DecodingState":
        """The state of some of the problems."""
        tensors = {name: getattr(self, name) for name in ("inputs", "masked", "maskable", "ranks")}
        selected = select_rows(tensors | {"memory": dict(self.memory)}, rows)
        return replace(self, **selected, noise=Noise(self.noise.keys[rows]))


@dataclass(frozen=True)
class Move:
    """Write `tokens` where `commit` is true, and mask again where `remask` is."""

    commit: Tensor
    tokens: Tensor
    logits: Tensor  # (batch, length, vocabulary): what the tokens were chosen from
    remask: Tensor | None = None
    memory: Mapping[str, Any] = field(default_factory=dict)  # for the next state: tensors, one row a problem


@dataclass(kw_only=True)
class Decoder(ABC):
    """Chooses which masked positions to fill after each forward pass. Subclasses implement `priority`.

    Override `move` and `finished` as well to take tokens back, overwrite them, or try several candidates.

    Options:
        per_pass: the positions committed after each forward pass.
        threshold: also commit every position whose top-1 probability is above this.
        temperature: sample tokens at this temperature; 0 takes the most likely.
    """

    description: ClassVar[str | None] = None  # a sentence for reports; by default the docstring's first paragraph
    needs_ranks: ClassVar[bool] = False  # if true, the state holds the oracle's order
    uses_solver: ClassVar[bool] = False  # true if it calls a task's solver or verifier; results then say so
    reads_only_masked: ClassVar[bool] = False  # if true, the logits of revealed positions are not computed

    per_pass: PositiveInt = 1
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    temperature: NonNegativeFloat = 0.0

    @abstractmethod
    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        """(batch, length), finite: the masked position with the highest is committed first."""

    def ready(self, state: DecodingState) -> Tensor:
        """The positions that may be committed early for being above the threshold."""
        return state.masked

    def move(self, state: DecodingState, predict: Network) -> Move:
        logits = predict(state.inputs)
        commit = state.masked & (rank_among_masked(self.priority(state, logits), state.masked) < self.per_pass)
        if self.threshold is not None:
            commit |= self.ready(state) & (logits.softmax(dim=-1).amax(dim=-1) > self.threshold)
        return Move(commit, self._tokens(state, logits), logits)

    def finished(self, state: DecodingState) -> Tensor:
        """(batch,): the problems that need no further move."""
        return ~state.masked.any(dim=-1)

    def pass_budget(self, state: DecodingState) -> Tensor | int | None:
        """The passes after which a problem gets no further move, from the first state: one number, or (batch,).

        None allows `DEFAULT_CALLS_PER_POSITION` calls of the network, of any size, for each answer position.
        """
        return None

    def _tokens(self, state: DecodingState, logits: Tensor) -> Tensor:
        if self.temperature == 0:
            return logits.argmax(dim=-1)
        # Only the top logit stays finite at a tiny temperature, where dividing the logits themselves would tie them.
        gaps = logits - logits.amax(dim=-1, keepdim=True)
        tempered = gaps / min(max(self.temperature, 1e-30), 1e30)
        return (tempered + gumbel(state.noise, f"tokens {state.step}", logits)).argmax(dim=-1)


@dataclass(kw_only=True)
class Rewriter(Decoder):
    """A decoder whose `move` has no order of commits, so that `per_pass` and `threshold` mean nothing to it."""

    def __post_init__(self) -> None:
        if self.per_pass != 1 or self.threshold is not None:
            raise UserError(f"{type(self).__name__} has no order of commits, so it takes no per_pass or threshold.")

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        raise NotImplementedError
