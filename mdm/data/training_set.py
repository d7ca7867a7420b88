"""The training problems as tensors on the device. A batch is a gather from them.

What row r of step s holds depends only on (seed, s, r). Devices and accumulation merely slice that
one experiment, and a resumed run needs no loader state.
"""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdm.problem.batch import Batch, encode
from mdm.problem.layout import Layout
from mdm.problem.noise import Noise
from mdm.problem.task import Problem
from mdm.system import UserError
from mdm.system.cluster import Cluster

from .cache import cached
from .splits import stream

_SYMMETRIES = 4096  # drawn once; each training problem takes one of them


class StepBatch:
    """This process's share of one accumulated part of a step. All that it holds follows from its rows' keys.

    It is no dataclass, because Lightning would look inside one and cast its tensors.
    """

    def __init__(self, source: "TrainingSet", part: int, noise: Noise, dropout_seed: int) -> None:
        self.source, self.part, self.noise, self.dropout_seed = source, part, noise, dropout_seed

    @cached_property
    def fresh(self) -> Batch:
        return self.source.draw(self.noise)


def rows_of(batch_size: int, parts: int, cluster: Cluster) -> list[slice]:
    """The rows of the global batch that this process computes, for each accumulated part."""
    check_batch_size(batch_size, cluster.size * parts)
    size, first = batch_size // (cluster.size * parts), cluster.rank * parts
    return [slice(index * size, (index + 1) * size) for index in range(first, first + parts)]


def check_batch_size(batch_size: int, slices: int) -> None:
    if batch_size % slices:
        raise UserError(
            f"--data.batch_size ({batch_size}) is the global batch, and must be a multiple of "
            f"devices × nodes × --trainer.accumulate_grad_batches ({slices})."
        )


class TrainingSet:
    def __init__(
        self,
        layout: Layout,
        problems: Sequence[Problem],
        device: torch.device,
        *,
        seed: int,
        symmetries: bool,
        kept_at: Path | None = None,
    ) -> None:
        """`kept_at` is where the problems' tensors are cached, if they are."""
        self.seed, self.device = seed, device
        self.symmetries = _symmetry_tables(layout, seed, device) if symmetries else None
        self.problems = (_encode_once(layout, problems, kept_at) if kept_at else encode(layout, problems)).to(device)
        if self.symmetries is not None:  # a symmetry can move an answer into columns that held none
            moved_into = self.problems.maskable.any(dim=0)[self.symmetries[0]].any(dim=0).nonzero()
            self.problems = replace(self.problems, window=slice(int(moved_into.min()), int(moved_into.max()) + 1))

    def batches(self, first_step: int, batch_size: int, slices: Sequence[slice]) -> Iterator[StepBatch]:
        """The given slices of each step's global batch, without end."""
        for step in count(first_step):
            keys = self.keys(step, batch_size)
            on_device = torch.from_numpy(keys).to(self.device, non_blocking=self.device.type == "cuda")
            for part, rows in enumerate(slices):
                yield StepBatch(self, part, Noise(on_device[rows]), dropout_seed=int(keys[rows.start]))

    def keys(self, step: int, batch_size: int) -> np.ndarray:
        """A key for each row of the step's global batch. All that is random about a row follows from it."""
        return stream(self.seed, "step", step).integers(2**63, size=batch_size)

    def draw(self, noise: Noise) -> Batch:
        """For each row's key a problem, under a random symmetry if those are in use."""
        rows = noise.integers("problem", len(self.problems))
        chosen = torch.zeros_like(rows) if self.symmetries is None else noise.integers("symmetry", _SYMMETRIES)
        batch = replace(self.problems.select(rows), origin=torch.stack([rows, chosen], dim=1))
        if self.symmetries is None:
            return batch
        positions, names = (table[chosen] for table in self.symmetries)  # (batch, length), (batch, vocabulary)
        context = batch.context.take_along_dim(positions[..., None], dim=1)
        return replace(
            batch,
            tokens=names.gather(1, batch.tokens.gather(1, positions)),
            maskable=batch.maskable.gather(1, positions),
            ranks=batch.ranks.gather(1, positions),
            filler=None if batch.filler is None else batch.filler.gather(1, positions),
            context=names.gather(1, context.flatten(1)).view_as(context),
        )

    def answers(self, batch: Batch) -> Iterator[tuple[int, list[int]]]:
        """For each row of a drawn batch, its problem's place in the set and its answer's tokens, less any symmetry."""
        assert batch.origin is not None
        (rows, chosen), tokens = batch.origin.T, batch.tokens
        if self.symmetries is not None:
            positions, names = (table[chosen] for table in self.symmetries)
            tokens = names.argsort().gather(1, tokens).gather(1, positions.argsort())
        for row, written, slots in zip(rows.tolist(), tokens.cpu(), self.problems.maskable[rows].cpu(), strict=True):
            yield row, written[slots].tolist()


def _encode_once(layout: Layout, problems: Sequence[Problem], path: Path) -> Batch:
    def make() -> bytes:
        batch, buffer = encode(layout, problems), io.BytesIO()
        torch.save(vars(batch) | {"window": (batch.window.start, batch.window.stop)}, buffer)
        return buffer.getvalue()

    stored = torch.load(cached(path, make), weights_only=True)
    return Batch(**stored | {"window": slice(*stored["window"])})


def _symmetry_tables(layout: Layout, seed: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each symmetry, where each position takes its token from, and what each token becomes."""
    rng, ids = stream(seed, "symmetries"), layout.token_ids
    positions, names = [], []
    for _ in range(_SYMMETRIES):
        symmetry = layout.task.symmetry(rng)
        assert symmetry is not None
        positions.append(layout.permutation(symmetry))
        names.append([ids[symmetry.rename.get(token, token)] for token in ids])
    return torch.tensor(positions, device=device), torch.tensor(names, device=device)
