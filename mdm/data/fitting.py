"""Settings that come from the data: a task's options that its training file decides, and rows held in memory."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mdm.config import registry
from mdm.config.resolve import override
from mdm.config.settings import DataSettings, Settings
from mdm.data.cache import cache_folder
from mdm.problem.task import Problem, Task
from mdm.system.errors import UserError, quote
from mdm.system.storage import write_atomically
from mdm.tables.reader import read_problems

Rows = Iterable[Mapping[str, Any] | tuple[Any, Any]]


def fitted_to_data(settings: Settings) -> Settings:
    """The settings, with the task's options filled in from its data. They then stay with the run."""
    task, data = registry.build("task", settings.task.name, settings.task.options), settings.data
    if settings.only_evaluates:
        if data.train_file or not data.test_file:
            raise UserError("A frozen model takes a --data.test_file, and no --data.train_file.")
        if settings.task.options.get("shots") and not settings.task.options.get("examples_file"):
            raise UserError("--task.shots needs --task.examples_file, since there is no training file.")
        data = data.model_copy(update={"train_file": data.test_file})  # it decides only the strata and the room
    found = options_from(task, data)
    if not found:
        return settings
    options = registry.complete_options("task", settings.task.name, settings.task.options | dict(found))
    return override(settings, {"task": options})


def fitted_to_evaluation(settings: Settings, stored: Settings) -> Settings:
    """Examples follow an evaluation's overrides. With a pattern, a pretrained model takes any reference."""
    options, before = settings.task.options, stored.task.options
    if settings.denoiser.name == "pretrained" and options.get("answer_pattern"):
        settings = override(settings, {"task.cut_references": True})
    if options.get("examples_file") != before.get("examples_file"):
        settings = override(settings, {"task.examples": None})
    has_other_examples = any(options.get(key) != before.get(key) for key in ("examples_file", "shots"))
    return fitted_to_data(settings) if has_other_examples else settings


def options_from(task: Task, data: DataSettings) -> Mapping[str, Any]:
    def read(file: str | None = data.train_file) -> list[Problem]:
        if file is None:
            raise UserError(f"The task {type(task).__name__} learns from a file. Pass one as --data.train_file.")
        options: dict[str, Any] = {"encoding": data.encoding, "skip_invalid": data.skip_invalid, "quiet": True}
        return list(read_problems(task, Path(file), **options).problems)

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


def keep_rows(settings: Settings, folder: Path) -> Settings:
    """The cache may be deleted, so the files that `file_of` made are copied into a run's folder, and named there."""
    for _, file in _files_of_rows(settings):
        if not (folder / file.name).exists():
            write_atomically(folder / file.name, file.read_bytes())
    return with_kept_rows(settings, folder)


def with_kept_rows(settings: Settings, folder: Path) -> Settings:
    """The settings with the copies that the folder has, wherever it has been moved."""
    copies = {key: folder.absolute() / file.name for key, file in _files_of_rows(settings)}
    kept = {key: str(copy) for key, copy in copies.items() if copy.exists()}
    return settings.model_copy(update={"data": settings.data.model_copy(update=kept)})


def _files_of_rows(settings: Settings) -> Iterator[tuple[str, Path]]:
    for key in ("train_file", "test_file"):
        file = Path(getattr(settings.data, key) or "")
        if re.fullmatch(r"rows-[0-9a-f]{16}\.jsonl", file.name):
            yield key, file
