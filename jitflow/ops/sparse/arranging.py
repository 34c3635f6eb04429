"""Reshaping, filling, ordering, joining and slicing sparse tensors."""

from __future__ import annotations

import itertools
import math
from functools import reduce

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    all_shaped,
    check_indices,
    exact,
    scalar,
    shaped,
    total,
    valid_shape,
    valued,
    vector,
    with_rank,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.sparse.layouts import (
    Sparse,
    SparseShapes,
    check_dense_shape,
    check_sparse,
    check_within,
    row_major_order,
    sparse_shapes,
    sparse_sizes,
    values_at,
)
from jitflow.ops.static import Static, normal_axis, unify

_OUTPUT = "output_indices: int64, output_values: T, output_shape: int64"


def _reshaped_shapes(indices: Static, old: Static, new: Static) -> tuple[Shape, Shape]:
    _, count = sparse_sizes(indices, Static(), old)
    (rank,) = with_rank(new, 1, "new_shape")
    return (count, rank), (rank,)


def _completed(old: list[int], new: list[int]) -> list[int]:
    places, known = math.prod(old), math.prod(size for size in new if size != -1)
    sizes = [places // known if size == -1 and known else size for size in new]
    if new.count(-1) > 1 or min(old + sizes, default=0) < 0 or math.prod(sizes) != places:
        raise InvalidArgumentError(f"a sparse tensor of shape {old} cannot be reshaped to {new}")
    check_dense_shape(old)
    check_dense_shape(sizes)
    return sizes


def _strides(sizes: list[int]) -> Array:
    return np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)


@op(
    "SparseReshape",
    "input_indices: int64, input_shape: int64, new_shape: int64 -> output_indices: int64, output_shape: int64",
    check=_reshaped_shapes,
)
def sparse_reshape(indices: Array, old_shape: Array, new_shape: Array) -> tuple[Array, Array]:
    old = old_shape.tolist()
    new = _completed(old, new_shape.tolist())
    if new == old:
        return indices, old_shape
    check_within(indices, old_shape)
    if not len(indices):
        return np.zeros((0, len(new)), np.int64), np.array(new, np.int64)
    return (indices @ _strides(old))[:, None] // _strides(new) % np.array(new, np.int64), np.array(new, np.int64)


def _filled_shapes(indices: Static, values: Static, dense_shape: Static, default: Static) -> tuple[Shape, ...]:
    rank, count = sparse_sizes(indices, values, dense_shape)
    with_rank(default, 0, "default_value")
    if rank == 0:
        raise InvalidArgumentError("a sparse tensor of rank 0 has no rows to fill")
    return (None, rank), (None,), valid_shape((dense_shape.items or (None,))[:1], "dense_shape"), (count,)


