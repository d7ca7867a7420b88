"""Counts the ways to reach each value from some numbers, and checks chains of equations.

A *way* is a sequence of moves, each of which picks two numbers a ≤ b and replaces them with
a + b, a × b, b − a or an exact b ÷ a. Ways are counted over subsets of the numbers instead of one by
one: two halves that are worked out apart combine once for each interleaving of their moves.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import comb
from typing import NamedTuple

_EQUATION = re.compile(r"([0-9]{1,60})([-+*/])([0-9]{1,60})=([0-9]{1,60})")


class Reach(NamedTuple):
    ways: int
    peak: int  # the largest result in `chain`, the last apart; no other way has a smaller one
    chain: tuple[tuple[int, str, int, int], ...]  # its equations: left, operator, right, result


def reachable(numbers: Sequence[int]) -> dict[int, Reach]:
    """Every value that uses each of the numbers exactly once."""
    return _reachable(tuple(sorted(numbers)))


@lru_cache(maxsize=8192)
def _reachable(numbers: tuple[int, ...]) -> dict[int, Reach]:
    if len(numbers) == 1:
        return {numbers[0]: Reach(1, 0, ())}
    found: dict[int, Reach] = {}
    for left, right in _halves(numbers):
        interleavings = comb(len(numbers) - 2, len(left) - 1)
        for a, first in _reachable(left).items():
            for b, second in _reachable(right).items():
                ways = first.ways * second.ways * interleavings
                peak = max(first.peak, second.peak, a if first.chain else 0, b if second.chain else 0)
                for equation in _moves(max(a, b), min(a, b)):
                    known = found.get(equation[3])
                    total = ways + (known.ways if known else 0)
                    if known and known.peak <= peak:
                        found[equation[3]] = Reach(total, known.peak, known.chain)
                    else:
                        found[equation[3]] = Reach(total, peak, (*first.chain, *second.chain, equation))
    return found


def _halves(numbers: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each way to part the positions in two, once: the last number always goes right."""
    for chosen in range(1, 2 ** (len(numbers) - 1)):
        yield (
            tuple(number for index, number in enumerate(numbers) if chosen >> index & 1),
            tuple(number for index, number in enumerate(numbers) if not chosen >> index & 1),
        )


def _moves(high: int, low: int) -> list[tuple[int, str, int, int]]:
    moves = [(high, "+", low, high + low), (high, "-", low, high - low), (high, "*", low, high * low)]
    return [*moves, (high, "/", low, high // low)] if low and high % low == 0 else moves


def fault_in(chain: str, numbers: Sequence[int], target: int) -> str | None:
    """What is wrong with a chain of equations, or None if it solves the problem."""
    available = Counter(numbers)
    for index, text in enumerate(chain.split(","), 1):
        equation = _EQUATION.fullmatch(text)
        if not equation:
            return f"step {index} is not an equation such as 3+4=7"
        a, b, result = int(equation[1]), int(equation[3]), int(equation[4])
        available.subtract([a, b])
        if missing := [number for number in (a, b) if available[number] < 0]:
            return f"step {index} uses {missing[0]}, which is not available"
        exact_quotient = a // b if b and a % b == 0 else None
        if result != {"+": a + b, "-": a - b, "*": a * b, "/": exact_quotient}[equation[2]]:
            return f"step {index}, {text}, is false"
        available[result] += 1
    if available.total() > 1:
        return "it leaves a number unused"
    return None if available[target] else f"it does not end at {target}"
