"""The processes of one run, and the device that each of them uses.

The processes meet before any work starts, so that a mistake which one of them finds ends them all
with one message. Lightning's Trainer later joins the same process group.
"""

from __future__ import annotations

import atexit
import faulthandler
import logging
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import torch
from torch import distributed

from .errors import RunFailure, UserError
from .workers import end_with_parent

if TYPE_CHECKING:
    from lightning import Trainer
    from lightning.fabric.plugins.environments import ClusterEnvironment

T = TypeVar("T")

_LAUNCHER = "MDM_LAUNCHER_PID"
_LONGEST_WAIT = timedelta(hours=24)  # for another process, which may decode for hours longer than this one
_SECONDS_TO_LEAVE = 10
_LOST_PEER = re.compile(r"Connection (closed|reset)|Broken pipe|remote process exited")
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory")


class Hardware(Protocol):
    """The settings that say what a run is to use."""

    accelerator: Literal["auto", "cpu", "cuda", "gpu", "mps"]
    devices: int | Literal["auto"]
    num_nodes: int


@dataclass(frozen=True)
class Cluster:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def start(cls, settings: Hardware) -> Cluster:
        """Starts the other processes, or joins those that torchrun or SLURM started."""
        kind, devices = hardware(settings)
        size = devices * settings.num_nodes
        if not distributed.is_initialized():
            _check_launch(size, settings.num_nodes)
            if size == 1:
                return cls(_current(kind))
            _launch(kind, devices, settings.num_nodes)
        return cls(_current(kind), distributed.get_rank(), distributed.get_world_size())

    @classmethod
    def of(cls, trainer: Trainer) -> Cluster:
        """The processes that a Trainer has started or joined."""
        return cls(trainer.strategy.root_device, trainer.global_rank, trainer.world_size)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def total(self, value: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            value = value.clone()
            distributed.all_reduce(value)
        return value

    @contextmanager
    def fail_together(self) -> Iterator[None]:
        """All processes leave the block at once. If one met an error, they all end with it."""
        failure = None
        try:
            yield
        except (UserError, RunFailure) as error:
            failure = error
        if failures := [error for error in self.gather(failure) if error is not None]:
            self.end_with(failure or failures[0])

    def end_with(self, error: BaseException) -> None:
        """Ends this process for a reason that all of them share."""
        # Lightning kills the launcher as soon as a process that it started fails, perhaps in mid-message.
        if os.environ.get(_LAUNCHER) == str(os.getppid()) and not self.is_first:
            raise SystemExit(0)
        raise error


def hardware(settings: Hardware) -> tuple[str, int]:
    """The kind of device, and how many of them each node uses."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    kind: str = settings.accelerator
    if kind in ("auto", "gpu"):
        kind = next((name for name, count in present.items() if count), "cpu" if kind == "auto" else "cuda")
    if kind == "cuda" and present["cuda"] and not torch.cuda.is_available():
        raise UserError(
            f"This machine has a GPU, but torch {torch.__version__} cannot use it. Most often the driver is too old: "
            "update it, or install a build of torch for CUDA 12. Or pass --trainer.accelerator cpu."
        )
    devices = max(present.get(kind, 1), 1) if settings.devices == "auto" else settings.devices
    if devices > present.get(kind, devices):
        raise UserError(
            f"The run asks for {devices} {kind} device(s), and this machine has {present[kind]}. "
            + (
                "Under srun, every task must see all the GPUs of its node: use --gpus-per-node, not --gpus-per-task."
                if _srun_tasks()
                else "Lower --trainer.devices, or pass --trainer.accelerator cpu."
            )
        )
    return kind, devices


def _current(kind: str) -> torch.device:
    """A GPU has its index, as Lightning's has: without one the two would not be equal."""
    return torch.empty(0, device=kind).device


def device_named(name: str | None, settings: Hardware) -> torch.device:
    """One device: the one that is named, or else the kind that the settings ask for."""
    if name is None:
        return torch.device(hardware(settings)[0])
    present = ["cpu", "mps"] if torch.backends.mps.is_available() else ["cpu"]
    if gpus := torch.cuda.device_count():
        present += ["cuda", *(f"cuda:{index}" for index in range(gpus))]
    if name not in present:
        raise UserError(f"--device {name}: this machine has {', '.join(present)}.")
    return torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """Whether the device multiplies in bf16 without emulation."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def explaining_failures(memory_flag: str) -> Iterator[None]:
    """Gives a message, instead of a traceback, for running out of memory and for losing a process."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise RunFailure(f"Out of memory. Lower {memory_flag}.") from error
        if distributed.is_initialized() and _LOST_PEER.search(str(error)):
            raise RunFailure(
                f"Another process of this run has died. The last checkpoint is intact: go on with --resume. ({error})"
            ) from error
        raise


def lightning_environment() -> ClusterEnvironment:
    """Who started the processes. Lightning alone would also take a plain batch script for srun, and hang."""
    from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    return SLURMEnvironment(auto_requeue=False) if _srun_tasks() else LightningEnvironment()


def _srun_tasks() -> int | None:
    """How many copies of this command srun started, if several."""
    is_shell = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    tasks = int(os.environ.get("SLURM_NTASKS", 1))
    return tasks if "SLURM_STEP_ID" in os.environ and not is_shell and tasks > 1 else None


def _check_launch(size: int, nodes: int) -> None:
    started = os.environ.get("WORLD_SIZE") or _srun_tasks()
    if started and int(started) != size:
        raise UserError(
            f"{started} process(es) were started, but --trainer.devices × --trainer.num_nodes is {size}. "
            "Set them to the processes on each node and the number of nodes."
        )
    if not started and nodes > 1:
        raise UserError(f"--trainer.num_nodes {nodes} needs a launcher on every node: use torchrun or srun.")


def _launch(kind: str, devices: int, nodes: int) -> None:
    from lightning.fabric import Fabric  # takes seconds, and a single process can do without
    from lightning.fabric.strategies import DDPStrategy

    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    os.environ.setdefault(_LAUNCHER, str(os.getpid()))
    # This one says why the launcher is about to be killed, when a process that it started has died.
    logging.getLogger("lightning.fabric.strategies.launchers.subprocess_script").setLevel(logging.INFO)
    if _srun_tasks():  # `srun -n 2` does not say this, and Lightning insists on it
        if (started_on := int(os.environ.get("SLURM_STEP_NUM_NODES", nodes))) != nodes:
            raise UserError(f"srun started the tasks on {started_on} node(s), but --trainer.num_nodes is {nodes}.")
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(devices))
    try:
        environment = lightning_environment()
        environment.validate_settings(devices, nodes)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"--trainer.devices and --trainer.num_nodes do not match the launch: {error}") from None
    if os.environ[_LAUNCHER] == str(os.getppid()):
        end_with_parent(signal.SIGKILL)  # under NCCL, a process whose launcher has failed would wait for it
    strategy = DDPStrategy(timeout=_LONGEST_WAIT)
    Fabric(accelerator=kind, devices=devices, num_nodes=nodes, strategy=strategy, plugins=environment).launch()
    atexit.register(_leave)


def _leave() -> None:
    """Stops the group's threads. One that still holds a tensor while Python shuts down aborts the process.

    Under NCCL, stopping waits for the other processes. If this one has failed alone, they are waiting for it in turn,
    so a watchdog ends it with status 1.
    """
    if distributed.is_initialized():
        faulthandler.dump_traceback_later(_SECONDS_TO_LEAVE, exit=True, file=os.open(os.devnull, os.O_WRONLY))
        distributed.destroy_process_group()
        faulthandler.cancel_dump_traceback_later()
