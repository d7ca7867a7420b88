"""Local search on the model's own doubts. It knows nothing of a task's order, and needs no solver.

An early wrong commit is copied along all that depends on it, so the answer is consistent except at one seam.
Masking the seam would only make it again. Overwriting one side of it moves it, and always overwriting the side
that has stood longer keeps it moving one way, until it leaves the answer.
"""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from mdm import DecodingState, Network, Share, rank_among_masked

from .history import History
from .review import Remedy, log_beliefs, review
from .state import Decoded

_QUIET_REVIEWS = 2  # in a row, which end it: one alone misses a seam whose two sides it hides together


@dataclass(kw_only=True)
class Repair(Remedy):
    """Reviews the base's answer again and again, and each time overwrites one token that the model doubts.

    Options:
        groups: the most groups of a review. They are drawn afresh each time, and have at least three positions.
        belief: a token is doubted if it has less than this share of the probability that it and its best
            alternative have together, both in its group and when it alone is hidden.
        rounds: the most reviews. If they run out, the answer with the best review is taken.
    """

    description = "A decoder that writes an answer, and then corrects the tokens that the model doubts, one by one."

    groups: PositiveInt = 8
    belief: Share = 0.5
    rounds: PositiveInt = 64

    def decode(self, state: DecodingState, network: Network, history: History) -> Decoded:
        tokens, out_of_budget = self.draft(state, network, history)
        rows = torch.arange(len(tokens), device=tokens.device)  # the problems that are still under review
        changed_at = torch.zeros_like(tokens, dtype=torch.float32)
        quiet, best, best_score = torch.zeros_like(rows), tokens.clone(), torch.full_like(changed_at[:, 0], -torch.inf)
        for number in range(1, self.rounds + 1):
            answered, own_network = state.showing(tokens).select(rows), network.select(rows)
            logits = review(answered, own_network, self._random_groups(answered, number))
            score = log_beliefs(answered, logits).sum(dim=-1)
            improved = rows[score > best_score[rows]]
            best[improved], best_score[rows] = tokens[improved], score.maximum(best_score[rows])

            position, logits = self._oldest_doubt(answered, own_network, logits, changed_at[rows])
            corrected = _alternatives(answered, logits).argmax(dim=-1).where(position, tokens[rows])
            history.select(rows).add(tokens[rows], corrected, logits)
            tokens[rows], changed_at[rows] = corrected, changed_at[rows].masked_fill(position, number)
            quiet[rows] = (quiet[rows] + 1) * ~position.any(dim=-1)
            settled = quiet[rows] >= _QUIET_REVIEWS
            rows, logits = rows[~settled], logits[~settled]
            if len(rows) == 0:
                return Decoded(tokens, out_of_budget)
        history.select(rows).add(tokens[rows], best[rows], logits)
        tokens[rows], out_of_budget[rows] = best[rows], True
        return Decoded(tokens, out_of_budget)

    def _random_groups(self, state: DecodingState, number: int) -> Tensor:
        """Neighbours in the task need not be neighbours in the sequence, so no fixed groups keep them apart."""
        groups = (state.maskable.sum(dim=-1, keepdim=True) // 3).clamp(1, self.groups)
        shuffled = rank_among_masked(state.noise.uniform(f"groups {number}", state.masked.shape[1]), state.maskable)
        return (shuffled % groups).masked_fill(~state.maskable, -1)

    def _oldest_doubt(
        self, state: DecodingState, network: Network, logits: Tensor, changed_at: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The position to overwrite, if there is one, and the logits with that position's from when it was alone.

        A doubt may arise only because the token was hidden together with what it depends on.
        """
        beliefs, found = self._beliefs(state, logits), torch.zeros_like(state.maskable)
        suspects = state.maskable & (beliefs < self.belief)
        while suspects.any():
            chosen = suspects & (rank_among_masked(-(changed_at + beliefs), suspects) == 0)
            logits = review(state, network, chosen.long() - 1).where(chosen[..., None], logits)
            found |= chosen & (self._beliefs(state, logits) < self.belief)
            suspects &= ~chosen & ~found.any(dim=-1, keepdim=True)
        return found, logits

    def _beliefs(self, state: DecodingState, logits: Tensor) -> Tensor:
        """p / (p + q) for each written token and its best alternative. Of several right tokens, none is doubted."""
        rival = _alternatives(state, logits.log_softmax(dim=-1)).amax(dim=-1)
        return (log_beliefs(state, logits) - rival).sigmoid()


def _alternatives(state: DecodingState, logits: Tensor) -> Tensor:
    """The logits without the written token's."""
    is_written = state.inputs.tokens[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    return logits.masked_fill(is_written, -torch.inf)
