"""Nodes as files describe them, with their inputs by name."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jitflow.ops.attrs import Attrs, FunctionAttr


class NodeSpec(NamedTuple):
    name: str
    op: str
    inputs: tuple[str, ...]  # "node", "node:1" or "^node"; in a function also "argument" or "node:output:1"
    attrs: Attrs
    device: str = ""


@dataclass(frozen=True)
class AttrPlaceholder:
    """In a function's body, the value of one of the function's own attrs."""

    name: str


def attr_key(value: Any) -> Hashable:
    """Return a key that is equal for two attrs, or dicts of them, only if they match bit for bit: 0.0 is not -0.0."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, tuple(value.flat) if value.dtype == object else value.tobytes()
    if isinstance(value, dict):
        return frozenset([(name, attr_key(item)) for name, item in value.items()])
    if isinstance(value, tuple):
        return tuple([attr_key(item) for item in value])
    if isinstance(value, FunctionAttr):
        return FunctionAttr, value.name, attr_key(dict(value.attrs))
    return type(value).__name__, value.hex() if isinstance(value, float) else value
