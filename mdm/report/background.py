"""What a reader must know beside a comparison's numbers: the task, what was trained on, and the caveats."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mdm.problem.strata import strata_from
from mdm.report.comparison import Comparison
from mdm.report.wording import as_name, listed
from mdm.run.schemas import Results


def introduction(c: Comparison) -> str:
    """The task, and each arm's training problems."""
    arms_by_training = defaultdict(list)
    for arm, entries in c.arms.items():
        arms_by_training[_training_problems(c, [entry.results for entry in entries])].append(as_name(c.name(arm)))
    sentences = [c.results["description"] or f"The task is {c.results['task']}."]
    for problems, arms in arms_by_training.items():
        whose = f" for {listed(arms)}" if len(arms_by_training) > 1 else ""
        sentences.append(f"Training{whose} was on {problems}.")
    return " ".join(sentences)


def set_up(c: Comparison) -> str:
    seeds, results = sorted({entry.seed for entry in c.entries}), c.results
    return (
        f"Task {results['task']}, preset {results['preset']}, {results['config']['trainer']['max_steps']:,} steps, "
        f"{'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}. "
        f"{results['test_set']['size']:,} test problems: {results['test_set']['source']}."
    )


def caveats(c: Comparison) -> list[str]:
    results = [entry.results for entry in c.entries]
    notes = []
    if not c.results["preset"].startswith("paper/"):
        notes.append(f"The preset {c.results['preset']} is not the set-up of the paper “The Confidence Shortcut”.")
    if any(each["shortened"] for each in results):
        notes.append("Training was shorter than the preset's.")
    if any(len(entries) == 1 for entries in c.arms.values()):
        notes.append("An interval from one seed covers the choice of test problems, not the luck of training.")
    if any(each["solver_supervised"] for each in results):
        notes.append("A solver-supervised masking is given the oracle's order in training; the others are not.")
    if len({str([each["config"][key] for key in ("layout", "denoiser")]) for each in results}) > 1:
        notes.append("The arms differ in their networks, so they may not share initial weights.")
    stored = (note for each in results for note in (each["caveat"], *each["notes"]) if note)
    return [*notes, *_without_repeats(list(dict.fromkeys(stored)))]


def _training_problems(c: Comparison, runs: Sequence[Results]) -> str:
    config, source = runs[0]["config"], runs[0]["training_set"]["source"]
    sizes = sorted({run["training_set"]["size"] for run in runs})
    size = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
    parts = [f"{size} generated problems" if source == "generated" else f"{size} problems from {source}"]

    keep, extra, edges = (config["data"][key] or [] for key in ("keep", "extra", "strata"))
    labels = [stratum.label for stratum in strata_from(edges)] if edges else c.difficulties

    def strata(chosen: list[bool]) -> str:
        if len(chosen) != len(labels):  # the test set lacks a stratum, and so its label
            return "of some difficulties"
        return f"of difficulty {listed(label for label, is_chosen in zip(labels, chosen, strict=True) if is_chosen)}"

    added = [count > 0 for count in extra] or [False] * len(keep)
    left_out = [share == 0 and not is_added for share, is_added in zip(keep, added, strict=False)]
    thinned = [0 < share < 1 for share in keep]
    if any(left_out):
        parts.append(f"with all those {strata(left_out)} kept out")
    if any(thinned):
        parts.append(f"with those {strata(thinned)} thinned out")
    if any(added):
        parts.append(f"with further ones {strata(added)} added")
    if config["init_from"]:
        parts.append(f"starting from the weights of {config['init_from']}")
    return ", ".join(parts)


def _without_repeats(notes: Sequence[str]) -> Iterator[str]:
    """Of notes that differ only in how many problems they count, the first stands for all."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(re.sub(r"[\d,]+ of ", "", note), []).append(note)
    for first, *others in alike.values():
        yield f"{first} (That count is one run's, and others differ.)" if others else first
