"""A run's training, validation and test problems, from the generator or from the user's files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from mdm.config.code import code_digest
from mdm.config.settings import DataSettings, Settings
from mdm.problem.keys import keys_of
from mdm.problem.layout import Layout
from mdm.problem.strata import ALL, NATURAL, Stratum, strata_from, without_nesting
from mdm.problem.task import Problem
from mdm.system import AnyDict, AnyMapping, UserError, file_digest, say, warn
from mdm.system.text import MAX_FILE_SIZE
from mdm.tables.reader import ProblemFile, read_problems

from .cache import CachedGenerator, remembered_digest
from .held_out import HeldOut, SeenProblems, digest, distinct_rows, first_distinct, other_answers
from .source import Files, Source, source_of
from .splits import SPLITS, Split, in_split, stream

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
        task_options: AnyMapping | None,
        tiers: Tiers | None = None,
    ) -> None:
        self.layout, self.task, self.data, self.seed = layout, layout.task, data, seed
        self._generator = CachedGenerator(self.task, task_options, data.disjoint)
        self._stored_tiers = tiers
        self.seen = SeenProblems()  # what the model that is to be scored has been trained on; its module sets this
        self._files: dict[Files, ProblemFile] = {}

    @classmethod
    def of(cls, settings: Settings, layout: Layout, tiers: Tiers | None = None) -> ProblemSets:
        return cls(layout, settings.data, settings.seed, settings.task.options, tiers)

    # Training

    @cached_property
    def training(self) -> list[Problem]:
        source = source_of("train", self.data, self.task)
        if file := self._train_file:
            problems = file.take(self._training_rows)
        else:
            problems = self._generate(source, self.data.train_size)
            problems = list(compress(problems, self._kept([problem.difficulty for problem in problems])))
        for stratum, count in zip(self.strata, self.data.extra or (), strict=False):
            problems += self._generate(source, count, stratum)
        if not problems:
            raise UserError("No training problems are left after the split and --data.keep. Supply more.")
        return problems

    @cached_property
    def seen_in_training(self) -> SeenProblems:
        trained = np.union1d(self.training_keys, keys_of(self.task, self.task.always_shown()))
        return SeenProblems(trained, validated=self.validation_keys)

    @property
    def validation_keys(self) -> frozenset[int]:
        return frozenset(keys_of(self.task, self._validation.problems + self._probe.problems).tolist())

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
        return self._cache_path("tensors", ".pt", digest(self.training), difficulties)

    @property
    def skipped_in_training(self) -> int:
        return len(self._train_file.skipped) if self._train_file else 0

    @cached_property
    def _training_rows(self) -> np.ndarray:
        assert self._train_file is not None
        sources = [source_of(split, self.data, self.task) for split in SPLITS]
        if not self.data.validation_size:
            sources = sources[:1]
        shares = {source.split: self._rows(source) for source in sources if source.files == sources[0].files}
        say(
            f"{', '.join(sources[0].files)}: "
            + ", ".join(f"{len(rows):,} for {split}" for split, rows in shares.items())
        )
        if tested := np.count_nonzero(~self._allowed(sources[0], self._train_file.keys)):
            say(f"Left {tested:,} problems out of training or validation: they are in the test file.")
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

    @property
    def validation(self) -> HeldOut:
        """Natural problems, and those of the hardest stratum. It is empty if the run does not validate."""
        unseen = self._unseen(self._validation)
        return unseen if NATURAL in unseen.rows else HeldOut("none")

    @property
    def probe(self) -> HeldOut | None:
        """The problems of val/loss, if they are not the natural validation problems."""
        unseen = self._unseen(self._probe)
        return unseen if unseen.problems else None

    @property
    def test(self) -> HeldOut:
        return self._test.marked(self.task, self.seen)

    def _unseen(self, held_out: HeldOut) -> HeldOut:
        """A run that these weights started from may have trained on this one's validation problems."""
        trained_on = SeenProblems(self.seen.keys)
        return held_out.marked(self.task, trained_on).without_seen() if self.data.disjoint else held_out

    @cached_property
    def _validation(self) -> HeldOut:
        size, hardest = self.data.validation_size, self.strata[0 if self.task.fewer_is_harder else -1]
        counts = {None: size, hardest: min(size, self.data.stratum_size) * hardest.is_ordered}
        return self._held_out("validation", counts) if size else HeldOut("none")

    @cached_property
    def _probe(self) -> HeldOut:
        which = self.data.probe_stratum
        if not (self.data.probe_size and self.data.validation_size):
            return HeldOut("none")
        strata: Sequence[Stratum | None] = [None] if which == "natural" else self.strata
        if isinstance(which, int):  # percentiles that fall on one value leave fewer strata
            strata = strata[: which + 1][-1:]
        return self._held_out("validation", dict.fromkeys(strata, self.data.probe_size))

    @cached_property
    def _test(self) -> HeldOut:
        data, most = self.data, self.data.stratum_size
        file = self._file((data.test_file,)) if data.test_file else None
        strata = self._strata_for(file) if file else self.strata
        if data.tier_sizes and most:
            tiers = zip(without_nesting(strata), data.tier_sizes, strict=False)
            test = self._held_out("test", {stratum: min(size, most) for stratum, size in tiers})
        elif file:
            test = HeldOut.of_file(self.task, file, Path(str(data.test_file)).name, strata)
        else:
            test = self._held_out("test", {None: data.test_size} | dict.fromkeys(strata, most))
        if NATURAL not in test.rows:
            test.rows = {ALL: "all", **test.rows}
        candidates = file.problems if file else list(test.problems)
        for kind, size in data.kinds.items():
            of_kind = (problem for problem in candidates if self.task.is_of_kind(problem, kind))
            test.add(kind, "category", first_distinct(self.task, of_kind, min(size, most)), min(size, most))
        if file:
            test.skipped = [entry._asdict() for entry in file.skipped]
            test.other_answers = other_answers(self.task, file, test.problems)
            test.file_digest = file_digest(Path(str(self.data.test_file)))
        return test

    def _held_out(self, split: Split, counts: Mapping[Any, int]) -> HeldOut:
        """`counts` are by stratum, with None for the natural problems."""
        source = self._with_problems(source_of(split, self.data, self.task))
        held_out = HeldOut(source.name)
        for stratum, count in counts.items():
            problems = self._take(source, count, stratum) if source.files else self._generate(source, count, stratum)
            if stratum:
                held_out.add(stratum.label, stratum.kind, problems, count)
            else:
                held_out.add(NATURAL, "natural", problems, count)
        if not held_out.problems:
            raise UserError(f"The task has too few distinct problems to spare any for {source.split}. Make it larger.")
        if source.files:
            held_out.other_answers = other_answers(self.task, self._file(source.files), held_out.problems)
        return held_out

    def _with_problems(self, source: Source) -> Source:
        """The generator stands in for a file that has no rows to spare."""
        if not source.files or len(self._rows(source)):
            return source
        if not self.task.can("generate"):
            raise UserError(
                f"{source.files[0]} is too small to spare any {source.split} problems. "
                "Add rows, or set --data.validation_size 0."
            )
        warn(f"{source.files[0]} is too small to spare {source.split} problems, so those are generated.")
        return replace(source, files=(), shares=SPLITS)

    # From a source to its problems

    def _generate(self, source: Source, count: int, stratum: Stratum | None = None) -> list[Problem]:
        if count == 0:
            return []
        seed = self.seed if source.split == "train" else self.data.test_seed
        if not source.without:
            return self._generator.problems(source.split, seed, count, stratum)
        with_spares = count if source.split == "train" else 2 * count
        problems = self._generator.problems(source.split, seed, with_spares, stratum)
        return list(compress(problems, self._allowed(source, keys_of(self.task, problems))))[:count]

    def _take(self, source: Source, count: int, stratum: Stratum | None) -> list[Problem]:
        """Held-out problems from a file."""
        file, rows = self._file(source.files), self._rows(source)
        if source.files == (self.data.test_file,):
            rows = distinct_rows(self.task, file)
        else:
            # In the order of their hashes: a file may be sorted by difficulty. Of a problem that it repeats, the last.
            rows = rows[::-1][np.unique(file.keys[rows[::-1]], return_index=True)[1]]
        if stratum:
            rows = rows[(stratum.low <= file.difficulties[rows]) & (file.difficulties[rows] < stratum.high)]
        return file.take(rows[:count])

    def _rows(self, source: Source) -> np.ndarray:
        """Those of its file that a source may take."""
        keys = self._file(source.files).keys
        in_shares = np.any([in_split(keys, share) for share in source.shares], axis=0)
        return np.flatnonzero(in_shares & self._allowed(source, keys))

    def _allowed(self, source: Source, keys: np.ndarray) -> np.ndarray:
        return np.all([~np.isin(keys, self._file(other).keys) for other in source.without], axis=0)

    # Strata

    @cached_property
    def strata(self) -> list[Stratum]:
        return self._strata_for(self._train_file)

    @cached_property
    def tiers(self) -> Tiers | None:
        if self.data.percentiles is None or self._stored_tiers:
            return self._stored_tiers
        if file := self._train_file:
            rows = self._rows(source_of("train", self.data, self.task))
            return Tiers(self._cut(file.difficulties[rows]), file.rated)
        # Not this run's own training set: the runs of a study must agree on the strata, whatever their seeds.
        sample = self._generator.problems("train", self.data.test_seed, min(self.data.train_size, _TIER_SAMPLE))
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

    @property
    def _train_file(self) -> ProblemFile | None:
        return self._file(tuple(self.data.train_files)) if self.data.train_file else None

    def _file(self, paths: Files) -> ProblemFile:
        """The problems of those files together. They are read once."""
        if paths not in self._files:
            files = [self._read(Path(path)) for path in paths]
            self._files[paths] = files[0] if len(files) == 1 else ProblemFile.joined(files)
        return self._files[paths]

    def _read(self, path: Path) -> ProblemFile:
        options: AnyDict = {"skip_invalid": self.data.skip_invalid, "by_rating": self.data.by_rating}
        options["encoding"] = self.data.encoding
        cached_at = None
        if path.is_file() and _LARGE_FILE <= path.stat().st_size <= MAX_FILE_SIZE:
            cached_at = self._cache_path("file", ".arrow", remembered_digest(path), options)
        if cached_at is not None:
            from .large_files import kept_file  # it imports Arrow

            options["keep"] = partial(kept_file, cached_at)
        return read_problems(self.task, path, layout=self.layout, **options)

    def _cache_path(self, kind: str, suffix: str, *identity: Any) -> Path | None:
        """For what depends on the layout too."""
        layout = code_digest(type(self.layout), with_built_in=True)
        return self._generator.path_for(kind, suffix, layout, *identity) if layout else None


def check_data(data: DataSettings, layout: Layout, *, trains: bool = True) -> None:
    """Finds the mistakes that show without making any problems."""
    for path in filter(None, [*data.train_files, data.test_file]):
        if not Path(path).exists():
            raise UserError(f"--data.{'test' if path == data.test_file else 'train'}_file: there is no file {path}.")
    if trains and data.train_file is None and not layout.task.can("generate"):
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
