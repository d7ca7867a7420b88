"""Generated problems, kept on disk under a key that covers everything they depend on, the code included."""

import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_dir

from mdm.config.code import code_digest
from mdm.data.generation import generate
from mdm.data.splits import Split
from mdm.problem.strata import Stratum
from mdm.problem.task import Problem, Task
from mdm.system.console import warn
from mdm.system.errors import UserError
from mdm.system.storage import write_atomically

DAMAGE = (EOFError, ValueError, TypeError, KeyError, zlib.error, gzip.BadGzipFile)  # of a .json.gz file


def cache_folder() -> Path:
    return Path(os.environ.get("MDM_CACHE") or user_cache_dir("mdm", appauthor=False))


def locked(path: Path) -> AbstractContextManager[Any]:
    """Of several ranks or runs, one makes an entry of the cache, and the others wait for it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path.with_suffix(".lock")).acquire()
    except OSError as error:
        raise UserError(f"Cannot use {path.parent} as the cache: {error.strerror}. Set MDM_CACHE.") from None


def pack(value: Any) -> bytes:
    return gzip.compress(json.dumps(value, default=plain).encode(), compresslevel=1, mtime=0)


def unpack(content: bytes) -> Any:
    return json.loads(gzip.decompress(content))


@dataclass
class CachedGenerator:
    """Generates a task's problems, each set only once."""

    task: Task
    options: Mapping[str, Any] | None  # those that the task was built with; if they are unknown, nothing is cached
    disjoint: bool = True  # see `draw`

    def problems(self, split: Split, seed: int, count: int, stratum: Stratum | None = None) -> list[Problem]:
        """Up to `count` problems: fewer if there are no more."""
        path = self.path_for(split, ".json.gz", seed, count, stratum, self.disjoint, np.__version__)
        if path is None:
            return generate(self.task, split, seed, count, stratum, self.disjoint)
        with locked(path):
            if not path.exists():
                problems = generate(self.task, split, seed, count, stratum, self.disjoint)
                write_atomically(path, pack(problems))
                if not any(problem.metadata for problem in problems):  # those are to be as JSON gives them back
                    return problems
            content = path.read_bytes()
        try:  # after the lock, so that the processes do this side by side
            return [Problem(*row) for row in unpack(content)]
        except DAMAGE:
            warn(f"The cached problems in {path} are damaged or cut off. Generating them again.")
            with locked(path):
                write_atomically(path, content := pack(generate(self.task, split, seed, count, stratum, self.disjoint)))
            return [Problem(*row) for row in unpack(content)]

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
