"""Decodes held-out problems and scores the answers, in float32, sharded over the processes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from mdm.data.held_out import HeldOut
from mdm.decoding.loop import decode, predictor_for
from mdm.denoiser.base import Denoiser, predictor
from mdm.evaluation.methods import Method, problem_noise
from mdm.evaluation.metrics import COUNTS, StratifiedAccuracy
from mdm.evaluation.trace import Examination, Trace, traces_of
from mdm.problem.batch import Batch, encode
from mdm.problem.layout import Layout
from mdm.problem.task import Problem
from mdm.system.cluster import Cluster
from mdm.system.console import progress


@dataclass(frozen=True)
class Scores:
    rows: list[dict[str, Any]]  # one a stratum
    answers: list[str]  # one a problem
    solved: list[bool]
    examinations: list[Examination]  # one a problem, if they were asked for


@dataclass
class Evaluator:
    """Every process must make the same calls, and all of them get the whole result."""

    layout: Layout
    cluster: Cluster
    batch_size: int
    seed: int

    def score(
        self, denoiser: Denoiser, held_out: HeldOut, method: Method, *, show: bool = True, examine: bool = False
    ) -> Scores:
        task = self.layout.task
        metric = StratifiedAccuracy(held_out.rows).to(self.cluster.device)
        metric.update([], dict.fromkeys(COUNTS, ()))  # a process whose shard is empty takes part too
        outcomes: dict[int, tuple[str, bool]] = {}
        examined: dict[int, Examination] = {}
        with progress(f"Decoding by {method.label}", len(held_out.problems), show=show) as update:
            for rows, batch in self._shard(held_out.problems):
                problems = held_out.problems[rows]
                noise = problem_noise(task, problems, self.seed, self.cluster.device)
                hidden = method.hide(batch, noise)
                predict = predictor_for(method.decoder, denoiser, batch)
                decoded = decode(predict, method.decoder, batch, noise, masked=hidden, record=examine)
                written = zip(problems, decoded.tokens.cpu(), batch.maskable.cpu(), strict=True)
                answers = [self.layout.decode(p.prompt, tokens[slots].tolist()) for p, tokens, slots in written]
                solved = [bool(task.verify(p, answer)) for p, answer in zip(problems, answers, strict=True)]
                counts: dict[str, Sequence[int]] = {
                    "problems": [1] * len(problems),
                    "solved": solved,
                    "exact": [answer == p.answer for p, answer in zip(problems, answers, strict=True)],
                    "right_tokens": ((decoded.tokens == batch.tokens) & hidden).sum(dim=-1).tolist(),
                    "tokens": hidden.sum(dim=-1).tolist(),
                    "passes": decoded.passes.tolist(),
                }
                metric.update(held_out.labels[rows], counts)
                outcomes.update(enumerate(zip(answers, solved, strict=True), rows.start))
                if examine:
                    traces = traces_of(self.layout, problems, batch, decoded)
                    examined.update(enumerate(map(Trace.examine, traces, solved), rows.start))
                update(rows.start + len(problems))
        for their_outcomes, their_examinations in self.cluster.gather((outcomes, examined)):
            outcomes.update(their_outcomes)
            examined.update(their_examinations)
        in_order = [outcomes[index] for index in range(len(held_out.problems))]
        table = [{"decoder": method.label, **row} for row in metric.compute()]
        examinations = [examined[index] for index in sorted(examined)]
        return Scores(table, [answer for answer, _ in in_order], [solved for _, solved in in_order], examinations)

    @torch.no_grad()
    def fully_masked_loss(self, denoiser: Denoiser, problems: list[Problem]) -> float:
        """The mean over problems of the loss per position, with the whole answer hidden."""
        total = torch.zeros((), device=self.cluster.device)
        for _, batch in self._shard(problems):
            logits = predictor(denoiser, batch.window)(batch.inputs(batch.maskable))
            losses = cross_entropy(logits.mT, batch.tokens, reduction="none") * batch.maskable
            total += (losses.sum(dim=-1) / batch.maskable.sum(dim=-1).clamp(min=1)).sum()
        return self.cluster.total(total).item() / len(problems)

    def _shard(self, problems: list[Problem]) -> Iterator[tuple[slice, Batch]]:
        """The processes take whole batches in turn, so a problem has the same company on any number of them."""
        for start in range(0, len(problems), self.batch_size)[self.cluster.rank :: self.cluster.size]:
            rows = slice(start, start + self.batch_size)
            yield rows, encode(self.layout, problems[rows]).to(self.cluster.device).select(slice(None))
