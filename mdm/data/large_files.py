"""Large files are read once. Their problems are then kept in the cache, and only those in use come into memory."""

import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import ipc

from mdm.problem.task import Problem
from mdm.system import AnyDict
from mdm.tables.reader import ProblemFile, Skipped

from .cache import cached, plain

_TEXTS = ("prompt", "answer", "metadata")
_NUMBERS = {"difficulties": pyarrow.float64(), "keys": pyarrow.int64(), "lines": pyarrow.int64()}
_SCHEMA = pyarrow.schema(dict.fromkeys(_TEXTS, pyarrow.large_string()) | _NUMBERS)


def kept_file(path: Path, read: Callable[[], Iterable[ProblemFile]]) -> ProblemFile:
    """The file that is kept at `path`, an Arrow file. If it is not there, `read` gives its parts."""

    def content() -> Iterator[bytes]:
        """A part at a time, so that the whole is never in memory."""
        buffer = io.BytesIO()
        with ipc.new_file(buffer, _SCHEMA) as writer:
            for part in read():
                notes = {"skipped": part.skipped, "left_out": part.left_out, "rated": part.rated, "notes": part.notes}
                writer.write_batch(_as_batch(part), custom_metadata={"notes": json.dumps(notes)})
                yield buffer.getvalue()
                buffer.truncate(buffer.seek(0))
        yield buffer.getvalue()

    return _load(cached(path, content))


class CachedProblems(Sequence[Problem]):
    """The problems of such a file. `take` reads each part of it at most once."""

    def __init__(self, path: Path, sizes: Sequence[int]) -> None:
        self.path, self.starts = path, np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: int | slice) -> Any:
        rows = np.array(range(len(self))[index])
        return self.take(rows) if isinstance(index, slice) else self.take(rows[None])[0]

    def __iter__(self) -> Iterator[Problem]:
        for start, stop in pairwise(self.starts):
            yield from self[start:stop]

    def take(self, rows: np.ndarray) -> list[Problem]:
        order, taken = np.argsort(rows), list[Problem]()
        parts, firsts = np.unique(self.starts.searchsorted(rows[order], side="right") - 1, return_index=True)
        with pyarrow.OSFile(str(self.path)) as source:  # not mapped: every page that was touched would stay in memory
            file = ipc.open_file(source)
            for part, own in zip(parts.tolist(), np.split(rows[order], firsts)[1:], strict=True):
                batch = file.get_batch(part).take(own - self.starts[part])
                taken += map(_problem, *(batch[name].to_pylist() for name in (*_TEXTS, "difficulties")))
        return [taken[place] for place in np.argsort(order)]


def _problem(prompt: str, answer: str, metadata: str | None, difficulty: float) -> Problem:
    whole = int(difficulty) if difficulty.is_integer() else difficulty
    return Problem(prompt, answer, whole, json.loads(metadata) if metadata else {})


def _as_batch(part: ProblemFile) -> pyarrow.RecordBatch:
    problems = part.problems
    metadata = [json.dumps(dict(p.metadata), default=plain) if p.metadata else None for p in problems]
    texts = [[p.prompt for p in problems], [p.answer for p in problems], metadata]
    return pyarrow.record_batch([*texts, *(getattr(part, name) for name in _NUMBERS)], schema=_SCHEMA)


def _load(path: Path) -> ProblemFile:
    parts = []
    with pyarrow.OSFile(str(path)) as source:
        file = ipc.open_file(source)
        for index in range(file.num_record_batches):
            batch, metadata = file.get_batch_with_custom_metadata(index)
            notes: AnyDict = json.loads(metadata["notes"])
            notes["skipped"] = [Skipped(*each) for each in notes["skipped"]]
            notes |= {name: np.array(batch[name]) for name in _NUMBERS}
            parts.append(ProblemFile([], **notes))
    whole = ProblemFile.joined(parts)
    whole.problems = CachedProblems(path, [len(part.keys) for part in parts])
    return whole
