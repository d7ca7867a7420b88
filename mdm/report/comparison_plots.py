"""The figures of a comparison."""

from collections import defaultdict
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes

from mdm.report.comparison import Comparison
from mdm.report.figure_style import COLOURS, Plot, category_axis, key, look, percent_axis, plot
from mdm.report.sources import Entry


def accuracy(c: Comparison) -> Plot:
    def draw(panels: list[Axes]) -> None:
        for panel, decoder in zip(panels, c.solvers, strict=True):
            for index, arm in enumerate(c.arms):
                estimates = [c.solved((arm, decoder, stratum)) or (np.nan,) * 3 for stratum in c.strata]
                value, low, high = np.array(estimates, float).T
                x = np.arange(len(value)) + (index - (len(c.arms) - 1) / 2) * 0.4 / len(c.arms)
                panel.vlines(x, low, high, color=look(index)["color"], alpha=0.45, linewidth=1.2)
                panel.plot(x[:1], value[:1], **look(index))  # natural problems are no point on the scale
                key(panel.plot(x[1:], value[1:], **look(index))[0], c.name(arm))
            panel.set_title(f"{decoder} decoding")
            percent_axis(panel)
            category_axis(panel, c.strata, _difficulty(c))
        panels[0].set_ylabel("solved")

    note = "Bars are 95% intervals: Student's over the seeds, and at least Wilson's for one seed."
    return plot("accuracy", "Accuracy against difficulty", note, len(c.solvers), draw, share=True)


def failures(c: Comparison) -> Plot | None:
    kinds = {
        "trajectory_failures": ("trajectory failure: the oracle's order solves it", COLOURS[4]),
        "representation_failures": ("representation failure: it does not", "#555555"),
    }
    if not any(c.total(arm, c.decoder, kind) for arm in c.arms for kind in kinds):
        return None

    def draw(panels: list[Axes]) -> None:
        for panel, arm in zip(panels, c.arms, strict=True):
            cells, below = [(arm, c.decoder, stratum) for stratum in c.strata], np.zeros(len(c.strata))
            for kind, (label, colour) in kinds.items():
                shares = [(c.mean(cell, kind, "diagnosis") or 0) / (c.mean(cell, "n") or 1) for cell in cells]
                key(panel.bar(range(len(cells)), shares, bottom=below, color=colour)[0], label)
                below = below + shares
            panel.set_title(c.name(arm))
            percent_axis(panel)
            category_axis(panel, c.strata, _difficulty(c))
        panels[0].set_ylabel("of the problems")

    note = f"With {c.decoder} decoding; means over the seeds."
    return plot("failures", "Failures by kind", note, len(c.arms), draw, share=True)


def training(c: Comparison) -> Plot | None:
    names = list(dict.fromkeys(name for entry in c.entries for name in entry.curves))
    titles = {"train/loss": "training loss"} if "train/loss" in names else {}
    for part in ("natural", "hardest"):
        prefix = f"val/{part}/"
        if decoders := {name.removeprefix(prefix) for entry in c.entries if (name := _first_curve(entry, prefix))}:
            titles[prefix] = f"validation: {part}" + (f", {decoders.pop()}" if len(decoders) == 1 else "")
    covered = [stratum for stratum in c.strata if any(stratum in c.coverage(arm) for arm in c.arms)]
    if not titles:
        return None

    def draw(panels: list[Axes]) -> None:
        for panel, (name, title) in zip(panels, titles.items(), strict=False):
            for index, (arm, entries) in enumerate(c.arms.items()):
                by_step = defaultdict(list)
                for step, value in (
                    point for entry in entries for point in entry.curves.get(_first_curve(entry, name), ())
                ):
                    by_step[step].append(value)
                steps = sorted(by_step)
                low, mean, high = ([summary(by_step[step]) for step in steps] for summary in (min, fmean, max))
                panel.fill_between(steps, low, high, color=look(index)["color"], alpha=0.12, linewidth=0)
                key(panel.plot(steps, mean, markevery=max(len(steps) // 5, 1), **look(index))[0], c.name(arm))
            panel.set(title=title, xlabel="step", xlim=(0, None))
            if name != "train/loss":
                percent_axis(panel)
            elif panel.dataLim.y1 > 30 * panel.dataLim.y0 > 0:
                panel.set_yscale("log")
                panel.yaxis.set_major_formatter("{x:g}")
        for panel in panels[len(titles) :]:
            for index, arm in enumerate(c.arms):
                panel.plot([c.coverage(arm).get(stratum, np.nan) for stratum in covered], **look(index))
            panel.set_title("coverage")
            percent_axis(panel)
            category_axis(panel, covered, _difficulty(c))

    note = (
        "Bands span the seeds. Each masking has its own loss, so their heights cannot be compared. Coverage is the "
        "share of training on positions with dependencies at which all of those were revealed."
    )
    return plot("training", "Training", note, len(titles) + bool(covered), draw)


def _first_curve(entry: Entry, prefix: str) -> str:
    """Each run is validated with its own decoders, of which the first is drawn."""
    return next((name for name in entry.curves if name.startswith(prefix)), "")


def _difficulty(c: Comparison) -> str:
    return "difficulty (fewer is harder)" if c.results.get("fewer_is_harder") else "difficulty"
