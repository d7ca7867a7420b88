"""The one decoding loop. It asks a decoder for moves, holds it to its budget, and records what it writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mdm.decoding.base import DEFAULT_CALLS_PER_POSITION, Decoder, DecodingState, Move
from mdm.decoding.network import Network, select_rows
from mdm.denoiser.base import Denoiser
from mdm.denoiser.calling import MaskedPredictor, Predict, Predictor
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise


class Event(NamedTuple):
    """One position written, or masked again, in which case `token` is the mask token."""

    step: int
    position: int
    token: int
    probability: float  # of the token that was written, or taken back


@dataclass(frozen=True)
class Decoded:
    tokens: Tensor  # (batch, length)
    passes: Tensor  # (batch,) the rows that the network computed for each problem
    out_of_budget: Tensor  # (batch,) true where the decoder was stopped before it had finished
    trajectories: list[list[Event]]  # one a problem; empty unless recorded


def predictor_for(decoder: Decoder, denoiser: Denoiser, batch: Batch) -> Predictor:
    return (MaskedPredictor if decoder.reads_only_masked else Predictor)(denoiser, batch.window)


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
    network = Network(predict, len(batch), tokens.device)
    out_of_budget = torch.zeros(len(batch), dtype=torch.bool, device=tokens.device)
    trajectories: list[list[Event]] = [[] for _ in range(len(batch))]
    memory: Mapping[str, Any] = {}

    def state_at(step: int) -> DecodingState:
        rows = network.unfinished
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

    budget = decoder.pass_budget(state_at(0))
    default_calls = DEFAULT_CALLS_PER_POSITION * batch.maskable.sum(dim=-1)
    # A move need not call the network, so the moves have a limit of their own.
    most_moves = int(default_calls.max()) + int(torch.as_tensor(0 if budget is None else budget).max())
    for step in count():
        state = state_at(step)
        spent = network.calls >= default_calls if budget is None else network.passes >= budget
        unfinished = ~decoder.finished(state)
        running = unfinished & ~spent[network.unfinished] & (step < most_moves)
        if not running.all():
            out_of_budget[network.unfinished] = unfinished & ~running
            if not running.any():
                break
            network.keep(running)
            memory = select_rows(dict(memory), running)
            state = state_at(step)
        rows, move = network.unfinished, decoder.move(state, network)
        written = move.tokens.where(move.commit & state.maskable, state.inputs.tokens)
        if move.remask is not None:
            written = written.masked_fill(move.remask & state.maskable, batch.mask_token)
        if on_move is not None:
            on_move(rows, state, move)
        if record:
            for row, event in _events(rows, state, move, written):
                trajectories[row].append(event)
        tokens[rows], memory = written, move.memory
    return Decoded(tokens, network.passes, out_of_budget, trajectories)


def _events(in_batch: Tensor, state: DecodingState, move: Move, after: Tensor) -> list[tuple[int, Event]]:
    before = state.inputs.tokens
    rows, positions = (after != before).nonzero(as_tuple=True)
    at_stake = before.where(after == state.mask_token, after)[rows, positions]
    probabilities = move.logits[rows, positions].softmax(dim=-1).gather(-1, at_stake[:, None])[:, 0]
    columns = (in_batch[rows], positions, after[rows, positions], probabilities)
    changes = zip(*(column.tolist() for column in columns), strict=True)
    return [(row, Event(state.step, position, token, p)) for row, position, token, p in changes]
