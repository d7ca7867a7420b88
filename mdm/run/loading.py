"""A finished run, opened without Lightning: its settings, task and trained denoiser."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from mdm.config import registry
from mdm.config.resolve import override
from mdm.config.settings import EVALUATION_KEYS, Settings
from mdm.data.held_out import HeldOut
from mdm.data.sets import ProblemSets, Tiers
from mdm.decoding.loop import Event, decode, predictor_for
from mdm.denoiser.base import Denoiser
from mdm.evaluation.methods import method_from, problem_noise
from mdm.problem.batch import encode
from mdm.problem.layout import Layout
from mdm.problem.task import Problem, Task
from mdm.run.checkpoint import load_checkpoint
from mdm.run.folder import RunFolder
from mdm.run.results import read_results
from mdm.system.errors import UserError

Weights = Literal["ema", "raw"]

# An evaluation takes its hardware from the machine that it runs on, not from the one that trained.
_HARDWARE = {"trainer.accelerator": "auto", "trainer.devices": 1, "trainer.num_nodes": 1}


def settings_to_evaluate(folder: RunFolder, changes: Mapping[str, Any]) -> Settings:
    settings = override(folder.settings(), {**_HARDWARE, **changes})
    for key in changes:
        if not key.startswith(EVALUATION_KEYS):
            raise UserError(f"{key} belongs to training, and cannot be changed in an evaluation.")
    return settings


def build_layout(settings: Settings) -> Layout:
    task = registry.build("task", settings.task.name, settings.task.options)
    return registry.build_layout(settings.layout, task)


def build_denoiser(settings: Settings, layout: Layout) -> Denoiser:
    return registry.build("denoiser", settings.denoiser.name, settings.denoiser.options, layout.specification)


@dataclass(frozen=True)
class Solution:
    """How a model answered one problem."""

    problem: Problem
    answer: str
    slots: list[int]  # the positions of the answer
    events: list[Event]


class LoadedCheckpoint:
    """A checkpoint's weights in their denoiser, ready to decode."""

    def __init__(
        self, folder: RunFolder, settings: Settings, checkpoint: str | Path | None, weights: Weights | None
    ) -> None:
        self.folder, self.settings = folder, settings
        self.layout = build_layout(settings)
        self.checkpoint = folder.find_checkpoint(checkpoint)
        stored = load_checkpoint(self.checkpoint)
        self.step, self.record = stored["step"], stored["record"]
        if self.checkpoint.resolve().parent != folder.checkpoint("last").resolve().parent:
            own = load_checkpoint(folder.find_checkpoint(None))
            if own["record"]["run_id"] != self.record["run_id"]:
                raise UserError(f"{self.checkpoint} belongs to another run than {folder.path}. Evaluate that run.")
        self.weights: Weights = weights or ("ema" if stored["ema"] else "raw")
        state = {"raw": stored["weights"], "ema": stored["ema"]}.get(self.weights)
        if state is None:
            raise UserError(f"{self.checkpoint} has no {self.weights} weights. Pass --weights raw.")
        with torch.random.fork_rng(devices=[]):  # opening a run should not disturb the caller's seed
            self.denoiser = build_denoiser(settings, self.layout).eval()
        shapes = [{name: value.shape for name, value in s.items()} for s in (state, self.denoiser.state_dict())]
        if shapes[0] != shapes[1] or self.record["vocabulary"] != list(self.layout.token_ids):
            raise UserError(f"{self.checkpoint} does not fit the task and the denoiser that the settings describe.")
        self.denoiser.load_state_dict(state)

    def test_set(self, changes: Mapping[str, Any]) -> HeldOut:
        """The run's own, unless `changes` to its settings make another."""
        if self.folder.test_set.exists() and not changes:
            return HeldOut.load(self.folder.test_set)
        tiers = self.record["tiers"] if "data.percentiles" not in changes else None
        return ProblemSets(self.settings, self.layout, Tiers(**tiers) if tiers else None).test

    def solve(self, text: str, decoder: str) -> Solution:
        method = method_from(decoder, self.settings.evaluation)
        problem = self.layout.task.solve(text)
        device = next(self.denoiser.parameters()).device
        batch = encode(self.layout, [problem]).to(device).select(slice(None))
        noise = problem_noise(self.layout.task, [problem], self.settings.data.test_seed, device)
        predict = predictor_for(method.decoder, self.denoiser, batch)
        decoded = decode(predict, method.decoder, batch, noise, record=True)
        slots = batch.maskable[0].nonzero()[:, 0].tolist()
        answer = self.layout.decode(problem.prompt, decoded.tokens[0, slots].tolist())
        return Solution(problem, answer, slots, decoded.trajectories[0])


class Run:
    """A trained model, as `mdm.train` and `mdm.load_run` return it."""

    def __init__(self, model: LoadedCheckpoint) -> None:
        self._model = model
        self.path: Path = model.folder.path
        self.config: dict[str, Any] = model.settings.model_dump(mode="json")
        self.step: int = model.step
        self.task: Task = model.layout.task
        self.denoiser: Denoiser = model.denoiser

    def solve(self, problem: str, *, decoder: str = "confidence") -> str:
        """The model's answer."""
        return self._model.solve(problem, decoder).answer

    def results(self, name: str = "eval") -> dict[str, Any]:
        """The contents of results.json in the run's evaluation folder of that name."""
        return read_results(self.path / name)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"
