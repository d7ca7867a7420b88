"""From settings to the objects that they name, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

from mdm.config import registry
from mdm.config.code import code_digest
from mdm.config.resolve import COMPONENTS
from mdm.config.settings import Settings
from mdm.problem.layout import Layout
from mdm.system.errors import UserError, quote


def build_layout(settings: Settings) -> Layout:
    task = registry.build("task", settings.task.name, settings.task.options)
    return registry.build_layout(settings.layout, task)


def build_denoiser(settings: Settings, layout: Layout) -> Any:
    denoiser = registry.build("denoiser", settings.denoiser.name, settings.denoiser.options, layout.specification)
    denoiser.expects_candidates = settings.masking.name == "deduce"
    return denoiser


def build_masking(settings: Settings) -> Any:
    return registry.build("masking", settings.masking.name, settings.masking.options)


def build_decoder(label: str, presets: Mapping[str, Mapping[str, Any]] | None = None) -> Any:
    """`label` is NAME or NAME:OPTION=VALUE,..., on top of the options that `presets` holds for that name."""
    name, options = parse_decoder(label, presets or {})
    if _takes_base(name) and options.get("base"):
        options["base"] = build_decoder(options["base"], presets)
    return registry.build("decoder", name, options)


def parse_decoder(label: str, presets: Mapping[str, Mapping[str, Any]]) -> tuple[str, dict[str, Any]]:
    """All that follows `base=NAME:` is the base's."""
    name, _, listed = label.partition(":")
    options = dict(presets.get(name, {}))
    while listed:
        item, comma, listed = listed.partition(",")
        key, equals, value = item.partition("=")
        if item and not equals:
            raise UserError(f"The decoder {quote(label)} should read NAME:OPTION=VALUE, as in confidence:score=margin.")
        if key == "base" and ":" in value:
            value, listed = value + comma + listed, ""
        if item:
            options[key] = None if value == "null" else value
    return name, options


def _takes_base(name: str) -> bool:
    return hasattr(registry.lookup("decoder", name), "draft")


def pretrained_parts(settings: Settings) -> dict[str, str]:
    """By config key, the Hugging Face models and tokenizers that the settings name."""
    names = {
        "denoiser.model": settings.denoiser.options.get("model") if settings.denoiser.name == "pretrained" else None
    }
    if settings.task.name in ("text", "reasoning_gym"):
        names["task.tokens"] = settings.task.options.get("tokens")
    return {key: name for key, name in names.items() if name and name not in ("characters", "words")}


def revision_of(settings: Settings, key: str) -> str | None:
    """Of one of the `pretrained_parts`."""
    return getattr(settings, key.partition(".")[0]).options.get("revision")


def training_plugins(settings: Settings) -> dict[str, str]:
    """By "KIND NAME", a hash of the source of the task, the denoiser and the masking, if they are the user's."""
    return _digests((kind, getattr(settings, kind).name) for kind in COMPONENTS)


def decoder_plugins(settings: Settings) -> dict[str, str]:
    """The same for the decoders of the final evaluation."""
    names, labels = [], list(settings.evaluation.decoders)
    while labels:
        name, options = parse_decoder(labels.pop(0), settings.evaluation.decoder_options)
        names.append(name)
        if _takes_base(name) and options.get("base"):
            labels.append(options["base"])
    return _digests(("decoder", name) for name in names)


def _digests(parts: Iterable[tuple[str, str]]) -> dict[str, str]:
    named = ((kind, name) for kind, name in parts if not name.startswith("<"))
    digests = {f"{kind} {name}": code_digest(registry.lookup(kind, name), with_built_in=False) for kind, name in named}
    return {key: digest for key, digest in digests.items() if digest}
