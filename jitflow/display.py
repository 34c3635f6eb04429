"""How things show themselves in notebooks. The drawing is in `jitflow.pictures`, which is imported on first use."""

from __future__ import annotations

import os
from pathlib import Path

from jitflow.errors import InvalidArgumentError

PICTURE_SUFFIXES = (".svg", ".html")


class Picture:
    """An SVG image that needs no other file. A notebook shows it."""

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .svg or .html file."""
        from jitflow.storage.atomic import replace_file

        file = checked_picture_path(path)
        replace_file(file, (self.svg if file.suffix == ".svg" else web_page(self._repr_html_())).encode())

    def _repr_svg_(self) -> str:
        return self.svg

    def _repr_html_(self) -> str:
        fitted = self.svg.replace("<svg ", '<svg style="max-width:max(100%,900px);height:auto" ', 1)
        return f'<div style="overflow-x:auto">{fitted}</div>'

    def __repr__(self) -> str:
        return "<Picture>"


class Pictured:
    """A notebook shows such a thing as its `picture()`."""

    def picture(self) -> Picture:
        raise NotImplementedError

    def _repr_svg_(self) -> str:
        return self.picture().svg

    def _repr_html_(self) -> str:
        from html import escape

        text = repr(self)
        details = f"<details><summary>As text</summary><pre>{escape(text)}</pre></details>" if "\n" in text else ""
        return self.picture()._repr_html_() + details


def checked_picture_path(path: str | os.PathLike[str]) -> Path:
    if Path(path).suffix not in PICTURE_SUFFIXES:
        raise InvalidArgumentError(f"a picture's file must end in .svg or .html; {path} does not")
    return Path(path)


def web_page(body: str) -> str:
    head = '<!DOCTYPE html>\n<meta charset="utf-8">\n<title>jitflow</title>\n'
    return f'{head}<body style="font-family:sans-serif">\n{body}\n</body>\n'


def printable(text: str) -> str:
    """Return text with its control codes escaped.

    A file's text must not send control codes to a terminal, and XML has no way to write them.
    """
    return text if text.isprintable() else repr(text)[1:-1]
