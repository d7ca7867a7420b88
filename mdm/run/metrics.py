"""Reads metrics.csv, also after a spreadsheet has saved it again."""

import csv
import io
import re
from pathlib import Path

from mdm.system import UserError
from mdm.system.text import read_text


def read_metrics(path: Path) -> list[dict[str, float]]:
    """A row a logged step, each with its `step`, and without its empty cells."""
    return read_columns_and_rows(path)[1]


def read_columns_and_rows(path: Path) -> tuple[list[str], list[dict[str, float]]]:
    text = read_text(path) if path.exists() else ""
    header = re.search(r'^"?step"?([,;\t|]|\r|$)', text, re.MULTILINE)
    if not header:
        if text.strip():
            raise _damaged(path, "it has no header that begins with `step`")
        return ["step"], []
    reader = csv.reader(io.StringIO(text[header.start() :], newline=None), delimiter=header[1].strip("\r") or ",")
    try:
        names, *rows = reader
        if rows and len(rows[-1]) < len(names):
            rows.pop()  # a kill may have left half a line
        cells = ({name: cell for name, cell in zip(names, row, strict=False) if cell.strip()} for row in rows)
        numbers = [{name: float(cell.replace(",", ".")) for name, cell in row.items()} for row in cells if row]
        return list(filter(None, names)), [row | {"step": int(row["step"])} for row in numbers]
    except (csv.Error, ValueError, OverflowError, KeyError) as error:
        raise _damaged(path, f"a cell is not the number that it should be: {str(error)[:80]}") from None


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged, as {cause}. Mend it, or move it away to go on without the earlier curves.")
