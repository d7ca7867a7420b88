"""The ways in which a model is asked for answers: decoders chosen by name, and the selective reveal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mdm.config import registry
from mdm.config.settings import EvaluationSettings
from mdm.data.splits import key_of, stream
from mdm.decoding.base import Decoder
from mdm.decoding.confidence import Confidence
from mdm.denoiser.scores import rank_among_masked
from mdm.problem.batch import Batch
from mdm.problem.noise import Noise
from mdm.problem.task import Problem, Task
from mdm.system.errors import UserError, quote


def _whole_answer(batch: Batch, noise: Noise) -> Tensor:
    return batch.maskable


@dataclass(frozen=True)
class Method:
    label: str
    decoder: Decoder
    options: dict[str, Any]
    hide: Callable[[Batch, Noise], Tensor] = _whole_answer  # where decoding starts

    @property
    def solves_alone(self) -> bool:
        """False if it is shown a part of the answer."""
        return self.hide is _whole_answer


def method_from(label: str, settings: EvaluationSettings) -> Method:
    """`label` is NAME or NAME:OPTION=VALUE,..., on top of the preset's options for that name."""
    name, _, listed = label.partition(":")
    options = dict(settings.decoder_options.get(name, {}))
    for item in filter(None, listed.split(",")):
        key, equals, value = item.partition("=")
        if not equals:
            raise UserError(f"The decoder {quote(label)} should read NAME:OPTION=VALUE, as in confidence:score=margin.")
        options[key] = None if value == "null" else value
    return Method(label, registry.build("decoder", name, options), registry.complete_options("decoder", name, options))


def methods_from(settings: EvaluationSettings) -> list[Method]:
    methods = [method_from(label, settings) for label in dict.fromkeys(settings.decoders)]
    if settings.selective_reveal:
        methods.append(Method("selective_reveal", Confidence(threshold=0.0), {}, hide=_random_half))
    return methods


def problem_noise(task: Task, problems: Sequence[Problem], seed: int, device: torch.device) -> Noise:
    """Randomness that follows the problem, whatever batch or process it lands in."""
    salt = int(stream(seed, "decoding").integers(2**63))
    return Noise(torch.tensor([key_of(task, problem) ^ salt for problem in problems], device=device))


def _random_half(batch: Batch, noise: Noise) -> Tensor:
    shuffled = rank_among_masked(noise.uniform("selective reveal", batch.tokens.shape[1]), batch.maskable)
    return batch.maskable & (2 * shuffled < batch.maskable.sum(dim=-1, keepdim=True))
