"""What a set of weights has been trained on, in its own run and in those that it started from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from mdm.data.splits import hash_of, keys_of
from mdm.problem.task import Problem, Task


@dataclass(frozen=True, eq=False)
class SeenProblems:
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # see `key_of`
    is_complete: bool = True  # false if the record of some of the training is lost

    def __or__(self, other: SeenProblems) -> SeenProblems:
        return SeenProblems(np.union1d(self.keys, other.keys), self.is_complete and other.is_complete)

    def among(self, task: Task, problems: Sequence[Problem]) -> list[bool]:
        """For each problem, whether it was seen."""
        # An earlier run's task may have had no canonical form, and then its keys are those of the prompts.
        as_written = np.array([hash_of(problem.prompt) for problem in problems], np.int64)
        return (np.isin(keys_of(task, problems), self.keys) | np.isin(as_written, self.keys)).tolist()

    def state_dict(self) -> dict[str, Any]:
        return {"keys": torch.from_numpy(self.keys), "is_complete": self.is_complete}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> SeenProblems:
        return cls(state["keys"].cpu().numpy(), state["is_complete"])
