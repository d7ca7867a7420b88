"""Coverage: how much of training falls on positions whose dependencies are revealed, by difficulty.

Only positions that have dependencies count, each by its weight in the loss, so that a scheme which
only reweighs shows too. A table for every problem would outgrow the training set itself, so the
first few hundred of each stratum are watched.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from mdm.data.sets import ProblemSets
from mdm.data.training_set import TrainingSet
from mdm.masking.base import TrainingState
from mdm.system.cluster import Cluster

_WATCHED = 500  # problems of each stratum


class Coverage:
    """Its sums are (strata, 2): the weight on positions that were ready, and on all that count."""

    def __init__(self, sets: ProblemSets, data: TrainingSet, cluster: Cluster) -> None:
        self.cluster, self.labels = cluster, [stratum.label for stratum in sets.strata]
        difficulties = [problem.difficulty for problem in sets.training]
        strata = np.searchsorted([stratum.low for stratum in sets.strata], difficulties, side="right") - 1
        watched = np.concatenate([np.flatnonzero(strata == index)[:_WATCHED] for index in range(len(self.labels))])

        # A row of `needs` is (length, most dependencies), filled up with a position that is never masked.
        # The last row stands for every problem that is not watched.
        maskable = data.problems.maskable.cpu().numpy()
        length = maskable.shape[1]
        dependencies = [sets.layout.dependencies(sets.training[index]) for index in watched]
        most = max((len(needed) for problem in dependencies for needed in problem), default=0)
        needs = np.full((len(watched) + 1, length, max(most, 1)), length, np.min_scalar_type(-length - 1))
        for row, (index, problem) in enumerate(zip(watched, dependencies, strict=True)):
            positions = np.append(np.flatnonzero(maskable[index]), length)
            table = np.array([needed + [-1] * (needs.shape[2] - len(needed)) for needed in problem], int)
            needs[row, positions[:-1]] = positions[table.reshape(-1, needs.shape[2])]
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
        needs = self.needs[rows].long()
        waiting = pad(masked, (0, 1)).gather(1, needs.flatten(1)).view_as(needs).any(dim=-1)
        weights = weights * (needs[..., 0] < masked.shape[1])
        return self.member[rows].T @ torch.stack([weights * ~waiting, weights], dim=-1).sum(dim=1)

    def flush(self) -> list[float]:
        """Each stratum's share since the last call; NaN if it was not met. Every process must call this."""
        sums = self.cluster.total(self.pending).cpu().double()
        self.logged += sums
        self.pending.zero_()
        return (sums[:, 0] / sums[:, 1]).tolist()

    def state(self) -> Tensor:
        """Every process must call this."""
        return torch.stack([self.logged, self.cluster.total(self.pending).cpu().double()])

    def restore(self, state: Tensor) -> None:
        self.logged = state[0].clone()
        if self.cluster.is_first:
            self.pending.copy_(state[1].float())
