"""What an audit shows: the claims of "When Shallow Wins", tested over one model's problems."""

import math
from collections.abc import Iterator, Sequence

from mdm.problem.strata import ALL
from mdm.run.audit_schemas import Audit

from .finding import Finding, in_points
from .inference import USEFUL, Outcome, Share, Verdict

_FEWEST = 10  # right answers, and wrong ones. With fewer, a bootstrap interval is too narrow to go by.


def findings_of_audit(audit: Audit) -> Iterator[Finding]:
    """Stability and compression are taken in their calibrated forms, since the paper's can hardly fail."""
    whole, signal = audit["strata"][ALL], audit["options"]["flag_by"]
    flags, stability = whole["detection"][signal], whole["detection"]["calibrated_stability"]

    def finding(subject: str, asks: str, measure: str, interval: Sequence[float] | None, n: int) -> Finding:
        outcome, evidence = Outcome(), "There are too few right or too few wrong answers to tell."
        if interval:
            estimate, low, high = interval
            verdict: Verdict = "yes" if low > 0 else "no" if high < USEFUL else "undecided"
            outcome = Outcome(verdict=verdict, estimate=estimate, low=low, high=high, test="95% interval over problems")
            evidence = f"On {n:,} problems, {measure} is {in_points(outcome)}."
        named = audit["subject"]["name"]
        return Finding(
            question="published", task=named, subject=subject, runs=1, asks=asks, evidence=evidence, **vars(outcome)
        )

    yield finding(
        "detection",
        f"Does the model's {signal.replace('_', ' ')} give its wrong answers away?",
        "its lead over chance, in ranking a right answer above a wrong one,",
        [end - 0.5 for end in flags["auroc"] or ()] if min(flags["right"], flags["wrong"]) >= _FEWEST else None,
        flags["right"] + flags["wrong"],
    )
    yield finding(
        "stability",
        "Does stability tell wrong answers better than confidence does?",
        "its lead over confidence, in ranking a right answer above a wrong one,",
        stability["over_confidence"] if min(stability["right"], stability["wrong"]) >= _FEWEST else None,
        stability["right"] + stability["wrong"],
    )
    compression = audit["modes"]["concise"]["compression"]
    assert compression is not None  # only the implicit mode has none
    alike, control = compression["calibrated"]["alike"], compression["calibrated"]["mismatched"]
    if alike is not None and control is not None:
        lead, n = alike - control, whole["n"] - compression["calibrated"]["undefined"]
        reach = 1.96 * math.sqrt(Share(alike, n).variance + Share(control, n).variance)
        yield finding(
            "compression",
            "Does an answer in one step look, inside the model, like one in a few steps?",
            f"the two look alike in {alike:.0%}, and those of different problems in {control:.0%}. The lead",
            [lead, max(lead - reach, -1), min(lead + reach, 1)] if whole["solved"][0] * n >= _FEWEST else None,
            n,
        )
