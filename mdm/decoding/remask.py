"""Confidence decoding with second thoughts. It needs no solver."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from mdm.decoding.base import DEFAULT_CALLS_PER_POSITION, DecodingState, Move
from mdm.decoding.confidence import Confidence
from mdm.decoding.network import Network


@dataclass(kw_only=True)
class Remask(Confidence):
    """Decodes by confidence, reviews the whole answer, and redoes the positions that the model doubts.

    A review takes a pass for each of `groups` interleaved groups of positions: it hides the group,
    and asks how likely its tokens are given the rest. The doubted ones are then masked together.

    Options:
        groups: more of them leave more context around each hidden position, for more passes.
        belief: a token is doubted if its probability is below this.
        rounds: the most reviews. One that raises no doubt is the last.
    """

    description = "A decoder that goes by confidence, and then redoes the tokens that the model doubts."

    groups: PositiveInt = 8
    belief: Annotated[float, Field(ge=0, le=1)] = 0.9
    rounds: PositiveInt = 3

    def move(self, state: DecodingState, predict: Network) -> Move:
        tokens = state.inputs.tokens
        checks = state.memory.get("checks", torch.zeros_like(tokens[:, :1]))  # each row's review passes so far
        groups = state.maskable.sum(dim=-1, keepdim=True).clamp(1, self.groups)
        reviewing = ~state.masked.any(dim=-1, keepdim=True)
        hidden = reviewing & state.maskable & (state.maskable.cumsum(dim=-1) % groups == checks % groups)
        logits = predict(state.inputs._replace(tokens=tokens.masked_fill(hidden, state.mask_token)))

        # A position keeps the logits from when it was last hidden.
        logits = logits.where((hidden | state.masked)[..., None], state.memory.get("logits", logits))
        checks = checks + reviewing
        reviewed = reviewing & (checks % groups == 0)
        believed = logits.softmax(dim=-1).gather(-1, tokens.masked_fill(state.masked, 0)[..., None])[..., 0]
        doubted = reviewed & state.maskable & (believed < self.belief)
        last_review = reviewed & (~doubted.any(dim=-1, keepdim=True) | (checks // groups == self.rounds))
        done = last_review | state.memory.get("done", last_review)
        memory = {"logits": logits, "checks": checks, "done": done}
        by_confidence = super().move(state, lambda _: logits)  # type: ignore[arg-type]
        return replace(by_confidence, remask=doubted, memory=memory)

    def finished(self, state: DecodingState) -> Tensor:
        positions = state.maskable.sum(dim=-1)
        out_of_passes = state.step + 1 + positions > DEFAULT_CALLS_PER_POSITION * positions  # a redo might not end
        done = state.memory["done"][:, 0] if state.memory else False
        return super().finished(state) & (out_of_passes | done)
