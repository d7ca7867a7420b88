"""What is costly to make is kept on disk, under a key that covers all that it depends on, the code included."""

import gzip
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_dir

from mdm.config.code import code_digest
from mdm.problem.strata import Stratum
from mdm.problem.task import Problem, Task
from mdm.system import AnyMapping, UserError, failing_to, file_digest, warn, write_atomically

from .splits import Split, generate


def cache_folder() -> Path:
    return Path(os.environ.get("MDM_CACHE") or user_cache_dir("mdm", appauthor=False))


def cached(path: Path, make: Callable[[], bytes | Iterable[bytes]]) -> Path:
    """The path of an entry, once it is there and has its checksum. Of several processes, one makes it for all."""
    checksum = path.with_suffix(".sha256")
    with failing_to(f"use {path.parent} as the cache", "Set MDM_CACHE."):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_suffix(".lock")).acquire()
    with lock:
        if path.exists() and checksum.exists():
            if checksum.read_bytes() == file_digest(path).encode():
                return path
            warn(f"The cached {path} is damaged or cut off. Making it again.")
        write_atomically(path, make())
        write_atomically(checksum, file_digest(path).encode())
    return path


def remembered_digest(path: Path) -> str:
    """A file's hash. A large one is read only once, until the system says that it has been written to."""
    status = path.stat()
    if status.st_size < 2**20:
        return file_digest(path)
    name = f"hash-{status.st_dev}-{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}.txt"
    return cached(cache_folder() / name, lambda: file_digest(path).encode()).read_text()


def pack(value: Any) -> bytes:
    return gzip.compress(json.dumps(value, default=plain).encode(), compresslevel=1, mtime=0)


def unpack(content: bytes) -> Any:
    return json.loads(gzip.decompress(content))


@dataclass
class CachedGenerator:
    """Generates a task's problems, each set only once."""

    task: Task
    options: AnyMapping | None  # those that the task was built with; if they are unknown, nothing is cached
    disjoint: bool = True  # see `draw`

    def problems(self, split: Split, seed: int, count: int, stratum: Stratum | None = None) -> list[Problem]:
        """Up to `count` problems: fewer if there are no more."""
        path = self.path_for(split, ".json.gz", seed, count, stratum, self.disjoint, np.__version__)
        if path is None:
            return generate(self.task, split, seed, count, stratum, self.disjoint)
        cached(path, lambda: pack(generate(self.task, split, seed, count, stratum, self.disjoint)))
        return [Problem(*row) for row in unpack(path.read_bytes())]

    def path_for(self, kind: str, suffix: str, *identity: Any) -> Path | None:
        """Where to keep something that depends on the task and on `identity`; None if the task cannot be told again."""
        code = code_digest(type(self.task), with_built_in=True)  # None for a class without a file, as in a notebook
        if code is None or self.options is None:
            return None
        key = hashlib.sha256(repr((code, _own_code(), sorted(self.options.items()), identity)).encode()).hexdigest()
        return cache_folder() / f"{type(self.task).__name__.lower()}-{kind}-{key[:20]}{suffix}"


@cache
def _own_code() -> str:
    """A hash of the packages of mdm that generate, read and encode problems."""
    root = Path(__file__).parents[1]
    files = sorted(
        file for package in ("data", "tables", "problem", "system") for file in (root / package).glob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def plain(value: Any) -> Any:
    if isinstance(value, Problem):
        return value.prompt, value.answer, value.difficulty, *([dict(value.metadata)] if value.metadata else [])
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise UserError(f"A problem's metadata must be JSON values, and a {type(value).__name__} is not one.")
