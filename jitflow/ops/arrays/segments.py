"""Reductions over the rows that share a segment id."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.dtypes import Array, as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_indices, exact, scalar, shaped, valid_shape, valued, with_least_rank, with_rank
from jitflow.ops.arrays.gathering import as_rows, take, trailing_shape
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, unify

_COMBINE: dict[str, np.ufunc] = {"Prod": np.multiply, "Min": np.minimum, "Max": np.maximum}


def _empty_value(kind: str, dtype: np.dtype[Any]) -> Any:
    """Return what a segment with no rows gives in the ops that are told the number of segments."""
    if kind not in ("Min", "Max"):
        return int(kind == "Prod")
    if as_dtype(dtype).is_integer:
        return np.iinfo(dtype).max if kind == "Min" else np.iinfo(dtype).min
    largest = np.nextafter(np.array(np.inf, dtype), np.array(0, dtype))
    return largest if kind == "Min" else -largest


def _divided(kind: str, rows: Array, counts: Array) -> Array:
    """Return `rows`, each scaled for a segment of that many rows."""
    if kind not in ("Mean", "SqrtN"):
        return rows
    divisors = np.maximum(counts if kind == "Mean" else np.sqrt(counts), 1)[:, None]
    if as_dtype(rows.dtype).is_integer:
        divisors = divisors.astype(np.uint64 if rows.dtype.kind == "u" else np.int64)
        return ((rows - np.fmod(rows, divisors)) // divisors).astype(rows.dtype)
    return (rows / divisors).astype(rows.dtype)


def _reduce_sorted(kind: str, rows: Array, ids: Array, shape: tuple[int, ...], empty: Any) -> Array:
    if (ids[1:] < ids[:-1]).any():
        raise InvalidArgumentError("segment_ids must be sorted")
    check_indices(ids, shape[0], "segment_ids")
    result = np.full(shape, empty, rows.dtype)
    if ids.size and result.size:
        present, starts, counts = np.unique(ids, return_index=True, return_counts=True)
        wide = widened(as_rows(rows, 1))
        reduced = _COMBINE.get(kind, np.add).reduceat(wide, starts, dtype=wide.dtype)
        as_rows(result, 1)[present] = _divided(kind, reduced, counts)
    return result


def _result_shape(row: Shape, ids: Static, num_segments: Static | None) -> Shape:
    """Return the result's shape. With no `num_segments`, the last of the sorted ids says how many there are."""
    if num_segments is not None:
        count = scalar(num_segments, "num_segments")
    else:
        count = None if ids.value is None else int(ids.value[-1]) + 1 if ids.value.size else 0
    if count is not None and num_segments is None and ids.value is not None and count > np.iinfo(ids.value.dtype).max:
        raise InvalidArgumentError(f"the last segment id, {count - 1}, is too large")
    if count is not None and count < 0:
        raise InvalidArgumentError(f"the number of segments must not be negative, but is {count}")
    return None if row is None else valid_shape((count, *row))


def _optional(x: Array | None) -> Static | None:
    return None if x is None else valued(x)


def _sorted_shape(data: Static, ids: Static, num_segments: Static | None = None) -> Shape:
    row = trailing_shape(data, Static(with_rank(ids, 1, "segment_ids")), "segment_ids")
    return _result_shape(row, ids, num_segments)


def _sorted_kernel(kind: str) -> Callable[..., Array]:
    def kernel(data: Array, ids: Array, num_segments: Array | None = None) -> Array:
        shape = exact(_sorted_shape(shaped(data), valued(ids), _optional(num_segments)))
        empty = int(kind == "Prod") if num_segments is None else _empty_value(kind, data.dtype)
        return _reduce_sorted(kind, data, ids, shape, empty)

    return kernel


def _unsorted_shape(data: Static, ids: Static, num_segments: Static) -> Shape:
    return _result_shape(trailing_shape(data, ids, "segment_ids"), ids, num_segments)


def _unsorted_kernel(kind: str) -> Callable[..., Array]:
    def kernel(data: Array, ids: Array, num_segments: Array) -> Array:
        """Reduce each segment. Rows with a negative id are left out."""
        shape = exact(_unsorted_shape(shaped(data), shaped(ids), valued(num_segments)))
        result = np.full(shape, _empty_value(kind, data.dtype), data.dtype)
        if ids.size and ids.max() >= shape[0]:
            check_indices(np.maximum(ids, 0), shape[0], "segment_ids")
        kept = ids.ravel() >= 0
        _COMBINE.get(kind, np.add).at(as_rows(result, 1), ids.ravel()[kept], as_rows(data, ids.ndim)[kept])
        return result

    return kernel


