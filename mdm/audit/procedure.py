"""An audit from start to end, for any subject: record, summarise, and write the folder."""

import hashlib
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import torch

from mdm.config.settings import DataSettings
from mdm.data.held_out import digest
from mdm.data.splits import stream
from mdm.problem.strata import ALL, NATURAL
from mdm.run.audit_schemas import AUDIT_FORMAT, Audit, AuditedModel
from mdm.run.experiment import Experiment
from mdm.run.results import audit_output, keep_earlier
from mdm.system import Output, UserError, inside, say, warn, write_json, write_json_lines
from mdm.system.cluster import explaining_failures

from . import summary
from .diffusion import DiffusionSubject
from .language import load_subject
from .options import Options
from .problems import AuditProblems, problems_of_run, read_word_problems
from .recording import Recorder
from .subject import Subject

_LANGUAGE_BATCH = 16


def audit_run(model: Experiment, decoder: str | None, options: Options, device: torch.device, out: Path) -> Audit:
    settings, output = model.settings, audit_output(out)
    if settings.trainer.devices != 1 or settings.trainer.num_nodes != 1:
        raise UserError("An audit runs on one device.")
    problems = problems_of_run(model, model.test_set(), options)
    output.check(model.data_files)
    decoder, example = decoder or model.usual_decoder, problems.held_out.problems[0]
    subject = DiffusionSubject(model, model.denoiser.to(device), decoder, options.temperature, example)
    return audit(subject, problems, options, options.batch_size or settings.evaluation.batch_size, output)


def audit_language_model(name: str, data: DataSettings, options: Options, device: torch.device, out: Path) -> Audit:
    file, output = Path(str(data.test_file)), audit_output(out)
    problems = read_word_problems(file, options, data.skip_invalid, data.encoding)
    output.check([file])  # both before the model, which takes longer to load
    return audit(load_subject(name, options, device), problems, options, options.batch_size or _LANGUAGE_BATCH, output)


_FEWEST_LAYERS = 4


def audit(subject: Subject, chosen: AuditProblems, options: Options, batch_size: int, output: Output) -> Audit:
    """Writes audit.json, problems.jsonl and review.jsonl, and returns the first."""
    start, held_out, rng = time.monotonic(), chosen.held_out, stream(options.seed, "bootstrap")
    problems, seen = ([held_out.problems[index] for index in ids] for ids in (chosen.ids, chosen.seen_ids))
    subject.check([*problems, *chosen.validation])
    recorded = options.model_dump(exclude={"flag_by", "flag_share", "noise_layers", "noise_problems", "batch_size"})
    identity = repr((subject.description, recorded, held_out.hash, chosen.ids, digest(chosen.validation)))
    store = inside(output.folder, Path("progress", hashlib.sha256(identity.encode()).hexdigest()[:12]))
    doing = "Resuming the audit of" if store.exists() else "Auditing"
    say(f"{doing} {subject.description['name']}: {len(problems):,} problems")

    recorder = Recorder(subject, partial(held_out.accepts, chosen.task), options, batch_size, store)
    notes = list(held_out.notes)
    with explaining_failures("--batch-size"):
        calibration = recorder.calibrate(chosen.validation)
        records, samples = recorder.record(problems, calibration)
        seen_records, _ = replace(recorder, modes=(), title=" the seen problems").record(seen, calibration)
        for index, record in zip([*chosen.ids, *chosen.seen_ids], records + seen_records, strict=True):
            record |= {"id": index, "stratum": held_out.labels[index], "seen": held_out.is_seen(index)}
            if held_out.lines:
                record["line"] = held_out.lines[index]
        noised = records[: options.noise_problems]
        can_lose = any(record["solved"] for record in noised)
        verdicts = recorder.under_noise(problems[: len(noised)]) if can_lose else {}
        control = recorder.control(problems, chosen.validation)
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

    fewer_is_harder = chosen.task.fewer_is_harder
    trust = summary.signals(records, fewer_is_harder)[options.flag_by]
    by_trust = sorted((value, row) for row, value in enumerate(trust) if value is not None)
    flagged = [records[row] for _, row in by_trust[: round(options.flag_share * len(records))]]
    distinct = list({record["problem"]: record for record in records}.values())  # one may stand in two rows
    by_stratum = {ALL: distinct} | {
        row: [r for r in records if r["stratum"] == row] for row in held_out.rows if row != ALL
    }
    results: Audit = {
        "format": AUDIT_FORMAT,
        "subject": cast(AuditedModel, subject.description | {"layers": subject.layers}),
        "options": options.model_dump() | {"batch_size": batch_size},
        "problems": {
            "source": held_out.source,
            "hash": digest(problems),
            "size": len(problems),
            "validation": len(chosen.validation),
            "skipped": held_out.skipped,
        },
        "notes": notes,
        "strata": {row: summary.summarise(part, fewer_is_harder, rng) for row, part in by_stratum.items() if part},
        "untrained": summary.summarise(control, fewer_is_harder, rng),
        "noise": {
            "n": len(noised),
            "solved": sum(r["solved"] for r in noised),
            "rows": summary.noise(noised, verdicts, rng),
        },
        "entropy": summary.entropies(samples, rng),
        "modes": summary.reasoning_modes(records, calibration),
        "flagging": {"flagged": len(flagged), "wrong": sum(not record["solved"] for record in flagged)},
        "seconds": round(time.monotonic() - start, 1),
    }
    if seen_records:
        results["seen"] = summary.summarise(seen_records, fewer_is_harder, rng)
    for_review = ("id", "line", "stratum", "problem", "answer", "confidence", "agreement", "solved")
    with output.replacing() as new:
        write_json_lines(
            new / "problems.jsonl", sorted(records + seen_records, key=lambda record: record["id"]), AUDIT_FORMAT
        )
        reviewed = ({key: value for key, value in record.items() if key in for_review} for record in flagged)
        write_json_lines(new / "review.jsonl", reviewed, AUDIT_FORMAT)
        write_json(new / "audit.json", results)
        keep_earlier(output, new, ("subject", "options", "problems"))
    shutil.rmtree(store)
    with suppress(OSError):  # it may hold the progress of an audit with other options
        store.parent.rmdir()
    return results
