"""Evaluations of one task on one test set, by arm and seed, and the estimates that follow from them.

With several seeds an interval is Student's, over the seeds, and differences are paired by seed.
With one seed it covers only the choice of test problems, and no two arms are called different.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from statistics import fmean
from typing import Any

from mdm.evaluation.schemas import ORACLE, Role
from mdm.evaluation.statistics import Estimate, mean_over_seeds, wilson_interval
from mdm.report.arms import arms_of, differences
from mdm.report.sources import Entry, Part
from mdm.report.wording import listed
from mdm.run.schemas import Results

Cell = tuple[str, str, str]  # an arm, a decoder and a stratum
GOOD = 0.9  # a run has learned the natural problems, or kept the hardest, if it solves this share of them


@dataclass
class Comparison:
    label: str
    arms: dict[str, list[Entry]]  # one entry a seed; the others are compared with the first arm

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.arms.values() for entry in entries]

    @property
    def results(self) -> Results:
        """Any one evaluation's, for what they all share."""
        return self.entries[0].results

    @cached_property
    def decoders(self) -> list[str]:
        return list(dict.fromkeys(decoder for entry in self.entries for decoder in entry.results["decoders"]))

    @cached_property
    def graded_decoders(self) -> list[str]:
        """Those that write whole answers. A diagnostic, which is shown part of the answer, is not among them."""
        return [decoder for decoder in self.decoders if self.roles[decoder] != "diagnostic"]

    @cached_property
    def roles(self) -> dict[str, Role]:
        return {label: role for entry in self.entries for label, role in entry.results["roles"].items()}

    @property
    def decoder(self) -> str:
        """The usual one, which is set against the oracle: `confidence`, or else the first that no solver helps."""
        free = [decoder for decoder in self.graded_decoders if self.roles[decoder] == "solver_free"]
        return "confidence" if "confidence" in free else (free or self.graded_decoders)[0]

    def own_decoders(self, arm: str) -> list[str]:
        """Those that the arm was evaluated with and that no solver helps; without any, the helped ones."""
        own = dict.fromkeys(d for e in self.arms[arm] for d in e.results["decoders"] if d in self.graded_decoders)
        return [decoder for decoder in own if self.roles[decoder] == "solver_free"] or list(own)

    def decoder_of(self, arm: str) -> str:
        """The usual one if the arm has it, and otherwise the arm's own first."""
        own = self.own_decoders(arm)
        return self.decoder if self.decoder in own else own[0]

    def best_decoder(self, arm: str) -> str:
        """What the arm's user would take for hard problems."""
        return max(self.own_decoders(arm), key=lambda decoder: self.mean((arm, decoder, self.hardest)) or 0)

    def cell(self, arm: str, stratum: str) -> Cell:
        return arm, self.decoder_of(arm), stratum

    @property
    def remedies(self) -> list[str]:
        """The other decoders that no solver helps."""
        return [other for other in self.graded_decoders if other != self.decoder and self.roles[other] == "solver_free"]

    @cached_property
    def strata(self) -> list[str]:
        """Those with a held-out score in any run. The first is `natural` or `all`."""
        order = TopologicalSorter[str]()
        for entry in self.entries:
            own = list(dict.fromkeys(row["stratum"] for row in entry.results["rows"]))
            for index, stratum in enumerate(own):
                order.add(stratum, *own[:index])
        return list(order.static_order())

    @cached_property
    def difficulties(self) -> list[str]:
        """The strata that are ranges of difficulty, rising. A row of `data.kinds` is none."""
        kinds = {row["stratum"]: row["kind"] for entry in self.entries for row in entry.results["rows"]}
        return [stratum for stratum in self.strata if kinds[stratum] == "difficulty"]

    @property
    def hardest(self) -> str:
        ranges = self.difficulties or self.strata[:1]
        return ranges[0] if self.results["fewer_is_harder"] else ranges[-1]

    @property
    def headline_strata(self) -> list[str]:
        """The first, and the hardest."""
        return list(dict.fromkeys([self.strata[0], self.hardest]))

    def learned(self) -> "Comparison":
        """Only the runs that learned the natural problems: the others say nothing about hard ones."""
        arms = {}
        for arm, entries in self.arms.items():
            scores = (self.values((arm, decoder, self.strata[0])) for decoder in self.own_decoders(arm))
            seeds = {seed for by_seed in scores for seed, share in by_seed.items() if share >= GOOD}
            arms[arm] = [entry for entry in entries if entry.seed in seeds]
        return Comparison(self.label, arms)

    def name(self, arm: str) -> str:
        return f"{arm} (solver-supervised)" if self.arms[arm][0].results["solver_supervised"] else arm

    def values(self, cell: Cell, key: str = "solved", part: Part = "rows") -> dict[int, Any]:
        """By seed, where there is one."""
        arm, decoder, stratum = cell
        rows = {entry.seed: entry.row(decoder, stratum, part) for entry in self.arms[arm]}
        return {seed: row[key] for seed, row in rows.items() if row and row.get(key) is not None}

    def mean(self, cell: Cell, key: str = "solved", part: Part = "rows") -> float | None:
        values = self.values(cell, key, part)
        return fmean(values.values()) if values else None

    def solved(self, cell: Cell) -> Estimate | None:
        """Its interval is never narrower than one seed's, which covers the choice of test problems."""
        found = self._estimate(cell, "rows", ("solved", "ci_low", "ci_high"), least=0)
        if found is None or found.low is None or found.high is None:
            return found
        n = len(self.values(cell))
        low, high = (sum(self.values(cell, key).values()) / n for key in ("ci_low", "ci_high"))
        return Estimate(found.value, min(found.low, low), max(found.high, high))

    def gap(self, cell: Cell) -> Estimate | None:
        """The oracle's share solved, less the decoder's. The oracle has none to itself."""
        if cell[1] == ORACLE:
            return None
        return self._estimate(cell, "diagnosis", ("oracle_gap", "gap_low", "gap_high"), least=-1)

    def behind_oracle(self, arm: str, decoder: str) -> dict[int, bool]:
        """For each seed with a diagnosis of that decoder: whether the oracle is shown to lead on the hardest."""
        lows = self.values((arm, decoder, self.hardest), "gap_low", "diagnosis")
        return {seed: low > 0 for seed, low in lows.items()}

    def share_lost(self, cell: Cell) -> Estimate | None:
        """The share of the seeds that solve less than `GOOD`, with Wilson's interval."""
        lost = [share < GOOD for share in self.values(cell).values()]
        return Estimate(fmean(lost), *wilson_interval(sum(lost), len(lost))) if lost else None

    def difference(self, cell: Cell, reference: Cell, key: str = "solved") -> Estimate | None:
        ours, theirs = self.values(cell, key), self.values(reference, key)
        paired = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        return self._over_seeds(paired, cell, least=-1) if paired else None

    def by_passes(self, cell: Cell) -> dict[float, float]:
        """By a number of passes, the share that is solved within it. Older results know only the mean passes."""
        arm, decoder, stratum = cell
        curves = []
        for entry in self.arms[arm]:
            if row := entry.row(decoder, stratum):
                stored = entry.row(decoder, stratum, "by_passes")
                curves.append(stored["points"] if stored else [[row["passes"], row["solved"]]])
        return {
            level: fmean(max((share for cost, share in curve if cost <= level), default=0) for curve in curves)
            for level in sorted({cost for curve in curves for cost, _ in curve})
        }

    @property
    def descriptions(self) -> dict[str, str]:
        """What each decoder and arm is, by its label."""
        decoders: dict[str, str] = {}
        arms: dict[str, str] = {}
        firsts = {arm: entries[0] for arm, entries in self.arms.items()}
        for arm, entry in firsts.items():
            stored = entry.results["descriptions"]
            decoders |= {label: stored["decoders"].get(label) or "A decoder." for label in entry.results["decoders"]}
            sentences = [f"An arm with the masking {entry.results['masking']}.", stored["masking"]]
            own = {key: value for other in firsts.values() for key, value in differences(other, entry).items()}
            if settings := [f"{key} is {value}" for key, value in own.items() if key != "masking.name"]:
                sentences.append(f"Here {listed(settings)}.")
            arms[self.name(arm)] = " ".join(filter(None, sentences))
        both = {label: f"{decoders[label]} Also: {arms[label]}" for label in decoders.keys() & arms.keys()}
        return decoders | arms | both

    def total(self, arm: str, decoder: str, key: str) -> int:
        """A count of the diagnosis, over all seeds and test problems."""
        return sum(row[key] for row in self._pooled(arm, decoder))

    def errors(self, arm: str, decoder: str, stratum: str | None = None) -> dict[str, Counter[str]]:
        """The task's own facts about the failures, over all seeds: in one stratum, or in all test problems."""
        if stratum is None:
            found = [row["errors"] for row in self._pooled(arm, decoder)]
        else:
            found = list(self.values((arm, decoder, stratum), "errors", "diagnosis").values())
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for errors in found:
            for fact, values in errors.items():
                counts[fact].update(values)
        return counts

    def coverage(self, arm: str) -> dict[str, float]:
        shares = defaultdict(list)
        for entry in self.arms[arm]:
            if training := entry.results["training"]:
                for stratum, share in training["coverage"].items():
                    shares[stratum].append(share)
        return {stratum: fmean(values) for stratum, values in shares.items()}

    def _pooled(self, arm: str, decoder: str) -> list[Any]:
        """Rows of the diagnosis that together cover an arm's problems."""
        return [row for entry in self.arms[arm] for row in entry.results["pooled"] if row["decoder"] == decoder]

    def _estimate(self, cell: Cell, part: Part, keys: tuple[str, str, str], least: float) -> Estimate | None:
        value, low, high = (list(self.values(cell, key, part).values()) for key in keys)
        if len(value) == 1:
            return Estimate(value[0], low[0], high[0])
        return self._over_seeds(value, cell, least) if value else None

    def _over_seeds(self, values: list[float], cell: Cell, least: float) -> Estimate:
        # On a small test set, seeds can agree exactly by chance. That is no certainty.
        value, low, high = estimate = mean_over_seeds(values, least_spread=0.5 / (self.mean(cell, "n") or 1))
        return estimate if low is None or high is None else Estimate(value, max(low, least), min(high, 1))


def comparisons(entries: Sequence[Entry]) -> list[Comparison]:
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.task or entry.results["preset"], entry.results["test_set"]["hash"]].append(entry)
    labels = Counter(label for label, _ in groups)
    return [
        Comparison(label if labels[label] == 1 else f"{label}, test set {digest[:6]}", arms_of(group))
        for (label, digest), group in groups.items()
    ]
