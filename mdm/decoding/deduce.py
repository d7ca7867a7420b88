"""A search in which the network strikes out candidates and notices dead ends. It needs no solver."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from mdm import DecodingState, Move, Network, Noise, Rewriter, Share
from mdm.denoiser.deduction import among, candidates_of, dead_end, guessed, showing, struck

_PASSES_PER_CHAIN = 128  # a problem gets one more chain whenever it has taken so many


@dataclass(kw_only=True)
class Deduce(Rewriter):
    """Each pass strikes out unlikely tokens and guesses at one random position. At a dead end it starts again.

    It stops at a full answer that the model believes, and is for models that were trained under the masking `deduce`.

    Options:
        strike: a candidate goes if its probability is below a share of the likeliest one's. This is its mean.
        temperature: of the guesses.
        dead: a state is given up if the model takes it for a dead end with more than this probability.
        belief: a full answer is accepted if the model gives it this probability of being none.
        chains: the most attempts that run side by side. A problem begins with one, and gets more as it proves hard.
            So the last problems of a batch still fill a call, whatever the batch is. Every chain's passes count.
        budget: the most passes.
    """

    description = "A decoder that strikes out tokens and guesses, and starts again when the model sees a dead end."

    strike: Annotated[float, Field(gt=0, le=0.5)] = 0.003
    temperature: NonNegativeFloat = 0.3
    dead: Share = 0.85
    belief: Share = 0.5
    chains: Annotated[int, Field(gt=0, le=1024)] = 16
    budget: PositiveInt = 4096

    def pass_budget(self, state: DecodingState) -> int:
        return self.budget

    def finished(self, state: DecodingState) -> Tensor:
        return state.memory["accepted"] if state.memory else super().finished(state)

    def move(self, state: DecodingState, predict: Network) -> Move:
        memory, problems = state.memory, len(state.masked)
        if memory:
            spent = memory["spent"]  # the same for all the problems that are left
            earned, one_more = 1 + spent // _PASSES_PER_CHAIN, memory["logits"].shape[1] + 1
            chains = min(earned, one_more, self.chains, max(self.budget - spent, 1))
            alive = self._next_states(state, chains)
        else:
            spent, chains = 0, 1
            alive = candidates_of(state.inputs.tokens, state.mask_token)
        owners = torch.arange(problems, device=state.masked.device).repeat_interleave(chains)  # a row is a chain
        inputs = showing(state.inputs.select(owners), alive)
        logits = among(alive, predict(inputs, problems=owners))

        doubt = dead_end(logits, state.maskable[owners]).sigmoid()
        is_full = (inputs.tokens != state.mask_token).all(dim=-1)
        accepted = (is_full & (1 - doubt >= self.belief)).view(problems, chains)
        first = memory.get("first", logits)  # every attempt begins with this pass, so it is made once
        going_on = first[owners].where((is_full | (doubt > self.dead))[:, None, None], logits)

        # The answer shows the first chain, until one is accepted or the budget ends.
        shown = chains * owners[::chains] + accepted.byte().argmax(dim=-1)
        done = accepted.any(dim=-1)
        is_last = done | (spent + chains == self.budget)
        tokens = logits[shown].argmax(dim=-1).where(is_last[:, None], inputs.tokens[shown])
        memory = {"first": first, "logits": going_on.unflatten(0, (problems, chains)), "spent": spent + chains}
        return Move(state.maskable, tokens, logits[shown], memory=memory | {"accepted": done})

    def _next_states(self, state: DecodingState, chains: int) -> Tensor:
        """(problems · chains, length, vocabulary): each chain's candidates after its strikes and its guess."""
        memory = state.memory
        logits = torch.cat([memory["logits"], memory["first"][:, None]], dim=1)[:, :chains].flatten(end_dim=1)
        keys = [state.noise.fork(f"pass {memory['spent'] + chain}").keys for chain in range(chains)]
        noise = Noise(torch.stack(keys, dim=1).flatten())
        # The bar varies, or a true token that the first pass finds unlikely would be lost to every attempt.
        alive = struck(logits, 2 * self.strike * (1 - noise.uniform("strike"))[..., None])
        return guessed(alive, logits, noise, self.temperature)
