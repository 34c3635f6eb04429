"""Ops that make an array from a few values, or by repeating another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, variant
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held
from jitflow.ops.arguments import (
    MOST_CARRIED_ITEMS,
    carried,
    exact,
    filled,
    product,
    scalar,
    scalar_or_vector,
    shaped,
    single,
    valid_shape,
    valued,
    vector,
    zeros,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.state.holding import hold
from jitflow.ops.state.variants import zeros_like_variant
from jitflow.ops.static import Static, is_known, same_shape, shape_text
from jitflow.ops.symbolic import differ
from jitflow.ops.traits import Gradient


def _filled_static(dims: Static, value: Static) -> Static:
    single(value, "value")
    shape = valid_shape(scalar_or_vector(dims, "dims"), "dims")
    return carried(shape, lambda item: filled(exact(shape), item), value)


@op("Fill", "dims: index_type, value: T -> output: T", "index_type: index = int32", shape=_filled_static)
def fill(dims: Array, value: Array) -> Array:
    return filled(exact(_filled_static(valued(dims), shaped(value))), value)


def _empty_shape(shape: Static) -> Shape:
    return valid_shape(vector(shape, "shape"), "shape")


@op("Empty", "shape: int32 -> output: dtype", shape=_empty_shape)
def empty(shape: Array, *, dtype: DType, init: bool = False) -> Array:
    return zeros(exact(_empty_shape(valued(shape))), dtype.dtype)


@op("ZerosLike", "x: T -> y: T", shape=lambda x: Static(x.shape, element=x.element), gradient=Gradient.NONE)
def zeros_like(x: Array, *, T: DType) -> Array | Held:
    return zeros_like_variant(hold(x, T)) if T is variant else zeros(x.shape, x.dtype)


@op("OnesLike", "x: T -> y: T", "T: number|bool", shape=same_shape, gradient=Gradient.NONE)
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


def _range_length(start: Any, limit: Any, delta: Any, dtype: DType) -> int:
    if delta == 0:
        raise InvalidArgumentError("delta must not be 0")
    if not (start <= limit if delta > 0 else start >= limit):
        raise InvalidArgumentError(f"steps of {delta} do not lead from start {start} to limit {limit}")
    if dtype.is_integer:
        return -((start - limit) // delta)
    # The length depends on rounding, so it is worked out in the tensor's own precision.
    start, limit, delta = np.array([start, limit, delta], dtype)
    with np.errstate(all="ignore"):
        steps = float(abs((limit - start) / delta))
    if not math.isfinite(steps):
        raise InvalidArgumentError(f"the range from {start} to {limit} in steps of {delta} has too many elements")
    return math.ceil(steps)


def _range_static(start: Static, limit: Static, delta: Static, *, Tidx: DType) -> Static:
    first, last, step = single(start, "start"), single(limit, "limit"), single(delta, "delta")
    if None in (first, last, step):
        return Static((None,))
    length = _range_length(first, last, step, Tidx)
    is_carried = Tidx.is_integer and is_known((first, last, step)) and length <= MOST_CARRIED_ITEMS
    return Static(valid_shape([length]), known_items=tuple(range(first, last, step)) if is_carried else None)


@op("Range", "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx", "Tidx: real = int32", shape=_range_static)
def arange(start: Array, limit: Array, delta: Array, *, Tidx: DType) -> Array:
    (length,) = exact(_range_static(valued(start), valued(limit), valued(delta), Tidx=Tidx))
    return start + np.arange(length).astype(Tidx) * delta


def _linspace_shape(start: Static, stop: Static, num: Static) -> Shape:
    scalar(start, "start")
    scalar(stop, "stop")
    count = scalar(num, "num")
    if count is not None and count <= 0:
        raise InvalidArgumentError(f"num must be positive, but is {count}")
    return valid_shape([count])


@op("LinSpace", "start: T, stop: T, num: Tidx -> output: T", "T: float, Tidx: index = int32", shape=_linspace_shape)
def linspace(start: Array, stop: Array, num: Array) -> Array:
    (count,) = exact(_linspace_shape(shaped(start), shaped(stop), valued(num)))
    step = (stop - start) / start.dtype.type(max(count - 1, 1))
    points = start + np.arange(count).astype(start.dtype) * step
    points[-1] = stop
    points[0] = start
    return points


def _broadcast_shape(x: Static, shape: Static) -> Shape:
    wanted = valid_shape(vector(shape, "shape"), "shape")
    if wanted is None or x.shape is None:
        return wanted
    extra = len(wanted) - len(x.shape)
    aligned = list(zip((1,) * extra + x.shape, wanted, strict=False))
    if extra < 0 or any(differ(old, 1) and differ(old, new) for old, new in aligned):
        raise InvalidArgumentError(f"cannot broadcast shape {shape_text(x.shape)} to {shape_text(wanted)}")
    return tuple(old if differ(old, 1) else new for old, new in aligned)


@op("BroadcastTo", "input: T, shape: Tidx -> output: T", "Tidx: index = int32", shape=_broadcast_shape, view_of=0)
def broadcast_to(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, exact(_broadcast_shape(shaped(x), valued(shape)))).copy()


def _tiled_shape(x: Static, multiples: Static) -> Shape:
    counts = vector(multiples, "multiples", x.rank)
    if counts is None:
        return None
    for count in counts:
        if count is not None and count < 0:
            raise InvalidArgumentError(f"multiples must not have negative sizes, but is {list(counts)}")
    return valid_shape(map(product, x.shape or (None,) * len(counts), counts))


@op("Tile", "input: T, multiples: Tmultiples -> output: T", "Tmultiples: index = int32", shape=_tiled_shape)
def tile(x: Array, multiples: Array) -> Array:
    shape = exact(_tiled_shape(shaped(x), valued(multiples)))
    return np.empty(shape, x.dtype) if 0 in shape else np.tile(x, multiples.tolist())


def _one_hot_shape(indices: Static, depth: Static, on_value: Static, off_value: Static, *, axis: int) -> Shape:
    scalar(on_value, "on_value")
    scalar(off_value, "off_value")
    size = scalar(depth, "depth")
    if size is not None and size < 0:
        raise InvalidArgumentError(f"depth must not be negative, but is {size}")
    if indices.shape is None:
        return None
    if not -1 <= axis <= len(indices.shape):
        raise InvalidArgumentError(f"axis must be from -1 to {len(indices.shape)}, but is {axis}")
    place = len(indices.shape) if axis == -1 else axis
    return valid_shape((*indices.shape[:place], size, *indices.shape[place:]))


@op(
    "OneHot",
    "indices: TI, depth: int32, on_value: T, off_value: T -> output: T",
    "TI: uint8|int8|index = int64",
    shape=_one_hot_shape,
)
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int = -1) -> Array:
    shape = exact(_one_hot_shape(shaped(indices), valued(depth), shaped(on_value), shaped(off_value), axis=axis))
    result = filled(shape, off_value)
    if result.size:
        np.moveaxis(result, axis, -1)[indices[..., None] == np.arange(depth.item())] = on_value
    return result
