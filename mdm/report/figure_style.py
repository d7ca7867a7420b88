"""A figure, in the house style, as SVG for the page and as PDF for a paper."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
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


@dataclass(frozen=True)
class Plot:
    name: str  # of its file
    title: str
    note: str
    svg: bytes
    pdf: bytes


def plot(
    name: str, title: str, note: str, panels: int, draw: Callable[[list[Axes]], None], *, share: bool = False
) -> Plot:
    """`draw` fills the panels. Whatever it passes to `key` goes into one legend above them."""
    rows, columns = -(-panels // _ACROSS), min(panels, _ACROSS)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied")
        figure = Figure(figsize=(min(3 + 2.4 * columns, 11), 0.4 + 2.7 * rows), layout="constrained")
        axes = list(figure.subplots(rows, columns, sharey=share, squeeze=False).flat)
        for unused in axes[panels:]:
            unused.remove()
        draw(axes[:panels])
        keyed = {artist.get_gid(): artist for panel in axes for artist in panel.get_children() if artist.get_gid()}
        for panel in axes:
            for artist in panel.get_children():
                artist.set_gid(None)
        if keyed:
            fitting = int(13 * figure.get_figwidth() / (max(map(len, keyed)) + 7))  # about 13 letters an inch
            across = max(min(len(keyed), 5, fitting), 1)
            figure.legend(list(keyed.values()), list(keyed), loc="outside upper center", ncols=across)
        svg, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(name, title, note, svg.getvalue(), pdf.getvalue())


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
