"""Functions on values that many mappings share. A `Size` is an int if it is known, and otherwise an int64 scalar."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.onnx.values import NotStatic, Operand, Value, cast, constant, op, op_outputs
from jitflow.ops.static import normal_axis

Size = Any
Ints = Value | Sequence[int]  # many operands were attributes in early opsets


def ints(x: Ints | int) -> list[int]:
    """Return the integers in an attribute or a constant."""
    return [int(item) for item in np.ravel(x.array if isinstance(x, Value) else x)]


def items_of(x: Ints) -> list[Size]:
    """Return the items of an integer vector, whose length must be known."""
    if not isinstance(x, Value):
        return list(x)
    if (items := x.static.items) is None:
        raise NotStatic
    flat = x if x.rank == 1 else reshape(x, [-1])
    return [cast(flat[place], dtypes.int64) if item is None else int(item) for place, item in enumerate(items)]


def known(size: Size) -> int:
    if size is None or isinstance(size, Value):
        raise NotStatic
    return int(size)


def scalar(x: Value) -> Value:
    return x if x.shape == () else reshape(x, [])


def shape_of(x: Value) -> Value:
    x = x if x.wide is None else x.wide
    x.name_sizes()
    return op("Shape", x, out_type=dtypes.int64)


def size_of(x: Value, axis: int) -> Size:
    size = None if x.shape is None else x.shape[normal_axis(axis, x.rank)]
    return shape_of(x)[axis] if size is None else size


def sizes_of(x: Value) -> list[Size]:
    return items_of(shape_of(x))


def product(sizes: Iterable[Size]) -> Size:
    return reduce(lambda a, b: b if type(a) is int and a == 1 else a * b, sizes, 1)


def with_shape(x: Value, dims: Sequence[int | None]) -> Value:
    """Return `x`, checked to have this rank and these sizes, which are then known."""
    if x.shape is not None and len(x.shape) == len(dims):  # noqa: SIM102
        if all(wanted in (None, size) for wanted, size in zip(dims, x.shape, strict=True)):
            return x
    return op("EnsureShape", x, shape=ShapeAttr(tuple(dims)))


def with_rank(x: Value, rank: int) -> Value:
    return with_shape(x, (None,) * rank)


def reshape(x: Value, sizes: Operand) -> Value:
    return op("Reshape", x, sizes)


def transpose(x: Value, order: Sequence[int], **attrs: Any) -> Value:
    if list(order) == list(range(len(order))):
        return with_rank(x, len(order))
    return op("Transpose", x, np.array(order, np.int32), **attrs)


def move_axis(x: Value, source: int, target: int) -> Value:
    if source == target:
        return x
    order = list(range(x.rank))
    order.insert(normal_axis(target, x.rank), order.pop(normal_axis(source, x.rank)))
    return transpose(x, order)


def expand_dims(x: Value, *axes: int) -> Value:
    return reduce(lambda y, axis: op("ExpandDims", y, axis), axes, x)


def squeeze(x: Value, *axes: int) -> Value:
    return op("Squeeze", x, squeeze_dims=axes)


def along(x: Value, axis: int, rank: int) -> Value:
    """Return a vector, shaped to broadcast along one axis of a tensor of this rank."""
    trailing = rank - 1 - normal_axis(axis, rank)
    return reshape(x, [-1] + [1] * trailing) if trailing else x


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else op("ConcatV2", *parts, axis)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return op("Pack", *parts, axis=axis)


def split(x: Value, count: int, axis: int) -> list[Value]:
    return op_outputs("Split", axis, x, num_split=count)


def gather(x: Value, indices: Operand, axis: int = 0) -> Value:
    return op("GatherV2", x, indices, axis)


def cut(x: Value, axis: int, start: Size, stop: Size, step: Size = None) -> Value:
    """Return a slice along one axis."""
    piece = slice(start, stop, step)
    return x[(*[slice(None)] * axis, piece)] if axis >= 0 else x[(..., piece, *[slice(None)] * (-1 - axis))]


def pad(x: Value, amounts: Sequence[tuple[Size, Size]], fill: Operand = None) -> Value:
    if all(type(amount) is int and not amount for pair in amounts for amount in pair):
        return x
    table = reshape(op("Identity", [amount for pair in amounts for amount in pair]), [-1, 2])
    return op("Pad", x, table) if fill is None else op("PadV2", x, table, constant(fill, x.dtype))


def arange(size: Size, dtype: DType = dtypes.int64) -> Value:
    return cast(op("Range", *(cast(bound, dtypes.int64) for bound in (0, size, 1))), dtype)


def filled(sizes: Operand, value: Operand, dtype: DType) -> Value:
    return op("Fill", sizes, constant(value, dtype))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    dtype = (a if isinstance(a, Value) else b).dtype
    return op("SelectV2", condition, constant(a, dtype), constant(b, dtype))


def equal(a: Value, b: Operand) -> Value:
    return op("Equal", a, constant(b, a.dtype))


def maximum(a: Value, b: Operand) -> Value:
    return op("Maximum", a, constant(b, a.dtype))


def minimum(a: Value, b: Operand) -> Value:
    return op("Minimum", a, constant(b, a.dtype))


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def reduced(name: str, x: Value, axes: Iterable[int], keep: bool = True) -> Value:
    return op(name, x, np.array(list(axes), np.int32), keep_dims=keep)


def from_front(indices: Value, size: Size) -> Value:
    """Return indices with the negative ones, which count from the end, made positive."""
    if indices.is_natural:
        return indices
    return where(indices < 0, indices + cast(size, indices.dtype), indices)


def choose(name: str, choice: str, options: dict[str, Any]) -> Any:
    """Return the option that an attribute names."""
    if choice not in options:
        raise InvalidArgumentError(f"{name} must be one of {', '.join(options)}, not {choice!r:.40}")
    return options[choice]
