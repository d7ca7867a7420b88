"""From presets, YAML files and overrides to checked settings."""

import inspect
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from functools import reduce
from importlib import resources
from math import ceil
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from mdm.config import registry
from mdm.config.migrations import upgraded_config
from mdm.config.settings import CONFIG_FORMAT, Component, Section, Settings
from mdm.problem.layout import Layout
from mdm.system.errors import UserError, unknown
from mdm.system.storage import check_format

Config = str | Path | Mapping[str, Any]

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


def resolve(configs: Sequence[Config], overrides: Mapping[str, Any], resumed: Settings | None = None) -> Settings:
    """Each config overrides those before it, and `overrides` all of them. `resumed` is the run that is to go on."""
    layers = [*map(_read, configs or [{}]), nested(overrides)]
    if configs and not isinstance(configs[0], Mapping):
        layers[0].setdefault("preset", Path(configs[0]).stem)
    merged = reduce(_merge, layers)
    if "name" not in merged.get("task", {}):
        raise UserError(f"No task is named. Pass --config with a YAML file or one of: {', '.join(presets())}.")
    flat = list(map(flatten, layers))
    changes = {key for layer in flat[1:] for key in layer}
    chosen = changes if "denoiser.name" in changes else flatten(merged)
    settings = validate(_with_implied(merged, chosen, resumed))
    if configs:
        settings.preset_steps = _preset_steps(flat, settings.preset_steps)
    if "trainer.max_steps" in changes:
        _rescale(settings, flat)
        if "trainer.extended_from" not in changes:  # the stretches of a run of another length do not apply
            settings.trainer.extended_from = []
    _check_waiting_options(settings, changes)
    settings.masking = _with_waiting_options(settings, changes)
    for kind in COMPONENTS:
        part = getattr(settings, kind)
        setattr(settings, kind, Component(name=part.name, **registry.complete_options(kind, part.name, part.options)))
    return settings


def resolve_for_objects(layout: Layout, denoiser: Any, masking: Any, keys: Mapping[str, Any]) -> Settings:
    """The settings of a module that was put together by hand. Its parts are named, where they have names."""
    for key in flatten(keys):
        if key.partition(".")[0] not in ("optimizer", "trainer", "evaluation", "preset"):
            raise UserError(
                f"A module's config takes keys of optimizer, trainer and evaluation, and {key} is not one. "
                "The parts are passed as objects, and data keys go to the TaskDataModule."
            )
    parts = {"task": layout.task, "denoiser": denoiser, "masking": masking}
    named = {kind: registry.describe(kind, part) for kind, part in parts.items()}
    return validate(nested(keys) | named | {"layout": registry.describe_layout(layout)})


def override(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """The settings with some keys replaced, and nothing rescaled."""
    return validate(_merge(settings.model_dump(mode="json"), nested(overrides)))


def validate(values: Mapping[str, Any]) -> Settings:
    values = upgraded_config(dict(values))
    _check_keys(Settings, values, prefix="")
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        raise registry.explain(error) from None
    for key in ("train_file", "test_file"):
        if path := getattr(settings.data, key):  # so that the stored config works from any folder
            setattr(settings.data, key, str(Path(path).expanduser().absolute()))
    settings.init_from = settings.init_from and str(Path(settings.init_from).expanduser().absolute())
    return settings


def load_yaml(path: Path) -> dict[str, Any]:
    return upgraded_config(nested(read_yaml(path)))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is not plain, valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} should hold keys and values, such as `task: addition`.")
    check_format({"format": CONFIG_FORMAT} | values, CONFIG_FORMAT, path)
    return values


