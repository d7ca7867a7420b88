"""The figures of a comparison."""

from collections import defaultdict
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from mdm.evaluation.statistics import Estimate
from mdm.report.comparison import GOOD, Comparison
from mdm.report.figure_style import COLOURS, GREY, Plot, category_axis, key, look, percent_axis, plot
from mdm.report.sources import Entry
from mdm.report.wording import listed, problems_of


def accuracy(c: Comparison) -> Plot:
    def draw(panels: list[Axes]) -> None:
        for panel, decoder in zip(panels, c.graded_decoders, strict=True):
            for index, arm in enumerate(c.arms):
                x = np.arange(len(c.strata)) + (index - (len(c.arms) - 1) / 2) * 0.4 / len(c.arms)
                value = _intervals(panel, x, [c.solved((arm, decoder, stratum)) for stratum in c.strata], index)
                on_scale = np.isin(c.strata, c.difficulties)  # natural problems are no point on it
                panel.plot(x[~on_scale], value[~on_scale], linestyle="", **look(index))
                key(panel.plot(x[on_scale], value[on_scale], **look(index))[0], c.name(arm))
            panel.set_title(f"{decoder} decoding")
            percent_axis(panel)
            category_axis(panel, c.strata, _difficulty(c))
        panels[0].set_ylabel("solved")

    note = "Bars are 95% intervals over the seeds, and no narrower than those of one run over its test problems."
    return plot("accuracy", "Accuracy against difficulty", note, len(c.graded_decoders), draw, share=True)


def sweep(c: Comparison) -> Plot | None:
    swept = {arm: entries[0].sweep for arm, entries in c.arms.items() if entries[0].sweep}
    axes = list(dict.fromkeys((each["arm"], setting) for each in swept.values() for setting in each["values"]))
    if not axes:
        return None

    def draw(panels: list[Axes]) -> None:
        styles: dict[str, int] = {}
        for panel, ((family, setting), stratum) in zip(panels, product(axes, c.headline_strata), strict=True):
            # A line for each decoder, and for each combination of the other settings that are swept.
            lines: dict[str, dict[str, Estimate | None]] = defaultdict(dict)
            for arm, each in swept.items():
                if each["arm"] == family:
                    others = [f"{other}={value}" for other, value in each["values"].items() if other != setting]
                    for decoder in c.own_decoders(arm):
                        line = lines[", ".join([decoder, *others])]
                        line[str(each["values"][setting])] = c.solved((arm, decoder, stratum))
            ticks = list(dict.fromkeys(value for line in lines.values() for value in line))
            for place, (label, line) in enumerate(lines.items()):
                index = styles.setdefault(label, len(styles))
                x = np.arange(len(ticks)) + (place - (len(lines) - 1) / 2) * 0.2 / len(lines)
                key(panel.plot(x, _intervals(panel, x, list(map(line.get, ticks)), index), **look(index))[0], label)
            panel.set_title(f"{family}: stratum {stratum}")
            percent_axis(panel)
            category_axis(panel, ticks, setting)
        panels[0].set_ylabel("solved")

    title, across = "Accuracy against the swept value", len(c.headline_strata)
    return plot("sweep", title, "Bars are 95% intervals.", len(axes) * across, draw, share=True, across=across)


def snapshots(c: Comparison) -> Plot:
    """For a comparison whose arms are the checkpoints of one run."""
    steps = np.array([entry.results["step"] for entry in c.entries])

    def draw(panels: list[Axes]) -> None:
        for panel, stratum in zip(panels, c.headline_strata, strict=True):
            for index, decoder in enumerate(c.graded_decoders):
                shares = _intervals(panel, steps, [c.solved((arm, decoder, stratum)) for arm in c.arms], index)
                key(panel.plot(steps, shares, **look(index))[0], decoder)
            panel.set(title=f"stratum {stratum}", xlabel="step", xlim=(0, None))
            percent_axis(panel)
        panels[0].set_ylabel("solved")

    note = "Bars are 95% intervals over the test problems."
    return plot("snapshots", "Test accuracy over training", note, len(c.headline_strata), draw, share=True)


