"""Decoding that writes a whole answer on every pass, until the model stops changing its mind. It needs no solver."""

from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from mdm import DecodingState, Move, Network, Rewriter, Share, log_probs_of
from mdm.denoiser.base import start_afresh
from mdm.denoiser.scores import doubtful_samples
from mdm.system import AnyMapping, UnfitDecoder


@dataclass(kw_only=True)
class Revise(Rewriter):
    """Overwrites the answer with each pass's guess. It stops once the guess stands still and the model believes it.

    Options:
        feedback: what a pass is shown, as in the masking `rollout`: the last pass's `samples`; `hints`, which here
            are fresh noise and nothing else; or `none`. By default it is that of the model's training.
        noise: the deviation of those hints; by default that of training too.
        patience, belief: it stops when no token has changed for `patience` passes, and each has this probability.
        restart: every so many passes, forget the carry and the samples and begin again.
        budget: the most passes.
        fallback: the answer if they run out: the `surest` guess, whose least likely token was likeliest, or the `last`.
    """

    description = "A decoder that rewrites the whole answer on every pass, until the model stops changing its mind."

    feedback: Literal["samples", "hints", "none"] | None = None
    noise: NonNegativeFloat | None = None
    patience: PositiveInt = 3
    belief: Share = 0.9
    restart: PositiveInt | None = None
    budget: PositiveInt = 64
    fallback: Literal["surest", "last"] = "surest"

    def fitted_to(self, masking: AnyMapping) -> Self:
        if not (self.feedback or "feedback" in masking):
            raise UnfitDecoder(
                "The decoder revise is for a model that was trained to revise, under the masking rollout. "
                "For this one use repair, or insist with revise:feedback=samples."
            )
        fitted = copy(self)
        fitted.feedback = self.feedback or masking["feedback"]
        fitted.noise = masking.get("noise", 0.5) if self.noise is None else self.noise
        return fitted

    def pass_budget(self, state: DecodingState) -> int:
        return self.budget

    def move(self, state: DecodingState, predict: Network) -> Move:
        memory, written, rows = state.memory, state.inputs.tokens, len(state.masked)
        hidden = written.masked_fill(state.maskable, state.mask_token)
        shown, carry = memory.get("shown", hidden), memory.get("carry")
        if self.restart and state.step % self.restart == 0:
            shown, carry = hidden, start_afresh(carry, written.new_ones(rows, dtype=torch.bool))
        logits, carry = predict.advance(state.inputs._replace(tokens=shown), carry, hint=self._hint(state))
        if self.feedback == "samples":
            shown = doubtful_samples(logits, state.noise, f"pass {state.step}", state.mask_token)
            shown = shown.where(state.maskable, written)

        guess = self._tokens(state, logits).where(state.maskable, written)
        weakest = log_probs_of(logits, guess).masked_fill(~state.maskable, 0).amin(dim=-1).exp()  # (batch,)
        still_for = (memory.get("still_for", 0) + 1) * (guess == written).all(dim=-1)
        done = (still_for >= self.patience) & (weakest >= self.belief)
        improved = weakest >= memory.get("best_weakest", 0)
        best = {
            "best": guess.where(improved[:, None], memory.get("best", guess)),
            "best_weakest": weakest.where(improved, memory.get("best_weakest", weakest)),
        }
        if state.step == self.budget - 1 and self.fallback == "surest":
            guess = guess.where(done[:, None], best["best"])
        memory = {"shown": shown, "carry": carry, "still_for": still_for, "done": done, **best}
        return Move(state.maskable, guess, logits, memory=memory)

    def finished(self, state: DecodingState) -> Tensor:
        return state.memory["done"] if state.memory else super().finished(state)

    def _hint(self, state: DecodingState) -> Tensor | None:
        if self.feedback != "hints" or self.noise is None:
            return None
        draws = state.noise.normal(f"hint {state.step}", state.masked.shape[1] * state.mask_token)
        return self.noise * draws.view(*state.masked.shape, -1) * state.maskable[..., None]
