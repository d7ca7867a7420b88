"""Sorts evaluations into comparisons: one task on one test set, by arm and seed. Only like is compared with like."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import count
from statistics import fmean

from mdm.config.identity import differing_keys, dotted_keys
from mdm.config.settings import TEST_SET_KEYS
from mdm.evaluation.statistics import Estimate
from mdm.run.schemas import Results
from mdm.system import AnyDict

from .entry import Entry, Row
from .inference import Share, mean_share
from .sources import json_lines

# Unless a study sets `learned`, a run has learned if it solves this share of the natural problems, and half as many
# as the best run of its arm.
_LEARNED = 0.1


@dataclass
class Comparison:
    label: str
    arms: dict[str, list[Entry]]  # one entry a seed

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.arms.values() for entry in entries]

    @property
    def results(self) -> Results:
        """Any one evaluation's, for what they all share."""
        return self.entries[0].results

    @property
    def ranked(self) -> list[str]:
        """The arms that no other starts from. The first is the baseline."""
        starts = {entry.starts_from for entry in self.entries}
        return [arm for arm in self.arms if arm not in starts]

    @cached_property
    def decoders(self) -> list[str]:
        return list(dict.fromkeys(decoder for entry in self.entries for decoder, _ in entry.rows))

    @property
    def graded(self) -> list[str]:
        """The decoders that write whole answers. A diagnostic is shown a part of the answer."""
        return [each for each in self.decoders if self.results["roles"].get(each) != "diagnostic"]

    @property
    def arm_of(self) -> dict[str, str]:
        """By masking, its first arm."""
        return {self.arms[arm][0].results["masking"]: arm for arm in reversed(self.ranked)}

    @cached_property
    def kinds(self) -> dict[str, str]:
        """By stratum with a held-out score in any run, its kind. The first is `natural` or `all`."""
        order, kinds = TopologicalSorter[str](), dict[str, str]()
        for entry in self.entries:
            own = {row["stratum"]: row["kind"] for row in entry.results["rows"]}
            kinds |= own
            for index, stratum in enumerate(own):
                order.add(stratum, *list(own)[:index])
        return {stratum: kinds[stratum] for stratum in order.static_order()}

    @property
    def usual(self) -> str:
        return next(iter(self.kinds), "")

    @property
    def difficulties(self) -> list[str]:
        """The strata that are ranges of difficulty, the hardest first. Without any, all problems are as hard."""
        ranges = [stratum for stratum, kind in self.kinds.items() if kind == "difficulty"] or [self.usual]
        return ranges if self.results["fewer_is_harder"] else ranges[::-1]

    @property
    def hardest(self) -> str:
        return self.difficulties[0]

    def problems(self, stratum: str) -> str:
        """A stratum in words."""
        forms = {
            "natural": "natural problems",
            "all": "test problems",
            "difficulty": f"problems of difficulty {stratum}",
        }
        return forms.get(self.kinds.get(stratum, "all"), f"problems in {stratum}")

    def counted(self, arm: str) -> list[Entry]:
        return [entry for entry in self.arms[arm] if not entry.apart]

    def name(self, arm: str) -> str:
        """The arm's label, with what a reader of its scores must know."""
        results = self.arms[arm][0].results
        remarks = {"solver-supervised": results["solver_supervised"], "uses a verifier": results["verifier_used"]}
        remarks["set apart"] = not self.counted(arm)
        return arm + "".join(f" ({remark})" for remark, holds in remarks.items() if holds)

    def rows(self, arm: str, decoder: str, stratum: str) -> list[Row]:
        """Those of the runs that count. If none does, those of all the runs, to be shown as set apart."""
        return [e.rows[decoder, stratum] for e in self.counted(arm) or self.arms[arm] if (decoder, stratum) in e.rows]

    def solved(self, arm: str, decoder: str, stratum: str) -> Estimate | None:
        rows = self.rows(arm, decoder, stratum)
        return mean_share([Share(row["solved"], row["n"]) for row in rows]) if rows else None

    def mean(self, arm: str, decoder: str, stratum: str, key: str) -> float | None:
        values = [row[key] for row in self.rows(arm, decoder, stratum) if row.get(key) is not None]
        return fmean(values) if values else None


