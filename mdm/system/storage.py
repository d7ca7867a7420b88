"""Writing files so that a crash or a full disk never leaves half of one, and checking their formats."""

import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mdm.system.errors import RunFailure, UserError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise RunFailure(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
            "Make room or choose another place, then run the command again (with --resume, if it was training)."
        ) from error


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Writes a sibling file, forces it to disk and renames it, so `path` is always whole: old or new."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def replacing(folder: Path, *, last: str, stale: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a place to write to. Only once all is written there does it replace the entries of `folder`.

    The file `last` vouches for the others, so it goes first and comes last. `stale` entries are removed.
    Anything else in the folder is the user's, and stays.
    """
    staging = folder / f".{last}.partial"
    try:
        with writing(folder):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
        try:
            yield staging
        except RunFailure as failure:
            raise RunFailure(str(failure).replace(str(staging), str(folder))) from failure
        with writing(folder):  # renaming takes no room
            written = sorted(staging.iterdir(), key=lambda path: path.name == last)
            (staging / ".old").mkdir()
            for name in dict.fromkeys([last, *stale, *(path.name for path in written)]):
                if (folder / name).exists():
                    (folder / name).rename(staging / ".old" / name)
            for path in written:
                path.rename(folder / path.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def is_intact_zip(path: Path) -> bool:
    """Whether every member of an archive, such as one that torch saved, has its checksum. Torch does not look."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # the reader raises all manner of things
        return False


def write_json_lines(path: Path, lines: Iterable[Mapping[str, Any]], format_number: int) -> None:
    texts = (json.dumps({"format": format_number, **line}, default=float) for line in lines)
    write_atomically(path, (f"{text}\n".encode() for text in texts))


def check_format(stored: Any, supported: int, path: str | Path) -> None:
    number = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(number, int) or number < 1:
        raise UserError(f"{path} has no valid format number, so mdm did not write it.")
    if number > supported:
        raise UserError(
            f"{path} has format {number}, and this version of mdm reads up to {supported}. Upgrade mdm-reasoning."
        )


def file_name(label: str) -> str:
    """The label itself if that is safe on any file system, and otherwise a form that no other label shares."""
    plain = re.sub(r"[^a-z0-9_.=-]+", "-", label.lower()).strip("-.")[:60]
    return label if label and plain == label else f"{plain or 'label'}-{zlib.crc32(label.encode()):08x}"


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
