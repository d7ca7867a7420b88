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
    validated: frozenset[int] = frozenset()  # the keys of the validation problems, which choose among checkpoints

    def __or__(self, other: SeenProblems) -> SeenProblems:
        keys = np.union1d(self.keys, other.keys)
        return SeenProblems(keys, self.is_complete and other.is_complete, self.validated | other.validated)

    def among(self, task: Task, problems: Sequence[Problem]) -> list[bool]:
        """For each problem, whether it trained the weights or helped to choose them."""
        known = np.concatenate([self.keys, np.fromiter(self.validated, np.int64)])
        # An earlier run's task may have had no canonical form, and then its keys are those of the prompts.
        as_written = np.array([hash_of(problem.prompt) for problem in problems], np.int64)
        return (np.isin(keys_of(task, problems), known) | np.isin(as_written, known)).tolist()

    def state_dict(self) -> dict[str, Any]:
        return {
            "keys": torch.from_numpy(self.keys),
            "is_complete": self.is_complete,
            "validated": sorted(self.validated),
        }

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> SeenProblems:
        return cls(state["keys"].cpu().numpy(), state["is_complete"], frozenset(state["validated"]))
