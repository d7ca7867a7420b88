"""ListOps: nested MAX, MIN, MED and SM (sum modulo 10) over digits. Depth makes it hard."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NamedTuple

from numpy.random import Generator
from pydantic import Field

from mdm import Axis, Cell, Drawing, Frame, InvalidProblem, Layout, Problem, Stratum, Task, UserError, quote

from .paper_layout import PaperLayout

if TYPE_CHECKING:
    from torch import Tensor

DIGITS = tuple("0123456789")
OPERATORS = ("[MAX", "[MIN", "[MED", "[SM")
MAX_NESTING = 200
_NESTING_CHANCE = 0.6
_ATTEMPTS = 100_000
_LETTERS = dict(zip(OPERATORS, "XNDS", strict=True))
_PAPER_LENGTH = 200  # positions, for a prompt as characters, a separator and the answer


class Node(NamedTuple):
    """A digit, or an operator over earlier nodes. An expression is its nodes in post-order."""

    symbol: str
    children: tuple[int, ...] = ()
    height: int = 0


class TreeLayout(Layout["ListOps"]):
    """One position a digit or closing bracket. A bracket takes its operator's value, and has it as context."""

    context_size = 1

    def vocabulary(self) -> tuple[str, ...]:
        return DIGITS + OPERATORS

    def length(self) -> int:
        return self.task.max_operators * self.task.max_arguments + 1

    def axes(self) -> list[Axis]:
        """A node's number, its parent's (the root is its own), and how many arguments it has."""
        return [*[Axis(self.length(), "relation")] * 2, Axis(self.task.max_arguments + 1, "embedding")]

    def frame(self, prompt: str) -> Frame:
        nodes = parse(prompt)
        parents = {child: index for index, node in enumerate(nodes) for child in node.children}
        return Frame(
            tokens=[None if node.children else node.symbol for node in nodes],
            coordinates=[(index, parents.get(index, index), len(node.children)) for index, node in enumerate(nodes)],
            context=[[node.symbol] for node in nodes],
        )

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        """Three heads attend to an operator's own arguments."""
        return [8.0 * ((key[1] != query[0]) | (key[0] == query[0]))] * 3


