"""What the audit asks of a model, and what it keeps of an answer. The measures see nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from mdm.task import Problem

Mode = Literal["graded", "implicit", "concise", "explicit"]
REASONING: tuple[Mode, ...] = ("implicit", "concise", "explicit")

_LENS_TOKENS = 32  # evenly spaced; over a language model's vocabulary the lens costs more than generating


@dataclass(frozen=True)
class Recording:
    """One answer to one problem."""

    answer: str  # in a form in which equal answers are equal text
    text: str  # as the model wrote it
    solved: bool
    path: Hashable  # two runs with the same path are one computation, done twice
    confidence: float  # the probability of its least likely commit
    vectors: np.ndarray  # (layers, places, width): what is compared between runs
    present: np.ndarray  # (places,): where `vectors` holds something
    norms: np.ndarray  # (layers,): the mean norm of the activations
    updates: np.ndarray  # (layers,): the mean of ‖output − input‖ / ‖input‖
    lens_depth: float  # the share of layers before the logit lens settles on its last prediction


class Subject(ABC):
    """A model under audit."""

    layers: int
    description: dict[str, Any]  # for audit.json; it has a `name`
    graded_is_explicit = False

    @abstractmethod
    def answer(self, problems: Sequence[Problem], mode: Mode) -> list[Recording]:
        """Without randomness of the audit's own."""

    @abstractmethod
    def independent_run(self, problems: Sequence[Problem], seed: int) -> list[Recording]:
        """Like the graded answer, but perturbed."""

    @abstractmethod
    def solved_under_noise(self, problems: Sequence[Problem], layer: int, sigma: float, seed: int) -> list[bool]:
        """The graded verdicts, with `add_noise` on the output of `layer`, counted from 1."""

    @abstractmethod
    def steps(self, problem: Problem) -> int:
        """The steps of reasoning that the problem is expected to take."""

    @abstractmethod
    def untrained(self, seed: int) -> "Subject":
        """The same network with fresh weights."""


def profile(stream: Tensor, read_out: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    """The last three fields of a `Recording`, from (1 + layers, tokens, width), whose first row is the input."""
    exact = stream.float()
    norms = exact.norm(dim=-1)
    updates = exact.diff(dim=0).norm(dim=-1) / norms[:-1].clamp(min=1e-12)
    sample = stream[1:, :: -(-stream.shape[1] // _LENS_TOKENS)]
    guesses = torch.stack([read_out(layer).argmax(dim=-1) for layer in sample])  # (layers, tokens)
    settled = (guesses == guesses[-1]).flip(0).cumprod(dim=0)
    return {
        "norms": norms[1:].mean(dim=1).cpu().numpy().astype(float),
        "updates": updates.mean(dim=1).cpu().numpy().astype(float),
        "lens_depth": 1 - settled.float().mean().item(),
    }


def add_noise(hidden: Tensor, sigma: float, generator: torch.Generator) -> Tensor:
    """Gaussian, of σ × each position's own RMS: one huge position would otherwise set the scale for all."""
    rms = hidden.float().square().mean(dim=-1, keepdim=True).sqrt()
    draws = torch.randn(hidden.shape, generator=generator, device=hidden.device)
    return hidden + (sigma * rms * draws).to(hidden.dtype)
