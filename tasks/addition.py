"""Addition of two long numbers. What makes a sum hard is a carry that ripples through many columns.

Operands stay text throughout, so a sum of any length is exact.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from numpy.random import Generator
from pydantic import Field

from mdm import Axis, Cell, Drawing, Fields, Frame, InvalidProblem, Layout, Problem, Stratum, Task, quote

from .numerals import refuse_scientific_notation
from .paper_layout import PaperLayout

if TYPE_CHECKING:
    from torch import Tensor

DIGITS = "0123456789"

_TAG = re.compile(r"</?\|?\w+\|?>|\[/?[A-Z]+\]|\\[()\[\]n]")  # <s>, [SEP], LaTeX's brackets, an escaped line break
_WORDED = re.compile(r"(\D*?)(?<!\.)([0-9]+)\s*(\+|plus|added to|and|to)\s*([0-9]+)(\D*)", re.IGNORECASE)
# Any other word might change the question, as `twice` or `minus` would.
_HARMLESS = re.compile(
    r"(?:[\s.,:;?=$|()<>\[\]'`]|\b(?:q|a|question|answer|problem|input|output|what|s|is|the|sum|total|result|value|of"
    r"|add|compute|calculate|evaluate|find|solve|work|out|please|how|much|does|equals?|to|together|up|following)\b)*",
    re.IGNORECASE,
)


class ColumnLayout(Layout["Addition"]):
    """One position a column of the sum, with the two operand digits as its context."""

    context_size = 2

    def vocabulary(self) -> str:
        return DIGITS

    def length(self) -> int:
        return self.task.answer_length

    def axes(self) -> list[Axis]:
        return [Axis(self.length(), "rotary")]

    def frame(self, prompt: str) -> Frame:
        length = self.length()
        return Frame([None] * length, np.arange(length)[:, None], context=columns(prompt, length))


class NeighbourLayout(ColumnLayout):
    """The same, but two heads attend only to the column below. A long chain then looks like many short ones."""

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        below = (query[0] + 1).clamp(max=self.length() - 1)  # the last column has only itself
        return [16.0 * (key[0] != below)] * 2

    def axes(self) -> list[Axis]:
        """The column, and whether it is the last."""
        return [Axis(self.length(), "relation"), Axis(2, "embedding")]

    def frame(self, prompt: str) -> Frame:
        places = np.arange(self.length())
        return replace(super().frame(prompt), coordinates=np.column_stack([places, places == places[-1]]))


@dataclass(kw_only=True)
class Addition(Task):
    """`958+47` has the answer `1005`. Difficulty: the longest run of columns whose digits sum to 9.

    Options:
        digits: the length of an operand; shorter ones are padded with zeros.
        paper_tests: a stratum's test problems have one chain, exactly as long as its lower edge.
        leading_zeros: if false, generated operands have exactly `digits` digits, as in the paper.
        zeros: the chance that a digit of a generated operand is replaced by 0. A digit beside a 0 predicts its
            column of the sum by itself, which shows a model with learned positions where each column's digits stand.
    """

    digits: Annotated[int, Field(gt=0, le=10_000)] = 32
    paper_tests: bool = False
    leading_zeros: bool = True
    zeros: Annotated[float, Field(ge=0, lt=1)] = 0.0

    description = "Add two long numbers. Difficulty is the longest run of columns through which a carry would ripple."
    error_facts: ClassVar = {
        "wrong digits": "How many digits of the sum are wrong.",
        "off by": "How far the first wrong digit to be written is from the right one. A missed carry makes 1.",
        "place": "Where that digit lies. A chain is a run of columns that pass a carry on; its top takes the carry.",
        "chain columns below it": "How many columns the carry had to cross to reach that digit.",
    }
    symbols = DIGITS + "+"
    layouts: ClassVar = {"inplace": ColumnLayout, "neighbours": NeighbourLayout, "paper": PaperLayout}
    problem_columns = (*Task.problem_columns, "expression", "context")
    answer_columns = (*Task.answer_columns, "sum", "total", "ab", "c", "result", "target", "completion")

    @property
    def edges(self) -> list[int]:
        return [edge for edge in (0, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28) if edge <= self.digits]

    @property
    def prompt_length(self) -> int:
        return 2 * self.digits + 1

    @property
    def answer_length(self) -> int:
        return self.digits + 1

    def generate(self, rng: Generator) -> Problem:
        operands = rng.integers(10, size=(2, self.digits))
        if not self.leading_zeros:
            operands[:, 0] = rng.integers(1, 10, 2)
        if self.zeros:
            operands[rng.random(operands.shape) < self.zeros] = 0
        return _from_digits(operands)

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        """Plants a chain at a random offset, between two columns that do not sum to 9."""
        longest = int(min(stratum.high - 1, self.digits))
        shortest = min(int(stratum.low), longest)
        length = shortest if self.paper_tests else rng.integers(shortest, longest + 1)
        start = rng.integers(self.digits - length + 1)
        top, bottom = rng.integers(10, size=(2, self.digits))
        not_nine = (9 - top + rng.integers(1, 10, self.digits)) % 10
        guarded = slice(None) if self.paper_tests else slice(max(start - 1, 0), start + length + 1)
        bottom[guarded] = not_nine[guarded]
        bottom[start : start + length] = 9 - top[start : start + length]
        if not self.leading_zeros:
            in_chain = start == 0 and length > 0
            top[0] = rng.integers(1, 5 if in_chain else 10)
            bottom[0] = 9 - top[0] if in_chain else rng.choice([d for d in range(1, 10) if d + top[0] != 9])
        yield _from_digits(np.stack([top, bottom]))

    def solve(self, prompt: str) -> Problem:
        operands = _worded_operands(prompt) or re.split(r"(?<![eE])\+", prompt)
        if len(operands) != 2:
            raise InvalidProblem(f"{quote(prompt)} is not a sum of two numbers, such as 958+47")
        return _add(*map(_whole_number, operands))

    def canonical(self, prompt: str) -> str:
        return "+".join(sorted(prompt.split("+")))

    def order(self, problem: Problem) -> range:
        return range(self.digits, -1, -1)

    def dependencies(self, problem: Problem) -> list[list[int]]:
        """A digit needs the one below it only if that column passes a carry on."""
        below = columns(problem.prompt, self.answer_length)[1:]
        return [[unit + 1] if int(a) + int(b) == 9 else [] for unit, (a, b) in enumerate(below)] + [[]]

    def describe_error(self, problem: Problem, units: Sequence[str], first: int | None) -> dict[str, str | int]:
        """The top of a chain is the digit that takes the carry which the chain passes on."""
        right = self.units(problem)
        facts: dict[str, str | int] = {"wrong digits": sum(a != b for a, b in zip(units, right, strict=True))}
        if first is None:
            return facts
        nines = [int(a) + int(b) == 9 for a, b in columns(problem.prompt, self.answer_length)]
        below = len(list(takewhile(bool, nines[first + 1 :])))
        place = "inside a chain" if nines[first] else "top of a chain" if below else "outside any chain"
        miss = (int(units[first]) - int(right[first])) % 10 if units[first] in tuple(DIGITS) else None
        off_by = "no digit" if miss is None else min(miss, 10 - miss)
        return facts | {"off by": off_by, "place": place, "chain columns below it": below}

    def prompt_symbols(self, prompt: str) -> list[str]:
        return list("+".join(operand.zfill(self.digits) for operand in prompt.split("+")))

    def units(self, problem: Problem) -> list[str]:
        return list(problem.answer.zfill(self.answer_length))

    def clues(self, prompt: str) -> list[None]:
        return [None] * self.answer_length

    def join(self, prompt: str, units: Sequence[str]) -> str:
        return _trim("".join(units))

    def check_size(self, prompt: str) -> None:
        size = max(map(len, prompt.split("+")))
        if size > self.digits:
            raise InvalidProblem(
                f"an operand has {size} digits, and the model holds {self.digits}; raise --task.digits"
            )

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        top, bottom = (operand.rjust(len(units)) for operand in prompt.split("+"))
        answer = [Cell(text, unit) for unit, text in enumerate(units)]
        return Drawing([[Cell(f"  {top}")], [Cell(f"+ {bottom}")], [Cell("= "), *answer]])

    def parse_record(self, text: str) -> dict[str, str]:
        """`a+b`, `a+b=c`, the same in words or between delimiters, or as columns without a header."""
        worded = re.fullmatch(r"(.*?[0-9]\D+[0-9]+\D*?[=?:\t]\s*)([0-9]+\D*)", text)
        if worded and _worded_operands(worded[1]):
            return {"problem": worded[1], "answer": worded[2]}
        if _worded_operands(text):
            return {"problem": text}
        cells = [cell.strip('" ') for cell in re.split(r"[=,;\t|]", text)]
        is_sum = re.search(r"(?<![eE])\+", text)
        if len(cells) == 1 and not is_sum:
            cells = text.split()
        names = ["problem", "answer"] if is_sum else ["a", "b", "answer"]
        if len(cells) > len(names) or (is_sum and "+" not in cells[0]):
            raise InvalidProblem(f"{quote(text)} is not a+b or a+b=c, with no separators inside a number")
        return dict(zip(names, cells, strict=False)) if len(cells) > 1 else {"problem": text}

    def prompt_from(self, fields: Fields) -> str | None:
        whole = super().prompt_from(fields)
        has_operands = (
            not self.problem_column and {"a", "b"} <= fields.keys() and (fields["a"] or fields["b"] or not whole)
        )
        return f"{fields['a']}+{fields['b']}" if has_operands else whole

    def columns_hint(self) -> str:
        return f"Call the operands' columns a and b, or the whole sum's one of: {', '.join(self.problem_columns)}"

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        number = _whole_number(_TAG.sub("", answer).strip().strip("$|").removesuffix("."))
        if number != problem.answer and _trim(number[::-1]) in (
            problem.answer,
            _add(*problem.prompt[::-1].split("+")).answer,
        ):
            raise InvalidProblem(f"the digits of {quote(number)} are reversed; write the highest digit first")
        return super().with_answer(problem, number)


def columns(prompt: str, width: int) -> list[tuple[str, str]]:
    """The operands' digits side by side, most significant first."""
    top, bottom = prompt.split("+")
    return list(zip(top.zfill(width), bottom.zfill(width), strict=True))


