"""From the bytes of a user's file to lines: compression, encodings and line endings."""

import codecs
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from mdm.problem.records import Line
from mdm.system.errors import UserError

MAX_LINE_LENGTH = 1_000_000  # characters

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, with which it begins
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a workbook", b"\xd0\xcf\x11\xe0": "a workbook", b"PAR1": "Parquet"}
_PLAIN = {
    **dict.fromkeys((0xFEFF, 0x200B, 0x1A), ""),  # marks of joined files, zero-width spaces, DOS's end of file
    **dict.fromkeys((0xA0, 0x2009, 0x202F, 0x3000), " "),
    **{0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)},  # the full-width forms of East Asian keyboards
}


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("mdm-windows-1252", _as_windows_1252)  # what is not UTF-8 usually came from Windows


def read_lines(path: Path, on_progress: Callable[[int], None]) -> Iterator[Line]:
    """Streams the file's lines, and now and then reports how many of its bytes are read."""
    try:
        with path.open("rb") as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            text = io.TextIOWrapper(stream, _encoding(stream.peek(1024)[:1024], path), "mdm-windows-1252")
            for number in count(1):
                line = text.readline(MAX_LINE_LENGTH + 1)
                if not line:
                    return
                line = line.removesuffix("\n")
                if len(line) > MAX_LINE_LENGTH:
                    raise UserError(f"{path}, line {number}: beyond the limit of {MAX_LINE_LENGTH:,} characters.")
                if number % 256 == 0 and raw.seekable():
                    on_progress(raw.tell())
                yield Line(number, line.translate(_PLAIN))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is a damaged or cut-off gzip file ({error}).") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def _encoding(head: bytes, path: Path) -> str:
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise UserError(f"{path} is {kind}. Save it as CSV, TSV, JSON Lines or plain text.")
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if b"\0" not in head:
        return "utf-8"
    # In UTF-16 without a mark, every other byte of plain text is zero.
    for encoding, zeros, rest in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if zeros.count(0) > len(zeros) / 2 and rest.count(0) < len(rest) / 10:
            return encoding
    raise UserError(f"{path} is not a text file. Save it as CSV, TSV, JSON Lines or plain text.")
