"""What a comparison shows, in plain sentences. A difference is stated only if its interval excludes zero."""

import re
from collections.abc import Iterator, Sequence

from mdm.evaluation.statistics import Estimate
from mdm.problem.strata import ALL, NATURAL
from mdm.report.comparison import Comparison


def caveats(c: Comparison) -> list[str]:
    results = [entry.results for entry in c.entries]
    notes = []
    if not c.results["preset"].startswith("paper/"):
        notes.append(f"The preset {c.results['preset']} is not the set-up of the paper “The Confidence Shortcut”.")
    if any(each["shortened"] for each in results):
        notes.append("Training was shorter than the preset's.")
    if any(each["config"]["data"].get("keep") for each in results):
        notes.append("Problems of some strata were thinned out of training, or left out of it (data.keep).")
    if any(len(entries) == 1 for entries in c.arms.values()):
        notes.append("An interval from one seed covers the choice of test problems, not the luck of training.")
    if any(each.get("solver_supervised") for each in results):
        notes.append("A solver-supervised masking is given the oracle's order in training; the others are not.")
    if len({str([each["config"][key] for key in ("layout", "denoiser")]) for each in results}) > 1:
        notes.append("The arms differ in their networks, so they may not share initial weights.")
    stored = (note for each in results for note in (each.get("caveat"), *each["notes"]) if note)
    return [*notes, *_without_repeats(list(dict.fromkeys(stored)))]


def _without_repeats(notes: Sequence[str]) -> Iterator[str]:
    """Of notes that differ only in how many problems they count, the first stands for all."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(re.sub(r"[\d,]+ of ", "", note), []).append(note)
    for first, *others in alike.values():
        yield f"{first} (That count is one run's, and others differ.)" if others else first


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def points(estimate: Estimate) -> str:
    """The size of a difference whose direction the sentence gives."""
    low, high = sorted(abs(100 * (end or 0)) for end in estimate[1:])
    return f"{abs(100 * estimate.value):.1f} points [{low:.1f}, {high:.1f}]"


def on(stratum: str) -> str:
    """The problems of a headline stratum, in words."""
    return {NATURAL: "natural problems", ALL: "all the problems"}.get(
        stratum, f"the hardest problems (difficulty {stratum})"
    )
