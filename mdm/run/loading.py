"""A run or a lone checkpoint, opened without Lightning: its settings, task and trained denoiser."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from mdm.config.building import build_denoiser, build_layout
from mdm.config.evaluating import TestSetChoice
from mdm.config.identity import changed_settings
from mdm.config.resolve import validate
from mdm.config.settings import Settings
from mdm.data.held_out import HeldOut
from mdm.data.sets import ProblemSets, Tiers
from mdm.denoiser.base import Denoiser
from mdm.run.checkpoint import Checkpoint, load_checkpoint, weights_of
from mdm.run.folder import RunFolder
from mdm.run.schemas import Weights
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
    if path != folder.export and path.resolve().parent != folder.checkpoint("last").resolve().parent:
        given, own = (load_checkpoint(each)["mdm"]["record"] for each in (path, folder.find_checkpoint(None)))
        if given["run_id"] != own["run_id"]:
            raise UserError(f"{path} belongs to another run than {folder.path}. Evaluate that run.")
    return path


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
            raise UserError(
                f"{self.checkpoint} has no {self.weights} weights. Leave --weights out, or pass --weights raw."
            )
        with torch.random.fork_rng(devices=[]):  # opening a run should not disturb the caller's seed
            self.denoiser: Denoiser = build_denoiser(self.settings, self.layout).eval()
        misfit = difference_in_shape(state, self.denoiser.state_dict())
        if misfit or stored["mdm"]["vocabulary"] != list(self.layout.token_ids):
            changes = changed_settings(run.settings, self.settings, within=("task.",))
            remedy = f" ({changes}). To test on larger problems, train with --layout relative" if changes else ""
            raise UserError(
                f"{self.checkpoint} does not fit the task and the denoiser that the settings describe: "
                f"{misfit or 'it has another vocabulary'}{remedy}."
            )
        self.vocabulary = stored["mdm"]["vocabulary"]
        self.denoiser.load_state_dict(state)

    def test_set(self, choice: TestSetChoice) -> HeldOut:
        if self.folder.test_set.exists() and choice == TestSetChoice():
            return HeldOut.load(self.folder.test_set)
        tiers = None if choice.has_own_percentiles else self.record["tiers"]
        return ProblemSets.of(self.settings, self.layout, Tiers(**tiers) if tiers else None).test

    @property
    def usual_decoder(self) -> str:
        """`confidence`, unless the run was neither validated nor tested with it."""
        evaluation = self.run.settings.evaluation
        names = [label.partition(":")[0] for label in (*evaluation.decoders, *evaluation.validation_decoders)]
        return "confidence" if "confidence" in names or names[0] == "oracle" else evaluation.decoders[0]


def difference_in_shape(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str | None:
    """The first weight that one side lacks, or has in another shape."""
    for name in {**stored, **wanted}:
        has, needs = (list(side[name].shape) if name in side else "absent" for side in (stored, wanted))
        if has != needs:
            return f"the weight {name} is {has} there, and {needs} here"
    return None
