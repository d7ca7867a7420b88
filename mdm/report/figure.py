"""A figure: panels of lines with intervals. It is drawn as SVG for the page, and as PDF for a paper."""

import io
import textwrap
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .latex import latex_figure

Line = Mapping[Any, Sequence[Any] | None]  # by x, which is a number or a label: a value, and perhaps its interval

# Okabe and Ito's colours, which colour-blind readers can tell apart; the markers help in grey.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#808080")
_MARKERS = "os^DvPX*"
_INK, _GRID = "#1c1c1c", "#e6e6e6"
# Those colours serve on white and on black. In an SVG, text and lines follow the reader's theme.
_THEMES = (
    f"<style>svg {{ --ink: {_INK}; --grid: {_GRID} }} "
    "@media (prefers-color-scheme: dark) { svg { --ink: #e4e4e4; --grid: #3c3c3c } }</style>"
)
_PAPER, _PHONE = 5.5, 3.1  # inches: the width of a paper's text, and what a phone shows at one and a half times
_PANEL_HEIGHT = 1.9
_LETTERS_AN_INCH = 15


@dataclass(frozen=True)
class Figure:
    name: str  # of its files
    question: str  # that it answers
    caption: str
    panels: Mapping[str, Mapping[str, Line]]  # by title, and then by the line's label
    x: str
    y: str | None = "solved"  # a share. Without it, each panel has a scale of its own.
    unjoined: Collection[str] = ()  # the labels on x that lie on no scale
    is_logarithmic: bool = False

    @cached_property
    def images(self) -> tuple[bytes, bytes, bytes]:
        """The SVG for a desk, that for a phone, and the PDF."""
        import matplotlib.style  # only here, since a terminal shows no figures and the import is slow

        with matplotlib.style.context("mdm.report.assets.house"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
            wide = self._drawn(2 if len(self.panels) == 4 else min(len(self.panels), 3), _PAPER)
            wide.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            return _svg(wide), _svg(self._drawn(1, _PHONE)), pdf.getvalue()

    def files(self, stem: str, caption: str) -> dict[str, bytes]:
        latex = latex_figure(caption, f"{stem}.pdf")
        return {f"{stem}.pdf": self.images[2], f"{stem}.figure.tex": latex.encode(errors="replace")}

    def _drawn(self, columns: int, inches: float) -> Any:
        from matplotlib import colormaps, figure, layout_engine

        labels = list(dict.fromkeys(label for lines in self.panels.values() for label in lines))
        spectrum = colormaps["turbo"](np.linspace(0.05, 0.95, len(labels)))
        colours: Any = _COLOURS if len(labels) <= len(_COLOURS) else spectrum
        looks = {label: {"color": colours[i], "marker": _MARKERS[i % len(_MARKERS)]} for i, label in enumerate(labels)}
        letters, rows = int(_LETTERS_AN_INCH * inches), -(-len(self.panels) // columns)
        across = max(min(len(labels), letters // (max(map(len, labels)) + 7)), 1)
        drawn = figure.Figure(figsize=(inches, _PANEL_HEIGHT * rows + 0.1 + 0.17 * -(-len(labels) // across)))
        for index, (title, lines) in enumerate(self.panels.items()):
            panel = drawn.add_subplot(rows, columns, index + 1, xlabel=self.x)
            panel.set_title(textwrap.fill(title, int(0.8 * letters / columns)))
            self._fill(panel, lines, looks, letters // columns)
            if self.y:
                panel.set(ylim=(-0.03, 1.03), ylabel="" if index % columns else self.y)
                panel.yaxis.set_major_formatter("" if index % columns else "{x:.0%}")
        keys = [panel.plot([], **look)[0] for look in looks.values()]
        # The labels are set afterwards, since Matplotlib would drop one that begins with `_`.
        legend = drawn.legend(keys, ["-"] * len(keys), loc="outside upper center", ncols=across)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(textwrap.fill(label, letters - 7))
        layout_engine.ConstrainedLayoutEngine().execute(drawn)  # once: as the figure's own, it would draw twice
        return drawn

    def _fill(self, panel: Any, lines: Mapping[str, Line], looks: Mapping[str, Any], letters: int) -> None:
        ticks = list(dict.fromkeys(x for line in lines.values() for x in line if isinstance(x, str)))
        for place, (label, line) in enumerate(lines.items()):
            aside = 0.4 * (place + 0.5) / len(lines) - 0.2  # so that equal values do not hide each other
            x = np.array([ticks.index(each) + aside for each in line] if ticks else [*line])
            value, low, high = np.array([[*(each or ()), None, None, None][:3] for each in line.values()], float).T
            look, is_joined = looks[label], np.array([each not in self.unjoined for each in line])
            panel.plot(x[is_joined], value[is_joined], markevery=len(x) // 8 + 1 if not ticks else 1, **look)
            panel.plot(x[~is_joined], value[~is_joined], linestyle="", **look)
            panel.vlines(x, low, high, color=look["color"], linewidth=0.8)
        if ticks:
            slanted = (
                {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len("  ".join(ticks)) > letters else {}
            )
            panel.set_xticks(range(len(ticks)), [textwrap.fill(tick, 24) for tick in ticks], **slanted)
        elif self.is_logarithmic and panel.dataLim.x1 > 8 * panel.dataLim.x0:
            panel.set_xscale("log", base=2)
            panel.xaxis.set_major_formatter("{x:g}")
        else:
            panel.locator_params(axis="x", nbins=4, integer=True, min_n_ticks=1)
            panel.set_xlim(0, 1.05 * panel.dataLim.x1)


def _svg(figure: Any) -> bytes:
    figure.savefig(file := io.StringIO(), format="svg", metadata={"Date": None})
    themed = file.getvalue().replace(f": {_INK}", ": var(--ink)").replace(f": {_GRID}", ": var(--grid)")
    return themed.replace("<defs>", f"{_THEMES}<defs>", 1).encode(errors="replace")
