"""Counts the ways to reach a target from some numbers, and checks chains of equations.

A *way* is a sequence of moves, each of which picks two positions that hold a ≤ b and replaces them
with a + b, b − a, a × b or an exact b ÷ a. The search tries every way; numba compiles it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiled import compiled

MAX_NUMBERS = 7  # trying every way takes a second for seven, and minutes for eight
OPERATORS = "+-*/"

# Ordered so that the pairs among the first n positions come first.
_PAIRS = np.array([(i, j) for j in range(MAX_NUMBERS) for i in range(j)])
_EQUATION = re.compile(r"([0-9]{1,60})([-+*/])([0-9]{1,60})=([0-9]{1,60})")


@compiled
def search(numbers: np.ndarray, low: int, high: int, way: int = -1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each target from `low` to `high`: the number of ways, and the peak and chain of the simplest.

    A chain is rows of (b, operator, a, result), and its peak is its largest result but the last. The
    simplest has the lowest peak, and then the lowest sum of results. Given a `way`, counted from 0, it
    returns that one in place of the simplest.
    """
    count, targets = len(numbers), high - low + 1
    ways, peaks, sums = np.zeros((3, targets), np.int64)
    chains = np.zeros((targets, count - 1, 4), np.int64)
    chain = np.zeros((count - 1, 4), np.int64)
    pools = np.zeros((count, count), np.int64)  # the numbers that are left at each depth
    pools[0] = np.sort(numbers)
    tried = np.zeros(count, np.int64)  # moves, at each depth
    depth = 0
    while depth >= 0:
        left = count - depth
        if tried[depth] == 2 * left * (left - 1):
            tried[depth] = 0
            depth -= 1
            continue
        pair, operator = tried[depth] >> 2, tried[depth] & 3
        tried[depth] += 1
        i, j = _PAIRS[pair, 0], _PAIRS[pair, 1]
        a, b = min(pools[depth, i], pools[depth, j]), max(pools[depth, i], pools[depth, j])
        if operator == 3 and (a == 0 or b % a):
            continue
        result = b + a if operator == 0 else b - a if operator == 1 else b * a if operator == 2 else b // a
        chain[depth, 0], chain[depth, 1], chain[depth, 2], chain[depth, 3] = b, operator, a, result
        if left > 2:
            for place in range(left - 2):
                pools[depth + 1, place] = pools[depth, place + (place >= i) + (place + 1 >= j)]
            pools[depth + 1, left - 2] = result
            depth += 1
        elif low <= result <= high:
            target, peak, total = result - low, 0, 0
            for step in range(depth):
                peak, total = max(peak, chain[step, 3]), total + chain[step, 3]
            simplest = ways[target] == 0 or (peak, total) < (peaks[target], sums[target])
            if simplest if way < 0 else ways[target] == way:
                peaks[target], sums[target], chains[target] = peak, total, chain
            ways[target] += 1
    return ways, peaks, chains


class Fault(NamedTuple):
    equation: int  # from 1
    kind: str
    message: str


def fault_in(chain: str, numbers: Sequence[int], target: int) -> Fault | None:
    """What is wrong with a chain of equations, or None if it solves the problem."""
    available = Counter(numbers)
    for index, text in enumerate(chain.split(","), 1):
        equation = _EQUATION.fullmatch(text)
        if not equation:
            return Fault(index, "no equation", f"step {index} is not an equation such as 3+4=7")
        a, b, result = int(equation[1]), int(equation[3]), int(equation[4])
        available.subtract([a, b])
        if missing := [number for number in (a, b) if available[number] < 0]:
            return Fault(index, "number not available", f"step {index} uses {missing[0]}, which is not available")
        exact_quotient = a // b if b and a % b == 0 else None
        if result != {"+": a + b, "-": a - b, "*": a * b, "/": exact_quotient}[equation[2]]:
            return Fault(index, "false arithmetic", f"step {index}, {text}, is false")
        available[result] += 1
    if available.total() > 1:
        return Fault(index, "number unused", "it leaves a number unused")
    return None if available[target] else Fault(index, "target missed", f"it does not end at {target}")
