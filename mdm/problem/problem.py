"""A problem, and a way to turn it into an equivalent one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Problem:
    prompt: str
    answer: str  # a right answer; the task may accept others too
    difficulty: float
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)  # for the task's own use; JSON values


@dataclass(frozen=True)
class Symmetry:
    """A way to turn any problem into an equivalent one.

    Symbol i of the new prompt is the old prompt's symbol `prompt[i]`, and likewise for the answer's
    units. Then every symbol is replaced according to `rename`.
    """

    prompt: Sequence[int]
    answer: Sequence[int]
    rename: Mapping[str, str] = field(default_factory=dict)
