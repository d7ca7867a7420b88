"""A table of values, and its forms. Labels are users' text, so each form escapes them in its own way."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal

from mdm.report.latex import latex_table

# A kind that ends in `±` is an `Estimate`. `points` are a difference of two shares.
Kind = Literal["text", "count", "percent", "percent±", "points±", "percent with spread", "number", "number±", "fine"]

# What the further parts of a value are called in CSV.
_PARTS: dict[Kind, tuple[str, ...]] = {"percent with spread": ("", " spread")}
_PARTS |= dict.fromkeys(("percent±", "points±", "number±"), ("", " low", " high"))
_FORMATS = {"text": "", "count": ",.0f", "percent": "z.1%", "number": "z.2f", "fine": "z.4f"}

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

    @property
    def heads(self) -> list[str]:
        return [f"{title}, in points" if kind == "points±" else title for title, kind in self.columns.items()]

    @property
    def name_columns(self) -> int:
        """How many columns at the left say what a row is about."""
        return min(len(list(takewhile(lambda kind: kind == "text", self.columns.values()))), 3) or 1

    def formatted(self) -> list[list[str]]:
        return [list(map(shown, row, self.columns.values())) for row in self.rows]

    def csv(self) -> str:
        """Shares are fractions. An interval takes two further columns, and a spread one."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(_inert(title + part) for title, kind in self.columns.items() for part in _PARTS.get(kind, [""]))
        for row in self.rows:
            writer.writerow(
                cell for value, kind in zip(row, self.columns.values(), strict=True) for cell in _raw(value, kind)
            )
        return text.getvalue()

    def latex(self) -> str:
        is_text = [kind == "text" for kind in self.columns.values()]
        return latex_table(f"{self.title}. {self.note}", self.heads, self.formatted(), is_text)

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
    if kind not in _PARTS:
        return format(value, _FORMATS[kind])
    middle, *ends = (
        f"{part:z.2f}" if kind == "number±" else f"{100 * part:z.1f}" for part in value if part is not None
    )
    if kind.startswith("percent"):
        middle += "%"
    if not ends:
        return middle
    return f"{middle} ±{ends[0]}" if kind == "percent with spread" else f"{middle} [{', '.join(ends)}]"


def _raw(value: Any, kind: Kind) -> Iterator[Any]:
    parts = [value] if kind not in _PARTS else value or [None] * len(_PARTS[kind])
    for part in parts:
        if part is None:
            yield ""
        elif kind == "text":
            yield _inert(str(part))
        else:
            yield f"{part:.6g}" if isinstance(part, float) else part


def _inert(text: str) -> str:
    """A spreadsheet would take such text for a formula, or for a date or a time, as it would the stratum 4-7."""
    return f"'{text}" if _NOT_TEXT.match(text) else text
