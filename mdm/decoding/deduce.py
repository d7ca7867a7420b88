"""A search in which the network strikes out candidates and notices dead ends. It needs no solver."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from mdm.decoding.base import Rewriter
from mdm.decoding.network import Network
from mdm.decoding.state import DecodingState, Move
from mdm.denoiser.deduction import among, candidates_of, dead_end, guessed, showing, struck
from mdm.problem.noise import Noise

_PASSES_PER_CHAIN = 128  # a problem gets one more chain whenever it has taken so many


@dataclass(kw_only=True)
class Deduce(Rewriter):
    """Each pass strikes out unlikely tokens and guesses at one random position. At a dead end it starts again.

    It stops at a full answer that the model believes, and is for models that were trained under the masking `deduce`.

    Options:
        strike: a candidate goes if its probability is below this share of the likeliest one's.
        temperature: of the guesses.
        dead: a state is given up if the model takes it for a dead end with more than this probability.
        belief: a full answer is accepted if the model gives it this probability of being none.
        chains: the most attempts that run side by side. A problem begins with one, and gets more as it proves hard.
            So the last problems of a batch still fill a call, whatever the batch is. Every chain's passes count.
        budget: the most passes.
    """

    description = "A decoder that strikes out tokens and guesses, and starts again when the model sees a dead end."

    strike: Annotated[float, Field(gt=0, le=1)] = 0.02
    temperature: NonNegativeFloat = 0.3
    dead: Annotated[float, Field(ge=0, le=1)] = 0.85
    belief: Annotated[float, Field(ge=0, le=1)] = 0.5
    chains: Annotated[int, Field(gt=0, le=1024)] = 16
    budget: PositiveInt = 4096

    def pass_budget(self, state: DecodingState) -> int:
        return self.budget

    def finished(self, state: DecodingState) -> Tensor:
        return state.memory["accepted"] if state.memory else super().finished(state)

    def move(self, state: DecodingState, predict: Network) -> Move:
        problems, device = len(state.masked), state.masked.device
        spent = state.memory.get("spent", 0)  # the same for all that are left
        chains = min(1 + spent // _PASSES_PER_CHAIN, self.chains, max(self.budget - spent, 1))
        start = state.memory.get("start", candidates_of(state.inputs.tokens, state.mask_token)[:, None])
        alive = torch.cat([state.memory.get("alive", start), start], dim=1)[:, :chains].flatten(end_dim=1)

        # From here on a row is one chain of one problem.
        owners = torch.arange(problems, device=device).repeat_interleave(chains)
        noise = Noise(torch.stack([state.noise.fork(f"pass {spent + n}").keys for n in range(chains)], dim=1).flatten())
        inputs = showing(state.inputs.select(owners), alive)
        logits = among(alive, predict(inputs, problems=owners))
        doubt, is_full = dead_end(logits, state.maskable[owners]).sigmoid(), (inputs.tokens != state.mask_token).all(-1)
        accepted = (is_full & (1 - doubt >= self.belief)).view(problems, chains)
        narrowed = guessed(alive & struck(logits, self.strike), logits, noise, self.temperature)
        alive = start[owners, 0].where((is_full | (doubt > self.dead))[:, None, None], narrowed)

        # The answer shows the first chain, until one is accepted or the budget ends.
        shown, done = chains * owners[::chains] + accepted.byte().argmax(dim=-1), accepted.any(dim=-1)
        is_last = done | (spent + chains == self.budget)
        tokens = logits[shown].argmax(dim=-1).where(is_last[:, None], showing(inputs, alive[shown]).tokens)
        memory = {"start": start, "alive": alive.unflatten(0, (problems, chains)), "spent": spent + chains}
        return Move(state.maskable, tokens, logits[shown], memory=memory | {"accepted": done})
