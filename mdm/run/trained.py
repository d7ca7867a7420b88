"""The `Run`: a trained model, to ask from Python."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from mdm.decoding.base import Decoder
from mdm.decoding.history import Detail
from mdm.denoiser.base import Denoiser, device_of
from mdm.denoiser.calling import Predictor
from mdm.evaluation.solution import Solution
from mdm.evaluation.solving import Given, solve, with_given
from mdm.problem.batch import encode
from mdm.problem.task import Task
from mdm.system import AnyDict, warn

from .experiment import Experiment
from .results import read_results
from .schemas import Results

Texts = TypeVar("Texts", str, list[str])


class Run:
    """A trained model, as `mdm.train` and `mdm.load_run` return it.

    Attributes:
        vocabulary: the tokens that the model can write.
    """

    def __init__(self, model: Experiment) -> None:
        self._model = model
        self.config: AnyDict = model.settings.model_dump(mode="json")
        self.step: int = model.step
        self.task: Task = model.layout.task
        self.denoiser: Denoiser = model.denoiser
        self.vocabulary: list[str] = list(model.layout.specification.tokens)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._model.run_folder.path

    def as_experiment(self) -> Experiment:
        return self._model

    def solve(self, problem: Texts, *, decoder: str | Decoder | None = None, seed: int | None = None) -> Texts:
        """The model's answer, or a list of them for a list of problems. The other arguments are those of `decode`."""
        texts = [problem] if isinstance(problem, str) else list(problem)
        answers = [solution.answer for solution in self._solutions(texts, decoder, seed, {}, "nothing")]
        return answers[0] if isinstance(problem, str) else answers

    def decode(
        self, problem: str, *, decoder: str | Decoder | None = None, given: Given | None = None, seed: int | None = None
    ) -> Solution:
        """The model's answer, with every step that led to it.

        Args:
            decoder: an object, or NAME:OPTION=VALUE,... By default `confidence`, or for a run that does not use
                that one, the run's own first decoder.
            given: tokens that are fixed beforehand, by their position in the answer, from 0.
            seed: of a decoder that draws random numbers; by default `data.test_seed`.
        """
        (solution,) = self._solutions([problem], decoder, seed, given or {}, "everything")
        return solution

    @torch.no_grad()
    def probabilities(self, problem: str, *, given: Given | None = None) -> Tensor:
        """(answer positions, vocabulary), from one pass in which all but the `given` positions are masked.

        A given position has all its probability on its token. A causal model cannot see past a mask, so
        the rows after its first are NaN.
        """
        layout, prompt = self._model.layout, self.task.solve(problem).prompt if self.task.can("solve") else problem
        batch = encode(layout, [prompt]).to(device_of(self.denoiser)).select(slice(None))
        asked = with_given(batch, layout, [given or {}])
        logits = Predictor(self.denoiser, batch.window)(asked.inputs(asked.maskable))
        probabilities = logits[batch.maskable].softmax(dim=-1)
        if self.denoiser.is_causal:
            probabilities[(asked.maskable.cumsum(dim=-1) > 1)[batch.maskable]] = torch.nan
        for position, token in (given or {}).items():
            probabilities[position] = 0
            probabilities[position, layout.token_ids[token]] = 1
        return probabilities

    def results(self, name: str = "eval") -> Results:
        """The contents of results.json in the run's evaluation folder of that name."""
        return read_results(self.path / name)

    def __repr__(self) -> str:
        place = repr(str(self.path)) if self._model.folder else "in memory"
        return f"Run({place}, step={self.step})"

    def _solutions(
        self, texts: Sequence[str], decoder: str | Decoder | None, seed: int | None, given: Given, detail: Detail
    ) -> Iterator[Solution]:
        model, task = self._model, self.task
        method, size = model.methods.one(decoder or model.usual_decoder), model.settings.evaluation.batch_size
        seed = model.settings.data.test_seed if seed is None else seed
        knows_answer = task.can("solve") or method.decoder.needs_ranks
        for start in range(0, len(texts), size):
            problems = [task.solve(text) if knows_answer else text for text in texts[start : start + size]]
            options: AnyDict = {"seed": seed, "given": [given] * len(problems), "detail": detail}
            solutions = solve(self.denoiser, model.layout, problems, method.decoder, **options)
            if any(solution.out_of_budget for solution in solutions):
                warn(f"The decoder {method.label} ran out of its budget of passes. Its answer is given as it stood.")
            yield from solutions
