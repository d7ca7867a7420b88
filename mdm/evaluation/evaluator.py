"""Decodes held-out problems and scores the answers.

`attempt` works on one batch, and `Scores` sums up the attempts of all processes. A Trainer's loops and
`mdm evaluate` both go through these two.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch.nn.functional import cross_entropy

from mdm.data.held_out import HeldOut
from mdm.data.held_out_batches import HeldOutBatch, HeldOutBatches
from mdm.decoding.loop import decode, predictor_for
from mdm.decoding.oracle import ranked_for
from mdm.denoiser.base import Denoiser
from mdm.denoiser.calling import Predictor
from mdm.evaluation.methods import Method
from mdm.evaluation.schemas import PassesRow, Prediction, ResultRow
from mdm.evaluation.statistics import wilson_interval
from mdm.evaluation.trace import Examination, traces_of
from mdm.problem.layout import Layout
from mdm.system.cluster import Cluster
from mdm.system.console import progress

_LEVELS = 16  # about as many points as a curve of accuracy against passes keeps


@dataclass(frozen=True)
class Attempt:
    """One decoder's answer to one problem."""

    id: int
    answer: str
    solved: bool
    exact: bool  # it is the reference answer
    right_tokens: int
    hidden_tokens: int
    passes: float
    out_of_budget: bool
    examination: Examination | None = None


def attempt(denoiser: Denoiser, batch: HeldOutBatch, method: Method, *, examine: bool = False) -> list[Attempt]:
    if not batch.problems:
        return []
    layout, tensors = batch.source.layout, batch.tensors
    unscored = torch.zeros_like(tensors.maskable) if method.scores_fillers else _fillers(batch)
    hidden = method.hide(replace(tensors, maskable=tensors.maskable & ~unscored), batch.noise)
    decoded = decode(
        predictor_for(method.decoder, denoiser, tensors),
        method.decoder,
        ranked_for(method.decoder, layout, batch.problems, tensors),
        batch.noise,
        masked=hidden | unscored,
        record="standing" if examine else False,
    )
    decoded = replace(decoded, tokens=tensors.tokens.where(unscored, decoded.tokens))

    right = (decoded.tokens == tensors.tokens) & hidden
    columns = (right.sum(dim=-1), hidden.sum(dim=-1), decoded.passes, decoded.out_of_budget)
    counts = zip(*(column.tolist() for column in columns), strict=True)
    rows = zip(batch.ids, batch.problems, decoded.tokens.cpu(), tensors.maskable.cpu(), counts, strict=True)
    attempts = []
    for index, problem, tokens, slots, counted in rows:
        answer = layout.decode(problem.prompt, tokens[slots].tolist())
        solved = bool(layout.task.verify(problem, answer))
        attempts.append(Attempt(index, answer, solved, answer == problem.answer, *counted))
    if not examine:
        return attempts
    traces = zip(attempts, traces_of(layout, batch.problems, tensors, decoded), strict=True)
    return [replace(each, examination=trace.examine(each.solved)) for each, trace in traces]


def _fillers(batch: HeldOutBatch) -> torch.Tensor:
    """(batch, length): the slots that hold no part of the answer, such as its end token."""
    slots = batch.tensors.maskable
    empty = [unit is None for problem in batch.problems for _, unit in batch.source.layout.write(problem)]
    return slots.masked_scatter(slots, slots.new_tensor(empty))


@torch.no_grad()
def fully_masked_losses(denoiser: Denoiser, batch: HeldOutBatch) -> list[float]:
    """Each problem's loss per position, with its whole answer hidden; for a causal denoiser, the next-token loss."""
    if not batch.problems:
        return []
    tensors = batch.tensors
    logits = Predictor(denoiser, tensors.window)(tensors.inputs(tensors.maskable & (not denoiser.is_causal)))
    losses = cross_entropy(logits.mT, tensors.tokens, reduction="none") * tensors.maskable
    return (losses.sum(dim=-1) / tensors.maskable.sum(dim=-1).clamp(min=1)).tolist()


