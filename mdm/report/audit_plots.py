"""The figures of an audit."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mdm.problem.strata import ALL
from mdm.report.figure_style import COLOURS, GREY, Plot, category_axis, key, look, percent_axis, plot
from mdm.run.audit_schemas import OUTCOMES, Audit, Form

_PROFILES: tuple[Literal["norms", "updates"], ...] = ("norms", "updates")
FORMS: dict[Form, str] = {"paper": "as the paper defines it", "calibrated": "when calibrated"}


def of_audit(audit: Audit) -> list[Plot]:
    return list(filter(None, (make(audit) for make in (_outcomes, _profiles, _noise, _detection))))


def signal_name(name: str) -> str:
    return {"confidence": "lowest confidence", "agreement": "agreement between runs"}.get(name, name.replace("_", " "))


def side_by_side(audits: Mapping[str, Audit]) -> Plot:
    def draw(panels: list[Axes]) -> None:
        for index, (name, audit) in enumerate(audits.items()):
            norms = audit["strata"][ALL]["norms"]
            depths = np.arange(1, len(norms) + 1) / len(norms)
            key(panels[0].plot(depths, norms, **look(index))[0], name)
            if entropy := audit["entropy"]["by_layer"]:
                _band(panels[1], depths, entropy, index)
        for panel, title in zip(panels, ("mean norm", "entropy"), strict=True):
            panel.set(title=title, xlabel="layer, as a share of the depth", xlim=(0, None))

    return plot("scale", "Layers, side by side", "Bands are 95% bootstrap intervals.", 2, draw)


def _outcomes(audit: Audit) -> Plot:
    strata = audit["strata"]
    colours = dict(
        zip([*OUTCOMES.values(), "undefined"], [COLOURS[0], COLOURS[5], COLOURS[4], COLOURS[1], "#cccccc"], strict=True)
    )

    def draw(panels: list[Axes]) -> None:
        for panel, (form, title) in zip(panels, FORMS.items(), strict=True):
            below = np.zeros(len(strata))
            for name, colour in colours.items():
                shares = [each[form]["outcomes"][name] / each["n"] for each in strata.values()]
                key(panel.bar(range(len(strata)), shares, bottom=below, color=colour)[0], name)
                below = below + shares
            panel.set_title(f"stability {title}")
            percent_axis(panel)
            category_axis(panel, list(strata), "stratum")

    note = "A lucky guess is right and unstable; a silent failure is wrong and stable."
    return plot("outcomes", "The four outcomes", note, 2, draw, share=True)


def _profiles(audit: Audit) -> Plot:
    entropy, layers = audit["entropy"], np.arange(1, audit["subject"]["layers"] + 1)

    def draw(panels: list[Axes]) -> None:
        for panel, name in zip(panels, _PROFILES, strict=False):
            for index, (label, each) in enumerate(audit["strata"].items()):
                style = look(index) | ({"zorder": 3} if label == ALL else {"linewidth": 0.8, "markersize": 2})
                key(panel.plot(layers, each[name], **style)[0], label)
        if entropy["by_layer"]:
            _band(panels[2], layers, entropy["by_layer"], 0)
        for layer in entropy["bottlenecks"] or ():
            panels[2].axvline(layer, color=GREY, linestyle=":")
        for panel, title in zip(panels, ("mean norm", "relative update", "entropy"), strict=True):
            panel.set(title=title, xlabel="layer")
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    note = f"The entropy is of {entropy['problems']} problems, with its 95% band. A dotted line marks a bottleneck."
    return plot("profiles", "Layer profiles", note, 3, draw)


def _noise(audit: Audit) -> Plot | None:
    rows = [row for row in audit["noise"]["rows"] if row["importance"]]

    def draw(panels: list[Axes]) -> None:
        for index, sigma in enumerate(sorted({row["sigma"] for row in rows})):
            layers, losses = zip(*((r["layer"], r["importance"]) for r in rows if r["sigma"] == sigma), strict=True)
            key(_band(panels[0], layers, losses, index), f"σ = {sigma:g}")
        panels[0].set(xlabel="layer", ylabel="relative loss of accuracy")
        panels[0].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panels[0].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    note = f"On {audit['noise']['n']} problems. Bands are 95% bootstrap intervals."
    return plot("noise", "Noise by layer", note, 1, draw) if rows else None


def _detection(audit: Audit) -> Plot | None:
    scores, flagging = audit["strata"][ALL]["detection"], audit["flagging"]

    def draw(panels: list[Axes]) -> None:
        for index, (name, score) in enumerate(scores.items()):
            if score["auroc"]:
                value, low, high = score["auroc"]
                panels[0].hlines(index, low, high, color=look(index)["color"])
                panels[0].plot(value, index, **look(index))
            if name in flagging["accuracy"]:
                (line,) = panels[1].plot(flagging["shares"], flagging["accuracy"][name], markevery=3, **look(index))
                key(line, signal_name(name))
        panels[0].axvline(0.5, color=GREY, linestyle=":")
        panels[0].set_yticks(range(len(scores)), map(signal_name, scores))
        panels[0].set(xlabel="AUROC", xlim=(-0.02, 1.02), ylim=(len(scores) - 0.5, -0.5))
        panels[1].set(xlabel="flagged for review", ylabel="solved, of the rest")
        for axis in (panels[1].xaxis, panels[1].yaxis):
            axis.set_major_formatter(PercentFormatter(1))

    note = "Bars are 95% bootstrap intervals; 0.5 is chance. The last three signals are simple ones to compare with."
    return plot("detection", "Detecting wrong answers", note, 2, draw) if scores["confidence"]["auroc"] else None


def _band(panel: Axes, x: Any, estimates: Sequence[Sequence[float]], index: int) -> Any:
    value, low, high = np.array(estimates, float).T
    panel.fill_between(x, low, high, color=look(index)["color"], alpha=0.15, linewidth=0)
    return panel.plot(x, value, **look(index))[0]