class CharacterLayout(PaperLayout["ListOps"]):
    """A bracket, a letter for the operator, and a space before each argument. Only the answer's digits are read."""

    has_fillers = True
    padded_to = _PAPER_LENGTH

    def symbols(self) -> list[str]:
        return [*DIGITS, *_LETTERS.values(), "[", "]", " "]

    def length(self) -> int:
        """The paper's, and in proportion for larger expressions."""
        return max(self.padded_to, self.padded_to * self.task.prompt_length // ListOps().prompt_length)

    def spell(self, prompt: str) -> list[str]:
        return list(_as_characters(prompt))

    def read(self, prompt: str, written: Sequence[str]) -> list[str]:
        return list(written[: prompt.count("]")])


@dataclass(kw_only=True)
class ListOps(Task):
    """`[MAX 2 [MIN 3 4 ] 1 ]` has the answer `3 3`: each operator's value, in post-order. Difficulty: depth.

    Options:
        max_depth: the deepest expression in training; each further level is half as likely.
        max_operators, max_arguments: the most operators in an expression, and arguments of one.
        median: MED of an even count is the `mean` of the middle two, rounded down, or the `upper` one.
        paper_trees: grow expressions as the paper does. One branch is forced to the depth that was drawn, the others
            draw their own, and an expression that is too large draws its depth again.
    """

    max_depth: Annotated[int, Field(ge=1, le=12)] = 5
    max_operators: Annotated[int, Field(gt=0, le=10_000)] = 20
    max_arguments: Annotated[int, Field(ge=2, le=1000)] = 4
    median: Literal["mean", "upper"] = "mean"
    paper_trees: bool = False

    description = "Work out every operator of a nested expression over digits. Difficulty is the depth of the nesting."
    symbols = (*DIGITS, *OPERATORS, "]")
    layouts: ClassVar = {"inplace": TreeLayout, "paper": CharacterLayout}
    problem_columns = (*Task.problem_columns, "source", "expression")
    answer_columns = (*Task.answer_columns, "target", "value", "label")

    def __post_init__(self) -> None:
        if self.max_operators < self.max_depth:
            raise UserError(f"--task.max_operators must be at least --task.max_depth ({self.max_depth}).")

    @property
    def edges(self) -> range:
        return range(1, self.max_depth + 1)

    @property
    def prompt_length(self) -> int:
        return self.max_operators * (self.max_arguments + 1) + 1

    @property
    def answer_length(self) -> int:
        return self.max_operators

    def generate(self, rng: Generator) -> Problem:
        random = Random(int(rng.integers(2**63)))  # many small draws: Python's are ten times as fast
        while True:
            depth = random.choices(self.edges, [0.5**depth for depth in self.edges])[0]
            if problem := self._grow(random, depth) if self.paper_trees else self._of_depth(random, depth):
                return problem

    def construct(self, rng: Generator, stratum: Stratum) -> Iterator[Problem]:
        if depths := [depth for depth in self.edges if depth in stratum]:
            yield self._of_depth(Random(int(rng.integers(2**63))), int(rng.choice(depths)))

    def solve(self, prompt: str) -> Problem:
        # The public files wrap the same symbols in the parentheses of a binary parse.
        symbols = re.findall(r"\[\s*[A-Z]*|\]|[^\s()\[\],]+", prompt.upper())
        return self._evaluate(" ".join("".join(symbol.split()) for symbol in symbols))

    def order(self, problem: Problem) -> list[int]:
        return [node.height - 1 for node in parse(problem.prompt) if node.children]

    def dependencies(self, problem: Problem) -> list[list[int]]:
        nodes = parse(problem.prompt)
        units = {index: unit for unit, index in enumerate(i for i, node in enumerate(nodes) if node.children)}
        return [[units[child] for child in nodes[index].children if child in units] for index in units]

    def prompt_symbols(self, prompt: str) -> list[str]:
        return prompt.split()

    def units(self, problem: Problem) -> list[str]:
        return problem.answer.split()

    def join(self, prompt: str, units: Sequence[str]) -> str:
        return " ".join(units)

    def check_size(self, prompt: str) -> None:
        counts = [len(node.children) for node in parse(prompt) if node.children]
        if len(counts) > self.max_operators:
            raise InvalidProblem(
                f"the expression has {len(counts)} operators, and the model holds {self.max_operators}; "
                "raise --task.max_operators"
            )
        if max(counts) > self.max_arguments:
            raise InvalidProblem(
                f"an operator has {max(counts)} arguments, and the model holds {self.max_arguments}; "
                "raise --task.max_arguments"
            )

    def draw(self, prompt: str, units: Sequence[str]) -> Drawing:
        """An outline with one operator a line, each beside its value."""
        nodes = parse(prompt)
        operators = [index for index, node in enumerate(nodes) if node.children]

        def outline(index: int, indent: str) -> Iterator[list[Cell]]:
            node, unit = nodes[index], operators.index(index)
            arguments = " ".join("[…]" if nodes[child].children else nodes[child].symbol for child in node.children)
            yield [Cell(f"{indent}{node.symbol[1:]} {arguments} = "), Cell("".join(units[unit : unit + 1]), unit)]
            for child in node.children:
                if nodes[child].children:
                    yield from outline(child, indent + "    ")

        return Drawing(list(outline(len(nodes) - 1, "")))

    def parse_record(self, text: str) -> dict[str, str]:
        """An expression, with its value before or after it."""
        parts = re.fullmatch(r"([^(\[]*)([(\[].*[)\]])([^)\]]*)", text)
        if not parts:
            return {"problem": text}
        return {"problem": parts[2], "answer": " ".join(re.findall(r'[^\s,;|="]+', f"{parts[1]} {parts[3]}"))}

    def with_answer(self, problem: Problem, answer: str) -> Problem:
        """A file gives every operator's value, or only the whole expression's."""
        values = answer.replace(",", " ").split()
        if values not in (self.units(problem), self.units(problem)[-1:]):
            raise InvalidProblem(f"the given answer {quote(answer)} is wrong; the value is {problem.answer[-1]}")
        return problem

    def _of_depth(self, random: Random, depth: int) -> Problem:
        for _ in range(_ATTEMPTS):
            if problem := self._grow(random, depth):
                return problem
        raise UserError(f"Expressions of depth {depth} hardly ever fit --task.max_operators; raise it.")

    def _grow(self, random: Random, depth: int) -> Problem | None:
        """A tree no deeper than `depth`; None if it falls short of that, or is too large."""
        symbols: list[str] = []

        def grow(levels: int, forced: bool) -> int:
            symbols.append(random.choice(OPERATORS))
            below, arguments = 0, random.randint(2, self.max_arguments)
            deepest = random.randrange(arguments) if forced else None
            for argument in range(arguments):
                nests = levels > 1 and (argument == deepest or random.random() < _NESTING_CHANCE)
                if nests and len(symbols) <= self.prompt_length:
                    is_beside = self.paper_trees and argument != deepest
                    below = max(
                        below, grow(random.randint(1, levels - 1) if is_beside else levels - 1, argument == deepest)
                    )
                else:
                    symbols.append(random.choice(DIGITS))
            symbols.append("]")
            return below + 1

        reached, prompt = grow(depth, self.paper_trees), " ".join(symbols)
        fits = symbols.count("]") <= self.max_operators and len(symbols) <= self.prompt_length
        if fits and self.paper_trees:
            fits = len(_as_characters(prompt)) + 1 + self.answer_length <= CharacterLayout(self).length()
        return self._evaluate(prompt) if fits and reached == depth else None

    def _evaluate(self, prompt: str) -> Problem:
        nodes = parse(prompt)
        values: list[int] = []
        for node in nodes:
            arguments = sorted(values[child] for child in node.children)
            values.append(self._apply(node.symbol, arguments) if arguments else int(node.symbol))
        answer = " ".join(str(value) for value, node in zip(values, nodes, strict=True) if node.children)
        return Problem(prompt, answer, nodes[-1].height)

    def _apply(self, operator: str, rising: list[int]) -> int:
        lower, upper = rising[(len(rising) - 1) // 2], rising[len(rising) // 2]
        median = upper if self.median == "upper" else (lower + upper) // 2
        return {"[MAX": rising[-1], "[MIN": rising[0], "[MED": median, "[SM": sum(rising) % 10}[operator]


def _as_characters(prompt: str) -> str:
    """`[MAX 2 [MIN 3 4 ] 1 ]` as `[X 2 [N 3 4] 1]`."""
    return re.sub(r"\[[A-Z]+", lambda operator: f"[{_LETTERS[operator[0]]}", prompt).replace(" ]", "]")


@lru_cache(maxsize=1)  # encoding a problem asks several times in a row
def parse(prompt: str) -> list[Node]:
    nodes: list[Node] = []
    unclosed: list[tuple[str, list[int]]] = []
    for symbol in prompt.split():
        if symbol not in ListOps.symbols:
            raise InvalidProblem(f"{quote(symbol)} is not a digit, a bracket, or one of [MAX, [MIN, [MED and [SM")
        if not unclosed and (nodes or symbol not in OPERATORS):
            raise InvalidProblem(f"{quote(symbol)} stands outside the expression's brackets")
        if symbol in OPERATORS:
            unclosed.append((symbol, []))
            if len(unclosed) > MAX_NESTING:
                raise InvalidProblem(f"the expression is nested beyond the limit of {MAX_NESTING} levels")
            continue
        if symbol == "]":
            operator, children = unclosed.pop()
            if not children:
                raise InvalidProblem(f"{operator} ] has no arguments")
            nodes.append(Node(operator, tuple(children), 1 + max(nodes[child].height for child in children)))
        else:
            nodes.append(Node(symbol))
        if unclosed:
            unclosed[-1][1].append(len(nodes) - 1)
    if unclosed or not nodes:
        raise InvalidProblem(f"{unclosed[-1][0]} is never closed" if unclosed else "there is no expression")
    return nodes
