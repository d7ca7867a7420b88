"""Every config key, with its type, range and meaning. `mdm train --help` is printed from here.

The options of a task, layout, denoiser, masking or decoder are not listed: they are the arguments
of its constructor, and `mdm.config.registry` checks them.
"""

from enum import Flag, auto
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from mdm.system import AnyDict

from .numbers import WithLimits

CONFIG_FORMAT = 3


class Mark(Flag):
    """What a setting bears on. One without a mark decides what is trained, and stays as it is for the whole run."""

    INCIDENTAL = auto()  # runs that differ only in these are the same experiment
    IN_EVALUATION = auto()  # an evaluation may override it
    NEW_TEST_SET = auto()  # overriding it makes another test set
    NEW_RESULTS = auto()  # it decides what an evaluation measures and writes


TEST_SET = Mark.IN_EVALUATION | Mark.NEW_TEST_SET
MEASURES = Mark.IN_EVALUATION | Mark.INCIDENTAL | Mark.NEW_RESULTS
HARDWARE = Mark.IN_EVALUATION | Mark.INCIDENTAL
INCIDENTAL, IN_EVALUATION = Mark.INCIDENTAL, Mark.IN_EVALUATION


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def _rising(values: list[float]) -> list[float]:
    if not values or any(low >= high for low, high in pairwise(values)):
        raise ValueError("Input should be a list of rising numbers")
    return values


Share = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
BatchSize = Annotated[int, Field(gt=0, le=2**20)]
SetSize = Annotated[int, Field(ge=0, le=10**7)]
Rising = AfterValidator(_rising)
_PRECISION_ALIASES = {"32": "32-true", "fp32": "32-true", "bf16": "bf16-mixed"}
_PrecisionAliases = BeforeValidator(lambda value: _PRECISION_ALIASES.get(str(value), value))


class Section(WithLimits):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Component(BaseModel):
    """A short name, beside the options of the class that it stands for."""

    model_config = ConfigDict(extra="allow")

    name: str

    @property
    def options(self) -> AnyDict:
        return dict(self.model_extra or {})


class DataSettings(Section):
    batch_size: BatchSize = 32
    """Problems in an optimiser step, over all devices and accumulated parts."""
    train_size: Annotated[int, Field(gt=0, le=10**8)] = 20_000
    """Training problems to generate."""
    validation_size: SetSize = 100
    """Natural validation problems, and as many of the hardest stratum up to stratum_size; 0 trains on every row."""
    test_size: Annotated[SetSize, Field(gt=0), TEST_SET] = 500
    """Natural test problems."""
    stratum_size: Annotated[SetSize, TEST_SET] = 100
    """Test problems of each stratum."""
    test_seed: Annotated[NonNegativeInt, TEST_SET] = 0
    """Seeds the validation and test problems, and the random decoder."""
    train_file: str | list[str] | None = None
    """Train on this file instead of generated problems. Several files are joined."""
    test_file: Annotated[str | None, TEST_SET] = None
    """Test on this file; its problems are kept out of training."""
    encoding: Annotated[str | None, IN_EVALUATION] = None
    """Of the files, such as windows-1252; by default the form of Unicode that their first bytes show."""
    skip_invalid: Annotated[bool, IN_EVALUATION] = False
    """Count the problems of a file that cannot be used, and go on."""
    symmetries: bool = False
    """Apply a random symmetry of the task to each training problem."""
    strata: Annotated[Annotated[list[float], Rising] | None, TEST_SET] = None
    """Lower edges of the strata, instead of the task's."""
    percentiles: Annotated[Annotated[list[Annotated[float, Field(gt=0, lt=100)]], Rising] | None, TEST_SET] = None
    """Strata from training problems: difficulty 0, then the rest cut at these percentiles."""
    by_rating: Annotated[bool, TEST_SET] = False
    """Take the difficulty of a file's problems from its rating column."""
    keep: list[Share] | None = None
    """For each stratum, the share of its training problems to keep."""
    extra: list[SetSize] | None = None
    """For each stratum, how many further training problems to construct for it."""
    tier_sizes: Annotated[list[SetSize] | None, TEST_SET] = None
    """For each stratum its test problems, up to stratum_size, and no natural ones. Of a test file, the first."""
    kinds: Annotated[dict[str, SetSize], TEST_SET] = {}
    """By a kind of problem that the task knows, such as Sudoku's search: a further row of so many test problems."""
    percentile_side: Annotated[Literal["harder", "easier"], TEST_SET] = "harder"
    """The stratum that takes the difficulty on which one of the percentiles falls."""
    probe_size: SetSize = 0
    """Validation problems that serve val/loss alone, and are not decoded; 0 takes the natural ones that are."""
    probe_stratum: Literal["natural", "each"] | NonNegativeInt = "natural"
    """Where those come from: natural problems, so many from each stratum, or the stratum of this index."""
    whole_file: bool = False
    """Train on every row of train_file, and generate the validation and test problems."""
    disjoint: Annotated[bool, TEST_SET] = True
    """If false, generated validation and test problems may repeat, and may occur in training."""

    @property
    def train_files(self) -> list[str]:
        return [self.train_file] if isinstance(self.train_file, str) else self.train_file or []

    @field_validator("train_file", "test_file")
    @classmethod
    def _from_any_folder(cls, files: Any) -> Any:
        return list(map(_absolute, files)) if isinstance(files, list) else files and _absolute(files)

    @model_validator(mode="after")
    def _one_kind_of_strata(self) -> Self:
        if self.strata and self.percentiles:
            raise ValueError("strata and percentiles both set the strata; make one of them null")
        return self