def comparisons(entries: Sequence[Entry]) -> list[Comparison]:
    """A study's start that has a test set of its own is compared with nothing, and is left out."""
    starts = {(entry.task, entry.starts_from) for entry in entries if entry.starts_from}
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        task, preset = entry.results["task"], entry.results["preset"]
        label = entry.task or (preset if task in preset else f"{task}-{preset}")
        groups[label, entry.results["test_set"]["hash"]].append(entry)
    kept = [(label, group) for (label, _), group in groups.items() if {(e.task, e.arm) for e in group} - starts]
    found, repeats = [], Counter[str]()
    for label, group in kept:
        own = _test_set(group)
        keys = {key: None for other, rest in kept if other == label for key in differing_keys(own, _test_set(rest))}
        title = _labelled(label, {key: own[key] for key in keys})
        repeats[title] += 1
        found.append(Comparison(title if repeats[title] == 1 else f"{title} ({repeats[title]})", _arms_of(group)))
        _set_apart(found[-1])
    return found


def differences(first: Entry, other: Entry) -> AnyDict:
    """The values that `other` has, where it is not the same experiment as `first`."""
    return {key: other.experiment[key] for key in differing_keys(first.experiment, other.experiment)}


def _test_set(entries: Sequence[Entry]) -> AnyDict:
    settings = dotted_keys(entries[0].results["config"])
    return {key: value for key, value in settings.items() if key.startswith(TEST_SET_KEYS)}


def _labelled(name: str, changes: AnyDict) -> str:
    return ", ".join([name, *(f"{key}={value}" for key, value in list(changes.items())[:2])])


def _arms_of(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """An arm has its study's label, or its masking's name. If that is taken, the label tells what sets it apart."""
    arms: dict[str, list[Entry]] = {}
    first_of: dict[str, Entry] = {}
    for entry in entries:
        name = entry.arm or entry.results["masking"]
        label = _labelled(name, differences(first_of.setdefault(name, entry), entry))
        for repeat in count(1):
            seeds = arms.setdefault(label if repeat == 1 else f"{label} ({repeat})", [])
            if not any(other.seed == entry.seed or differences(other, entry) for other in seeds):
                seeds.append(entry)
                break
    return arms


def _set_apart(c: Comparison) -> None:
    """Marks the runs that count in no verdict, and scores the others on the problems that all of them hold out."""
    for entries in c.arms.values():
        natural = {entry: entry.rows.get((entry.decoder, c.usual), {}).get("last", 0) for entry in entries}
        for entry, share in natural.items():
            least = max(_LEARNED, max(natural.values()) / 2) if entry.learned is None else entry.learned
            if not entry.rows:
                entry.apart = "was trained on every test problem"
            elif entry.results["cut_short"]:
                entry.apart = "was cut short in training"
            elif share < least:
                entry.apart = f"did not learn: it solves {share:.1%} of {c.problems(c.usual)}, short of {least:.1%}"

    seen = {entry: entry.results["test_set"]["seen_in_training"] or 0 for entry in c.entries if not entry.apart}
    if len(seen) < 2 or not any(seen.values()):
        return
    predictions = {entry: json_lines(entry.folder / "predictions.jsonl") for entry in seen}
    ids = {entry: {line["id"] for line in lines if line.get("seen")} for entry, lines in predictions.items()}
    by_any = set().union(*ids.values())
    for entry in seen:
        if not all(predictions.values()):  # which problems each saw is not known, but only how many
            entry.apart = "was scored on other problems than the rest" if seen[entry] > min(seen.values()) else None
        elif ids[entry] != by_any:
            entry.leave_out(by_any, predictions[entry])
            entry.results["notes"].append(
                f"All runs are scored without the {len(by_any):,} problems that any has seen."
            )
