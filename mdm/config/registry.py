"""Short names for tasks, maskings, decoders and denoisers, and the checking of their options.

Configs and runs hold only names and options, never a path to code. A name means a built-in class,
an installed entry point, or a class from a plug-in file that the user named.
"""

import dataclasses
import inspect
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, Field, ValidationError, create_model

from mdm.config.code import code_digest, file_of
from mdm.config.numbers import WithLimits
from mdm.problem.layout import COMMON_LAYOUTS, Layout
from mdm.problem.task import Task
from mdm.system.console import warn
from mdm.system.errors import UserError, quote, unknown

ClassT = TypeVar("ClassT", bound=type)
MAX_POSITIONS = 2**18

_BASES = {
    "task": "mdm.problem.task:Task",
    "masking": "mdm.masking.base:Masking",
    "decoder": "mdm.decoding.base:Decoder",
    "denoiser": "mdm.denoiser.base:Denoiser",
}
BUILT_IN = {
    "task": {
        "addition": "mdm.tasks.addition:Addition",
        "countdown": "mdm.tasks.countdown:Countdown",
        "listops": "mdm.tasks.listops:ListOps",
        "maze": "mdm.tasks.maze:Maze",
        "program": "mdm.tasks.program:Program",
        "sudoku": "mdm.tasks.sudoku:Sudoku",
        "text": "mdm.tasks.text:Text",
        "reasoning_gym": "mdm.tasks.reasoning_gym:ReasoningGym",
    },
    "masking": {
        "uniform": "mdm.masking.uniform:Uniform",
        "papl": "mdm.masking.papl:PAPL",
        "puma": "mdm.masking.puma:PUMA",
        "oracle": "mdm.masking.oracle:OraclePrefix",
        "mgdm": "mdm.masking.mgdm:MGDM",
        "rollout": "mdm.masking.rollout:Rollout",
        "deduce": "mdm.masking.deduce:Deduce",
        "next_token": "mdm.masking.next_token:NextToken",
    },
    "decoder": {
        "confidence": "mdm.decoding.confidence:Confidence",
        "oracle": "mdm.decoding.oracle:Oracle",
        "random": "mdm.decoding.random:Random",
        "remask": "mdm.decoding.remask:Remask",
        "left_to_right": "mdm.decoding.left_to_right:LeftToRight",
        "checked": "mdm.decoding.checked:Checked",
        "repair": "mdm.decoding.repair:Repair",
        "revise": "mdm.decoding.revise:Revise",
        "deduce": "mdm.decoding.deduce:Deduce",
        "entropy_bound": "mdm.decoding.published:EntropyBound",
        "remdm": "mdm.decoding.published:ReMDM",
        "p2": "mdm.decoding.published:P2",
        "mgdm": "mdm.decoding.published:EasyFirst",
    },
    "denoiser": {
        "transformer": "mdm.denoiser.transformer:Transformer",
        "looped": "mdm.denoiser.looped:Looped",
        "candidates": "mdm.denoiser.candidates:Candidates",
        "causal": "mdm.denoiser.causal:Causal",
        "pretrained": "mdm.denoiser.pretrained:Pretrained",
    },
}
_registered: dict[str, dict[str, type]] = {kind: {} for kind in _BASES}


def register(name: str) -> Callable[[ClassT], ClassT]:
    """A decorator that makes a subclass of Task, Masking, Decoder or Denoiser available under `name`."""

    def add(cls: ClassT) -> ClassT:
        kind = _kind_of(cls)
        if kind is None:
            raise UserError(f"{cls.__name__} must subclass mdm.Task, mdm.Masking, mdm.Decoder or mdm.Denoiser.")
        if name in BUILT_IN[kind]:
            raise UserError(f"There is a {kind} named {quote(name)} already. Give {cls.__name__} another name.")
        earlier = _registered[kind].get(name)
        if earlier is not None and not _is_redefinition(cls, earlier):
            raise UserError(
                f"There is a {kind} named {quote(name)} already, from {file_of(earlier) or earlier.__module__}. "
                f"Give {cls.__name__} another name."
            )
        for installed in _installed(kind).select(name=name):
            if installed.module.partition(".")[0] != cls.__module__.partition(".")[0]:
                warn(f"The {kind} {quote(name)} is now {cls.__name__}, and not the installed {installed.value}.")
        for with_built_in in (False, True):  # hashes the code as it runs now, before anyone can edit it
            code_digest(cls, with_built_in=with_built_in)
        _registered[kind][name] = cls
        return cls

    return add


