"""The `Decoder` interface: from a half-written answer, what to write next. `Decoder.decode` is the one loop."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from mdm.config.settings import Share
from mdm.denoiser.scores import gumbel, nucleus, rank_among_masked
from mdm.problem.part import Part
from mdm.system import AnyMapping, UnfitDecoder, UserError

from .history import History
from .network import Network
from .state import Decoded, DecodingState, Move

# A decoder that makes more moves than these, beyond any budget that it declares, is taken never to finish.
_MOST_MOVES, _MOST_MOVES_PER_POSITION = 1024, 256
_MOVES_BETWEEN_READS = 4  # off the CPU


@dataclass(kw_only=True)
class Decoder(Part):
    """Chooses which masked positions to fill after each forward pass. Subclasses implement `priority`.

    Override `move` instead, and perhaps `finished`, to take tokens back, overwrite them, or try several candidates.

    Options:
        per_pass: the positions committed after each forward pass.
        threshold: also commit every position whose top-1 probability is above this.
        temperature: sample tokens at this temperature; 0 takes the most likely.
        top_p: sample only among the likeliest tokens whose probabilities reach this sum.
        block: fill the answer in blocks of so many positions, from the left.
        end_last: a position whose guess is the end token waits until all the other guesses, in its block, are too.
    """

    needs_ranks: ClassVar[bool] = False  # if true, the state holds the oracle's order
    uses_solver: ClassVar[bool] = False  # true if it calls a task's solver or verifier; results then say so
    reads_only_masked: ClassVar[bool] = False  # if true, the logits of revealed positions are not computed

    per_pass: PositiveInt = 1
    threshold: Share | None = None
    temperature: NonNegativeFloat = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    block: PositiveInt | None = None
    end_last: bool = False

    def __init_subclass__(cls) -> None:
        if cls.move is not Decoder.move and cls.priority is Decoder.priority:  # its own moves may need no priority
            cls.priority = lambda *_: NotImplemented  # type: ignore[method-assign]

    @abstractmethod
    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        """(batch, length), finite: the masked position with the highest is committed first."""

    def ready(self, state: DecodingState) -> Tensor:
        """The positions that may be committed early for being above the threshold."""
        return state.masked

    def move(self, state: DecodingState, predict: Network) -> Move:
        logits = predict(state.inputs)
        tokens, eligible = self._tokens(state, logits), self._open_positions(state)
        is_ending = torch.isin(tokens, predict.endings)
        if self.end_last:
            going_on = eligible & ~is_ending
            eligible = going_on.where(going_on.any(dim=-1, keepdim=True), eligible)
        ranks = rank_among_masked(self.priority(state, logits), eligible)
        commit = ranks < self.per_pass
        if self._settles(predict) and not predict.is_causal:  # endings that would be written one after another
            commit |= ranks < ranks.masked_fill(is_ending, ranks.shape[1]).amin(dim=-1, keepdim=True)
        if self.threshold is not None:
            commit |= self.ready(state) & (logits.softmax(dim=-1).amax(dim=-1) > self.threshold)
        return Move(commit & eligible, tokens, logits, eligible=eligible)

    def finished(self, state: DecodingState) -> Tensor:
        """(batch,): the problems that need no further move."""
        return ~state.masked.any(dim=-1)

    def pass_budget(self, state: DecodingState) -> Tensor | int | None:
        """The passes after which a problem gets no further move, from the first state: one number, or (batch,).

        With None, it goes on until it is `finished`.
        """
        return None

    def fitted_to(self, masking: AnyMapping) -> Self:
        """The decoder for a model that was trained under a masking with these options."""
        return self

    @property
    def writer(self) -> "Decoder":
        """The decoder that chooses the order and the tokens: this one, or the base that it builds on."""
        return self

    def decode(self, state: DecodingState, network: Network, history: History) -> Decoded:
        """Makes moves until each problem is finished, or has spent its budget. It then leaves the state.

        Asking which have stopped makes a GPU wait. So there it is asked only every few moves, and in between the
        moves of a problem that has stopped are neither written nor counted.
        """
        tokens = state.inputs.tokens.clone()
        rows = torch.arange(len(tokens), device=tokens.device)  # of the problems that are still in the state
        running = torch.ones_like(rows, dtype=torch.bool)
        out_of_budget = ~running
        budget = self.pass_budget(state)
        last_pass = network.spent + (torch.inf if budget is None else budget)
        most_moves = _MOST_MOVES + _MOST_MOVES_PER_POSITION * tokens.shape[1]
        if budget is not None:
            most_moves += int(torch.as_tensor(budget).max())
        network = copy(network)  # the caller's goes on counting every problem
        for step in range(most_moves):
            unfinished = running & ~self.finished(state)
            running = unfinished & (network.spent < last_pass[rows])
            out_of_budget[rows] |= unfinished & ~running
            if tokens.is_cpu or step % _MOVES_BETWEEN_READS == 0:
                masks = state.masked.sum(dim=-1).where(running, -1).cpu()
                left = (masks >= 0).nonzero()[:, 0]
                if len(left) == 0:
                    return Decoded(tokens, out_of_budget)
                if len(left) < len(rows):
                    rows, running = rows[left], running[left]
                    state, network, history = state.select(left), network.select(left), history.select(left)
                if type(self).move is Decoder.move:  # its masks only get fewer, and it reads none beyond the block
                    most_masked = min(int(masks.max()), self.block or tokens.shape[1])
                    network.predictor = replace(network.predictor, most_masked=most_masked)
            network.counted = running
            move = self.move(state, network)
            written = self._written(state, move, network).where(running[:, None], state.inputs.tokens)
            history.add(state.inputs.tokens, written, move.logits, running)
            tokens[rows] = written
            state = replace(state.showing(written), step=step + 1, memory=move.memory)
        raise UserError(
            f"The decoder {type(self).__name__} has made {most_moves:,} moves and is not `finished`. "
            "If it needs more, or is to be stopped sooner, give it a `pass_budget`."
        )

    def _written(self, state: DecodingState, move: Move, network: Network) -> Tensor:
        """The tokens after a move, with the layout's fillers in the masked positions that follow an end."""
        if network.is_causal and (move.commit & (state.masked.cumsum(dim=-1) > state.masked)).any():
            raise UnfitDecoder(
                f"The decoder {type(self).__name__} writes beyond the first mask, which a causal model cannot "
                "see past. Use left_to_right, one token a pass."
            )
        written = move.applied_to(state)
        if move.eligible is None or not self._settles(network):
            return written
        fillers = network.fillers
        is_end = state.maskable & torch.isin(written, network.endings)
        if len(fillers) > 1:  # those of a cycle end nothing themselves
            is_end &= ~torch.isin(written, fillers)
        beyond = (is_end.cumsum(dim=-1) > 0).cumsum(dim=-1) - 2  # 0 just after the first end
        return fillers[beyond % len(fillers)].where((beyond >= 0) & (written == state.mask_token), written)

    def _settles(self, network: Network) -> bool:
        return len(network.fillers) > 0 and not self.end_last

    def _open_positions(self, state: DecodingState) -> Tensor:
        """The masked positions; with `block`, those of the first block that has any."""
        if self.block is None:
            return state.masked
        block_of = (state.maskable.cumsum(dim=-1) - 1) // self.block
        return state.masked & (block_of == block_of.where(state.masked, state.masked.shape[1]).amin(-1, keepdim=True))

    def _tokens(self, state: DecodingState, logits: Tensor) -> Tensor:
        return self._perturbed(state, logits).max(dim=-1).indices  # faster than argmax on a CPU

    def _perturbed(self, state: DecodingState, logits: Tensor) -> Tensor:
        """Logits whose argmax is a sample at this decoder's temperature."""
        if self.temperature == 0:
            return logits
        # Only the top logit stays finite at a tiny temperature, where dividing the logits themselves would tie them.
        gaps = logits - logits.amax(dim=-1, keepdim=True)
        tempered = gaps / min(max(self.temperature, 1e-30), 1e30)
        return nucleus(tempered, self.top_p) + gumbel(state.noise, f"tokens {state.step}", logits)


@dataclass(kw_only=True)
class Rewriter(Decoder):
    """A decoder whose `move` has no order of commits, so it lacks the options that bear on one."""

    per_pass: ClassVar[int] = 1  # type: ignore[misc]
    threshold: ClassVar[None] = None  # type: ignore[misc]
    block: ClassVar[None] = None  # type: ignore[misc]
    end_last: ClassVar[bool] = False  # type: ignore[misc]
