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
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart; the markers help in grey.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_MARKERS = "os^Dv"
_STYLE: Any = {
    "text.parse_math": False,  # a label with two dollar signs is still the user's text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "mdm",
    "pdf.fonttype": 42,
}
_ACROSS = 4  # panels in a row
_PHONE = 3.7  # inches, which a phone shows at full size
_LETTERS_AN_INCH = 13


@dataclass(frozen=True)
class Plot:
    name: str  # of its heading and its file
    title: str  # what it shows
    note: str
    svg: bytes
    narrow_svg: bytes  # for a phone: the panels one below the other
    pdf: bytes
    words: str  # all the text in it

    @property
    def files(self) -> dict[str, bytes]:
        return {f"{self.name}.pdf": self.pdf}


def plot(
    name: str, title: str, note: str, panels: int, draw: Callable[[list[Axes]], None], *, share: bool = False
) -> Plot:
    """`draw` fills the panels. Whatever it passes to `key` goes into one legend above them."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        columns = min(panels, _ACROSS)
        wide = _figure(panels, columns, min(3 + 2.4 * columns, 11), draw, share)
        svg, pdf, narrow = io.BytesIO(), io.BytesIO(), io.BytesIO()
        wide.savefig(svg, format="svg", metadata={"Date": None})
        wide.set_layout_engine("none")
        wide.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        _figure(panels, 1, _PHONE, draw, share).savefig(narrow, format="svg", metadata={"Date": None})
    words = " ".join(text.get_text() for text in wide.findobj(Text))
    return Plot(name, title, note, svg.getvalue(), narrow.getvalue(), pdf.getvalue(), words)


def _figure(panels: int, columns: int, inches: float, draw: Callable[[list[Axes]], None], share: bool) -> Figure:
    rows, letters = -(-panels // columns), int(_LETTERS_AN_INCH * inches)
    figure = Figure(figsize=(inches, 2.7 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, sharey=share, squeeze=False).flat)
    for unused in axes[panels:]:
        unused.remove()
    draw(axes := axes[:panels])
    keyed = {artist.get_gid(): artist for panel in axes for artist in panel.get_children() if artist.get_gid()}
    for panel in axes:
        panel.set_title(textwrap.fill(panel.get_title(), int(0.8 * letters / columns)))
        for artist in panel.get_children():
            artist.set_gid(None)
    if keyed:
        labels = [textwrap.fill(label, letters - 7) for label in keyed]
        across = max(min(len(keyed), 5, letters // (max(map(len, keyed)) + 7)), 1)
        figure.legend(list(keyed.values()), labels, loc="outside upper center", ncols=across)
        lines = -(-sum(1 + label.count("\n") for label in labels) // across)
        figure.set_figheight(figure.get_figheight() + 0.15 + 0.2 * lines)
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
    slanted: Any = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if len("".join(labels)) > 24 else {}
    panel.set_xticks(range(len(labels)), labels, **slanted)
    panel.set_xlabel(title)
