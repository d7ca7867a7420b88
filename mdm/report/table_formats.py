"""A table of values, and its forms. Labels are users' text, so each form escapes them in its own way."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

# A `percent` or `number` may also be an `Estimate`, under the kind of the same name with `±` after it.
Kind = Literal["text", "count", "percent", "percent±", "number", "number±", "fine"]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "×": r"$\times$"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {
    letter: f"$\\{name}$" for letter, name in zip("ατρσγ", ("alpha", "tau", "rho", "sigma", "gamma"), strict=True)
}


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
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
        """It needs the package booktabs."""

        def line(cells: Sequence[str]) -> str:
            escaped = ("".join(_LATEX.get(character, character) for character in " ".join(c.split())) for c in cells)
            return " & ".join(escaped).replace("\u2013", "--") + r" \\"

        alignment = "".join("l" if kind == "text" else "r" for kind in self.columns.values())
        head = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", line(list(self.columns)), r"\midrule"]
        return "\n".join([*head, *map(line, self.formatted()), r"\bottomrule", r"\end{tabular}", ""])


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
    """A spreadsheet would take such text for a formula."""
    return f"'{text}" if re.match(r"\s*[=+\-@]|[\t\r]", text) else text
