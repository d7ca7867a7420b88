"""The `TaskDataModule`: the training set lives on the device, and a batch is a gather from it.

What row r of step s holds depends only on (seed, s, r). Devices and accumulation merely slice that
one experiment, and a resumed run needs no loader state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Tensor

from mdm.config.settings import Settings
from mdm.data.splits import stream
from mdm.problem.batch import Batch, encode
from mdm.problem.layout import Layout
from mdm.problem.noise import Noise
from mdm.problem.task import Problem
from mdm.system.cluster import Cluster

_SYMMETRIES = 4096  # drawn once; each training problem takes one of them


@dataclass(frozen=True)
class Draw:
    """This process's share of one part of a step."""

    part: int  # which of the accumulated parts
    fresh: Batch
    noise: Noise
    dropout_seed: int


def rows_of(settings: Settings, cluster: Cluster) -> list[slice]:
    """The rows of the global batch that this process computes, for each accumulated part."""
    parts = settings.trainer.accumulate_grad_batches
    size = settings.data.batch_size // (cluster.size * parts)
    return [
        slice(index * size, (index + 1) * size) for index in range(cluster.rank * parts, (cluster.rank + 1) * parts)
    ]


class TaskDataModule(LightningDataModule):
    def __init__(self, settings: Settings, layout: Layout, problems: Sequence[Problem], cluster: Cluster) -> None:
        super().__init__()
        self.settings, self.cluster = settings, cluster
        self.first_step = 0
        self.symmetries = _symmetry_tables(layout, settings.seed, cluster.device) if settings.data.symmetries else None
        self.problems = encode(layout, problems).to(cluster.device)
        if self.symmetries is not None:
            moved_into = self.problems.maskable.any(dim=0)[self.symmetries[0]].any(dim=0).nonzero()
            self.problems = replace(self.problems, window=slice(int(moved_into.min()), int(moved_into.max()) + 1))

    def train_dataloader(self) -> Iterator[Draw]:
        for step in range(self.first_step, self.settings.trainer.max_steps):
            rng = stream(self.settings.seed, "step", step)
            keys = rng.integers(2**63, size=self.settings.data.batch_size)
            on_device = torch.from_numpy(keys).to(self.cluster.device, non_blocking=self.cluster.device.type == "cuda")
            for part, rows in enumerate(rows_of(self.settings, self.cluster)):
                noise = Noise(on_device[rows])
                yield Draw(part, self._fresh(noise), noise, dropout_seed=int(keys[rows.start]))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was gathered there

    def _fresh(self, noise: Noise) -> Batch:
        rows = noise.integers("problem", len(self.problems))
        chosen = torch.zeros_like(rows) if self.symmetries is None else noise.integers("symmetry", _SYMMETRIES)
        batch = replace(self.problems.select(rows), origin=torch.stack([rows, chosen], dim=1))
        if self.symmetries is None:
            return batch
        positions, names = (table[chosen] for table in self.symmetries)
        return replace(
            batch,
            tokens=names.gather(1, batch.tokens.gather(1, positions)),
            maskable=batch.maskable.gather(1, positions),
            ranks=batch.ranks.gather(1, positions),
            context=names.gather(1, batch.context.take_along_dim(positions[..., None], 1).flatten(1)).view_as(
                batch.context
            ),
        )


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
