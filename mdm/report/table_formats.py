"""A table of values, and its forms. Labels are users' text, so each form escapes them in its own way."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from mdm.report.latex import latex_table

# A `percent` or `number` may also be an `Estimate`, under the kind of the same name with `±` after it.
Kind = Literal["text", "count", "percent", "percent±", "number", "number±", "fine"]

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@]|[\t\r]|\s*(\d+|{_MONTH})( *[-/:] *\d+| *[-/ ]{_MONTH})+\s*$|\s*{_MONTH} ?\d+\s*$", re.IGNORECASE
)


@dataclass(frozen=True)
class Table:
    name: str  # of its heading and its files
    title: str  # what it holds
    note: str
    columns: Mapping[str, Kind]
    rows: Sequence[Sequence[Any]]  # None where a value is undefined

    def formatted(self) -> list[list[str]]:
        return [list(map(shown, row, self.columns.values())) for row in self.rows]

    def csv(self) -> str:
        """Shares are fractions, and an interval takes two further columns."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        ends = {title: ("", " low", " high") if kind.endswith("±") else ("",) for title, kind in self.columns.items()}
        writer.writerow(_inert(title + end) for title in ends for end in ends[title])
        for row in self.rows:
            writer.writerow(
                cell for value, kind in zip(row, self.columns.values(), strict=True) for cell in _raw(value, kind)
            )
        return text.getvalue()

    def latex(self) -> str:
        is_text = [kind == "text" for kind in self.columns.values()]
        return latex_table(f"{self.title}. {self.note}", list(self.columns), self.formatted(), is_text)

    def texts(self) -> list[str]:
        """Its distinct labels."""
        return list(dict.fromkeys(cell for row in self.rows for cell in row if isinstance(cell, str)))

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The mark at the start of the CSV tells a spreadsheet that it is UTF-8."""
        return {
            f"{self.name}.csv": self.csv().encode("utf-8-sig", "replace"),
            f"{self.name}.tex": self.latex().encode(errors="replace"),
        }


def shown(value: Any, kind: Kind) -> str:
    if value is None:
        return "–"
    if kind.endswith("±"):
        middle, low, high = (shown(part, "percent" if kind == "percent±" else "number") for part in value)
        return middle if value[1] is None else f"{middle} [{low.rstrip('%')}, {high.rstrip('%')}]"
    return format(value, {"text": "", "count": ",.0f", "percent": "z.1%", "number": "z.2f", "fine": "z.4f"}[kind])


def _raw(value: Any, kind: Kind) -> Iterator[Any]:
    for part in (value or [None] * 3) if kind.endswith("±") else [value]:
        yield (
            ""
            if part is None
            else _inert(str(part))
            if kind == "text"
            else f"{part:.6g}"
            if isinstance(part, float)
            else part
        )


def _inert(text: str) -> str:
    """A spreadsheet would take such text for a formula, or for a date or a time, as it would the stratum 4-7."""
    return f"'{text}" if _NOT_TEXT.match(text) else text
