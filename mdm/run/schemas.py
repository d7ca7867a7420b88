"""What results.json and study.json hold."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, NotRequired, TypeVar

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from mdm.evaluation.schemas import DiagnosisRow, Elbo, PassesRow, ResultRow, Role
from mdm.system import AnyDict, UserError

RESULTS_FORMAT = STUDY_FORMAT = 1

Schema = TypeVar("Schema")
Weights = Literal["ema", "raw"]
Curves = dict[str, list[list[float]]]  # by column of metrics.csv: [step, value] pairs


class SkippedProblem(TypedDict):
    line: int
    cause: str


class TrainingProblems(TypedDict):
    source: str
    size: int
    skipped: int


class TestProblems(TypedDict):
    source: str
    hash: str
    size: int
    seen_in_training: int | None
    skipped: int
    skipped_problems: list[SkippedProblem]


class TrainingSummary(TypedDict):
    steps: int
    passes: int
    seconds: float
    coverage: dict[str, float]


class Descriptions(TypedDict):
    """What the parts of a run say of themselves, so that a report needs none of their code."""

    masking: str | None
    decoders: dict[str, str | None]  # by label
    error_facts: dict[str, str]


class Results(TypedDict):
    """The contents of results.json."""

    format: int
    task: str
    preset: str
    masking: str
    solver_supervised: bool
    verifier_used: bool  # in training
    changes: list[str]  # those that --allow-changes accepted
    optimizer: str  # the one that ran
    seed: int
    step: int
    shortened: bool
    cut_short: bool  # training stopped before its last step
    checkpoint: str
    weights: Weights
    device: str
    processes: int
    versions: dict[str, str]
    plugins: dict[str, str]  # by "KIND NAME", a hash of the source of each class of the user's
    contents: dict[str, str]  # the hashes of the files and the plug-ins that it was trained with
    training_set: TrainingProblems
    training: TrainingSummary | None
    test_set: TestProblems
    fewer_is_harder: bool
    description: str | None
    descriptions: Descriptions
    notes: list[str]
    caveat: str | None
    decoders: dict[str, AnyDict]  # by label, each one's options
    roles: dict[str, Role]
    rows: list[ResultRow]  # like all that follows `seen`, of the problems that the model was not trained on
    seen: list[ResultRow]  # of the others
    by_passes: list[PassesRow]
    diagnosis: list[DiagnosisRow]
    elbo: NotRequired[Elbo]
    snapshots: NotRequired[dict[int, list[ResultRow]]]  # by step, these weights too: see `evaluation.snapshots`
    pooled: list[DiagnosisRow]  # a row a decoder, over the distinct problems of all strata
    seconds: dict[str, float]
    config: AnyDict


class StudyRun(TypedDict):
    task: str
    arm: str
    run: str  # its folder, within the study's
    results: Results
    curves: Curves
    starts_from: NotRequired[str]  # the arm whose run of the same seed it went on from
    sweep: NotRequired[AnyDict]  # if a sweep made its arm: that arm's label as "arm", and the "values" by key


class FailedRun(TypedDict):
    task: str
    arm: str
    seed: int
    cause: str


class StudySummary(TypedDict):
    """The contents of study.json."""

    format: int
    name: str
    learned: NotRequired[float | None]  # see `Study.learned`
    failed: list[FailedRun]
    runs: list[StudyRun]


def checked(schema: type[Schema], stored: Any, path: Path, upgrade: Callable[[Any], Any] = dict) -> Schema:
    """What was read from `path`, once it is upgraded and known to fit the schema."""
    with suppress(KeyError, TypeError, AttributeError):  # it is damaged, and the schema will tell where
        stored = upgrade(stored)
    try:
        _adapter(schema).validate_python(stored)  # type: ignore[arg-type]
    except ValidationError as error:
        finding = error.errors()[0]
        where = ".".join(map(str, finding["loc"]))
        raise UserError(
            f"{path} is damaged at {where}: {finding['msg'].lower()}. Run the command that wrote it again."
        ) from None
    return stored


_adapter = cache(TypeAdapter)
