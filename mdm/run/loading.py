"""A run or a lone checkpoint, opened without Lightning: its settings, task and trained denoiser."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mdm.config.building import build_denoiser, build_layout
from mdm.config.evaluating import TestSetChoice
from mdm.config.identity import changed_settings
from mdm.config.resolve import validate
from mdm.config.settings import DataSettings, Settings
from mdm.data.descriptions import source_of
from mdm.data.held_out import HeldOut, digest
from mdm.data.seen import SeenProblems
from mdm.data.sets import ProblemSets, Tiers
from mdm.decoding.base import Decoder
from mdm.denoiser.base import Denoiser
from mdm.evaluation.methods import Methods
from mdm.problem.layout import Layout
from mdm.run.checkpoint import Checkpoint, RunMetadata, TrainingProgress, load_checkpoint, weights_of
from mdm.run.contents import check_vocabularies
from mdm.run.export import EXPORT_FILE
from mdm.run.folder import RunFolder
from mdm.run.schemas import Weights
from mdm.system.console import say
from mdm.system.errors import UserError
from mdm.system.storage import file_digest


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
        if path.name == EXPORT_FILE and RunFolder(path.parent).config.is_file():
            return cls.at(path.parent)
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


@dataclass(eq=False, repr=False)
class TrainedModel:
    """A denoiser with its trained weights, ready to decode, and all that is known of its training."""

    settings: Settings
    layout: Layout
    denoiser: Denoiser
    weights: Weights
    step: int
    record: RunMetadata
    seen: SeenProblems
    progress: TrainingProgress | None
    masking_options: Mapping[str, Any] | None = None  # of a masking that the settings cannot name
    decoders: Mapping[str, Decoder] | None = None  # objects, in place of those that the settings name

    def with_settings(self, settings: Settings) -> "TrainedModel":
        """For an evaluation's overrides."""
        if changes := changed_settings(self.settings, settings, within=("task.",)):
            raise UserError(f"A module in memory keeps its task ({changes}). Save a checkpoint, and evaluate that.")
        return replace(self, settings=settings)

    @property
    def name(self) -> str:
        """Of its checkpoint."""
        return "memory"

    @property
    def steps_trained(self) -> int:
        """Those that `progress` covers."""
        return self.step

    @property
    def data_files(self) -> list[Path]:
        return [Path(file) for file in (self.settings.data.train_file, self.settings.data.test_file) if file]

    @property
    def usual_decoder(self) -> str:
        """`confidence`, unless the run was neither validated nor tested with it."""
        evaluation = self.settings.evaluation
        names = [label.partition(":")[0] for label in (*evaluation.decoders, *evaluation.validation_decoders)]
        return "confidence" if "confidence" in names or names[0] == "oracle" else evaluation.decoders[0]

    @property
    def methods(self) -> Methods:
        masking = self.masking_options or self.settings.masking.options
        return Methods(self.layout.task, self.denoiser, masking, self.settings.evaluation)

    def problem_sets(self, data: DataSettings, tiers: Tiers | None = None) -> ProblemSets:
        return ProblemSets(self.layout, data, self.settings.seed, None, tiers)  # its task may be known to no cache

    def test_set(self, choice: TestSetChoice) -> HeldOut:
        data, tiers = self.settings.data, None if choice.has_own_percentiles else self.record["tiers"]
        file = source_of("test", data, self.layout.task).file
        if file and choice.file is None and not Path(file).exists():
            raise UserError(f"The test problems came from {file}, which is not there. Pass some as --data.")
        return self.problem_sets(data, Tiers(**tiers) if tiers else None).test

    def notes_on(self, marked: HeldOut) -> list[str]:
        """What a reader must know about a set's scores."""
        lost = "The record of some training problems is lost, so these may include problems that the model has seen."
        return [*marked.notes, *filter(None, [marked.seen_note, None if self.seen.is_complete else lost])]


