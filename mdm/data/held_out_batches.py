"""Validation and test problems in batches, dealt out to the processes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from mdm.problem.batch import Batch, encode
from mdm.problem.keys import hash_of
from mdm.problem.layout import Layout
from mdm.problem.noise import Noise
from mdm.problem.task import Task
from mdm.system.cluster import Cluster

from .held_out import HeldOut
from .splits import stream


@dataclass(frozen=True)
class HeldOutBatches:
    """The processes take batches in turn. With several, the batches shrink until all of them have as much to do.

    Each process gets as many batches as the others. So its last may be empty, but no problem is repeated.
    """

    layout: Layout
    held_out: HeldOut
    batch_size: int
    seed: int
    cluster: Cluster
    sample: int = 0  # each has random numbers of its own

    def __len__(self) -> int:
        return -(-len(self.held_out.problems) // (self.batch_size * self.cluster.size))

    def __iter__(self) -> Iterator["HeldOutBatch"]:
        ids, processes = range(len(self.held_out.problems)), self.cluster.size
        for turn in range(len(self)):
            size = self.batch_size if processes == 1 else -(-len(ids) // (len(self) * processes))
            start = (turn * processes + self.cluster.rank) * size
            yield HeldOutBatch(self, ids[start : start + size])


class HeldOutBatch:
    """The problems with these `ids`. Their tensors are made on the device when they are first asked for."""

    def __init__(self, source: HeldOutBatches, ids: Sequence[int]) -> None:
        self.source, self.held_out, self.ids = source, source.held_out, ids
        self.problems = [source.held_out.problems[index] for index in ids]

    @cached_property
    def tensors(self) -> Batch:
        return encode(self.source.layout, self.problems).to(self.source.cluster.device).select(slice(None))

    @cached_property
    def noise(self) -> Noise:
        source, prompts = self.source, [problem.prompt for problem in self.problems]
        return problem_noise(source.layout.task, prompts, source.seed, source.cluster.device, source.sample)


def problem_noise(task: Task, prompts: Sequence[str], seed: int, device: torch.device, sample: int = 0) -> Noise:
    """Randomness that follows the problem, whatever batch or process it lands in."""
    salt = int(stream(seed, "decoding", sample).integers(2**63))
    return Noise(torch.tensor([hash_of(task.canonical(prompt)) ^ salt for prompt in prompts], device=device))
