"""Short names for tasks, layouts, maskings, decoders and denoisers, and the checking of their options.

Configs and runs hold only names and options, never a path to code. A name means a built-in class,
an installed entry point, or a class from a plug-in file that the user named.
"""

import inspect
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, Field, ValidationError, create_model

from mdm.problem.layout import Layout
from mdm.problem.task import Task
from mdm.system import AnyDict, AnyMapping, UserError, permitting, quote, unknown, warn

from .code import code_digest, file_of
from .numbers import WithLimits

ClassT = TypeVar("ClassT", bound=type)
ModelT = TypeVar("ModelT", bound=BaseModel)
MAX_POSITIONS = 2**18
_OF_EVERY_TASK = ("problem_column", "answer_column")  # options that a task has without declaring them

_BASES = {
    "task": "mdm.problem.task:Task",
    "layout": "mdm.problem.layout:Layout",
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
    "layout": {  # every task has these, and may have others of its own
        "sequence": "mdm.problem.layout:SequenceLayout",
        "rotary": "mdm.problem.layout:RotaryLayout",
        "relative": "mdm.problem.layout:RelativeLayout",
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
        "self_taught": "mdm.masking.self_taught:SelfTaught",
        "grpo": "mdm.masking.grpo:GRPO",
        "prism": "mdm.masking.prism:PRISM",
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
        "info_gain": "mdm.decoding.info_gain:InfoGain",
        "prism": "mdm.decoding.prism:PRISM",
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
    """A decorator that makes a subclass of Task, Layout, Masking, Decoder or Denoiser available under `name`."""

    def add(cls: ClassT) -> ClassT:
        kind = _kind_of(cls)
        if kind is None:
            raise UserError(
                f"{cls.__name__} must subclass mdm.Task, mdm.Layout, mdm.Masking, mdm.Decoder or mdm.Denoiser."
            )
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


@contextmanager
def with_users_code(
    plugins: Iterable[str | Path] = (), trust_remote_code: bool = False, allow_changes: bool = False
) -> Iterator[None]:
    """What every command and public function begins with: it loads the plug-ins, and holds the two permissions."""
    load_plugins(plugins)
    with permitting(trust_remote_code, allow_changes):
        yield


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


def lookup(kind: str, name: str, also: Iterable[str] = ()) -> Any:
    """The class of that name. A message about an unknown one lists the names in `also` too."""
    if name.startswith("<"):
        raise UserError(
            f"The {kind} was an object of the class {name.strip('<>')}, which a checkpoint cannot rebuild by name. "
            f"Pass it, as in DiffusionModule.load_from_checkpoint(path, {kind}=...), or train with a class that has "
            "a name from `mdm.register` and keeps its arguments as attributes."
        )
    if name in _registered[kind]:
        return _registered[kind][name]
    installed = _installed(kind)
    sources = {entry.value for entry in installed.select(name=name)} | {BUILT_IN[kind].get(name)}
    if len(rivals := sorted(filter(None, sources))) > 1:
        raise UserError(f"The {kind} {quote(name)} is installed twice, as {' and '.join(rivals)}. Uninstall one.")
    if name in BUILT_IN[kind]:
        return resolve_name(BUILT_IN[kind][name])
    if name not in installed.names:
        error = unknown(kind, name, {*BUILT_IN[kind], *_registered[kind], *installed.names, *also})
        raise UserError(f"{error} For a {kind} of your own, pass --plugin FILE.py or install its package.")
    try:
        cls = installed[name].load()
    except Exception as error:
        raise UserError(f"The installed {kind} {quote(name)} failed to load: {error!r}") from error
    if not isinstance(cls, type) or _kind_of(cls) != kind:
        raise UserError(f"The entry point {installed[name].value} is not a subclass of mdm.{kind.title()}.")
    return cls


def complete_options(kind: str, name: str, given: AnyMapping) -> AnyDict:
    """The options, checked and with every default filled in, as plain values for a config file."""
    return _check(kind, name, given).model_dump(mode="json", by_alias=True)


def build(kind: str, name: str, options: AnyMapping, *arguments: Any) -> Any:
    cls = lookup(kind, name)
    if missing := sorted(getattr(cls, "__abstractmethods__", ())):
        raise UserError(f"The {kind} {quote(name)} must define {', '.join(missing)}.")
    checked = _check(kind, name, options)
    values = {key.removeprefix("option_"): value for key, value in checked}
    undeclared = {key: values.pop(key) for key in _OF_EVERY_TASK if hasattr(checked, key)}
    part = cls(*arguments, **values)
    vars(part).update(undeclared)
    return part


def build_layout(name: str, task: Task) -> Layout:
    layout = (task.layouts.get(name) or lookup("layout", name, also=task.layouts))(task)
    if layout.length() > MAX_POSITIONS:
        raise UserError(
            f"With these --task options a problem takes up to {layout.length():,} positions in the layout {name}, "
            f"and the limit is {MAX_POSITIONS:,}. Make the task smaller."
        )
    return layout


def describe(kind: str, part: Any) -> AnyDict:
    """The `name` and options from which `build` makes this object again.

    If there are none, the name is the class's in angle brackets, which nothing is registered under.
    """
    name = name_of(kind, type(part))
    with suppress(AttributeError, ValueError):
        given = getattr(part, "_constructed_with", None)  # a denoiser's, which need not keep its options
        if given is None:
            given = {option: getattr(part, option) for option in defaults_of(kind, name)}
        return {"name": name, **complete_options(kind, name, given)}
    return {"name": f"<{type(part).__name__}>"}


def name_of(kind: str, cls: type) -> str:
    """The name that stands for the class, or else its own in angle brackets."""
    names = [name for name, other in _registered[kind].items() if other is cls]
    names += [entry.name for entry in _installed(kind) if entry.value == f"{cls.__module__}:{cls.__qualname__}"]
    return _built_in_name(kind, cls) or next(iter(names), f"<{cls.__name__}>")


def family_of(kind: str, name: str) -> str | None:
    """The built-in class whose options this one has: itself, or the nearest ancestor with a constructor."""
    with suppress(UserError):  # its plug-in is not loaded
        constructed = (base for base in lookup(kind, name).__mro__ if "__init__" in vars(base))
        return next(filter(None, (_built_in_name(kind, base) for base in constructed)), None)
    return None


def shared_options(kind: str, source: str, name: str, options: AnyMapping) -> AnyDict:
    """Those of one class's options that hold for another of its family: it has them, with the same default."""
    if (family := family_of(kind, source)) is None or family != family_of(kind, name):
        return {}
    theirs, ours = defaults_of(kind, source), defaults_of(kind, name)
    return {key: value for key, value in options.items() if key in ours and ours[key] == theirs.get(key)}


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
    own = (name for name, cls in layout.task.layouts.items() if cls is type(layout))
    return next(own, name_of("layout", type(layout)))


def explain(error: ValidationError, prefix: str) -> UserError:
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


def checked(model: type[ModelT], given: AnyMapping, what: str, prefix: str = "") -> ModelT:
    """Checks keys and values that a user gave. `what` says what such a key is, as in `key of a study`."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    if strangers := given.keys() - known:
        raise unknown(f"{what}:", min(map(str, strangers)), known)
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise explain(error, prefix) from None


def _check(kind: str, name: str, given: AnyMapping) -> BaseModel:
    return checked(_options_of(lookup(kind, name)), given, f"option of the {kind} {name}", f"{kind}.")


def defaults_of(kind: str, name: str) -> AnyDict:
    """Each option of the class, with its default."""
    return {str(field.alias): field.default for field in _options_of(lookup(kind, name)).model_fields.values()}


@cache
def _options_of(cls: Any) -> type[BaseModel]:
    """A model with a field for each argument of the class's constructor, and with `**options` for its parent's too."""
    fields: AnyDict = {}
    for owner in (base for base in cls.__mro__ if "__init__" in vars(base)):
        declared = vars(owner).get("__dataclass_fields__", {})
        hints = get_type_hints(owner if declared else owner.__init__, localns={"Layout": Layout}, include_extras=True)
        parameters = list(inspect.signature(owner.__init__).parameters.values())
        for parameter in parameters[1 + (_kind_of(cls) == "denoiser") :]:  # after self, and a denoiser's specification
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            if callable(factory := getattr(declared.get(parameter.name), "default_factory", None)):
                default = factory()
            hint = hints.get(parameter.name, type(default) if isinstance(default, int | float | str) else Any)
            # The prefix keeps an option such as `copy` clear of pydantic's own attributes.
            fields.setdefault(f"option_{parameter.name}", (hint, Field(default, alias=parameter.name)))
        if parameters[-1].kind != inspect.Parameter.VAR_KEYWORD:
            break
    if _kind_of(cls) == "task":
        fields |= {
            name: (str | None, Field(None, alias=name)) for name in _OF_EVERY_TASK if f"option_{name}" not in fields
        }
    return create_model(cls.__name__, __base__=WithLimits, **fields)


def _built_in_name(kind: str, cls: type) -> str | None:
    """By its path, so that no other class is imported."""
    paths = ((name, *path.split(":")) for name, path in BUILT_IN[kind].items())
    return next(
        (name for name, module, own in paths if own == cls.__name__ and cls.__module__.startswith(module)), None
    )


def _installed(kind: str) -> EntryPoints:
    return _entry_points_on(tuple(sys.path)).select(group=f"mdm.{kind}s")


@cache
def _entry_points_on(path: tuple[str, ...]) -> EntryPoints:
    """Reading every package's metadata takes tens of milliseconds."""
    return EntryPoints(entry for kind in _BASES for entry in entry_points(group=f"mdm.{kind}s"))


def _is_redefinition(cls: type, earlier: type) -> bool:
    """Whether one definition has run twice: in a notebook, or from a file that was imported again or copied."""
    new, old = (file.read_bytes() if (file := file_of(each)) else each.__module__ for each in (cls, earlier))
    return cls.__qualname__ == earlier.__qualname__ and new == old


def _kind_of(cls: type) -> str | None:
    ancestors = {f"{base.__module__}:{base.__name__}" for base in cls.__mro__}  # by name: no import of torch
    return next((kind for kind, base in _BASES.items() if base in ancestors), None)
