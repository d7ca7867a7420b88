"""Takes a study's folder from whatever state it is in to the report.

The runs are the only state: what is finished is skipped, and the rest is started or resumed.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from mdm.config.building import build_decoder
from mdm.findings.sources import STUDY_FILE, study_entry
from mdm.report.page import write_report
from mdm.report.section import Section
from mdm.run.folder import RunFolder
from mdm.run.schemas import STUDY_FORMAT, FailedRun, StudySummary
from mdm.run.starting import build_experiment, check_hardware, stored_settings
from mdm.system import (
    AnyMapping,
    RunFailure,
    UserError,
    file_name,
    progress,
    quote,
    say,
    warn,
    write_json,
)
from mdm.system.cluster import hardware

from .design import Job, Study, jobs_of, load_study, naming
from .folder import StudyFolder
from .launch import Command, gpus_to_use, local_slots, run_locally, run_on_slurm


@dataclass(frozen=True)
class Machines:
    """Where a study's runs go."""

    at_once: int | None = None
    slurm: bool = False
    gpus: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.at_once is not None and not 1 <= self.at_once <= 10_000:
            raise UserError("--jobs must be at least 1, and at most 10,000.")
        if self.gpus and self.slurm:
            raise UserError("--gpus is for this machine. With --slurm, use --slurm.gpus_per_node.")
        if self.gpus:
            gpus_to_use(self.gpus, torch.cuda.device_count())


def plan(
    config: str | Path | AnyMapping,
    out: str | Path | None,
    seeds: Sequence[Any] | None,
    overrides: AnyMapping,
    slurm: bool | AnyMapping,
) -> tuple[Study, list[Job], StudyFolder]:
    study = load_study(config, **({"seeds": list(seeds)} if seeds else {}))
    study.slurm |= {} if isinstance(slurm, bool) else slurm
    folder = StudyFolder(Path(out or Path("runs", f"study-{file_name(study.name)}")))
    jobs = jobs_of(study, overrides, folder.path)
    for job in {(job.task, job.arm): job for job in jobs}.values():
        _check(job, slurm is not False)
    return study, jobs, folder


def run_and_report(
    study: Study,
    jobs: Sequence[Job],
    folder: StudyFolder,
    machines: Machines,
    *,
    plugins: Sequence[Path],
    show: Callable[[list[Section]], None] = lambda _: None,
) -> None:
    """Writes study.json and the report. `show` is handed the report's sections, even if some runs have failed."""
    with folder.claim():
        left = [job for job in jobs if folder.state(job) != "finished"]
        say(f"Study {study.name} in {folder.path}: {len(jobs)} runs, of which {len(jobs) - len(left)} are finished.")
        failed: list[FailedRun] = []
        try:
            for _, wave in groupby(sorted(left, key=attrgetter("wave")), attrgetter("wave")):
                for job, cause in _launch(study, list(wave), folder, machines, plugins):
                    failed.append({"task": job.task, "arm": job.arm, "seed": job.settings.seed, "cause": cause})
        finally:  # a study that is stopped can be reported on as far as it got
            if finished := [job for job in jobs if job not in left or folder.state(job) == "finished"]:
                _write_summary(study, folder, finished, failed)
    if len(failed) < len(jobs):
        say("Writing the report.")
        show(write_report([folder.path], folder.path / "report.html"))
    if failed:
        raise RunFailure(f"{len(failed)} of {len(jobs)} runs failed. The same command tries them again.")


def _launch(
    study: Study, jobs: Sequence[Job], folder: StudyFolder, machines: Machines, plugins: Sequence[Path]
) -> Iterator[tuple[Job, str]]:
    """Yields the runs that fail, each with its cause."""
    commands = {}
    for job in jobs:
        if job.start is None or folder.state(job.start) == "finished":
            commands[folder.command(job, plugins)] = job
        else:
            yield job, f"The run of {quote(job.start.arm)} that it starts from has failed."
    if not commands:
        return
    ended: set[Command] = set()

    def show_progress() -> None:
        shares = [1 if command in ended else _share_trained(folder.run(job), job) for command, job in commands.items()]
        update(fmean(shares), f"{len(ended)} of {len(commands)} runs done")

    if machines.slurm:
        asks_for_gpus = "gpu" in str(study.slurm).lower()  # as `gpus_per_node`, `gres` and their like do
        if not asks_for_gpus and any(job.settings.trainer.accelerator != "cpu" for job in jobs):
            warn("The study's `slurm` section asks for no GPU, such as `gpus_per_node: 1`, so its jobs will get none.")
        endings = run_on_slurm(list(commands), folder.path.absolute() / "slurm", study.slurm, machines.at_once)
    else:
        kind, devices = max(hardware(job.settings.trainer) for job in jobs)  # `cpu` sorts before `cuda` and `mps`
        gpus = gpus_to_use(machines.gpus, torch.cuda.device_count()) if kind == "cuda" else None
        at_once = machines.at_once or (study.runs_per_gpu if kind == "mps" else None)
        slots = local_slots(gpus, devices, at_once, study.runs_per_gpu)
        endings = run_locally(list(commands), slots, show_progress)
    with closing(endings), progress("Study", 1, every=10) as update:
        for done, (command, status) in enumerate(endings, 1):
            job = commands[command]
            ended.add(command)
            show_progress()
            if status == 0:
                say(f"{done}/{len(commands)} finished: {job.name}")
            else:
                cause = _cause(command.log, status)
                warn(f"{done}/{len(commands)} failed: {job.name}. {cause} See {command.log}")
                yield job, cause


def _share_trained(run: RunFolder, job: Job) -> float:
    """By the last row of its metrics.csv. The last tenth is kept for its evaluation."""
    with suppress(OSError, ValueError, IndexError), run.metrics.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 2000, 0))
        return 0.9 * int(file.read().splitlines()[-1].partition(b",")[0]) / job.settings.trainer.max_steps
    return 0


def _check(job: Job, slurm: bool) -> None:
    """Finds a mistake now, and not hours into the study. A cluster's login node lacks the runs' hardware."""
    with naming(job.task, job.arm):
        for label in job.settings.evaluation.decoders:
            build_decoder(label, job.settings.evaluation.decoder_options)
        if job.settings.init_from and not job.start:
            stored_settings(job.settings.init_from)
        if not slurm:
            check_hardware(build_experiment(job.settings, has_begun=bool(job.start)))
        if job.settings.trainer.num_nodes > 1:
            raise UserError("A study gives each run one node. Leave trainer.num_nodes at 1.")


def _cause(log: Path, status: int) -> str:
    if status < 0:
        return f"It was ended by signal {-status}."
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1].removeprefix("Error: ") if lines else f"It ended with status {status}."


def _write_summary(study: Study, folder: StudyFolder, finished: Sequence[Job], failed: list[FailedRun]) -> None:
    tasks, arms = list(study.tasks), list(study.arms)
    in_order = sorted(finished, key=lambda job: (tasks.index(job.task), arms.index(job.arm), job.settings.seed))
    runs = [study_entry(job.task, job.arm, folder.path, Path("runs", job.name)) for job in in_order]
    for job, run in zip(in_order, runs, strict=True):
        if job.start:
            run["starts_from"] = job.start.arm
        if run["arm"] in study.sweeps:
            run["sweep"] = study.sweeps[run["arm"]]
    summary: StudySummary = {
        "format": STUDY_FORMAT,
        "name": study.name,
        "learned": study.learned,
        "failed": failed,
        "runs": runs,
    }
    with folder.summary.replacing() as staging:
        write_json(staging / STUDY_FILE, summary, indent=None)
