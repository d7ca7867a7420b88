"""From presets, YAML files and overrides to checked settings."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import reduce
from importlib import resources
from math import ceil
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from mdm.system import AnyDict, AnyMapping, UserError, check_format, failing_to, unknown

from . import registry
from .migrations import upgraded_config
from .settings import CONFIG_FORMAT, Component, Section, Settings, TrainerSettings

Config = str | Path | AnyMapping
SectionT = TypeVar("SectionT", bound=Section)

COMPONENTS = ("task", "denoiser", "masking")
_STEP_COUNTS = (
    "optimizer.warmup_steps",
    "optimizer.ema_decay",  # its horizon is the count
    "trainer.val_check_interval",
    "trainer.save_interval",
    "trainer.snapshot_interval",
    "trainer.log_every_n_steps",
)
_OF_THE_TOKENIZER = ("task.revision", "task.prompt_style", "denoiser.first_token")  # implied with task.tokens
_USUAL_STEPS = 1000  # the shortest run that the defaults of those counts are meant for


class _Loader(yaml.SafeLoader):
    """Keeps `12:00:00` as text. YAML would read it as 43,200, in base 60."""

    def construct_yaml_int(self, node: Any) -> Any:
        return node.value if ":" in node.value else super().construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_yaml_int)


def presets() -> dict[str, Path]:
    root = Path(str(resources.files("mdm.configs")))
    paths = sorted(path for path in root.rglob("*.yaml") if path.parent.name != "studies")
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in paths}


def resolve(configs: Sequence[Config], overrides: AnyMapping) -> Settings:
    """Merges the configs and the overrides, adds what the parts imply, checks the result, and rescales it."""
    layers = [*map(_read, configs or [{}]), nested(overrides)]
    if configs and not isinstance(configs[0], Mapping):
        layers[0].setdefault("preset", Path(configs[0]).stem)
    flat = list(map(flatten, layers))
    changed = {key for layer in flat[1:] for key in layer}
    values = reduce(_merge, layers)
    if "name" not in values.get("task", {}):
        raise UserError(f"No task is named. Pass --config with a YAML file or one of: {', '.join(presets())}.")
    for kind in ("masking", "denoiser"):
        # What a part implies replaces a preset's keys, and yields to those that were set along with the part.
        chosen = changed if f"{kind}.name" in changed else flatten(values)
        values = _merge(values, _implied_by(kind, values, chosen))

    settings = validate(values)
    _apply_masking_options(settings, changed)
    _check_unused_options(settings, changed)
    for kind in COMPONENTS:
        part = getattr(settings, kind)
        setattr(settings, kind, Component(name=part.name, **registry.complete_options(kind, part.name, part.options)))

    if configs:
        settings.preset_steps = _preset_steps(flat, settings.preset_steps)
    if "trainer.max_steps" in changed:
        _rescale(settings, flat)
        if "trainer.extended_from" not in changed:  # the stretches of a run of another length do not apply
            settings.trainer.extended_from = []
    return settings


def override(settings: Settings, overrides: AnyMapping) -> Settings:
    """The settings with some keys replaced, and nothing rescaled."""
    return validate(_merge(settings.model_dump(mode="json"), nested(overrides)))


def validate(values: AnyMapping) -> Settings:
    return checked_section(Settings, upgraded_config(dict(values)))


def checked_section(section: type[SectionT], values: AnyMapping, prefix: str = "") -> SectionT:
    """Checks the keys of one section, or all of them. `prefix` is how messages begin its keys."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        for *parents, key in (each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"):
            path = prefix + "".join(f"{parent}." for parent in parents)
            known = (name for name in flatten(Settings.model_construct().model_dump()) if name.startswith(path))
            raise unknown(
                "config key", f"{path}{key}", {path + name[len(path) :].split(".")[0] for name in known}
            ) from None
        raise registry.explain(error, prefix) from None


def load_yaml(path: Path) -> AnyDict:
    return upgraded_config(nested(read_yaml(path)))


def read_yaml(path: Path) -> AnyDict:
    with failing_to(f"read {path}"):
        content = path.read_bytes()
    try:
        values = yaml.load(content, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not plain, valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} should hold keys and values, such as `task: addition`.")
    check_format({"format": CONFIG_FORMAT} | values, CONFIG_FORMAT, path)
    return values


