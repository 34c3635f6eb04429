"""A graph or a plan as nested boxes. Each open box is laid out on its own, and is then an item of the one around it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jitflow.display import Picture
from jitflow.graph.collector import collector_paused
from jitflow.graph.graph import DataflowGraph
from jitflow.graph.node import Node, NodeClass
from jitflow.ops.flow.transfers import RECEIVES, SENDS
from jitflow.pictures.captions import Palette, caption
from jitflow.pictures.layout import Gate, Layout, Link, Point, lay_out
from jitflow.pictures.markup import FAINT_INK, INK, element, legend, notice, svg, text_width
from jitflow.pictures.outline import Box, outline

_PADDING, _HEADING, _LINE = 10, 18, 13
_LEAST_WIDTH = 240
_MOST_LINKS = 160  # that shape the layout of one box; any more are drawn, but may pass behind other boxes
_LOOP_INK = "#7a4fc9"


class _Arrow(NamedTuple):
    """Its ends are closed boxes. It has a link in the layout of each open box that it crosses."""

    source: Box
    target: Box
    legs: dict[Box, Link]
    is_control: bool
    is_repeat: bool  # it leads to the next iteration


def draw_graphs(graphs: Sequence[DataflowGraph], scope: str = "") -> Picture:
    """One graph, or the partitions of one."""
    with collector_paused():
        root = outline(graphs, scope)
        return _Drawing(root).picture() if root.nodes else notice("a graph with no nodes")


class _Drawing:
    def __init__(self, root: Box) -> None:
        self._root = root
        self._lineages = {root: [root]}  # of every box, outer ones first
        boxes = [root]
        for box in boxes:
            boxes += box.children
            self._lineages |= {child: [*self._lineages[box], child] for child in box.children}
        self._captions = {box: caption(box) for box in boxes[1:]}
        self._arrows = list(self._find_arrows())
        self._sizes: dict[Box, Point] = {}
        self._layouts: dict[Box, Layout] = {}
        for box in reversed(boxes):
            self._sizes[box] = self._measure(box)
        self._corners: dict[Box, Point] = {root: (0, 0)}
        for box in boxes:
            self._corners |= {child: self._on_page(box, self._layouts[box].corners[child]) for child in box.children}

    def picture(self) -> Picture:
        palette, boxes = Palette(), list(self._captions)
        parts = [self._open_box(box) for box in boxes if box.children]
        parts.append(element("g", *map(self._arrow, self._arrows), fill="none", stroke=FAINT_INK))
        closed = (self._closed_box(box, palette.colour(box)) for box in boxes if not box.children)
        parts.append(element("g", *closed, text_anchor="middle"))
        width, height = self._sizes[self._root]
        width = max(width, _LEAST_WIDTH, *(text_width(meaning) + 40 for meaning in palette.meanings))
        swatches, bottom = legend(palette.meanings, _PADDING, height, width)
        return svg(width, bottom if swatches else height, parts + swatches)

    def _find_arrows(self) -> Iterator[_Arrow]:
        homes = {node: box for box in self._lineages if not box.children for node in box.nodes}
        found: dict[tuple[Box, Box], tuple[bool, bool]] = {}
        for source, target, is_control in _edges(list(homes)):
            if source in homes and (ends := (homes[source], homes[target]))[0] is not ends[1]:
                only_control, only_repeats = found.get(ends, (True, True))
                found[ends] = (
                    only_control and is_control,
                    only_repeats and source.node_class is NodeClass.NEXT_ITERATION,
                )
        for (start, end), kind in found.items():
            ours, theirs = self._lineages[start], self._lineages[end]
            fork = next(depth for depth, box in enumerate(ours) if box is not theirs[depth])
            legs: dict[Box, Link] = {box: (inner, Gate(start, True)) for inner, box in pairwise(reversed(ours[fork:]))}
            legs[ours[fork - 1]] = ours[fork], theirs[fork]
            legs |= {box: (Gate(start, False), inner) for box, inner in pairwise(theirs[fork:])}
            yield _Arrow(start, end, legs, *kind)

    def _measure(self, box: Box) -> Point:
        lines = self._captions[box].lines if box is not self._root else []
        text = max(map(text_width, lines), default=0)
        if not box.children:
            return text + 14, len(lines) * _LINE + 7
        own = [arrow for arrow in self._arrows if box in arrow.legs and not arrow.is_repeat]
        links: dict[Link, None] = {}
        for arrow in sorted(own, key=lambda arrow: (len(arrow.legs), arrow.is_control)):
            if arrow.legs[box][::-1] not in links and len(links) < _MOST_LINKS:
                links[arrow.legs[box]] = None
        layout = self._layouts[box] = lay_out({child: self._sizes[child] for child in box.children}, links)
        return max(layout.width, text) + 2 * _PADDING, layout.height + 2 * _PADDING + _HEADING * len(lines)

    def _on_page(self, box: Box, point: Point) -> Point:
        (left, top), (width, height), layout = self._corners[box], self._sizes[box], self._layouts[box]
        return left + (width - layout.width) / 2 + point[0], top + height - _PADDING - layout.height + point[1]

    def _rectangle(self, box: Box, **looks: str | float) -> Element:
        (x, y), (width, height) = self._corners[box], self._sizes[box]
        return element("rect", x=x, y=y, width=width, height=height, **looks)

    def _open_box(self, box: Box) -> Element:
        (x, y), words, ink = self._corners[box], self._captions[box], _LOOP_INK if box.loop else FAINT_INK
        outline = self._rectangle(
            box, rx=8, fill=ink, fill_opacity="0.03", stroke=ink, stroke_width=2 if box.loop else 0.5
        )
        heading = element("text", *words.lines, x=x + _PADDING, y=y + 15, fill=ink, font_weight="bold")
        return element("g", element("title", *words.tooltip), outline, heading)

    def _closed_box(self, box: Box, colour: str) -> Element:
        (x, y), (width, height), words = self._corners[box], self._sizes[box], self._captions[box]
        is_group = len(box.nodes) > 1
        radius = 8 if is_group else height / 2 if box.nodes[0].is_control_flow else 2
        ink, thickness = _LOOP_INK if box.loop else FAINT_INK, 2.5 if is_group else 0.7
        lines = [
            element("text", line, x=x + width / 2, y=y + 14 + row * _LINE, fill=FAINT_INK if row else INK)
            for row, line in enumerate(words.lines)
        ]
        outline = self._rectangle(box, rx=radius, fill=colour, stroke=ink, stroke_width=thickness)
        return element("g", element("title", *words.tooltip), outline, *lines)

    def _arrow(self, arrow: _Arrow) -> Element:
        start, end = self._rim(arrow.source, 1), self._rim(arrow.target, 0)
        looks = {"stroke_dasharray": "2 3"} if arrow.is_control else {}
        if arrow.is_repeat:
            looks = {"stroke": _LOOP_INK, "stroke_dasharray": "6 3", "stroke_opacity": "0.6"}
        if end[1] < start[1]:
            side = max(self._sizes[arrow.source][0], self._sizes[arrow.target][0]) / 2 + 30
            path = "M{:.0f} {:.0f}C{:.0f} {:.0f} {:.0f} {:.0f} {:.0f} {:.0f}".format(
                *start, start[0] + side, start[1] + 30, end[0] + side, end[1] - 30, *end
            )
            return element("path", d=path, **looks)
        return element("path", d=_downward_path([start, *self._bends(arrow), end]) + "m-3 -5l3 5l3 -5", **looks)

    def _bends(self, arrow: _Arrow) -> Iterator[Point]:
        """Sideways moves are made only between layers, where no box is in the way."""
        stops = [self._rim(arrow.source, 1)[0]]  # where the arrow is as it passes from one leg to the next
        for (box, link), (next_box, next_link) in pairwise(arrow.legs.items()):
            owner, gate = (box, link[1]) if isinstance(link[1], Gate) else (next_box, next_link[0])
            corner = self._layouts[owner].corners.get(gate)
            stops.append(self._on_page(owner, corner)[0] if corner else stops[-1])
        stops.append(self._rim(arrow.target, 0)[0])
        for (box, link), (start_x, end_x) in zip(arrow.legs.items(), pairwise(stops), strict=True):
            if link in self._layouts[box].bends:
                yield start_x, self._layer_edge(box, link[0], 1)
                yield from (self._on_page(box, bend) for bend in self._layouts[box].bends[link])
                yield end_x, self._layer_edge(box, link[1], 0)

    def _layer_edge(self, box: Box, item: Box | Gate, side: int) -> float:
        layout, height = self._layouts[box], self._sizes[item][1] if isinstance(item, Box) else 0
        return self._on_page(box, layout.corners[item])[1] + (
            height + layout.margins[item] if side else -layout.margins[item]
        )

    def _rim(self, box: Box, side: int) -> Point:
        """The middle of the top (0) or of the bottom (1)."""
        (x, y), (width, height) = self._corners[box], self._sizes[box]
        return x + width / 2, y + height * side


def _edges(nodes: list[Node]) -> Iterator[tuple[Node, Node, bool]]:
    """Each with whether it is a control edge. A transfer between partitions counts as an edge."""
    sends = {node.attrs.get("key"): node for node in nodes if node.op in SENDS}
    for node in nodes:
        yield from ((port.node, node, False) for port in node.inputs)
        yield from ((source, node, True) for source in node.control_inputs)
        if node.op in RECEIVES and (key := node.attrs.get("key")) and key in sends:
            yield sends[key], node, False


def _downward_path(points: list[Point]) -> str:
    """Bends that would lead up are left out: scopes that feed each other cannot all be above each other."""
    kept = points[:1]
    for point in points[1:-1]:
        if kept[-1][1] + 1 < point[1] < points[-1][1] - 1:
            kept.append(point)
    steps = ["M{:.0f} {:.0f}".format(*points[0])]
    for (x, y), (next_x, next_y) in pairwise([*kept, points[-1]]):
        middle = (y + next_y) / 2
        curve = f"C{x:.0f} {middle:.0f} {next_x:.0f} {middle:.0f} {next_x:.0f} {next_y:.0f}"
        steps.append(f"V{next_y:.0f}" if abs(next_x - x) < 1 else curve)
    return "".join(steps)
