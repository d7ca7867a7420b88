"""A table of values, and its forms. Labels are users' text, so each form escapes them in its own way."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mdm.evaluation.statistics import Estimate
from mdm.system import AnyDict, AnyMapping

from .latex import latex_table

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@]|[\t\r]|\s*(\d+|{_MONTH})( *[-/:] *\d+| *[-/ ]{_MONTH})+\s*$|\s*{_MONTH} ?\d+\s*$", re.IGNORECASE
)


class Percent(Estimate):
    """A share, which is shown as a percentage."""


def percent(share: float | Sequence[Any] | None) -> Percent | None:
    """From a share, or from one with its interval."""
    if share is None:
        return None
    return Percent(*share) if isinstance(share, Sequence) else Percent(share)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    question: str  # that it answers
    caption: str
    rows: Sequence[AnyMapping]  # by the column's head: text, a number, an `Estimate`, a `Percent` or None

    @cached_property
    def columns(self) -> AnyDict:
        """By head, a column's first value. A column without any is left out."""
        heads = dict.fromkeys(head for row in self.rows for head in row)
        values = {head: [row[head] for row in self.rows if row.get(head) is not None] for head in heads}
        return {head: own[0] for head, own in values.items() if own}

    @property
    def is_text(self) -> list[bool]:
        return [isinstance(value, str) for value in self.columns.values()]

    @property
    def name_columns(self) -> int:
        """How many columns at the left say what a row is about."""
        return min([*self.is_text, False].index(False), 3) or 1

    @cached_property
    def cells(self) -> list[list[str]]:
        return [[shown(row.get(head)) for head in self.columns] for row in self.rows]

    def files(self, stem: str, caption: str) -> dict[str, bytes]:
        """In CSV, shares are fractions, and an interval takes two further columns. Its mark says that it is UTF-8."""
        rows = [dict(pair for head in self.columns for pair in _raw(head, row.get(head))) for row in self.rows]
        heads = [part for head in self.columns for part in (head, f"{head} low", f"{head} high")]
        heads = [head for head in heads if any(head in row for row in rows)]
        lines = [heads, *(map(row.get, heads) for row in rows)]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(_inert, line) for line in lines)
        return {
            f"{stem}.csv": text.getvalue().encode("utf-8-sig", "replace"),
            f"{stem}.tex": latex_table(caption, [*self.columns], self.cells, self.is_text).encode(errors="replace"),
        }


def shown(value: Any) -> str:
    if isinstance(value, Estimate):
        scale, form, unit = (100, "z.1f", "%") if isinstance(value, Percent) else (1, "z.2f", "")
        middle, *ends = (format(scale * part, form) for part in value if part is not None)
        return middle + unit + (f" [{', '.join(ends)}]" if ends else "")
    if isinstance(value, float):
        return f"{value:z,.0f}" if abs(value) >= 100 else f"{value:z.3g}"
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else value


def _raw(head: str, value: Any) -> Iterator[tuple[str, Any]]:
    for end, part in zip(("", " low", " high"), value if isinstance(value, Estimate) else [value], strict=False):
        if part is not None:
            yield head + end, part


def _inert(value: Any) -> Any:
    """A spreadsheet would take some text for a formula, a date or a time."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.match(value) else value
