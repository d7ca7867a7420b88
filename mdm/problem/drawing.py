"""A task's picture of a problem, as a grid of text that any medium can render."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from rich.text import Text

HIDDEN = "·"  # what a masked answer unit looks like


@dataclass(frozen=True)
class Cell:
    """A piece of the picture. `unit` is the answer unit that it shows; the rest belongs to the prompt."""

    text: str
    unit: int | None = None


@dataclass(frozen=True)
class Drawing:
    """Rows of cells, to be set in a fixed-width font."""

    rows: Sequence[Sequence[Cell]]

    def render(self, highlight: Sequence[int] = ()) -> Text:
        """The picture for a terminal, with the units in `highlight` standing out."""

        def style(cell: Cell) -> str:
            return "" if cell.unit is None else "bold reverse cyan" if cell.unit in highlight else "cyan"

        return Text("\n").join(Text.assemble(*((cell.text, style(cell)) for cell in row)) for row in self.rows)

    def html(self, highlight: Sequence[int] = ()) -> str:
        """The same for a `pre` element."""

        def marked(cell: Cell) -> str:
            tag = "span" if cell.unit is None else "mark" if cell.unit in highlight else "b"
            return f"<{tag}>{escape(cell.text)}</{tag}>"

        return "\n".join("".join(map(marked, row)) for row in self.rows)
