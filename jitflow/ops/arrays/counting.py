"""Ops that find distinct values and count them."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, replaced, scalar, shaped, unknown_sizes, valid_shape, valued, vector, with_rank
from jitflow.ops.arrays.gathering import as_rows
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, normal_axis, shape_text

_OUT_IDX = "out_idx: index = int32"
_WEIGHTS = "T: index|float32|float64"


def _unique_shapes(x: Static, axis: Static | None = None) -> tuple[Shape, Shape]:
    axes = vector(axis, "axis") if axis else ()
    if axes == ():
        return (None,), with_rank(x, 1, "x")
    if axes is not None and len(axes) > 1:
        raise InvalidArgumentError(f"axis may hold only one value, but is {list(axes)}")
    if x.shape is None or axes is None or axes[0] is None:
        return unknown_sizes(x.rank), (None,)
    along = normal_axis(axes[0], len(x.shape))
    return replaced(x.shape, along, None), (x.shape[along],)


@op("Unique", "x: T -> y: T, idx: out_idx", _OUT_IDX, shape=_unique_shapes, bounded=True)
@op("UniqueV2", "x: T, axis: Taxis -> y: T, idx: out_idx", f"Taxis: index = int64, {_OUT_IDX}", shape=_unique_shapes)
def unique(x: Array, axis: Array | None = None) -> tuple[Array, Array]:
    """Return the distinct slices in the order of their first appearance. No NaN equals another."""
    _unique_shapes(shaped(x), None if axis is None else valued(axis))
    along = axis.item() if axis is not None and axis.size else 0
    keys = x.tolist() if x.ndim == 1 else map(tuple, as_rows(np.moveaxis(x, along, 0), 1).tolist())
    numbers: dict[object, int] = {}
    idx = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    return x.take(np.unique(idx, return_index=True)[1], along), idx


def _counted_shapes(x: Static, axis: Static | None = None) -> tuple[Shape, Shape, Shape]:
    return *_unique_shapes(x, axis), (None,)


@op("UniqueWithCounts", "x: T -> y: T, idx: out_idx, count: out_idx", _OUT_IDX, shape=_counted_shapes)
@op(
    "UniqueWithCountsV2",
    "x: T, axis: Taxis -> y: T, idx: out_idx, count: out_idx",
    f"Taxis: index = int64, {_OUT_IDX}",
    shape=_counted_shapes,
)
def unique_with_counts(x: Array, axis: Array | None = None) -> tuple[Array, Array, Array]:
    y, idx = unique(x, axis)
    return y, idx, np.bincount(idx)


def _difference_shapes(x: Static, y: Static) -> tuple[Shape, Shape]:
    with_rank(x, 1, "x")
    with_rank(y, 1, "y")
    return (None,), (None,)


@op("ListDiff", "x: T, y: T -> out: T, idx: out_idx", _OUT_IDX, check=_difference_shapes, bounded=True)
def list_diff(x: Array, y: Array) -> tuple[Array, Array]:
    unwanted = set(y.tolist())
    idx = np.flatnonzero([item not in unwanted for item in x.tolist()])
    return x[idx], idx


def _bins_shape(values: Static, size: Static, weights: Static) -> Shape:
    return valid_shape([scalar(size, "size")], "size")


def _count(values: Array, size: int, weights: Array) -> Array:
    """Return the counts for each row of the matrix `values`. Values of `size` and more are left out."""
    if weights.size not in (0, values.size):
        raise InvalidArgumentError(f"there are {weights.size} weights for {values.size} values")
    if (values < 0).any():
        raise InvalidArgumentError(f"the values to count must not be negative, but one is {values.min()}")
    bins = np.zeros((len(values), size), weights.dtype)
    kept = values < size
    np.add.at(bins, (kept.nonzero()[0], values[kept]), weights.reshape(values.shape)[kept] if weights.size else 1)
    return bins


@op("Bincount", "arr: int32, size: int32, weights: T -> bins: T", _WEIGHTS, shape=_bins_shape)
def bincount(values: Array, size: Array, weights: Array) -> Array:
    (count,) = exact(_bins_shape(shaped(values), valued(size), shaped(weights)))
    return _count(as_rows(values, 0), count, weights)[0]


def _dense_bins_shape(values: Static, size: Static, weights: Static) -> Shape:
    bins = exact(_bins_shape(values, size, weights))
    if values.shape is not None and len(values.shape) > 2:
        raise InvalidArgumentError(f"input must have rank 2 or less, but has shape {shape_text(values.shape)}")
    return None if values.shape is None else valid_shape((*values.shape[:-1], *bins))


@op(
    "DenseBincount",
    "input: Tidx, size: Tidx, weights: T -> output: T",
    f"Tidx: index, {_WEIGHTS}",
    shape=_dense_bins_shape,
)
def dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    shape = exact(_dense_bins_shape(shaped(values), valued(size), shaped(weights)))
    if weights.size and weights.shape != values.shape:
        raise InvalidArgumentError(f"weights must have shape {shape_text(values.shape)}, or no elements")
    bins = _count(np.atleast_2d(values), shape[-1], np.ones(weights.shape) if binary_output else weights).reshape(shape)
    return bins > 0 if binary_output else bins


def _histogram_shape(values: Static, value_range: Static, nbins: Static) -> Shape:
    vector(value_range, "value_range", 2)
    count = scalar(nbins, "nbins")
    if count is not None and count < 1:
        raise InvalidArgumentError(f"nbins must be positive, but is {count}")
    return (count,)


@op(
    "HistogramFixedWidth",
    "values: T, value_range: T, nbins: int32 -> out: dtype",
    "T: real, dtype: index = int32",
    shape=_histogram_shape,
)
def histogram_fixed_width(values: Array, value_range: Array, nbins: Array) -> Array:
    (count,) = exact(_histogram_shape(shaped(values), shaped(value_range), valued(nbins)))
    low, high = value_range.astype(np.float64)
    if not (low < high and np.isfinite(high - low)) or np.isnan(values).any():
        raise InvalidArgumentError(f"value_range [{low}, {high}] must be finite and increasing, and no value NaN")
    bins = np.clip((values.ravel().astype(np.float64) - low) / ((high - low) / count), 0, count - 1)
    return np.bincount(bins.astype(np.int64), minlength=count)
