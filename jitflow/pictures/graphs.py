"""A graph or a plan as nested boxes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import pairwise
from math import dist, inf
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from jitflow.display import Picture
from jitflow.graph.graph import DataflowGraph
from jitflow.pictures.arrows import Arrow, find_arrows
from jitflow.pictures.captions import Palette, caption, loop_count
from jitflow.pictures.listing import draw_listing
from jitflow.pictures.markup import FAINT_INK, INK, element, legend, notice, svg, text_width
from jitflow.pictures.outline import Box, Outline

if TYPE_CHECKING:
    from jitflow.pictures.layout import Point

_READABLE_WIDTH, _READABLE_HEIGHT = 1250, 3000
# Numbers of boxes to try, each with how many times that size is better than going on to fewer.
_TRIES = {90: 1, 64: 1, 45: 1, 32: 2, 12: inf}
_MOST_ARROWS = 160  # the time for a layout grows much faster than their number
_PADDING, _LINE, _CORNER = 10, 13, 6
_LEAST_WIDTH = 240
_LOOP_INK = "#7a4fc9"
_BRANCH_INKS = {True: "#1f9d55", False: "#d64545"}


def draw_graphs(graphs: Sequence[DataflowGraph], scope: str = "") -> Picture:
    """Draw one graph, or the partitions of one."""
    outline = Outline(graphs, scope)
    if not outline.nodes:
        return notice("a graph with no nodes")
    if not find_spec("graphlay"):
        return draw_listing(outline)
    return _fitting_drawing(outline).picture()


def _fitting_drawing(outline: Outline) -> _Drawing:
    drawings: dict[int, _Drawing] = {}  # by the number of boxes, since several tries may open the same ones
    for count, tolerance in _TRIES.items():
        boxes = outline.boxes(count)
        arrows = find_arrows(boxes)
        if len(boxes) not in drawings and (len(arrows) <= _MOST_ARROWS or tolerance == inf):
            drawings[len(boxes)] = _Drawing(boxes, arrows)
        if any(drawing.excess <= tolerance for drawing in drawings.values()):
            break
    return min(drawings.values(), key=lambda drawing: drawing.excess)


class _Drawing:
    def __init__(self, boxes: list[Box], arrows: list[Arrow]) -> None:
        from jitflow.pictures.layout import lay_out

        self._captions = {box: caption(box) for box in boxes}
        self._arrows = arrows
        sizes = {
            box: (max(map(text_width, lines)) + (2 * _PADDING if box.children else 14), len(lines) * _LINE + 7)
            for box, (lines, _) in self._captions.items()
        }
        self._layout = lay_out(sizes, self._arrows)
        self.excess = max(self._layout.width / _READABLE_WIDTH, self._layout.height / _READABLE_HEIGHT)

    def picture(self) -> Picture:
        boxes = list(self._captions)
        palette = Palette(boxes)
        parts = [self._open_box(box) for box in boxes if box.children]
        arrows = map(_arrow, self._arrows, self._layout.routes)
        parts.append(element("g", *arrows, fill="none", stroke=FAINT_INK))
        parts += [self._heading(box) for box in boxes if box.children]
        closed = (self._closed_box(box, palette.colour(box)) for box in boxes if not box.children)
        parts.append(element("g", *closed, text_anchor="middle"))
        meanings = palette.meanings | self._arrow_meanings()
        width = max(self._layout.width, _LEAST_WIDTH, *(text_width(meaning) + 40 for meaning in meanings))
        swatches, bottom = legend(meanings, _PADDING, self._layout.height, width)
        return svg(width, bottom if swatches else self._layout.height, parts + swatches)

    def _arrow_meanings(self) -> dict[str, str]:
        branches = {arrow.branch for arrow in self._arrows}
        meanings = {f"if {branch}".lower(): ink for branch, ink in _BRANCH_INKS.items() if branch in branches}
        if any(arrow.is_repeat for arrow in self._arrows):
            meanings["next iteration"] = _LOOP_INK
        return meanings

    def _open_box(self, box: Box) -> Element:
        ink, thickness = (_LOOP_INK, 2) if box.loop else (FAINT_INK, 0.5)
        looks = {"fill": ink, "fill_opacity": "0.04", "stroke": ink, "stroke_width": thickness}
        outline = element("rect", rx=8, **self._layout.places[box]._asdict(), **looks)
        return element("g", element("title", *self._captions[box].tooltip), outline)

    def _heading(self, box: Box) -> Element:
        """Return an open box's heading. It has a white rim, since arrows may pass behind it."""
        place, ink = self._layout.places[box], _LOOP_INK if box.loop else FAINT_INK
        looks = {"fill": ink, "font_weight": "bold", "stroke": "white", "stroke_width": "3", "paint_order": "stroke"}
        return element("text", *self._captions[box].lines, x=place.x + _PADDING, y=place.y + 13, **looks)

    def _closed_box(self, box: Box, colour: str) -> Element:
        place, words, is_group = self._layout.places[box], self._captions[box], len(box.nodes) > 1
        radius = 8 if is_group else place.height / 2 if box.nodes[0]._is_control_flow else 2
        ink, thickness = _LOOP_INK if is_group and loop_count(box) else FAINT_INK, 2.5 if is_group else 0.7
        x = place.x + place.width / 2
        lines = [
            element("text", line, x=x, y=place.y + 14 + row * _LINE, fill=FAINT_INK if row else INK)
            for row, line in enumerate(words.lines)
        ]
        outline = element("rect", rx=radius, fill=colour, stroke=ink, stroke_width=thickness, **place._asdict())
        return element("g", element("title", *words.tooltip), outline, *lines)


def _arrow(arrow: Arrow, route: list[Point]) -> Element:
    looks = {"stroke_dasharray": "2 3"} if arrow.is_control else {}
    if arrow.is_repeat:
        looks = {"stroke": _LOOP_INK, "stroke_dasharray": "6 3"}
    elif arrow.branch is not None:
        looks = {"stroke": _BRANCH_INKS[arrow.branch]}
    return element("path", d="".join(_path_steps(route)), **looks)


def _path_steps(route: list[Point]) -> Iterator[str]:
    """Yield a line with rounded corners, and a head."""
    route = route[:1] + [point for before, point in pairwise(route) if point != before]
    yield "M{:.0f} {:.0f}".format(*route[0])
    for before, corner, after in zip(route, route[1:], route[2:], strict=False):
        yield "L{:.0f} {:.0f}Q{:.0f} {:.0f} {:.0f} {:.0f}".format(
            *_near(corner, before), *corner, *_near(corner, after)
        )
    (x, y), (last_x, last_y), length = route[-1], route[-2], dist(*route[-2:])
    dx, dy = (x - last_x) / length, (y - last_y) / length
    head = (x - 5 * dx - 3 * dy, y - 5 * dy + 3 * dx, x, y, x - 5 * dx + 3 * dy, y - 5 * dy - 3 * dx)
    yield "L{:.0f} {:.0f}M{:.0f} {:.0f}L{:.0f} {:.0f}L{:.0f} {:.0f}".format(x, y, *head)


def _near(corner: Point, other: Point) -> Point:
    share = min(_CORNER / dist(corner, other), 0.5)
    return corner[0] + (other[0] - corner[0]) * share, corner[1] + (other[1] - corner[1]) * share
