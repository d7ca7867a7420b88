"""A part of a report: one task's comparison, or one audit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from mdm.findings.finding import Finding
from mdm.system import AnyMapping

from .figure import Figure
from .table import Table


@dataclass(kw_only=True)
class Section:
    """In the order of the page. Text between backticks is the name of an arm or a decoder."""

    kind: Literal["comparison", "audit"]
    title: str
    introduction: str = ""
    findings: Sequence[Finding] = ()
    warnings: Sequence[str] = ()  # what a reader of the findings must know
    parts: Sequence[Figure | Table] = ()
    replays: Sequence[AnyMapping] = ()
    notes: Sequence[str] = ()
    descriptions: Mapping[str, str] = field(default_factory=dict)  # of its arms and decoders


def with_content(*parts: Figure | Table | None) -> list[Figure | Table]:
    return [part for part in parts if part and (part.rows if isinstance(part, Table) else part.panels)]
