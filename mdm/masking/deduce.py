"""Training for a search: the model strikes out candidates, guesses, and learns to notice a dead end."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mdm import Batch, Inputs, LastingMasking, Share, Task, TrainingState, TrainingStep
from mdm.denoiser.deduction import among, candidates_of, dead_end, guessed, showing, struck

_SURELY_DEAD = 3.0  # the logit at which a row gives a dead end up


@dataclass(frozen=True)
class _Narrowed(TrainingState):
    alive: Tensor  # (batch, length, vocabulary)
    is_sound: Tensor  # (batch,): a right answer is known to be among the candidates
    is_dead: Tensor  # (batch,): none is taken to be

    @property
    def inputs(self) -> Inputs:
        return showing(self.batch.inputs(self.masked), self.alive)


@dataclass(kw_only=True)
class Deduce(LastingMasking):
    """Each row keeps a problem and the tokens still possible, which the model's own passes strike out and guess among.

    loss = Σ ℓᵢ / N over the open positions, unless the answer has been struck out, + λ × the loss of saying whether
    it has. N is the answer's length, and ℓᵢ is taken among the candidates. From a dead end that the model has
    noticed, a row goes back to its last sound state, with one true token more. The decoder `deduce` runs such a model.

    If a problem may have several answers, the verifier judges each full state. Once it has accepted another answer
    than the reference in some row, that row no longer takes a partial state for dead because it has lost the reference.

    Options:
        strike: a candidate goes if its probability is below this share of the likeliest one's.
        dead_weight: λ.
        leave: the chance in each step that a row takes a fresh problem before its own is solved.
    """

    description = "Training lets the model strike out tokens and guess, and teaches it to notice a dead end."

    strike: Annotated[float, Field(gt=0, le=1)] = 0.02
    dead_weight: NonNegativeFloat = 0.2
    leave: Share = 0.02

    shows_candidates = True

    def fit_to(self, task: Task) -> None:
        self.uses_verifier = task.has_several_answers

    def prepare(self, fresh: Batch, step: TrainingStep) -> TrainingState:
        """Beside its problem, a row keeps the tokens still `alive`, its `last_sound` state, and if it is `solved`."""
        everything = candidates_of(fresh.inputs(fresh.maskable).tokens, fresh.mask_token)
        over = (step.noise.uniform("leave")[:, 0] < self.leave) | self.rows.get("solved", True)
        batch = self.renew(over, fresh, alive=everything, last_sound=everything)
        alive = self.rows["alive"]
        is_open = alive.sum(dim=-1) > 1
        is_sound = _holds_answer(alive, batch)
        is_dead = ~is_sound
        if self.uses_verifier:
            is_full = ~is_open.any(dim=-1)
            is_right = is_full & step.practice.reward(replace(batch, tokens=alive.byte().argmax(dim=-1))).bool()
            ambiguous = self.rows.get("ambiguous", False) | (is_right & ~is_sound)
            self.rows = self.rows | {"ambiguous": ambiguous}
            is_sound = is_sound | is_right
            is_dead = ~is_sound & (is_full | ~ambiguous)
        return _Narrowed(batch, is_open, alive, is_sound, is_dead, scored=is_open & is_sound[:, None])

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
        return wrong_token / maskable.sum(dim=-1).clamp(min=1) + self.dead_weight * noticing * (
            state.is_sound | state.is_dead
        )

    def observe(self, state: TrainingState, logits: Tensor, step: TrainingStep) -> None:
        assert isinstance(state, _Narrowed)
        batch, is_full = state.batch, ~state.masked.any(dim=-1)
        left = state.alive & struck(logits, self.strike)
        last_sound = left.where(_holds_answer(left, batch)[:, None, None], self.rows["last_sound"])
        gives_up = state.is_dead & (is_full | (dead_end(logits, batch.maskable) > _SURELY_DEAD))
        truth = candidates_of(batch.tokens, batch.mask_token).float()
        helped = guessed(last_sound, truth, step.noise, temperature=0)
        alive = helped.where(gives_up[:, None, None], guessed(left, logits, step.noise))
        self.rows = self.rows | {"alive": alive, "last_sound": last_sound, "solved": is_full & ~state.is_dead}


def _holds_answer(alive: Tensor, batch: Batch) -> Tensor:
    return alive.gather(-1, batch.tokens[..., None])[..., 0].all(dim=-1)
