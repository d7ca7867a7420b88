"""Reads what findings are made from: evaluation folders, runs, studies and audits."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mdm.run.audit_schemas import Audit
from mdm.run.metrics import read_metrics
from mdm.run.results import audit_from, results_from, upgraded_results
from mdm.run.schemas import STUDY_FORMAT, Curves, FailedRun, StudyRun, StudySummary, checked
from mdm.system import AnyDict, UserError, check_format, read_json, visible, warn

from .entry import Entry

STUDY_FILE = "study.json"
_NAMES = (STUDY_FILE, "results.json", "eval/results.json", "audit.json", "audit/audit.json")

_POINTS = 60  # the most that a curve keeps


@dataclass
class Sources:
    studies: list[str] = field(default_factory=list)  # their names
    entries: list[Entry] = field(default_factory=list)
    failed: list[FailedRun] = field(default_factory=list)
    audits: list[tuple[Audit, list[Any]]] = field(default_factory=list)  # each with its answers to review


def read_sources(paths: Sequence[Path]) -> Sources:
    """A run stands for its `eval` and `audit` folders."""
    sources, seen = Sources(), set()
    for path in paths:
        files = [path] if path.is_file() else [path / name for name in _NAMES if (path / name).is_file()]
        if not files:
            cause = f"it holds no results.json, {STUDY_FILE} or audit.json" if path.exists() else "it does not exist"
            raise UserError(f"Nothing to report on in {path}: {cause}. `mdm evaluate`, `study` and `audit` write them.")
        for file in files:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                _add(sources, file)
    return sources


def sources_of_evaluation(folder: Path, run: Path) -> Sources:
    """One evaluation, wherever it lies, with the curves of its run."""
    sources = read_sources([folder])
    sources.entries[0].curves = _curves(run)
    return sources


def study_entry(task: str, arm: str, study: Path, run: Path) -> StudyRun:
    """A run's part of study.json. Its figures are rounded, to keep that small."""
    results, curves = read_json(study / run / "eval/results.json"), _curves(study / run)
    entry = {"task": task, "arm": arm, "run": run.as_posix(), "results": results, "curves": curves}
    rounded = _each(float, lambda value: float(f"{value:.6g}"), entry)
    rounded["results"]["config"] = results["config"]
    return rounded


def json_lines(path: Path) -> list[AnyDict]:
    """Empty if the file is gone, as when study.json travels alone."""
    return read_json(path, by_line=True) if path.exists() else []


def _add(sources: Sources, file: Path) -> None:
    # A control character in a user's label would command a terminal, and break an SVG or a LaTeX file.
    stored = _each(str, visible, read_json(file))
    check_format(stored, STUDY_FORMAT, file)
    if "runs" in stored:
        study = checked(StudySummary, stored, file, _with_upgraded_results)
        sources.studies.append(name := study["name"])
        sources.failed += _each(str, _without_folders, study["failed"])
        for run in study["runs"]:
            labels = _each(
                str, _without_folders, {key: run.get(key) for key in ("task", "arm", "sweep", "starts_from")}
            )
            labels["task"] += f" in {name}" * (name != sources.studies[0])  # so each study keeps its own verdicts
            folder = file.parent / run["run"] / "eval"
            sources.entries.append(Entry(run["results"], run["curves"], folder, learned=study.get("learned"), **labels))
    elif "rows" in stored:
        sources.entries.append(Entry(results_from(stored, file), _curves(file.absolute().parent.parent), file.parent))
    else:
        sources.audits.append((audit_from(stored, file), json_lines(file.with_name("review.jsonl"))))


def _with_upgraded_results(study: AnyDict) -> AnyDict:
    return study | {"runs": [run | {"results": upgraded_results(run["results"])} for run in study["runs"]]}


def _curves(run: Path) -> Curves:
    """A long curve is cut into stretches, each of which becomes its mean at its last step."""
    path = run / "metrics.csv"
    if not (path.exists() and (run / "config.yaml").exists()):
        return {}
    curves: Curves = {}
    try:
        rows = read_metrics(path)
    except UserError as error:
        warn(f"{error} The report has no curves.")
        return {}
    for row in rows:
        for name in (name for name in row if name not in ("step", "train/lr")):
            curves.setdefault(visible(name), []).append([row["step"], row[name]])
    for name, points in curves.items():
        size = -(-len(points) // _POINTS)
        stretches = (points[start : start + size] for start in range(0, len(points), size))
        curves[name] = [[part[-1][0], sum(value for _, value in part) / len(part)] for part in stretches]
    return curves


def _without_folders(text: str) -> str:
    """A report is passed on, so `cannot read /home/me/sums.csv` becomes `cannot read sums.csv`."""
    return re.sub(r"""(?<![^\s'"(=\[])(/|[A-Z]:\\)([^\s/\\]+[/\\])+""", "", text)


def _each(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    """A JSON value in which each key and each value of that kind is changed."""
    if isinstance(value, dict):
        return {_each(kind, change, key): _each(kind, change, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_each(kind, change, each) for each in value]
    return change(value) if isinstance(value, kind) else value
