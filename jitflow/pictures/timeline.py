"""A trace as a timeline, with a row for each of the nodes that took longest."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from jitflow.display import Picture
from jitflow.pictures.markup import (
    FAINT_INK,
    element,
    legend,
    notice,
    shared_scope,
    short_device,
    shortened,
    svg,
    text_width,
)

Event = Any  # a TraceEvent, whose module is in a higher layer

_MOST_ROWS, _MOST_LANES, _MOST_CHARACTERS = 20, 32, 40
_MOST_SINGLE_BARS = 64  # in a row; beyond that, bars that touch are merged
_WIDTH, _TOP, _ROW, _LANE, _THINNEST = 640, 26, 16, 5, 0.7
_TOTALS_WIDTH = 160
_BAR_GAP = 1  # so that calls which follow each other can be told apart
_WAIT_COLOUR, _FUSED_COLOUR = "#f0a030", "#3fae5f"
_DEVICE_COLOURS = ("#3f82d0", "#c356a8", "#a89a18", "#22a5a0", "#7a5fd6")


def draw_timeline(events: Sequence[Event]) -> Picture:
    """Draw a timeline of `events`, which are in the order of their starts."""
    if not events:
        return notice("a trace with no events")
    rows = _rows(events)
    left = max(map(text_width, (label for label, _ in rows))) + 16
    origin = events[0].start
    span = max(max(event.start + event.duration for event in events) - origin, 1e-9)
    colours: dict[str, str] = {}
    parts, y = [], float(_TOP)
    for number, (label, own) in enumerate(rows):
        lanes = _lanes(own)
        height = max(_ROW, len(lanes) * _LANE + 4)
        pitch = (height - 4) / len(lanes)
        total = _time_text(sum(event.duration for event in own))
        count = sum(not event.is_resumed for event in own)
        calls = f", {count:,} calls" if count > 1 else ""
        if number % 2 == 0:
            parts.append(element("rect", y=y, width=left + _WIDTH + _TOTALS_WIDTH, height=height, fill="#f3f5f8"))
        parts.append(element("text", element("title", own[0].name), label, x=left - 8, y=y + 12, text_anchor="end"))
        parts.append(element("text", total + calls, x=left + _WIDTH + 8, y=y + 12, fill=FAINT_INK))
        bars = [
            element("rect", *tooltip, x=left + start, y=y + 2 + index * pitch, width=width, height=pitch - 1)
            for index, lane in enumerate(lanes)
            for start, width, tooltip in _bars(lane, origin, _WIDTH / span, merged=len(own) > _MOST_SINGLE_BARS)
        ]
        parts.append(element("g", *bars, fill=_colour(own[0], colours) if number < _MOST_ROWS else FAINT_INK))
        y += height
    swatches, bottom = legend(colours, left, y + 10, left + _WIDTH)
    return svg(left + _WIDTH + _TOTALS_WIDTH, bottom, [*parts, *_axis(span, left, y), *swatches])


def _rows(events: Sequence[Event]) -> list[tuple[str, list[Event]]]:
    by_node: dict[tuple[str, str], list[Event]] = defaultdict(list)
    for event in events:
        by_node[event.name, event.device].append(event)
    longest = set(heapq.nlargest(_MOST_ROWS, by_node, key=lambda node: sum(each.duration for each in by_node[node])))
    # In a TensorFlow 2 model, the scopes that all these share would fill the labels.
    scope = shared_scope(name.rpartition("/")[0] for name, _ in longest)
    cut = len(scope) if any(len(name) > _MOST_CHARACTERS for name, _ in longest) else 0
    rows = [
        (shortened("…" * bool(cut) + node[0][cut:], _MOST_CHARACTERS), own)
        for node, own in by_node.items()
        if node in longest
    ]
    if others := [event for event in events if (event.name, event.device) not in longest]:
        rows.append((f"{len(by_node) - len(longest):,} other nodes", others))
    return rows


def _lanes(events: list[Event]) -> list[list[Event]]:
    """Sort events into lanes, so that those that overlap go under each other, as far as there is room."""
    lanes: list[list[Event]] = []
    for event in events:
        free = next((lane for lane in lanes if lane[-1].start + lane[-1].duration <= event.start), None)
        if free is None and len(lanes) < _MOST_LANES:
            lanes.append(free := [])
        (lanes[-1] if free is None else free).append(event)
    return lanes


def _bars(lane: list[Event], origin: float, scale: float, merged: bool) -> list[tuple[float, float, list[Element]]]:
    """Return a lane's bars, each with its start, its width and its tooltip, if it has one."""
    bars: list[tuple[float, float, list[Element]]] = []
    for event in lane:
        start, width = (event.start - origin) * scale, max(event.duration * scale - _BAR_GAP, _THINNEST)
        if merged and bars and start <= bars[-1][0] + bars[-1][1] + 2 * _BAR_GAP:
            bars[-1] = bars[-1][0], max(bars[-1][1], start + width - bars[-1][0]), []
        else:
            bars.append((start, width, [] if merged else [_tooltip(event)]))
    return bars


def _tooltip(event: Event) -> Element:
    place = f", iteration {event.iteration} of {event.frame}" if event.frame else ""
    return element("title", f"{event.op}: {_time_text(event.duration)}, run {event.run}{place}")


def _colour(event: Event, colours: dict[str, str]) -> str:
    if event.is_wait:
        return colours.setdefault("waiting", _WAIT_COLOUR)
    if event.fused or event.within:
        return colours.setdefault("fused, or in a compiled loop", _FUSED_COLOUR)
    devices = sum(colour in _DEVICE_COLOURS for colour in colours.values())
    return colours.setdefault(short_device(event.device), _DEVICE_COLOURS[devices % len(_DEVICE_COLOURS)])


def _axis(span: float, left: float, bottom: float) -> Iterator[Element]:
    unit = 10 ** math.floor(math.log10(span / 8))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 8)
    for tick in range(int(span / step) + 1):
        x = left + tick * step / span * _WIDTH
        yield element("line", x1=x, x2=x, y1=_TOP - 4, y2=bottom, stroke=FAINT_INK, stroke_opacity=0.3)
        yield element("text", _time_text(tick * step) if tick else "0", x=x, y=_TOP - 8, text_anchor="middle")


def _time_text(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