def _add(top: str, bottom: str) -> Problem:
    prompt = f"{top}+{bottom}"
    digits, carry, chain, longest = [], 0, 0, 0
    for a, b in reversed(columns(prompt, max(len(top), len(bottom)) + 1)):
        column = int(a) + int(b)
        chain = chain + 1 if column == 9 else 0
        longest = max(longest, chain)
        carry, digit = divmod(column + carry, 10)
        digits.append(DIGITS[digit])
    return Problem(prompt, _trim("".join(reversed(digits))), longest)


def _from_digits(operands: np.ndarray) -> Problem:
    return _add(*(_trim("".join(map(str, operand))) for operand in operands.tolist()))


def _worded_operands(text: str) -> list[str] | None:
    """The two numbers of `What is 407 plus 598?` or `$407+598=$`, if the text asks for their sum and nothing else."""
    match = _WORDED.fullmatch(_TAG.sub(" ", text))
    if not (match and _HARMLESS.fullmatch(f"{match[1]} {match[5]}")):
        return None
    says_to_add = match[3].lower() not in ("and", "to") or re.search("sum|add|total", match[1], re.IGNORECASE)
    return [match[2], match[4]] if says_to_add else None


def _whole_number(text: str) -> str:
    text = text.strip().removeprefix("'")  # a spreadsheet's mark for "keep this as text"
    refuse_scientific_notation(text)
    if not re.fullmatch(r"[0-9]+", text):
        raise InvalidProblem(f"{quote(text)} is not a whole number of plain digits")
    return _trim(text)


def _trim(number: str) -> str:
    return number.lstrip("0") or "0"
