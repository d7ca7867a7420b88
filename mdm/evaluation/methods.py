"""The ways in which a model is asked for answers: decoders chosen by name, and the selective reveal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mdm.config import registry
from mdm.config.settings import EvaluationSettings
from mdm.decoding.base import Decoder
from mdm.decoding.confidence import Confidence
from mdm.denoiser.scores import rank_among_masked
from mdm.evaluation.schemas import Role
from mdm.problem.batch import Batch
from mdm.problem.noise import Noise
from mdm.problem.task import Task
from mdm.system.errors import MissingAbility, UserError, quote


def _whole_answer(batch: Batch, noise: Noise) -> Tensor:
    return batch.maskable


@dataclass(frozen=True)
class Method:
    """A decoder under the label that its results carry."""

    label: str
    decoder: Decoder
    options: dict[str, Any]
    hide: Callable[[Batch, Noise], Tensor] = _whole_answer  # where decoding starts
    scores_fillers: bool = True  # if false, they always start masked, and what is written there does not count

    @property
    def solves_alone(self) -> bool:
        """False if it is shown a part of the answer."""
        return self.hide is _whole_answer

    @property
    def description(self) -> str | None:
        if not self.solves_alone:
            return "No decoder: the model is shown a random half of the right answer, and fills in the rest at once."
        return registry.description_of(type(self.decoder))

    @property
    def role(self) -> Role:
        if not self.solves_alone:
            return "diagnostic"
        return "oracle" if self.decoder.needs_ranks or self.decoder.uses_solver else "solver_free"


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
        methods.append(Method("selective_reveal", Confidence(threshold=0.0), {}, _random_half, settings.reveal_fillers))
    return methods


def validation_methods_from(settings: EvaluationSettings) -> list[Method]:
    return [method_from(label, settings) for label in dict.fromkeys(settings.validation_decoders)]


def possible_for(task: Task, methods: Sequence[Method]) -> list[Method]:
    """The methods, less those that follow an oracle order which the task does not have."""
    possible = [method for method in methods if task.can("order") or not method.decoder.needs_ranks]
    if not possible:
        raise MissingAbility(
            f"The decoder {quote(methods[0].label)} follows the oracle's order, and the task {type(task).__name__} "
            "has none. Give it `order`, or choose another decoder."
        )
    return possible


def _random_half(batch: Batch, noise: Noise) -> Tensor:
    shuffled = rank_among_masked(noise.uniform("selective reveal", batch.tokens.shape[1]), batch.maskable)
    return batch.maskable & (2 * shuffled < batch.maskable.sum(dim=-1, keepdim=True))