def to_yaml(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(values: AnyMapping) -> AnyDict:
    """Nested keys as dotted ones."""

    def leaves(values: AnyMapping, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            yield from leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]

    return dict(leaves(values, ""))


def _read(config: Config) -> AnyDict:
    if isinstance(config, Mapping):
        return upgraded_config(nested(config))
    if str(config) in presets():
        return load_yaml(presets()[str(config)])
    if not Path(config).is_file():
        raise UserError(f"{unknown('preset', str(config), presets())} There is no file of that name either.")
    return load_yaml(Path(config))


def nested(values: AnyMapping) -> AnyDict:
    """Dotted keys as nested ones, and `masking: papl` as `masking: {name: papl}`."""
    tree: AnyDict = {}
    for dotted, value in flatten(values).items():
        *sections, key = f"{dotted}.name".split(".") if dotted in (*COMPONENTS, "optimizer") else dotted.split(".")
        level = tree
        for section in sections:
            level = level.setdefault(section, {})
            if not isinstance(level, dict):
                raise UserError(f"{section} has a value of its own, so there is no {dotted}.")
        level[key] = _as_text(value)
    return tree


def _as_text(value: Any) -> Any:
    """A path, or each path of a list, as text."""
    if isinstance(value, list):
        return list(map(_as_text, value))
    return str(value) if isinstance(value, Path) else value


def _merge(base: AnyMapping, changes: AnyMapping) -> AnyDict:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            if key in COMPONENTS and "name" in old and value.get("name", old["name"]) != old["name"]:
                old = registry.shared_options(key, str(old["name"]), str(value["name"]), old)
            value = _merge(old, value)
        merged[key] = value
    for key in ("denoiser", "masking"):
        if key in merged:
            merged[key] = {"name": Settings.model_fields[key].default.name} | merged[key]
    return merged


def _implied_by(kind: str, values: AnyMapping, chosen: Container[str]) -> AnyDict:
    """The keys that the denoiser or the masking asks for. It has the last word only on its own options."""
    if kind not in values:
        return {}
    options = dict(values[kind])
    name = str(options.pop("name"))
    implied = registry.lookup(kind, name).implied_settings(registry.complete_options(kind, name, options))
    if "task.tokens" in chosen and flatten(values)["task.tokens"] != implied.get("task.tokens"):
        implied = {key: value for key, value in implied.items() if key not in _OF_THE_TOKENIZER}
    task_options = {f"task.{option}" for option in registry.defaults_of("task", str(values["task"]["name"]))}
    applying = (key for key in implied if key in task_options or not key.startswith("task."))
    return nested({key: implied[key] for key in applying if key not in chosen or key.startswith(f"{kind}.")})


def _apply_masking_options(settings: Settings, changed: Container[str]) -> None:
    """Gives the masking what `masking_options` holds for it. Its own options win, unless the others are newer."""
    name, options = settings.masking.name, settings.masking.options
    for key, value in settings.masking_options.get(name, {}).items():
        is_newer = f"masking_options.{name}.{key}" in changed and f"masking.{key}" not in changed
        if is_newer or key not in options:
            options[key] = value
    settings.masking = Component(name=name, **options)


def _check_unused_options(settings: Settings, changed: Collection[str]) -> None:
    """Checks the options that are held for maskings and decoders, so that a slip shows before they are used."""
    sections = {"masking": settings.masking_options, "decoder": settings.evaluation.decoder_options}
    for kind, section in sections.items():
        for name, options in section.items():
            # A config may hold options for a plug-in that is not loaded today.
            if name in registry.BUILT_IN[kind] or any(f"{kind}_options.{name}." in key for key in changed):
                registry.complete_options(kind, name, options)


def _steps_of(layer: AnyMapping) -> int:
    given = {"max_steps": layer["trainer.max_steps"]} if "trainer.max_steps" in layer else {}
    return checked_section(TrainerSettings, given, "trainer.").max_steps


def _preset_steps(layers: Sequence[AnyMapping], stated: int | None) -> int:
    """The steps of a whole run: as stated, or else those of the last config that names a preset and its length."""
    for layer in reversed(layers):
        if stated and layer.get("preset_steps"):
            return stated
        if layer is not layers[-1] and "preset" in layer and "trainer.max_steps" in layer:
            return _steps_of(layer)
    return _steps_of(layers[0])


def _rescale(settings: Settings, layers: Sequence[AnyMapping]) -> None:
    """Scales the warm-up, the horizon of the average and the intervals with `max_steps`.

    Each is scaled from the length in the config that sets it. One that is set along with the new length stays.
    """
    steps = settings.trainer.max_steps
    for dotted in _STEP_COUNTS:
        name, key = dotted.split(".")
        section = getattr(settings, name)
        origin = next((layer for layer in reversed(layers) if dotted in layer), layers[0])
        value, meant_for = getattr(section, key), _steps_of(origin)
        has_length = origin is layers[0] or "trainer.max_steps" in origin
        if not value or not has_length or meant_for == steps:
            continue
        count = 1 / (1 - value) if key == "ema_decay" else value
        # A count that is a default, or longer than the whole run, was not chosen as a share of so short a run.
        is_share = dotted in origin and count < meant_for
        if is_share or steps < meant_for:
            count *= steps / meant_for
        else:
            count *= max(steps / max(meant_for, _USUAL_STEPS), 1)
        if key == "ema_decay":
            section.ema_decay = round(1 - 1 / max(count, 1), 12)
        else:
            # A smoke test of a long preset should not validate after every step.
            least = min(value, 50, ceil(steps / 3)) if key == "val_check_interval" else 1
            setattr(section, key, max(least, ceil(count - 1e-9)))