@op(
    "SparseFillEmptyRows",
    "indices: int64, values: T, dense_shape: int64, default_value: T"
    " -> output_indices: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    shape=_filled_shapes,
)
def sparse_fill_empty_rows(indices: Array, values: Array, dense_shape: Array, default: Array) -> tuple[Array, ...]:
    (rows,) = exact(_filled_shapes(shaped(indices), shaped(values), valued(dense_shape), shaped(default))[2])
    check_indices(indices[:, 0], rows, "the row of indices")
    is_empty = np.ones(rows, bool)
    is_empty[indices[:, 0]] = False
    added = np.zeros((np.count_nonzero(is_empty), indices.shape[1]), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    all_indices, all_values = np.concatenate([indices, added]), np.concatenate([values, default.repeat(len(added))])
    order = all_indices[:, 0].argsort(kind="stable")
    return all_indices[order], all_values[order], is_empty, order.argsort()[: len(values)]


def _ragged_filled_shapes(rows: Static, values: Static, count: Static, default: Static) -> tuple[Shape, ...]:
    entries = with_rank(rows, 1, "value_rowids")
    return (None,), *_filled_shapes(
        Static((*entries, 1)), values, Static((1,), known_items=(scalar(count, "nrows"),)), default
    )[1:]


@op(
    "RaggedFillEmptyRows",
    "value_rowids: int64, values: T, nrows: int64, default_value: T"
    " -> output_value_rowids: int64, output_values: T, empty_row_indicator: bool, reverse_index_map: int64",
    check=_ragged_filled_shapes,
)
def ragged_fill_empty_rows(rows: Array, values: Array, count: Array, default: Array) -> tuple[Array, ...]:
    indices, *others = sparse_fill_empty_rows(rows[:, None], values, count[None], default)
    return indices[:, 0], *others


def _unfilled_shapes(places: Static, gradient: Static) -> tuple[Shape, Shape]:
    with_rank(gradient, 1, "grad_values")
    return with_rank(places, 1, "reverse_index_map"), ()


@op(
    "SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad",
    "reverse_index_map: int64, grad_values: T -> d_values: T, d_default_value: T",
    "T: number",
    check=_unfilled_shapes,
)
def sparse_fill_empty_rows_grad(places: Array, gradient: Array) -> tuple[Array, Array]:
    check_indices(places, len(gradient), "reverse_index_map")
    return gradient[places], np.delete(gradient, places).sum()


def _reordered_shapes(indices: Static, values: Static, dense_shape: Static) -> tuple[Shape, Shape]:
    return sparse_shapes(*sparse_sizes(indices, values, dense_shape))[:2]


@op(
    "SparseReorder",
    "input_indices: int64, input_values: T, input_shape: int64 -> output_indices: int64, output_values: T",
    shape=_reordered_shapes,
)
def sparse_reorder(indices: Array, values: Array, dense_shape: Array) -> tuple[Array, Array]:
    """Sort the entries in row-major order. The dense shape is not read, so it may be larger than any array's."""
    sparse_sizes(*all_shaped([indices, values, dense_shape]))
    order = row_major_order(indices)
    return indices[order], values[order]


def _joined_shapes(indices: list[Static], values: list[Static], shapes: list[Static]) -> SparseShapes:
    if not indices:
        raise InvalidArgumentError("there are no sparse tensors to join")
    ranks, counts = zip(*map(sparse_sizes, indices, values, shapes), strict=True)
    (rank,) = exact(reduce(unify, [(rank,) for rank in ranks], None))
    return sparse_shapes(rank, total(*counts))


@op("SparseConcat", f"indices: N*int64, values: N*T, shapes: N*int64 -> {_OUTPUT}", check=_joined_shapes)
def sparse_concat(indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int) -> Sparse:
    for part in zip(indices, values, shapes, strict=True):
        check_sparse(*part)
        if len(part[0]) and not part[2].all():
            raise InvalidArgumentError(f"a sparse tensor of shape {part[2].tolist()} cannot have entries")
    sizes = np.stack(shapes)
    is_joined = np.arange(sizes.shape[1]) == normal_axis(concat_dim, sizes.shape[1])
    if ((sizes != sizes[0]) & ~is_joined).any():
        raise InvalidArgumentError(f"the shapes {sizes.tolist()} must be equal except along axis {concat_dim}")
    check_dense_shape(np.where(is_joined, sizes.sum(0, object), sizes[0]).tolist())
    offsets = (sizes.cumsum(0) - sizes) * is_joined
    joined = np.concatenate([part + offset for part, offset in zip(indices, offsets, strict=True)])
    dense_shape = offsets[-1] + sizes[-1]
    return *sparse_reorder(joined, np.concatenate(values), dense_shape), dense_shape


def _sliced_shapes(indices: Static, values: Static, dense_shape: Static, start: Static, size: Static) -> SparseShapes:
    rank, _ = sparse_sizes(indices, values, dense_shape)
    vector(start, "start", rank)
    vector(size, "size", rank)
    return sparse_shapes(rank)


@op(
    "SparseSlice",
    f"indices: int64, values: T, shape: int64, start: int64, size: int64 -> {_OUTPUT}",
    shape=_sliced_shapes,
)
def sparse_slice(indices: Array, values: Array, dense_shape: Array, start: Array, size: Array) -> Sparse:
    _sliced_shapes(*map(shaped, (indices, values, dense_shape, start, size)))
    check_dense_shape(dense_shape.tolist())
    if (start < 0).any() or (size < 0).any():
        raise InvalidArgumentError(f"start {start.tolist()} and size {size.tolist()} must not be negative")
    moved = indices - start
    kept = ((moved >= 0) & (moved < size)).all(1)
    return moved[kept], values[kept], (dense_shape - start).clip(0, size)


def _unsliced_shape(gradient: Static, indices: Static, start: Static, sliced: Static) -> Shape:
    sparse_sizes(sliced, gradient, start)
    return sparse_sizes(indices, Static(), start)[1:]


@op(
    "SparseSliceGrad",
    "backprop_val_grad: T, input_indices: int64, input_start: int64, output_indices: int64 -> val_grad: T",
    "T: number",
    check=_unsliced_shape,
)
def sparse_slice_gradient(gradient: Array, indices: Array, start: Array, sliced: Array) -> Array:
    if not values_at(sliced + start, indices, np.ones(len(indices), bool)).all():
        raise InvalidArgumentError("output_indices has an entry that was not sliced from input_indices")
    return values_at(indices, sliced + start, gradient)


def _split_shapes(
    axis: Static, indices: Static, values: Static, dense_shape: Static, *, num_split: int
) -> list[list[Shape]]:
    return [[part] * num_split for part in sparse_shapes(sparse_sizes(indices, values, dense_shape)[0])]


@op(
    "SparseSplit",
    "split_dim: int64, indices: int64, values: T, shape: int64"
    " -> output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
    shape=_split_shapes,
)
def sparse_split(
    axis: Array, indices: Array, values: Array, dense_shape: Array, *, num_split: int
) -> list[tuple[Array, ...]]:
    """Split a sparse tensor. The first pieces are one longer, where they cannot all be equal."""
    check_sparse(indices, values, dense_shape)
    check_within(indices, dense_shape)
    is_split = np.arange(len(dense_shape)) == normal_axis(scalar(valued(axis), "split_dim"), len(dense_shape))
    size = dense_shape[is_split].item()
    if not 1 <= num_split <= size:
        raise InvalidArgumentError(f"an axis of size {size} cannot be split into {num_split} pieces")
    length, longer = divmod(size, num_split)
    edges = [piece * length + min(piece, longer) for piece in range(num_split + 1)]
    pieces = [
        sparse_slice(indices, values, dense_shape, start * is_split, np.where(is_split, end - start, dense_shape))
        for start, end in itertools.pairwise(edges)
    ]
    return list(zip(*pieces, strict=True))
