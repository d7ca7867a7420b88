"""The Countdown task, and its in-place layout."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt

from mdm import (
    Axis,
    Cell,
    Drawing,
    Fields,
    Frame,
    InvalidProblem,
    Layout,
    Problem,
    Stratum,
    Task,
    UserError,
    column_name,
    quote,
)

from ..paper_layout import PaperLayout
from .expressions import is_expression_for
from .solver import MAX_NUMBERS, OPERATORS, fault_in, search

if TYPE_CHECKING:
    from torch import Tensor

MAX_DIGITS = 6
MAX_PRODUCT = 10**18  # of the numbers, each plus one: every result then fits in 64 bits
_PUNCTUATION = ("=", ",")
_ABSENT = "<absent>"
_ATTEMPTS = 1000


class NumberLayout(Layout["Countdown"]):
    """A token a number, and four positions an equation: a, operator, b, result.

    Every position has the numbers and the target as context, each with the numbers in another
    order. What the network learns about one way to combine them then serves for all the orders.
    """

    def __init__(self, task: Countdown) -> None:
        super().__init__(task)
        self.context_size = task.numbers + 1
        orders = [order for order in permutations(range(task.numbers)) if order[0] < order[1]]
        self.orders = [orders[place * len(orders) // self.length()] for place in range(self.length())]

    def vocabulary(self) -> list[str]:
        return [_ABSENT, *OPERATORS, *map(str, range(self.task.max_result + 1))]

    def length(self) -> int:
        return 4 * (self.task.numbers - 1)

    def axes(self) -> list[Axis]:
        return [Axis(self.length(), "embedding")]

    def frame(self, prompt: str) -> Frame:
        """A problem with fewer numbers than the model holds takes the last equations."""
        numbers, target = _split(prompt)
        absent = self.task.numbers - len(numbers)
        places = range(4 * absent, self.length())
        rising = [*[_ABSENT] * absent, *map(str, sorted(numbers))]
        context = [[*(rising[index] for index in self.orders[place]), str(target)] for place in places]
        return Frame([None] * len(places), [[place] for place in places], context)

    def features(self) -> np.ndarray:
        """A number's size, and its place in cycles of several lengths."""
        values = np.arange(self.task.max_result + 1)[:, None]
        angles = 2 * np.pi * values / np.array([2, 3, 4, 5, 7, 9, 13, 19, 29, 47, 83, 151, 401])
        size = 6 * values / self.task.max_result - 1
        features = np.hstack([np.sin(angles), np.cos(angles), size, np.log1p(values) - 2.5])
        return np.pad(features, ((len(self.vocabulary()) - len(values), 0), (0, 0)))

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        """Three heads read a position's own equation: a with the operator, b, and the result."""
        elsewhere, role = query[0] // 4 != key[0] // 4, key[0] % 4
        return [8.0 * (elsewhere | other_role) for other_role in (role > 1, role != 2, role != 3)]

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        written = [(text, unit) for text, unit in super().write(problem) if text not in _PUNCTUATION]
        if (peak := max(int(text) for text, _ in written if text.isdecimal())) > self.task.max_result:
            raise InvalidProblem(
                f"the answer reaches {peak}; raise --task.max_result from {self.task.max_result} in training"
            )
        return written

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        equations = (written[start : start + 4] for start in range(0, len(written), 4))
        return [unit for a, operator, b, result in equations for unit in (a, operator, b, "=", result, ",")][:-1]


class CappedLayout(NumberLayout):
    """The same, for any problem: a value beyond `max_result` is one token, which makes a chain wrong.

    So a problem whose reference answer passes through such a value is still asked, and is not left out of the score.
    """

    def write(self, problem: Problem) -> list[tuple[str, int | None]]:
        written = [(text, unit) for text, unit in Layout.write(self, problem) if text not in _PUNCTUATION]
        return [(text if text in self.token_ids else _ABSENT, unit) for text, unit in written]