class OptimizerSettings(Section):
    name: Literal["adamw", "muon"] = "muon"
    """muon updates the hidden matrices with Muon, and the rest with AdamW."""
    lr: PositiveFloat = 0.003
    """AdamW's peak learning rate."""
    muon_lr: PositiveFloat = 0.01
    """Muon's peak learning rate."""
    final_lr: NonNegativeFloat = 0.0
    """Where lr ends; muon_lr falls in proportion."""
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    """linear holds the peak and falls over the second half; cosine falls from the warm-up on."""
    warmup_steps: NonNegativeInt = 100
    """Steps of linear warm-up."""
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.99)
    """AdamW's two decay rates."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled decay of matrices and embeddings."""
    decay_all: bool = False
    """Decay biases and the gains of norms too."""
    ema_decay: BelowOne = 0.0
    """Decay of the average of the weights that is validated and evaluated; 0 keeps none."""


class TrainerSettings(Section):
    max_steps: PositiveInt = 1500
    """Optimiser steps. Overriding it rescales warm-up, the EMA horizon and the intervals."""
    extended_from: Annotated[list[PositiveInt], Field(max_length=1000)] = []
    """The lengths that the run had before each --extend. Training goes through the schedule of each in turn."""
    accelerator: Annotated[Literal["auto", "cpu", "cuda", "gpu", "mps"], HARDWARE] = "auto"
    """auto takes CUDA, then Apple's MPS, then the CPU."""
    devices: Annotated[Annotated[int, Field(gt=0, le=256)] | Literal["auto"], HARDWARE] = 1
    """Processes on each node, one a GPU; auto takes every GPU."""
    num_nodes: Annotated[PositiveInt, HARDWARE] = 1
    """Nodes, under torchrun or SLURM."""
    precision: Annotated[Literal["auto", "32-true", "tf32", "bf16-mixed"], _PrecisionAliases, INCIDENTAL] = "auto"
    """Of training; auto is bf16 where the hardware has it, and tf32 is for NVIDIA GPUs. Decoding is not affected."""
    strategy: Annotated[Literal["ddp", "fsdp"], INCIDENTAL] = "ddp"
    """On several devices, each has all the weights (ddp), or a part of them and of the optimiser's state (fsdp)."""
    deterministic: Annotated[bool, INCIDENTAL] = False
    """Use only kernels that give the same bits every time, as a CPU's do. On a GPU that is slower."""
    compile: Annotated[bool, INCIDENTAL] = False
    """Train through torch.compile."""
    replay: Annotated[bool, INCIDENTAL] = False
    """Capture the whole step as a CUDA graph, and replay it for each batch. For one device."""
    accumulate_grad_batches: Annotated[PositiveInt, INCIDENTAL] = 1
    """Compute each batch in this many parts, to save memory."""
    gradient_clip_val: NonNegativeFloat = 1.0
    """The largest gradient norm; 0 does not clip."""
    fillers: Literal["pooled", "each"] = "pooled"
    """In the loss, the fillers after an answer's end weigh as one token together, or each as one."""
    val_check_interval: PositiveInt = 500
    """Steps between validations."""
    early_validations: PositiveInt = 1
    """Above 1, validate before the first step, and this many times as often in the first tenth of training."""
    save_interval: Annotated[PositiveInt, INCIDENTAL] = 500
    """Steps between saves of last.ckpt; each validation saves it too."""
    snapshot_interval: Annotated[PositiveInt | None, INCIDENTAL] = None
    """Steps between checkpoints that are kept, as step-N.ckpt."""
    log_every_n_steps: Annotated[PositiveInt, INCIDENTAL] = 50
    """Steps between rows of metrics.csv."""
    select_by: Literal["solved", "loss", "step"] = "solved"
    """What best.ckpt is best at: solved or loss, on natural validation problems; step takes the latest."""
    enable_progress_bar: Annotated[bool, INCIDENTAL] = True
    """Show the progress of training."""


