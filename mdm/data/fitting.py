"""Settings that come from the data: a task's options that its training file decides, and rows held in memory."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mdm.config import registry
from mdm.config.resolve import override
from mdm.config.settings import DataSettings, Settings
from mdm.data.cache import cache_folder
from mdm.data.reader import read_problems
from mdm.problem.task import Problem, Task
from mdm.system.errors import UserError, quote
from mdm.system.storage import write_atomically

Rows = Iterable[Mapping[str, Any] | tuple[Any, Any]]


def fitted_to_data(settings: Settings) -> Settings:
    """The settings, with the task's options filled in from its data. They then stay with the run."""
    found = options_from(registry.build("task", settings.task.name, settings.task.options), settings.data)
    if not found:
        return settings
    options = registry.complete_options("task", settings.task.name, settings.task.options | dict(found))
    return override(settings, {"task": options})


def options_from(task: Task, data: DataSettings) -> Mapping[str, Any]:
    def read() -> list[Problem]:
        if data.train_file is None:
            raise UserError(f"The task {type(task).__name__} learns from a file. Pass one as --data.train_file.")
        return list(read_problems(task, Path(data.train_file), skip_invalid=data.skip_invalid, quiet=True).problems)

    return task.options_from_data(read)


def file_of(rows: Rows) -> Path:
    """The rows as a file in the cache, so that they are read like any other, and a row's line is its number."""

    def record(row: Any) -> dict[str, Any]:
        if isinstance(row, Mapping):
            return dict(row)
        if isinstance(row, tuple | list) and len(row) == 2:
            return {"prompt": row[0], "answer": row[1]}
        raise UserError(f"A row should be a dictionary or a pair of prompt and answer, not {quote(repr(row))}.")

    content = "".join(f"{json.dumps(record(row), default=str)}\n" for row in rows).encode()
    path = cache_folder() / f"rows-{hashlib.sha256(content).hexdigest()[:16]}.jsonl"
    if not (path.exists() and path.read_bytes() == content):
        write_atomically(path, content)
    return path
