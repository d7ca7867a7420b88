"""Measures that take several random draws for each problem: pass@k, the majority vote and the ELBO."""

import math
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from mdm.data.held_out import HeldOut
from mdm.data.held_out_batches import HeldOutBatches
from mdm.denoiser.base import Denoiser
from mdm.denoiser.calling import Predictor
from mdm.denoiser.scores import log_probs_of, rank_among_masked
from mdm.problem.batch import Batch
from mdm.problem.noise import Noise
from mdm.problem.strata import NATURAL
from mdm.problem.task import Task
from mdm.system import progress

from .evaluator import Attempt, Evaluator, answer_slots
from .methods import Method
from .schemas import Elbo, ResultRow

_ELBO_DRAWS = 16  # for each problem


def pass_at(k: int, samples: int, right: int) -> float:
    """The unbiased estimate of Chen et al.: the chance that k of the samples, none twice, hold a right one."""
    return 1 - math.comb(samples - right, k) / math.comb(samples, k)


def majority_is_right(task: Task, attempts: Sequence[Attempt]) -> float:
    """Whether the commonest final value is right. A tie counts as the share of the tied values that are."""
    votes = Counter((value, each.solved) for each in attempts if (value := task.final_value(each.answer)) is not None)
    return fmean([solved for (_, solved), count in votes.items() if count == max(votes.values())] or [0])


def add_sampled_measures(
    rows: Sequence[ResultRow], evaluator: Evaluator, denoiser: Denoiser, held_out: HeldOut, method: Method, samples: int
) -> None:
    """Decodes every problem `samples` more times: at the decoder's temperature, or at 1 if that is 0."""
    sampling, rounds = replace(method, decoder=deepcopy(method.decoder)), []
    sampling.decoder.writer.temperature = sampling.decoder.writer.temperature or 1.0
    with progress(f"Sampling by {method.label}", samples) as update:
        for number in range(1, samples + 1):
            rounds.append(evaluator.score(denoiser, held_out, sampling, sample=number).attempts)
            update(number)
    by_problem = list(zip(*rounds, strict=True))
    ks = [k for k in range(1, samples + 1) if k <= 16 or k.bit_count() == 1 or k == samples]
    for row in rows:
        own = [each for index, each in enumerate(by_problem) if held_out.counts_in(row["stratum"], index)]
        rights = [sum(attempt.solved for attempt in attempts) for attempts in own]
        row["pass_at"] = {str(k): fmean(pass_at(k, samples, right) for right in rights) for k in ks}
        row["majority"] = fmean(majority_is_right(evaluator.layout.task, attempts) for attempts in own)


@torch.no_grad()
def negative_elbos(denoiser: Denoiser, batch: Batch, noise: Noise, draws: int = _ELBO_DRAWS) -> Tensor:
    """(batch,): an unbiased estimate of each answer's negative ELBO, in nats.

    That is N times the mean loss over k masked positions, with k uniform from 1 to N and the positions at random.
    For a causal denoiser it is the exact negative log-likelihood.
    """
    predict, size = Predictor(denoiser, batch.window), batch.maskable.sum(dim=-1, keepdim=True)
    if denoiser.is_causal:
        logits = predict(batch.inputs(torch.zeros_like(batch.maskable)))
        return -log_probs_of(logits, batch.tokens).where(batch.maskable, 0).sum(dim=-1)
    total = torch.zeros(len(batch), device=size.device)
    for draw in range(draws):
        share = (draw + noise.uniform(f"elbo count {draw}")) / draws  # stratified
        count = (share * size).floor().clamp(max=size - 1) + 1
        shuffled = rank_among_masked(noise.uniform(f"elbo mask {draw}", batch.tokens.shape[1]), batch.maskable)
        masked = batch.maskable & (shuffled < count)
        losses = -log_probs_of(predict(batch.inputs(masked)), batch.tokens).where(masked, 0)
        total += losses.sum(dim=-1) * (size / count.clamp(min=1))[:, 0]
    return total / draws


def elbo_of(evaluator: Evaluator, denoiser: Denoiser, held_out: HeldOut) -> Elbo:
    """Of the natural problems, or of a whole file. Every process must call this."""
    held_out = held_out.without_seen()
    wanted = held_out.labels.count(NATURAL) if NATURAL in held_out.rows else len(held_out.problems)
    natural, own = replace(held_out, problems=held_out.problems[:wanted]), list[tuple[int, float, int]]()
    for batch in HeldOutBatches(evaluator.layout, natural, evaluator.batch_size, evaluator.seed, evaluator.cluster):
        if batch.problems:
            # The nats cover the fillers too, or they would be no bound. They are shared among the answer's own tokens.
            counted = batch.tensors.maskable if evaluator.scores_fillers else answer_slots(batch)
            nats, sizes = negative_elbos(denoiser, batch.tensors, batch.noise), counted.sum(dim=-1)
            own += zip(batch.ids, nats.tolist(), sizes.tolist(), strict=True)
    _, totals, tokens = np.array(sorted(each for theirs in evaluator.cluster.gather(own) for each in theirs)).T
    value = totals.sum() / tokens.sum()
    # Of a ratio of sums. It covers the choice of problems, and of masks.
    error = float((totals - value * tokens).std(ddof=1) / tokens.mean() / math.sqrt(wanted)) if wanted > 1 else None
    return {"value": float(value), "standard_error": error, "n": wanted, "exact": denoiser.is_causal}
