"""Training for a search: the model strikes out candidates, guesses, and learns to notice a dead end."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mdm.denoiser.deduction import among, candidates_of, dead_end, guessed, showing, struck
from mdm.masking.base import Masking, TrainingState, TrainingStep
from mdm.problem.batch import Batch, Inputs

_SURELY_DEAD = 3.0  # the logit at which a row gives a dead end up


@dataclass(frozen=True)
class _Narrowed(TrainingState):
    alive: Tensor  # (batch, length, vocabulary)
    is_dead: Tensor  # (batch,): the answer is no longer among the candidates

    @property
    def inputs(self) -> Inputs:
        return showing(self.batch.inputs(self.masked), self.alive)


@dataclass(kw_only=True)
class Deduce(Masking):
    """Each row keeps a problem and the tokens still possible, which the model's own passes strike out and guess among.

    loss = Σ ℓᵢ / N over the open positions, unless the answer has been struck out, + λ × the loss of saying whether
    it has. N is the answer's length, and ℓᵢ is taken among the candidates. From a dead end that the model has
    noticed, a row goes back to its last sound state, with one true token more. The decoder `deduce` runs such a model.

    Options:
        strike: a candidate goes if its probability is below this share of the likeliest one's.
        dead_weight: λ.
        leave: the chance in each step that a row takes a fresh problem before its own is solved.
    """

    description = "Training lets the model strike out tokens and guess, and teaches it to notice a dead end."

    strike: Annotated[float, Field(gt=0, le=1)] = 0.02
    dead_weight: NonNegativeFloat = 0.2
    leave: Annotated[float, Field(ge=0, le=1)] = 0.02

    def __post_init__(self) -> None:
        self.rows: dict[str, Tensor] = {}  # a batch's tensors, and each row's `alive`, `last_sound` and `solved`

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        everything = candidates_of(fresh.inputs(fresh.maskable).tokens, fresh.mask_token)
        starting = fresh.tensors() | {"alive": everything, "last_sound": everything}
        held = self.rows or starting
        over = (step.noise.uniform("leave")[:, 0] < self.leave) | held.get("solved", True)
        rows: dict[str, Any] = {
            name: new.where(over.view(-1, *[1] * (new.ndim - 1)), held[name]) for name, new in starting.items()
        }
        batch, alive = replace(fresh, **{name: rows[name] for name in fresh.tensors()}), rows["alive"]
        self.rows, is_open, is_dead = rows, alive.sum(dim=-1) > 1, ~_holds_answer(alive, batch)
        return _Narrowed(batch, is_open, alive, is_dead, scored=is_open & ~is_dead[:, None])

    def forward_passes(self, state: TrainingState, step: TrainingStep) -> Iterator[tuple[TrainingState, Tensor]]:
        """A denoiser with loops is scored on the `drafts` that it leaves in its carry too."""
        assert isinstance(state, _Narrowed)
        logits, carry = step.advance(state.inputs, None)
        drafts = carry.get("drafts", ()) if isinstance(carry, dict) else ()
        for each in (*drafts, logits):
            yield state, among(state.alive, each)

    def loss(self, state: TrainingState, logits: Tensor) -> Tensor:
        assert isinstance(state, _Narrowed)
        maskable = state.batch.maskable
        wrong_token = -(state.true_log_probs(logits) * state.loss_positions).sum(dim=-1)
        noticing = binary_cross_entropy_with_logits(dead_end(logits, maskable), state.is_dead.float(), reduction="none")
        return wrong_token / maskable.sum(dim=-1).clamp(min=1) + self.dead_weight * noticing

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        assert isinstance(state, _Narrowed)
        batch, is_full, left = state.batch, ~state.masked.any(dim=-1), state.alive & struck(logits, self.strike)
        last_sound = left.where(_holds_answer(left, batch)[:, None, None], self.rows["last_sound"])
        gives_up = state.is_dead & (is_full | (dead_end(logits, batch.maskable) > _SURELY_DEAD))
        truth = candidates_of(batch.tokens, batch.mask_token).float()
        helped = guessed(last_sound, truth, step.noise, temperature=0)
        alive = helped.where(gives_up[:, None, None], guessed(left, logits, step.noise))
        self.rows = self.rows | {"alive": alive, "last_sound": last_sound, "solved": is_full & ~state.is_dead}

    def state_dict(self) -> dict[str, Tensor]:
        return self.rows

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.rows = state


def _holds_answer(alive: Tensor, batch: Batch) -> Tensor:
    return alive.gather(-1, batch.tokens[..., None])[..., 0].all(dim=-1)
