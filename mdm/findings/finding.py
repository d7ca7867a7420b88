"""The `Finding`: one question about results, and its answer."""

from dataclasses import dataclass
from typing import Literal

from .inference import Outcome

Question = Literal["shortcut", "remedy", "arms", "published"]


@dataclass(frozen=True, kw_only=True)
class Finding(Outcome):
    """One question about results, and its answer. `sentence` says it all in words.

    Attributes:
        question: `shortcut`, `remedy`, `arms`, or `published` for a paper's claim.
        verdict: `yes`, `no` or `undecided`.
        estimate: a difference of two shares, so 0.05 is five points. It is None if no run counts.
        low: the lower end of its interval. It is None if there are too few seeds for one.
        high: the upper end.
        task: the label of the task, or the name of the audited model.
        subject: the decoder, arm or claim that it is about.
        runs: how many runs were counted.
        test: the statistical test, and the level of the interval.
        seeds_needed: if it is undecided, about how many seeds would decide it.
    """

    question: Question
    task: str
    subject: str
    runs: int
    asks: str
    evidence: str

    @property
    def sentence(self) -> str:
        return f"{self.asks} {self.verdict.capitalize()}. {self.evidence}"


def in_points(outcome: Outcome) -> str:
    """Such as `+12.0 points [2.4, 23.8]`."""
    assert outcome.estimate is not None
    ends = [f"{100 * end:z.1f}" for end in (outcome.low, outcome.high) if end is not None]
    return f"{100 * outcome.estimate:+z.1f} points" + (f" [{', '.join(ends)}]" if ends else "")
