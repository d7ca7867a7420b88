"""A run's training, validation and test problems, from the generator or from the user's files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from mdm.config.settings import DataSettings, Settings
from mdm.data.cache import Source, locked, reading_identity
from mdm.data.held_out import HeldOut, digest
from mdm.data.reader import ProblemFile, read_problems
from mdm.data.splits import Split, in_split, keys_of, stream
from mdm.problem.layout import Layout
from mdm.problem.strata import ALL, NATURAL, Stratum, strata_from, without_nesting
from mdm.problem.task import Problem
from mdm.system.console import say, warn
from mdm.system.errors import UserError
from mdm.system.text import MAX_FILE_SIZE, file_digest

_TIER_SAMPLE = 20_000
_LARGE_FILE = 2**23  # bytes; from this size on, what was read is cached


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
        self.source = Source(self.task, task_options, data.disjoint)
        self._stored_tiers = tiers

    @classmethod
    def of(cls, settings: Settings, layout: Layout, tiers: Tiers | None = None) -> ProblemSets:
        return cls(layout, settings.data, settings.seed, settings.task.options, tiers)

    # Training

    @cached_property
    def training(self) -> list[Problem]:
        if file := self._train_file:
            problems = file.take(self._training_rows)
        else:
            problems = self._without_test_file(self.source.problems("train", self.seed, self.data.train_size))
            problems = list(compress(problems, self._kept([problem.difficulty for problem in problems])))
        for stratum, count in zip(self.strata, self.data.extra, strict=False) if self.data.extra else ():
            if count:
                problems += self._without_test_file(self.source.problems("train", self.seed, count, stratum))
        if not problems:
            raise UserError("No training problems are left after the split and --data.keep. Supply more.")
        return problems

    @property
    def training_keys(self) -> np.ndarray:
        known = self._train_file.keys[self._training_rows] if self._train_file else np.zeros(0, np.int64)
        return np.concatenate([known, keys_of(self.task, self.training[len(known) :])])

    @property
    def tensors_path(self) -> Path | None:
        """Where the training set of a large file is kept as tensors."""
        if self._train_file is None or isinstance(self._train_file.problems, list):
            return None
        difficulties = hash(tuple(problem.difficulty for problem in self.training))
        return self.source.path_for("tensors", ".pt", digest(self.training), difficulties, self._reading_identity)

    @property
    def skipped_in_training(self) -> int:
        return len(self._train_file.skipped) if self._train_file else 0

    @cached_property
    def _training_rows(self) -> np.ndarray:
        assert self._train_file is not None
        shares = self._file_shares
        say(f"{self.data.train_file}: " + ", ".join(f"{len(part):,} for {split}" for split, part in shares.items()))
        return shares["train"][self._kept(self._train_file.difficulties[shares["train"]])]

    def _kept(self, difficulties: Sequence[float] | np.ndarray) -> np.ndarray:
        """What --data.keep leaves. Percentiles on one value merge their tiers, and the last shares go unused."""
        if self.data.keep is None:
            return np.ones(len(difficulties), bool)
        tier = np.searchsorted([stratum.low for stratum in self.strata], difficulties, side="right") - 1
        kept = stream(self.seed, "thinning").random(len(tier)) < np.array(self.data.keep)[tier.clip(min=0)]
        say(f"--data.keep keeps {kept.sum():,} of {len(tier):,} training problems.")
        return kept

    # Validation and test

    @cached_property
    def validation(self) -> HeldOut:
        """Natural problems, and those of the hardest stratum."""
        hardest, size = self.strata[0 if self.task.fewer_is_harder else -1], self.data.validation_size
        if size == 0:
            return HeldOut("none")
        return self._held_out("validation", {None: size, hardest: min(size, self.data.stratum_size)})

    @cached_property
    def probe(self) -> HeldOut:
        """The problems of val/loss, if `has_probe`."""
        which = self.data.probe_stratum
        strata = [None] if which == "natural" else self.strata if which == "each" else self.strata[: which + 1][-1:]
        return self._held_out("validation", dict.fromkeys(strata, self.data.probe_size))

    @property
    def has_probe(self) -> bool:
        return bool(self.data.probe_size and self.data.validation_size)

    @cached_property
    def test(self) -> HeldOut:
        data, strata = self.data, self._strata_for(self._test_file) if self.data.test_file else self.strata
        if data.test_file and (data.tier_sizes is None or not data.stratum_size):
            test = HeldOut.of_file(self._test_file, Path(data.test_file), strata)
        elif data.tier_sizes is None or not data.stratum_size:
            test = self._held_out("test", {None: data.test_size} | dict.fromkeys(strata, data.stratum_size))
        else:
            sizes = [min(size, data.stratum_size) for size in data.tier_sizes]
            test = self._held_out("test", dict(zip(without_nesting(strata), sizes, strict=False)))
            test.rows.insert(0, ALL)
        candidates = self._test_file.problems if data.test_file else list(test.problems)
        for kind, most in data.kinds.items():
            count = min(most, data.stratum_size)
            test.add(kind, list(islice((p for p in candidates if self.task.is_of_kind(p, kind)), count)), count)
            test.kinds.append(kind)
        return test

    def _held_out(self, split: Split, counts: Mapping[Stratum | None, int]) -> HeldOut:
        """So many problems of each stratum; None stands for natural ones."""
        held_out, file, rows = self._supply(split)
        for stratum, count in counts.items():
            if file is not None:
                difficulties = file.difficulties[rows]
                own = rows[(stratum.low <= difficulties) & (difficulties < stratum.high)] if stratum else rows
                problems = file.take(own[:count])
            else:
                problems = self._generated(split, count, stratum) if count else []
            held_out.add(stratum.label if stratum else NATURAL, problems, count)
        if not held_out.problems:
            raise UserError(f"The task has too few distinct problems to spare any for {split}. Make it larger.")
        return held_out

    def _supply(self, split: Split) -> tuple[HeldOut, ProblemFile | None, np.ndarray]:
        """An empty set that names its source; the file that it comes from, if any, and the rows that it may take."""
        data, file = self.data, self._train_file
        if split == "test" and data.test_file:
            skipped = [entry._asdict() for entry in self._test_file.skipped]
            return (
                HeldOut(str(Path(data.test_file).resolve()), skipped=skipped),
                self._test_file,
                np.arange(len(self._test_file.keys)),
            )
        generated = HeldOut("generated"), None, np.arange(0)
        if file is None or data.whole_file or (not data.validation_size and self.task.can("generate")):
            return generated
        rows = self._file_shares[split if data.validation_size else "train"]
        if not len(rows):
            if not self.task.can("generate"):
                raise UserError(
                    f"{data.train_file} is too small to spare any {split} problems. "
                    "Add rows, or set --data.validation_size 0."
                )
            warn(f"{data.train_file} is too small to spare {split} problems, so those are generated.")
            return generated
        # In the order of their hashes: a file may be sorted by difficulty. Of a problem that it repeats, the last.
        rows = rows[::-1][np.unique(file.keys[rows[::-1]], return_index=True)[1]]
        how = "held out from" if data.validation_size else "the training rows of"
        return HeldOut(f"{how} {data.train_file}"), file, rows

    def _generated(self, split: Split, count: int, stratum: Stratum | None) -> list[Problem]:
        if not (self.data.whole_file and self._train_file):
            return self._without_test_file(self.source.problems(split, self.data.test_seed, count, stratum))
        problems = self._without_test_file(self.source.problems(split, self.data.test_seed, 2 * count, stratum))
        return list(compress(problems, ~np.isin(keys_of(self.task, problems), self._train_file.keys)))[:count]

    # Strata

    @cached_property
    def strata(self) -> list[Stratum]:
        return self._strata_for(self._train_file)

    @cached_property
    def tiers(self) -> Tiers | None:
        if self.data.percentiles is None or self._stored_tiers:
            return self._stored_tiers
        if file := self._train_file:
            return Tiers(self._cut(file.difficulties[self._file_shares["train"]]), file.rated)
        # Not this run's own training set: the runs of a study must agree on the strata, whatever their seeds.
        sample = self.source.problems("train", self.data.test_seed, min(self.data.train_size, _TIER_SAMPLE))
        return Tiers(self._cut(np.array([problem.difficulty for problem in sample])), rated=False)

    def _strata_for(self, file: ProblemFile | None) -> list[Stratum]:
        rated = bool(file and file.rated)
        edges = self.data.strata
        if edges is None and self.data.percentiles is not None and self.tiers:
            # A file's ratings and the task's difficulty are different scales.
            edges = self.tiers.edges if file is None or rated == self.tiers.rated else self._cut(file.difficulties)
        whole = file is None or not rated or bool((file.difficulties % 1 == 0).all())
        if edges is None and whole:
            return self.task.strata()
        edges = edges or list(self.task.edges)
        return strata_from(edges, whole_numbers=whole and all(float(edge).is_integer() for edge in edges))

    def _cut(self, difficulties: np.ndarray) -> list[float]:
        """Edges for difficulty 0, and for the rest cut at the percentiles."""
        rest, percentiles = np.sort(difficulties[difficulties > 0]), self.data.percentiles or []
        if not len(rest):
            return [0.0]
        if self.data.percentile_side == "harder":
            cuts = np.percentile(rest, percentiles, method="higher")
        else:
            above = rest.searchsorted(np.percentile(rest, percentiles), side="right")
            cuts = rest[above[above < len(rest)]]
        return sorted({0.0, float(rest[0]), *map(float, cuts)})

    # Files

    @cached_property
    def _file_shares(self) -> dict[Split, np.ndarray]:
        """The training file's rows by split. With a test file the test share trains too; without validation all do."""
        assert self._train_file is not None
        keys, data = self._train_file.keys, self.data
        usable, spares = self._outside_test_file(keys), bool(data.validation_size and not data.whole_file)
        validation, test = (
            in_split(keys, "validation") & spares,
            in_split(keys, "test") & (spares and not data.test_file),
        )
        shares: dict[Split, np.ndarray] = {"train": ~validation & ~test, "validation": validation, "test": test}
        return {split: np.flatnonzero(usable & share) for split, share in shares.items()}

    def _without_test_file(self, problems: list[Problem]) -> list[Problem]:
        if self.data.test_file is None:
            return problems
        return list(compress(problems, self._outside_test_file(keys_of(self.task, problems))))

    def _outside_test_file(self, keys: np.ndarray) -> np.ndarray:
        outside = ~np.isin(keys, self._test_file.keys) if self.data.test_file else np.ones(len(keys), bool)
        if not outside.all():
            say(f"Left {(~outside).sum():,} problems out of training or validation: they are in the test file.")
        return outside

    @cached_property
    def _train_file(self) -> ProblemFile | None:
        return None if self.data.train_file is None else self._read(Path(self.data.train_file))

    @cached_property
    def _test_file(self) -> ProblemFile:
        assert self.data.test_file is not None
        return self._read(Path(self.data.test_file))

    def _read(self, path: Path) -> ProblemFile:
        options: dict[str, Any] = {"skip_invalid": self.data.skip_invalid, "by_rating": self.data.by_rating}
        options["encoding"] = self.data.encoding
        is_large = path.is_file() and _LARGE_FILE <= path.stat().st_size <= MAX_FILE_SIZE
        if (
            is_large
            and self._reading_identity
            and (kept := self.source.path_for("file", ".arrow", file_digest(path), options, self._reading_identity))
        ):
            from mdm.data.large_files import kept_file  # it imports Arrow

            with locked(kept):
                return read_problems(self.task, path, layout=self.layout, keep=partial(kept_file, kept), **options)
        return read_problems(self.task, path, layout=self.layout, **options)

    @cached_property
    def _reading_identity(self) -> tuple[str, str] | None:
        return reading_identity(self.layout)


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
    for key in ("extra", "tier_sizes"):
        counts = getattr(data, key)
        if counts is not None and len(counts) != strata:
            raise UserError(f"--data.{key} needs {strata} counts, one for each stratum; it has {len(counts)}.")
    if data.tier_sizes is not None and not any(data.tier_sizes):
        raise UserError("--data.tier_sizes asks for no problems at all. Raise a count, or make it null.")
    if isinstance(data.probe_stratum, int) and data.probe_stratum >= strata:
        raise UserError(f"--data.probe_stratum counts from 0, and there are {strata} strata.")
    if data.whole_file and not layout.task.can("generate"):
        raise UserError("--data.whole_file needs a task that can generate. Set --data.validation_size 0 instead.")
    if data.symmetries:
        symmetry = layout.task.symmetry(stream(0, "symmetries"))
        if symmetry is None:
            raise UserError("This task has no symmetries. Set --data.symmetries false.")
        layout.permutation(symmetry)
