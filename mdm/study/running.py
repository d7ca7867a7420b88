"""Takes a study's folder from whatever state it is in to the report.

The runs are the only state: what is finished is skipped, and the rest is started or resumed.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from filelock import FileLock, Timeout

from mdm.config.building import build_layout, decoder_plugins, training_plugins
from mdm.config.comparing import changed_settings
from mdm.config.resolve import to_yaml
from mdm.evaluation.methods import methods_from, possible_for
from mdm.report.sources import STUDY_FILE, study_entry
from mdm.run.folder import RunFolder
from mdm.run.results import read_results
from mdm.run.schemas import STUDY_FORMAT, FailedRun, StudySummary
from mdm.study.design import Job, Study
from mdm.study.launch import Command, gpus_to_use, local_slots, run_locally, run_on_slurm
from mdm.system.cluster import hardware
from mdm.system.console import progress, say, warn
from mdm.system.errors import UserError, quote
from mdm.system.storage import write_atomically
from mdm.system.trust import trusts_remote_code
from mdm.training.setup import TrainingSetup

_LOCK = ".study.lock"
_BAR = 1000  # the steps of the progress bar


@dataclass(frozen=True)
class StudyFolder:
    path: Path

    def run(self, job: Job) -> RunFolder:
        return RunFolder(self.path / "runs" / job.name)

    def state(self, job: Job) -> str:
        """`new`, `begun`, `finished`, or `stale` if it was trained by a plug-in whose source has changed since."""
        run = self.run(job)
        if not run.config.exists():
            return "new"
        if changes := changed_settings(run.settings(), job.settings):
            raise UserError(f"{run.path} began with other settings: {changes}. Undo that, or choose another --out.")
        try:
            results = read_results(run.path / "eval")
        except UserError:
            return "begun"
        # `mdm evaluate` may have written these results, for other weights or decoders.
        training = results.get("training")
        trained = training is not None and training["steps"] == job.settings.trainer.max_steps
        sources = results.get("plugins", {})  # older results do not say
        if trained and any(sources.get(key, now) != now for key, now in training_plugins(job.settings).items()):
            return "stale"
        weights = ("best.ckpt", "ema" if job.settings.optimizer.ema_decay else "raw")
        task = build_layout(job.settings).task
        decoders = {
            method.label: method.options for method in possible_for(task, methods_from(job.settings.evaluation))
        }
        as_planned = (results["checkpoint"], results["weights"]) == weights and results["decoders"] == decoders
        as_planned &= bool(results.get("diagnosis")) == (job.settings.evaluation.diagnose and task.can("order"))
        measured = results["config"]["evaluation"]
        as_planned &= all(measured.get(key, 0) == getattr(job.settings.evaluation, key) for key in ("samples", "elbo"))
        as_planned &= all(sources.get(key, now) == now for key, now in decoder_plugins(job.settings).items())
        # If a file is another one, or has been saved since, the resume finds out whether its problems changed.
        data, written = job.settings.data, (run.path / "eval/results.json").stat().st_mtime
        files = [Path(file) for file in (data.train_file, data.test_file) if file]
        same_files = data.train_file == results["config"]["data"]["train_file"]
        same_files &= not any(file.exists() and file.stat().st_mtime > written for file in files)
        return "finished" if trained and as_planned and same_files else "begun"

    def command(self, job: Job, plugins: Sequence[Path]) -> Command:
        config = self.path.absolute() / "jobs" / f"{job.name}.yaml"
        write_atomically(config, to_yaml(job.settings).encode())
        return Command(config, self.run(job).path.absolute(), config.with_suffix(".log"), plugins, trusts_remote_code())

    @contextmanager
    def claim(self) -> Iterator[None]:
        ours = any((self.path / name).exists() for name in (_LOCK, STUDY_FILE, "jobs"))
        if self.path.is_file() or (not ours and any(self.path.glob("*"))):
            raise UserError(f"{self.path} exists, and is not a study. Choose another --out.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise UserError(f"Another study is running in {self.path} now.") from None
        except OSError as error:
            raise UserError(f"Cannot create {self.path}: {error.strerror}. Choose another --out.") from None
        with lock:
            yield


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


def run_study(
    study: Study, jobs: Sequence[Job], folder: StudyFolder, machines: Machines, plugins: Sequence[Path]
) -> list[FailedRun]:
    """Writes study.json, and returns the runs that failed."""
    for job in {(job.task, job.arm): job for job in jobs}.values():
        _check(job, machines.slurm)
    with folder.claim():
        states = [folder.state(job) for job in jobs]
        if stale := [str(folder.run(job).path) for job, state in zip(jobs, states, strict=True) if state == "stale"]:
            raise UserError(
                f"The source of a plug-in has changed since it trained {', '.join(stale)}. Put the source back, "
                "delete those runs so that they are trained again, or choose another --out."
            )
        left = [job for job, state in zip(jobs, states, strict=True) if state != "finished"]
        say(f"Study {study.name} in {folder.path}: {len(jobs)} runs, of which {len(jobs) - len(left)} are finished.")
        failed: list[FailedRun] = []
        try:
            for job, cause in _carry_out(study, left, folder, machines, plugins):
                failed.append({"task": job.task, "arm": job.arm, "seed": job.settings.seed, "cause": cause})
        finally:  # a study that is stopped can be reported on as far as it got
            if finished := [job for job in jobs if folder.state(job) == "finished"]:
                _write_summary(study, folder, finished, failed)
    return failed


def _carry_out(
    study: Study, jobs: Sequence[Job], folder: StudyFolder, machines: Machines, plugins: Sequence[Path]
) -> Iterator[tuple[Job, str]]:
    """Yields the runs that fail, each with its cause."""
    commands = {folder.command(job, tuple(plugins)): job for job in jobs}
    if not commands:
        return
    ended: set[Command] = set()

    def show_progress() -> None:
        shares = [1 if command in ended else _share_trained(folder.run(job), job) for command, job in commands.items()]
        update(round(_BAR * fmean(shares)), f"{len(ended)} of {len(commands)} runs done")

    if machines.slurm:
        endings = run_on_slurm(list(commands), folder.path.absolute() / "slurm", study.slurm, machines.at_once)
    else:
        kind, devices = max((hardware(job.settings.trainer) for job in jobs), key=_demand)
        gpus = gpus_to_use(machines.gpus, torch.cuda.device_count()) if kind == "cuda" else None
        at_once = machines.at_once or (study.runs_per_gpu if kind == "mps" else None)
        slots = local_slots(gpus, devices, at_once, study.runs_per_gpu)
        endings = run_locally(list(commands), slots, show_progress)
    with closing(endings), progress("Study", _BAR, every=10) as update:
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
    try:
        methods_from(job.settings.evaluation) if slurm else TrainingSetup(job.settings).check_hardware()
        if job.settings.trainer.num_nodes > 1:
            raise UserError("A study gives each run one node. Leave trainer.num_nodes at 1.")
    except UserError as error:
        raise UserError(f"Task {quote(job.task)}, arm {quote(job.arm)}: {error}") from None


def _demand(hardware: tuple[str, int]) -> tuple[bool, int]:
    kind, devices = hardware
    return kind != "cpu", devices


def _cause(log: Path, status: int) -> str:
    if status < 0:
        return f"It was ended by signal {-status}."
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1].removeprefix("Error: ") if lines else f"It ended with status {status}."


def _write_summary(study: Study, folder: StudyFolder, finished: Sequence[Job], failed: list[FailedRun]) -> None:
    tasks, arms = list(study.tasks), list(study.arms)
    in_order = sorted(finished, key=lambda job: (tasks.index(job.task), arms.index(job.arm), job.settings.seed))
    runs = [study_entry(job.task, job.arm, folder.path, Path("runs", job.name)) for job in in_order]
    summary: StudySummary = {"format": STUDY_FORMAT, "name": study.name, "failed": failed, "runs": runs}
    write_atomically(folder.path / STUDY_FILE, f"{json.dumps(summary, separators=(',', ':'))}\n".encode())
