"""An audit's section of a report, and several audits side by side. docs/audit.md defines the measures."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

from mdm.evaluation.statistics import Estimate
from mdm.findings.audits import findings_of_audit
from mdm.problem.strata import ALL
from mdm.run.audit_schemas import STABLE, Audit
from mdm.system import AnyMapping

from .figure import Figure
from .section import Section, with_content
from .table import Table, percent

_FORMS = ("paper", "calibrated")
_MEASURES = ("stability", "floor", "hops", "alignment", "depth", "efficiency", "faithfulness")
_MOST_TO_REVIEW = 20


def audit_sections(audits: Sequence[tuple[Audit, list[Any]]]) -> list[Section]:
    named, repeats, sections = {}, Counter[str](), []
    for audit, review in audits:
        repeats[name := audit["subject"]["name"]] += 1
        name += f" ({repeats[name]})" * (repeats[name] > 1)
        named[name] = audit
        sections.append(_section(name, audit, review))
    if len(named) > 1:
        same = len({audit["problems"]["hash"] for audit in named.values()}) == 1
        about = f"They were audited on {'the same' if same else 'different'} problems."
        parts = with_content(_layers(named), _measures(named, [ALL]))
        sections.append(Section(kind="audit", title="Audits side by side", introduction=about, parts=parts))
    return sections


def _section(name: str, audit: Any, review: list[Any]) -> Section:
    subject, whole = audit["subject"], audit["strata"][ALL]
    return Section(
        kind="audit",
        title=f"Audit of {name}",
        introduction=f"This {subject['kind']} has {subject['layers']} layer(s) and {subject['parameters']:,} weights. "
        f"It solves {whole['solved'][0]:.1%} of {whole['n']:,} problems ({audit['problems']['source']}), and answered "
        f"each {audit['options']['runs']} more times.",
        findings=[*findings_of_audit(audit)],
        parts=with_content(
            _to_review(audit, review),
            _detection(audit),
            _outcomes(audit),
            _modes(audit),
            _noise(audit),
            _layers({name: audit}),
            _measures({name: audit}, [*audit["strata"], "untrained"]),
        ),
        notes=[
            *audit["notes"],
            "Alignment, depth, efficiency, noise and entropy are reconstructed from summaries of the paper.",
        ],
    )


def _to_review(audit: Any, review: list[Any]) -> Table:
    rows = [
        {"problem": line["problem"][:200], "answer": line["answer"][-200:], "confidence": line["confidence"]}
        | {"is": "right" if line["solved"] else "wrong"}
        for line in review[:_MOST_TO_REVIEW]
    ]
    caption = (
        f"The least trusted by {audit['options']['flag_by'].replace('_', ' ')} come first. All are in review.jsonl. "
        f"Wrong: {audit['flagging']['wrong']:,} of {audit['flagging']['flagged']:,}."
    )
    return Table("review", "Which answers should a person check?", caption, rows)


def _detection(audit: Any) -> Table:
    rows = [
        {"signal": signal.replace("_", " "), "AUROC": Estimate(*score["auroc"])}
        | {"with shuffled labels": Estimate(*score["shuffled"]), "right": score["right"], "wrong": score["wrong"]}
        for signal, score in audit["strata"][ALL]["detection"].items()
        if score["auroc"]
    ]
    caption = (
        "The AUROC is the chance that a signal ranks a right answer above a wrong one, so 0.5 is a guess. Agreement is "
        "how often the repeated answers are the same. The intervals are too narrow if few are right, or few wrong."
    )
    return Table("detection", "Which signal gives wrong answers away?", caption, rows)


def _outcomes(audit: Any) -> Table:
    rows = [
        {"problems": f"difficulty {label}" if label[0].isdigit() else label, "form": form, **each[form]["outcomes"]}
        for form in _FORMS
        for label, each in audit["strata"].items()
    ]
    caption = (
        f"An answer is stable if its stability is at least {STABLE}. A lucky guess is right and unstable, and a silent "
        "failure is wrong and stable. Stability is undefined if all the repeats took one path."
    )
    return Table("outcomes", "Are the right answers stable, and the wrong ones not?", caption, rows)


def _modes(audit: Any) -> Table:
    rows = []
    for form, (mode, each) in product(_FORMS, audit["modes"].items()):
        alike = (each["compression"] or {}).get(form, {})
        rows.append(
            {"mode": mode, "form": form, "solved": percent(each["solved"]), "depth": each["depth"][form]["mean"]}
            | {"like implicit": percent(alike.get("alike")), "for another problem": percent(alike.get("mismatched"))}
        )
    caption = (
        "In the implicit mode the model answers in one step, in the concise mode in a few, and in the explicit mode "
        "step by step. A run is given the right order in the last two. “Like implicit” is the share of problems whose "
        "activations have the same profile over the layers. The last column is its control, on different problems."
    )
    return Table("modes", "Does the model need its steps?", caption, rows)


def _noise(audit: Any) -> Figure:
    panels: Any = {}
    for row in audit["noise"]["rows"]:
        if row["importance"]:
            lines = panels.setdefault("share of the accuracy that is lost", {})
            lines.setdefault(f"noise of {row['sigma']:g}", {})[row["layer"]] = row["importance"]
    caption = f"Noise is added to one layer's output, on {audit['noise']['n']} problems. Bars are 95% intervals."
    return Figure("noise", "Which layers does the answer need?", caption, panels, "layer", None)


def _layers(audits: AnyMapping) -> Figure:
    panels: Any = {}
    for name, audit in audits.items():
        whole = audit["strata"][ALL]
        profiles = {"mean norm": zip(whole["norms"]), "relative update": zip(whole["updates"])}
        for title, values in (profiles | {"entropy": audit["entropy"]["by_layer"]}).items():
            if values:
                panels.setdefault(title, {})[name] = dict(enumerate(values, 1))
    caption = "The size of the activations, how much each layer changes them, and how many directions they take up."
    return Figure("layers", "What happens from layer to layer?", caption, panels, "layer", None)


def _measures(audits: AnyMapping, labels: Sequence[str]) -> Table:
    rows = []
    for (name, audit), form, label in product(audits.items(), _FORMS, labels):
        each = audit["strata"].get(label) or audit[label]
        rows.append(row := {"model": name, "problems": label, "form": form, "solved": percent(each["solved"])})
        row |= {measure: each[form][measure]["mean"] for measure in _MEASURES}
    caption = (
        "Means over the problems. The floor is the stability between different problems, and “untrained” is the same "
        "network with random weights. Stability shows nothing where those are as high."
    )
    return Table("measures", "What are the paper's measures?", caption, rows)
