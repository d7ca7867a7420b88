"""Writing files so that a crash or a full disk never leaves half of one, and checking their formats."""

import json
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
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