class LoadedCheckpoint(TrainedModel):
    """A trained model that is stored: in a run, an export or a lone checkpoint."""

    def __init__(self, run: StoredRun, weights: Weights | None = None, settings: Settings | None = None) -> None:
        """`settings` are those of an evaluation; by default the run's own."""
        self.run, self.folder, self.checkpoint = run, run.folder, run.checkpoint
        self.settings = settings or run.settings
        self.layout = build_layout(self.settings)
        stored = load_checkpoint(self.checkpoint)
        self.step, self.record = stored["global_step"], stored["mdm"]["record"]
        check_vocabularies(self.record["contents"], self.settings)
        self._seen = stored["mdm"]["seen"]
        self.weights = weights or ("ema" if weights_of(stored, "ema") else "raw")
        if self.weights not in ("ema", "raw") or not (state := weights_of(stored, self.weights)):
            raise UserError(
                f"{self.checkpoint} has no {self.weights} weights. Leave --weights out, or pass --weights raw."
            )
        with torch.random.fork_rng(devices=[]):  # opening a run should not disturb the caller's seed
            self.denoiser = build_denoiser(self.settings, self.layout).eval()
        misfit = difference_in_shape(state, self.denoiser.state_dict())
        if misfit or stored["mdm"]["vocabulary"] != list(self.layout.token_ids):
            changes = changed_settings(run.settings, self.settings, within=("task.",))
            remedy = f" ({changes}). To test on larger problems, train with --layout relative" if changes else ""
            raise UserError(
                f"{self.checkpoint} does not fit the task and the denoiser that the settings describe: "
                f"{misfit or 'it has another vocabulary'}{remedy}."
            )
        self.denoiser.load_state_dict(state)

    @property
    def name(self) -> str:
        return self.checkpoint.name

    @cached_property
    def seen(self) -> SeenProblems:  # type: ignore[override]
        return seen_by(self.run, self._seen)

    @cached_property
    def progress(self) -> TrainingProgress | None:  # type: ignore[override]
        return self._latest[1]

    @property
    def steps_trained(self) -> int:
        return self._latest[0]

    @cached_property
    def _latest(self) -> tuple[int, TrainingProgress | None]:
        """The step and the progress of the whole run, whichever of its checkpoints this is."""
        last = self.folder.checkpoint("last")
        try:
            stored = load_checkpoint(last if last.exists() else self.checkpoint)
        except UserError:  # a damaged last.ckpt does not keep the others from being scored
            return self.step, None
        return stored["global_step"], stored["mdm"]["training"]

    def problem_sets(self, data: DataSettings, tiers: Tiers | None = None) -> ProblemSets:
        return ProblemSets.of(self.settings.model_copy(update={"data": data}), self.layout, tiers)

    def test_set(self, choice: TestSetChoice) -> HeldOut:
        """The run's own copy, unless its test file has changed since."""
        if choice != TestSetChoice() or not self.folder.test_set.exists():
            return super().test_set(choice)
        copy, file = HeldOut.load(self.folder.test_set), Path(self.settings.data.test_file or "")
        # An export knows only the file's name, which here may be another file's.
        can_tell = copy.file_digest and file.is_file() and self.checkpoint != self.folder.export
        if can_tell and file_digest(file) != copy.file_digest:
            say(f"{file} has changed since the run read it, and is read again.")
            return super().test_set(choice)
        return copy


def seen_by(run: StoredRun, stored: Mapping[str, Any] | None = None, heirs: Sequence[Path] = ()) -> SeenProblems:
    """What the weights of a checkpoint were trained on. `stored` is its key `seen`, if that has been read."""
    if stored is None:
        stored = load_checkpoint(run.checkpoint)["mdm"]["seen"]
    if "keys" in stored:
        return SeenProblems.from_state_dict(stored)
    keys, lost = run.folder.training_keys(), SeenProblems(is_complete=False)  # exports and earlier releases have a file
    if keys is not None and stored:
        return SeenProblems(keys, stored["is_complete"])
    # Those releases did not record what the runs before had seen.
    own = _training_problems_again(run) if keys is None else SeenProblems(keys)
    if run.settings.init_from is None:
        return own
    try:
        earlier = StoredRun.at(run.settings.init_from)
        return own | (lost if earlier.checkpoint in heirs else seen_by(earlier, heirs=[*heirs, earlier.checkpoint]))
    except UserError:
        return own | lost


def seen_by_checkpoint(checkpoint: Checkpoint, path: Path) -> SeenProblems:
    stored = checkpoint["mdm"]["seen"]
    if "keys" in stored:
        return SeenProblems.from_state_dict(stored)
    try:
        return seen_by(StoredRun.at(path), stored)
    except UserError:  # it has lost its run
        return SeenProblems(is_complete=False)


def _training_problems_again(run: StoredRun) -> SeenProblems:
    with suppress(UserError):  # its file may be gone
        sets = ProblemSets.of(run.settings, build_layout(run.settings))
        if digest(sets.training) == load_checkpoint(run.checkpoint)["mdm"]["record"]["digest"]:
            return sets.seen_in_training
    return SeenProblems(is_complete=False)


def difference_in_shape(stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str | None:
    """The first weight that one side lacks, or has in another shape."""
    for name in {**stored, **wanted}:
        has, needs = (list(side[name].shape) if name in side else "absent" for side in (stored, wanted))
        if has != needs:
            return f"the weight {name} is {has} there, and {needs} here"
    return None
