"""The one decoding loop. It asks a decoder for moves, counts and caps passes, and records events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mdm.decoding.base import Decoder, DecodingState, Move
from mdm.denoiser.base import Denoiser, Predict, masked_predictor, predictor
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise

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


def predictor_for(decoder: Decoder, denoiser: Denoiser, batch: Batch) -> Predict:
    return masked_predictor(denoiser) if decoder.reads_only_masked else predictor(denoiser, batch.window)


@torch.no_grad()
def decode(
    predict: Predict,
    decoder: Decoder,
    batch: Batch,
    noise: Noise,
    *,
    masked: Tensor | None = None,
    record: bool = False,
    on_move: Callable[[Tensor, DecodingState, Move], None] | None = None,
) -> Decoded:
    """Fills in the positions in `masked`: by default the whole answer. Finished rows leave the batch.

    `on_move` sees each move, after the numbers of the rows that it is for.
    """
    inputs = batch.inputs(batch.maskable if masked is None else masked)
    tokens = inputs.tokens
    passes = torch.zeros(len(batch), dtype=torch.long, device=tokens.device)
    cap = MAX_PASSES_PER_POSITION * batch.maskable.sum(dim=-1)
    trajectories: list[list[Event]] = [[] for _ in range(len(batch))]
    rows = torch.arange(len(batch), device=tokens.device)
    memory: Mapping[str, Tensor] = {}

    def state_at(step: int) -> DecodingState:
        return DecodingState(
            inputs=Inputs(*(tensor[rows] for tensor in inputs)),
            masked=tokens[rows] == batch.mask_token,
            maskable=batch.maskable[rows],
            ranks=batch.ranks[rows] if decoder.needs_ranks else None,
            noise=Noise(noise.keys[rows]),
            step=step,
            mask_token=batch.mask_token,
            memory=memory,
        )

    def counted_predict(inputs: Inputs) -> Tensor:
        passes[rows] += 1
        return predict(inputs)

    for step in range(int(cap.max())):
        state = state_at(step)
        running = ~decoder.finished(state) & (passes[rows] < cap[rows])
        if not running.all():
            rows, memory = rows[running], {name: value[running] for name, value in memory.items()}
            if len(rows) == 0:
                break
            state = state_at(step)
        move = decoder.move(state, counted_predict)
        written = move.tokens.where(move.commit & state.maskable, state.inputs.tokens)
        if move.remask is not None:
            written = written.masked_fill(move.remask & state.maskable, batch.mask_token)
        if on_move is not None:
            on_move(rows, state, move)
        if record:
            for row, event in _events(rows, state, move, written):
                trajectories[row].append(event)
        tokens[rows], memory = written, move.memory
    return Decoded(tokens, passes, trajectories)


def _events(in_batch: Tensor, state: DecodingState, move: Move, after: Tensor) -> list[tuple[int, Event]]:
    before = state.inputs.tokens
    rows, positions = (after != before).nonzero(as_tuple=True)
    at_stake = before.where(after == state.mask_token, after)[rows, positions]
    probabilities = move.logits[rows, positions].softmax(dim=-1).gather(-1, at_stake[:, None])[:, 0]
    columns = (in_batch[rows], positions, after[rows, positions], probabilities)
    changes = zip(*(column.tolist() for column in columns), strict=True)
    return [(row, Event(state.step, position, token, p)) for row, position, token, p in changes]
