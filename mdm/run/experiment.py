"""The `Experiment`: the settings, the parts that are built from them, and where the weights came from.

Training, evaluation, export, the audit and a `Run` all take one, so they cannot disagree about what a run is.
`mdm.run.starting` makes one from configs, and `mdm.run.loading` from anything that is stored or in memory.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from mdm.config import registry
from mdm.config.building import build_part
from mdm.config.evaluating import TestSetChoice
from mdm.config.settings import DataSettings, Settings
from mdm.data.held_out import HeldOut, SeenProblems
from mdm.data.sets import ProblemSets, Tiers
from mdm.data.source import source_of
from mdm.data.splits import stream
from mdm.decoding.base import Decoder
from mdm.denoiser.base import Denoiser
from mdm.denoiser.products import use_fast_products
from mdm.evaluation.methods import Methods
from mdm.masking.base import Masking
from mdm.problem.layout import Layout
from mdm.system import MissingAbility, UserError, allows_changes, file_digest, say
from mdm.system.cluster import explaining_failures

from .checkpoint import FORMAT, MdmMetadata, TrainingProgress
from .folder import RunFolder
from .provenance import Provenance, new_provenance
from .schemas import TrainingSummary, Weights


@dataclass(eq=False, repr=False)
class Experiment:
    settings: Settings
    layout: Layout
    denoiser: Denoiser
    masking: Masking | None = None  # only training needs it
    decoders: Mapping[str, Decoder] | None = None  # objects, in place of those that the settings name
    record: Provenance = field(default_factory=new_provenance)
    step: int = 0
    weights: Weights = "raw"
    summary: TrainingSummary | None = None  # of the whole run, whichever of its checkpoints this is
    checkpoint: Path | None = None  # None for weights that are only in memory
    folder: RunFolder | None = None  # for a lone checkpoint, a folder of its name, where its results go
    choice: TestSetChoice = field(default_factory=TestSetChoice)
    recall_seen: Callable[[], SeenProblems] = SeenProblems  # called only if a score needs it
    may_change: bool = field(default_factory=allows_changes)

    @classmethod
    def of(cls, settings: Settings, *, task: Any = None, layout: Any = None, denoiser: Any = None) -> Self:
        """Builds the layout and the denoiser, with the seed's first weights, unless they are passed."""
        layout = layout or registry.build_layout(settings.layout, task or build_part("task", settings.task))
        if not settings.evaluation.settle:
            layout.specification = replace(layout.specification, fillers=())
        if denoiser is None:
            with torch.random.fork_rng(devices=[]), explaining_failures("--denoiser.width or --denoiser.layers"):
                torch.default_generator.manual_seed(int(stream(settings.seed, "weights").integers(2**32)))
                denoiser = build_part("denoiser", settings.denoiser, layout.specification)
        use_fast_products(denoiser)
        return cls(settings, layout, denoiser)

    def train_under(self, masking: Masking) -> None:
        """Takes the masking, if it fits the task and the denoiser."""
        name, task = type(masking).__name__, self.layout.task
        if masking.needs_causal and not self.denoiser.is_causal:
            raise UserError(
                f"The masking {name} shows the tokens that it scores, which {type(self.denoiser).__name__} "
                "would copy. Use --denoiser causal, as --config autoregressive does."
            )
        if masking.solver_supervised and not task.can("order"):
            raise MissingAbility(
                f"The masking {name} follows the oracle's order, and the task {type(task).__name__} "
                "has none. Give it `order`, or choose another masking."
            )
        masking.fit_to(task)
        self.masking = masking
        self.denoiser.expects_candidates = self.record["shows_candidates"] = masking.shows_candidates

    def check_trainer(self, processes: int, accumulation: int, precision: str, is_sharded: bool) -> None:
        """Refuses a way of training that the parts cannot serve."""
        assert self.masking is not None
        if is_sharded and self.masking.uses_verifier:
            raise UserError("Under fsdp all processes must make the same passes, which sampling does not. Use ddp.")
        obstacles = {
            "runs on one device": processes > 1,
            "cannot accumulate gradients, or scale them for 16-mixed": accumulation > 1 or precision == "16-mixed",
            "cannot capture this model, which reads from the device in a pass": self.denoiser.reads_device,
            "cannot capture this masking, which asks the verifier": self.masking.uses_verifier,
        }
        if self.settings.trainer.replay and any(obstacles.values()):
            raise UserError(f"--trainer.replay {next(filter(obstacles.get, obstacles))}. Turn it off.")

    def take_weights(self, state: Mapping[str, Tensor], vocabulary: list[str], source: object) -> None:
        """Loads stored weights into the denoiser, or says why they do not fit."""
        check_fit(state, self.denoiser.state_dict(), source)
        if vocabulary != list(self.layout.token_ids):
            raise UserError(f"{source} does not fit this task and layout: it has another vocabulary.")
        self.denoiser.load_state_dict(state)

    def metadata(self, training: TrainingProgress | None = None) -> MdmMetadata:
        """What a checkpoint holds under its key `mdm`."""
        return MdmMetadata(
            format=FORMAT,
            settings=self.settings.model_dump(mode="json"),
            vocabulary=list(map(str, self.layout.token_ids)),
            record=self.record,
            training=training,
            seen=self.seen.state_dict(),
        )

    @cached_property
    def seen(self) -> SeenProblems:
        """The problems that trained these weights or chose them. No held-out score covers those."""
        return self.recall_seen()

    @property
    def run_folder(self) -> RunFolder:
        if self.folder is None:
            raise UserError("This needs a stored run, and not a module in memory. Save a checkpoint, and open that.")
        return self.folder

    @property
    def data_files(self) -> list[Path]:
        return [Path(file) for file in (*self.settings.data.train_files, self.settings.data.test_file) if file]

    @property
    def usual_decoder(self) -> str:
        """`confidence`, unless the run was neither validated nor tested with it."""
        evaluation = self.settings.evaluation
        names = [label.partition(":")[0] for label in (*evaluation.decoders, *evaluation.validation_decoders)]
        return "confidence" if "confidence" in names or names[0] == "oracle" else evaluation.decoders[0]

    @property
    def methods(self) -> Methods:
        options = vars(self.masking) if self.masking else self.settings.masking.options
        return Methods(self.layout.task, self.denoiser, options, self.settings.evaluation)

    def problem_sets(self, data: DataSettings, tiers: Tiers | None = None) -> ProblemSets:
        cached_by = self.settings.task.options if self.checkpoint else None  # a task in memory may differ from them
        return ProblemSets(self.layout, data, self.settings.seed, cached_by, tiers)

    def test_set(self) -> HeldOut:
        """The run's own copy, unless another set was chosen or its test file has changed since."""
        data, folder = self.settings.data, self.folder
        if folder and self.choice == TestSetChoice() and folder.test_set.exists():
            copy, file = HeldOut.load(folder.test_set), Path(data.test_file or "")
            # An export knows only the file's name, which here may be another file's.
            can_tell = copy.file_digest and file.is_file() and self.checkpoint != folder.export
            if not can_tell or file_digest(file) == copy.file_digest:
                return copy
            say(f"{file} has changed since the run read it, and is read again.")
        for source in source_of("test", data, self.layout.task).files:
            if self.choice.file is None and not Path(source).exists():
                raise UserError(f"The test problems came from {source}, which is not there. Pass some as --data.")
        tiers = None if self.choice.has_own_percentiles else self.record["tiers"]
        return self.problem_sets(data, Tiers(**tiers) if tiers else None).test

    @property
    def is_cut_short(self) -> bool:
        return self.summary is not None and self.summary["steps"] < self.settings.trainer.max_steps

    def notes_on(self, marked: HeldOut) -> list[str]:
        """What a reader must know about a set's scores."""
        notes = [*marked.notes, *filter(None, [marked.seen_note])]
        if not self.seen.is_complete:
            notes.append("The record of some training problems is lost, so the model may have seen some of these.")
        if self.summary and self.is_cut_short:
            notes.append(
                f"Training was cut short at step {self.summary['steps']:,} of {self.settings.trainer.max_steps:,}."
            )
        return notes + [f"The run was allowed to change: {change}." for change in self.record["changes"]]


def check_fit(stored: Mapping[str, Tensor], own: Mapping[str, Tensor], source: object) -> None:
    for name in {**stored, **own}:
        has, needs = (list(side[name].shape) if name in side else "absent" for side in (stored, own))
        if has != needs and not name.endswith("frozen_fingerprint"):
            raise UserError(
                f"{source} does not fit this task and denoiser: the weight {name} is {has} there, and {needs} here. "
                "To test on larger problems, train with --layout relative."
            )
