"""How things show themselves in notebooks. The drawing is in `jitflow.pictures`, which is imported on first use."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

from jitflow.errors import FailedPreconditionError, InvalidArgumentError

PICTURE_SUFFIXES = (".svg", ".html")


class Picture:
    """An SVG image that needs no other file. A notebook shows it."""

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg or .html file."""
        file = checked_picture_path(path)
        file.write_text(self.svg if file.suffix == ".svg" else web_page(self._repr_html_()), encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        return f'<div style="overflow-x:auto">{self.svg}</div>'

    def __repr__(self) -> str:
        return "<Picture>"


class Pictured:
    """A notebook shows such a thing as its `picture()`. If that cannot be drawn here, it says why and shows text."""

    def picture(self) -> Picture:
        raise NotImplementedError

    def _repr_svg_(self) -> str | None:
        try:
            return self.picture().svg
        except FailedPreconditionError as error:
            warnings.warn(error.message, stacklevel=1)
            return None

    def _repr_html_(self) -> str | None:
        from html import escape

        svg, text = self._repr_svg_(), repr(self)
        details = f"<details><summary>As text</summary><pre>{escape(text)}</pre></details>" if "\n" in text else ""
        return svg and Picture(svg)._repr_html_() + details


def checked_picture_path(path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix not in PICTURE_SUFFIXES:
        raise InvalidArgumentError(f"a picture's file must end in .svg or .html; {path} does not")
    return Path(path)


def web_page(body: str) -> str:
    head = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>jitflow</title>\n'
    return f'{head}<body style="font-family:sans-serif">\n{body}\n</body>\n'


def printable(text: str) -> str:
    """A file's text must not send control codes to a terminal, and XML has no way to write them."""
    return text if text.isprintable() else repr(text)[1:-1]
