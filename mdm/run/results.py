"""An evaluation folder: results.json, and the JSON Lines files beside it."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdm.data.held_out import HeldOut
from mdm.system.errors import UserError
from mdm.system.storage import check_format, write_atomically, write_json_lines

if TYPE_CHECKING:
    from mdm.evaluation.evaluator import Scores

FORMAT = 1


def folder_for(run: Path, test_set_changes: Mapping[str, Any], kind: str = "eval") -> Path:
    """RUN/eval, or RUN/audit, for the run's own test set. Any other is named after its file or its keys."""
    if not test_set_changes:
        return run / kind
    if not test_set_changes.get("data.test_file"):
        name = "-".join(f"{key}={value}" for key, value in sorted(test_set_changes.items()))
        return run / f"{kind}-{re.sub(r'[^A-Za-z0-9_.=,-]', '', name)[:200]}"
    file = Path(test_set_changes["data.test_file"])
    folder = run / f"{kind}-{Path(file.name.removesuffix('.gz')).stem[:60]}"
    stored, key = {"eval": ("results.json", "test_set"), "audit": ("audit.json", "problems")}[kind]
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / stored).read_bytes())[key]["source"] != str(file.resolve()):  # another has that name
            return folder.with_name(f"{folder.name}-{zlib.crc32(bytes(file.resolve())):08x}")
    return folder


def predictions(held_out: HeldOut, scores: Mapping[str, "Scores"]) -> Iterator[dict[str, Any]]:
    for decoder, scored in scores.items():
        for index, problem in enumerate(held_out.problems):
            yield {
                "id": index,
                **({"line": held_out.lines[index]} if held_out.lines else {}),
                "problem": problem.prompt,
                "answer": scored.answers[index],
                "decoder": decoder,
                "difficulty": problem.difficulty,
                "stratum": held_out.labels[index],
                "solved": scored.solved[index],
            }


def write_results(folder: Path, results: dict[str, Any], **files: Iterable[dict[str, Any]]) -> None:
    """Each further argument becomes NAME.jsonl. results.json comes last: it marks the evaluation as finished."""
    for name, lines in files.items():
        write_json_lines(folder / f"{name}.jsonl", lines, FORMAT)
    write_atomically(folder / "results.json", f"{json.dumps(results, indent=2, default=float)}\n".encode())


def read_results(folder: Path) -> dict[str, Any]:
    path = folder / "results.json"
    try:
        results = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. `mdm evaluate` writes it.") from None
    except ValueError:
        raise UserError(f"{path} is damaged or cut off. `mdm evaluate` writes it again.") from None
    check_format(results, FORMAT, path)
    return results
