"""Coverage: how much of training falls on positions whose dependencies are revealed, by difficulty.

Only positions that have dependencies count, each by its weight in the loss, so that a scheme which
only reweighs shows too. A table for every problem would outgrow the training set itself, so the
first few hundred of each stratum are watched.
"""

from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm.data.sets import ProblemSets
from mdm.data.training_set import TrainingSet
from mdm.masking.base import TrainingState
from mdm.system.cluster import Cluster

_WATCHED = 500  # problems of each stratum
_MOST_ENTRIES = 2**23  # of the table of their dependencies


class Coverage:
    """Its sums are (strata, 2): the weight on positions that were ready, and on all that count."""

    def __init__(self, sets: ProblemSets, data: TrainingSet, cluster: Cluster) -> None:
        self.cluster, self.labels = cluster, [stratum.label for stratum in sets.strata]
        difficulties = [problem.difficulty for problem in sets.training]
        strata = np.searchsorted([stratum.low for stratum in sets.strata], difficulties, side="right") - 1
        members = (np.flatnonzero(strata == index)[:_WATCHED] for index in range(len(self.labels)))
        watched = [index for turn in zip_longest(*members) for index in turn if index is not None]

        # A row of `needs` is (length, most dependencies), filled up with a position that is never masked. The last
        # row stands for every problem that is not watched.
        maskable = data.problems.maskable.cpu().numpy()
        length, dependencies, most = maskable.shape[1], list[list[list[int]]](), 1
        for index in watched:  # a problem of each stratum in turn
            dependencies.append(sets.layout.dependencies(sets.training[index]))
            most = max([most, *map(len, dependencies[-1])])
            if len(dependencies) * length * most > _MOST_ENTRIES:
                break
        watched = watched[: len(dependencies)]
        needs = np.full((len(watched) + 1, length, most), length, np.min_scalar_type(-length - 1))
        for row, (index, problem) in enumerate(zip(watched, dependencies, strict=True)):
            positions = np.flatnonzero(maskable[index])
            for position, needed in zip(positions, problem, strict=True):
                needs[row, position, : len(needed)] = positions[needed]
        rows = np.full(len(strata), len(watched))
        rows[watched] = np.arange(len(watched))

        member = np.array([[d in s for s in sets.strata] for d in [*(difficulties[i] for i in watched), np.nan]])
        self.needs, self.rows = (torch.from_numpy(array).to(cluster.device) for array in (needs, rows))
        self.member = torch.from_numpy(member).float().to(cluster.device)
        self.moved_from = None if data.symmetries is None else data.symmetries[0]
        self.pending = torch.zeros(len(self.labels), 2, device=cluster.device)  # since the last logged row
        self.logged = torch.zeros(len(self.labels), 2, dtype=torch.float64)

    def of(self, state: TrainingState, weights: Tensor) -> Tensor:
        """The sums for one batch."""
        if state.batch.origin is None:  # the scheme made problems of its own
            return torch.zeros_like(self.pending)
        masked, weights, rows = state.masked, weights.float(), self.rows[state.batch.origin[:, 0]]
        if self.moved_from is not None:
            sources = self.moved_from[state.batch.origin[:, 1]]
            masked, weights = masked.scatter(1, sources, masked), weights.scatter(1, sources, weights)
        needs, masked = self.needs[rows], pad(masked, (0, 1))
        waiting = torch.zeros_like(state.masked)
        for some in needs.split(16, dim=-1):  # an index has to be int64, so all at once could take much memory
            waiting |= masked.gather(1, some.flatten(1).long()).view_as(some).any(dim=-1)
        weights = weights * (needs[..., 0] < waiting.shape[1])
        return self.member[rows].T @ torch.stack([weights * ~waiting, weights], dim=-1).sum(dim=1)

    def flush(self) -> dict[str, float]:
        """Each stratum's share since the last call. Every process must call this.

        One that was not met has NaN, or Lightning would repeat its last value.
        """
        sums = self.cluster.total(self.pending).cpu().double()
        self.logged += sums
        self.pending.zero_()
        return {
            f"coverage/{label}": float(ready / weight) for label, (ready, weight) in zip(self.labels, sums, strict=True)
        }

    def state(self) -> Tensor:
        """Every process must call this."""
        return torch.stack([self.logged, self.cluster.total(self.pending).cpu().double()])

    def restore(self, state: Tensor) -> None:
        self.logged = state[0].clone()
        if self.cluster.is_first:
            self.pending.copy_(state[1].float())
