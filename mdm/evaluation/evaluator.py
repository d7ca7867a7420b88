"""Decodes held-out problems and scores the answers.

`attempt` works on one batch, and `Scores` sums up the attempts of all processes. A Trainer's loops and
`mdm evaluate` both go through these two.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from operator import eq

import torch

from mdm.data.held_out import HeldOut
from mdm.data.held_out_batches import HeldOutBatch, HeldOutBatches
from mdm.denoiser.base import Denoiser
from mdm.denoiser.calling import Predictor
from mdm.denoiser.scores import log_probs_of, rank_among_masked
from mdm.problem.layout import Layout
from mdm.system import AnyDict, progress
from mdm.system.cluster import Cluster

from .methods import Method
from .schemas import PassesRow, ResultRow
from .solution import Examination
from .solving import solve
from .statistics import wilson_interval

_LEVELS = 16  # about as many points as a curve of accuracy against passes keeps


@dataclass(frozen=True)
class Attempt:
    """One decoder's answer to one problem."""

    id: int
    answer: str
    solved: bool
    exact: bool  # it is a reference answer
    written: Sequence[int]  # the tokens that count in token accuracy
    reference: Sequence[int]  # and the right ones there
    passes: int
    out_of_budget: bool
    examination: Examination | None = None


def attempt(
    denoiser: Denoiser,
    batch: HeldOutBatch,
    method: Method,
    *,
    scores_fillers: bool,
    examine: bool = False,
    on_call: Callable[[], None] = lambda: None,
) -> list[Attempt]:
    """With `scores_fillers`, the end token and the fillers count in token accuracy."""
    layout, held_out, task = batch.source.layout, batch.held_out, batch.source.layout.task
    if not method.solves_alone:
        scores_fillers = method.reveals_fillers
    given = [] if method.solves_alone or not batch.problems else _random_halves(batch, scores_fillers)
    solutions = solve(
        denoiser,
        layout,
        batch.problems,
        method.decoder,
        seed=batch.source.seed,
        sample=batch.source.sample,
        given=given,
        detail="standing" if examine else "nothing",
        on_call=on_call,
    )
    attempts = []
    for index, problem, solution in zip(batch.ids, batch.problems, solutions, strict=True):
        if not (method.solves_alone or scores_fillers):  # what it wrote in place of the fillers does not count
            pairs = zip(solution.tokens, layout.write(problem), strict=True)
            solution = replace(solution, tokens=[right if unit is None else own for own, (right, unit) in pairs])
        exact = [each for each in held_out.references(problem) if each.answer == solution.answer]
        slots = layout.write(exact[0] if exact else problem)
        scored = [
            i for i, (_, unit) in enumerate(slots) if (scores_fillers or unit is not None) and i not in solution.given
        ]
        written = layout.tokenizer.ids_of(solution.tokens[position] for position in scored)
        reference = layout.tokenizer.ids_of(slots[position][0] for position in scored)
        solved = held_out.accepts(task, problem, solution.answer)
        cost, examination = (solution.passes, solution.out_of_budget), solution.examine(solved) if examine else None
        attempts.append(Attempt(index, solution.answer, solved, bool(exact), written, reference, *cost, examination))
    return attempts


def answer_slots(batch: HeldOutBatch) -> torch.Tensor:
    """(batch, length): the maskable positions, less the end token and the fillers."""
    slots = batch.tensors.maskable
    in_answer = [unit is not None for problem in batch.problems for _, unit in batch.source.layout.write(problem)]
    return slots.masked_scatter(slots, slots.new_tensor(in_answer))


def _random_halves(batch: HeldOutBatch, with_fillers: bool) -> list[dict[int, str]]:
    """What the selective reveal shows of each reference answer."""
    tensors, names = batch.tensors, batch.source.layout.tokenizer.tokens
    drawn_from = tensors.maskable if with_fillers else answer_slots(batch)
    shuffled = rank_among_masked(batch.noise.uniform("selective reveal", drawn_from.shape[1]), drawn_from)
    shown = drawn_from & (2 * shuffled >= drawn_from.sum(dim=-1, keepdim=True))
    positions = tensors.maskable.cumsum(dim=-1) - 1
    return [
        {position: names[token] for position, token in zip(own[where].tolist(), tokens[where].tolist(), strict=True)}
        for own, tokens, where in zip(positions, tensors.tokens, shown, strict=True)
    ]


@torch.no_grad()
def fully_masked_losses(denoiser: Denoiser, batch: HeldOutBatch, *, scores_fillers: bool) -> list[float]:
    """Each problem's loss per token, with its whole answer hidden; for a causal denoiser, the next-token loss."""
    if not batch.problems:
        return []
    tensors = batch.tensors
    logits = Predictor(denoiser, tensors.window)(tensors.inputs(tensors.maskable & (not denoiser.is_causal)))
    weights = tensors.maskable if scores_fillers else tensors.maskable * tensors.token_weights()
    losses = -log_probs_of(logits, tensors.tokens) * weights
    return (losses.sum(dim=-1) / weights.sum(dim=-1).clamp(min=1)).tolist()


