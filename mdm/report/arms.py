"""Sorts evaluations into arms: those that are one experiment, and differ only in their seed."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from mdm.config.identity import differing_keys
from mdm.report.sources import Entry


def arms_of(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """An arm has its study's label, or its masking's name. If that is taken, the label tells what sets it apart."""
    arms: dict[str, list[Entry]] = {}
    first_of: dict[str, Entry] = {}
    for entry in entries:
        name = entry.arm or entry.results["masking"]
        changes = differences(first_of.setdefault(name, entry), entry)
        label = ", ".join([name, *(f"{key}={value}" for key, value in list(changes.items())[:2])])
        for repeat in count(1):
            seeds = arms.setdefault(label if repeat == 1 else f"{label} ({repeat})", [])
            if not any(other.seed == entry.seed or differences(other, entry) for other in seeds):
                seeds.append(entry)
                break
    return arms


def differences(first: Entry, other: Entry) -> Mapping[str, Any]:
    """The values that `other` has, where it is not the same experiment as `first`."""
    return {key: other.experiment[key] for key in differing_keys(first.experiment, other.experiment)}
