"""A figure, in the house style, as SVG for the page and as PDF for a paper."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import PercentFormatter

from mdm.report.latex import latex_figure

# Okabe and Ito's colours, which colour-blind readers can tell apart; the markers help in grey.
GREY = "#808080"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", GREY)
_MARKERS = "os^Dv"
_INK, _GRID = "#1c1c1c", "#e6e6e6"
# The colours above serve on white and on black. In an SVG, text and lines follow the reader's theme.
_THEMES = (
    f"<style>svg {{ --ink: {_INK}; --grid: {_GRID} }} "
    "@media (prefers-color-scheme: dark) { svg { --ink: #e4e4e4; --grid: #3c3c3c } }</style>"
)
_STYLE: Any = dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK) | {
    "savefig.transparent": True,
    "text.parse_math": False,  # a label with two dollar signs is still the user's text
    "text.usetex": False,
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": _GRID,
    "legend.frameon": False,
    "lines.markersize": 3,
    "lines.linewidth": 1.1,
    "svg.fonttype": "none",
    "svg.hashsalt": "mdm",
    "pdf.fonttype": 42,
}
_PAPER, _PHONE = 5.5, 3.1  # inches: the width of a paper's text, and what a phone shows at one and a half times
_PANEL_HEIGHT = 1.9
_LETTERS_AN_INCH = 15


@dataclass(frozen=True)
class Plot:
    name: str  # of its heading and its file
    title: str  # what it shows
    note: str
    svg: bytes
    narrow_svg: bytes  # for a phone: the panels one below the other
    pdf: bytes

    @property
    def files(self) -> dict[str, bytes]:
        figure = latex_figure(f"{self.title}. {self.note}", f"{self.name}.pdf")
        return {f"{self.name}.pdf": self.pdf, f"{self.name}.figure.tex": figure.encode(errors="replace")}


def plot(
    name: str,
    title: str,
    note: str,
    panels: int,
    draw: Callable[[list[Axes]], None],
    *,
    share: bool = False,
    across: int | None = None,
) -> Plot:
    """`draw` fills the panels, `across` in a row. Whatever it passes to `key` goes into one legend above them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        wide = _figure(panels, across or (2 if panels == 4 else min(panels, 3)), _PAPER, draw, share)
        svg, pdf = _svg(wide), io.BytesIO()
        wide.savefig(pdf, format="pdf", metadata={"CreationDate": None, "Title": title, "Subject": note})
        return Plot(name, title, note, svg, _svg(_figure(panels, 1, _PHONE, draw, share)), pdf.getvalue())


def _svg(figure: Figure) -> bytes:
    figure.savefig(file := io.StringIO(), format="svg", metadata={"Date": None})
    themed = file.getvalue().replace(f": {_INK}", ": var(--ink)").replace(f": {_GRID}", ": var(--grid)")
    return themed.replace("<defs>", f"{_THEMES}<defs>", 1).encode(errors="replace")


def _figure(panels: int, columns: int, inches: float, draw: Callable[[list[Axes]], None], share: bool) -> Figure:
    rows, letters = -(-panels // columns), int(_LETTERS_AN_INCH * inches)
    figure = Figure(figsize=(inches, _PANEL_HEIGHT * rows))
    axes = list(figure.subplots(rows, columns, sharey=share, squeeze=False).flat)
    for unused in axes[panels:]:
        unused.remove()
    draw(axes := axes[:panels])
    keyed = {artist.get_gid(): artist for panel in axes for artist in panel.get_children() if artist.get_gid()}
    if share:
        for panel in axes[::columns]:
            panel.set_ylabel(axes[0].get_ylabel())
    for panel in axes:
        panel.set_title(textwrap.fill(panel.get_title(), int(0.8 * letters / columns)))
        for artist in panel.get_children():
            artist.set_gid(None)
    if keyed:
        labels = [textwrap.fill(label, letters - 7) for label in keyed]
        across = max(min(len(keyed), 6, letters // (max(map(len, keyed)) + 7)), 1)
        figure.legend(list(keyed.values()), labels, loc="outside upper center", ncols=across)
        lines = -(-sum(1 + label.count("\n") for label in labels) // across)
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.17 * lines)
    ConstrainedLayoutEngine().execute(figure)  # once: as the figure's own engine, it would draw each file twice
    return figure


def key(artist: Any, label: str) -> None:
    """Puts a line or a bar into the legend. Matplotlib's own labels would drop one that begins with `_`."""
    artist.set_gid(label)


def look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def percent_axis(panel: Axes) -> None:
    panel.set_ylim(-0.03, 1.03)
    panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def category_axis(panel: Axes, labels: Sequence[str], title: str) -> None:
    slanted: Any = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"} if len("".join(labels)) > 16 else {}
    panel.set_xticks(range(len(labels)), labels, **slanted)
    panel.set_xlabel(title)
