"""A shuffled program, whose lines read one another. The right order differs from problem to problem, and branches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from random import Random
from string import ascii_letters
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple
from zlib import crc32

from numpy.random import Generator
from pydantic import Field

from mdm import Axis, Cell, Drawing, Frame, InvalidProblem, Layout, Problem, Stratum, Task, quote

if TYPE_CHECKING:
    from torch import Tensor

DIGITS = "0123456789"
_READS = (0, 0, 1, 1, 2)  # a natural line draws from these how many others it reads


class Assignment(NamedTuple):
    """A line's value is its constant plus the values of the lines that it reads."""

    reads: tuple[int, ...]
    constant: int


class LineLayout(Layout["Program"]):
    """One position a line. It takes the line's value, and has its constant as context."""

    context_size = 1

    def vocabulary(self) -> str:
        return DIGITS[: self.task.modulus]

    def length(self) -> int:
        return self.task.lines

    def axes(self) -> list[Axis]:
        """A line's number, those of the two that it reads (or its own again), and how many it reads."""
        return [*[Axis(self.length(), "relation")] * 3, Axis(3, "embedding")]

    def frame(self, prompt: str) -> Frame:
        lines = parse(prompt)
        return Frame(
            tokens=[None] * len(lines),
            coordinates=[(own, *(*line.reads, own, own)[:2], len(line.reads)) for own, line in enumerate(lines)],
            context=[[str(line.constant)] for line in lines],
        )

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        """A head for each of the lines that a line reads."""
        return [8.0 * (key[0] != query[1]), 8.0 * (key[0] != query[2])]


@dataclass(kw_only=True)
class Program(Task):
    """`a=c+1 b=2 c=b+d d=1` has the answer `1201`: each line's value modulo 3. Difficulty: the longest chain of reads.

    Options:
        lines: of a generated program, and the most that the model holds.
        modulus: values run from 0 to one less than this.
        any_order: programs that differ only in the order of their lines are one problem, and share a split.
    """

    lines: Annotated[int, Field(ge=4, le=len(ascii_letters))] = 16
    modulus: Annotated[int, Field(ge=2, le=10)] = 3
    any_order: bool = True

    symbols = (*ascii_letters, *DIGITS, "=", "+", " ")
    layouts: ClassVar = {"inplace": LineLayout}
    problem_columns = (*Task.problem_columns, "program")

    def __post_init__(self) -> None:
        vars(self)["description"] = (
            f"Work out every line of a shuffled program, in which a line adds up others, modulo {self.modulus}. "
            "Difficulty is the longest chain of lines that read one another."
        )

    @property
    def edges(self) -> list[int]:
        return [self.lines * quarter // 4 for quarter in range(4)]

    @property
    def prompt_length(self) -> int:
        return len("a=b+c ") * self.lines - 1

    @property
    def answer_length(self) -> int:
        return self.lines

    def generate(self, rng: Generator) -> Problem:
        return self._grow(Random(int(rng.integers(2**63))), chain=0)

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        if depths := [depth for depth in range(self.lines) if depth in stratum]:
            yield self._grow(Random(int(rng.integers(2**63))), chain=int(rng.choice(depths)))

    def solve(self, prompt: str) -> Problem:
        tidy = " ".join(re.sub(r"\s*([=+])\s*", r"\1", re.sub("[;,]", " ", prompt)).split())
        lines = parse(tidy)
        if (largest := max(line.constant for line in lines)) >= self.modulus:
            raise InvalidProblem(f"the constant {largest} is not below --task.modulus ({self.modulus})")
        values, depths = [0] * len(lines), _depths(lines)
        for index in sorted(range(len(lines)), key=depths.__getitem__):
            values[index] = (lines[index].constant + sum(values[other] for other in lines[index].reads)) % self.modulus
        return Problem(tidy, "".join(map(str, values)), max(depths))

    def order(self, problem: Problem) -> list[int]:
        return _depths(parse(problem.prompt))

    def dependencies(self, problem: Problem) -> list[tuple[int, ...]]:
        return [line.reads for line in parse(problem.prompt)]

    def clues(self, prompt: str) -> list[None]:
        return [None] * len(parse(prompt))

    def canonical(self, prompt: str) -> str:
        """The names do not matter. Each line is known by its constant, and by what the lines that it reads are."""
        lines = parse(prompt)
        if not self.any_order:
            return " ".join(f"{sorted(line.reads)}{line.constant}" for line in lines)
        forms, depths = [0] * len(lines), _depths(lines)
        for index in sorted(range(len(lines)), key=depths.__getitem__):
            reads = sorted(forms[other] for other in lines[index].reads)
            forms[index] = crc32(f"{reads}{lines[index].constant}".encode())
        return str(sorted(forms))

    def check_size(self, prompt: str) -> None:
        if (count := len(parse(prompt))) > self.lines:
            raise InvalidProblem(f"the program has {count} lines, and the model holds {self.lines}; raise --task.lines")

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        """The lines in an order in which they can be worked out, each beside its value."""
        texts, depths = prompt.split(), _depths(parse(prompt))
        in_order = sorted(range(len(texts)), key=depths.__getitem__)
        lines = [[Cell(f"{texts[i]:<6}→ "), Cell("".join(units[i : i + 1]), i)] for i in in_order]
        return Drawing([[Cell(f"modulo {self.modulus}")], *lines])

    def _grow(self, random: Random, chain: int) -> Problem:
        """Each line reads earlier ones, and the first `chain` of them the one before. Then they are shuffled."""
        names, lines = random.sample(ascii_letters[: self.lines], self.lines), []
        for index, name in enumerate(names):
            terms = random.sample(names[:index], min(random.choice(_READS), index))
            if 0 < index <= chain and names[index - 1] not in terms:
                terms[:1] = [names[index - 1]]
            if len(terms) < 2:
                terms.append(str(random.randrange(self.modulus)))
            lines.append(f"{name}={'+'.join(terms)}")
        return self.solve(" ".join(sorted(lines, key=lambda line: ascii_letters.index(line[0]))))


def _depths(lines: Sequence[Assignment]) -> list[int]:
    """For each line, the longest chain of reads that ends in it."""
    depths = [0] * len(lines)
    try:
        for index in TopologicalSorter({index: line.reads for index, line in enumerate(lines)}).static_order():
            depths[index] = max((depths[other] + 1 for other in lines[index].reads), default=0)
    except CycleError:
        raise InvalidProblem("some lines read one another in a circle") from None
    return depths


@lru_cache(maxsize=1)  # encoding a problem asks several times in a row
def parse(prompt: str) -> list[Assignment]:
    texts = prompt.split() or [""]
    numbers = {text[:1]: number for number, text in enumerate(texts)}
    lines = []
    for number, text in enumerate(texts):
        if not re.fullmatch(r"[a-zA-Z]=([0-9]|[a-zA-Z](\+[a-zA-Z0-9])?|[0-9]\+[a-zA-Z])", text):
            raise InvalidProblem(f"{quote(text)} is not a line such as a=2, b=a+1 or c=a+b")
        if numbers[text[0]] != number:
            raise InvalidProblem(f"{text[0]} is set twice")
        terms = text[2::2]
        if unknown := [term for term in terms if term not in numbers and term not in DIGITS]:
            raise InvalidProblem(f"{unknown[0]} is never set")
        reads = tuple(numbers[term] for term in terms if term in numbers)
        lines.append(Assignment(reads, sum(int(term) for term in terms if term in DIGITS)))
    return lines
