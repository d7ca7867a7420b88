"""The folders of evaluations and audits: where they are, writing them, and reading those of any release."""

import json
import math
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mdm.config.evaluating import TestSetChoice
from mdm.config.identity import without_folder, without_paths
from mdm.config.resolve import validate
from mdm.evaluation.schemas import ORACLE
from mdm.problem.strata import ALL, kinds_of_rows
from mdm.system import (
    MANIFEST,
    AnyDict,
    Output,
    check_format,
    inside,
    read_json,
    say,
    writing,
)

from .audit_schemas import AUDIT_FORMAT, Audit
from .schemas import RESULTS_FORMAT, Results, checked


def evaluation_output(folder: Path) -> Output:
    files = ("predictions.jsonl", "failures.jsonl", "replays.jsonl", "report.html", "report-files")
    return Output(folder, "results.json", files)


def audit_output(folder: Path) -> Output:
    return Output(folder, "audit.json", ("problems.jsonl", "review.jsonl", "report.html", "report-files"))


def folder_for(run: Path, choice: TestSetChoice, kind: str = "eval") -> Path:
    """RUN/eval, or RUN/audit, for the run's own test set. Any other is named after its file or its keys."""
    return inside(run, f"{kind}-{choice.name}" if choice.name else kind)


def keep_earlier(output: Output, new: Path, compared: Sequence[str]) -> None:
    """Copies what the files in `new` are to replace, unless it has the same under each of the `compared` keys."""
    folder, files = output.folder, output.written()
    try:
        earlier, latest = (json.loads((each / output.last).read_bytes()) for each in (folder, new))
    except (OSError, ValueError):  # there is none, or it is damaged
        return
    if all(earlier.get(key) == latest.get(key) for key in compared):
        return
    in_run = (folder.parent / "config.yaml").exists()
    parent, stem = (folder.parent, f"{folder.name}-earlier") if in_run else (folder, "earlier")  # never outside --out
    kept = next(path for number in count(1) if not (path := inside(parent, f"{stem}-{number}")).exists())
    with writing(kept):
        for file in [*folder.glob(MANIFEST), *reversed(files)]:  # `last` marks completion
            copy = kept / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)
    say(f"What {folder} held before is kept in {kept}")


def read_results(folder: Path) -> Results:
    return results_from(read_json(folder / "results.json"), folder / "results.json")


def results_from(stored: Any, path: Path) -> Results:
    """In today's form, whichever release wrote them. `path` is for messages."""
    check_format(stored, RESULTS_FORMAT, path)
    return checked(Results, stored, path, upgraded_results)


def audit_from(stored: Any, path: Path) -> Audit:
    check_format(stored, AUDIT_FORMAT, path)
    return checked(Audit, stored, path, upgraded_audit)


def upgraded_results(stored: AnyDict) -> AnyDict:
    steps = (stored.get("training") or {}).get("steps", math.inf)
    stored = {
        "verifier_used": False,
        "changes": [],
        "cut_short": steps < stored["config"]["trainer"]["max_steps"],
    } | stored
    if "snapshots" in stored:  # JSON's keys are text
        stored["snapshots"] = {int(step): rows for step, rows in stored["snapshots"].items()}
    if "seen" in stored:
        return stored
    config = without_paths(validate(stored["config"]).model_dump(mode="json"))
    kinds = kinds_of_rows((row["stratum"] for row in stored["rows"]), config["data"]["kinds"])
    roles = {ORACLE: "oracle", "selective_reveal": "diagnostic"}  # no plug-in could have one
    missing = {
        "solver_supervised": False,
        "optimizer": config["optimizer"]["name"],
        "plugins": {},
        "contents": {},
        "training": None,
        "fewer_is_harder": False,
        "description": None,
        "descriptions": {"masking": None, "decoders": {}, "error_facts": {}},
        "caveat": None,
        "roles": {label: roles.get(label.partition(":")[0], "solver_free") for label in stored["decoders"]},
        "seen": [],
        "by_passes": [],
        "diagnosis": [],
        "pooled": [row for row in stored.get("diagnosis", ()) if row["stratum"] != ALL],
        "seconds": {},
    }
    rows = [row | {"kind": kinds[row["stratum"]]} for row in stored["rows"]]
    results: Any = missing | stored | {"config": config, "rows": rows}
    for key in ("training_set", "test_set"):
        results[key] = stored[key] | {"source": without_folder(stored[key]["source"])}
    results["notes"] = list(map(without_folder, stored["notes"]))
    results["caveat"] = results["caveat"] and without_folder(results["caveat"])
    if stored["test_set"]["seen_in_training"] == stored["test_set"]["size"]:
        results |= {"rows": [], "seen": rows, "by_passes": [], "diagnosis": [], "pooled": []}
    return results


def upgraded_audit(stored: AnyDict) -> AnyDict:
    subject, problems = stored["subject"], stored["problems"]
    return stored | {
        "subject": subject | {"name": without_folder(subject["name"])},
        "problems": problems | {"source": without_folder(problems["source"])},
        "notes": list(map(without_folder, stored["notes"])),
    }
