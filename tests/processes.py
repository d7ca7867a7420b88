"""Real processes for tests. They are forked from a server that has done the slow imports once."""

import gc
import multiprocessing
import os
import resource
import signal
import socket
import sys
import time
from pathlib import Path

from mdm.cli import main

PATIENCE = 180  # seconds: a guard against hanging, not a measure of speed

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["mdm.api.training", "mdm.api.studying", "mdm.run.assessment", "mdm.training.in_folder", "torch._dynamo"]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def last_logged_step(run):
    path = Path(run, "metrics.csv")
    rows = path.read_text().split("\n")[1:-1] if path.exists() else []
    return int(rows[-1].split(",")[0]) if rows else 0


class Job:
    """One `mdm` command as `ranks` processes on loopback, started the way a scheduler starts them.

    `faults` maps a rank to (step, function): the function runs in that process after that step.
    """

    def __init__(self, *words, ranks=1, faults=None, slurm=False):
        port = free_port()
        self.log = Path(f"job-{port}.log").absolute()
        self.log.write_text("")
        words = [*map(str, words), "--trainer.devices", str(ranks)]
        self.processes = []
        for rank in range(ranks):
            place = {"LOCAL_RANK": rank, "NODE_RANK": 0, "WORLD_SIZE": ranks}
            if slurm:
                place = {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_NODEID": 0, "SLURM_NTASKS": ranks}
                place |= {"SLURM_STEP_ID": 0, "SLURM_JOB_NAME": "test"}  # all that `srun -n 2` sets
            place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            environment = os.environ | ({name: str(value) for name, value in place.items()} if ranks > 1 else {})
            arguments = (words, environment, Path.cwd(), self.log, (faults or {}).get(rank))
            self.processes.append(_context.Process(target=_run, args=arguments, daemon=True))
            self.processes[-1].start()

    def send(self, number, ranks):
        for rank in ranks:
            os.kill(self.processes[rank].pid, number)

    def wait(self):
        """The exit status of each rank."""
        try:
            wait_for(lambda: not any(process.is_alive() for process in self.processes))
        finally:
            for process in self.processes:
                process.kill()
        return [process.exitcode for process in self.processes]

    def succeed(self):
        assert set(self.wait()) == {0}, self.output
        return self.output

    @property
    def output(self):
        return self.log.read_text()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    """From now on the kernel refuses to write a file beyond 8 KB, part-way through as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))


def _run(words, environment, folder, log, fault):
    gc.freeze()  # as in conftest.py
    os.environ.update(environment)
    os.chdir(folder)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    if fault:
        _inject(*fault)
    sys.exit(main(words))


def _inject(step, function):
    from mdm.training.module import DiffusionModule

    original = DiffusionModule.optimizer_step

    def optimizer_step(self, *args, **kwargs):
        original(self, *args, **kwargs)
        if self.global_step + 1 == step:
            function()

    DiffusionModule.optimizer_step = optimizer_step
