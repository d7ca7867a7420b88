"""From a user's file to its bytes, and from bytes to text.

Nothing is guessed about an encoding. Bytes that do not decode become a mark: they matter only where they are used.
"""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InvalidProblem, UserError

MAX_FILE_SIZE = 4 * 2**30  # bytes, once unpacked
MAX_LINE_LENGTH = 1_000_000  # characters
_ANY_FILE_MAY_UNPACK_TO, _MAX_UNPACKING_RATIO = 2**27, 200  # real data packs to a tenth or so
_BLOCK = 2**20

_MARK_UNDECODABLE = "mdm.mark"
codecs.register_error(_MARK_UNDECODABLE, lambda error: ("\udcff", error.end))
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")  # that mark, or a JSON escape that is half a character


def text_stream(stream: io.BufferedReader, encoding: str | None = None) -> io.TextIOWrapper:
    """The form of Unicode that the first bytes show, or else `encoding`, or else UTF-8. Lines end with a line feed."""
    shown = json.detect_encoding(stream.peek(4))
    chosen = encoding if encoding and shown == "utf-8" else shown
    try:
        b"\0\0\0\0".decode(encoding or shown, _MARK_UNDECODABLE)
    except (LookupError, ValueError):
        raise UserError(f"--data.encoding: {encoding!r} is no encoding of text, such as windows-1252.") from None
    return io.TextIOWrapper(stream, chosen, _MARK_UNDECODABLE)


def to_text(content: bytes, encoding: str | None = None) -> str:
    return text_stream(io.BufferedReader(io.BytesIO(content)), encoding).read()


def read_text(path: Path) -> str:
    with open_unpacked(path) as stream:
        return text_stream(stream).read()


def is_decoded(text: str) -> bool:
    return text.isascii() or not _LONE_SURROGATE.search(text)


def require_decoded(text: str) -> str:
    """For text that is about to be used."""
    if not is_decoded(text):
        raise InvalidProblem(
            "some bytes are no text in the encoding that was used; name the right one, "
            "as in --data.encoding windows-1252"
        )
    return text


def check_unpacked_size(path: Path, packed: int, unpacked: int) -> None:
    """`packed` is the size on disk, which a pipe does not have."""
    if unpacked > MAX_FILE_SIZE:
        raise UserError(f"{path} is beyond the limit of {MAX_FILE_SIZE >> 30} GiB. Split it.")
    if packed and unpacked > max(_ANY_FILE_MAY_UNPACK_TO, _MAX_UNPACKING_RATIO * packed):
        raise UserError(
            f"{path} unpacks beyond the limit of {_MAX_UNPACKING_RATIO} times its size. "
            "If it is meant to, save it as CSV or JSON Lines, without compression."
        )


@contextmanager
def open_unpacked(path: Path, on_progress: Callable[[float], None] = lambda _: None) -> Iterator[io.BufferedReader]:
    """The file's bytes, unpacked if it is gzipped. `on_progress` is told the share that has been read."""
    try:
        size = path.stat().st_size
        check_unpacked_size(path, size, size)
        with path.open("rb") as file:

            def on_read(unpacked: int) -> None:
                check_unpacked_size(path, size, unpacked)
                on_progress(file.tell() / size if size else 0)

            is_gzip = file.peek(2).startswith(b"\x1f\x8b")
            if is_gzip and size:  # unpacking is far faster than reading rows, so a bomb is found before the first
                trial, unpacked = gzip.GzipFile(fileobj=file), 0
                while block := trial.read(_BLOCK):
                    check_unpacked_size(path, size, unpacked := unpacked + len(block))
                file.seek(0)
            yield io.BufferedReader(_CountedStream(gzip.GzipFile(fileobj=file) if is_gzip else file, on_read))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or cut-off gzip file ({error}).") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:  # UTF-16 was named, and the first bytes do not give its byte order
        raise UserError(f"{path} is not in that --data.encoding ({error}).") from None


class _CountedStream(io.RawIOBase):
    """Tells `on_read` how many bytes have come from the stream so far."""

    def __init__(self, stream: io.BufferedIOBase, on_read: Callable[[int], None]) -> None:
        self.stream, self.on_read, self.total = stream, on_read, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(buffer)
        self.total += count
        self.on_read(self.total)
        return count
