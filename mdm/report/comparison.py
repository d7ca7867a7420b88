"""A comparison's section of a report: what was trained, what was found, and the evidence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mdm.findings.comparison import Comparison, differences
from mdm.findings.entry import Entry
from mdm.findings.questions import findings_of
from mdm.findings.sources import json_lines
from mdm.problem.strata import strata_from
from mdm.system import AnyDict

from . import comparison_figures as figures, comparison_tables as tables
from .section import Section, with_content

_REPLAYS_AN_ARM = 3


def comparison_section(c: Comparison) -> Section:
    findings = findings_of(c)
    warnings = [
        f"Seed {e.seed} of `{arm}` is set apart. It {e.apart}." for arm in c.arms for e in c.arms[arm] if e.apart
    ]
    return Section(
        kind="comparison",
        title=c.label,
        introduction=" ".join([c.results["description"] or f"The task is {c.results['task']}.", *_training(c)]),
        findings=findings,
        warnings=warnings if c.kinds else ["Every test problem was seen in training, so there is no held-out score."],
        parts=with_content(
            figures.accuracy(c),
            tables.scores(c),
            tables.published(c),
            *(make(c) for make in (figures.sweep, figures.seeds, figures.curves, figures.passes, tables.failures)),
            tables.tests(findings),
            tables.runs(c),
            tables.accuracy(c),
        ),
        replays=_replays(c),
        notes=_notes(c),
        descriptions=_descriptions(c),
    )


def snapshots_section(entries: Sequence[Entry]) -> Section:
    """One run over its training, with an arm for each checkpoint."""
    c = Comparison(entries[0].results["task"], {f"step {each.results['step']:,}": [each] for each in entries})
    parts = with_content(figures.snapshots(c) if c.kinds else None, tables.scores(c), tables.accuracy(c))
    return Section(kind="comparison", title=c.label, parts=parts, notes=_notes(c))


def _training(c: Comparison) -> Iterator[str]:
    """What the arms were trained on. Those that were trained on the same share a sentence."""
    arms_by_problems = defaultdict(list)
    for arm, (entry, *_) in c.arms.items():
        config, source = entry.results["config"], entry.results["training_set"]["source"]
        parts = ["generated problems" if source == "generated" else f"problems from {source}"]
        keep, edges = config["data"]["keep"] or [], config["data"]["strata"]
        labels = [each.label for each in strata_from(edges)] if edges else [s for s in c.kinds if s in c.difficulties]
        thinned = [label for label, share in zip(labels, keep, strict=False) if share < 1]
        if thinned and len(labels) == len(keep):  # or else the test set lacks a stratum, and so its label
            how = "few" if any(0 < share < 1 for share in keep) or config["data"]["extra"] else "none"
            parts.append(f"with {how} of difficulty {', '.join(thinned)}")
        if start := entry.starts_from or config["init_from"]:
            parts.append(f"starting from the weights of {start}")
        arms_by_problems[", ".join(parts)].append(f"`{arm}`")
    for problems, arms in arms_by_problems.items():
        yield f"Training{' of ' + ', '.join(arms) if len(arms_by_problems) > 1 else ''} was on {problems}."


def _notes(c: Comparison) -> list[str]:
    results, by_kind = c.results, dict[str, str]()
    for each in (entry.results for entry in c.entries):
        shortened = "Training was shorter than the preset's." * each["shortened"]
        for note in filter(None, [shortened, each["caveat"], *each["notes"]]):
            kind = re.sub(r"[\d,]+ of ", "", note)  # of notes that differ only in a count, one stands for all
            by_kind[kind] = note if by_kind.get(kind, note) == note else f"{note} (That count is one run's.)"
    set_up = "The preset is {preset}. There are {test_set[size]:,} test problems ({test_set[source]})."
    return [set_up.format(**results), *by_kind.values()]


def _descriptions(c: Comparison) -> dict[str, str]:
    """What each decoder and arm is, by its label. An arm's says in which settings it differs from the others."""
    firsts = {arm: entries[0] for arm, entries in c.arms.items()}
    found = {
        label: text or "" for e in firsts.values() for label, text in e.results["descriptions"]["decoders"].items()
    }
    for arm, entry in firsts.items():
        own = {key: value for other in firsts.values() for key, value in differences(other, entry).items()}
        changes = (f"Its {key} is {value}." for key, value in own.items() if not re.search("name|content|init", key))
        found[arm] = " ".join(filter(None, [found.get(arm), entry.results["descriptions"]["masking"], *changes]))
    return found


def _replays(c: Comparison) -> list[AnyDict]:
    """A few of each arm. First come the failures that the oracle's order solves."""

    def interest(replay: AnyDict) -> tuple[bool, bool, bool]:
        solved, by_oracle = replay["decodings"][0]["solved"], replay["decodings"][-1]["solved"]
        return solved, not (solved or by_oracle), replay["stratum"] != c.hardest

    chosen: list[AnyDict] = []
    for arm, entries in c.arms.items():
        stored = [r | {"run": f"{arm}, seed {e.seed}"} for e in entries for r in json_lines(e.folder / "replays.jsonl")]
        stored.sort(key=interest)
        chosen += [replay for replay in stored if not interest(replay)[0]][:_REPLAYS_AN_ARM]
        chosen += [replay for replay in stored if interest(replay)[0]][:1]
    return sorted(chosen, key=interest)
