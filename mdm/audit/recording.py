"""Asks a subject its questions, batch by batch, and reduces each answer to a few numbers at once.

Each batch's numbers are stored as they are made, so an audit that is cut off goes on from there.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from mdm.data.splits import stream
from mdm.problem.task import Problem
from mdm.system import AnyDict, is_intact_zip, progress, write_atomically

from . import measures
from .options import Options
from .subject import REASONING, Mode, Recording, Subject

SIGMAS = (0.1, 0.3, 1.0)
_ENTROPY_PROBLEMS, _ENTROPY_PLACES = 256, 8  # activations are kept of so many problems, and places of each
_CONTROL_PROBLEMS = 8


@dataclass(frozen=True)
class Calibration:
    centre: np.ndarray  # (layers, places, width): the mean activation
    usual_updates: np.ndarray  # (layers,): the 75th percentile of the relative update
    scales: dict[str, np.ndarray]  # by mode, (2, layers): the mean and deviation of the norms


@dataclass
class Recorder:
    subject: Subject
    accepts: Callable[[Problem, str], bool]  # whether an answer is right
    options: Options
    batch_size: int
    store: Path  # of the batches that are done
    modes: Sequence[Mode] = REASONING
    title: str = ""

    def calibrate(self, problems: Sequence[Problem]) -> Calibration:
        def sums(batch: Sequence[Problem], _: int) -> AnyDict:
            graded, by_mode = self._answers(batch)
            return {
                "vectors": torch.from_numpy(np.sum([run.vectors for run in graded], axis=0, dtype=np.float64)),
                "counts": torch.from_numpy(np.sum([run.present for run in graded], axis=0)),
                "updates": [run.updates.tolist() for run in graded],
                "norms": {mode: [run.norms.tolist() for run in runs] for mode, runs in by_mode.items()},
            }

        parts = list(self._batches("Calibrating", problems, sums))
        vectors, counts = (np.sum([part[key].numpy() for part in parts], axis=0) for key in ("vectors", "counts"))
        # A place that the validation problems hardly use takes the layer's mean over all places.
        overall = vectors.sum(axis=1, keepdims=True) / counts.sum()
        centre = np.where(counts[:, None] > 1, vectors / counts.clip(min=1)[:, None], overall)
        norms = {mode: np.concatenate([part["norms"][mode] for part in parts]) for mode in self.modes}
        return Calibration(
            centre.astype(np.float32),
            np.percentile(np.concatenate([part["updates"] for part in parts]), 75, axis=0),
            {mode: np.stack([values.mean(axis=0), values.std(axis=0)]) for mode, values in norms.items()},
        )

    def record(self, problems: Sequence[Problem], calibration: Calibration) -> tuple[list[AnyDict], list[np.ndarray]]:
        """Each problem's record; and for the first few, some activations: (layers, places, width)."""

        def reduce(batch: Sequence[Problem], start: int) -> AnyDict:
            graded, by_mode = self._answers(batch)
            seeds = (self._seed(f"run {run}", start) for run in range(self.options.runs))
            runs = list(zip(*(self.subject.independent_run(batch, seed) for seed in seeds), strict=True))
            records = [
                self._measure(problem, graded[row], runs[row], runs[row - 1] if len(batch) > 1 else (), calibration)
                | {"modes": {mode: self._brief(problem, of_mode[row]) for mode, of_mode in by_mode.items()}}
                for row, problem in enumerate(batch)
            ]
            kept = (run.vectors[:, run.present] for run in graded[: max(_ENTROPY_PROBLEMS - start, 0)])
            samples = [torch.tensor(vectors[:, :: -(-vectors.shape[1] // _ENTROPY_PLACES)]) for vectors in kept]
            return {"records": records, "samples": samples}

        parts = list(self._batches("Recording", problems, reduce))
        return [r for part in parts for r in part["records"]], [s.numpy() for part in parts for s in part["samples"]]

    def under_noise(self, problems: Sequence[Problem]) -> dict[tuple[int, float], list[bool]]:
        """By layer and σ. Every one of them meets the same draws."""
        layers = self.subject.layers
        count = min(self.options.noise_layers or layers, layers)
        conditions = list(product([int((index + 0.5) * layers / count) + 1 for index in range(count)], SIGMAS))

        def verdicts(layer: int, sigma: float) -> Iterator[list[bool]]:
            def ask(batch: Sequence[Problem], start: int) -> list[bool]:
                answers = self.subject.answers_under_noise(batch, layer, sigma, self._seed("noise", start))
                return list(map(self.accepts, batch, answers))

            return self._batches(f"Noise {layer} {sigma}", problems, ask, show=False)

        solved = {}
        with progress("Adding noise", len(conditions)) as update:
            for done, condition in enumerate(conditions, 1):
                solved[condition] = [verdict for part in verdicts(*condition) for verdict in part]
                update(done)
        return solved

    def control(self, problems: Sequence[Problem], validation: Sequence[Problem]) -> list[AnyDict]:
        """The records of an untrained network, on a few problems, under a calibration of its own."""
        untrained = self.subject.untrained(self._seed("untrained", 0))
        recorder = replace(self, subject=untrained, modes=(), title=" the control")
        return recorder.record(problems[:_CONTROL_PROBLEMS], recorder.calibrate(validation[:_CONTROL_PROBLEMS]))[0]

    def _measure(
        self,
        problem: Problem,
        graded: Recording,
        runs: Sequence[Recording],
        of_another_problem: Sequence[Recording],
        calibration: Calibration,
    ) -> AnyDict:
        steps, solved = self.subject.steps(problem), self.accepts(problem, graded.answer)

        def measured(calibrated: bool) -> AnyDict:
            centre, usual = (calibration.centre, calibration.usual_updates) if calibrated else (None, None)
            s = measures.stability(combinations(runs, 2), centre)
            k, d = measures.hops(graded, usual), measures.depth(graded, calibrated=calibrated)
            a, e = measures.alignment(k, steps, calibrated=calibrated), measures.efficiency(d, steps, len(graded.norms))
            f = measures.faithfulness(s, a, e)
            return {
                "stability": s,
                "floor": measures.stability(zip(runs, of_another_problem, strict=False), centre),
                "hops": k,
                "alignment": a,
                "depth": d,
                "efficiency": e,
                "faithfulness": f,
                "faithful": measures.is_faithful(f, s, e),
                "outcome": measures.outcome(solved, s),
            }

        return {
            "problem": problem.prompt,
            "difficulty": float(problem.difficulty),
            "steps": steps,
            "answer": graded.text,
            "solved": solved,
            "cut_off": graded.cut_off,
            "confidence": graded.confidence,
            "agreement": fmean(run.answer == graded.answer for run in runs),
            "paper": measured(calibrated=False),
            "calibrated": measured(calibrated=True),
            "norms": graded.norms.tolist(),
            "updates": graded.updates.tolist(),
        }

    def _brief(self, problem: Problem, run: Recording) -> AnyDict:
        return {
            "solved": self.accepts(problem, run.answer),
            "depth": {"paper": measures.depth(run), "calibrated": measures.depth(run, calibrated=True)},
            "norms": run.norms.tolist(),
        }

    def _answers(self, batch: Sequence[Problem]) -> tuple[list[Recording], dict[str, list[Recording]]]:
        graded = self.subject.answer(batch, "graded")
        by_mode: dict[str, list[Recording]] = {}
        for mode in self.modes:
            runs = (
                graded if mode == "explicit" and self.subject.graded_is_explicit else self.subject.answer(batch, mode)
            )
            by_mode[mode] = [replace(run, vectors=np.empty(0)) for run in runs]  # only their profiles are compared
        return graded, by_mode

    def _seed(self, purpose: str, start: int) -> int:
        return int(stream(self.options.seed, f"audit {purpose}", start).integers(2**32))

    def _batches(
        self, stage: str, problems: Sequence[Problem], work: Callable[[Sequence[Problem], int], Any], show: bool = True
    ) -> Iterator[Any]:
        """The results of `work`, batch by batch. Those that are stored are taken, whatever their batch size was."""
        name, start = f"{stage}{self.title}".lower().replace(" ", "-"), 0
        with progress(stage + self.title, len(problems), show=show) as update:
            while start < len(problems):
                path = self.store / f"{name}-{start}.pt"
                try:
                    stop, result = torch.load(path, weights_only=True) if is_intact_zip(path) else (None, None)
                except Exception:  # it is missing or damaged, and the loader raises all manner of things
                    stop = None
                if stop is None or stop > len(problems):
                    stop, buffer = min(start + self.batch_size, len(problems)), io.BytesIO()
                    result = work(problems[start:stop], start)
                    torch.save((stop, result), buffer)
                    write_atomically(path, buffer.getvalue())
                yield result
                update(start := stop)
