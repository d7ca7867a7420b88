"""The difficulties that a file gives: numbers, or names such as `easy`."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from mdm import InvalidProblem, Problem, quote

_MOST_STRATA, _MOST_LEVELS = 8, 200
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


def strata_options(problems: Sequence[Problem], levels: list[str] | None) -> dict[str, Any]:
    """The task's options that the difficulties decide. They are names, unless most are numbers."""
    names = [problem.metadata["level"] for problem in problems if "level" in problem.metadata]
    numbers = [problem.metadata.get("number", "") for problem in problems]
    if any("," in number for number in numbers):
        for number in filter(re.compile(r"\d{1,3}\.\d{3}").fullmatch, numbers):
            raise InvalidProblem(f"The point in the difficulty {number} may mark thousands, as others have commas.")
    found: dict[str, Any] = {"difficulty_is": "column" if "rated" in problems[0].metadata else "length"}
    if not levels and 2 * len(names) > len(problems):
        levels = [*{_plain(name): name for name in [*names, *reversed(names)]}.values()]  # as each is first spelled
        if len(levels) > _MOST_LEVELS:
            raise InvalidProblem(f"The difficulties have {len(levels):,} names, and the limit is {_MOST_LEVELS}.")
        ranks = list(map(_rank_by_meaning, levels))
        found["ordered"] = None not in ranks
        if found["ordered"]:
            levels = [name for _, name in sorted(zip(ranks, levels, strict=True))]
    rated = [problem.difficulty for problem in problems if "level" not in problem.metadata]
    return found | {"levels": levels, "difficulty_edges": list(range(len(levels))) if levels else edges_of(rated)}


def _rank_by_meaning(name: str) -> int | None:
    """For a known word such as `hard`, or a numbered one such as `Level 3`."""
    if numbered := re.fullmatch(r"(?:level|grade|tier|difficulty|depth|l)\W*(\d{1,9})", _plain(name)):
        return int(numbered[1])
    return _EASY_TO_HARD.index(_plain(name)) if _plain(name) in _EASY_TO_HARD else None


def edges_of(difficulties: Sequence[float]) -> list[float]:
    """One stratum a value, or if there are many, strata of about equal size."""
    values = sorted(set(difficulties))
    if len(values) <= _MOST_STRATA:
        return values
    return sorted(set(np.quantile(difficulties, np.arange(5) / 5, method="higher").tolist()))


def _plain(level: str) -> str:
    """A difficulty's name is no part of the text, so its spellings are one."""
    return unicodedata.normalize("NFKC", level).casefold().replace("_", " ").removesuffix(".")
