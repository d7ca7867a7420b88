"""Where the problems of each split come from. The keys of `data` translate into this."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mdm.config.settings import DataSettings
from mdm.problem.task import Task

from .splits import SPLITS, Split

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
