"""Counts by stratum, summed over processes, and what follows from them."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from mdm.data.held_out import ALL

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


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% score interval, which stays honest at 0% and 100%."""
    z = NormalDist().inv_cdf(0.975)
    centre = (successes + z**2 / 2) / (trials + z**2)
    spread = z * math.sqrt(successes * (trials - successes) / trials + z**2 / 4) / (trials + z**2)
    return (centre - spread if successes else 0.0), (centre + spread if successes < trials else 1.0)
