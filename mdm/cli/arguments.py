"""What several commands share: dotted overrides and their help, the choice of a checkpoint, a task by name."""

import argparse
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import yaml

from mdm.config.numbers import is_list, parse_count
from mdm.config.settings import DataSettings, Section, Settings
from mdm.problem.strata import Stratum, label_of
from mdm.system import AnyDict, AnyMapping, UserError

if TYPE_CHECKING:
    from mdm.problem.task import Problem, Task

_JOINED = ("data.train_file", "task.stop", "task.ignore_columns")  # given twice, these take both values


def split_overrides(argv: Sequence[str]) -> tuple[list[str], AnyDict]:
    """Takes `--section.key VALUE` and `--section.key=VALUE` out of a command line. A bare one is true.

    A setting that is a list takes all the words up to the next flag.
    """
    flags, overrides, rest = [], {}, list(argv)
    joined: dict[str, list[str]] = {}
    while rest:
        word = rest.pop(0)
        dotted = re.fullmatch(r"--([\w-]+(?:\.[\w-]+)+)(?:=(.*))?", word, re.DOTALL)
        if not dotted:
            flags.append(word)
            continue
        key, text = dotted.groups()
        if text is None:
            words = list(takewhile(lambda word: not word.startswith("--"), rest))
            if not _takes_list(key) or "".join(words).startswith(("[", "null")):
                words = words[:1]
            del rest[: len(words)]
        else:
            words = [text]
        if key in _JOINED:
            words = joined[key] = joined.get(key, []) + words
        overrides[key] = words if len(words) > 1 else _value(key, words[0] if words else "true")
    return flags, overrides


def _takes_list(key: str) -> bool:
    name, _, rest = key.partition(".")
    section = Settings.model_fields[name].annotation if name in Settings.model_fields else None
    field = getattr(section, "model_fields", {}).get(rest)
    return key in _JOINED or (field is not None and is_list(field.annotation))


def _value(key: str, text: str) -> Any:
    """It stays text for the key's own type to convert, so a file may be called `007` or `no`, and a template `{a}`."""
    if text != "null" and (key.startswith(("task.", "denoiser.", "masking.")) or key.endswith("_file")):
        return text
    try:
        return yaml.safe_load(text) if text == "null" or text.startswith(("[", "{")) else text
    except yaml.YAMLError:
        raise UserError(f"--{key}: {text!r} is not a valid list or mapping, such as [1, 2].") from None


def count(text: str) -> int:
    """For argparse: a whole number, which may be written as 1e6."""
    return int(parse_count(text))


def given(**flags: Any) -> AnyDict:
    """The flags that were passed, as overrides: `data__skip_invalid` is `data.skip_invalid`."""
    return {key.replace("__", "."): value for key, value in flags.items() if value is not None and value is not False}


def picked(arguments: argparse.Namespace, *names: str) -> AnyDict:
    """Those flags, where they were passed, for the function whose arguments have the same names."""
    return given(**{name: getattr(arguments, name) for name in names})


def add_skip_invalid(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-invalid", action="store_true", help="name and count unusable problems, and go on")


def add_run(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument("run", nargs=None if required else "?", metavar="RUN", help="a run folder, or a checkpoint")
    parser.add_argument("--checkpoint", metavar="C", help="best (the default), last, a snapshot's name, or a path")
    parser.add_argument("--weights", choices=["ema", "raw"], help="default: the average, if the run kept one")


def add_task(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "task",
        metavar="TASK",
        help="addition, countdown, listops, maze, program, sudoku, text, reasoning_gym, or a plug-in's",
    )
    parser.epilog = "Set the task's options with --task.OPTION VALUE, as in --task.digits 8."


def refuse_overrides(arguments: argparse.Namespace, overrides: AnyMapping, *allowed: str, remedy: str = "") -> None:
    """`allowed` are the beginnings of the keys that the command does take."""
    if refused := [key for key in overrides if not key.startswith(allowed)]:
        only = "; only --task.OPTION" if "task." in allowed else ""
        raise UserError(f"`mdm {arguments.command}` takes no --{refused[0]}{only}. {remedy}".strip())


def task_from(arguments: argparse.Namespace, overrides: AnyMapping, **data: Any) -> "Task":
    """With the options that its data decide. `data` holds keys of that section."""
    from mdm.config import registry
    from mdm.config.resolve import checked_section, nested
    from mdm.data.fitting import options_from

    refuse_overrides(arguments, overrides, "task.")
    options = nested(overrides).get("task", {})
    task = registry.build("task", arguments.task, options)
    found = options_from(task, checked_section(DataSettings, data, "data.")) if data or task.can("generate") else {}
    return registry.build("task", arguments.task, {**options, **found}) if found else task


def print_problem(problem: "Problem", strata: Sequence[Stratum]) -> None:
    line = {"problem": problem.prompt, "answer": problem.answer, "difficulty": problem.difficulty}
    print(json.dumps(line | {"stratum": label_of(problem.difficulty, strata)}, default=float))


def describe_keys(*prefixes: str) -> str:
    """Each key that starts with one of the prefixes, with its default and its meaning."""

    def lines() -> Iterator[str]:
        for name, section in Settings.model_fields.items():
            fields = type(section.default).model_fields if isinstance(section.default, Section) else {}
            for key, field in fields.items():
                if f"{name}.{key}".startswith(prefixes):
                    yield f"  --{name}.{key} {json.dumps(field.default).strip(chr(34))}"
                    yield textwrap.fill(field.description or "", 100, initial_indent=" " * 8, subsequent_indent=" " * 8)

    return "config keys, with the defaults that a preset overrides:\n" + "\n".join(lines())
