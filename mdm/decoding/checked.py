"""Several whole answers, of which the model picks the one that it finds likeliest. It needs no solver or verifier."""

import re
from dataclasses import dataclass, fields, replace

import torch
from pydantic import PositiveInt
from torch import Tensor

from mdm import Decoder, DecodingState, Network, Share, UserError, gumbel
from mdm.denoiser.scores import nucleus
from mdm.system import unknown

from .history import Event, History
from .review import Remedy, interleaved, log_beliefs, review
from .state import Decoded

ORDERS = ("confidence", "forward", "backward", "random", "sampled", "sampled_forward")
_MOST_ATTEMPTS = 10_000
_MOST_SHOWN = 3  # rejected attempts in a replay


@dataclass(kw_only=True)
class Checked(Remedy):
    """Decodes in one order after another, until an answer passes the model's review. Failing that, takes the best.

    An answer's score is the sum of its tokens' log-probabilities in the review.

    Options:
        orders: joined by `+`, and tried from the left: `confidence`, which is the base's own order, `forward`,
            `backward`, `random`, and `sampled` and `sampled_forward`, which draw their tokens from the model, by
            confidence or from the left. The last three differ each time, and `sampled*8` names one eight times.
        groups: of a review. More of them leave more context around each hidden position, for more passes.
        belief: an answer passes if every token has at least this probability.
    """

    description = (
        "A decoder that writes a whole answer and has the model check it. If the model doubts it, it tries another"
        " order."
    )

    orders: str = "confidence+backward+forward"
    groups: PositiveInt = 8
    belief: Share = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        self._attempts: list[str] = []
        for order, _, times in (part.partition("*") for part in self.orders.split("+")):
            if order not in ORDERS:
                raise unknown("order of the decoder checked:", order, ORDERS)
            if not re.fullmatch("([1-9][0-9]{0,4})?", times) or len(self._attempts) + int(times or 1) > _MOST_ATTEMPTS:
                raise UserError(f"The decoder checked takes 1 to {_MOST_ATTEMPTS:,} attempts, as in orders=sampled*8.")
            self._attempts += [order] * int(times or 1)

    def decode(self, state: DecodingState, network: Network, history: History) -> Decoded:
        state, count, device = replace(state, maskable=state.masked), len(state.masked), state.masked.device
        best = Decoded(state.inputs.tokens.clone(), torch.zeros(count, dtype=torch.bool, device=device))
        best_score = torch.full((count,), -torch.inf, device=device)
        winners: list[list[Event]] = [[] for _ in range(count)]
        rejected: list[list[list[Event]]] = [[] for _ in range(count)]
        rows = torch.arange(count, device=device)  # the problems that no answer has passed
        for attempt, order in enumerate(self._attempts):
            unsolved, own_network = state.select(rows), network.select(rows)
            own_history = History.of(len(rows), state.mask_token, history.detail)
            proposal = self._propose(order, attempt, unsolved, own_network, own_history)
            answered = unsolved.showing(proposal.tokens)
            beliefs = log_beliefs(answered, review(answered, own_network, interleaved(answered.maskable, self.groups)))
            score, passed = beliefs.sum(dim=-1), beliefs.amin(dim=-1).exp() >= self.belief
            better = passed | (score > best_score[rows]) | (attempt == 0)
            for kept, new in zip((*best, best_score), (*proposal, score), strict=True):
                kept[rows[better]] = new[better]
            for row, is_better, timeline in zip(rows.tolist(), better.tolist(), own_history.read(), strict=True):
                loser = timeline.events
                if is_better:
                    winners[row], loser = loser, winners[row]
                if loser and history.detail == "everything" and len(rejected[row]) < _MOST_SHOWN:
                    rejected[row].append(_taken_back(loser, state.mask_token))
            rows = rows[~passed]
            if len(rows) == 0:
                break
        for timeline, losers, winner in zip(history.read(), rejected, winners, strict=True):
            for events in (*losers, winner):
                timeline.extend(events)
        return best

    def _propose(self, order: str, attempt: int, state: DecodingState, network: Network, history: History) -> Decoded:
        if order == "confidence":
            return self.draft(state, network, history)
        options = {each.name: getattr(self, each.name) for each in fields(Decoder)}
        proposer = _Proposer(owner=self, order=order, attempt=attempt, **options)
        return proposer.decode(state, network, history)


@dataclass(kw_only=True)
class _Proposer(Decoder):
    """One attempt of `checked`, in another order than its base's."""

    owner: Checked
    order: str
    attempt: int

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        length = state.masked.shape[1]
        if self.order == "random":
            return state.noise.uniform(f"order {self.attempt}", length)
        if self.order == "sampled":
            return self.owner.priority(state, logits)
        positions = torch.arange(length, device=logits.device).float().expand_as(state.masked)
        return positions if self.order == "backward" else -positions

    def _tokens(self, state: DecodingState, logits: Tensor) -> Tensor:
        if not self.order.startswith("sampled"):
            return super()._tokens(state, logits)
        noise = gumbel(state.noise, f"attempt {self.attempt}, pass {state.step}", logits)
        return (nucleus(logits, self.top_p) + noise).argmax(dim=-1)


def _taken_back(events: list[Event], mask_token: int) -> list[Event]:
    """An attempt's events, and then a step that masks all that it wrote."""
    written = {event.position: event for event in events}.values()
    return events + [event._replace(step=events[-1].step + 1, token=mask_token) for event in written]
