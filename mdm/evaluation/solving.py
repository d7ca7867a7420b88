"""From problems to solutions. Evaluation, replays, the audit and a `Run` all decode through `solve`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral

import torch
from torch import Tensor

from mdm.data.held_out_batches import problem_noise
from mdm.decoding.base import Decoder
from mdm.decoding.history import Detail, History
from mdm.decoding.network import Network
from mdm.decoding.oracle import ranked_for
from mdm.decoding.state import Decoded, DecodingState
from mdm.denoiser.base import Denoiser, device_of
from mdm.denoiser.calling import Predictor
from mdm.problem.batch import Batch, encode
from mdm.problem.layout import Layout
from mdm.problem.noise import Noise
from mdm.problem.task import Problem
from mdm.problem.tokenizer import MASK
from mdm.system import RunFailure, UserError

from .solution import Solution, Step

Given = Mapping[int, str]  # by position in the answer, the tokens that are fixed before decoding


def solve(
    denoiser: Denoiser,
    layout: Layout,
    problems: Sequence[Problem | str],
    decoder: Decoder,
    *,
    seed: int = 0,
    sample: int = 0,
    given: Sequence[Given] = (),
    detail: Detail = "nothing",
    on_call: Callable[[], None] = lambda: None,
) -> list[Solution]:
    """Decodes one batch. A string is a prompt whose answer is not known, and each `sample` draws afresh."""
    if not problems:
        return []
    given, known = given or [{}] * len(problems), [each for each in problems if isinstance(each, Problem)]
    prompts = [each if isinstance(each, str) else each.prompt for each in problems]
    batch = encode(layout, problems).to(device_of(denoiser)).select(slice(None))
    noise = problem_noise(layout.task, prompts, seed, batch.tokens.device, sample)
    asked = with_given(ranked_for(decoder, layout, known, batch), layout, given)
    history = History.of(len(batch), batch.mask_token, detail)
    decoded, passes = decode(denoiser, asked, noise, decoder, history, on_call)

    names, solutions = layout.tokenizer.tokens, []
    tokens, slots, ranks = (tensor.cpu().numpy() for tensor in (decoded.tokens, batch.maskable, batch.ranks))
    costs = zip(passes.tolist(), decoded.out_of_budget.tolist(), strict=True)
    for row, (problem, timeline, cost) in enumerate(zip(problems, history.read(), costs, strict=True)):
        positions = (slots[row].cumsum() - 1).tolist()  # by column
        steps = [Step(step, positions[column], names[token], p) for step, column, token, p in timeline.events]
        written = layout.tokenizer.tokens_of(tokens[row, slots[row]].tolist())
        reference, order = problem if isinstance(problem, Problem) else None, ranks[row, slots[row]].tolist()
        solutions.append(Solution(layout, prompts[row], reference, written, steps, *cost, given[row], order))
    return solutions


@torch.no_grad()
def decode(
    denoiser: Denoiser,
    batch: Batch,
    noise: Noise,
    decoder: Decoder,
    history: History | None = None,
    on_call: Callable[[], None] = lambda: None,
) -> tuple[Decoded, Tensor]:
    """Masks every maskable position, so that nothing of the true answer is left, and has the decoder fill them.

    It also returns the passes that each problem took.
    """
    ranks = batch.ranks if decoder.needs_ranks else None
    state = DecodingState(
        batch.inputs(batch.maskable), batch.maskable, batch.maskable, ranks, noise, 0, batch.mask_token
    )
    most_masked = int(batch.maskable.sum(dim=-1).max())
    predictor = Predictor(denoiser, batch.window, only_masked=decoder.reads_only_masked, most_masked=most_masked)
    network = Network.of(predictor, state, on_call)
    decoded = decoder.decode(state, network, history or History.of(len(batch), batch.mask_token))
    if not network.highest.isfinite():
        raise RunFailure(
            "The model's logits are not finite, so it has no score. Its training has diverged: use an earlier "
            "checkpoint, or train with a lower --optimizer.lr or --optimizer.muon_lr."
        )
    return decoded, network.passes


def with_given(batch: Batch, layout: Layout, given: Sequence[Given]) -> Batch:
    """The batch with those tokens written, at positions that are no longer maskable."""
    tokens, maskable = batch.tokens.clone(), batch.maskable.clone()
    for row, fixed in enumerate(given):
        if not fixed:
            continue
        columns = batch.maskable[row].nonzero()[:, 0].tolist()
        for position, token in fixed.items():
            if not (isinstance(position, Integral) and 0 <= position < len(columns)):
                raise UserError(f"`given` names the position {position!r}, and the answer has 0 to {len(columns) - 1}.")
            if token == MASK or token not in layout.token_ids:
                raise UserError(f"`given` holds {token!r}, which is no token of the run's vocabulary.")
        chosen = [columns[position] for position in fixed]
        tokens[row, chosen], maskable[row, chosen] = tokens.new_tensor(layout.tokenizer.ids_of(fixed.values())), False
    return replace(batch, tokens=tokens, maskable=maskable)
