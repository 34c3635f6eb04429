"""Places nested boxes in layers from top to bottom. This is the only module that knows the layout library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import graphlay

from jitflow.pictures.arrows import Arrow
from jitflow.pictures.outline import Box

Point = tuple[float, float]

_MARGIN, _FEW_ARROWS = 8, 100
_GAPS = {"layer_gap": 24, "node_gap": 14, "dummy_gap": 9, "port_gap": 8, "port_stroke_clear": 4, "stub": 8}
_OPTIONS = {
    "direction": "topbottom",
    "spacing": _GAPS | {"isolated_gap": 14, "isolated_max_columns": 4, "compound_padding": 18},
    "routing": {"port_sides": "facing_only", "lane_gap": 5},
    "cycles": {"strategy": "follow_flow"},
}


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Layout(NamedTuple):
    width: float
    height: float
    places: dict[Box, Rectangle]
    routes: list[list[Point]]  # for each arrow, its corners from source to target


def lay_out(sizes: Mapping[Box, Point], arrows: Sequence[Arrow]) -> Layout:
    """Place the boxes and route the arrows. An open box grows from its size to hold its children."""
    numbers = {box: number for number, box in enumerate(sizes)}
    parents = {child: numbers[box] for box in sizes for child in box.children}
    nodes = [{"size": {"width": size[0], "height": size[1]}, "parent": parents.get(box)} for box, size in sizes.items()]
    edges = [
        {"source": numbers[arrow.source], "target": numbers[arrow.target], "reverse_for_ranking": arrow.is_repeat}
        for arrow in arrows
    ]
    effort = "balanced" if len(arrows) <= _FEW_ARROWS else "fast"
    drawn = graphlay.layout({"nodes": nodes, "edges": edges}, options=_OPTIONS | {"effort": effort})
    origin = drawn.bounds["min"]

    def on_page(point: Mapping[str, float]) -> Point:
        return point["x"] - origin["x"] + _MARGIN, point["y"] - origin["y"] + _MARGIN

    def rectangle(node: Mapping[str, Any]) -> Rectangle:
        (x, y), width, height = on_page(node["center"]), node["size"]["width"], node["size"]["height"]
        return Rectangle(x - width / 2, y - height / 2, width, height)

    right, bottom = on_page(drawn.bounds["max"])
    places = dict(zip(sizes, map(rectangle, drawn.nodes), strict=True))
    return Layout(right + _MARGIN, bottom + _MARGIN, places, [[*map(on_page, edge["points"])] for edge in drawn.edges])
