"""What the public functions take, brought into one form: a file of problems, one or several things."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from mdm.data.fitting import Rows, file_of
from mdm.system import AnyDict, AnyMapping

Overrides = AnyMapping | None  # config keys, dotted or nested


class UsersCode(TypedDict, total=False):
    """The keyword arguments of every function that makes or opens a run.

    Attributes:
        plugins: Python files that register tasks, layouts, maskings, decoders or denoisers.
        trust_remote_code: let a Hugging Face model's own code run during this call.
        allow_changes: go on although a setting, a plug-in or a base model has changed. Every later result says so.
    """

    plugins: Iterable[str | Path]
    trust_remote_code: bool
    allow_changes: bool


def file_key(key: str, data: str | Path | Rows | None) -> AnyDict:
    return {} if data is None else {key: data if isinstance(data, str | os.PathLike) else file_of(data)}


def listed(one_or_more: Any) -> list[Any]:
    if one_or_more is None or one_or_more is False:
        return []
    is_several = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str | Mapping)
    return list(one_or_more) if is_several else [one_or_more]
