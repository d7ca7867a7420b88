"""The measures of validation and testing, as torchmetrics `Metric`s. Each adds up over batches and processes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


class _Ratio(Metric):
    """A sum over a count, which is NaN while the count is 0."""

    full_state_update = False
    summed = torch.long
    total: Tensor
    count: Tensor

    def __init__(self, *shape: int, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.zeros(shape, dtype=self.summed), dist_reduce_fx="sum")
        self.add_state("count", torch.zeros(shape, dtype=torch.long), dist_reduce_fx="sum")

    def compute(self) -> Any:
        return self.total / self.count


class SolvedByStratum(_Ratio):
    """The share of problems that are solved, for each of the `strata`, which are labels."""

    higher_is_better = True

    def __init__(self, strata: Sequence[str], **options: Any) -> None:
        super().__init__(len(strata), **options)
        self.strata = list(strata)

    def update(self, solved: Tensor | Sequence[bool], strata: Sequence[str]) -> None:
        """Takes a verdict and a stratum's label for each problem."""
        index = self.count.new_tensor([self.strata.index(label) for label in strata])
        self.total.index_add_(0, index, torch.as_tensor(solved).to(self.total))
        self.count.index_add_(0, index, torch.ones_like(index))

    def compute(self) -> dict[str, Tensor]:
        """By label. A stratum without problems has NaN."""
        return dict(zip(self.strata, super().compute(), strict=True))


class TokenAccuracy(_Ratio):
    """The share of tokens that are the reference's, pooled over problems."""

    higher_is_better = True

    def update(self, written: Tensor | Sequence[int], reference: Tensor | Sequence[int]) -> None:
        """Takes the ids of the tokens that count, in the same shape."""
        right = torch.as_tensor(written) == torch.as_tensor(reference)
        self.total += right.sum()
        self.count += right.numel()


class MeanLoss(_Ratio):
    """The mean of the problems' losses. Unlike `torchmetrics.MeanMetric`, it hides no NaN."""

    higher_is_better = False
    summed = torch.float32

    def update(self, losses: Tensor | Sequence[float]) -> None:
        losses = torch.as_tensor(losses).to(self.total)
        self.total += losses.sum()
        self.count += losses.numel()
