"""Small pieces of a report's sentences."""

from collections.abc import Iterable

from mdm.problem.strata import ALL, NATURAL


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """`a, b and c`."""
    *others, last = items
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def as_name(label: str) -> str:
    """An arm's or a decoder's label within a sentence. The page sets it as a name, with its description."""
    return f"`{label}`"


def problems_of(stratum: str) -> str:
    """The problems of the usual or the hardest stratum, in words."""
    usual = {NATURAL: "natural problems", ALL: "all the problems"}
    return usual.get(stratum, f"the hardest problems (difficulty {stratum})")
