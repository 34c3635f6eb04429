"""Places boxes in layers from top to bottom. This is the only module that knows the layout library."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitflow.errors import FailedPreconditionError

try:
    from grandalf.graphs import Edge, Graph, Vertex
    from grandalf.layouts import Layer, SugiyamaLayout, VertexViewer
except ImportError:
    raise FailedPreconditionError("drawing a graph needs a layout library: pip install grandalf") from None

Point = tuple[float, float]

_GAP, _LAYER_GAP = 12, 22
_ROW_WIDTH = 900  # unconnected parts stand side by side up to this


class Gate(NamedTuple):
    """Where links come in at the top, or go out at the bottom. It is an item with no size."""

    owner: Hashable
    is_exit: bool


Link = tuple[Any, Any]


@dataclass
class Layout:
    width: float = 0
    height: float = 0
    corners: dict[Any, Point] = field(default_factory=dict)  # top left
    margins: dict[Any, float] = field(default_factory=dict)  # from an item to the top, or the bottom, of its layer
    bends: dict[Link, list[Point]] = field(default_factory=dict)  # of links that pass other layers

    def include(self, part: Layout, left: float, top: float) -> None:
        self.margins |= part.margins
        self.corners |= {item: (x + left, y + top) for item, (x, y) in part.corners.items()}
        self.bends |= {link: [(x + left, y + top) for x, y in points] for link, points in part.bends.items()}
        self.width, self.height = max(self.width, left + part.width), max(self.height, top + part.height)


def lay_out(sizes: Mapping[Any, Point], links: Collection[Link]) -> Layout:
    sizes = {**sizes, **{end: (0, 0) for link in links for end in link if isinstance(end, Gate)}}
    vertices = {item: Vertex(item) for item in sizes}
    for item, vertex in vertices.items():
        vertex.view = VertexViewer(*sizes[item])
    edges = [Edge(vertices[source], vertices[target], data=(source, target)) for source, target in links]
    parts = [_connected_layout(component) for component in Graph(list(vertices.values()), edges).C]
    whole = Layout()
    left = top = 0.0
    for part in sorted(parts, key=lambda part: -part.height):
        if left and left + part.width > max(_ROW_WIDTH, whole.width):
            left, top = 0, whole.height + _GAP
        whole.include(part, left, top)
        left += part.width + _GAP
    return whole


class _Engine(SugiyamaLayout):
    layers: list[Any]

    def rank_all(self, roots: list[Any], optimize: bool = False) -> None:
        """Gates get the first and the last layer to themselves."""
        super().rank_all(roots, optimize)
        ranked: dict[int, list[Any]] = {}
        for rank, layer in enumerate(self.layers):
            for vertex in layer:
                item = vertex.data
                own = rank if not isinstance(item, Gate) else len(self.layers) if item.is_exit else -1
                ranked.setdefault(own, []).append(vertex)
        self.layers = [Layer(ranked[rank]) for rank in sorted(ranked)]
        for rank, layer in enumerate(self.layers):
            for vertex in layer:
                self.grx[vertex].rank = rank


def _connected_layout(component: Any) -> Layout:
    engine = _Engine(component)
    engine.xspace, engine.yspace, engine.dw, engine.dh = _GAP, _LAYER_GAP, 0, 0
    engine.init_all(optimize=True)
    engine.draw()
    placed = Layout()
    extent: list[Point] = []
    reaches = [max(vertex.view.h for vertex in layer) / 2 for layer in engine.layers]
    for vertex in component.sV:
        view = vertex.view
        placed.margins[vertex.data] = reaches[engine.grx[vertex].rank] - view.h / 2
        x, y = placed.corners[vertex.data] = view.xy[0] - view.w / 2, view.xy[1] - view.h / 2
        extent += [(x, y), (x + view.w, y + view.h)]
    for edge in component.sE:
        # A link runs straight down through the whole of each layer that it passes, and so misses the boxes there.
        passed = [(rank, each.view.xy) for rank, each in engine.ctrls.get(edge, {}).items() if each not in edge.v]
        bends = [(x, y + side * reaches[rank]) for rank, (x, y) in sorted(passed) for side in (-1, 1)]
        placed.bends[edge.data] = bends
        extent += bends
    xs, ys = zip(*extent, strict=True)
    placed.width, placed.height = max(xs), max(ys)
    layout = Layout()
    layout.include(placed, -min(xs), -min(ys))
    return layout
