"""What `mdm solve` prints: one decoding, shown on the task's own drawing."""

from itertools import zip_longest

from rich.columns import Columns
from rich.console import Group
from rich.text import Text

from mdm.problem.drawing import HIDDEN
from mdm.problem.layout import Layout
from mdm.problem.tokenizer import MASK
from mdm.run.trained import Solution

_MOST_FRAMES = 6


def replay(layout: Layout, solution: Solution) -> Group:
    """A few frames, with what is new in each marked, and then every commit in order."""
    prompt, names = solution.prompt, [HIDDEN if name == MASK else name for name in layout.tokenizer.tokens]
    steps = max((event.step for event in solution.events), default=-1) + 1

    def units_after(step: int) -> list[str]:
        written = {event.position: names[event.token] for event in solution.events if event.step < step}
        return layout.read(prompt, [written.get(slot, HIDDEN) for slot in solution.slots])

    frames, before = [], units_after(0)
    for step in sorted({-(-steps * frame // _MOST_FRAMES) for frame in range(1, _MOST_FRAMES + 1)}):
        units = units_after(step)
        new = [index for index, (old, unit) in enumerate(zip_longest(before, units)) if old != unit]
        picture = layout.task.draw(prompt, units).render(highlight=new)
        frames.append(Text.assemble((f"After pass {step} of {steps}\n", "bold"), picture, "\n"))
        before = units

    commits = [
        Text(f"{step + 1:>3}: #{solution.slots.index(position) + 1:<3} {names[token]!r} {probability:.3f}")
        for step, position, token, probability in solution.events
    ]
    legend = Text("Pass, place among the blanks, token and its probability", style="bold")
    return Group(Columns(frames, padding=(0, 4)), legend, Columns(commits, padding=(0, 3), column_first=True), Text())
