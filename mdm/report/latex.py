"""A table or a figure as LaTeX, with its caption. They need the packages booktabs and graphicx.

LaTeX does the measuring: a table that is wider than the text is scaled down to it.
"""

import textwrap
import unicodedata
from collections.abc import Sequence

_LINES_A_PAGE = 36
_HEAD_LETTERS, _CELL_LETTERS = 12, 36  # in a line of a column's title, and of a cell

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--"}
_ESCAPES |= {"×": r"$\times$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "→": r"$\to$", "ℓ": r"$\ell$"}
_ESCAPES |= dict.fromkeys(map(chr, [*range(0x2400, 0x2420), 0xFFFD]), "?")  # what stands for a control character
_ESCAPES |= {"±": r"$\pm$", "“": "``", "”": "''", "`": ""}
_ESCAPES |= {character: f"\\{character}" for character in "&%$#_{}"}
_ESCAPES |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


def latex_table(caption: str, head: Sequence[str], rows: Sequence[Sequence[str]], is_text: Sequence[bool]) -> str:
    """One that is longer than a page becomes several."""
    sides = "".join("l" if text else "r" for text in is_text)
    tallest = max(len(cell) for row in rows for cell in row) // _CELL_LETTERS + 1
    at_once, lines = max(_LINES_A_PAGE // tallest, 1), []
    for start in range(0, len(rows), at_once):
        lines += [
            rf"\begin{{table}}[htbp]\centering\caption{{{_escaped(caption)}{' (Continued.)' * (start > 0)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\footnotesize\setlength{\tabcolsep}{3pt}%",
            rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}\toprule",
            _row(head, sides, _HEAD_LETTERS) + r"\midrule",
            *(_row(row, sides, _CELL_LETTERS) for row in rows[start : start + at_once]),
            "\\bottomrule\\end{tabular}}\\end{table}\n",
        ]
    return "\n".join(lines)


def latex_figure(caption: str, file: str) -> str:
    graphic = rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{file}}}"
    return f"\\begin{{figure}}[htbp]\\centering\n{graphic}\n\\caption{{{_escaped(caption)}}}\n\\end{{figure}}\n"


def _row(cells: Sequence[str], sides: str, letters: int) -> str:
    """A cell of several lines is a table of its own."""
    parts = []
    for cell, side in zip(cells, sides, strict=True):
        lines = textwrap.wrap(cell, letters)
        text = r" \\ ".join(map(_escaped, lines))
        parts.append(rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if lines[1:] else text)
    return " & ".join(parts) + r" \\"


def _escaped(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in " ".join(text.split()))