class PaperCountdownLayout(PaperLayout["Countdown"]):
    separator = "|"
    has_fillers = True
    padded_to = 60


@dataclass(kw_only=True)
class Countdown(Task):
    """`86,28,13,31,96` is four numbers and a target; `86+28=114,31-13=18,114-18=96` is one right answer.

    Difficulty: the number of ways to reach the target. Fewer is harder.

    Options:
        numbers, max_number: how many numbers a problem has, each from 1 to `max_number`.
        min_target, max_target: the range of the target.
        max_result: the largest value that a reference answer may pass through.
        targets: the target is `uniform` among those that the numbers reach, as in the CD4 files, or
            drawn `by_ways`: it is where a random way ends, which makes easy problems common.
        chains: a generated problem's answer is its `simplest` chain, or as in the CD4 files a `random` way, with the
            operands of a sum or product in either order.
        easier: the share of natural problems that are smaller, with a number fewer or lower numbers. A model learns
            its arithmetic from those. The strata have none.
        avoid_public_tests: never generate a problem of the public CD3 and CD4 test files.
        without_targets: never generate a problem with one of these targets. The published training files have none
            of their test's.
    """

    numbers: Annotated[int, Field(ge=2, le=MAX_NUMBERS)] = 4
    max_number: Annotated[int, Field(ge=1, lt=10**MAX_DIGITS)] = 99
    min_target: NonNegativeInt = 10
    max_target: Annotated[int, Field(ge=0, lt=10**MAX_DIGITS)] = 100
    max_result: Annotated[int, Field(ge=1, lt=10**MAX_DIGITS)] = 9999
    targets: Literal["uniform", "by_ways"] = "uniform"
    chains: Literal["simplest", "random"] = "simplest"
    easier: Annotated[float, Field(ge=0, le=1)] = 0.0
    avoid_public_tests: bool = True
    without_targets: tuple[int, ...] = ()

    description = "Reach a target with + − × ÷, using each number once. Difficulty counts the ways; fewer is harder."
    error_facts: ClassVar = {
        "first invalid equation": "Which equation of the chain is the first to break a rule, counted from 1.",
        "fault": "The rule that it breaks.",
    }
    symbols = "0123456789+-*/=,"
    edges = (1, 4, 11)
    fewer_is_harder = True
    layouts: ClassVar = {"inplace": NumberLayout, "capped": CappedLayout, "paper": PaperCountdownLayout}

    def __post_init__(self) -> None:
        if self.min_target > self.max_target:
            raise UserError(f"--task.min_target ({self.min_target}) is above --task.max_target ({self.max_target}).")
        if (self.max_number + 1) ** self.numbers > MAX_PRODUCT:
            raise UserError(f"The numbers' product may pass the limit of {MAX_PRODUCT:.0e}. Lower --task.max_number.")
        if self.max_result < max(self.max_number, self.max_target):
            raise UserError("--task.max_result must be at least --task.max_number and --task.max_target.")

    @property
    def prompt_length(self) -> int:
        return self.numbers * (len(str(self.max_number)) + 1) + len(str(self.max_target))

    @property
    def answer_length(self) -> int:
        """Each number is written once and each result twice. Four numbers get the paper's 40."""
        steps = self.numbers - 1
        return max(40, self.prompt_length + 2 * (steps - 1) * len(str(self.max_result)) + 3 * steps)

    def generate(self, rng: Generator) -> Problem:
        return self._draw(rng, is_easier=self.easier > 0 and rng.random() < self.easier)

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        yield self._draw(rng, is_easier=False) if self.easier else self.generate(rng)

    def _draw(self, rng: Generator, is_easier: bool) -> Problem:
        for _ in range(_ATTEMPTS):
            count, largest = self.numbers, self.max_number
            if is_easier and count > 2 and rng.random() < 0.5:
                count -= 1
            elif is_easier:
                largest = int(rng.integers(largest)) + 1
            draws = rng.random(count + 1)  # one call: each costs as much as the search
            numbers = (draws[1:] * largest).astype(np.int64) + 1
            ways, peaks, chains = search(numbers, self.min_target, self.max_target)
            weights = (ways if self.targets == "by_ways" else ways > 0) * (peaks <= self.max_result)
            weights[[t - self.min_target for t in self.without_targets if self.min_target <= t <= self.max_target]] = 0
            totals = weights.cumsum()
            if totals[-1]:
                target = totals.searchsorted(draws[0] * totals[-1], side="right")
                chain = chains[target]
                if self.chains == "random":
                    chain = self._random_chain(numbers, self.min_target + target, ways[target], rng)
                problem = _problem(numbers.tolist(), ways[target], chain)
                if not (self.avoid_public_tests and checksum(self.canonical(problem.prompt)) in _public_tests()):
                    return problem
        raise UserError("The numbers never reach a target in range. Lower --task.min_target.")

    def _random_chain(self, numbers: np.ndarray, target: int, ways: int, rng: Generator) -> np.ndarray:
        """One of the ways that stay within `max_result`. There must be one."""
        while True:
            _, (peak,), (chain,) = search(numbers, target, target, rng.integers(ways))
            if peak <= self.max_result:
                swapped = (chain[:, 1] % 2 == 0) & (rng.random(len(chain)) < 0.5)  # the operators + and *
                return np.where(swapped[:, None], chain[:, [2, 1, 0, 3]], chain)

    def solve(self, prompt: str) -> Problem:
        words = re.findall(r'[^\s,;|\[\]()"]+', re.sub(r"(->|[=:→])(?=\s*\d+\s*$)", " ", prompt))
        for word in words:
            if not re.fullmatch(f"[0-9]{{1,{MAX_DIGITS}}}", word):
                raise InvalidProblem(f"{quote(word)} is not a whole number of at most {MAX_DIGITS} digits")
        if not 3 <= len(words) <= MAX_NUMBERS + 1:
            raise InvalidProblem(f"expected 2 to {MAX_NUMBERS} numbers and then a target, not {quote(prompt)}")
        numbers, target = _split(",".join(words))
        if prod(number + 1 for number in numbers) > MAX_PRODUCT:
            raise InvalidProblem(f"the product of the numbers is beyond the limit of {MAX_PRODUCT:.0e}")
        ways, _, chains = search(np.array(numbers), target, target)
        if not ways[0]:
            raise InvalidProblem(f"{target} cannot be reached from {', '.join(map(str, numbers))} in whole numbers")
        return _problem(numbers, ways[0], chains[0])

    def canonical(self, prompt: str) -> str:
        numbers, target = _split(prompt)
        return f"{sorted(numbers)} {target}"

    def verify(self, problem: Problem, answer: str) -> bool:
        return fault_in(answer, *_split(problem.prompt)) is None

    def order(self, problem: Problem) -> range:
        return range(len(self.units(problem)))

    def dependencies(self, problem: Problem) -> list[list[int]]:
        """An operand needs the result that it is, if any; a result needs the rest of its equation."""
        units = self.units(problem)
        needs: list[list[int]] = [[] for _ in units]
        unused: dict[str, list[int]] = {}
        for start in range(0, len(units), 6):
            for operand in (start, start + 2):
                if unused.get(units[operand]):
                    needs[operand] = [unused[units[operand]].pop()]
            needs[start + 4] = [start, start + 1, start + 2]
            unused.setdefault(units[start + 4], []).append(start + 4)
        return needs

    def faults(self, problem: Problem, units: Sequence[str]) -> list[range]:
        """The first invalid equation, with the comma or the end that closes it."""
        fault = fault_in("".join(units), *_split(problem.prompt))
        ends = [-1, *(unit for unit, text in enumerate(units) if text == ","), len(units)]
        return [range(ends[fault.equation - 1] + 1, ends[fault.equation] + 1)] if fault else []

    def describe_error(self, problem: Problem, units: Sequence[str], first: int | None) -> dict[str, str | int]:
        fault = fault_in("".join(units), *_split(problem.prompt))
        return {"first invalid equation": fault.equation, "fault": fault.kind} if fault else {}

    def units(self, problem: Problem) -> list[str]:
        return re.findall(r"\d+|\D", problem.answer)

    def check_size(self, prompt: str) -> None:
        numbers, target = _split(prompt)
        sizes = {"numbers": len(numbers), "max_number": max(numbers), "max_target": target}
        for option, size in sizes.items():
            if size > getattr(self, option):
                raise InvalidProblem(f"the model has {getattr(self, option)} for --task.{option}; raise it to {size}")

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        numbers, target = _split(prompt)
        rows = [[Cell(f"{' '.join(map(str, numbers))} → {target}")], []]
        for unit, text in enumerate(units):
            if text == ",":
                rows.append([])
            else:
                rows[-1].append(Cell(text, unit))
        return Drawing(rows)

    def parse_record(self, text: str) -> dict[str, str]:
        """The numbers and the target, and perhaps a chain after them."""
        chain = re.search(r"\d+\s*[-+*/×÷x]\s*\d+\s*=.*", text)
        return {"problem": text[: chain.start()], "answer": chain[0]} if chain else {"problem": text}

    def prompt_from(self, fields: Fields) -> str | None:
        """The target has a column of its own, stands in place of an answer, or is the last number of the problem."""
        allowed = [column_name(self.problem_column)] if self.problem_column else fields
        numbers = next((fields.get(name) for name in ("nums", "numbers", "puzzles") if name in allowed), None)
        whole = super().prompt_from(fields)
        bare = (fields[name] for name in self.answer_columns if fields.get(name, "").strip().isdecimal())
        target = fields["target"] if "target" in fields else next(bare, None)
        if target is None:
            return (numbers and f"{numbers},24") if "puzzles" in fields else whole  # the Game of 24's own table
        target = target.strip()
        if numbers is None and whole is None:
            return None
        if not target:
            raise InvalidProblem("the target is missing")
        if numbers is None and re.search(rf"[\s,]{re.escape(target)}\W*$", whole or ""):
            if self.problem_column:
                return whole
            raise InvalidProblem(
                f"the final {target} may be a number or the target; put the numbers under `nums`, or name a column "
                "that ends with the target as --task.problem_column"
            )
        return f"{whole if numbers is None else numbers},{target}"

    def columns_hint(self) -> str:
        return "Put all the numbers into one column, nums, beside target; or the target too, and call it input"

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        if re.fullmatch(rf"=?\s*0*{_split(problem.prompt)[1]}", answer.strip()):
            return problem  # the target, and no chain
        spelled = answer.strip().translate(str.maketrans("×xX÷−;\n", "***/-,,"))
        if is_expression_for(spelled, *_split(problem.prompt)):
            return problem  # it may pass through fractions or below zero, so the solver's chain stands for it
        chain = ",".join(re.sub(r"\s*([-+*/=,])\s*", r"\1", spelled).split())
        if fault := fault_in(chain, *_split(problem.prompt)):
            raise InvalidProblem(f"the given answer {quote(answer)} is wrong: {fault.message}")
        return replace(problem, answer=chain)


def checksum(canonical: str) -> str:
    return f"{zlib.crc32(canonical.encode()):08x}"


@cache
def _public_tests() -> frozenset[str]:
    """The checksums of those files' problems."""
    return frozenset(Path(__file__).with_name("public_tests.txt").read_text(encoding="ascii").split())


def _split(prompt: str) -> tuple[list[int], int]:
    *numbers, target = map(int, prompt.split(","))
    return numbers, target


def _problem(numbers: list[int], ways: np.integer, chain: np.ndarray) -> Problem:
    equations = chain.tolist()
    answer = ",".join([f"{b}{OPERATORS[operator]}{a}={result}" for b, operator, a, result in equations])
    return Problem(",".join(map(str, [*numbers, equations[-1][3]])), answer, int(ways))
