"""Messages and progress bars. They go to standard error, so that standard output holds only data."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

# Markup is off everywhere: "[MAX 2 1 ]" and file names are the user's text, not styling.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
stdout = Console(markup=False, emoji=False, highlight=False, width=None if os.isatty(1) else 160)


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

    def update(done: int, note: str = "") -> None:
        nonlocal last_line
        bar.update(task, completed=done, note=note)
        if show and bar.disable and time.monotonic() - last_line > every:
            last_line = time.monotonic()
            say(f"{title}: {f'{done / total:.0%}' if total else done} {note}".rstrip())

    with bar:
        yield update