@dataclass(frozen=True)
class Scores:
    """One decoder's attempts, in the order of the problems."""

    decoder: str
    held_out: HeldOut
    attempts: Sequence[Attempt]

    @classmethod
    def gathered(cls, decoder: str, held_out: HeldOut, own: Iterable[Attempt], cluster: Cluster) -> "Scores":
        """Every process must call this with its own attempts, and each gets them all."""
        attempts = [each for theirs in cluster.gather(list(own)) for each in theirs]
        return cls(decoder, held_out, sorted(attempts, key=lambda each: each.id))

    @cached_property
    def solved(self) -> list[bool]:
        return [each.solved for each in self.attempts]

    @cached_property
    def examinations(self) -> list[Examination]:
        return [each.examination for each in self.attempts if each.examination]

    @cached_property
    def rows(self) -> list[ResultRow]:
        """One for each stratum that has attempts."""
        members = {row: [a for a in self.attempts if self.held_out.counts_in(row, a.id)] for row in self.held_out.rows}
        return [self._row(stratum, attempts) for stratum, attempts in members.items() if attempts]

    def by_passes(self) -> Iterator[PassesRow]:
        for row in self.rows:
            own = (each for each in self.attempts if self.held_out.counts_in(row["stratum"], each.id))
            costs = sorted(each.passes for each in own if each.solved)
            levels = sorted({*costs[:: len(costs) // _LEVELS + 1], *costs[-1:]})
            points = [[level, bisect_right(costs, level) / row["n"]] for level in levels]
            yield {"decoder": self.decoder, "stratum": row["stratum"], "points": points}

    def add_slot_match(self) -> None:
        for row in self.rows:
            own = [each for each in self.attempts if self.held_out.counts_in(row["stratum"], each.id)]
            row["slot_match"] = sum(each.right_tokens == each.hidden_tokens for each in own) / len(own)

    @property
    def budget_note(self) -> str | None:
        stopped = sum(each.out_of_budget for each in self.attempts)
        if not stopped:
            return None
        return (
            f"The decoder {self.decoder} ran out of its budget of passes on {stopped:,} of {len(self.attempts):,} "
            "problems, whose answers were scored as they stood. Raise its `budget`, or for a plug-in its `pass_budget`."
        )

    def predictions(self) -> Iterator[Prediction]:
        held_out = self.held_out
        for each in self.attempts:
            problem = held_out.problems[each.id]
            record: Prediction = {
                "id": each.id,
                **({"line": held_out.lines[each.id]} if held_out.lines else {}),  # type: ignore[typeddict-item]
                "problem": problem.prompt,
                "answer": each.answer,
                "decoder": self.decoder,
                "difficulty": problem.difficulty,
                "stratum": held_out.labels[each.id],
                "solved": each.solved,
            }
            if each.out_of_budget:
                record["out_of_budget"] = True
            yield record

    def _row(self, stratum: str, attempts: Sequence[Attempt]) -> ResultRow:
        n, solved = len(attempts), sum(each.solved for each in attempts)
        hidden, (low, high) = sum(each.hidden_tokens for each in attempts), wilson_interval(solved, n)
        row: ResultRow = {
            "decoder": self.decoder,
            "stratum": stratum,
            "n": n,
            "solved": solved / n,
            "exact_match": sum(each.exact for each in attempts) / n,
            "token_accuracy": sum(each.right_tokens for each in attempts) / hidden if hidden else None,
            "ci_low": low,
            "ci_high": high,
            "passes": sum(each.passes for each in attempts) / n,
        }
        if stopped := sum(each.out_of_budget for each in attempts):
            row["out_of_budget"] = stopped
        return row


@dataclass
class Evaluator:
    """Scores whole sets without a Trainer. Every process must make the same calls."""

    layout: Layout
    cluster: Cluster
    batch_size: int
    seed: int

    def score(
        self, denoiser: Denoiser, held_out: HeldOut, method: Method, *, examine: bool = False, sample: int = 0
    ) -> Scores:
        attempts: list[Attempt] = []
        with progress(f"Decoding by {method.label}", len(held_out.problems)) as update:
            for batch in HeldOutBatches(self.layout, held_out, self.batch_size, self.seed, self.cluster, sample):
                attempts += attempt(denoiser, batch, method, examine=examine)
                update(len(attempts) * self.cluster.size)
        return Scores.gathered(method.label, held_out, attempts, self.cluster)
