"""Operators that read shapes, rearrange elements, or make tensors of a given shape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx import tensors
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Ints,
    Size,
    arange,
    choose,
    clip,
    cut,
    equal,
    expand_dims,
    gather,
    ints,
    items_of,
    maximum,
    minimum,
    product,
    scalar,
    shape_of,
    size_of,
    sizes_of,
    where,
    with_rank,
)
from jitflow.ops.onnx.types import dtype_of
from jitflow.ops.onnx.values import Operand, Value, cast, constant, op, op_outputs
from jitflow.ops.static import normal_axis


@mapping("Shape", keeps_halves=True)
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return shape_of(x) if start == 0 and end is None else shape_of(x)[start:end]


@mapping("Size")
def size(x: Value) -> Value:
    return op("Size", x, out_type=dtypes.int64)


@mapping("Reshape")
def reshape(x: Value, sizes: Value, *, allowzero: int = 0) -> Value:
    """Reshape a tensor.

    A 0 stands for the input's size on that axis, unless it is itself the size of an empty tensor.
    """
    items = sizes.static.items
    if allowzero or (sizes.is_from_sizes and items is not None and 0 not in items):
        return tensors.reshape(x, sizes)

    def resolved(axis: int, wanted: Size) -> Size:
        if not isinstance(wanted, Value):
            return wanted or size_of(x, axis)
        if sizes.is_from_sizes or axis >= x.rank:
            return wanted
        return where(equal(wanted, 0), size_of(x, axis), wanted)

    return tensors.reshape(x, [resolved(axis, wanted) for axis, wanted in enumerate(items_of(sizes))])


@mapping("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise InvalidArgumentError(f"axis {axis} is out of range for rank {x.rank}")
    sizes = sizes_of(x)
    return tensors.reshape(x, [product(sizes[:axis]), product(sizes[axis:])])


@mapping("Squeeze")
def squeeze(x: Value, axes: Ints = ()) -> Value:
    return tensors.squeeze(x, *ints(axes))


@mapping("Unsqueeze")
def unsqueeze(x: Value, axes: Ints) -> Value:
    places = ints(axes)
    if len(places) > 1:
        places = sorted(normal_axis(axis, x.rank + len(places)) for axis in places)
    if len(set(places)) < len(places):
        raise InvalidArgumentError(f"the axes {places} hold a repeat")
    return expand_dims(x, *places)


@mapping("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return tensors.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@mapping("Concat")
def concat(*inputs: Value, axis: int) -> Value:
    # PyTorch writes an empty vector beside tensors of any rank.
    return tensors.concat([x for x in inputs if x.shape != (0,)] or inputs[:1], axis)


@mapping("Split")
def split(x: Value, split: Ints | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    if split is not None:
        return op_outputs("SplitV", x, split, axis, num_split=outputs)
    if not num_outputs:
        return tensors.split(x, outputs, axis)
    total = size_of(x, axis)
    if not isinstance(total, Value) and total % num_outputs == 0:
        return tensors.split(x, num_outputs, axis)
    each = (total + (num_outputs - 1)) // num_outputs
    return [cut(x, axis, each * part, each * (part + 1)) for part in range(min(num_outputs, outputs))]


@mapping("Expand")
def expand(x: Value, sizes: Value) -> Value:
    return op("BroadcastTo", x, sizes if x.shape == () else op("BroadcastArgs", shape_of(x), sizes))


@mapping("Tile")
def tile(x: Value, repeats: Value) -> Value:
    return op("Tile", x, repeats)


@mapping("ConstantOfShape")
def constant_of_shape(sizes: Value, *, value: Array | None = None) -> Value:
    return op("Fill", sizes, np.zeros((), np.float32) if value is None else value.reshape(()))


@mapping("Range")
def steps(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    start, limit, delta = map(scalar, (start, limit, delta))
    if not (start.known is not None and start.known == 0 and limit.is_natural and delta.is_natural):
        # A range that leads away from its limit is empty in ONNX, and an error in jitflow's op.
        if delta.known is None:
            limit = where(delta > 0, maximum(limit, start), minimum(limit, start))
        else:
            limit = maximum(limit, start) if delta.known > 0 else minimum(limit, start)
    return op("Range", start, limit, delta)


def _diagonal_numbers(x: Value) -> Value:
    """Return the column less the row, for each place in the last two axes."""
    return arange(size_of(x, -1)) - expand_dims(arange(size_of(x, -2)), 1)


@mapping("EyeLike", keeps_halves=True)
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    return cast(equal(_diagonal_numbers(with_rank(x, 2)), k), x.dtype if dtype is None else dtype_of(dtype))


@mapping("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    numbers, edge = _diagonal_numbers(x), 0 if k is None else scalar(k)
    return where(numbers >= edge if upper else numbers <= edge, x, b"" if x.dtype is dtypes.string else 0)


@mapping("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = sizes_of(with_rank(x, 4))
    depth, block = channels // blocksize**2, [blocksize] * 2
    parts, order = choose(
        "mode", mode, {"DCR": ([*block, depth], [0, 3, 4, 1, 5, 2]), "CRD": ([depth, *block], [0, 1, 4, 2, 5, 3])}
    )
    y = tensors.transpose(tensors.reshape(x, [batch, *parts, height, width]), order)
    return tensors.reshape(y, [batch, depth, height * blocksize, width * blocksize])


@mapping("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = sizes_of(with_rank(x, 4))
    rows, columns = height // blocksize, width // blocksize
    order = choose("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    y = tensors.transpose(tensors.reshape(x, [batch, channels, rows, blocksize, columns, blocksize]), order)
    return tensors.reshape(y, [batch, channels * blocksize**2, rows, columns])


@mapping("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return op("ReverseSequence", x, lengths, seq_dim=time_axis, batch_dim=batch_axis)


@mapping("Pad")
def pad(x: Value, pads: Ints, value: Operand = None, axes: Value | None = None, *, mode: str = "constant") -> Value:
    """Pad a tensor. A negative amount crops."""
    amounts = items_of(pads)
    x = with_rank(x, len(amounts) // 2) if axes is None else x
    chosen = range(x.rank) if axes is None else [normal_axis(axis, x.rank) for axis in ints(axes)]
    if len(amounts) != 2 * len(chosen):
        raise InvalidArgumentError(f"there are {len(amounts)} pads for {len(chosen)} axes")
    given = dict(zip(chosen, zip(amounts[: len(chosen)], amounts[len(chosen) :], strict=True), strict=True))
    pairs = [given.get(axis, (0, 0)) for axis in range(x.rank)]
    added = [(_positive_part(before), _positive_part(after)) for before, after in pairs]
    if mode == "constant":
        fill = None if value is None else constant(value, x.dtype)
        is_zero = fill is None or (x.dtype.itemsize and fill.known is not None and not fill.known.any())
        return _cropped(tensors.pad(x, added, None if fill is None or is_zero else scalar(fill)), pairs)
    x = _cropped(x, pairs)
    for axis, (before, after) in enumerate(added):
        if isinstance(before, Value) or isinstance(after, Value) or before or after:
            x = gather(x, _sources(before, size_of(x, axis), after, mode), axis)
    return x


def _positive_part(amount: Size) -> Size:
    return maximum(amount, 0) if isinstance(amount, Value) else max(amount, 0)


def _cropped(x: Value, pairs: list[tuple[Size, Size]]) -> Value:
    def may_crop(amount: Size) -> bool:
        return not amount.is_natural if isinstance(amount, Value) else bool(amount < 0)

    pieces = [
        slice(
            _positive_part(-before) if may_crop(before) else None,
            size_of(x, axis) - _positive_part(-after) if may_crop(after) else None,
        )
        for axis, (before, after) in enumerate(pairs)
    ]
    return x if all(piece.start is None and piece.stop is None for piece in pieces) else x[tuple(pieces)]


def _sources(before: Size, size: Size, after: Size, mode: str) -> Value:
    """Return, for each place along a padded axis, the place in the input that it shows."""
    places = arange(before + size + after) - before
    if choose("mode", mode, {"edge": False, "wrap": False, "reflect": True}):
        period = maximum(constant(2 * size - 2, dtypes.int64), 1)
        return minimum(places % period, period - places % period)
    return clip(places, 0, size - 1) if mode == "edge" else places % size
