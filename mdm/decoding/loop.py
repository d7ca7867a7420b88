"""The one decoding loop. It asks a decoder for moves, counts and caps passes, and records events."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mdm.batch import Batch, Inputs
from mdm.decoding.base import Decoder, DecodingState, Move
from mdm.denoiser.base import Predict
from mdm.noise import Noise

MAX_PASSES_PER_POSITION = 8  # stops a decoder that never finishes; what is still masked then is wrong


class Event(NamedTuple):
    """One position written, or masked again, in which case `token` is the mask token."""

    step: int
    position: int
    token: int
    probability: float  # of the token that was written, or taken back


@dataclass(frozen=True)
class Decoded:
    tokens: Tensor  # (batch, length)
    passes: Tensor  # (batch,) forward passes spent on each problem
    trajectories: list[list[Event]]  # one a problem; empty unless recorded


@torch.no_grad()
def decode(
    predict: Predict,
    decoder: Decoder,
    batch: Batch,
    noise: Noise,
    *,
    masked: Tensor | None = None,
    record: bool = False,
) -> Decoded:
    """Fills in the positions in `masked`: by default the whole answer. Finished rows leave the batch."""
    inputs = batch.inputs(batch.maskable if masked is None else masked)
    tokens = inputs.tokens
    passes = torch.zeros(len(batch), dtype=torch.long, device=tokens.device)
    cap = MAX_PASSES_PER_POSITION * batch.maskable.sum(dim=-1)
    trajectories: list[list[Event]] = [[] for _ in range(len(batch))]
    rows = torch.arange(len(batch), device=tokens.device)

    def state_at(step: int) -> DecodingState:
        return DecodingState(
            inputs=Inputs(*(tensor[rows] for tensor in inputs)),
            masked=tokens[rows] == batch.mask_token,
            maskable=batch.maskable[rows],
            ranks=batch.ranks[rows] if decoder.needs_ranks else None,
            noise=Noise(noise.keys[rows]),
            step=step,
        )

    def counted_predict(inputs: Inputs) -> Tensor:
        passes[rows] += 1
        return predict(inputs)

    for step in range(int(cap.max())):
        rows = rows[~decoder.finished(state_at(step)) & (passes[rows] < cap[rows])]
        if len(rows) == 0:
            break
        state = state_at(step)
        move = decoder.move(state, counted_predict)
        written = move.tokens.where(move.commit & state.maskable, state.inputs.tokens)
        if move.remask is not None:
            written = written.masked_fill(move.remask & state.maskable, batch.mask_token)
        if record:
            for row, event in _events(state, move, written, batch.mask_token):
                trajectories[int(rows[row])].append(event)
        tokens[rows] = written
    return Decoded(tokens, passes, trajectories)


def _events(state: DecodingState, move: Move, after: Tensor, mask_token: int) -> list[tuple[int, Event]]:
    before = state.inputs.tokens
    rows, positions = (after != before).nonzero(as_tuple=True)
    at_stake = before.where(after == mask_token, after)[rows, positions]
    probabilities = move.logits[rows, positions].softmax(dim=-1).gather(-1, at_stake[:, None])[:, 0]
    columns = (rows, positions, after[rows, positions], probabilities)
    changes = zip(*(column.tolist() for column in columns), strict=True)
    return [(row, Event(state.step, position, token, p)) for row, position, token, p in changes]
