"""SVG and HTML elements. All text goes through ElementTree, which escapes it.

Looks are given by attributes, since a style sheet would leak into the notebook around the picture.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import takewhile
from xml.etree.ElementTree import Element, tostring

from jitflow.display import Picture, printable

CHARACTER_WIDTH = 6.7  # of the monospaced font, at the size that `svg` sets
INK, FAINT_INK = "#1f2933", "#667380"
_LEGEND_LINE = 18


def element(tag: str, *contents: Element | str, **attributes: str | float) -> Element:
    """Return an element with a line of text for each string. In an attribute's name, `_` stands for `-`."""
    texts = {name: value if isinstance(value, str) else f"{round(value, 1):g}" for name, value in attributes.items()}
    made = Element(tag, {name.replace("_", "-"): text for name, text in texts.items()})
    made.text = "\n".join(printable(line) for line in contents if isinstance(line, str))
    made.extend(child for child in contents if not isinstance(child, str))
    return made


def svg(width: float, height: float, parts: Iterable[Element]) -> Picture:
    paper = element("rect", width=width, height=height, fill="white")  # so that it can be read on a dark page
    size = {"width": width, "height": height, "viewBox": f"0 0 {width:.1f} {height:.1f}"}
    font = {"font_family": "Menlo,Consolas,'DejaVu Sans Mono',monospace", "font_size": 11, "fill": INK}
    root = element("svg", paper, *parts, xmlns="http://www.w3.org/2000/svg", **size, **font)  # type: ignore[arg-type]
    return Picture(tostring(root, encoding="unicode"))


def html(parts: Iterable[Element]) -> str:
    return tostring(element("div", *parts), encoding="unicode", method="html")


def notice(text: str) -> Picture:
    return svg(text_width(text) + 8, 24, [element("text", text, x=4, y=16)])


def legend(colours: Mapping[str, str], left: float, top: float, right: float) -> tuple[list[Element], float]:
    """Return swatches with their meanings, in as many lines as it takes, and where they end."""
    parts, x, y = [], left, top
    for meaning, colour in colours.items():
        if x > left and x + 14 + text_width(meaning) > right:
            x, y = left, y + _LEGEND_LINE
        parts.append(element("rect", x=x, y=y, width=10, height=10, fill=colour, stroke=FAINT_INK))
        parts.append(element("text", meaning, x=x + 14, y=y + 9, fill=FAINT_INK))
        x += text_width(meaning) + 28
    return parts, y + _LEGEND_LINE


def text_width(text: str) -> float:
    return len(printable(text)) * CHARACTER_WIDTH


def shortened(text: str, most: int) -> str:
    """Shorten a name in its middle, which says less than its end."""
    return text if len(text) <= most else f"{text[: most // 3]}…{text[len(text) - (most - most // 3 - 1) :]}"


def shared_scope(names: Iterable[str]) -> str:
    levels = zip(*(name.split("/") for name in names), strict=False)
    return "/".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels))


def short_device(name: str) -> str:
    return name.replace("/job:localhost/replica:0/task:0", "").replace("/replica:0", "").removeprefix("/device:")
