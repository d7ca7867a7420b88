"""From a user's file to its text."""

import gzip
import json
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

from mdm.system.errors import UserError

MAX_FILE_SIZE = 4 * 2**30  # bytes, once unpacked


def read_content(path: Path) -> bytes:
    """The file's bytes, unpacked if it is gzipped."""
    too_large = UserError(f"{path} is beyond the limit of {MAX_FILE_SIZE >> 30} GiB. Split it.")
    try:
        if path.stat().st_size > MAX_FILE_SIZE:
            raise too_large
        with path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            content = bytearray()
            while len(content) <= MAX_FILE_SIZE and (part := stream.read(2**24)):
                content += part
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or cut-off gzip file ({error}).") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_SIZE:
        raise too_large
    return bytes(content)


def to_text(content: bytes) -> str:
    """From any form of Unicode, or from what Windows saves."""
    return (
        UnicodeDammit(content, [json.detect_encoding(content), "windows-1252"]).unicode_markup or "" if content else ""
    )
