"""Attr values as Python holds them.

An attr is an int, a float, a bool, a str (bytes that are not UTF-8 are kept by `surrogateescape`), a DType,
a NumPy array, one of the classes below, or a tuple of one of these.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Attrs = Mapping[str, Any]
Shape = tuple[int | None, ...] | None  # None for an unknown size, or in place of the tuple for an unknown rank

LAYOUT_ATTR = "_restores_layout"  # marks a Transpose that only puts the channels first again


@dataclass(frozen=True)
class ShapeAttr:
    """A shape, told apart from a list of ints."""

    dims: Shape


@dataclass(frozen=True)
class FunctionAttr:
    """A function in the graph's library, with values for its attrs."""

    name: str
    attrs: Attrs = field(default_factory=dict, hash=False)
