"""The one decoding loop. It asks a decoder for moves, holds it to its budget, and records what it writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from mdm.decoding.base import DEFAULT_CALLS_PER_POSITION, Decoder, DecodingState, Move
from mdm.decoding.network import Network
from mdm.denoiser.base import Denoiser, Predict
from mdm.denoiser.calling import MaskedPredictor, Predictor
from mdm.denoiser.carry import select_rows
from mdm.problem.batch import Batch, Inputs
from mdm.problem.noise import Noise


class Event(NamedTuple):
    """One position written, overwritten, or masked again, in which case `token` is the mask token."""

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
    record: bool | Literal["standing"] = False,
    on_move: Callable[[Tensor, DecodingState, Move], None] | None = None,
) -> Decoded:
    """Fills in the positions in `masked`: by default the whole answer. Finished rows leave the batch.

    `record` keeps every event. With "standing", an overwrite that is itself overwritten is left out: a revising
    decoder makes thousands. `on_move` sees each move, after the numbers of the rows that it is for.
    """
    inputs = batch.inputs(batch.maskable if masked is None else masked)
    tokens = inputs.tokens
    network = Network(predict, len(batch), tokens.device)
    out_of_budget = torch.zeros(len(batch), dtype=torch.bool, device=tokens.device)
    recorder = _Recorder(tokens, every_overwrite=record != "standing")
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
            recorder.add(rows, state, move, written)
        tokens[rows], memory = written, move.memory
    return Decoded(tokens, network.passes, out_of_budget, recorder.trajectories())


class _Recorder:
    def __init__(self, tokens: Tensor, *, every_overwrite: bool) -> None:
        self.events: list[list[Event]] = [[] for _ in range(len(tokens))]
        self.every_overwrite = every_overwrite
        # Each position's last overwrite that is not among the events: (batch, length, the fields of an event).
        self.overwrites = torch.full((*tokens.shape, 4), -1.0, device=tokens.device)

    def add(self, in_batch: Tensor, state: DecodingState, move: Move, after: Tensor) -> None:
        before = state.inputs.tokens
        rows, positions = (after != before).nonzero(as_tuple=True)
        tokens, at_stake = after[rows, positions], before.where(after == state.mask_token, after)[rows, positions]
        probabilities = move.logits[rows, positions].softmax(dim=-1).gather(-1, at_stake[:, None])[:, 0]
        changes = torch.stack(
            [torch.full_like(positions, state.step), positions, tokens, probabilities], dim=-1
        ).float()
        deferred = ~state.masked[rows, positions] & (tokens != state.mask_token) & (not self.every_overwrite)
        self.overwrites[in_batch[rows], positions] = changes.where(deferred[:, None], -1)
        self._append(in_batch[rows[~deferred]], changes[~deferred])

    def trajectories(self) -> list[list[Event]]:
        standing = self.overwrites[..., 0] >= 0
        self._append(standing.nonzero()[:, 0], self.overwrites[standing])
        return [sorted(events) for events in self.events]

    def _append(self, rows: Tensor, changes: Tensor) -> None:
        for row, (step, position, token, probability) in zip(rows.tolist(), changes.tolist(), strict=True):
            self.events[row].append(Event(int(step), int(position), int(token), probability))
