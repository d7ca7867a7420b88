"""The `Run`: a trained model, to ask from Python."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from mdm.data.held_out_batches import problem_noise
from mdm.decoding.loop import Event, decode, predictor_for
from mdm.decoding.oracle import ranked_for
from mdm.denoiser.base import Denoiser
from mdm.evaluation.methods import method_from, possible_for
from mdm.problem.batch import encode
from mdm.problem.task import Problem, Task
from mdm.run.loading import LoadedCheckpoint
from mdm.run.results import read_results
from mdm.run.schemas import Results
from mdm.system.console import warn


@dataclass(frozen=True)
class Solution:
    """How a model answered one problem."""

    prompt: str
    problem: Problem | None  # with a right answer, if the task can solve
    answer: str
    slots: list[int]  # the positions of the answer
    events: list[Event]


class Run:
    """A trained model, as `mdm.train` and `mdm.load_run` return it."""

    def __init__(self, model: LoadedCheckpoint) -> None:
        self._model = model
        self.path: Path = model.folder.path
        self.config: dict[str, Any] = model.settings.model_dump(mode="json")
        self.step: int = model.step
        self.task: Task = model.layout.task
        self.denoiser: Denoiser = model.denoiser

    @overload
    def solve(self, problem: str, *, decoder: str | None = None, seed: int | None = None) -> str: ...
    @overload
    def solve(
        self, problem: list[str] | tuple[str, ...], *, decoder: str | None = None, seed: int | None = None
    ) -> list[str]: ...
    def solve(self, problem: str | Sequence[str], *, decoder: str | None = None, seed: int | None = None) -> Any:
        """The model's answer, or a list of them for a list of problems.

        Args:
            decoder: `confidence` by default; for a run that does not use that one, the run's own first decoder.
            seed: of a decoder that draws random numbers; by default `data.test_seed`.
        """
        texts = [problem] if isinstance(problem, str) else list(problem)
        answers = [solution.answer for solution in self._solutions(texts, decoder, seed)]
        return answers[0] if isinstance(problem, str) else answers

    def results(self, name: str = "eval") -> Results:
        """The contents of results.json in the run's evaluation folder of that name."""
        return read_results(self.path / name)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"

    def _solutions(self, texts: Sequence[str], decoder: str | None, seed: int | None = None) -> Iterator[Solution]:
        task, device = self._model.layout.task, next(self.denoiser.parameters()).device
        (method,) = possible_for(
            task, [method_from(decoder or self._model.usual_decoder, self._model.settings.evaluation)]
        )
        knows_answer, size = task.can("solve") or method.decoder.needs_ranks, self._model.settings.evaluation.batch_size
        for start in range(0, len(texts), size):
            given = [task.solve(text) if knows_answer else text for text in texts[start : start + size]]
            problems = [Problem(each, "", 0) if isinstance(each, str) else each for each in given]
            batch = encode(self._model.layout, given).to(device).select(slice(None))
            noise = problem_noise(task, problems, self._model.settings.data.test_seed if seed is None else seed, device)
            predict = predictor_for(method.decoder, self.denoiser, batch)
            batch = ranked_for(method.decoder, self._model.layout, problems, batch)
            decoded = decode(predict, method.decoder, batch, noise, record=len(texts) == 1)
            if decoded.out_of_budget.any():
                warn(f"The decoder {method.label} ran out of its budget of passes. Its answer is given as it stood.")
            for row, problem in enumerate(problems):
                slots = batch.maskable[row].nonzero()[:, 0].tolist()
                answer = self._model.layout.decode(problem.prompt, decoded.tokens[row, slots].tolist())
                yield Solution(
                    problem.prompt, problem if knows_answer else None, answer, slots, decoded.trajectories[row]
                )
