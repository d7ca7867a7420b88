"""What a study is to run: its config, and the settings of each of its runs."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PrivateAttr, field_validator

from mdm.config import registry
from mdm.config.resolve import flatten, presets, read_yaml, resolve
from mdm.config.settings import CONFIG_FORMAT, TEST_SET_KEYS, Settings, Share
from mdm.data.fitting import fitted_to_data
from mdm.system import AnyDict, AnyMapping, UserError, file_name, quote, unknown

Overrides = AnyDict

# If arms differed in these, they would not be trained as long, or not be asked the same questions.
_SHARED_KEYS = ("trainer.max_steps", *TEST_SET_KEYS)
_MOST_SWEPT = 1000


class Study(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)  # an arm may be labelled 0.5

    format: int = CONFIG_FORMAT
    name: str
    tasks: Annotated[dict[str, Overrides | None], Field(min_length=1)]
    """By label. `config` is a preset or a file, by default the label itself; the other keys override it."""
    arms: Annotated[dict[str, Overrides | None], Field(min_length=1)]
    """By label; an arm's `config` goes on top of the task's. The others are compared with the first.

    With `sweep: {KEY: [VALUES]}`, an arm stands for one arm of each combination. With `init_from: {arm: NAME}`,
    it starts from the weights of that earlier arm's run of the same seed.
    """
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0, 1, 2]
    overrides: Overrides = {}
    """For every run. A task's own keys, and then an arm's, go on top."""
    learned: Share | None = None
    """The share of the natural problems that a run must solve to count in a verdict."""
    runs_per_gpu: Annotated[int, Field(gt=0, le=64)] = 1
    """Small models leave most of a GPU idle, so several runs can share one."""
    slurm: Overrides = {}
    """submitit's parameters for each job, such as `partition`, `time` and `gpus_per_node`."""
    _sweeps: dict[str, AnyDict] = PrivateAttr(default_factory=dict)

    @property
    def sweeps(self) -> dict[str, AnyDict]:
        """By the label of each arm that a sweep made: the `arm` that had the sweep, and the `values` by key."""
        return self._sweeps

    @field_validator("tasks", mode="before")
    @classmethod
    def _presets_by_name(cls, tasks: Any) -> Any:
        return dict.fromkeys(map(str, tasks)) if isinstance(tasks, list) else tasks


@dataclass(frozen=True)
class Job:
    task: str
    arm: str
    settings: Settings
    start: "Job | None" = None  # the one whose weights it starts from

    @property
    def wave(self) -> int:
        """How many runs must finish, one after the other, before this one can begin."""
        return 0 if self.start is None else self.start.wave + 1

    @property
    def name(self) -> str:
        """A relative path."""
        return f"{file_name(self.task)}/{file_name(self.arm)}/seed{self.settings.seed}"


def studies() -> dict[str, Path]:
    root = Path(str(resources.files("mdm.configs.studies")))
    return {f"studies/{path.stem}": path for path in sorted(root.glob("*.yaml"))}


def load_study(config: str | Path | AnyMapping, **changes: Any) -> Study:
    if isinstance(config, Mapping):
        path, given = Path("custom"), dict(config)
    else:
        path = studies().get(str(config)) or studies().get(f"studies/{config}") or Path(config)
        if not path.is_file():
            raise UserError(f"{unknown('study', str(config), studies())} There is no file of that name either.")
        given = read_yaml(path)
    study = registry.checked(Study, {"name": path.stem} | given | changes, "key of a study")

    def found(named: Any) -> dict[str, str]:
        beside = path.parent / str(named)  # a file is looked for beside the study's first
        return {"config": str(beside) if named not in presets() and beside.is_file() else str(named)}

    for label, task in study.tasks.items():
        study.tasks[label] = (task or {}) | found(str((task or {}).get("config", label)))
    for arm in filter(None, study.arms.values()):
        arm |= found(str(arm["config"])) if "config" in arm else {}
    study.arms = dict(pair for label, arm in study.arms.items() for pair in _swept(study, label, dict(arm or {})))
    return study


def _swept(study: Study, label: str, arm: Overrides) -> Iterator[tuple[str, Overrides]]:
    """The arms that one arm stands for, with their labels."""
    if "sweep" not in arm:
        yield label, arm
        return
    sweep = flatten(given) if isinstance(given := arm.pop("sweep"), Mapping) else {}
    if not sweep or not all(isinstance(values, list) and values for values in sweep.values()):
        raise UserError(
            f"Arm {quote(label)}: a sweep holds a list of values for each key, as in masking.alpha: [1, 5]."
        )
    if (count := math.prod(map(len, sweep.values()))) > _MOST_SWEPT:
        raise UserError(f"Arm {quote(label)}: the sweep has {count:,} combinations, and the limit is {_MOST_SWEPT:,}.")
    for combination in product(*sweep.values()):
        values = dict(zip(sweep, combination, strict=True))
        name = f"{label} " + ",".join(f"{key}={value}" for key, value in values.items())
        study.sweeps[name] = {"arm": label, "values": values}
        yield name, arm | values


def jobs_of(study: Study, flags: AnyMapping, out: Path = Path()) -> list[Job]:
    """The runs, seed by seed. `flags` override everything, and `out` is the study's folder."""
    jobs: list[Job] = []
    for seed, task in product(dict.fromkeys(study.seeds), study.tasks):
        arms: dict[str, Job] = {}
        for arm in study.arms:
            with naming(task, arm):
                arms[arm] = _job(study, task, arm, {**flags, "seed": seed}, arms, out)
        starts = [job.start for job in arms.values()]
        first, *others = (job for job in arms.values() if job not in starts)
        for job in others:
            _check_comparable(first, job)
        jobs += arms.values()
    return jobs


@contextmanager
def naming(task: str, arm: str) -> Iterator[None]:
    """Adds the task and the arm to the message of a mistake in their settings."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Task {quote(task)}, arm {quote(arm)}: {error}") from None


def _job(study: Study, task: str, arm: str, flags: Overrides, earlier: Mapping[str, Job], out: Path) -> Job:
    of_task = dict(study.tasks[task] or {})
    of_arm = flatten(study.arms[arm] or {})
    if any("seed" in layer for layer in (study.overrides, of_task, of_arm)):
        raise UserError("A study sets the seed of its runs. List them under `seeds`.")
    start = None
    if "init_from.arm" in of_arm:
        name = str(of_arm.pop("init_from.arm"))
        if name not in earlier:
            raise unknown("arm above this one, to start from:", name, earlier)
        start = earlier[name]
        of_arm["init_from"] = out / "runs" / start.name
    layers = [of_task.pop("config"), study.overrides, of_task, of_arm.pop("config", {}), of_arm]
    return Job(task, arm, fitted_to_data(resolve(layers, flags)), start)


def _check_comparable(first: Job, other: Job) -> None:
    ours, theirs = (flatten(job.settings.model_dump()) for job in (first, other))
    shared = _SHARED_KEYS if first.settings.data.test_file else (*_SHARED_KEYS, "data.train_file")
    for key in ours | theirs:
        if key.startswith(shared) and ours.get(key) != theirs.get(key):
            raise UserError(
                f"The arms {quote(first.arm)} and {quote(other.arm)} differ in {key}. Arms share their steps and "
                "their test set: set it under `overrides`, or make it a further task."
            )
