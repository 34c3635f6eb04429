"""A model's description as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from jitflow.pictures.markup import element, html

_CELL_STYLE = "text-align:left;padding:2px 12px;border-bottom:1px solid #8884"


class Section(NamedTuple):
    title: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()


def sections_html(sections: Iterable[Section]) -> str:
    parts = []
    for section in sections:
        parts.append(element("h4", section.title))
        if section.rows:
            rows = [_row("th", section.columns), *(_row("td", row) for row in section.rows)]
            parts.append(element("table", *rows, style="border-collapse:collapse;color:inherit"))
        parts += [element("div", note) for note in section.notes]
    return html(parts)


def _row(tag: str, cells: Sequence[str]) -> Element:
    return element("tr", *(element(tag, cell, style=_CELL_STYLE) for cell in cells))