def _sparse_shape(data: Static, indices: Static, ids: Static, num_segments: Static | None = None) -> Shape:
    unify(with_rank(indices, 1, "indices"), with_rank(ids, 1, "segment_ids"))
    shape = with_least_rank(data, 1, "data")
    return _result_shape(shape and shape[1:], ids, num_segments)


def _sparse_kernel(kind: str) -> Callable[..., Array]:
    def kernel(
        data: Array, indices: Array, ids: Array, num_segments: Array | None = None, *, sparse_gradient: bool = False
    ) -> Array:
        shape = exact(_sparse_shape(shaped(data), shaped(indices), valued(ids), _optional(num_segments)))
        check_indices(indices, len(data))
        return _reduce_sorted(kind, take(data, indices), ids, shape, 0)

    return kernel


def _row_gradients(kind: str, grad: Array, indices: Array, ids: Array, row_count: Array) -> Array:
    """Return what each of the rows that a sparse reduction picked gets of its gradient."""
    shape = exact(_sparse_shape(shaped(grad), shaped(indices), shaped(ids), valued(row_count)))
    check_indices(indices, shape[0])
    check_indices(ids, len(grad), "segment_ids")
    return _divided(kind, as_rows(grad, 1), np.bincount(ids, minlength=len(grad))).reshape(grad.shape)[ids]


def _dense_gradient_kernel(kind: str) -> Callable[..., Array]:
    def kernel(grad: Array, indices: Array, ids: Array, row_count: Array) -> Array:
        return _unsorted_kernel("Sum")(_row_gradients(kind, grad, indices, ids, row_count), indices, row_count)

    return kernel


def _sparse_gradient_shapes(grad: Static, indices: Static, ids: Static, row_count: Static) -> tuple[Shape, Shape]:
    shape = _sparse_shape(grad, indices, ids, row_count)
    return shape and (None, *shape[1:]), (None,)


def _sparse_gradient_kernel(kind: str) -> Callable[..., tuple[Array, Array]]:
    def kernel(grad: Array, indices: Array, ids: Array, row_count: Array) -> tuple[Array, Array]:
        rows = _row_gradients(kind, grad, indices, ids, row_count)
        distinct, places = np.unique(indices, return_inverse=True)
        return _unsorted_kernel("Sum")(rows, places, np.array(len(distinct))), distinct

    return kernel


def _define_dense(kind: str, data_types: str) -> None:
    args, types = "data: T, segment_ids: Tindices", f"T: {data_types}, Tindices: int16|index"
    op(f"Segment{kind}", f"{args} -> output: T", types, shape=_sorted_shape)(_sorted_kernel(kind))
    if kind != "Mean":
        args, types = f"{args}, num_segments: Tnumsegments -> output: T", f"{types}, Tnumsegments: index = int32"
        op(f"Segment{kind}V2", args, types, shape=_sorted_shape)(_sorted_kernel(kind))
        op(f"UnsortedSegment{kind}", args, types, shape=_unsorted_shape)(_unsorted_kernel(kind))


def _define_sparse(kind: str, data_types: str) -> None:
    name, picks = f"SparseSegment{kind}", "indices: Tidx, segment_ids: Tsegmentids"
    types = f"T: {data_types}, Tidx: index = int32, Tsegmentids: index = int32"
    op(name, f"data: T, {picks} -> output: T", types, shape=_sparse_shape)(_sparse_kernel(kind))
    op(
        f"{name}WithNumSegments",
        f"data: T, {picks}, num_segments: Tnumsegments -> output: T",
        f"{types}, Tnumsegments: index = int32",
        shape=_sparse_shape,
    )(_sparse_kernel(kind))
    args = f"grad: T, {picks}, output_dim0: int32 -> output: T"
    op(f"{name}Grad", args, types, shape=_sparse_shape)(_dense_gradient_kernel(kind))
    args = f"grad: T, {picks}, dense_output_dim0: int32 -> output: T, sorted_unique_indices: Tidx"
    op(f"{name}GradV2", args, types, shape=_sparse_gradient_shapes)(_sparse_gradient_kernel(kind))


for _kind, _types in {"Sum": "number", "Prod": "number", "Mean": "number", "Min": "real", "Max": "real"}.items():
    _define_dense(_kind, _types)
for _kind, _types in {"Sum": "real", "Mean": "float", "SqrtN": "float"}.items():
    _define_sparse(_kind, _types)
