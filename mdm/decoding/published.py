"""Remedies from the literature that need no new training, and MGDM's decoder. None of them uses a solver."""

from dataclasses import dataclass, replace

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from mdm import (
    Decoder,
    DecodingState,
    Move,
    Network,
    Rewriter,
    Share,
    certainty,
    gumbel,
    log_probs_of,
    rank_among_masked,
)


@dataclass(kw_only=True)
class EntropyBound(Decoder):
    """The entropy-bounded sampler (Ben-Hamu et al.): several positions a pass, while little about them is uncertain.

    It commits the most positions, lowest entropy first, for which Σ Hᵢ − max Hᵢ ≤ γ.

    Options:
        gamma: γ, in nats.
    """

    description = "A decoder that fills several blanks at once, as long as little about them is uncertain."

    reads_only_masked = True

    gamma: NonNegativeFloat = 0.1

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        return certainty(logits)

    def move(self, state: DecodingState, predict: Network) -> Move:
        move = super().move(state, predict)
        assert move.eligible is not None
        entropies = -certainty(move.logits)
        ranks = rank_among_masked(-entropies, move.eligible)
        rising = torch.zeros_like(entropies).scatter(1, ranks, entropies)
        before = (rising.cumsum(dim=-1) - rising).gather(1, ranks)  # the sum up to a position, less its own
        return replace(move, commit=move.commit | (move.eligible & (before <= self.gamma)))


@dataclass(kw_only=True)
class _Scheduled(Rewriter):
    """Takes a fixed number of passes, after the last of which nothing is masked."""

    steps: PositiveInt | None = None

    def pass_budget(self, state: DecodingState) -> Tensor:
        return self._steps(state)[:, 0]

    def finished(self, state: DecodingState) -> Tensor:
        return state.step >= self._steps(state)[:, 0]

    def _steps(self, state: DecodingState) -> Tensor:
        """(batch, 1)"""
        positions = state.maskable.sum(dim=-1, keepdim=True)
        return positions if self.steps is None else self.steps * (positions > 0)

    def _masking_the_worst(self, state: DecodingState, tokens: Tensor, logits: Tensor, scores: Tensor) -> Move:
        """Writes `tokens`, except where the scores are lowest: for the share of the answer that passes are left."""
        steps = self._steps(state)
        count = state.maskable.sum(dim=-1, keepdim=True) * (steps - 1 - state.step) // steps
        return Move(state.maskable, tokens, logits, remask=rank_among_masked(-scores, state.maskable) < count)


@dataclass(kw_only=True)
class ReMDM(_Scheduled):
    """The remasking sampler of Wang et al., in its capped form, where the revealed share α rises evenly from 0 to 1.

    From α to α', a token is masked again with probability σ = min(η, (1 − α') / α), and a mask is filled with
    probability (α' − (1 − σ) α) / (1 − α).

    Options:
        steps: the passes; by default one for each position of the answer.
        eta: η; 0 never masks again. The authors' script has 0.008, with temperature 1 and top_p 0.9.
    """

    description = "A decoder that fills blanks at random, and now and then hides a written token again."

    eta: Share = 0.05

    def move(self, state: DecodingState, predict: Network) -> Move:
        logits = predict(state.inputs)
        now, then = state.step / self._steps(state), (state.step + 1) / self._steps(state)
        sigma = ((1 - then) / now.clamp(min=1e-9)).clamp(max=self.eta)
        filling = ((then - (1 - sigma) * now) / (1 - now)).masked_fill(then == 1, 1)
        draws = state.noise.uniform(f"remdm {state.step}", state.masked.shape[1])
        remask = state.maskable & ~state.masked & (draws < sigma)
        return Move(state.masked & (draws < filling), self._tokens(state, logits), logits, remask=remask)


@dataclass(kw_only=True)
class P2(_Scheduled):
    """Path planning (Peng et al.), with the model as its own planner: written and masked positions compete.

    Every position scores the log-probability of its fresh guess, times η if it is written. The lowest are masked, in a
    share that falls evenly to 0. Above temperature 0, that is taken from the tempered logits with their Gumbel noise.

    Options:
        steps: the passes; by default one for each position of the answer.
        eta: η; 0 never masks again, and higher values do so more readily.
    """

    description = "A decoder that keeps the tokens which the model is surest of, and hides the rest again."

    eta: NonNegativeFloat = 1.0

    def move(self, state: DecodingState, predict: Network) -> Move:
        logits = predict(state.inputs)
        log_probs, guesses = self._perturbed(state, logits).log_softmax(dim=-1).max(dim=-1)
        tokens = guesses.where(state.masked, state.inputs.tokens)
        written = self.eta * log_probs if self.eta else torch.ones_like(log_probs)  # above any log-probability
        return self._masking_the_worst(state, tokens, logits, log_probs.where(state.masked, written))


@dataclass(kw_only=True)
class EasyFirst(_Scheduled):
    """MGDM's decoder (Ye et al.). Each pass overwrites the whole answer, and masks the share t / T again.

    t counts down to 0, and the masked are those with the lowest log p + `randomness` · (t / T) · Gumbel noise.

    Options:
        steps: T.
    """

    description = "A decoder that rewrites the whole answer on every pass, and hides ever fewer of its doubtful tokens."

    steps: PositiveInt | None = 20
    randomness: NonNegativeFloat = 0.5

    def move(self, state: DecodingState, predict: Network) -> Move:
        logits = predict(state.inputs)
        tokens, left = self._tokens(state, logits), 1 - (state.step + 1) / self._steps(state)
        scores = log_probs_of(logits, tokens)
        jitter = self.randomness * left * gumbel(state.noise, f"order {state.step}", scores)
        return self._masking_the_worst(state, tokens, logits, scores + jitter)
