"""From a user's file to its text."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from bs4 import UnicodeDammit

from mdm.system.errors import UserError

MAX_FILE_SIZE = 4 * 2**30  # bytes, once unpacked
_BLOCK = 2**20


def read_blocks(path: Path, on_progress: Callable[[float], None] = lambda _: None) -> Iterator[bytes]:
    """The file's bytes, unpacked if it is gzipped, in blocks that end with a line feed. There is at least one."""
    too_large = UserError(f"{path} is beyond the limit of {MAX_FILE_SIZE >> 30} GiB. Split it.")
    try:
        if (size := path.stat().st_size) > MAX_FILE_SIZE:
            raise too_large
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            unpacked = 0
            while (block := stream.read(_BLOCK) + stream.readline(MAX_FILE_SIZE)) or not unpacked:
                if (unpacked := unpacked + max(len(block), 1)) > MAX_FILE_SIZE:
                    raise too_large
                yield block
                on_progress(raw.tell() / size if size else 0)  # a pipe has no size
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or cut-off gzip file ({error}).") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def to_text(content: bytes) -> str:
    """From any form of Unicode, or from what Windows saves."""
    return (
        UnicodeDammit(content, [json.detect_encoding(content), "windows-1252"]).unicode_markup or "" if content else ""
    )
