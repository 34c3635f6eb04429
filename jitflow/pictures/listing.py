"""A graph's boxes as an indented list, for where the layout library is not installed."""

from __future__ import annotations

from jitflow.display import Picture
from jitflow.pictures.captions import caption
from jitflow.pictures.markup import FAINT_INK, INK, element, svg, text_width
from jitflow.pictures.outline import Outline

_ADVICE = "To see this as boxes and arrows: pip install graphlay (jitflow's extra 'notebook')"
_MOST_LINES = 60
_MARGIN, _INDENT, _LINE = 8, 16, 16


def draw_listing(outline: Outline) -> Picture:
    boxes = outline.boxes(_MOST_LINES)
    inner = {child for box in boxes for child in box.children}
    waiting = [(box, 0) for box in reversed(boxes) if box not in inner]
    parts, width = [element("text", _ADVICE, x=_MARGIN, y=_LINE, font_weight="bold")], text_width(_ADVICE)
    while waiting:
        box, indent = waiting.pop()
        if len(box.nodes) == 1 and box.nodes[0]._is_control_flow:
            continue  # without arrows it says nothing
        waiting += [(child, indent + _INDENT) for child in reversed(box.children)]
        words, y = caption(box), (len(parts) + 1.5) * _LINE
        line, ink = ": ".join(words.lines), FAINT_INK if box.children else INK
        parts.append(element("text", element("title", *words.tooltip), line, x=_MARGIN + indent, y=y, fill=ink))
        width = max(width, indent + text_width(line))
    return svg(width + 2 * _MARGIN, (len(parts) + 1) * _LINE, parts)
