"""The folders of evaluations and audits: where they are, and reading and writing them."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mdm.config.evaluating import TestSetChoice
from mdm.run.audit_schemas import AUDIT_FORMAT, Audit
from mdm.run.earlier_results import upgraded_audit, upgraded_results
from mdm.run.schemas import RESULTS_FORMAT, Results, checked
from mdm.system.console import say
from mdm.system.errors import UserError
from mdm.system.storage import MANIFEST, Output, check_format, inside, write_atomically, write_json_lines, writing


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


def write_results(folder: Path, results: Results, **files: Iterable[Mapping[str, Any]]) -> None:
    """Each further argument becomes NAME.jsonl. results.json comes last: it marks the evaluation as finished."""
    for name, lines in files.items():
        write_json_lines(folder / f"{name}.jsonl", lines, RESULTS_FORMAT)
    write_atomically(
        folder / "results.json", f"{json.dumps(results, indent=2, default=float, allow_nan=False)}\n".encode()
    )


def read_results(folder: Path) -> Results:
    path = folder / "results.json"
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. `mdm evaluate` writes it.") from None
    except ValueError:
        raise UserError(f"{path} is damaged or cut off. `mdm evaluate` writes it again.") from None
    return results_from(stored, path)


def results_from(stored: Any, path: Path) -> Results:
    """In today's form, whichever release wrote them. `path` is for messages."""
    check_format(stored, RESULTS_FORMAT, path)
    return checked(Results, stored, path, upgraded_results)


def audit_from(stored: Any, path: Path) -> Audit:
    check_format(stored, AUDIT_FORMAT, path)
    return checked(Audit, stored, path, upgraded_audit)
