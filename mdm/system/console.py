"""Messages and progress bars. They go to standard error, so that standard output holds only data."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.segment import Segment
from rich.text import Text

# Each control character but the line feed and the tab becomes its picture, such as ␛, or else �.
_CONTROLS = {code: 0x2400 + code for code in range(32) if chr(code) not in "\n\t"}
_CONTROLS |= dict.fromkeys(range(127, 160), 0xFFFD)


def visible(text: str) -> str:
    """A user's text with nothing in it that a terminal would obey."""
    return text.translate(_CONTROLS)


class _SafeConsole(Console):
    """Prints any text as text. Only rich's own styles and cursor moves reach the terminal as escapes."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterator[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=visible(segment.text))


# Markup is off everywhere: "[MAX 2 1 ]" and file names are the user's text, not styling.
stderr = _SafeConsole(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
stdout = _SafeConsole(markup=False, emoji=False, highlight=False, width=None if os.isatty(1) else 160)


def is_first_process() -> bool:
    """Whether this process speaks for a run of several. It can tell before they have met."""
    if "RANK" in os.environ:
        return os.environ["RANK"] == "0"
    return all(os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))


def say(message: str) -> None:
    if is_first_process():
        stderr.print(message)


def warn(message: str) -> None:
    if is_first_process():
        stderr.print(Text.assemble(("Warning: ", "yellow"), message))


@contextmanager
def progress(title: str, total: int | None, *, show: bool = True, every: float = 30) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`: a bar on a terminal, and in a file a line `every` so many seconds."""
    show = show and is_first_process()
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=stderr,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not (show and stderr.is_terminal),
    )
    task = bar.add_task(title, total=total, note="")
    last_line = time.monotonic()

    def update(done: float, note: str = "") -> None:
        nonlocal last_line
        bar.update(task, completed=done, note=note)
        if show and bar.disable and time.monotonic() - last_line > every:
            last_line = time.monotonic()
            say(f"{title}: {f'{done / total:.0%}' if total else done} {note}".rstrip())

    with bar:
        yield update
