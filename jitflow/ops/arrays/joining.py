"""Ops that join arrays along an axis, and those that part them again."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    Size,
    Sizes,
    all_shaped,
    carried,
    exact,
    replaced,
    scalar,
    shaped,
    single,
    total,
    unknown_sizes,
    valued,
    vector,
)
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.static import Static, compatible, normal_axis, shape_text, unify


def _check_some(values: Sequence[object]) -> None:
    if not values:
        raise InvalidArgumentError("at least one value is needed")


def _joined_shape(shapes: list[Shape], axis: Size) -> Shape:
    _check_some(shapes)
    ranked = [shape for shape in shapes if shape is not None]
    if not ranked:
        return None
    if not ranked[0]:
        raise InvalidArgumentError("scalars cannot be concatenated; stack them")
    if axis is None:
        return unknown_sizes(len(ranked[0]))
    axis = normal_axis(axis, len(ranked[0]))
    common: Sizes = (None,) * len(ranked[0])
    for shape in ranked:
        if len(shape) != len(common) or not compatible(common, replaced(shape, axis, None)):
            raise InvalidArgumentError(
                f"shapes {shape_text(ranked[0])} and {shape_text(shape)} cannot be concatenated along axis {axis}"
            )
        common = exact(unify(common, replaced(shape, axis, None)))
    return replaced(common, axis, total(*(None if shape is None else shape[axis] for shape in shapes)))


def _concatenated(values: list[Static], axis: Static) -> Static:
    shape = _joined_shape([x.shape for x in values], single(axis, "axis"))
    return carried(shape, lambda *parts: np.concatenate(parts), *values)


@op(
    "ConcatV2",
    "values: N*T, axis: Tidx -> output: T",
    "Tidx: index = int32",
    overwrites=True,
    shape=_concatenated,
    concatenates=slice(-1),
    shape_arithmetic=True,
)
def concat(values: list[Array], axis: Array) -> Array:
    _joined_shape([x.shape for x in values], single(valued(axis), "axis"))
    return np.concatenate(values, axis.item())


@op(
    "Concat",
    "concat_dim: int32, values: N*T -> output: T",
    shape=lambda axis, values: _concatenated(values, axis),
    concatenates=slice(1, None),
)
def concat_axis_first(axis: Array, values: list[Array]) -> Array:
    return concat(values, axis)


@op("ParallelConcat", "values: N*T -> output: T", shape=lambda values: _joined_shape([x.shape for x in values], 0))
def concat_rows(values: list[Array], *, shape: ShapeAttr) -> Array:
    return concat(values, np.array(0))


def _offsets_static(concat_dim: Static, shapes: list[Static]) -> list[Static]:
    sizes = [vector(shape, "each shape") for shape in shapes]
    axis = scalar(concat_dim, "concat_dim")
    joined = _joined_shape(sizes, axis)
    if joined is None or axis is None:
        return [Static((None if joined is None else len(joined),))] * len(shapes)
    axis %= len(joined)
    starts = accumulate([0, *(None if shape is None else shape[axis] for shape in sizes[:-1])], total)
    return [Static((len(joined),), known_items=replaced((0,) * len(joined), axis, start)) for start in starts]


@op(
    "ConcatOffset",
    "concat_dim: int32, shape: N*shape_type -> offset: N*shape_type",
    "shape_type: index = int32",
    shape=_offsets_static,
)
def concat_offset(concat_dim: Array, shapes: list[Array]) -> list[Array]:
    """Return where each of the arrays with these shapes starts in their concatenation."""
    offsets = _offsets_static(valued(concat_dim), [*map(valued, shapes)])
    return [np.array(offset.known_items, shapes[0].dtype) for offset in offsets]


def _packed(values: list[Static], *, axis: int) -> Static:
    _check_some(values)
    shape = reduce(unify, (x.shape for x in values))
    if shape is None:
        return Static()
    axis = normal_axis(axis, len(shape) + 1)
    return carried((*shape[:axis], len(values), *shape[axis:]), lambda *parts: np.stack(parts), *values)


@op("Pack", "values: N*T -> output: T", shape=_packed, concatenates=slice(None), shape_arithmetic=True)
def pack(values: list[Array], *, axis: int = 0) -> Array:
    _packed(all_shaped(values), axis=axis)
    return np.stack(values, axis)


def _unpacked(x: Static, *, num: int, axis: int) -> list[Static]:
    if x.shape is None:
        return [Static()] * num
    axis = normal_axis(axis, len(x.shape))
    if x.shape[axis] not in (num, None):
        raise InvalidArgumentError(f"axis {axis} of shape {shape_text(x.shape)} cannot be unpacked into {num} values")
    return [carried(replaced(x.shape, axis), itemgetter(_along(axis, index)), x) for index in range(num)]


def _along(axis: int, index: int) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index, ...)


@op("Unpack", "value: T -> output: num*T", shape=_unpacked, view_of=0, shape_arithmetic=True)
def unpack(x: Array, *, num: int, axis: int = 0) -> list[Array]:
    _unpacked(shaped(x), num=num, axis=axis)
    return [x[_along(axis % x.ndim, index)] for index in range(num)]


def _pieces_static(x: Static, axis: Size, lengths: Sizes | None, count: int) -> list[Static]:
    """Return what is known about each piece. `lengths` is None for equal pieces."""
    if count < 1:
        raise InvalidArgumentError(f"num_split must be positive, but is {count}")
    if x.shape is None or axis is None:
        return [Static(unknown_sizes(x.rank))] * count
    axis = normal_axis(axis, len(x.shape))
    lengths = _equal_lengths(x.shape[axis], count) if lengths is None else _given_lengths(x.shape[axis], lengths)
    if None in lengths:
        return [Static(replaced(x.shape, axis, length)) for length in lengths]
    ends = accumulate(exact(lengths))
    return [
        carried(replaced(x.shape, axis, length), itemgetter(slice(end - length, end)), x)
        for length, end in zip(exact(lengths), ends, strict=True)
    ]


def _equal_lengths(size: Size, count: int) -> Sizes:
    if size is not None and size % count:
        raise InvalidArgumentError(f"an axis of size {size} cannot be split into {count} equal pieces")
    return (None if size is None else size // count,) * count


def _given_lengths(size: Size, lengths: Sizes) -> Sizes:
    if lengths.count(-1) > 1 or any(length is not None and length < -1 for length in lengths):
        raise InvalidArgumentError(f"size_splits may hold one -1 and no other negative size, but is {list(lengths)}")
    given = total(*(length for length in lengths if length != -1))
    rest = None if size is None or given is None else size - given
    if rest and (rest < 0 or -1 not in lengths):
        raise InvalidArgumentError(f"size_splits {list(lengths)} does not add up to the axis's size, {size}")
    return tuple(rest if length == -1 else length for length in lengths)


def _cut(x: Array, axis: int, pieces: list[Static]) -> list[Array]:
    return np.split(x, list(accumulate(exact(piece)[axis] for piece in pieces[:-1])), axis)


def _split_static(split_dim: Static, x: Static, *, num_split: int) -> list[Static]:
    return _pieces_static(x, scalar(split_dim, "split_dim"), None, num_split)


@op("Split", "split_dim: int32, value: T -> output: num_split*T", shape=_split_static, view_of=1, axis_inputs=(1, 0))
def split(split_dim: Array, x: Array, *, num_split: int) -> list[Array]:
    pieces = _split_static(valued(split_dim), shaped(x), num_split=num_split)
    return _cut(x, split_dim.item(), pieces)


def _split_sizes_static(x: Static, size_splits: Static, split_dim: Static, *, num_split: int) -> list[Static]:
    return _pieces_static(x, single(split_dim, "split_dim"), vector(size_splits, "size_splits", num_split), num_split)


@op(
    "SplitV",
    "value: T, size_splits: Tlen, split_dim: int32 -> output: num_split*T",
    "Tlen: int8|index = int64",
    shape=_split_sizes_static,
    view_of=0,
    axis_inputs=(0, 2),
)
def split_sizes(x: Array, size_splits: Array, split_dim: Array, *, num_split: int) -> list[Array]:
    pieces = _split_sizes_static(shaped(x), valued(size_splits), valued(split_dim), num_split=num_split)
    return _cut(x, split_dim.item(), pieces)
