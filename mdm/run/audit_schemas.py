"""What audit.json and problems.jsonl hold. docs/audit.md defines the measures."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from mdm.system import AnyDict

from .schemas import SkippedProblem

AUDIT_FORMAT = 1
STABLE = 0.65  # the stability from which an answer counts as stable
OUTCOMES = {  # by whether an answer is right, and whether it is stable
    (True, True): "right and stable",
    (True, False): "lucky guess",
    (False, True): "silent failure",
    (False, False): "wrong and unstable",
}

Form = Literal["paper", "calibrated"]  # a measure as the paper defines it, or against validation problems
Measure = Literal["stability", "floor", "hops", "alignment", "depth", "efficiency", "faithfulness", "faithful"]
Interval = list[float]  # [value, low, high]


class Described(TypedDict):
    mean: float | None
    sd: float | None
    undefined: int


class FormSummary(TypedDict):
    stability: Described
    floor: Described
    hops: Described
    alignment: Described
    depth: Described
    efficiency: Described
    faithfulness: Described
    faithful: Described
    outcomes: dict[str, int]


class Detection(TypedDict):
    undefined: int
    right: int
    wrong: int
    auroc: Interval | None
    over_confidence: Interval | None
    shuffled: Interval | None


class StratumSummary(TypedDict):
    n: int
    solved: Interval
    steps: float
    paper: FormSummary
    calibrated: FormSummary
    detection: dict[str, Detection]
    norms: list[float]
    updates: list[float]


class NoiseRow(TypedDict):
    layer: int
    sigma: float
    solved: float
    importance: Interval | None


class NoiseSummary(TypedDict):
    n: int
    solved: int
    rows: list[NoiseRow]


class Entropies(TypedDict):
    problems: int
    by_layer: list[Interval] | None
    bottlenecks: list[int] | None


class Compression(TypedDict):
    alike: float | None
    undefined: int
    mismatched: float | None


class ModeSummary(TypedDict):
    solved: Interval
    depth: dict[Form, Described]
    compression: dict[Form, Compression] | None


class Flagging(TypedDict):
    flagged: int
    wrong: int


class AuditedProblems(TypedDict):
    source: str
    hash: str
    size: int
    validation: int
    skipped: list[SkippedProblem]


class AuditedModel(TypedDict):
    """Each kind of model adds keys of its own."""

    name: str
    kind: str
    parameters: int
    layers: int


class Audit(TypedDict):
    """The contents of audit.json."""

    format: int
    subject: AuditedModel
    options: AnyDict
    problems: AuditedProblems
    notes: list[str]
    strata: dict[str, StratumSummary]
    seen: NotRequired[StratumSummary]  # of the problems that the model was trained on, which count nowhere else
    untrained: StratumSummary
    noise: NoiseSummary
    entropy: Entropies
    modes: dict[str, ModeSummary]
    flagging: Flagging
    seconds: float
