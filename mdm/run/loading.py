"""A run or a lone checkpoint, opened without Lightning: its settings, task and trained denoiser."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from mdm.config.building import build_denoiser, build_layout
from mdm.config.evaluating import TestSetChoice
from mdm.config.resolve import validate
from mdm.config.settings import Settings
from mdm.data.held_out import HeldOut
from mdm.data.held_out_batches import problem_noise
from mdm.data.sets import ProblemSets, Tiers
from mdm.decoding.loop import Event, decode, predictor_for
from mdm.denoiser.base import Denoiser
from mdm.evaluation.methods import method_from, possible_for
from mdm.problem.batch import encode
from mdm.problem.task import Problem, Task
from mdm.run.checkpoint import Checkpoint, load_checkpoint, weights_of
from mdm.run.folder import RunFolder
from mdm.run.results import read_results
from mdm.run.schemas import Results, Weights
from mdm.system.console import warn
from mdm.system.errors import UserError


@dataclass(frozen=True)
class StoredRun:
    """Where a model is kept, and the settings that it was trained with."""

    folder: RunFolder  # for a lone checkpoint, a folder of its name that may not exist: its results go there
    checkpoint: Path
    settings: Settings

    @classmethod
    def at(cls, path: str | Path, checkpoint: str | Path | None = None) -> "StoredRun":
        """`path` is a run folder or a checkpoint."""
        path = Path(path)
        if not path.is_file() and path.suffix == ".ckpt" and not path.is_dir():
            raise UserError(f"There is no checkpoint {path}.")
        if not path.is_file():
            folder = RunFolder(path)
            settings = folder.settings()
            return cls(folder, _checkpoint_of(folder, checkpoint), settings)
        if checkpoint is not None:
            raise UserError(f"{path} is a checkpoint already. Leave out --checkpoint, or name a run folder.")
        if holder := RunFolder.holding(path):
            return cls(holder, _checkpoint_of(holder, path), holder.settings())
        beside = path.with_suffix("") if path.suffix else path.with_name(f"{path.name}-results")
        return cls(RunFolder(beside), path, settings_of(load_checkpoint(path), path))


def settings_of(checkpoint: Checkpoint, path: Path) -> Settings:
    if checkpoint["mdm"]["settings"] is None:
        raise UserError(f"{path} has format 1, which holds no settings. Put it back into its run's checkpoints folder.")
    return validate(checkpoint["mdm"]["settings"])


def _checkpoint_of(folder: RunFolder, wanted: str | Path | None) -> Path:
    path = folder.find_checkpoint(wanted)
    if path.resolve().parent != folder.checkpoint("last").resolve().parent:
        given, own = (load_checkpoint(each)["mdm"]["record"] for each in (path, folder.find_checkpoint(None)))
        if given["run_id"] != own["run_id"]:
            raise UserError(f"{path} belongs to another run than {folder.path}. Evaluate that run.")
    return path


@dataclass(frozen=True)
class Solution:
    """How a model answered one problem."""

    prompt: str
    problem: Problem | None  # with a right answer, if the task can solve
    answer: str
    slots: list[int]  # the positions of the answer
    events: list[Event]


class LoadedCheckpoint:
    """A checkpoint's weights in their denoiser, ready to decode."""

    def __init__(self, run: StoredRun, weights: Weights | None = None, settings: Settings | None = None) -> None:
        """`settings` are those of an evaluation; by default the run's own."""
        self.run, self.folder, self.checkpoint = run, run.folder, run.checkpoint
        self.settings = settings or run.settings
        self.layout = build_layout(self.settings)
        stored = load_checkpoint(self.checkpoint)
        self.step, self.record = stored["global_step"], stored["mdm"]["record"]
        self.weights: Weights = weights or ("ema" if weights_of(stored, "ema") else "raw")
        if self.weights not in ("ema", "raw") or not (state := weights_of(stored, self.weights)):
            raise UserError(f"{self.checkpoint} has no {self.weights} weights. Pass --weights raw.")
        with torch.random.fork_rng(devices=[]):  # opening a run should not disturb the caller's seed
            self.denoiser: Denoiser = build_denoiser(self.settings, self.layout).eval()
        shapes = [{name: value.shape for name, value in s.items()} for s in (state, self.denoiser.state_dict())]
        if shapes[0] != shapes[1] or stored["mdm"]["vocabulary"] != list(self.layout.token_ids):
            raise UserError(f"{self.checkpoint} does not fit the task and the denoiser that the settings describe.")
        self.denoiser.load_state_dict(state)

    def test_set(self, choice: TestSetChoice) -> HeldOut:
        if self.folder.test_set.exists() and choice == TestSetChoice():
            return HeldOut.load(self.folder.test_set)
        tiers = None if choice.has_own_percentiles else self.record["tiers"]
        return ProblemSets.of(self.settings, self.layout, Tiers(**tiers) if tiers else None).test

    def solve(self, text: str, decoder: str) -> Solution:
        task, device = self.layout.task, next(self.denoiser.parameters()).device
        (method,) = possible_for(task, [method_from(decoder, self.settings.evaluation)])
        problem = task.solve(text) if task.can("solve") or method.decoder.needs_ranks else None
        prompt = problem.prompt if problem else text
        batch = encode(self.layout, [problem or prompt]).to(device).select(slice(None))
        noise = problem_noise(task, [problem or Problem(prompt, "", 0)], self.settings.data.test_seed, device)
        decoded = decode(predictor_for(method.decoder, self.denoiser, batch), method.decoder, batch, noise, record=True)
        if decoded.out_of_budget.any():
            warn(f"The decoder {decoder} ran out of its budget of passes. This is its answer as it stood.")
        slots = batch.maskable[0].nonzero()[:, 0].tolist()
        answer = self.layout.decode(prompt, decoded.tokens[0, slots].tolist())
        return Solution(prompt, problem, answer, slots, decoded.trajectories[0])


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

    def results(self, name: str = "eval") -> Results:
        """The contents of results.json in the run's evaluation folder of that name."""
        return read_results(self.path / name)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, step={self.step})"
