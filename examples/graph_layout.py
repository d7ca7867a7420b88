"""A layout for graph_colouring.py: one position a node, and attention that follows the graph's edges.

mdm train --plugin examples/graph_layout.py --task graph --layout nodes
"""

from typing import ClassVar

from graph_colouring import NODES, Colouring
from torch import Tensor

import mdm


class NodeLayout(mdm.Layout):
    def vocabulary(self) -> str:
        return "RGB"

    def length(self) -> int:
        return len(NODES)

    def axes(self) -> list[mdm.Axis]:
        """A node's number, and then for each node whether an edge joins the two."""
        return [mdm.Axis(len(NODES), "embedding")] + [mdm.Axis(2, "embedding")] * len(NODES)

    def frame(self, prompt: str) -> mdm.Frame:
        links = [set(link) for link in prompt.split()]
        coordinates = [[index, *({node, other} in links for other in NODES)] for index, node in enumerate(NODES)]
        return mdm.Frame([None] * len(NODES), coordinates)

    def distances(self, query: Tensor, key: Tensor) -> list[Tensor]:
        """Two heads attend to a node's neighbours. Any others see the whole graph."""
        joined = sum(query[1 + node] * (key[0] == node) for node in range(len(NODES)))
        return [8.0 * (1 - joined)] * 2  # type: ignore[list-item]


@mdm.register("graph")
class Graph(Colouring):
    description = "Colour a graph's nodes so that no edge joins two of one colour. Difficulty counts the edges."
    layouts: ClassVar = {"nodes": NodeLayout}
