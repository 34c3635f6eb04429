"""Ops that pick elements by index or by condition."""

from __future__ import annotations

import math

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    Size,
    carried,
    check_choice,
    check_indices,
    exact,
    scalar,
    scalar_or_vector,
    shaped,
    unknown_sizes,
    valid_shape,
    valued,
    with_least_rank,
    with_rank,
    zeros,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, compatible, normal_axis, shape_text, unify

INDEX_POLICIES = ("", "DEFAULT", "ERROR", "IGNORE")


def gathered_shape(params: Shape, indices: Shape, axis: Size, batch_dims: int) -> Shape:
    with_least_rank(Static(params), 1, "params")
    if params is None or indices is None:
        return None
    if abs(batch_dims) > len(indices):
        raise InvalidArgumentError(f"batch_dims {batch_dims} is out of range for indices of rank {len(indices)}")
    batch = batch_dims + len(indices) if batch_dims < 0 else batch_dims
    if axis is None:
        return unknown_sizes(len(params) + len(indices) - 1 - batch)
    axis = normal_axis(axis, len(params))
    if batch > axis:
        raise InvalidArgumentError(f"batch_dims {batch} must not be greater than axis {axis}")
    if not compatible(params[:batch], indices[:batch]):
        raise InvalidArgumentError(
            f"the first {batch} sizes of params {shape_text(params)} and indices {shape_text(indices)} must be equal"
        )
    leading = exact(unify(params[:batch], indices[:batch]))
    return valid_shape((*leading, *params[batch:axis], *indices[batch:], *params[axis + 1 :]))


def take(params: Array, indices: Array, axis: int = 0, batch_dims: int = 0) -> Array:
    shape = exact(gathered_shape(params.shape, indices.shape, axis, batch_dims))
    if 0 in shape:
        return np.empty(shape, params.dtype)
    axis %= params.ndim
    check_indices(indices, params.shape[axis])
    if not batch_dims:
        return params.take(indices.ravel(), axis).reshape(shape)
    batches = math.prod(indices.shape[:batch_dims])
    rows = params.reshape(batches, -1, params.shape[axis], math.prod(params.shape[axis + 1 :]))
    return np.take_along_axis(rows, indices.reshape(batches, 1, -1, 1), 2).reshape(shape)


def _gathered_static(params: Static, indices: Static, axis: Size = 0, batch_dims: int = 0) -> Static:
    shape = gathered_shape(params.shape, indices.shape, axis, batch_dims)
    picks = indices.value
    if picks is None or axis is None:
        return Static(shape)
    return carried(shape, lambda items: take(items, picks, axis, batch_dims), params)


@op(
    "Gather",
    "params: Tparams, indices: Tindices -> output: Tparams",
    "Tindices: index",
    shape=_gathered_static,
    shape_arithmetic=True,
)
def gather_rows(params: Array, indices: Array, *, validate_indices: bool = True) -> Array:
    return take(params, indices)


def _gathered_along_static(params: Static, indices: Static, axis: Static, *, batch_dims: int) -> Static:
    return _gathered_static(params, indices, scalar(axis, "axis"), batch_dims)


@op(
    "GatherV2",
    "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams",
    "Tindices: int16|index, Taxis: index",
    shape=_gathered_along_static,
    shape_arithmetic=True,
    axis_inputs=(0, 2),
)
def gather(params: Array, indices: Array, axis: Array, *, batch_dims: int = 0) -> Array:
    return take(params, indices, scalar(valued(axis), "axis"), batch_dims)


def flat_rows(indices: Array, shape: tuple[int, ...], bad_indices_policy: str = "") -> tuple[Array, Array]:
    """Return the coordinates along the last axis of `indices` as row numbers, and which of them are within `shape`.

    Those that are not are an error, unless the policy is to ignore them; then they get no row number.
    """
    check_choice(bad_indices_policy, "bad_indices_policy", *INDEX_POLICIES)
    depth = indices.shape[-1]
    points = indices.reshape(math.prod(indices.shape[:-1]), depth).astype(np.int64)
    inside = np.asarray(((points >= 0) & (points < np.array(shape[:depth], np.int64))).all(axis=1))
    if bad_indices_policy != "IGNORE" and not inside.all():
        first = int(inside.argmin())
        place = [int(index) for index in np.unravel_index(first, indices.shape[:-1])]
        raise InvalidArgumentError(
            f"indices{place or ''} = {points[first].tolist()} is out of range for shape {shape_text(shape)}"
        )
    steps = np.array([math.prod(shape[axis + 1 : depth]) for axis in range(depth)], np.int64)
    return points[inside] @ steps, inside


