"""Reads what findings are made from: evaluation folders, runs, studies and audits."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mdm.findings.entry import Entry
from mdm.run.audit_schemas import AUDIT_FORMAT, Audit
from mdm.run.metrics import read_metrics
from mdm.run.results import audit_from, results_from
from mdm.run.schemas import RESULTS_FORMAT, STUDY_FORMAT, Curves, FailedRun, StudyRun, StudySummary, checked
from mdm.system.console import visible, warn
from mdm.system.errors import UserError
from mdm.system.storage import check_format

STUDY_FILE, AUDIT_FILE = "study.json", "audit.json"

_POINTS = 60  # the most that a curve keeps


@dataclass
class Sources:
    name: str | None = None  # of the study, if there is one
    entries: list[Entry] = field(default_factory=list)
    failed: list[FailedRun] = field(default_factory=list)
    audits: list[tuple[Audit, list[Any]]] = field(default_factory=list)  # each with its answers to review


def read_sources(paths: Sequence[Path]) -> Sources:
    """A run stands for its `eval` and `audit` folders."""
    sources, seen = Sources(), set()
    for path in paths:
        files = [path] if path.is_file() else [path / name for name in _NAMES if (path / name).is_file()]
        if not files:
            cause = f"it holds no results.json, {STUDY_FILE} or {AUDIT_FILE}" if path.exists() else "it does not exist"
            raise UserError(f"Nothing to report on in {path}: {cause}. `mdm evaluate`, `study` and `audit` write them.")
        for file in files:
            if file.resolve() not in seen:
                seen.add(file.resolve())
                _add(sources, file)
    return sources


def sources_of_evaluation(folder: Path, run: Path) -> Sources:
    """One evaluation, wherever it lies, with the curves of its run."""
    path = folder / "results.json"
    return Sources(entries=[Entry(results_from(_printable(_load(path)), path), _curves(run), folder)])


def study_entry(task: str, arm: str, study: Path, run: Path) -> StudyRun:
    """A run's part of study.json."""
    results = _load(study / run / "eval/results.json")
    return _rounded(
        {"task": task, "arm": arm, "run": run.as_posix(), "results": results, "curves": _curves(study / run)}
    )


def json_lines(path: Path) -> list[dict[str, Any]]:
    """Empty if the file is gone, as when study.json travels alone."""
    with reading(path):
        lines = path.read_bytes().splitlines() if path.exists() else []
        return [json.loads(line) for line in lines if line.strip()]


@contextmanager
def reading(
    path: Path | str, errors: tuple[type[Exception], ...] = (ValueError, KeyError, TypeError)
) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except errors as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"{path} is damaged or cut off. Run the command that wrote it again.") from None


_NAMES = (STUDY_FILE, "results.json", "eval/results.json", AUDIT_FILE, f"audit/{AUDIT_FILE}")


def _add(sources: Sources, file: Path) -> None:
    stored = _printable(_load(file))
    if "runs" in stored:
        with reading(file):
            stored["runs"] = [run | {"results": results_from(run["results"], file)} for run in stored["runs"]]
        study = checked(StudySummary, stored, file)
        sources.name = study["name"]
        sources.failed += _each_text(study["failed"], _without_folders)
        for run in study["runs"]:
            folder = file.parent / run["run"] / "eval"
            labels = _each_text(
                {key: run.get(key) for key in ("task", "arm", "sweep", "starts_from")}, _without_folders
            )
            sources.entries.append(Entry(run["results"], run["curves"], folder, learned=study.get("learned"), **labels))
    elif "rows" in stored:
        results = results_from(stored, file)
        sources.entries.append(Entry(results, _curves(file.absolute().parent.parent), file.parent))
    else:
        sources.audits.append((audit_from(stored, file), _printable(json_lines(file.with_name("review.jsonl")))))


def _load(path: Path) -> dict[str, Any]:
    with reading(path):
        stored = json.loads(path.read_bytes())
    check_format(stored, max(RESULTS_FORMAT, STUDY_FORMAT, AUDIT_FORMAT), path)
    return stored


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


def _printable(stored: Any) -> Any:
    """A control character in a user's label would command a terminal, and break an SVG or a LaTeX file."""
    return _each_text(stored, visible)


def _without_folders(text: str) -> str:
    """A report is passed on, so `cannot read /home/me/sums.csv` becomes `cannot read sums.csv`."""
    return re.sub(r"""(?<![^\s'"(=\[])(/|[A-Z]:\\)([^\s/\\]+[/\\])+""", "", text)


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: each if key == "config" else _rounded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value
