"""The audit's sections of the page: its findings and tables, and several audits side by side."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from mdm.evaluation.statistics import Estimate
from mdm.problem.strata import ALL
from mdm.report import audit_plots
from mdm.report.audit_plots import FORMS, signal_name
from mdm.report.section import Section
from mdm.report.table_formats import Table, shown
from mdm.report.wording import listed
from mdm.run.audit_schemas import OUTCOMES, STABLE, Audit, Measure

_SYMBOLS: dict[Measure, str] = {
    "stability": "S",
    "floor": "S of different problems",
    "hops": "k",
    "alignment": "A",
    "depth": "D",
}
_SYMBOLS |= {"efficiency": "E", "faithfulness": "F"}
_RECONSTRUCTED = "A, D, E, the noise intervention and the entropy are our reconstruction from summaries of the paper."
_PURPOSE = (
    "An audit asks whether a model reaches its answers in a steady way, and whether its wrong answers can be told "
    "without knowing the right ones. It has the model answer each problem several times, and compares its inner states."
)
_FEW = 10  # of right answers or of wrong ones: with fewer, a bootstrap interval is too narrow to go by


def audit_sections(audits: Sequence[Audit], *, with_plots: bool = True) -> list[Section]:
    names, seen = [], Counter[str]()
    for name in (audit["subject"]["name"] for audit in audits):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    named = dict(zip(names, audits, strict=True))
    return [
        *([_side_by_side(named)] if len(named) > 1 else []),
        *(_section(*each, with_plots) for each in named.items()),
    ]


def _section(name: str, audit: Audit, with_plots: bool) -> Section:
    subject, problems = audit["subject"], audit["problems"]
    about = (
        f"A {subject['kind']} of {subject['layers']} layers and {subject['parameters']:,} parameters. "
        f"{problems['size']:,} problems ({problems['source']}), {audit['options']['runs']} independent runs of each, "
        f"and {problems['validation']} problems for calibration."
    )
    findings = [*_outcomes(audit), *_detection(audit), *_layers(audit), *_modes(audit)]
    tables = [make(audit) for make in (_outcome_table, _measure_table, _detection_table, _mode_table, _noise_table)]
    plots = audit_plots.of_audit(audit) if with_plots else []
    return Section(
        title=f"Audit of {name}",
        introduction=_PURPOSE,
        plots=plots,
        findings=findings,
        notes=[about, *audit["notes"], _RECONSTRUCTED],
        tables=[table for table in tables if table.rows],
    )


def _outcomes(audit: Audit) -> Iterator[str]:
    whole = audit["strata"][ALL]
    yield f"The model solves {shown(whole['solved'], 'percent±')} of the {whole['n']:,} problems."
    for form, title in FORMS.items():
        counts, floor = whole[form]["outcomes"], whole[form]["floor"]["mean"]
        if counts["undefined"] < whole["n"]:
            lucky, silent = (counts[name] / whole["n"] for name in ("lucky guess", "silent failure"))
            sentence = f"By S {title}, {lucky:.1%} of the answers are lucky guesses and {silent:.1%} silent failures."
            sentence += f" The mean S is {whole[form]['stability']['mean']:.2f}"
            if floor is not None:
                sentence += f", and {floor:z.2f} between different problems"
                if floor >= STABLE:
                    sentence += f", so the threshold of {STABLE} would call even those stable"
            control = audit["untrained"][form]["stability"]["mean"]
            if control is not None:
                sentence += f". An untrained network scores {control:.2f}"
                if control >= STABLE:
                    sentence += ", so being stable is no sign of reasoning"
            yield f"{sentence}."
    if undefined := whole["paper"]["outcomes"]["undefined"]:
        yield f"Stability is undefined for {undefined:,} problems, whose independent runs all took one path."


def _detection(audit: Audit) -> Iterator[str]:
    whole, flagging = audit["strata"][ALL], audit["flagging"]
    scores, right = whole["detection"], round(whole["solved"][0] * whole["n"])
    if min(right, whole["n"] - right) < _FEW:
        yield f"With {right} right and {whole['n'] - right} wrong answers, there are too few to judge their detection."
    else:
        baselines = [
            f"{shown(scores[n]['auroc'], 'number±')} for {signal_name(n)}"
            for n in ("confidence", "agreement", "difficulty")
        ]
        yield f"Among the baselines, the AUROC for detecting wrong answers is {listed(baselines)}."
        verdicts = {1: "better than", -1: "worse than", 0: "not shown to differ from"}
        for name in ("stability", "calibrated_stability"):
            if min(scores[name]["right"], scores[name]["wrong"]) < _FEW:
                yield f"Too few right or wrong answers have a {signal_name(name)} to judge it."
            elif lead := scores[name]["over_confidence"]:
                yield (
                    f"For {signal_name(name)} it is {shown(scores[name]['auroc'], 'number±')}, which is "
                    f"{verdicts[Estimate(*lead).sign]} confidence on the same "
                    f"{whole['n'] - scores[name]['undefined']:,} problems: {shown(lead, 'number±')}."
                )
    if flagging["flagged"]:
        yield (
            f"Flagging by {signal_name(audit['options']['flag_by'])} sets {flagging['flagged']:,} answers aside for "
            f"review, of which {flagging['wrong']:,} are wrong."
        )


def _layers(audit: Audit) -> Iterator[str]:
    noise = audit["noise"]
    harmful = [row for row in noise["rows"] if row["importance"] and Estimate(*row["importance"]).sign > 0]
    if noise["rows"] and noise["solved"] < _FEW:
        yield f"Of the {noise['n']} problems that met noise, {noise['solved']} are solved: too few to rank layers."
    elif harmful:
        sigma = min(row["sigma"] for row in harmful)
        worst = max((row for row in harmful if row["sigma"] == sigma), key=lambda row: row["importance"] or [])
        loss = shown(worst["importance"], "percent±")
        yield f"Noise first costs accuracy at σ = {sigma:g}, most of all in layer {worst['layer']}: {loss} of it."
    elif noise["rows"]:
        yield "No layer is shown to lose accuracy under noise."
    if (found := audit["entropy"]["bottlenecks"]) is not None:
        where = f"a bottleneck at layer {listed(list(map(str, found)))}" if found else "no bottleneck"
        yield f"The entropy of the activations has {where}."


def _modes(audit: Audit) -> Iterator[str]:
    modes = audit["modes"]
    shares = [f"{each['solved'][0]:.1%} in the {mode} mode" for mode, each in modes.items()]
    yield f"It solves {listed(shares)}."
    compression = modes["concise"]["compression"]
    assert compression is not None  # only the implicit mode has none
    parts = [
        f"{each['verdict']} {title} ({shown(each['alike'], 'percent')} alike, against "
        f"{shown(each['mismatched'], 'percent')} of mismatched pairs)"
        for form, title in FORMS.items()
        if (each := compression[form])["verdict"]
    ]
    if parts:
        yield f"That implicit reasoning is compressed concise reasoning is {listed(parts)}."


def _outcome_table(audit: Audit) -> Table:
    names = [*OUTCOMES.values(), "undefined"]
    rows = [
        [label, form, each["n"], each["solved"], *map(each[form]["outcomes"].get, names)]
        for form in FORMS
        for label, each in audit["strata"].items()
    ]
    columns: Any = {"stratum": "text", "form": "text", "n": "count", "solved": "percent±"} | dict.fromkeys(
        names, "count"
    )
    return Table("outcomes", "The four outcomes", f"Stable means S ≥ {STABLE}.", columns, rows)


def _measure_table(audit: Audit) -> Table:
    rows = [
        [label, form, each["steps"], *(each[form][name]["mean"] for name in (*_SYMBOLS, "faithful"))]
        + [each[form][name]["undefined"] for name in ("stability", "faithfulness")]
        for form in FORMS
        for label, each in [*audit["strata"].items(), ("untrained control", audit["untrained"])]
    ]
    columns: Any = {"stratum": "text", "form": "text", "s": "number"} | dict.fromkeys(_SYMBOLS.values(), "number")
    columns |= {"faithful": "percent", "S undefined": "count", "F undefined": "count"}
    note = (
        "Means of steps s, stability S, hops k, alignment A, depth D, efficiency E and faithfulness F, where defined."
    )
    return Table("measures", "Measures", note, columns, rows)


def _detection_table(audit: Audit) -> Table:
    rows = [
        [
            label,
            signal_name(name),
            *map(score.get, ("auroc", "over_confidence", "shuffled", "right", "wrong", "undefined")),
        ]
        for label, each in audit["strata"].items()
        for name, score in each["detection"].items()
        if score["auroc"]
    ]
    columns: Any = {"stratum": "text", "signal": "text", "AUROC": "number±", "less confidence's": "number±"}
    columns |= {"with shuffled labels": "number±", "right": "count", "wrong": "count", "undefined": "count"}
    note = "Intervals are from a bootstrap over the problems, and too narrow if few are right or few wrong."
    return Table("detection", "Detecting wrong answers", note, columns, rows)


def _mode_table(audit: Audit) -> Table:
    keys = ("alike", "mismatched", "verdict")
    rows = [
        [
            mode,
            form,
            each["solved"],
            each["depth"][form]["mean"],
            *(map(each["compression"][form].get, keys) if each["compression"] else [None] * len(keys)),
        ]
        for form in FORMS
        for mode, each in audit["modes"].items()
    ]
    columns: Any = {"mode": "text", "form": "text", "solved": "percent±", "D": "number", "like implicit": "percent"}
    columns |= {"of mismatched pairs": "percent", "compression": "text"}
    note = "Two profiles of norms are alike if their cosine is 0.7 or more."
    return Table("modes", "Implicit, concise and explicit reasoning", note, columns, rows)


def _noise_table(audit: Audit) -> Table:
    noise = audit["noise"]
    strata = [label for label in audit["strata"] if any(label in row["strata"] for row in noise["rows"])]
    rows = [
        [*map(row.get, ("layer", "sigma", "solved", "importance")), *map(row["strata"].get, strata)]
        for row in noise["rows"]
    ]
    columns: Any = {"layer": "count", "σ": "number", "solved": "percent", "γ": "percent±"}
    columns |= {f"γ in {label}": "percent" for label in strata}
    note = f"γ is the relative loss of accuracy. Without noise, {noise['solved']} of these {noise['n']} are solved."
    return Table("noise", "Noise by layer", note, columns, rows)


def _side_by_side(audits: dict[str, Audit]) -> Section:
    def row(name: str, audit: Audit) -> list[Any]:
        whole, entropy = audit["strata"][ALL], audit["entropy"]["by_layer"]
        means = [whole[form][measure]["mean"] for measure in ("depth", "stability") for form in FORMS]
        sizes = audit["subject"]["parameters"], audit["subject"]["layers"], whole["n"]
        return [name, *sizes, whole["solved"], *means, fmean(value for value, *_ in entropy) if entropy else None]

    rows = [row(name, audit) for name, audit in audits.items()]
    columns: Any = {"model": "text", "parameters": "count", "layers": "count", "n": "count", "solved": "percent±"}
    columns |= dict.fromkeys(("D", "D calibrated", "S", "S calibrated", "mean entropy"), "number")
    findings = [
        f"{name}, with {parameters:,} parameters, solves {shown(solved, 'percent±')}. Its depth is "
        f"{shown(d, 'number')} ({shown(calibrated, 'number')} calibrated), "
        f"and its mean entropy {shown(entropy, 'number')}."
        for name, parameters, _, _, solved, d, calibrated, _, _, entropy in rows
    ]
    same = len({audit["problems"]["hash"] for audit in audits.values()}) == 1
    caveat = "They were audited on the same problems." if same else "They were audited on different problems."
    table = Table("scale", "Accuracy, depth and entropy", "", columns, rows)
    plot = audit_plots.side_by_side(audits)
    return Section(title="Audits side by side", plots=[plot], findings=findings, notes=[caveat], tables=[table])
