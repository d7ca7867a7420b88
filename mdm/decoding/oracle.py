"""The task's own order: each position after those that it depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from mdm import Batch, Decoder, DecodingState, Layout, Problem, rank_among_masked
from mdm.problem.layout import slot_ranks

from .confidence import Confidence


@dataclass(kw_only=True)
class Oracle(Confidence):
    """Commits the position of lowest oracle rank. It never sees a true token.

    Options:
        ties: among positions of one rank, go by `confidence`, or by `position`, from the left.
        order: one of the task's other orders, such as Sudoku's `technique`.
    """

    description = (
        "A decoder that is told the right order of the blanks by a solver, but never their tokens. It shows what "
        "the model knows."
    )

    needs_ranks = True

    ties: Literal["confidence", "position"] = "confidence"
    order: str | None = None

    def priority(self, state: DecodingState, logits: Tensor) -> Tensor:
        assert state.ranks is not None
        scores = super().priority(state, logits) if self.ties == "confidence" else torch.zeros_like(logits[..., 0])
        tie_break = rank_among_masked(scores, state.masked)
        return -(state.ranks * state.masked.shape[1] + tie_break).float()

    def ready(self, state: DecodingState) -> Tensor:
        assert state.ranks is not None
        ranks = state.ranks.masked_fill(~state.masked, torch.iinfo(state.ranks.dtype).max)
        return state.masked & (ranks == ranks.amin(dim=-1, keepdim=True))


def ranked_for(decoder: Decoder, layout: Layout, problems: Sequence[Problem], batch: Batch) -> Batch:
    """The batch of these problems, with the ranks of the order that the decoder follows."""
    if not (isinstance(decoder.writer, Oracle) and (name := decoder.writer.order)):
        return batch
    ranks = [rank for p in problems for rank in slot_ranks(layout.write(p), layout.task.other_order(p, name))]
    return replace(batch, ranks=batch.ranks.masked_scatter(batch.maskable, batch.ranks.new_tensor(ranks)))
