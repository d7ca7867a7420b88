"""Settings that come from the data: a task's options that its training file decides, and rows held in memory."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mdm.config import registry
from mdm.config.building import build_part, is_frozen
from mdm.config.resolve import override
from mdm.config.settings import Component, DataSettings, Settings
from mdm.problem.task import Problem, Task
from mdm.system import AnyDict, AnyMapping, UserError, quote, write_atomically
from mdm.tables.reader import ProblemFile, read_problems

from .cache import cache_folder, cached
from .source import source_of
from .splits import in_split

Rows = Iterable[AnyMapping | tuple[Any, Any]]


def fitted_to_data(settings: Settings) -> Settings:
    """The settings, with the task's options filled in from its data. They then stay with the run."""
    data = settings.data
    if is_frozen(settings.denoiser):  # its test file decides only the strata and the room
        data = data.model_copy(update={"train_file": data.test_file})
    found = options_from(build_part("task", settings.task), data)
    if not found:
        return settings
    options = registry.complete_options("task", settings.task.name, settings.task.options | dict(found))
    return override(settings, {"task": options})


def fitted_to_evaluation(settings: Settings, trained: Component | None) -> Settings:
    """The settings, with what the task changes for an evaluation. `trained` is the task's section in training."""
    task = registry.lookup("task", settings.task.name)
    changes = task.options_to_evaluate(settings.task.options, trained and trained.options)
    return fitted_to_data(override(settings, {"task": changes})) if changes else settings


def options_from(task: Task, data: DataSettings) -> AnyMapping:
    def read(*files: str) -> list[Problem]:
        if not (files or data.train_file):
            raise UserError(f"The task {type(task).__name__} learns from a file. Pass one as --data.train_file.")
        options: AnyDict = {"encoding": data.encoding, "skip_invalid": data.skip_invalid, "quiet": True}
        whole = ProblemFile.joined([read_problems(task, Path(file), **options) for file in files or data.train_files])
        trains = np.any([in_split(whole.keys, share) for share in source_of("train", data, task).shares], axis=0)
        marked = zip(whole.problems, trains, strict=True)
        return [each if kept else replace(each, metadata={**each.metadata, "held out": True}) for each, kept in marked]

    return task.options_from_data(read)


def file_of(rows: Rows) -> Path:
    """The rows as a file in the cache, so that they are read like any other, and a row's line is its number."""

    def record(row: Any) -> AnyDict:
        if isinstance(row, Mapping):
            return dict(row)
        if isinstance(row, tuple | list) and len(row) == 2:
            return {"prompt": row[0], "answer": row[1]}
        raise UserError(f"A row should be a dictionary or a pair of prompt and answer, not {quote(repr(row))}.")

    content = "".join(f"{json.dumps(record(row), default=str)}\n" for row in rows).encode()
    return cached(cache_folder() / f"rows-{hashlib.sha256(content).hexdigest()[:16]}.jsonl", lambda: content)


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
        file = Path(str(getattr(settings.data, key)))
        if re.fullmatch(r"rows-[0-9a-f]{16}\.jsonl", file.name):
            yield key, file
