"""What each of a run's sets consists of: a source, a filter and counts. The keys of `data` translate into these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mdm.config.settings import DataSettings
from mdm.data.splits import SPLITS, Split
from mdm.problem.strata import Stratum, without_nesting
from mdm.problem.task import Task

Files = tuple[str, ...]  # that are read as one


@dataclass(frozen=True)
class Source:
    """Where the problems of a split come from, and which of them it may take."""

    split: Split
    files: Files = ()  # without any, they are generated
    shares: Sequence[Split] = SPLITS  # of the files, by the problems' hashes
    without: Sequence[Files] = ()  # the files whose problems are left out

    @property
    def name(self) -> str:
        names = ", ".join(Path(file).name for file in self.files) or "generated"
        return names if self.shares == SPLITS else f"held out from {names}"


@dataclass(frozen=True)
class SetDescription:
    source: Source
    counts: Mapping[Stratum | None, int] | None  # by stratum, with None for natural problems; or else the whole file
    kinds: Mapping[str, int] = field(default_factory=dict)  # further rows, by a kind of problem that the task knows


def source_of(split: Split, data: DataSettings, task: Task) -> Source:
    training = tuple(data.train_files)
    tested = [(data.test_file,)] if data.test_file else []
    if split == "test" and tested:
        return Source(split, tested[0])
    if not training:
        return Source(split, without=tested)
    if data.validation_size and not data.whole_file:
        # With a test file, nothing else needs the test share.
        shares: list[Split] = ["train", "test"] if split == "train" and tested else [split]
        return Source(split, training, shares, without=tested)
    if split == "train" or not task.can("generate"):
        return Source(split, training, without=tested)
    return Source(split, without=[training, *tested] if data.whole_file else tested)


def describe_validation(data: DataSettings, task: Task, strata: Sequence[Stratum]) -> SetDescription:
    hardest = strata[0] if task.fewer_is_harder else strata[-1]
    counts = {None: data.validation_size, hardest: min(data.validation_size, data.stratum_size) * hardest.is_ordered}
    return SetDescription(source_of("validation", data, task), counts)


def describe_probe(data: DataSettings, task: Task, strata: Sequence[Stratum]) -> SetDescription:
    chosen: Sequence[Stratum | None] = strata
    if data.probe_stratum == "natural":
        chosen = [None]
    elif data.probe_stratum != "each":  # percentiles that fall on one value leave fewer strata
        chosen = [strata[min(data.probe_stratum, len(strata) - 1)]]
    return SetDescription(source_of("validation", data, task), dict.fromkeys(chosen, data.probe_size))


def describe_test(data: DataSettings, task: Task, strata: Sequence[Stratum]) -> SetDescription:
    counts: dict[Stratum | None, int] | None = None
    if data.tier_sizes and data.stratum_size:
        tiers = zip(without_nesting(strata), data.tier_sizes, strict=False)
        counts = {stratum: min(size, data.stratum_size) for stratum, size in tiers}
    elif data.test_file is None:
        counts = {None: data.test_size} | dict.fromkeys(strata, data.stratum_size)
    kinds = {kind: min(most, data.stratum_size) for kind, most in data.kinds.items()}
    return SetDescription(source_of("test", data, task), counts, kinds)