def curves(c: Comparison) -> Plot | None:
    """A mean over the seeds would hide that one of them learns the hardest problems and then loses them."""
    prefix, seeds = "val/hardest/", sorted({entry.seed for entry in c.entries})
    names = dict.fromkeys(name for entry in c.entries for name in entry.curves if name.startswith(prefix))
    drawn = [(arm, name) for name in names for arm in c.arms if any(name in entry.curves for entry in c.arms[arm])]
    if len(seeds) < 2 or not drawn:
        return None
    learned = c.learned()

    def draw(panels: list[Axes]) -> None:
        for panel, (arm, name) in zip(panels, drawn, strict=True):
            for entry in c.arms[arm]:
                if points := entry.curves.get(name):
                    style: dict[str, Any] = look(seeds.index(entry.seed)) | {"markevery": max(len(points) // 5, 1)}
                    dashes = "-" if entry in learned.arms[arm] else ":"
                    panel.plot(*zip(*points, strict=True), linestyle=dashes, **style)
                    key(panel.plot([], **style)[0], f"seed {entry.seed}")
            panel.set(title=f"{c.name(arm)}, {name.removeprefix(prefix)}", xlabel="step", xlim=(0, None))
            panel.locator_params(axis="x", nbins=3)
            percent_axis(panel)
        panels[0].set_ylabel("solved")

    title = "Validation accuracy on the hardest stratum over training, for each seed"
    note = f"A dotted line is a run that in the end solves less than {GOOD:.0%} of {problems_of(c.strata[0])}."
    return plot(
        "curves", title, note, len(drawn), draw, share=True, across=min(len(c.arms), 4) if len(c.arms) > 1 else None
    )


def seeds(c: Comparison) -> Plot | None:
    hardest = c.hardest
    if all(len(entries) == 1 for entries in c.arms.values()):
        return None

    def draw(panels: list[Axes]) -> None:
        for panel, (arm, entries) in zip(panels, c.arms.items(), strict=True):
            for index, decoder in enumerate(c.graded_decoders):
                if shares := c.values((arm, decoder, hardest)):
                    aside = (index - (len(c.graded_decoders) - 1) / 2) * 0.5 / len(c.graded_decoders)
                    x = [place + aside for place, entry in enumerate(entries) if entry.seed in shares]
                    key(
                        panel.plot(x, list(shares.values()), linestyle="", markersize=4.5, **_decoder_look(index))[0],
                        decoder,
                    )
            panel.set(title=c.name(arm), xlim=(-0.5, len(entries) - 0.5))
            percent_axis(panel)
            category_axis(panel, [str(entry.seed) for entry in entries], "seed")
        panels[0].set_ylabel("solved")

    return plot(
        "seeds",
        f"Each run on {problems_of(hardest)}",
        "The marks above one seed are one model under each decoder.",
        len(c.arms),
        draw,
        share=True,
    )


def passes(c: Comparison) -> Plot | None:
    hardest = c.hardest
    curves = {(arm, decoder): c.by_passes((arm, decoder, hardest)) for arm in c.arms for decoder in c.graded_decoders}
    costs = [cost for curve in curves.values() for cost in curve]
    if not costs:
        return None
    least, most = 0.8 * max(min(costs), 1), 1.25 * max(*costs, 1)

    def draw(panels: list[Axes]) -> None:
        for panel, arm in zip(panels, c.arms, strict=True):
            for index, decoder in enumerate(c.graded_decoders):
                if c.values((arm, decoder, hardest)):
                    shares = [0, *curves[arm, decoder].values()]
                    x, y = [least, *curves[arm, decoder], most], [*shares, shares[-1]]
                    key(panel.step(x, y, where="post", markevery=[-2], **_decoder_look(index))[0], decoder)
            panel.set(title=c.name(arm), xlabel="passes allowed")
            if most > 20 * least:
                panel.set_xscale("log")
                panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if most < 300 * least else (1,)))
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter("")
            percent_axis(panel)
        panels[0].set_ylabel("solved")

    note = (
        "A line is the share that a decoder has finished and got right within so many passes, as a mean over the seeds."
    )
    return plot("passes", f"Accuracy against cost, on {problems_of(hardest)}", note, len(c.arms), draw, share=True)


def failures(c: Comparison) -> Plot | None:
    kinds = {
        "trajectory_failures": ("trajectory failure: the oracle solves it", COLOURS[4]),
        "representation_failures": ("representation failure: the oracle fails too", GREY),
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
    unmet = [s for s in c.difficulties if s not in covered]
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

    note = "Bands span the seeds. Each masking has its own loss, so their heights cannot be compared."
    if unmet:
        note += (
            f" There is no coverage for difficulty {listed(unmet)}: training met no such problem with a blank "
            "that depends on another."
        )
    return plot("training", "How training went", note, len(titles) + bool(covered), draw)


def _intervals(panel: Axes, x: np.ndarray, estimates: list[Estimate | None], index: int) -> np.ndarray:
    """Draws the estimates' intervals as bars, and returns their values."""
    value, low, high = np.array([estimate or (np.nan,) * 3 for estimate in estimates], float).T
    panel.vlines(x, low, high, color=look(index)["color"], linewidth=0.8)
    return value


def _decoder_look(index: int) -> dict[str, Any]:
    """Other colours and marks than the arms have."""
    return {
        "color": (COLOURS[4], GREY, COLOURS[3], COLOURS[5], *COLOURS[:3])[index % 7],
        "marker": "XPd*h"[index % 5],
    }


def _first_curve(entry: Entry, prefix: str) -> str:
    """Each run is validated with its own decoders, of which the first is drawn."""
    return next((name for name in entry.curves if name.startswith(prefix)), "")


def _difficulty(c: Comparison) -> str:
    return "difficulty (fewer is harder)" if c.results["fewer_is_harder"] else "difficulty"


ALL_PLOTS = (accuracy, sweep, seeds, curves, passes, failures, training)
