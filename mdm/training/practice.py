"""What a masking that learns from the verifier is handed: the model's own samples, and their rewards."""

from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from mdm.data.module import TaskDataModule
from mdm.evaluation.solving import decode
from mdm.masking.base import TrainingStep
from mdm.problem.batch import Batch
from mdm.run.experiment import Experiment
from mdm.system import UserError


class VerifiedPractice:
    """The `Practice` of a run, on the problems of its training set."""

    def __init__(self, experiment: Experiment, data: TaskDataModule) -> None:
        self.experiment, self.data = experiment, data
        self.method_of = cache(experiment.methods.one)

    @torch.compiler.disable
    def sample(self, batch: Batch, step: TrainingStep, decoder: str, count: int = 1) -> Batch:
        denoiser, method = self.experiment.denoiser, self.method_of(decoder)
        if method.role == "oracle" and not self.experiment.record["solver_supervised"]:
            raise UserError(f"The decoder {decoder} needs a solver, so only a `solver_supervised` masking may use it.")
        prompts = batch.repeated(count)
        was_training = denoiser.training
        decoded, passes = decode(denoiser.eval(), prompts, step.noise.repeated(count), method.decoder)
        denoiser.train(was_training)
        step.predict.calls += int(passes.sum()) // len(batch)
        is_ending = prompts.maskable & torch.isin(decoded.tokens, passes.new_tensor(denoiser.specification.endings))
        filler = None if batch.filler is None else is_ending & (is_ending.cumsum(dim=-1) > 1)
        tokens = decoded.tokens.clamp(max=batch.mask_token - 1)  # a decoder that ran out of passes may leave masks
        return replace(prompts, tokens=tokens, ranks=torch.zeros_like(tokens), filler=filler)

    @torch.compiler.disable
    def reward(self, batch: Batch) -> Tensor:
        layout, problems = self.experiment.layout, self.data.sets.training
        answers = self.data.training_set_on(batch.tokens.device).answers(batch)
        verdicts = [layout.task.verify(problems[row], layout.decode(problems[row].prompt, own)) for row, own in answers]
        return batch.difficulty.new_tensor(verdicts)
