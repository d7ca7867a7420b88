"""Several whole answers, of which the model picks the one that it finds likeliest. It needs no solver or verifier."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from mdm.decoding.base import DecodingState, Move
from mdm.decoding.confidence import Confidence
from mdm.decoding.network import Network
from mdm.denoiser.carry import select_rows
from mdm.denoiser.scores import gumbel, log_probs_of, rank_among_masked
from mdm.problem.batch import Inputs
from mdm.system.errors import UserError, unknown

ORDERS = ("confidence", "forward", "backward", "random", "sampled", "sampled_forward")
_MOST_ATTEMPTS = 10_000


class _Candidate(NamedTuple):
    tokens: Tensor  # (batch, length)
    steps: Tensor  # (batch, length): the pass that committed each position
    logits: Tensor  # (batch, length, vocabulary): those of that pass


@dataclass(kw_only=True)
class Checked(Confidence):
    """Decodes in one order after another, until an answer passes the model's own check. Failing that, takes the best.

    The check hides each of `groups` interleaved groups of positions in turn, and asks how likely its tokens are,
    given the rest. An answer's score is the sum of those log-probabilities.

    Options:
        orders: joined by `+`, and tried from the left: `confidence`, `forward`, `backward`, `random`, and `sampled`
            and `sampled_forward`, which draw their tokens from the model, by confidence or from the left. The last
            three differ each time, and `sampled*8` names one eight times.
        groups: more of them leave more context around each hidden position, for more passes.
        belief: an answer passes if every token has at least this probability.
    """

    description = (
        "A decoder that writes a whole answer and has the model check it. If the model doubts it, it tries another"
        " order."
    )

    orders: str = "confidence+backward+forward"
    groups: PositiveInt = 8
    belief: Annotated[float, Field(ge=0, le=1)] = 0.9

    def __post_init__(self) -> None:
        self._attempts: list[str] = []
        for order, _, times in (part.partition("*") for part in self.orders.split("+")):
            if order not in ORDERS:
                raise unknown("order of the decoder checked:", order, ORDERS)
            if not re.fullmatch("([1-9][0-9]{0,3})?", times) or len(self._attempts) + int(times or 1) > _MOST_ATTEMPTS:
                raise UserError(f"The decoder checked takes 1 to {_MOST_ATTEMPTS:,} attempts, as in orders=sampled*8.")
            self._attempts += [order] * int(times or 1)

    def pass_budget(self, state: DecodingState) -> Tensor:
        """More than it can spend."""
        return len(self._attempts) * (state.masked.sum(dim=-1) + self.groups) + 1

    def move(self, state: DecodingState, predict: Network) -> Move:
        """The first move does all the work. Each then repeats a pass of the winner, which a diagnosis can follow."""
        winner = state.memory.get("winner") or self._search(state, predict)
        return Move(
            state.masked & (winner.steps == state.step), winner.tokens, winner.logits, memory={"winner": winner}
        )

    def _search(self, state: DecodingState, predict: Network) -> _Candidate:
        rows = torch.arange(len(state.masked), device=state.masked.device)  # the problems that no answer has passed
        for attempt, order in enumerate(self._attempts):
            open_problems = state.select(rows)
            candidate = self._propose(open_problems, predict, rows, order, attempt)
            log_probs = self._check(open_problems, predict, rows, candidate.tokens)
            score, passed = log_probs.sum(dim=-1), log_probs.amin(dim=-1).exp() >= self.belief
            if attempt == 0:
                best, best_score = candidate, score
            else:
                better = passed | (score > best_score[rows])
                for kept, new in zip((*best, best_score), (*candidate, score), strict=True):
                    kept[rows[better]] = new[better]
            rows = rows[~passed]
            if len(rows) == 0:
                break
        return best

    def _propose(self, state: DecodingState, predict: Network, rows: Tensor, order: str, attempt: int) -> _Candidate:
        tokens, steps = state.inputs.tokens.clone(), torch.zeros_like(state.inputs.tokens)
        kept = torch.zeros(*tokens.shape, state.mask_token, device=tokens.device)
        running, carry = torch.arange(len(rows), device=rows.device), None
        for step in range(tokens.shape[1]):
            written = state.inputs._replace(tokens=tokens)
            now = replace(state, inputs=written, masked=tokens == state.mask_token, step=step).select(running)
            logits, carry = predict.advance(now.inputs, carry, problems=rows[running])
            commit = now.masked & (
                rank_among_masked(self._priority(now, logits, order, attempt), now.masked) < self.per_pass
            )
            if self.threshold is not None:
                commit |= now.masked & (logits.softmax(dim=-1).amax(dim=-1) > self.threshold)
            chosen = self._tokens(now, logits)
            if order.startswith("sampled"):
                chosen = (logits + gumbel(now.noise, f"attempt {attempt}, pass {step}", logits)).argmax(dim=-1)
            tokens[running] = chosen.where(commit, now.inputs.tokens)
            steps[running] = steps[running].masked_fill(commit, step)
            kept[running] = logits.where(commit[..., None], kept[running])
            unfinished = (now.masked & ~commit).any(dim=-1)
            running, carry = running[unfinished], select_rows(carry, unfinished)
            if len(running) == 0:
                break
        return _Candidate(tokens, steps, kept)

    def _priority(self, state: DecodingState, logits: Tensor, order: str, attempt: int) -> Tensor:
        length = state.masked.shape[1]
        if order == "random":
            return state.noise.uniform(f"order {attempt}", length)
        if order in ("forward", "sampled_forward", "backward"):
            positions = torch.arange(length, device=logits.device).float().expand_as(state.masked)
            return positions if order == "backward" else -positions
        return self.priority(state, logits)

    def _check(self, state: DecodingState, predict: Network, rows: Tensor, tokens: Tensor) -> Tensor:
        """(batch, length): each written token's log-probability while its group is hidden; 0 elsewhere."""
        log_probs, group_of = torch.zeros_like(tokens, dtype=torch.float32), state.masked.cumsum(dim=-1) % self.groups
        for group in range(min(self.groups, tokens.shape[1] + 1)):
            hidden = state.masked & (group_of == group)
            asked = hidden.any(dim=-1)  # a short answer has fewer positions than there are groups
            if asked.any():
                inputs = state.inputs._replace(tokens=tokens.masked_fill(hidden, state.mask_token))
                logits = predict(Inputs(*select_rows(tuple(inputs), asked)), problems=rows[asked])
                log_probs[asked] += log_probs_of(logits, tokens[asked]).where(hidden[asked], 0)
        return log_probs
