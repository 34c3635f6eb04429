"""The sizes of traced arrays, which are Python integers where they are known and traced ones elsewhere."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jitflow import dtypes
from jitflow.build.core import static_shape
from jitflow.build.ndarray.dispatch import implements
from jitflow.build.ndarray.values import Traced, Typing, apply, as_traced, cast, constant, op, retyped

_SIZE_BOUNDS = 0, 2**48


def known_shape(x: Traced) -> tuple[int | None, ...]:
    """Return the sizes that are sure to hold whenever `x` is computed."""
    if x.is_constant:
        return x.value.shape
    tensor = x.tensor
    shape = None if tensor.graph._provisional.is_open else static_shape(tensor)
    return (None,) * x.ndim if shape is None else shape


def shape_vector(x: Traced) -> Traced:
    if x.rank is not None and None not in (shape := known_shape(x)):
        return constant(np.array(shape, np.int64))
    return op("Shape", x, out_type=dtypes.int64)


def _size(x: Traced) -> Traced:
    return retyped(x, Typing.PYTHON, _SIZE_BOUNDS)


def size_along(x: Traced, axis: int) -> Any:
    known = None if x.rank is None else known_shape(x)[axis]
    return _size(shape_vector(x)[axis]) if known is None else known


@implements(np.shape)
def shape_of(a: Any) -> tuple[Any, ...]:
    x = as_traced(a)
    return tuple([size_along(x, axis) for axis in range(x.ndim)])


@implements(np.size)
def size_of(a: Any, axis: int | None = None) -> Any:
    x = as_traced(a)
    if axis is not None:
        return size_along(x, axis_of(x, axis))
    if x.rank is not None and None not in (shape := known_shape(x)):
        return math.prod(shape)
    return size_along(x, 0) if x.rank == 1 else _size(op("Size", x, out_type=dtypes.int64))


@implements(len)
def length(x: Traced) -> Any:
    if x.rank == 0:
        raise TypeError("len() of unsized object")
    return size_along(x, 0)


implements(np.ndim)(lambda a: as_traced(a).ndim)
implements(np.isscalar)(lambda element: isinstance(element, Traced) and element.ndim == 0 and not element.is_array)


def axis_of(x: Traced, axis: Any, extra: int = 0) -> int:
    """Return an axis of `x`, or of an array with `extra` more axes, counted from the front."""
    return normalize_axis_index(operator.index(axis), x.ndim + extra)


def axes_of(x: Traced, axes: Any, extra: int = 0) -> list[int]:
    found = [axis_of(x, axis, extra) for axis in (axes if isinstance(axes, tuple | list | range) else [axes])]
    if len(set(found)) != len(found):
        raise ValueError("repeated axis")
    return found


def as_sizes(shape: Any) -> list[Any]:
    """Return a user's shape, which may be a lone size or an array, as a list of integers."""
    is_several = isinstance(shape, Sequence) or (isinstance(shape, Traced | np.ndarray) and shape.ndim)
    return [apply(operator.index, size) for size in (shape if is_several else [shape])]


def packed(integers: Sequence[Any]) -> Traced:
    """Return integers as a vector of int64."""
    if not any(isinstance(each, Traced) for each in integers):
        return constant(np.array(integers, np.int64))
    return op("Pack", *[cast(each, np.int64) for each in integers])
