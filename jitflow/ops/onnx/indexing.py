"""Slicing, gathering and scattering. ONNX's indices may be negative, and then count from the end."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx import tensors
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Ints,
    Size,
    along,
    arange,
    choose,
    concat,
    equal,
    expand_dims,
    from_front,
    ints,
    items_of,
    known,
    maximum,
    move_axis,
    reshape,
    scalar,
    shape_of,
    size_of,
    sizes_of,
    squeeze,
    stack,
    transpose,
    where,
)
from jitflow.ops.onnx.values import Value, cast, constant, op, vector
from jitflow.ops.static import normal_axis

_ENDLESS = (1 << 31) - 1  # exporters write this or more for "to the end"
_LARGEST = (_ENDLESS, (1 << 63) - 1)  # which ONNX Runtime takes for the end of a backward slice too
_SCATTERS = {"none": "Update", "add": "Add", "max": "Max", "min": "Min", "mul": None}


@mapping("Slice")
def slice_axes(x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Value:
    firsts, lasts = items_of(starts), items_of(ends)
    chosen = range(len(firsts)) if axes is None else ints(axes)
    strides = [1] * len(firsts) if steps is None else items_of(steps)
    pieces = {
        axis if axis >= 0 else normal_axis(axis, x.rank): _piece(x, axis, *bounds)
        for axis, *bounds in zip(chosen, firsts, lasts, strides, strict=True)
    }
    if len(pieces) < len(firsts) or max(pieces, default=0) >= (len(x.shape) if x.shape is not None else 64):
        raise InvalidArgumentError(f"the axes {list(chosen)} hold a repeat, or one that the input lacks")
    return x[tuple(pieces.get(axis, slice(None)) for axis in range(max(pieces) + 1))] if pieces else x


def _piece(x: Value, axis: int, start: Size, stop: Size, step: Size) -> slice:
    """Return a slice, with a bound left out where it reaches the edge of any tensor."""
    may_precede = not start.is_natural if isinstance(start, Value) else start < -1
    if may_precede and (isinstance(step, Value) or step < 0):  # ONNX then begins at the first element, unlike NumPy
        (start,) = items_of(maximum(constant(start, dtypes.int64), 0 - size_of(x, axis)))
    if isinstance(step, Value):
        return slice(start, stop, step)
    if not isinstance(start, Value) and (start == 0 if step > 0 else start >= _ENDLESS):
        start = None
    if not isinstance(stop, Value) and (stop in _LARGEST or (stop if step > 0 else -stop) >= _ENDLESS):
        stop = None
    return slice(start, stop, step)


@mapping("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return tensors.gather(x, indices if indices.is_natural else from_front(indices, size_of(x, axis)), axis)


@mapping("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    indices = tensors.with_rank(indices, x.rank)
    axis = normal_axis(axis, x.rank)
    indices = from_front(indices, size_of(x, axis))
    # The indices may cover only a corner of the other axes.
    corner = [
        slice(None) if other == axis or (size is not None and size == x.dims[other]) else slice(size_of(indices, other))
        for other, size in enumerate(indices.dims)
    ]
    x = x if all(piece.stop is None for piece in corner) else x[tuple(corner)]
    picked = op("GatherV2", move_axis(x, axis, -1), move_axis(indices, axis, -1), x.rank - 1, batch_dims=x.rank - 1)
    return move_axis(picked, -1, axis)


def _places(like: Value, axis: int, rank: int) -> Value:
    """Return the place along one axis, for each element of the first `rank` axes of a tensor."""
    return op("BroadcastTo", along(arange(size_of(like, axis)), axis, rank), shape_of(like)[:rank])


def _points(x: Value, indices: Value, first_axis: int = 0) -> Value:
    """Return coordinates as int64, with none negative."""
    indices = cast(indices, dtypes.int64)
    if indices.is_natural:
        return indices
    return from_front(indices, shape_of(x)[first_axis : first_axis + size_of(indices, -1)])


@mapping("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    points = _points(x, indices, batch_dims)
    leading = [expand_dims(_places(points, axis, points.rank - 1), -1) for axis in range(batch_dims)]
    return op("GatherNd", x, concat([*leading, points], -1))


def _scattered(x: Value, points: Value, updates: Value, reduction: str) -> Value:
    if reduction == "mean":
        counts = _scattered(op("OnesLike", x), points, op("OnesLike", updates), "add")
        total = _scattered(x, points, updates, "add")
        return total // counts if x.dtype.is_integer else total / counts
    if suffix := choose("reduction", reduction, _SCATTERS):
        if points.shape is not None and len(points.shape) == 1:
            points, updates = expand_dims(points, 0), expand_dims(updates, 0)
        return op(f"TensorScatter{suffix}", x, points, updates)
    result = x.array.copy()
    if (points.array < 0).any():
        raise InvalidArgumentError("an index is out of range")
    np.multiply.at(result, tuple(np.moveaxis(points.array, -1, 0)), updates.array)
    return constant(result)


@mapping("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scattered(x, _points(x, indices), updates, reduction)


@mapping("ScatterElements Scatter")
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    axis, indices = normal_axis(axis, x.rank), from_front(cast(indices, dtypes.int64), size_of(x, axis))
    indices = tensors.with_rank(indices, x.rank)
    columns = [indices if other == axis else _places(indices, other, x.rank) for other in range(x.rank)]
    return _scattered(x, stack(columns, -1), updates, reduction)


@mapping("TensorScatter")
def update_cache(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = normal_axis(axis, cache.rank)
    update = tensors.with_rank(update, cache.rank)
    *leading, places = (_places(update, other, axis + 1) for other in range(axis + 1))
    places = places if starts is None else places + along(starts, 0, axis + 1)
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = places % size_of(cache, axis)
    return op("TensorScatterUpdate", cache, stack([*leading, places], -1), update)


@mapping("NonZero")
def nonzero(x: Value) -> Value:
    x = reshape(x, [1]) if x.rank == 0 else x
    return transpose(op("Where", ~equal(x, b"") if x.dtype is dtypes.string else x), [1, 0])


@mapping("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x, axis = (reshape(x, [-1]), 0) if axis is None else (x, axis)
    return tensors.gather(x, squeeze(op("Where", condition[: size_of(x, axis)]), 1), axis)


@mapping("OneHot", keeps_halves=True)
def one_hot(indices: Value, depth: Value, values: Value, *, opset: int, axis: int = -1) -> Value:
    indices, depth = cast(indices, dtypes.int64), scalar(cast(depth, dtypes.int64))
    indices = from_front(indices, depth) if opset >= 11 else indices
    places = arange(depth) if axis == -1 else along(arange(depth), axis, indices.rank + 1)
    return where(equal(expand_dims(indices, axis), places), values[1], values[0])


@mapping("Col2Im")
def columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Value:
    """Sum each column into the padded image, at the places that its block covers."""
    sizes, block = ints(image_shape), ints(block_shape)
    rank = len(sizes)
    spreads, steps = ([1] * rank if given is None else ints(given) for given in (dilations, strides))
    before, after = np.reshape([0] * 2 * rank if pads is None else ints(pads), (2, rank)).tolist()
    padded = [sum(parts) for parts in zip(before, sizes, after, strict=True)]
    taps = places = constant([0], dtypes.int64)
    for size, width, spread, step in zip(padded, block, spreads, steps, strict=True):
        count = (size - (width - 1) * spread - 1) // step + 1
        taps = reshape(expand_dims(taps * size, 1) + arange(width) * spread, [-1])
        places = reshape(expand_dims(places * size, 1) + arange(count) * step, [-1])
    batch, rows, _ = sizes_of(tensors.with_rank(x, 3))
    channels, area = rows // known(size_of(taps, 0)), tensors.product(padded)
    columns = transpose(reshape(x, [batch, channels, size_of(taps, 0), size_of(places, 0)]), [2, 3, 0, 1])
    image = op("UnsortedSegmentSum", columns, expand_dims(taps, 1) + places, constant(area, dtypes.int64))
    image = reshape(transpose(image, [1, 2, 0]), vector([batch, channels, *padded]))
    return image[(..., *(slice(start, start + size) for start, size in zip(before, sizes, strict=True)))]
