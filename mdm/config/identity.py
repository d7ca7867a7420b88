"""What makes two runs the same experiment: their settings, by each one's `Mark`, and the content of what they name.

Resuming, studies and reports all ask here.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from mdm.config import registry
from mdm.config.resolve import COMPONENTS
from mdm.config.settings import Mark, Settings, keys_marked
from mdm.system.errors import UserError

_FILE_KEYS = ("train_file", "test_file", "examples_file", "init_from")


def identity(settings: Settings, contents: Mapping[str, str] | None = None) -> dict[str, Any]:
    """By dotted key, all that decides what is trained. `contents` are the hashes of the files and the plug-ins."""
    values = dotted_keys(without_paths(settings.model_dump(mode="json")))
    decisive = {key: value for key, value in values.items() if not key.startswith(keys_marked(Mark.INCIDENTAL))}
    return decisive | {f"the content of {name}": digest for name, digest in (contents or {}).items()}


def differing_keys(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Between two identities. What an older one does not record cannot differ, and content counts before a name."""
    shared = [key for key in first if key in second]
    return [key for key in shared if first[key] != second[key] and f"the content of {key}" not in shared]


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The same in words; empty if there are none."""
    keys = differing_keys(before, now)
    return "; ".join(f"{key} was {before[key]!s:.80} and is now {now[key]!s:.80}" for key in keys)


def changed_settings(stored: Settings, given: Settings, *, within: tuple[str, ...] = ("",)) -> str:
    """The `differences` that keep a run from going on, among the keys that begin with one of `within`."""
    before, now = (identity(with_every_option(settings)) for settings in (stored, given))
    del before["data.train_file"]  # it may move or be saved again, since a resume compares its problems
    return differences({key: value for key, value in before.items() if key.startswith(within)}, now)


def with_every_option(settings: Settings) -> Settings:
    """An option that a class gained after the settings were stored has its default."""
    parts = {}
    for kind in COMPONENTS:
        part = getattr(settings, kind)
        with suppress(UserError):  # its class is not loaded
            parts[kind] = part.model_copy(update=registry.complete_options(kind, part.name, part.options))
    return settings.model_copy(update=parts)


def dotted_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting under its flag's name. One whose value is a mapping stays whole."""
    keys: dict[str, Any] = {}
    for name, value in config.items():
        keys |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
    return keys


def without_paths(config: Mapping[str, Any]) -> dict[str, Any]:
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


def is_local_path(option: str) -> bool:
    """Whether an option is an absolute path of this machine, and not just text that begins with a slash."""
    return Path(option).is_absolute() and bool(Path(option).name) and os.path.lexists(option)


def without_folder(source: str) -> str:
    """`held out from /home/me/sums.csv` becomes `held out from sums.csv`."""
    return re.sub(r"(^|(?<= ))(/|[A-Z]:\\)(?=\S)(.*[/\\])?", "", source, count=1)