def as_rows(x: Array, depth: int) -> Array:
    """Return `x` as a matrix, with its first `depth` axes for the rows."""
    return x.reshape(math.prod(x.shape[:depth]), math.prod(x.shape[depth:]))


def _gathered_nd_shape(params: Static, indices: Static) -> Shape:
    shape, points = with_least_rank(params, 1, "params"), with_least_rank(indices, 1, "indices")
    if shape is None or points is None or points[-1] is None:
        return None
    if points[-1] > len(shape):
        raise InvalidArgumentError(f"indices of length {points[-1]} are too long for shape {shape_text(shape)}")
    return valid_shape((*points[:-1], *shape[points[-1] :]))


@op(
    "GatherNd",
    "params: Tparams, indices: Tindices -> output: Tparams",
    "Tindices: int16|index",
    shape=_gathered_nd_shape,
)
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Array:
    shape = exact(_gathered_nd_shape(shaped(params), shaped(indices)))
    rows, inside = flat_rows(indices, params.shape, bad_indices_policy)
    picked = as_rows(params, indices.shape[-1])[rows]
    if inside.all():
        return picked.reshape(shape)
    result = zeros((len(inside), picked.shape[1]), params.dtype)
    result[inside] = picked
    return result.reshape(shape)


@op("Where", "input: T -> index: int64", "T: number|bool = bool", shape=lambda x: (None, x.rank), bounded=True)
def where(condition: Array) -> Array:
    return np.argwhere(condition)


def trailing_shape(data: Static, ids: Static, name: str) -> Shape:
    """Return the shape of what each element of `ids` stands for in `data`."""
    if data.shape is None or ids.shape is None:
        return None
    if not compatible(data.shape[: len(ids.shape)], ids.shape):
        raise InvalidArgumentError(
            f"the shape of the data, {shape_text(data.shape)}, must start with that of {name}, {shape_text(ids.shape)}"
        )
    return data.shape[len(ids.shape) :]


def _partitioned_shapes(data: Static, partitions: Static, *, num_partitions: int) -> list[Shape]:
    if num_partitions < 1:
        raise InvalidArgumentError(f"num_partitions must be positive, but is {num_partitions}")
    row = trailing_shape(data, partitions, "partitions")
    return [None if row is None else (None, *row)] * num_partitions


@op("DynamicPartition", "data: T, partitions: int32 -> outputs: num_partitions*T", check=_partitioned_shapes)
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    check_indices(partitions, num_partitions, "partitions")
    rows = data.reshape(partitions.size, *data.shape[partitions.ndim :])
    ends = np.bincount(partitions.ravel(), minlength=num_partitions).cumsum()
    return np.split(rows[np.argsort(partitions, axis=None, kind="stable")], ends[:-1])


def _unravelled_shape(indices: Static, dims: Static) -> Shape:
    scalar_or_vector(indices, "indices")
    count = with_rank(dims, 1, "dims")
    return None if indices.shape is None else (*count, *indices.shape)


@op("UnravelIndex", "indices: Tidx, dims: Tidx -> output: Tidx", "Tidx: index = int32", shape=_unravelled_shape)
def unravel_index(indices: Array, dims: Array) -> Array:
    _unravelled_shape(shaped(indices), shaped(dims))
    sizes = dims.tolist()
    if min(sizes, default=1) < 1 or math.prod(sizes) > np.iinfo(dims.dtype).max:
        raise InvalidArgumentError(f"dims must hold positive sizes whose product fits in {dims.dtype}, but is {sizes}")
    if not indices.size:
        raise InvalidArgumentError("indices must not be empty")
    check_indices(indices, math.prod(sizes))
    places = [indices // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
    return np.array(places, dims.dtype).reshape(len(sizes), *indices.shape)
