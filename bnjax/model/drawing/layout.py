"""Placing boxes and routing arrows, by Graphviz. It sees only sizes, and never a user's text."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from bnjax.model import effort

Point = tuple[float, float]

_POINTS_AN_INCH = 72
_graphviz = threading.Lock()  # It keeps its state in globals.


class Layout(NamedTuple):
    """Where everything goes, with y growing downwards.

    Attributes:
        corners: The top left of each box.
        routes: For each arc, the points of a cubic spline, and then the tip of its arrow.
    """

    size: Point
    corners: Sequence[Point]
    routes: Sequence[Sequence[Point]]


@lru_cache(maxsize=32)  # Cases of one network mostly differ only inside the boxes.
def lay_out(boxes: tuple[Point, ...], arcs: tuple[tuple[int, int], ...]) -> Layout:
    """Return a layout in which arcs point downwards, given each box's width and height."""
    effort.prepare()
    import pygraphviz

    with _graphviz, pygraphviz.AGraph(directed=True, nodesep=0.25, ranksep=0.45) as graph:
        graph.node_attr.update(shape="box", fixedsize=True, label="")
        for number, (width, height) in enumerate(boxes):
            graph.add_node(number, width=width / _POINTS_AN_INCH, height=height / _POINTS_AN_INCH)
        graph.add_edges_from(arcs)
        graph.layout("dot")
        _, _, right, top = map(float, graph.graph_attr["bb"].split(","))
        centres = [graph.get_node(number).attr["pos"] for number in range(len(boxes))]
        splines = [graph.get_edge(*arc).attr["pos"].removeprefix("e,").split() for arc in arcs]

    def point(text: str) -> Point:
        x, y = map(float, text.split(","))
        return x, top - y

    corners = [
        (x - width / 2, y - height / 2)
        for (x, y), (width, height) in zip(map(point, centres), boxes, strict=True)
    ]
    return Layout(
        (right, top), corners, [[*map(point, rest), point(tip)] for tip, *rest in splines]
    )
