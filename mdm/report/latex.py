"""A table as LaTeX that fits an article's page. It needs the package booktabs.

A table that is too wide is cut into several, each of which repeats the columns that name a row. One that is too
long is cut too, so that a page can break between the pieces.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

_PAGE = 335  # points; an article's text is 345 wide
_GAP = 8  # between two columns
_WIDEST_TEXT, _WIDEST_NAME = 150, 65  # a longer cell wraps
_ROWS = 45  # lines in a piece

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--"}
_ESCAPES |= {"×": r"$\times$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "→": r"$\to$", "ℓ": r"$\ell$"}
_ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}
_ESCAPES |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


def latex_table(head: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    names = range(min(next((i for i, text in enumerate(is_text) if not text), 1), 3))  # the columns that name a row
    widths = []
    for index, title in enumerate(head):
        widest = max(map(_width, [*title.split(), *(row[index] for row in rows)]), default=0)
        widths.append(min(widest, _WIDEST_NAME if index in names else _WIDEST_TEXT) if is_text[index] else widest)

    def cell(text: str, column: int, at: str = "t") -> str:
        if _width(text) <= widths[column]:
            return _escaped(text)
        # TeX would not break a long word, so it may break after every few characters.
        words = (
            r"\allowbreak{}".join(map(_escaped, textwrap.wrap(w, 7))) if _width(w) > widths[column] else _escaped(w)
            for w in text.split()
        )
        side = "right" if is_text[column] else "left"
        return rf"\parbox[{at}]{{{widths[column]:.0f}pt}}{{\ragged{side}\strut {' '.join(words)}\strut}}"

    def piece(columns: Sequence[int], own: Sequence[Sequence[str]]) -> Iterator[str]:
        yield rf"\noindent\begin{{tabular}}{{@{{}}{''.join('l' if is_text[i] else 'r' for i in columns)}@{{}}}}"
        yield from (r"\toprule", " & ".join(cell(head[i], i, "b") for i in columns) + r" \\", r"\midrule")
        yield from (" & ".join(cell(row[i], i) for i in columns) + r" \\" for row in own)
        yield from (r"\bottomrule", r"\end{tabular}\par\medskip")

    tallest = max(
        (
            -(-_width(row[i]) // (0.8 * widths[i]))
            for row in rows
            for i in range(len(head))
            if _width(row[i]) > widths[i]
        ),
        default=1,
    )
    at_once = max(int(_ROWS // tallest), 1)
    lines = [
        line
        for columns in _fitting(widths, names)
        for start in range(0, max(len(rows), 1), at_once)
        for line in piece(columns, rows[start : start + at_once])
    ]
    return "\n".join([rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}", *lines, "}", ""])


def _fitting(widths: Sequence[float], names: range) -> Iterator[list[int]]:
    columns = list(names)
    for index in range(len(names), len(widths)):
        if len(columns) > len(names) and sum(widths[i] + _GAP for i in [*columns, index]) - _GAP > _PAGE:
            yield columns
            columns = list(names)
        columns.append(index)
    yield columns


def _width(text: str) -> float:
    """In points, in the footnote size, and never too little."""
    narrow, wide = (len(re.findall(kind, text)) for kind in (r"[ .,:;'!()\[\]\-iljft]", r"[^ -~]|[A-Zmw%&#@=+<>]"))
    return 4.75 * len(text) - 1.6 * narrow + 2.6 * wide + 1.5 * len(re.findall("[MW]", text))


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in " ".join(text.split()))
