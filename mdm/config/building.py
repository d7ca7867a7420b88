"""From a part's section of the settings to the part. Only a class itself says what is special about it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from mdm.system import AnyDict, AnyMapping, UserError, quote

from . import registry
from .code import code_digest
from .settings import Component, EvaluationSettings, Settings


def build_part(kind: str, section: Component, *arguments: Any) -> Any:
    return registry.build(kind, section.name, section.options, *arguments)


def build_decoder(label: str, presets: Mapping[str, AnyMapping] | None = None) -> Any:
    """`label` is NAME or NAME:OPTION=VALUE,..., on top of the options that `presets` holds for that name."""
    name, options = parse_decoder(label, presets or {})
    if base := _base_of(name, options):
        options["base"] = build_decoder(base, presets)
    return registry.build("decoder", name, options)


def parse_decoder(label: str, presets: Mapping[str, AnyMapping]) -> tuple[str, AnyDict]:
    """The name and the options. All that follows `base=NAME:` is the base's, as is an option that only it has."""
    name, _, listed = label.partition(":")
    options, own = dict(presets.get(name, {})), registry.defaults_of("decoder", name)
    while listed:
        item, comma, listed = listed.partition(",")
        key, equals, value = item.partition("=")
        if item and not equals:
            raise UserError(f"The decoder {quote(label)} should read NAME:OPTION=VALUE, as in confidence:score=margin.")
        if key == "base" and ":" in value:
            value, listed = value + comma + listed, ""
        if item and key not in own and (base := _base_of(name, options)):
            options["base"] = f"{base}{',' if ':' in base else ':'}{item}"
        elif item:
            options[key] = None if value == "null" else value
    return name, options


def _base_of(name: str, options: AnyMapping) -> str | None:
    """The label of the decoder that a remedy builds on."""
    return options.get("base") if hasattr(registry.lookup("decoder", name), "draft") else None


def is_frozen(denoiser: Component) -> bool:
    """Whether this is a pretrained model as it is, with no weight to train."""
    return bool(denoiser.options.get(registry.lookup("denoiser", denoiser.name).freezing_option))


def hub_models(settings: Settings) -> Iterator[tuple[str, str]]:
    """The config key and the name of each Hugging Face model or tokenizer that the task and the denoiser load."""
    for kind, part in (("denoiser", settings.denoiser), ("task", settings.task)):
        with suppress(UserError):  # its class has no name, or is not loaded
            for option, name in registry.lookup(kind, part.name).hub_models(part.options).items():
                yield f"{kind}.{option}", name


def training_plugins(settings: Settings) -> dict[str, str]:
    """By "KIND NAME", a hash of the code of each part that is the user's own, and is loaded."""
    names = {"task": settings.task.name, "denoiser": settings.denoiser.name, "masking": settings.masking.name}
    return _digests([*names.items(), ("layout", settings.layout)])


def decoder_plugins(settings: EvaluationSettings) -> dict[str, str]:
    """The same for the decoders of the final evaluation."""
    names, labels = [], list(settings.decoders)
    for label in labels:  # it grows by the bases
        name, options = parse_decoder(label, settings.decoder_options)
        names.append(("decoder", name))
        labels += filter(None, [_base_of(name, options)])
    return _digests(names)


def _digests(parts: Iterable[tuple[str, str]]) -> dict[str, str]:
    digests = {}
    for kind, name in parts:
        with suppress(UserError):
            if digest := code_digest(registry.lookup(kind, name), with_built_in=False):
                digests[f"{kind} {name}"] = digest
    return digests
