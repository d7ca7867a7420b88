"""An evaluation folder: results.json, and the JSON Lines files beside it."""

import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mdm.config.evaluating import TestSetChoice
from mdm.run.schemas import RESULTS_FORMAT, Results, checked
from mdm.system.errors import UserError
from mdm.system.storage import Output, check_format, inside, write_atomically, write_json_lines


def evaluation_output(folder: Path) -> Output:
    files = ("predictions.jsonl", "failures.jsonl", "replays.jsonl", "report.html", "report-files")
    return Output(folder, "results.json", files)


def folder_for(run: Path, choice: TestSetChoice, kind: str = "eval") -> Path:
    """RUN/eval, or RUN/audit, for the run's own test set. Any other is named after its file or its keys."""
    folder = inside(run, f"{kind}-{choice.name}" if choice.name else kind)
    if choice.file is not None:
        file = choice.file.resolve()
        stored, key = {"eval": ("results.json", "test_set"), "audit": ("audit.json", "problems")}[kind]
        with suppress(OSError, ValueError, KeyError, TypeError):
            if json.loads((folder / stored).read_bytes())[key]["source"] != str(file):  # another file has that name
                return inside(run, f"{folder.name}-{zlib.crc32(bytes(file)):08x}")
    return folder


def write_results(folder: Path, results: Results, **files: Iterable[Mapping[str, Any]]) -> None:
    """Each further argument becomes NAME.jsonl. results.json comes last: it marks the evaluation as finished."""
    for name, lines in files.items():
        write_json_lines(folder / f"{name}.jsonl", lines, RESULTS_FORMAT)
    write_atomically(folder / "results.json", f"{json.dumps(results, indent=2, default=float)}\n".encode())


def read_results(folder: Path) -> Results:
    path = folder / "results.json"
    try:
        results = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. `mdm evaluate` writes it.") from None
    except ValueError:
        raise UserError(f"{path} is damaged or cut off. `mdm evaluate` writes it again.") from None
    check_format(results, RESULTS_FORMAT, path)
    return checked(Results, results, path)
