"""The figures of a comparison."""

from collections import defaultdict
from itertools import product
from typing import Any

from mdm.findings.comparison import Comparison

from .figure import Figure

_INTERVALS = "Bars are 95% intervals."
_MOST_PANELS = 12  # beyond that, one for each arm could not be read


def _panels() -> Any:
    """By title, label and x."""
    return defaultdict(lambda: defaultdict(dict))


def accuracy(c: Comparison) -> Figure:
    """A panel for each arm, or for each decoder if those are fewer."""
    panels = _panels()
    for arm, decoder, stratum in product(c.arms, c.graded, c.kinds):
        if solved := c.solved(arm, decoder, stratum):
            panel, line = (c.name(arm), decoder) if len(c.arms) <= max(len(c.graded), 4) else (decoder, c.name(arm))
            panels[panel][line][stratum] = solved
    caption = f"The share of the test problems that is solved, by difficulty. {_INTERVALS}"
    x = "difficulty" + " (fewer is harder)" * c.results["fewer_is_harder"] if "difficulty" in c.kinds.values() else ""
    unjoined = c.kinds.keys() - c.difficulties
    return Figure("accuracy", "Which problems does the model get wrong?", caption, panels, x, unjoined=unjoined)


def passes(c: Comparison) -> Figure | None:
    """The settings of one decoder, such as `repair:rounds=1` and `repair:rounds=4`, make one line."""
    panels = _panels()
    for arm in c.arms:
        costs = [(cost, each) for each in c.graded if (cost := c.mean(arm, each, c.hardest, "passes"))]
        for _, decoder in costs if len(dict(costs)) > 1 else ():
            name = decoder.partition(":")[0]
            settings = sorted(each for each in costs if each[1].partition(":")[0] == name)
            # Two settings may cost the same, and each needs a key of its own.
            panels[c.name(arm)][name] = {
                x + 1e-9 * i: c.solved(arm, own, c.hardest) for i, (x, own) in enumerate(settings)
            }
    caption = (
        f"The share of {c.problems(c.hardest)} that is solved, against the mean passes that those problems take. "
        f"A pass is one run of the network. A line joins the settings of one decoder. {_INTERVALS}"
    )
    figure = Figure("passes", "What does each decoder cost?", caption, panels, "passes", is_logarithmic=True)
    return figure if len(panels) <= _MOST_PANELS else None


def seeds(c: Comparison) -> Figure | None:
    lines = _panels()[""]
    for arm in c.ranked:
        for entry in c.counted(arm):
            if row := entry.rows.get((entry.decoder, c.hardest)):
                lines[f"seed {entry.seed}"][arm] = [row["solved"]]
    caption = f"The share of {c.problems(c.hardest)} that each run solves. A line joins the runs of one seed."
    return Figure("seeds", "Do the seeds agree?", caption, {"": lines}, "") if len(lines) > 1 else None


def curves(c: Comparison) -> Figure | None:
    """A mean over the seeds would hide that one of them learns the hardest problems and then loses them."""
    panels = _panels()
    for arm, entries in c.arms.items():
        for entry in entries:
            curve = next((points for name, points in entry.curves.items() if name.startswith("val/hardest/")), [])
            for step, share in curve if len(curve) > 1 else ():
                panels[arm + " (set apart)" * bool(entry.apart)][f"seed {entry.seed}"][step] = [share]
    caption = "The share of the hardest validation problems that each run solves, as its training goes on."
    figure = Figure("curves", "When are the hard problems learned, or lost?", caption, panels, "step")
    return figure if len(panels) <= _MOST_PANELS else None


def sweep(c: Comparison) -> Figure:
    """A panel for each swept setting, and in it a line for each decoder and each value of the other settings."""
    panels = _panels()
    for arm, (entry, *_) in c.arms.items():
        family, values = (entry.sweep["arm"], entry.sweep["values"]) if entry.sweep else ("", {})
        for setting, decoder in product(values, entry.decoders):
            label = ", ".join([decoder, *(f"{key}={value}" for key, value in values.items() if key != setting)])
            panels[f"{family}: {setting}"][label][str(values[setting])] = c.solved(arm, decoder, c.hardest)
    caption = f"The share of {c.problems(c.hardest)} that is solved, against the swept value. {_INTERVALS}"
    return Figure("sweep", "What does the swept setting change?", caption, panels, "value")


def snapshots(c: Comparison) -> Figure:
    """For a comparison whose arms are the checkpoints of one run."""
    panels = _panels()
    for stratum, decoder, arm in product((c.usual, c.hardest), c.graded, c.arms):
        panels[c.problems(stratum)][decoder][c.arms[arm][0].results["step"]] = c.solved(arm, decoder, stratum)
    caption = f"The share of the test problems that each checkpoint solves. {_INTERVALS}"
    return Figure("snapshots", "How does the score change in training?", caption, panels, "step")
