"""The ways in which a model is asked for answers: decoders that are fitted to it, and the selective reveal."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields

import torch

from mdm.config import registry
from mdm.config.building import build_decoder, parse_decoder
from mdm.config.settings import EvaluationSettings
from mdm.decoding.base import Decoder
from mdm.decoding.confidence import Confidence
from mdm.denoiser.base import Denoiser, device_of
from mdm.problem.batch import Batch
from mdm.problem.noise import Noise
from mdm.problem.task import Task
from mdm.system import AnyDict, AnyMapping, MissingAbility, UnfitDecoder, UserError, quote

from .schemas import Role
from .solving import decode

Decoders = Iterable[str | Decoder] | Mapping[str, Decoder]  # labels, objects, or objects by label

_TRIAL_POSITIONS = 12


@dataclass(frozen=True)
class Method:
    """A decoder under the label that its results carry."""

    label: str
    decoder: Decoder
    options: AnyDict
    solves_alone: bool = True  # false for the selective reveal, which is shown half of the answer
    reveals_fillers: bool = False  # if it is shown a half: whether that is drawn from the fillers too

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


@dataclass(frozen=True)
class Methods:
    """Makes the methods of one model. `masking` holds the options of the masking that it was trained under."""

    task: Task
    denoiser: Denoiser
    masking: AnyMapping
    settings: EvaluationSettings

    def one(self, decoder: str | Decoder) -> Method:
        return self.of([decoder])[0]

    def of(self, decoders: Decoders) -> list[Method]:
        """Those that follow an oracle order are left out if the task has none."""
        labelled = decoders if isinstance(decoders, Mapping) else _labelled(decoders)
        methods = [self._method(label, decoder) for label, decoder in labelled.items()]
        possible = [method for method in methods if self.task.can("order") or not method.decoder.needs_ranks]
        if not possible:
            raise MissingAbility(
                f"The decoder {quote(methods[0].label)} follows the oracle's order, and the task "
                f"{type(self.task).__name__} has none. Give it `order`, or choose another decoder."
            )
        return list(map(self._tried, possible))

    def for_test(self, decoders: Decoders | None = None) -> list[Method]:
        methods = self.of(decoders or self.settings.decoders)
        if self.settings.selective_reveal:
            reveal = Method("selective_reveal", Confidence(threshold=0.0), {}, False, self.settings.reveal_fillers)
            methods.append(self._tried(reveal))
        return methods

    def for_validation(self) -> list[Method]:
        """Only the first chooses best.ckpt, so a later one that the model cannot serve is left out."""
        labels = list(dict.fromkeys(self.settings.validation_decoders))
        with suppress(UnfitDecoder):
            return self.of(labels)
        return self.of(labels[:1])

    def _method(self, label: str, given: str | Decoder) -> Method:
        if isinstance(given, Decoder):
            decoder, options = given, registry.describe("decoder", given)
            del options["name"]
        else:
            decoder = build_decoder(given, self.settings.decoder_options)
            options = registry.complete_options("decoder", *parse_decoder(given, self.settings.decoder_options))
        fitted = decoder.fitted_to(self.masking)
        changed = (each.name for each in fields(fitted) if each.name in options and each.name != "base")
        options |= {name: getattr(fitted, name) for name in changed if getattr(fitted, name) != getattr(decoder, name)}
        return Method(label, fitted, options)

    def _tried(self, method: Method) -> Method:
        """A causal model decodes a few blanks, so that an order which it cannot serve is refused before any work."""
        if not self.denoiser.is_causal:
            return method
        spec, device = self.denoiser.specification, device_of(self.denoiser)
        zeros = torch.zeros(4, min(spec.length, _TRIAL_POSITIONS), dtype=torch.long, device=device)
        context, coordinates = (zeros[..., None].expand(-1, -1, size) for size in (spec.context_size, len(spec.axes)))
        ranks, noise = (zeros + 1).cumsum(dim=-1).flip(-1), Noise(torch.arange(len(zeros), device=device) << 40)
        blanks = Batch(
            zeros, zeros == 0, zeros != 0, ranks, context, coordinates, zeros[:, 0], spec.mask_token, slice(None)
        )
        try:
            with torch.random.fork_rng(devices=[]):
                decode(self.denoiser, blanks, noise, method.decoder)
        except UnfitDecoder:
            raise UnfitDecoder(
                f"{quote(method.label)} writes beyond the first mask, which a causal model cannot see past. "
                "Use the decoder left_to_right, one token a pass."
            ) from None
        return method


def _labelled(decoders: Iterable[str | Decoder]) -> dict[str, str | Decoder]:
    """An object is labelled with its class's name, and a number from the second on."""
    labelled: dict[str, str | Decoder] = {}
    for decoder in decoders:
        if not isinstance(decoder, str | Decoder):
            raise UserError(f"A decoder is a name, or an object of a subclass of mdm.Decoder, not {decoder!r}.")
        label = decoder if isinstance(decoder, str) else type(decoder).__name__
        labelled[label if label == decoder or label not in labelled else f"{label} {len(labelled) + 1}"] = decoder
    return labelled
