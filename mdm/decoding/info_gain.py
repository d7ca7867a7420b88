"""The Info-Gain sampler (Yang et al., arXiv 2602.18176). Of a few possible commits a, it takes the one with the lowest

cost(a) = the entropy of a's position now + the mean entropy of the positions that are still masked after a
"""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat

from mdm import DecodingState, Move, Network, Rewriter, certainty, gumbel, log_probs_of
from mdm.denoiser.scores import rounded_probability


@dataclass(kw_only=True)
class InfoGain(Rewriter):
    """Tries each candidate in a pass of its own, and goes on from the logits of the one that it takes.

    Options:
        candidates: the surest position, and others that are drawn in proportion to exp(probability / `spread`).
        bypass: if every masked position has this probability, all are filled at once.
    """

    description = (
        "A decoder that tries a few blanks, and fills the one that leaves the rest least uncertain (Info-Gain)."
    )

    reads_only_masked = True

    candidates: Annotated[int, Field(gt=0, le=1024)] = 8
    spread: PositiveFloat = 0.2
    bypass: Annotated[float, Field(ge=0)] = 0.8

    def move(self, state: DecodingState, predict: Network) -> Move:
        logits, masked = state.memory["logits"] if state.memory else predict(state.inputs), state.masked
        tokens = self._tokens(state, logits)
        is_sure = (~masked | (rounded_probability(logits) >= self.bypass)).all(dim=-1) | (masked.sum(dim=-1) == 1)
        scores = (log_probs_of(logits, tokens).exp() / self.spread).masked_fill(~masked, -torch.inf)[:, None]
        jitter = gumbel(state.noise, f"candidates {state.step}", scores.expand(-1, self.candidates, -1))
        jitter[:, 0] = 0
        tried = torch.zeros_like(masked).scatter(1, (scores + jitter).argmax(dim=-1), True) & masked & ~is_sure[:, None]
        problems, positions = tried.nonzero(as_tuple=True)
        if len(problems) == 0:
            return Move(masked, tokens, logits, memory={"logits": logits})

        inputs = state.inputs.select(problems)
        written = inputs.tokens.scatter(1, positions[:, None], tokens[tried][:, None])
        ahead, left = predict(inputs._replace(tokens=written), problems=problems), written == state.mask_token
        costs = torch.full_like(scores[:, 0], torch.inf)
        costs[tried] = -certainty(logits[tried]) - (certainty(ahead) * left).sum(dim=-1) / left.sum(dim=-1)
        best = torch.zeros_like(masked).scatter(1, costs.argmin(dim=-1, keepdim=True), True) & tried
        memory = {"logits": logits.index_put((~is_sure,), ahead[best[tried]])}
        return Move(masked.where(is_sure[:, None], best), tokens, logits, memory=memory)
