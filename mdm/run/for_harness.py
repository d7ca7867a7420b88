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
        self.run, self.decoder, self.draws = run, decoder, draws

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
        layout, device, is_as_it_is = model.layout, device_of(model.denoiser), is_frozen(model.settings.denoiser)
        if is_as_it_is:  # a word's token begins with the space before it
            problem = Problem(context.rstrip(), context[len(context.rstrip()) :] + continuation, 0)
        else:  # the harness puts a space between the two, which the model's own rows did not have
            problem = replace(
                layout.task.solve(context) if layout.task.can("solve") else Problem(context, "", 0),
                answer=continuation.removeprefix(" "),
            )
        batch = encode(layout, [problem]).to(device).select(slice(None))
        if is_as_it_is:  # it never learned the fillers, so the sequence ends with the continuation
            batch = batch.cut_at(batch.window.start + len(layout.task.units(problem)))
        noise = problem_noise(layout.task, [context], model.settings.data.test_seed, device)
        rows = 1 if batch.maskable.sum() == 1 else min(self.draws, model.settings.evaluation.batch_size)
        draws = 1 if batch.maskable.sum() == 1 else -(-self.draws // rows)
        nats = negative_elbos(model.denoiser, batch.repeated(rows), noise.repeated(rows), draws).mean()
        writer = model.methods.one("left_to_right").decoder if model.denoiser.is_causal else Confidence()
        return -float(nats), decode(model.denoiser, batch, noise, writer)[0].tokens.equal(batch.tokens)
