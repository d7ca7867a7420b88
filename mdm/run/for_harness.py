"""An experiment as a model of lm-evaluation-harness."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lm_eval.api.model import LM

from mdm.config.building import is_frozen
from mdm.data.held_out_batches import problem_noise
from mdm.decoding.base import Decoder
from mdm.decoding.confidence import Confidence
from mdm.denoiser.base import device_of
from mdm.evaluation.sampling import negative_elbos
from mdm.evaluation.solving import decode
from mdm.problem.batch import encode
from mdm.problem.task import Problem
from mdm.system import UserError

from .trained import Run


class Harnessed(LM):
    def __init__(self, run: Run, decoder: str | Decoder | None, draws: int) -> None:
        super().__init__()
        self.run = run
        self.decoder = decoder
        self.draws = draws

    def generate_until(self, requests: Sequence[Any]) -> list[str]:
        replies = self.run.solve([request.args[0] for request in requests], decoder=self.decoder)
        for index, request in enumerate(requests):
            until = request.args[1].get("until") or []
            for stop in [until] if isinstance(until, str) else until:
                replies[index] = replies[index].partition(stop)[0]
        return replies

    def loglikelihood(self, requests: Sequence[Any]) -> list[tuple[float, bool]]:
        """For each continuation its ELBO, as LLaDA's authors estimate it, and whether `confidence` would write it."""
        return [self._scored(*request.args) for request in requests]

    def loglikelihood_rolling(self, requests: Sequence[Any]) -> list[float]:
        raise UserError("A model that fills in an answer has no rolling likelihood. Choose a task with prompts.")

    def _scored(self, context: str, continuation: str) -> tuple[float, bool]:
        model = self.run.as_experiment()
        task = model.layout.task
        device = device_of(model.denoiser)
        is_as_it_is = is_frozen(model.settings.denoiser)
        if is_as_it_is:  # a word's token begins with the space before it
            problem = Problem(context.rstrip(), context.removeprefix(context.rstrip()) + continuation, 0)
        else:  # the harness puts a space between the two, which the model's own rows did not have
            problem = replace(
                task.solve(context) if task.can("solve") else Problem(context, "", 0),
                answer=continuation.removeprefix(" "),
            )
        batch = encode(model.layout, [problem]).to(device).select(slice(None))
        if is_as_it_is:  # it never learned the fillers, so the sequence ends with the continuation
            end = batch.window.start + len(task.units(problem))
            batch = batch.cut_at(end + model.denoiser.expects_end)
            batch.maskable[:, end:] = False
        noise = problem_noise(task, [context], model.settings.data.test_seed, device)
        draws = 1 if batch.maskable.sum() == 1 else self.draws
        rows = min(draws, model.settings.evaluation.batch_size)
        nats = negative_elbos(model.denoiser, batch.repeated(rows), noise.repeated(rows), -(-draws // rows)).mean()
        writer = model.methods.one("left_to_right").decoder if model.denoiser.is_causal else Confidence()
        return -float(nats), decode(model.denoiser, batch, noise, writer)[0].tokens.equal(batch.tokens)
