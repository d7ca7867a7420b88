"""What makes two runs the same experiment: their settings, by each one's `Mark`, and the content of what they name."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from mdm.system import AnyDict, AnyMapping, UserError

from . import registry
from .resolve import COMPONENTS
from .settings import Mark, Settings, keys_marked

_FILE_KEYS = ("train_file", "test_file", "examples_file", "init_from")


def identity(settings: Settings, contents: Mapping[str, str]) -> AnyDict:
    """By dotted key, all that decides what is trained. `contents` are the hashes of the files and the plug-ins."""
    config = settings.model_dump(mode="json")
    for kind in COMPONENTS:  # an option that a class gained after the settings were stored has its default
        with suppress(UserError):  # its class is not loaded
            config[kind] |= registry.complete_options(kind, config[kind]["name"], getattr(settings, kind).options)
    values = dotted_keys(without_paths(config))
    decisive = {key: value for key, value in values.items() if not key.startswith(keys_marked(Mark.INCIDENTAL))}
    return decisive | {f"the content of {name}": digest for name, digest in contents.items()}


def differing_keys(first: AnyMapping, second: AnyMapping) -> list[str]:
    """The keys in which two identities differ.

    What one of them does not record cannot differ. If both know a file's content, its name does not count.
    """
    shared = [key for key in first if key in second]
    return [key for key in shared if first[key] != second[key] and f"the content of {key}" not in shared]


def differences(before: AnyMapping, now: AnyMapping) -> list[str]:
    """Describes how two identities differ. Empty if they do not."""
    return [f"{key} was {before[key]!s:.80} and is now {now[key]!s:.80}" for key in differing_keys(before, now)]


def dotted_keys(config: AnyMapping) -> AnyDict:
    """Each setting under its flag's name. One whose value is a mapping stays whole."""
    keys: AnyDict = {}
    for name, value in config.items():
        keys |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    return keys


def without_paths(config: AnyMapping) -> AnyDict:
    """A config that names its files without their folders, and so is fit to leave this machine."""

    def cleaned(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return without_paths(value)
        if isinstance(value, list):
            return [cleaned(key, each) for each in value]
        if isinstance(value, str) and (key in _FILE_KEYS or is_local_path(value)):
            return PureWindowsPath(value).name  # it splits at both kinds of slash
        return value

    return {key: cleaned(key, value) for key, value in config.items()}


def shareable_config(settings: Settings) -> AnyDict:
    """The config for results: without folders, and with a hash in place of each option that holds the user's text."""
    config = without_paths(settings.model_dump(mode="json"))
    with suppress(UserError):  # its class has no name
        for option in filter(config["task"].get, registry.lookup("task", settings.task.name).private_options):
            config["task"][option] = hashlib.sha256(ascii(config["task"][option]).encode()).hexdigest()[:16]
    return config


def is_local_path(option: str) -> bool:
    """Whether an option is an absolute path of this machine, and not just text that begins with a slash."""
    return Path(option).is_absolute() and bool(Path(option).name) and os.path.lexists(option)


def without_folder(source: str) -> str:
    """`held out from /home/me/sums.csv` becomes `held out from sums.csv`."""
    return re.sub(r"(^|(?<= ))(/|[A-Z]:\\)(?=\S)(.*[/\\])?", "", source, count=1)
