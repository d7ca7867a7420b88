"""Counts by stratum, summed over processes, and what follows from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from mdm.evaluation.statistics import wilson_interval
from mdm.problem.strata import ALL

COUNTS = ("problems", "solved", "exact", "right_tokens", "tokens", "passes")


class StratifiedAccuracy(Metric):
    """Whole-number sums, so the result is the same however the problems were sharded."""

    sums: Tensor  # (rows, counts)
    full_state_update = False

    def __init__(self, rows: Sequence[str]) -> None:
        super().__init__()
        self.rows = list(rows)
        self.add_state("sums", torch.zeros(len(rows), len(COUNTS), dtype=torch.long), dist_reduce_fx="sum")

    def update(self, labels: Sequence[str], counts: Mapping[str, Sequence[int]]) -> None:
        """`labels` and each of the `COUNTS` have one entry a problem."""
        member = torch.tensor([[row in (label, ALL) for label in labels] for row in self.rows], dtype=torch.long)
        table = torch.tensor([counts[name] for name in COUNTS], dtype=torch.long)
        self.sums += (member @ table.T).to(self.sums.device)

    def compute(self) -> list[dict[str, Any]]:
        rows = []
        for label, (n, solved, exact, right_tokens, tokens, passes) in zip(self.rows, self.sums.tolist(), strict=True):
            low, high = wilson_interval(solved, n)
            rows.append(
                {
                    "stratum": label,
                    "n": n,
                    "solved": solved / n,
                    "exact_match": exact / n,
                    "token_accuracy": right_tokens / tokens if tokens else None,
                    "ci_low": low,
                    "ci_high": high,
                    "passes": passes / n,
                }
            )
        return rows
