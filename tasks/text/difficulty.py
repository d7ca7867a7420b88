"""The difficulties that a file gives: numbers, or names such as `easy`."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mdm import InvalidProblem, Problem, quote

_MOST_STRATA, _MOST_LEVELS = 8, 50
_EASY_TO_HARD = (
    *("trivial", "very easy", "beginner", "simple", "easy", "low", "normal", "moderate", "intermediate", "medium"),
    *("hard", "difficult", "high", "advanced", "very hard", "expert", "extreme"),
)


def number_in(text: str) -> float | None:
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", text):
        raise InvalidProblem(
            f"the comma in the difficulty {quote(text)} may mark thousands or decimals; use none, or a point"
        )
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", text):
        return None
    number = float(text.replace(",", "."))
    return None if not math.isfinite(number) else int(number) if number.is_integer() else number


def rank_of(name: str, levels: Sequence[str]) -> int:
    plain = list(map(_plain, levels))
    if _plain(name) not in plain:
        raise InvalidProblem(f"the difficulty {quote(name)} is none of --task.levels: {', '.join(levels)}")
    return plain.index(_plain(name))


def levels_of(problems: Sequence[Problem]) -> list[str]:
    """Their names of difficulties, easiest first: by meaning if all are known words, or else as they first appear."""
    spellings: dict[str, str] = {}
    for name in (problem.metadata["level"] for problem in problems if "level" in problem.metadata):
        spellings.setdefault(_plain(name), name)
    names = list(spellings.values())
    if names and not (len(names) <= _MOST_LEVELS and all("level" in problem.metadata for problem in problems)):
        raise InvalidProblem(
            f"The difficulties should be all numbers, or all names, of which there may be {_MOST_LEVELS}. "
            f"{quote(names[0])} is no number."
        )
    are_known = set(spellings) <= set(_EASY_TO_HARD)
    return sorted(names, key=lambda name: _EASY_TO_HARD.index(_plain(name))) if are_known else names


def edges_of(difficulties: Sequence[float]) -> list[float]:
    """One stratum a value, or if there are many, strata of about equal size."""
    values = sorted(set(difficulties))
    if len(values) <= _MOST_STRATA:
        return values
    return sorted(set(np.quantile(difficulties, np.arange(5) / 5, method="higher").tolist()))


def _plain(level: str) -> str:
    """A difficulty's name is no part of the text, so its spellings are one."""
    return unicodedata.normalize("NFKC", level).casefold().replace("_", " ").removesuffix(".")
