"""Decoding with second thoughts: what the model doubts is masked and written again. It needs no solver."""

from dataclasses import dataclass, replace

import torch
from pydantic import PositiveInt

from mdm import DecodingState, Network, Share

from .history import History
from .review import Remedy, interleaved, log_beliefs, review
from .state import Decoded


@dataclass(kw_only=True)
class Remask(Remedy):
    """Reviews the base's answer, masks the tokens that the model doubts, and has the base write those again.

    Options:
        groups: of a review. More of them leave more context around each hidden position, for more passes.
        belief: a token is doubted if its probability is below this.
        rounds: the most reviews. One that raises no doubt is the last.
    """

    description = "A decoder that writes an answer, and then redoes the tokens that the model doubts."

    groups: PositiveInt = 8
    belief: Share = 0.9
    rounds: PositiveInt = 3

    def decode(self, state: DecodingState, network: Network, history: History) -> Decoded:
        tokens, out_of_budget = self.draft(state, network, history)
        rows = torch.arange(len(tokens), device=tokens.device)  # the problems whose last review raised a doubt
        for number in range(self.rounds):
            answered = state.showing(tokens).select(rows)
            logits = review(answered, network.select(rows), interleaved(answered.maskable, self.groups))
            doubted = log_beliefs(answered, logits).exp() < self.belief
            redoing = replace(answered.hiding(doubted), maskable=doubted, noise=answered.noise.fork(f"round {number}"))
            history.select(rows).add(answered.inputs.tokens, redoing.inputs.tokens, logits)
            left = doubted.any(dim=-1)
            if not left.any():
                break
            rows = rows[left]
            redone = self.draft(redoing.select(left), network.select(rows), history.select(rows))
            tokens[rows], out_of_budget[rows] = redone
        return Decoded(tokens, out_of_budget)
