"""The records that an evaluation makes, as plain dictionaries. docs/methods.md explains the keys."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict  # pydantic, which checks stored records, needs this one on Python 3.11

from mdm.problem.strata import RowKind

# `oracle` is helped by a task's solver or verifier. `diagnostic` is shown a part of the answer.
Role = Literal["solver_free", "oracle", "diagnostic"]
ORACLE = "oracle"  # the decoder that a diagnosis sets the others against


class ResultRow(TypedDict):
    """How one decoder did on one stratum."""

    decoder: str
    stratum: str
    kind: RowKind
    n: int
    solved: float
    exact_match: float
    slot_match: NotRequired[float]  # if it is the paper's measure: every position is the reference's, fillers too
    token_accuracy: float | None
    ci_low: float
    ci_high: float
    passes: float
    out_of_budget: NotRequired[int]  # problems on which the decoder was stopped, if there are any
    pass_at: NotRequired[dict[str, float]]  # by k, if samples were asked for
    majority: NotRequired[float]


class PassesRow(TypedDict):
    """What one decoder solves of one stratum, if it is cut off after so many passes."""

    decoder: str
    stratum: str
    points: list[list[float]]  # [passes, share solved], rising


class Elbo(TypedDict):
    """The negative ELBO of an answer's token, in nats."""

    value: float
    standard_error: float | None
    n: int
    exact: bool  # it is the negative log-likelihood itself, as for a causal model


class DiagnosisRow(TypedDict):
    """Why one decoder failed on one stratum. docs/diagnosis.md defines the measures."""

    decoder: str
    stratum: str
    n: int
    trajectory_failures: int
    representation_failures: int
    oracle_gap: float
    gap_low: float | None
    gap_high: float | None
    premature_commits: float | None
    kendall_tau: float | None
    confident_errors: int
    premature_errors: int
    first_wrong_step: float | None
    first_wrong_probability: float | None
    errors: dict[str, dict[str, int]]
