"""Runs `mdm train` commands: side by side on this machine, or as a SLURM job array."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mdm.system import AnyMapping, Interrupted, UserError, quote
from mdm.system.workers import end_with_parent

Environment = dict[str, str]
Endings = Generator[tuple["Command", int], None, None]

_KILL_WAIT = 45  # seconds; longer than SLURM's default between SIGTERM and SIGKILL
_in_this_job: dict[str, subprocess.Popen[bytes]] = {}  # not in the `Command`, which submitit pickles


@dataclass(frozen=True)
class Command:
    config: Path
    run: Path
    log: Path
    flags: Sequence[str]

    def start(self, environment: Environment) -> subprocess.Popen[bytes]:
        """Resumes the run, if it has begun."""
        words = [sys.executable, "-m", "mdm", "train", f"--config={self.config}", f"--out={self.run}", *self.flags]
        if (self.run / "config.yaml").exists():
            words.append("--resume")
        with self.log.open("ab") as log:
            return subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | environment,
                preexec_fn=partial(end_with_parent, signal.SIGTERM) if sys.platform == "linux" else None,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def __call__(self) -> int:
        """What a SLURM job does. The scheduler signals only this process, so it passes the word on."""
        process = _in_this_job["training"] = self.start({})
        signal.signal(signal.SIGTERM, lambda *_: _ask_to_stop(process))
        while process.poll() is None:  # a blocking `wait` would hold a lock that `checkpoint` needs
            time.sleep(0.1)
        if process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM):
            time.sleep(_KILL_WAIT)  # if the job was cancelled, or SLURM queues it again itself, it ends here
            signal.raise_signal(signal.SIGUSR2)  # submitit's cue to queue it again
        return process.returncode

    def checkpoint(self) -> Any:
        """submitit asks for this when a job runs out of time or is pre-empted, and queues it again."""
        from submitit.helpers import DelayedSubmission

        if process := _in_this_job.get("training"):
            _ask_to_stop(process)
            with suppress(ChildProcessError):
                os.waitpid(process.pid, 0)  # it saves first
        return DelayedSubmission(self)


def gpus_to_use(chosen: Sequence[int] | None, present: int) -> list[str]:
    """Their names for CUDA_VISIBLE_DEVICES. `chosen` counts among the `present` ones, which this process can see."""
    visible = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(present)))).split(",")[:present]
    if missing := [index for index in chosen or () if index not in range(present)]:
        raise UserError(f"--gpus {missing[0]}: this process sees {present} GPU(s), which count from 0.")
    return [visible[index] for index in dict.fromkeys(chosen)] if chosen else visible


def local_slots(gpus: Sequence[str] | None, devices: int, jobs: int | None, runs_per_gpu: int = 1) -> list[Environment]:
    """An environment for each run that may go on at one time. A run takes `devices` of the `gpus`, or of the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if gpus is not None and len(gpus) < devices:
        raise UserError(f"A run takes {devices} GPUs, and --gpus names {len(gpus)}.")
    groups = max((cores if gpus is None else len(gpus)) // devices, 1)
    count = jobs or groups * (1 if gpus is None else runs_per_gpu)
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(cores // (count * devices), 1))
    slots = [{"OMP_NUM_THREADS": threads} for _ in range(count)]
    if gpus is not None:
        for index, slot in enumerate(slots):
            slot["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[index % groups * devices :][:devices])
    return slots


def run_locally(commands: Sequence[Command], slots: Sequence[Environment], on_wait: Callable[[], None]) -> Endings:
    """Yields each command as it ends, with its exit status. If this process is stopped, the runs save and stop."""
    waiting, running = list(commands), dict[int, tuple[Command, subprocess.Popen[bytes]]]()
    try:
        with _sigterm_raises():
            while waiting or running:
                for slot, environment in enumerate(slots):
                    if waiting and slot not in running:
                        command = waiting.pop(0)
                        running[slot] = command, command.start(environment)
                time.sleep(0.25)
                on_wait()
                for slot, (command, process) in list(running.items()):
                    if process.poll() is not None:
                        del running[slot]
                        yield command, process.returncode
    finally:
        for _, process in running.values():
            _ask_to_stop(process)
        for _, process in running.values():
            process.wait()


def run_on_slurm(commands: Sequence[Command], folder: Path, parameters: AnyMapping, jobs: int | None) -> Endings:
    """The same, for a job array. Stopping this process cancels what is left of it."""
    try:
        import submitit
    except ImportError:
        raise UserError("--slurm needs submitit. Install the extra: pip install '.[submitit]'") from None
    parameters = {**parameters, "time": minutes_of(parameters.get("time", 240))}
    try:
        executor = submitit.SlurmExecutor(folder, max_num_timeout=100)
        executor.update_parameters(**{"job_name": "mdm", "array_parallelism": jobs or 256, **parameters})
        submitted = dict(zip(executor.submit_array(commands), commands, strict=True))
    except (RuntimeError, ValueError, TypeError, OSError) as error:
        raise UserError(f"The study could not be submitted to SLURM: {error}") from None
    try:
        with _sigterm_raises():
            while submitted:
                time.sleep(1)
                for job in [job for job in submitted if job.done()]:
                    yield submitted.pop(job), 1 if job.exception() else job.result()
    finally:
        for job in submitted:
            job.cancel(check=False)


def minutes_of(limit: Any) -> int:
    """A time limit in any of SLURM's forms. submitit computes with it when the time is up, and takes only minutes."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", str(limit))
    if match:
        days, parts = match[1], [int(part) for part in match.groups()[1:] if part is not None]
        seconds_in = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
        if seconds := 86_400 * int(days or 0) + sum(map(int.__mul__, parts, seconds_in)):
            return -(-seconds // 60)
    raise UserError(f"slurm.time should be minutes, HH:MM:SS or D-HH:MM:SS, and above 0. It is {quote(str(limit))}.")


def _ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    """So that it saves. On Windows, `terminate` would kill it at once."""
    process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))


@contextmanager
def _sigterm_raises() -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        raise Interrupted(128 + number)

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
