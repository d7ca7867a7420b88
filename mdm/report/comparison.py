"""Evaluations of one task on one test set, by arm and seed, and the estimates that follow from them.

With several seeds an interval is Student's, over the seeds, and differences are paired by seed.
With one seed it covers only the choice of test problems, and no two arms are called different.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from mdm.evaluation.schemas import ORACLE, Role
from mdm.evaluation.statistics import Estimate, mean_over_seeds
from mdm.problem.strata import ALL, NATURAL
from mdm.report.sources import Entry, Part
from mdm.run.schemas import Results, roles_of

Cell = tuple[str, str, str]  # an arm, a decoder and a stratum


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
        return {label: role for entry in self.entries for label, role in roles_of(entry.results).items()}

    @property
    def decoder(self) -> str:
        """The one under study, which is set against the oracle."""
        return next(
            (decoder for decoder in self.graded_decoders if self.roles[decoder] == "solver_free"),
            self.graded_decoders[0],
        )

    def decoder_of(self, arm: str) -> str:
        """The one under study if the arm has it, and otherwise the arm's own first."""
        own = [decoder for decoder in self.arms[arm][0].results["decoders"] if decoder in self.graded_decoders]
        free = [decoder for decoder in own if self.roles[decoder] == "solver_free"]
        return self.decoder if self.decoder in own else (free or own)[0]

    def cell(self, arm: str, stratum: str) -> Cell:
        return arm, self.decoder_of(arm), stratum

    @property
    def remedies(self) -> list[str]:
        """The other decoders that no solver helps."""
        return [other for other in self.graded_decoders if other != self.decoder and self.roles[other] == "solver_free"]

    @cached_property
    def strata(self) -> list[str]:
        """The first is `natural` or `all`."""
        return list(dict.fromkeys(row["stratum"] for row in self.results["rows"]))

    @property
    def headline_strata(self) -> list[str]:
        """The first, and the hardest."""
        ranges = [stratum for stratum in self.strata if stratum not in (NATURAL, ALL)]
        return [self.strata[0], *(ranges[:1] if self.results.get("fewer_is_harder") else ranges[-1:])]

    def name(self, arm: str) -> str:
        return f"{arm} (solver-supervised)" if self.arms[arm][0].results.get("solver_supervised") else arm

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
        """The oracle's share solved, less the decoder's."""
        return self._estimate(cell, "diagnosis", ("oracle_gap", "gap_low", "gap_high"), least=-1)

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

    def published(self, cell: Cell) -> float | None:
        """The paper's own figure, if the preset has one for that masking."""
        results = self.arms[cell[0]][0].results
        figures, wanted = results["config"]["evaluation"].get("published", ()), (results["masking"], *cell[1:])
        return next((f["value"] for f in figures if (f["masking"], f["decoder"], f["stratum"]) == wanted), None)

    @property
    def descriptions(self) -> dict[str, str]:
        """What each decoder and arm is, by its label."""
        decoders: dict[str, str] = {}
        arms: dict[str, str] = {}
        for arm, (entry, *_) in self.arms.items():
            stored: Any = entry.results.get("descriptions", {})
            silent = "It gives no description." if stored else "`mdm evaluate` adds its description to these results."
            for label in entry.results["decoders"]:
                if stored or label != ORACLE:  # the page's own terms have that one
                    decoders[label] = stored.get("decoders", {}).get(label) or f"A decoder. {silent}"
            masking = entry.results["masking"]
            arms[arm] = f"An arm with the scheme {masking}. " * (arm != masking) + (stored.get("masking") or silent)
        both = {label: f"{decoders[label]} As an arm: {arms[label]}" for label in decoders.keys() & arms.keys()}
        return decoders | arms | both

    def total(self, arm: str, decoder: str, key: str) -> int:
        """A count of the diagnosis, over all seeds and test problems."""
        return sum(row[key] for row in self._pooled(arm, decoder))

    def errors(self, arm: str, decoder: str) -> dict[str, Counter[str]]:
        """The task's own facts about the failures, likewise."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for row in self._pooled(arm, decoder):
            for fact, values in row["errors"].items():
                counts[fact].update(values)
        return counts

    def coverage(self, arm: str) -> dict[str, float]:
        shares = defaultdict(list)
        for entry in self.arms[arm]:
            training = entry.results.get("training")
            for stratum, share in training["coverage"].items() if training else ():
                shares[stratum].append(share)
        return {stratum: fmean(values) for stratum, values in shares.items()}

    def _pooled(self, arm: str, decoder: str) -> list[Any]:
        """Rows of the diagnosis that together cover an arm's problems. Older results have only those by stratum."""
        rows = []
        for results in (entry.results for entry in self.arms[arm]):
            rows += results.get("pooled") or [row for row in results.get("diagnosis", ()) if row["stratum"] != ALL]
        return [row for row in rows if row["decoder"] == decoder]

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
        Comparison(label if labels[label] == 1 else f"{label}, test set {digest[:6]}", _arms(group))
        for (label, digest), group in groups.items()
    ]


def _arms(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Evaluations are seeds of one arm only if nothing else sets them apart."""

    def experiment(entry: Entry) -> Any:
        config = entry.results["config"]
        parts = [config[key] for key in ("task", "layout", "denoiser", "masking", "data", "optimizer")]
        parts += [config["trainer"][key] for key in ("max_steps", "gradient_clip_val", "select_by")]
        return parts, entry.results["checkpoint"], entry.results["weights"], sorted(entry.results["decoders"].items())

    arms: dict[str, list[Entry]] = {}
    for entry in entries:
        name = entry.arm or entry.results["masking"]
        for label in [*(label for label in arms if label == name or label.startswith(f"{name} in ")), name, None]:
            others = arms.get(label or "", [])
            if all(other.seed != entry.seed and _agree(experiment(other), experiment(entry)) for other in others):
                arms.setdefault(label or f"{name} in {entry.folder}", []).append(entry)
                break
    return arms


def _agree(first: Any, second: Any) -> bool:
    """Equal, but for keys that only one side has: older results lack the options that came after them."""
    if isinstance(first, dict) and isinstance(second, dict):
        return all(_agree(first[key], second[key]) for key in first.keys() & second.keys())
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_agree, first, second))
    return first == second