def to_yaml(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested keys as dotted ones."""

    def leaves(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in values.items():
            yield from leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]

    return dict(leaves(values, ""))


def _read(config: Config) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return upgraded_config(nested(config))
    if str(config) in presets():
        return load_yaml(presets()[str(config)])
    if not Path(config).is_file():
        raise UserError(f"{unknown('preset', str(config), presets())} There is no file of that name either.")
    return load_yaml(Path(config))


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested ones, and `masking: papl` as `masking: {name: papl}`."""
    tree: dict[str, Any] = {}
    for dotted, value in flatten(values).items():
        *sections, key = f"{dotted}.name".split(".") if dotted in (*COMPONENTS, "optimizer") else dotted.split(".")
        level = tree
        for section in sections:
            level = level.setdefault(section, {})
            if not isinstance(level, dict):
                raise UserError(f"{section} has a value of its own, so there is no {dotted}.")
        level[key] = str(value) if isinstance(value, Path) else value
    return tree


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            # Options belong to one class, and are not handed on to another.
            replaced = key in COMPONENTS and "name" in old and value.get("name", old["name"]) != old["name"]
            replaced &= {old.get("name"), value.get("name")} != {"transformer", "causal"}  # these share theirs
            value = value if replaced else _merge(old, value)
        merged[key] = value
    for key in ("denoiser", "masking"):
        if key in merged:
            merged[key] = {"name": Settings.model_fields[key].default.name} | merged[key]
    return merged


def _with_implied(merged: dict[str, Any], chosen: Container[str], resumed: Settings | None) -> dict[str, Any]:
    """With the keys that the denoiser asks for, except those that were `chosen` along with it.

    It has the last word on its own options. A resumed run keeps what was implied when it began.
    """
    options = dict(merged.get("denoiser", {}))
    name = str(options.pop("name", "transformer"))
    implied = registry.lookup("denoiser", name).implied_settings(registry.complete_options("denoiser", name, options))
    task = registry.lookup("task", str(merged["task"]["name"]))
    of_task = {f"task.{option}" for option in inspect.signature(task).parameters}
    applying = (key for key in implied if key in of_task or not key.startswith("task."))
    wanted = {key: implied[key] for key in applying if key not in chosen or key.startswith("denoiser.")}
    if "task.tokens" in chosen and flatten(merged)["task.tokens"] != implied.get("task.tokens"):
        wanted = {key: value for key, value in wanted.items() if key not in _OF_THE_TOKENIZER}
    if resumed is not None and resumed.denoiser.name == name:
        stored = flatten(resumed.model_dump(mode="json"))
        wanted = {key: stored[key] for key in wanted if key in stored}
    return _merge(merged, nested(wanted))


def _with_waiting_options(settings: Settings, changes: Container[str]) -> Component:
    """The masking, with what `masking_options` holds for it. Its own options win, unless the others are newer."""
    name, options = settings.masking.name, settings.masking.options
    for key, value in settings.masking_options.get(name, {}).items():
        is_newer = f"masking_options.{name}.{key}" in changes and f"masking.{key}" not in changes
        if is_newer or key not in options:
            options[key] = value
    return Component(name=name, **options)


def _check_keys(model: type[BaseModel], values: Any, prefix: str) -> None:
    if not isinstance(values, Mapping):
        return
    for key, value in values.items():
        if key not in model.model_fields:
            raise unknown("config key", f"{prefix}{key}", (prefix + name for name in model.model_fields))
        section = model.model_fields[key].annotation
        if isinstance(section, type) and issubclass(section, Section):
            _check_keys(section, value, f"{prefix}{key}.")


def _check_waiting_options(settings: Settings, changes: Collection[str]) -> None:
    """A slip in the options of a masking or decoder that is not in use should not lie in wait."""
    sections = {"masking": settings.masking_options, "decoder": settings.evaluation.decoder_options}
    for kind, section in sections.items():
        for name, options in section.items():
            # A config may hold options for a plug-in that is not loaded today.
            if name in registry.BUILT_IN[kind] or any(f"{kind}_options.{name}." in key for key in changes):
                registry.complete_options(kind, name, options)


def _steps_of(layer: Mapping[str, Any]) -> int:
    given = {"max_steps": layer["trainer.max_steps"]} if "trainer.max_steps" in layer else {}
    return validate({"task": {"name": ""}, "trainer": given}).trainer.max_steps


def _preset_steps(layers: Sequence[Mapping[str, Any]], stated: int | None) -> int:
    """The length of the last config that is a preset in its own right, as gpu/sudoku is on top of strong/sudoku."""
    for layer in reversed(layers):
        if stated and layer.get("preset_steps"):
            return stated
        if layer is not layers[-1] and "preset" in layer and "trainer.max_steps" in layer:
            return _steps_of(layer)
    return _steps_of(layers[0])


def _rescale(settings: Settings, layers: Sequence[Mapping[str, Any]]) -> None:
    """Keeps a run's shape when its length is overridden. A count is a share of the length that it was set beside."""
    steps = settings.trainer.max_steps
    for dotted in _STEP_COUNTS:
        name, key = dotted.split(".")
        section = getattr(settings, name)
        origin = next((layer for layer in reversed(layers) if dotted in layer), layers[0])
        has_length = origin is layers[0] or "trainer.max_steps" in origin
        if not (value := getattr(section, key)) or not has_length or (meant_for := _steps_of(origin)) == steps:
            continue
        count = 1 / (1 - value) if key == "ema_decay" else value
        # A count that is a default, or longer than the whole run, was not chosen as a share of so short a run.
        is_share = dotted in origin and count < meant_for
        count *= steps / meant_for if is_share or steps < meant_for else max(steps / max(meant_for, _USUAL_STEPS), 1)
        if key == "ema_decay":
            section.ema_decay = round(1 - 1 / max(count, 1), 12)
        else:
            # A smoke test of a long preset should not validate after every step.
            least = min(value, 50, ceil(steps / 3)) if key == "val_check_interval" else 1
            setattr(section, key, max(least, ceil(count - 1e-9)))
