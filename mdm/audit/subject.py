"""What the audit asks of a model, and what it keeps of an answer. The measures see nothing else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mdm.problem.task import Problem
from mdm.system import AnyDict

Mode = Literal["graded", "implicit", "concise", "explicit"]
REASONING: tuple[Mode, ...] = ("implicit", "concise", "explicit")

_LENS_TOKENS = 32  # evenly spaced; over a language model's vocabulary the lens costs more than generating


@dataclass(frozen=True)
class Recording:
    """One answer to one problem."""

    answer: str  # in a form in which equal answers are equal text
    text: str  # as the model wrote it
    path: Hashable  # two runs with the same path are one computation, done twice
    confidence: float  # the probability of its least likely commit
    vectors: np.ndarray  # (layers, places, width): what is compared between runs
    present: np.ndarray  # (places,): where `vectors` holds something
    norms: np.ndarray  # (layers,): the mean norm of the activations
    updates: np.ndarray  # (layers,): the mean of ‖output − input‖ / ‖input‖
    lens_depth: float | None  # the share of layers before the logit lens settles; an independent run needs none
    cut_off: bool = False  # it ran into the limit of its length


class Subject(ABC):
    """A model under audit."""

    layers: int
    description: AnyDict  # for audit.json; it has a `name`
    graded_is_explicit = False

    def check(self, problems: Sequence[Problem]) -> None:  # noqa: B027
        """Raises `UserError` for a problem that the model cannot take, before any work is done."""

    @abstractmethod
    def answer(self, problems: Sequence[Problem], mode: Mode) -> list[Recording]:
        """Without randomness of the audit's own."""

    @abstractmethod
    def independent_run(self, problems: Sequence[Problem], seed: int) -> list[Recording]:
        """Like the graded answer, but perturbed."""

    @abstractmethod
    def answers_under_noise(self, problems: Sequence[Problem], layer: int, sigma: float, seed: int) -> list[str]:
        """The graded answers, with `add_noise` on the output of `layer`, counted from 1."""

    @abstractmethod
    def steps(self, problem: Problem) -> int:
        """The steps of reasoning that the problem is expected to take."""

    @abstractmethod
    def untrained(self, seed: int) -> "Subject":
        """The same network with fresh weights. It is asked for last, and may push this one off the device."""


def profiles(streams: Sequence[Tensor], read_out: Callable[[Tensor], Tensor] | None) -> list[AnyDict]:
    """The norms, updates and lens depth of each answer, from (1 + layers, tokens, width); row 0 is the input."""
    depths = [None] * len(streams) if read_out is None else _lens_depths(streams, read_out)
    found = []
    for stream, depth in zip(streams, depths, strict=True):
        norms = stream.float().norm(dim=-1)
        updates = stream.float().diff(dim=0).norm(dim=-1) / norms[:-1].clamp(min=1e-12)
        norms, updates = (values.mean(dim=1).cpu().double() for values in (norms[1:], updates))
        found.append({"norms": norms.numpy(), "updates": updates.numpy(), "lens_depth": depth})
    return found


def _lens_depths(streams: Sequence[Tensor], read_out: Callable[[Tensor], Tensor]) -> list[float]:
    """From the last layer down, with only the tokens whose prediction has not yet changed."""
    samples = [stream[1:, :: -(-stream.shape[1] // _LENS_TOKENS)] for stream in streams]
    layers = torch.cat(samples, dim=1)
    final = read_out(layers[-1]).argmax(dim=-1)
    before, same = torch.full_like(final, len(layers) - 1), torch.arange(len(final), device=final.device)
    for layer in reversed(range(len(layers) - 1)):
        same = same[read_out(layers[layer, same]).argmax(dim=-1) == final[same]]
        before[same] = layer
    return [part.float().mean().item() / len(layers) for part in before.split([s.shape[1] for s in samples])]


def add_noise(hidden: Tensor, sigma: float, generator: torch.Generator) -> Tensor:
    """Gaussian, of σ × each position's own RMS: one huge position would otherwise set the scale for all."""
    rms = hidden.float().square().mean(dim=-1, keepdim=True).sqrt()
    draws = torch.randn(hidden.shape, generator=generator, device=hidden.device)
    return hidden + (sigma * rms * draws).to(hidden.dtype)
