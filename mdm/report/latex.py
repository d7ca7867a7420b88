"""A table or a figure as LaTeX, with its caption. They need the packages booktabs, graphicx and longtable.

LaTeX does the measuring: a table that is wider than the text is scaled down to it. One that is longer than a page
becomes a `longtable` of several blocks.
"""

import textwrap
import unicodedata
from collections.abc import Sequence

_LINES_A_PAGE = 40
_FEW_COLUMNS = 7
_HEAD_LETTERS, _CELL_LETTERS = 10, 36  # in a line of a column's title, and of a cell

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--"}
_ESCAPES |= {"×": r"$\times$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "→": r"$\to$", "ℓ": r"$\ell$"}
_ESCAPES |= dict.fromkeys(map(chr, [*range(0x2400, 0x2420), 0xFFFD]), "?")  # what stands for a control character
_ESCAPES |= {"±": r"$\pm$", "“": "``", "”": "''"}
_ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}
_ESCAPES |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


def latex_table(caption: str, head: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    is_crowded = len(head) > _FEW_COLUMNS
    cells = [[_lines(cell, text, is_crowded) for cell, text in zip(row, is_text, strict=True)] for row in rows]
    tallest = max((len(lines) for row in cells for lines in row), default=1)
    at_once = max(_LINES_A_PAGE // tallest, 1)
    blocks = [_block(head, cells[start : start + at_once], is_text) for start in range(0, len(rows), at_once)]
    title = rf"\caption{{{_escaped(caption)}}}"
    if len(blocks) > 1:
        lines = [r"\begin{longtable}{@{}c@{}}", *(rf"{row} \\" for row in (title, *blocks)), r"\end{longtable}"]
    else:  # a float, which unlike a longtable also works on a page of two columns
        lines = [r"\begin{table}[htbp]\centering", title + r"\smallskip", *blocks, r"\end{table}"]
    return "\n".join([*lines, ""])


def latex_figure(caption: str, file: str) -> str:
    graphic = rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{file}}}"
    lines = [r"\begin{figure}[htbp]\centering", graphic, rf"\caption{{{_escaped(caption)}}}", r"\end{figure}"]
    return "\n".join([*lines, ""])


def _block(head: Sequence[str], rows: Sequence[Sequence[list[str]]], is_text: Sequence[bool]) -> str:
    sides = ["l" if text else "r" for text in is_text]
    titles = [textwrap.wrap(title, _HEAD_LETTERS, break_long_words=False) for title in head]
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\footnotesize\setlength{\tabcolsep}{3pt}%",
        rf"\begin{{tabular}}{{@{{}}{''.join(sides)}@{{}}}}",
        r"\toprule",
        _row(titles, sides, align="b"),
        r"\midrule",
        *(_row(row, sides, align="t") for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _row(cells: Sequence[Sequence[str]], sides: Sequence[str], align: str) -> str:
    """A cell of several lines is a table of its own, aligned at its top or its bottom."""
    parts = []
    for lines, side in zip(cells, sides, strict=True):
        text = r" \\ ".join(map(_escaped, lines))
        parts.append(rf"\begin{{tabular}}[{align}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if lines[1:] else text)
    return " & ".join(parts) + r" \\"


def _lines(cell: str, is_text: bool, is_crowded: bool) -> list[str]:
    """In a crowded table, an interval or a spread stands below its number."""
    if is_text:
        return textwrap.wrap(cell, _CELL_LETTERS) or [""]
    return cell.split(maxsplit=1) if is_crowded else [cell]


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in " ".join(text.split()))