@dataclass(frozen=True)
class Scores:
    """One decoder's attempts, in the order of the problems."""

    decoder: str
    held_out: HeldOut
    attempts: Sequence[Attempt]

    @cached_property
    def solved(self) -> list[bool]:
        return [each.solved for each in self.attempts]

    @cached_property
    def examinations(self) -> list[Examination]:
        return [each.examination for each in self.attempts if each.examination]

    @cached_property
    def rows(self) -> list[ResultRow]:
        """One for each stratum that has problems which the model was not trained on."""
        return self._rows(seen=False)

    @property
    def seen_rows(self) -> list[ResultRow]:
        return self._rows(seen=True)

    def members(self, stratum: str, *, seen: bool = False) -> list[Attempt]:
        held_out = self.held_out
        return [each for each in self.attempts if held_out.counts_in(stratum, each.id, seen=seen)]

    def by_passes(self) -> Iterator[PassesRow]:
        for row in self.rows:
            costs = sorted(each.passes for each in self.members(row["stratum"]) if each.solved)
            levels = sorted({*costs[:: len(costs) // _LEVELS + 1], *costs[-1:]})
            points = [[level, bisect_right(costs, level) / row["n"]] for level in levels]
            yield {"decoder": self.decoder, "stratum": row["stratum"], "points": points}

    def add_slot_match(self) -> None:
        for row in self.rows:
            row["slot_match"] = sum(each.written == each.reference for each in self.members(row["stratum"])) / row["n"]

    @property
    def budget_note(self) -> str | None:
        stopped = sum(each.out_of_budget for each in self.attempts)
        if not stopped:
            return None
        return (
            f"The decoder {self.decoder} ran out of its budget of passes on {stopped:,} of {len(self.attempts):,} "
            "problems, whose answers were scored as they stood. Its `budget`, `rounds` or `pass_budget` sets the limit."
        )

    def predictions(self) -> Iterator[AnyDict]:
        held_out = self.held_out
        for each in self.attempts:
            problem = held_out.problems[each.id]
            record: AnyDict = {
                "id": each.id,
                **({"line": held_out.lines[each.id]} if held_out.lines else {}),
                "problem": problem.prompt,
                "answer": each.answer,
                "reference": problem.answer,
                "decoder": self.decoder,
                "difficulty": problem.difficulty,
                "stratum": held_out.labels[each.id],
                "solved": each.solved,
                "passes": each.passes,
                "seen": held_out.is_seen(each.id),
            }
            if each.out_of_budget:
                record["out_of_budget"] = True
            yield record

    def _rows(self, *, seen: bool) -> list[ResultRow]:
        members = {stratum: self.members(stratum, seen=seen) for stratum in self.held_out.rows}
        return [self._row(stratum, attempts) for stratum, attempts in members.items() if attempts]

    def _row(self, stratum: str, attempts: Sequence[Attempt]) -> ResultRow:
        n, solved = len(attempts), sum(each.solved for each in attempts)
        hidden, (low, high) = sum(len(each.reference) for each in attempts), wilson_interval(solved, n)
        right = sum(sum(map(eq, each.written, each.reference)) for each in attempts)
        row: ResultRow = {
            "decoder": self.decoder,
            "stratum": stratum,
            "kind": self.held_out.rows[stratum],
            "n": n,
            "solved": solved / n,
            "exact_match": sum(each.exact for each in attempts) / n,
            "token_accuracy": right / hidden if hidden else None,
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
    scores_fillers: bool = False  # see `attempt`

    def score(
        self, denoiser: Denoiser, held_out: HeldOut, method: Method, *, examine: bool = False, sample: int = 0
    ) -> Scores:
        """Every process must call this. Each decodes its share, and gets the scores of all."""
        attempts: list[Attempt] = []
        with progress(f"Decoding by {method.label}", len(held_out.problems)) as update:
            calls = count(1)

            def show_call() -> None:
                update(len(attempts) * self.cluster.size, f"({next(calls):,} calls of the network)")

            for batch in HeldOutBatches(self.layout, held_out, self.batch_size, self.seed, self.cluster, sample):
                attempts += attempt(
                    denoiser, batch, method, scores_fillers=self.scores_fillers, examine=examine, on_call=show_call
                )
        of_all_processes = [each for theirs in self.cluster.gather(attempts) for each in theirs]
        return Scores(method.label, held_out, sorted(of_all_processes, key=lambda each: each.id))