def load_plugins(files: Iterable[str | Path]) -> None:
    """Runs each Python file once, so that its `register` decorators take effect."""
    for file in files:
        path = Path(file).resolve()
        name = f"mdm_plugin_{path.stem}_{zlib.crc32(bytes(path)):x}"
        if name in sys.modules:
            continue
        spec = spec_from_file_location(name, path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise UserError(f"--plugin {file}: there is no such Python file.")
        module = sys.modules[name] = module_from_spec(spec)
        sys.path.append(str(path.parent))  # it may import the files beside it
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f"{file}, line {lines[-1]}" if lines else file
            raise UserError(f"The plug-in {where} failed: {type(error).__name__}: {error}") from error


def lookup(kind: str, name: str) -> Any:
    _refuse_unnamed(kind, name)
    if name in _registered[kind]:
        return _registered[kind][name]
    installed = _installed(kind)
    sources = {entry.value for entry in installed.select(name=name)} | {BUILT_IN[kind].get(name)}
    if len(rivals := sorted(filter(None, sources))) > 1:
        raise UserError(f"The {kind} {quote(name)} is installed twice, as {' and '.join(rivals)}. Uninstall one.")
    if name in BUILT_IN[kind]:
        return resolve_name(BUILT_IN[kind][name])
    if name not in installed.names:
        error = unknown(kind, name, {*BUILT_IN[kind], *_registered[kind], *installed.names})
        raise UserError(f"{error} For a {kind} of your own, pass --plugin FILE.py or install its package.")
    try:
        cls = installed[name].load()
    except Exception as error:
        raise UserError(f"The installed {kind} {quote(name)} failed to load: {error!r}") from error
    if not isinstance(cls, type) or _kind_of(cls) != kind:
        raise UserError(f"The entry point {installed[name].value} is not a subclass of mdm.{kind.title()}.")
    return cls


def complete_options(kind: str, name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options, checked and with every default filled in, as plain values for a config file."""
    return _check(kind, name, given).model_dump(mode="json", by_alias=True)


def build(kind: str, name: str, options: Mapping[str, Any], *arguments: Any) -> Any:
    cls = lookup(kind, name)
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise UserError(f"The {kind} {quote(name)} must define {', '.join(missing)}.")
    checked = _check(kind, name, options)
    return cls(*arguments, **{key.removeprefix("option_"): value for key, value in checked})


def build_layout(name: str, task: Task) -> Layout:
    _refuse_unnamed("layout", name)
    layouts: dict[str, type[Layout]] = {**COMMON_LAYOUTS, **task.layouts}
    if name not in layouts:
        raise unknown("layout", name, layouts)
    layout = layouts[name](task)
    if layout.length() > MAX_POSITIONS:
        raise UserError(
            f"With these --task options a problem takes up to {layout.length():,} positions in the layout {name}, "
            f"and the limit is {MAX_POSITIONS:,}. Make the task smaller."
        )
    return layout


def describe(kind: str, part: Any) -> dict[str, Any]:
    """The `name` and options from which `build` makes this object again.

    If there are none, the name is the class's in angle brackets, which nothing is registered under.
    """
    cls = type(part)
    path = f"{cls.__module__}:{cls.__qualname__}"
    names = [name for name, other in _registered[kind].items() if other is cls]
    names += [
        name
        for name, other in BUILT_IN[kind].items()
        if other.endswith(f":{cls.__name__}") and lookup(kind, name) is cls
    ]
    names += [entry.name for entry in _installed(kind) if entry.value == path]
    signature = inspect.signature(cls.__init__)
    with suppress(IndexError, AttributeError, TypeError, ValueError):
        if kind == "denoiser":
            arguments, keywords = part._constructed_with
            options = dict(list(signature.bind(part, *arguments, **keywords).arguments.items())[2:])
            for parameter in signature.parameters.values():
                options |= options.pop(parameter.name, {}) if parameter.kind == parameter.VAR_KEYWORD else {}
        else:
            options = {name: getattr(part, name) for name in inspect.signature(cls).parameters}
        return {"name": names[0], **complete_options(kind, names[0], options)}
    return {"name": f"<{cls.__name__}>"}


def description_of(cls: type) -> str | None:
    """What a class says of itself to a report's reader: its `description`, or its docstring's first paragraph.

    A parent's does not count: a subclass of one scheme is another scheme.
    """
    docstring = inspect.cleandoc(vars(cls).get("__doc__") or "")
    is_made_up = docstring.startswith(f"{cls.__name__}(")  # by `dataclass`
    summary = "" if is_made_up else " ".join(docstring.partition("\n\n")[0].split())
    return vars(cls).get("description") or summary or None


def describe_layout(layout: Layout) -> str:
    """The name from which `build_layout` makes it again, or else its class's in angle brackets."""
    layouts = {**COMMON_LAYOUTS, **layout.task.layouts}
    return next((name for name, cls in layouts.items() if cls is type(layout)), f"<{type(layout).__name__}>")


def explain(error: ValidationError, prefix: str = "") -> UserError:
    """The first of pydantic's findings, in terms of the key that the user wrote."""
    finding = error.errors()[0]
    key = prefix + ".".join(str(part) for part in finding["loc"] if str(part).replace("_", "").isalnum())
    if finding["type"] == "missing":
        return UserError(f"{key} must be given.")
    message = finding["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if finding["type"] == "less_than_equal" and isinstance(limit := finding["ctx"]["le"], int) and limit >= 100:
        message = f"it is beyond the limit of {limit:,}"
    got = "" if isinstance(finding["input"], dict) else f" (got {quote(str(finding['input']))})"
    return UserError(f"Bad value for {key}: {message}{got}.")


def _check(kind: str, name: str, given: Mapping[str, Any]) -> BaseModel:
    model = _options_of(kind, lookup(kind, name))
    options = [field.removeprefix("option_") for field in model.model_fields]
    for key in given:
        if key not in options:
            raise unknown(f"option of the {kind} {name}:", key, options)
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise explain(error, prefix=f"{kind}.") from None


@cache
def _options_of(kind: str, cls: Any) -> type[BaseModel]:
    """A model with a field for each argument of the class's constructor."""
    constructed_by = next(parent for parent in cls.__mro__ if "__init__" in vars(parent))
    is_dataclass = "__dataclass_fields__" in vars(constructed_by)
    hints = get_type_hints(cls if is_dataclass else cls.__init__, localns={"Layout": Layout}, include_extras=True)
    factories = {field.name: field.default_factory for field in dataclasses.fields(cls)} if is_dataclass else {}
    parameters = list(inspect.signature(cls).parameters.values())
    fields: dict[str, Any] = {}
    for parameter in parameters[1:] if kind == "denoiser" else parameters:  # the first is its specification
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        default = ... if parameter.default is parameter.empty else parameter.default
        if callable(factory := factories.get(parameter.name)):
            default = factory()
        hint = hints.get(parameter.name, type(default) if isinstance(default, int | float | str) else Any)
        # The prefix keeps an option such as `copy` clear of pydantic's own attributes.
        fields[f"option_{parameter.name}"] = (hint, Field(default, alias=parameter.name))
    return create_model(cls.__name__, __base__=WithLimits, **fields)


def _installed(kind: str) -> EntryPoints:
    return _entry_points_on(tuple(sys.path)).select(group=f"mdm.{kind}s")


@cache
def _entry_points_on(path: tuple[str, ...]) -> EntryPoints:
    """Reading every package's metadata takes tens of milliseconds."""
    return EntryPoints(entry for kind in _BASES for entry in entry_points(group=f"mdm.{kind}s"))


def _refuse_unnamed(kind: str, name: str) -> None:
    if name.startswith("<"):
        raise UserError(
            f"The {kind} was an object of the class {name.strip('<>')}, which a checkpoint cannot rebuild by name. "
            f"Pass it, as in DiffusionModule.load_from_checkpoint(path, {kind}=...), or train with a class that has "
            "a name from `mdm.register` and keeps its arguments as attributes."
        )


def _is_redefinition(cls: type, earlier: type) -> bool:
    """Whether one definition has run twice: in a notebook, or from a file that was imported again or copied."""
    new, old = (file.read_bytes() if (file := file_of(each)) else each.__module__ for each in (cls, earlier))
    return cls.__qualname__ == earlier.__qualname__ and new == old


def _kind_of(cls: type) -> str | None:
    ancestors = {f"{base.__module__}:{base.__name__}" for base in cls.__mro__}  # by name: no import of torch
    return next((kind for kind, base in _BASES.items() if base in ancestors), None)
