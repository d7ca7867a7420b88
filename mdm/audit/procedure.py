"""An audit from start to end, for any subject: record, summarise, and write the folder."""

import hashlib
import json
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from mdm.audit import summary
from mdm.audit.detection import review_order
from mdm.audit.options import Options
from mdm.audit.recording import Recorder
from mdm.audit.subject import Subject
from mdm.data.held_out import HeldOut, digest
from mdm.data.splits import stream
from mdm.problem.strata import ALL, NATURAL
from mdm.problem.task import Problem
from mdm.run.audit_schemas import AUDIT_FORMAT, Audit, AuditedModel
from mdm.system.cluster import explaining_failures
from mdm.system.console import say, warn
from mdm.system.storage import Output, inside, write_atomically, write_json_lines

_FEWEST_LAYERS = 4


@dataclass(frozen=True)
class Material:
    """The problems of an audit."""

    held_out: HeldOut
    ids: Sequence[int]  # those to audit. Some stages take only the first few, so they come in no telling order.
    validation: Sequence[Problem]
    fewer_is_harder: bool = False


def audit(subject: Subject, material: Material, options: Options, batch_size: int, out: Path) -> Audit:
    """Writes audit.json, problems.jsonl and review.jsonl, and returns the first."""
    output = Output(out, "audit.json", ("problems.jsonl", "review.jsonl", "report.html", "report-files"))
    output.check()
    start, held_out, ids = time.monotonic(), material.held_out, material.ids
    problems, rng = [held_out.problems[index] for index in ids], stream(options.seed, "bootstrap")
    subject.check([*problems, *material.validation])
    recorded = options.model_dump(exclude={"flag_by", "flag_share", "noise_layers", "noise_problems", "batch_size"})
    identity = repr((subject.description, recorded, digest(problems), digest(material.validation)))
    store = inside(out, Path("progress", hashlib.sha256(identity.encode()).hexdigest()[:12]))
    doing = "Resuming the audit of" if store.exists() else "Auditing"
    say(f"{doing} {subject.description['name']}: {len(ids):,} problems")

    recorder, notes = Recorder(subject, options, batch_size, store), list(held_out.notes)
    with explaining_failures("--batch-size"):
        calibration = recorder.calibrate(material.validation)
        records, samples = recorder.record(problems, calibration)
        for index, record in zip(ids, records, strict=True):
            record["id"], record["stratum"] = index, held_out.labels[index]
            if held_out.lines:
                record["line"] = held_out.lines[index]
        noised = records[: options.noise_problems]
        can_lose = any(record["solved"] for record in noised)
        verdicts = recorder.under_noise(problems[: len(noised)]) if can_lose else {}
        control = recorder.control(problems, material.validation)
    if noised and not can_lose:
        notes.append(f"None of the first {len(noised)} problems is solved, so noise has no accuracy to take away.")
    if cut_off := sum(record["cut_off"] for record in records):
        notes.append(
            f"{cut_off} of the {len(records)} answers were cut off by --max-new-tokens, and graded as they stood."
        )
    if NATURAL in held_out.rows and len(held_out.rows) > 1:
        notes.append("The figures for all problems mix natural ones with those chosen for each stratum.")
    if subject.layers < _FEWEST_LAYERS:
        notes.append(
            f"With {subject.layers} layer(s), alignment, efficiency and bottlenecks have too little resolution."
        )
    for note in notes:
        warn(note)

    trust = summary.signals(records, material.fewer_is_harder)[options.flag_by]
    doubted = review_order(trust)[: round(options.flag_share * len(records))]
    flagged = [records[row] for row in doubted if trust[row] is not None]
    by_stratum = {row: [r for r in records if row in (ALL, r["stratum"])] for row in (ALL, *held_out.rows)}
    results: Audit = {
        "format": AUDIT_FORMAT,
        "subject": cast(AuditedModel, subject.description | {"layers": subject.layers}),
        "options": options.model_dump() | {"batch_size": batch_size},
        "problems": {
            "source": held_out.source,
            "hash": digest(problems),
            "size": len(problems),
            "validation": len(material.validation),
            "skipped": held_out.skipped,
        },
        "notes": notes,
        "strata": {
            row: summary.summarise(part, material.fewer_is_harder, rng) for row, part in by_stratum.items() if part
        },
        "untrained": summary.summarise(control, material.fewer_is_harder, rng),
        "noise": {
            "n": len(noised),
            "solved": sum(r["solved"] for r in noised),
            "rows": summary.noise(noised, verdicts, rng),
        },
        "entropy": summary.entropies(samples, rng),
        "modes": summary.reasoning_modes(records, calibration),
        "flagging": summary.flagging(records, flagged),
        "seconds": round(time.monotonic() - start, 1),
    }
    for_review = ("id", "line", "stratum", "problem", "answer", "confidence", "agreement", "solved")
    with output.replacing() as new:
        write_json_lines(new / "problems.jsonl", sorted(records, key=lambda record: record["id"]), AUDIT_FORMAT)
        reviewed = ({key: value for key, value in record.items() if key in for_review} for record in flagged)
        write_json_lines(new / "review.jsonl", reviewed, AUDIT_FORMAT)
        write_atomically(new / "audit.json", f"{json.dumps(results, indent=1, allow_nan=False)}\n".encode())
    shutil.rmtree(store)
    with suppress(OSError):  # it may hold the progress of an audit with other options
        store.parent.rmdir()
    return results