class Published(Section):
    masking: str
    decoder: str
    stratum: str
    value: Share


class EvaluationSettings(Section):
    decoders: Annotated[list[str], Field(min_length=1), MEASURES] = ["confidence", "oracle", "random"]
    """Each is NAME or NAME:OPTION=VALUE,..."""
    validation_decoders: Annotated[list[str], Field(min_length=1)] = ["confidence", "oracle"]
    """The decoders of validation during training; the first one chooses best.ckpt."""
    decoder_options: Annotated[dict[str, AnyDict], IN_EVALUATION | Mark.NEW_RESULTS] = {}
    """Options for a decoder whenever it is used, by its name."""
    batch_size: Annotated[BatchSize, HARDWARE] = 64
    """Problems that a device decodes at once."""
    settle: Annotated[bool, MEASURES] = True
    """Once a decoder has written an answer's end, fill in all that follows it without further passes."""
    selective_reveal: Annotated[bool, MEASURES] = False
    """Also show a random half of each reference answer, and score the rest from one pass."""
    reveal_fillers: Annotated[bool, MEASURES] = False
    """Draw that half from the end token and the fillers too. They give the length away."""
    samples: Annotated[int, Field(ge=0, le=4096), MEASURES] = 0
    """Also sample this many answers to each problem, for pass@k and the majority vote."""
    elbo: Annotated[bool, MEASURES] = False
    """Also estimate the negative ELBO of a token."""
    snapshots: Annotated[NonNegativeInt, MEASURES] = 0
    """Also score this many snapshots before the weights. Comparisons take the mean, since scores swing in training."""
    diagnose: Annotated[bool, MEASURES] = True
    """Explain the failures. That takes the oracle decoder, which then runs even if it is not listed."""
    report: Annotated[bool, MEASURES] = True
    """Write report.html. `mdm report` can do so later."""
    paper_measure: Annotated[Literal["solved", "exact_match", "slot_match", "token_accuracy"] | None, MEASURES] = None
    """What the paper that the preset follows reports. The report shows it beside the share solved."""
    published: Annotated[list[Published], MEASURES] = []
    """That paper's figures, each with its masking, decoder, stratum and value."""
    differences: Annotated[list[str], MEASURES] = []
    """How this set-up differs from that paper's, a sentence each. The report lists them."""


class WandbSettings(Section):
    enabled: bool = False
    """Log to Weights & Biases as well; --wandb is short for this."""
    project: str = "mdm-reasoning"
    """The W&B project."""
    entity: str | None = None
    """The W&B team or user."""


class Settings(Section):
    format: Annotated[int, INCIDENTAL] = CONFIG_FORMAT
    preset: Annotated[str, INCIDENTAL] = "custom"
    """The name that results carry."""
    preset_steps: Annotated[PositiveInt | None, INCIDENTAL] = None
    """The preset's own max_steps; a run with fewer is marked as shortened."""
    seed: NonNegativeInt = 0
    """Seeds the weights, the training problems and the masks."""
    init_from: Annotated[str, AfterValidator(_absolute)] | None = None
    """The run, checkpoint or export whose weights training starts from."""
    task: Annotated[Component, TEST_SET]
    layout: str = "sequence"
    denoiser: Component = Component(name="transformer")
    masking: Component = Component(name="uniform")
    masking_options: Annotated[dict[str, AnyDict], INCIDENTAL] = {}
    """Options for a masking if it is the one chosen, by its name."""
    data: DataSettings = DataSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    trainer: TrainerSettings = TrainerSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    wandb: Annotated[WandbSettings, INCIDENTAL] = WandbSettings()

    @property
    def shortened(self) -> bool:
        return self.trainer.max_steps < (self.preset_steps or 0)


@cache
def keys_marked(mark: Mark) -> tuple[str, ...]:
    """The beginnings of the dotted keys that have this mark, for `str.startswith`."""
    keys = []
    for name, field in Settings.model_fields.items():
        section = type(field.default).model_fields if isinstance(field.default, Section) else {}
        own_key = f"{name}." if field.annotation is Component else name
        for key, each in {own_key: field, **{f"{name}.{key}": each for key, each in section.items()}}.items():
            if any(isinstance(note, Mark) and mark in note for note in each.metadata):
                keys.append(key)
    return tuple(keys)


TEST_SET_KEYS, EVALUATION_KEYS = keys_marked(Mark.NEW_TEST_SET), keys_marked(Mark.IN_EVALUATION)
