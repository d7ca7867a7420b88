"""Rows in Parquet. A few bytes of it can stand for gigabytes, so its size is worked out before it is unpacked."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow
from pyarrow import compute, parquet, types

from mdm.problem.task import Task
from mdm.system import UserError
from mdm.system.text import MAX_LINE_LENGTH, check_unpacked_size

from .fields import Row, fields_of

_BATCH = 256  # rows
_BYTES_A_VALUE = 32  # about what Python takes for the smallest


def parquet_rows(task: Task, content: bytes, path: Path, encoding: str | None) -> Iterator[Row]:
    """A row's line is its number, from 1."""
    try:
        _check_size(content, path)
        file, number = parquet.ParquetFile(pyarrow.BufferReader(content), page_checksum_verification=True), 0
        for batch in file.iter_batches(_BATCH, use_threads=False):
            for record in batch.to_pylist():
                yield Row(number := number + 1, fields_of(task, record, encoding))
    except MemoryError:
        raise UserError(f"{path} unpacks beyond the limit of this machine's memory. Split it.") from None
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} is a damaged or cut-off Parquet file ({error}).") from None


def _check_size(content: bytes, path: Path) -> None:
    """The footer gives the size of the pages and the count of the values, but not how often a long text is repeated."""
    footer, packed = parquet.read_metadata(pyarrow.BufferReader(content)), path.stat().st_size or len(content)
    pages = values = 0
    texts: set[str] = set()
    prefixed: set[str] = set()  # texts that share their beginnings, which Arrow cannot read as dictionaries
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for index in range(group.num_columns):
            chunk = group.column(index)
            pages += chunk.total_uncompressed_size
            values += chunk.num_values * max(_BYTES_A_VALUE, footer.schema.column(index).length or 0)
            if chunk.physical_type == "BYTE_ARRAY":
                is_prefixed = any(name.startswith("DELTA") for name in chunk.encodings)
                (prefixed if is_prefixed else texts).add(chunk.path_in_schema)
    check_unpacked_size(path, packed, max(pages, values))

    # As a dictionary, a text is in memory once, however often it occurs.
    file = parquet.ParquetFile(pyarrow.BufferReader(content), read_dictionary=sorted(texts - prefixed))
    total = rows = 0
    for batch in file.iter_batches(8 if prefixed else _BATCH, use_threads=False):
        size = sum(map(_unpacked_size, batch.columns))
        check_unpacked_size(path, packed, total := total + size)
        if size > _BATCH * MAX_LINE_LENGTH:
            raise UserError(f"{path}, from line {rows + 1}: beyond the limit of {MAX_LINE_LENGTH:,} characters a row.")
        rows += len(batch)


def _unpacked_size(array: pyarrow.Array) -> int:
    if types.is_dictionary(array.type):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if types.is_nested(array.type) else array.nbytes
