"""What `mdm solve` prints: one decoding, shown on the task's own drawing."""

from rich.columns import Columns
from rich.console import Group
from rich.text import Text

from mdm.evaluation.solution import Solution

_MOST_STEPS = 200  # a search makes thousands


def replay(solution: Solution) -> Group:
    """A few frames, with what is new in each marked, and then every commit in order."""
    frames = [
        Text.assemble((f"{title}\n", "bold"), drawing.render(highlight=changed), "\n")
        for title, drawing, changed in solution.snapshots()
    ]
    steps = solution.steps[-max(_MOST_STEPS, len(solution.tokens)) :]
    commits = [Text(f"{step + 1:>3}: #{position + 1:<3} {token!r} {p:.3f}") for step, position, token, p in steps]
    legend = Text("Pass, place among the blanks, token and its probability", style="bold")
    if len(steps) < len(solution.steps):
        legend.append(f": the last {len(steps):,} of {len(solution.steps):,} changes")
    return Group(Columns(frames, padding=(0, 4)), legend, Columns(commits, padding=(0, 3), column_first=True), Text())
