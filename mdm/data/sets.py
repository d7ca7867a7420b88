"""A run's training, validation and test problems, from the generator or from the user's files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from mdm.config.settings import DataSettings, Settings
from mdm.data.cache import Source
from mdm.data.held_out import HeldOut
from mdm.data.reader import ProblemFile, read_problems
from mdm.data.splits import Split, key_of, keys_of, split_of, stream
from mdm.problem.layout import Layout
from mdm.problem.strata import NATURAL, Stratum, strata_from
from mdm.problem.task import Problem
from mdm.system.console import say, warn
from mdm.system.errors import UserError

_TIER_SAMPLE = 20_000


@dataclass(frozen=True)
class Tiers:
    """Edges that were cut from a training set, and whether they are in a file's ratings."""

    edges: list[float]
    rated: bool


class ProblemSets:
    """Each set is made when it is first asked for, so an evaluation never pays for the training set."""

    def __init__(
        self,
        layout: Layout,
        data: DataSettings,
        seed: int,
        task_options: Mapping[str, Any] | None,
        tiers: Tiers | None = None,
    ) -> None:
        self.layout, self.task, self.data, self.seed = layout, layout.task, data, seed
        self.source = Source(self.task, task_options)
        self._stored_tiers = tiers

    @classmethod
    def of(cls, settings: Settings, layout: Layout, tiers: Tiers | None = None) -> ProblemSets:
        return cls(layout, settings.data, settings.seed, settings.task.options, tiers)

    @cached_property
    def training(self) -> list[Problem]:
        problems = self._training_pool
        if self.data.keep is not None:
            problems = self._thinned(problems, self.data.keep)
        for stratum, count in zip(self.strata, self.data.extra, strict=False) if self.data.extra else ():
            if count:
                problems = problems + self._without_test_file(self.source.problems("train", self.seed, count, stratum))
        if not problems:
            raise UserError("No training problems are left after the split and --data.keep. Supply more.")
        return problems

    @cached_property
    def validation(self) -> HeldOut:
        """Natural problems, and those of the hardest stratum."""
        hardest = self.strata[0 if self.task.fewer_is_harder else -1]
        size = self.data.validation_size
        if size == 0:
            return HeldOut("none")
        return self._held_out("validation", size, [hardest], min(size, self.data.stratum_size))

    @cached_property
    def test(self) -> HeldOut:
        if self.data.test_file is None:
            return self._held_out("test", self.data.test_size, self.strata, self.data.stratum_size)
        return HeldOut.of_file(self._test_file, Path(self.data.test_file), self._strata_for(self._test_file))

    @cached_property
    def strata(self) -> list[Stratum]:
        return self._strata_for(self._train_file)

    @cached_property
    def tiers(self) -> Tiers | None:
        if self.data.percentiles is None or self._stored_tiers:
            return self._stored_tiers
        if self._train_file:
            return Tiers(self._cut(self._training_pool), self._train_file.rated)
        # Not this run's own training set: the runs of a study must agree on the strata, whatever their seeds.
        sample = self.source.problems("train", self.data.test_seed, min(self.data.train_size, _TIER_SAMPLE))
        return Tiers(self._cut(sample), rated=False)

    @property
    def skipped_in_training(self) -> int:
        return len(self._train_file.skipped) if self._train_file else 0

    def _strata_for(self, file: ProblemFile | None) -> list[Stratum]:
        rated = bool(file and file.rated)
        edges = self.data.strata
        if edges is None and self.data.percentiles is not None and self.tiers:
            # A file's ratings and the task's difficulty are different scales.
            edges = self.tiers.edges if file is None or rated == self.tiers.rated else self._cut(file.problems)
        whole = file is None or not rated or all(isinstance(problem.difficulty, int) for problem in file.problems)
        if edges is None and whole:
            return self.task.strata()
        edges = edges or list(self.task.edges)
        return strata_from(edges, whole_numbers=whole and all(float(edge).is_integer() for edge in edges))

    def _cut(self, problems: Sequence[Problem]) -> list[float]:
        """Edges for difficulty 0, and for the rest cut at the percentiles."""
        rest = [problem.difficulty for problem in problems if problem.difficulty > 0]
        cuts = np.percentile(rest or [0], [0, *(self.data.percentiles or [])], method="higher")
        return sorted({0.0, *map(float, cuts)})

    def _thinned(self, problems: list[Problem], keep: list[float]) -> list[Problem]:
        """Percentiles that fall on one value merge their tiers, and the last shares then go unused."""
        lows = [stratum.low for stratum in self.strata]
        tier = np.searchsorted(lows, [problem.difficulty for problem in problems], side="right") - 1
        kept = stream(self.seed, "thinning").random(len(problems)) < np.array(keep)[tier.clip(min=0)]
        say(f"--data.keep keeps {kept.sum():,} of {len(problems):,} training problems.")
        return list(compress(problems, kept))

    @cached_property
    def _training_pool(self) -> list[Problem]:
        if self._train_file is None:
            return self._without_test_file(self.source.problems("train", self.seed, self.data.train_size))
        shares = self._file_shares
        say(f"{self.data.train_file}: " + ", ".join(f"{len(part):,} for {split}" for split, part in shares.items()))
        return shares["train"]

    def _held_out(self, split: Split, size: int, strata: Sequence[Stratum], stratum_size: int) -> HeldOut:
        share = self._file_shares[split] if self._train_file else []
        if self._train_file and not self.data.validation_size:  # every row trains
            share = [] if self.task.can("generate") else self._file_shares["train"]
        elif self._train_file and not share:
            if not self.task.can("generate"):
                raise UserError(
                    f"{self.data.train_file} is too small to spare any {split} problems. "
                    "Add rows, or set --data.validation_size 0."
                )
            warn(f"{self.data.train_file} is too small to spare {split} problems, so those are generated.")
        # In the order of their hashes: a file may be sorted by difficulty, and may repeat a problem.
        share = [problem for _, problem in sorted({key_of(self.task, p): p for p in share}.items())]

        def take(count: int, stratum: Stratum | None) -> list[Problem]:
            if share:
                return list(islice((p for p in share if not stratum or p.difficulty in stratum), count))
            return self._without_test_file(self.source.problems(split, self.data.test_seed, count, stratum))

        how = "held out from" if self.data.validation_size else "the training rows of"
        held_out = HeldOut(f"{how} {self.data.train_file}" if share else "generated")
        held_out.add(NATURAL, take(size, None), size)
        if not held_out.problems:
            raise UserError(f"The task has too few distinct problems to spare any for {split}. Make it larger.")
        for stratum in strata if stratum_size else ():
            held_out.add(stratum.label, take(stratum_size, stratum), stratum_size)
        return held_out

    @cached_property
    def _file_shares(self) -> dict[Split, list[Problem]]:
        """The training file by split. With a test file the test share trains too, and without validation all do."""
        assert self._train_file is not None
        shares: dict[Split, list[Problem]] = {"train": [], "validation": [], "test": []}
        for problem in self._without_test_file(self._train_file.problems):
            split = split_of(key_of(self.task, problem))
            is_free = not self.data.validation_size or (split == "test" and self.data.test_file)
            shares["train" if is_free else split].append(problem)
        return shares

    def _without_test_file(self, problems: list[Problem]) -> list[Problem]:
        if self.data.test_file is None:
            return problems
        unseen = ~np.isin(keys_of(self.task, problems), self._test_keys)
        if not unseen.all():
            say(f"Left {(~unseen).sum():,} problems out of training or validation: they are in the test file.")
        return list(compress(problems, unseen))

    @cached_property
    def _test_keys(self) -> np.ndarray:
        return keys_of(self.task, self._test_file.problems)

    @cached_property
    def _train_file(self) -> ProblemFile | None:
        return None if self.data.train_file is None else self._read(self.data.train_file)

    @cached_property
    def _test_file(self) -> ProblemFile:
        assert self.data.test_file is not None
        return self._read(self.data.test_file)

    def _read(self, path: str) -> ProblemFile:
        return read_problems(
            self.task,
            Path(path),
            layout=self.layout,
            skip_invalid=self.data.skip_invalid,
            by_rating=self.data.by_rating,
        )


def check_data(data: DataSettings, layout: Layout) -> None:
    """Finds the mistakes that show without making any problems."""
    for key in ("train_file", "test_file"):
        if (path := getattr(data, key)) and not Path(path).exists():
            raise UserError(f"--data.{key}: there is no file {path}.")
    if data.train_file is None and not layout.task.can("generate"):
        layout.task.generate(stream(0, "check"))  # it raises the error that says what to do
    strata = len(data.percentiles) + 2 if data.percentiles else len(data.strata or layout.task.edges)
    if data.keep is not None and len(data.keep) != strata:
        raise UserError(f"--data.keep needs {strata} shares, one for each stratum; it has {len(data.keep)}.")
    if data.extra is not None and len(data.extra) != strata:
        raise UserError(f"--data.extra needs {strata} counts, one for each stratum; it has {len(data.extra)}.")
    if data.symmetries:
        symmetry = layout.task.symmetry(stream(0, "symmetries"))
        if symmetry is None:
            raise UserError("This task has no symmetries. Set --data.symmetries false.")
        layout.permutation(symmetry)
