"""Ops that make a new array with values placed by index."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    all_shaped,
    carried,
    check_indices,
    exact,
    filled,
    scalar,
    shaped,
    valid_shape,
    valued,
    vector,
    with_least_rank,
    with_rank,
    zeros,
)
from jitflow.ops.arrays.gathering import as_rows, flat_rows, trailing_shape
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, compatible, shape_text, unify


def _scattered_shape(target: Static, indices: Static, updates: Static) -> Shape:
    shape, points = with_least_rank(target, 1, "the result"), with_least_rank(indices, 1, "indices")
    if shape is None or points is None or updates.shape is None:
        return shape
    *outer, depth = points if len(points) > 1 else (*points, 1)
    if depth is not None and (depth > len(shape) or not compatible(updates.shape, (*outer, *shape[depth:]))):
        raise InvalidArgumentError(
            f"updates of shape {shape_text(updates.shape)} do not match indices of shape {shape_text(points)}"
            f" into shape {shape_text(shape)}"
        )
    return shape


def combine_at(combine: np.ufunc, target: Array, rows: Array, updates: Array) -> None:
    """Combine as TensorFlow's scatters do: a NaN is never the lesser or the greater, and bools subtract as integers."""
    if combine in (np.minimum, np.maximum) and (is_nan := updates != updates).any():
        updates = np.where(is_nan, np.array(np.inf if combine is np.minimum else -np.inf, updates.dtype), updates)
    (np.not_equal if combine is np.subtract and target.dtype == bool else combine).at(target, rows, updates)


def scatter_into(target: Array, indices: Array, updates: Array, combine: np.ufunc | None, policy: str = "") -> Array:
    """Combine `updates` with the slices of the C-ordered `target` that `indices` name, or else overwrite them."""
    _scattered_shape(shaped(target), shaped(indices), shaped(updates))
    points = indices if indices.ndim > 1 else indices[:, None]
    rows, inside = flat_rows(points, target.shape, policy)
    slices, values = as_rows(target, points.shape[-1]), as_rows(updates, points.ndim - 1)[inside]
    if combine is None:
        slices[rows] = values
    else:
        combine_at(combine, slices, rows, values)
    return target


def _new_scattered_shape(indices: Static, updates: Static, shape: Static) -> Shape:
    return _scattered_shape(Static(valid_shape(vector(shape, "shape"), "shape")), indices, updates)


@op(
    "ScatterNd",
    "indices: Tindices, updates: T, shape: Tindices -> output: T",
    "Tindices: int16|index",
    shape=_new_scattered_shape,
)
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str = "") -> Array:
    result = zeros(exact(_new_scattered_shape(shaped(indices), shaped(updates), valued(shape))), updates.dtype)
    return scatter_into(result, indices, updates, np.add, bad_indices_policy)


def _updated_static(x: Static, indices: Static, updates: Static, *, bad_indices_policy: str) -> Static:
    shape, points = _scattered_shape(x, indices, updates), indices.value
    if points is None:
        return Static(shape)
    return carried(shape, lambda old, new: scatter_into(old, points, new, None, bad_indices_policy), x, updates)


def _tensor_scatter(combine: np.ufunc | None) -> Callable[..., Array]:
    def kernel(tensor: Array, indices: Array, updates: Array, *, bad_indices_policy: str = "") -> Array:
        return scatter_into(tensor.copy(), indices, updates, combine, bad_indices_policy)

    return kernel


for _name, _combine, _types in [
    ("Update", None, "Tindices: int16|uint16|index"),
    ("Add", np.add, "Tindices: index"),
    ("Sub", np.subtract, "T: number, Tindices: index"),
    ("Min", np.minimum, "T: real|bool, Tindices: index"),
    ("Max", np.maximum, "T: real|bool, Tindices: index"),
]:
    op(
        f"TensorScatter{_name}",
        "tensor: T, indices: Tindices, updates: T -> output: T",
        _types,
        shape=_scattered_shape if _combine else _updated_static,
        overwrites=True,
    )(_tensor_scatter(_combine))


def _define_row_update(name: str, combine: np.ufunc | None) -> None:
    """Define an Inplace op, whose result a pass hands to the later users of `x`. An index counts modulo the rows."""

    def shape(x: Static, rows: Static, updates: Static) -> Shape:
        (count,) = with_rank(rows, 1, "i")
        return _scattered_shape(x, Static((count, 1)), updates)

    @op(name, "x: T, i: int32, v: T -> y: T", shape=shape, in_place=True)
    def kernel(x: Array, rows: Array, updates: Array) -> Array:
        shape(shaped(x), shaped(rows), shaped(updates))
        return scatter_into(x.copy(), rows[:, None] % len(x), updates, combine) if x.size else x


for _name, _combine in [("InplaceUpdate", None), ("InplaceAdd", np.add), ("InplaceSub", np.subtract)]:
    _define_row_update(_name, _combine)


def _stitched_static(indices: list[Static], data: list[Static]) -> Static:
    if not indices:
        raise InvalidArgumentError("at least one value is needed")
    row = reduce(unify, (trailing_shape(x, ids, "indices") for ids, x in zip(indices, data, strict=True)))
    places = [ids.value for ids in indices if ids.value is not None]
    if row is None or len(places) < len(indices):
        return Static(None if row is None else (None, *row))
    length = max(int(ids.max(initial=-1)) for ids in places) + 1
    shape = (length, *row)
    if length > np.iinfo(np.int32).max:
        raise InvalidArgumentError(f"index {length - 1} is too large")
    return carried(valid_shape(shape), lambda *parts: _stitch(np.zeros(exact(shape), object), places, parts), *data)


def _stitch(result: Array, indices: list[Array], data: tuple[Array, ...]) -> Array:
    for ids, x in zip(indices, data, strict=True):
        check_indices(ids, len(result))
        result[ids.ravel()] = x.reshape(ids.size, *result.shape[1:])
    return result


@op("DynamicStitch ParallelDynamicStitch", "indices: N*int32, data: N*T -> merged: T", shape=_stitched_static)
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    shape = exact(_stitched_static([*map(valued, indices)], all_shaped(data)))
    return _stitch(zeros(shape, data[0].dtype), indices, tuple(data))


def _dense_shape(indices: Static, output_shape: Static, values: Static, default: Static) -> Shape:
    scalar(default, "default_value")
    if (indices.rank or 0) > 2:
        raise InvalidArgumentError(f"sparse_indices must have rank 2 or less, not shape {shape_text(indices.shape)}")
    count, depth = (None, None) if indices.shape is None else (*indices.shape, 1, 1)[:2]
    if values.shape and not compatible(values.shape, (count,)):
        raise InvalidArgumentError(f"sparse_values has shape {shape_text(values.shape)}, but there are {count} indices")
    return valid_shape(vector(output_shape, "output_shape", depth), "output_shape")


@op(
    "SparseToDense",
    "sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, default_value: T -> dense: T",
    "Tindices: index",
    shape=_dense_shape,
)
def sparse_to_dense(
    indices: Array, output_shape: Array, values: Array, default: Array, *, validate_indices: bool = True
) -> Array:
    shape = exact(_dense_shape(shaped(indices), valued(output_shape), shaped(values), shaped(default)))
    points = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    places, _ = flat_rows(points, shape)
    if validate_indices and (misplaced := np.flatnonzero(np.diff(places) <= 0)).size:
        first = misplaced[0] + 1
        raise InvalidArgumentError(f"indices[{first}] = {points[first].tolist()} is repeated or out of order")
    result = filled(shape, default)
    result.reshape(-1)[places] = values
    return result
