"""What the public functions take, brought into one form: a file of problems, one or several things."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mdm.data.fitting import Rows, file_of

Plugins = Iterable[str | Path]


def file_key(key: str, data: str | Path | Rows | None) -> dict[str, Any]:
    return {} if data is None else {key: data if isinstance(data, str | os.PathLike) else file_of(data)}


def listed(one_or_more: Any) -> list[Any]:
    if one_or_more is None or one_or_more is False:
        return []
    is_several = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str | Mapping)
    return list(one_or_more) if is_several else [one_or_more]
