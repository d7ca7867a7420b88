"""A new task with many right answers: colour a graph with R, G and B so that no edge joins equal colours.

mdm train --plugin examples/graph_colouring.py --task colouring
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product

from numpy.random import Generator

import mdm

NODES = "abcdef"
PAIRS = [a + b for a, b in combinations(NODES, 2)]


def is_proper(colours: str, links: list[str]) -> bool:
    return all(colours[NODES.index(a)] != colours[NODES.index(b)] for a, b in map(tuple, links))


@mdm.register("colouring")
@dataclass
class Colouring(mdm.Task):
    """The prompt `ab ac bd` lists the edges; the answer `RGGRRR` colours a to f. More edges are harder."""

    density: float = 0.4  # an option: --task.density 0.5

    symbols = (*PAIRS, *"-RGB")
    edges = (1, 5, 8)  # of the strata
    prompt_length = len(PAIRS)
    answer_length = len(NODES)

    def generate(self, rng: Generator) -> mdm.Problem:
        while True:
            try:
                return self.solve(" ".join(pair for pair in PAIRS if rng.random() < self.density))
            except mdm.InvalidProblem:
                continue

    def solve(self, prompt: str) -> mdm.Problem:
        links = sorted({"".join(sorted(word)) for word in prompt.lower().split()})
        if not links or not set(links) <= set(PAIRS):
            raise mdm.InvalidProblem(f"expected edges between the nodes {NODES}, such as 'ab ac'")
        for colours in map("".join, product("RGB", repeat=len(NODES))):
            if is_proper(colours, links):
                return mdm.Problem(" ".join(links), colours, difficulty=len(links))
        raise mdm.InvalidProblem("the graph needs more than three colours")

    def verify(self, problem: mdm.Problem, answer: str) -> bool:
        is_colouring = re.fullmatch(f"[RGB]{{{len(NODES)}}}", answer) is not None
        return is_colouring and is_proper(answer, problem.prompt.split())

    def faults(self, problem: mdm.Problem, units: Sequence[str]) -> list[list[int]]:
        """For the diagnosis: an answer became invalid when both ends of an edge had one colour."""
        ends = ([NODES.index(node) for node in link] for link in problem.prompt.split())
        return [[a, b] for a, b in ends if b < len(units) and units[a] == units[b]]

    def prompt_symbols(self, prompt: str) -> list[str]:
        """A fixed place for each possible edge is easier to learn from than the default, the characters."""
        return [pair if pair in prompt else "-" for pair in PAIRS]

    def order(self, problem: mdm.Problem) -> list[int]:
        """The nodes with the most edges first."""
        return [len(NODES) - problem.prompt.count(node) for node in NODES]
