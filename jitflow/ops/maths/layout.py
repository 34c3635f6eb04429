"""How an elementwise op pairs up the elements of operands whose shapes differ."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import reduce
from typing import Any

from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Shape
from jitflow.ops.static import broadcast, compatible, shape_text, unify

Dims = tuple[int, ...]


class Layout(IntEnum):
    BROADCAST = 0  # NumPy's rule
    SAME = 1  # all shapes are equal
    BOUNDS = 2  # each later operand is a scalar, or is shaped like the first
    CHANNELS_LAST = 3  # the second operand is a vector along the first one's last axis
    CHANNELS_FIRST = 4  # or along its axis 1
    ROWS = 5  # the first operand is a scalar, a vector along axis 0 of the others, or is shaped like them


def result_shape(layout: Layout, shapes: Sequence[Shape]) -> Shape:
    """Raise InvalidArgumentError if operands of these shapes cannot be paired up."""
    if layout is Layout.BROADCAST:
        return reduce(broadcast, shapes)
    if layout is Layout.SAME:
        return reduce(unify, shapes)
    if layout is Layout.BOUNDS:
        return reduce(unify, [bound for bound in shapes[1:] if bound], shapes[0])
    if layout is Layout.ROWS:
        return _selected_shape(shapes[0], unify(shapes[1], shapes[2]))
    return _biased_shape(shapes[0], shapes[1], 1 if layout is Layout.CHANNELS_FIRST else -1)


def aligned_shapes(layout: Layout, shapes: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Return valid operand shapes, with axes of size 1 added so that NumPy pairs the elements as `layout` does."""
    aligned = list(shapes)
    if layout is Layout.CHANNELS_FIRST:
        aligned[1] += (1,) * (len(shapes[0]) - 2)
    elif layout is Layout.ROWS:
        aligned[0] += (1,) * (len(shapes[1]) - len(shapes[0]))
    return aligned


def _selected_shape(condition: Shape, value: Shape) -> Shape:
    if not condition:
        return value
    if len(condition) > 1:
        return unify(condition, value)
    if value is not None and not compatible(condition, value[:1]):
        raise InvalidArgumentError(
            f"a condition of shape {shape_text(condition)} does not match the first axis of {shape_text(value)}"
        )
    return value


def _biased_shape(value: Shape, bias: Shape, axis: int) -> Shape:
    if bias is not None and len(bias) != 1:
        raise InvalidArgumentError(f"the bias must be a vector, but has shape {shape_text(bias)}")
    if value is None:
        return None
    if len(value) < 2:
        raise InvalidArgumentError(f"the value must have at least 2 axes, but has shape {shape_text(value)}")
    if not compatible(bias, (value[axis],)):
        raise InvalidArgumentError(f"a bias of shape {shape_text(bias)} does not fit {value[axis]} channels")
    sizes = list(value)
    if bias and bias[0] is not None:
        sizes[axis] = bias[0]
    return tuple(sizes)
