"""Products, sums and counts of sparse tensors."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, scalar, scalar_or_vector, shaped, valid_shape, valued, vector, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.maths.elementwise import find_elementwise
from jitflow.ops.numerics import widened
from jitflow.ops.sparse.layouts import (
    Sparse,
    SparseShapes,
    check_sparse,
    check_splits,
    check_within,
    merge_entries,
    places_in_rows,
    row_major_order,
    sparse_shapes,
    sparse_sizes,
    values_at,
)
from jitflow.ops.static import Static, broadcast, normal_axis, shape_text, unify

_WITH_DENSE = "a_indices: Tindices, a_values: T, a_shape: {}, b: T"
_PAIR = "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
_COUNT_TYPES = "Tidx: index, T: index|float32|float64"


def _product_shape(
    indices: Static, values: Static, dense_shape: Static, b: Static, *, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    sparse_sizes(indices, values, dense_shape)
    rows, depth = (vector(dense_shape, "a_shape", 2) or ())[:: -1 if adjoint_a else 1]
    b_depth, columns = with_rank(b, 2, "b")[:: -1 if adjoint_b else 1]
    if None not in (depth, b_depth) and depth != b_depth:
        raise InvalidArgumentError(f"a {rows} by {depth} matrix cannot be multiplied by a {b_depth} by {columns} one")
    return valid_shape((rows, columns))


@op(
    "SparseTensorDenseMatMul",
    f"{_WITH_DENSE.format('int64')} -> product: T",
    "T: number, Tindices: index = int64",
    shape=_product_shape,
    compute_bound=True,
)
def sparse_dense_matmul(
    indices: Array, values: Array, dense_shape: Array, b: Array, *, adjoint_a: bool = False, adjoint_b: bool = False
) -> Array:
    inputs = shaped(indices), shaped(values), valued(dense_shape), shaped(b)
    wide = widened(values).dtype
    product = np.zeros(exact(_product_shape(*inputs, adjoint_a=adjoint_a, adjoint_b=adjoint_b)), wide)
    check_within(indices, dense_shape)
    rows, columns = indices.T[:: -1 if adjoint_a else 1]
    factors = (values.conj() if adjoint_a else values).astype(wide)
    np.add.at(product, rows, factors[:, None] * (b.T.conj() if adjoint_b else b)[columns])
    return product


def _sum_shape(indices: Static, values: Static, dense_shape: Static, b: Static) -> Shape:
    sparse_sizes(indices, values, dense_shape)
    return unify(dense_shape.items, b.shape)


@op(
    "SparseTensorDenseAdd",
    f"{_WITH_DENSE.format('Tindices')} -> output: T",
    "T: number, Tindices: index",
    shape=_sum_shape,
)
def sparse_dense_add(indices: Array, values: Array, dense_shape: Array, b: Array) -> Array:
    _sum_shape(shaped(indices), shaped(values), valued(dense_shape), shaped(b))
    return _added_to(b.copy(), indices, values)


def _added_to(dense: Array, indices: Array, values: Array) -> Array:
    check_within(indices, np.array(dense.shape, np.int64))
    np.add.at(dense[None], (np.zeros(len(values), np.intp), *indices.T), values)
    return dense


def _sparse_sum_shapes(*parts: Static) -> SparseShapes:
    with_rank(parts[6], 0, "thresh")
    (rank,) = exact(unify(sparse_sizes(*parts[:3])[:1], sparse_sizes(*parts[3:6])[:1]))
    if rank == 0:
        raise InvalidArgumentError("the sparse tensors must have rank 1 or more")
    return sparse_shapes(rank)


@op(
    "SparseAdd",
    f"{_PAIR}, thresh: Treal -> sum_indices: int64, sum_values: T, sum_shape: int64",
    "T: number, Treal: real",
    check=_sparse_sum_shapes,
)
def sparse_add(*parts: Array) -> Sparse:
    """Return where both have an entry, a sum that is smaller in magnitude than the threshold is left out."""
    a_indices, a_values, dense_shape, b_indices, b_values, b_shape, threshold = parts
    unify(tuple(dense_shape.tolist()), tuple(b_shape.tolist()))
    indices, *sides = merge_entries(a_indices, b_indices)
    sums, places = np.zeros(len(indices), a_values.dtype), np.concatenate(sides)
    np.add.at(sums, places, np.concatenate([a_values, b_values]))
    kept = (np.bincount(places) == 1) | (np.abs(sums) >= threshold)
    return indices[kept], sums[kept], dense_shape


def _addend_shapes(gradient: Static, a: Static, b: Static, summed: Static) -> tuple[Shape, Shape]:
    rank, _ = sparse_sizes(summed, gradient, Static())
    return sparse_sizes(a, Static(), Static((rank,)))[1:], sparse_sizes(b, Static(), Static((rank,)))[1:]


@op(
    "SparseAddGrad",
    "backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64 -> a_val_grad: T, b_val_grad: T",
    "T: number",
    check=_addend_shapes,
)
def sparse_add_gradient(gradient: Array, a: Array, b: Array, summed: Array) -> tuple[Array, Array]:
    return values_at(a, summed, gradient), values_at(b, summed, gradient)


def _define_union(name: str, combine: np.ufunc) -> None:
    def shapes(*parts: Static) -> tuple[Shape, Shape]:
        return _sparse_sum_shapes(*parts, Static())[:2]

    @op(name, f"{_PAIR} -> output_indices: int64, output_values: T", "T: real", check=shapes)
    def kernel(*parts: Array) -> tuple[Array, Array]:
        a_indices, a_values, a_shape, b_indices, b_values, b_shape = parts
        unify(tuple(a_shape.tolist()), tuple(b_shape.tolist()))
        indices, a_places, b_places = merge_entries(a_indices, b_indices)
        check_within(indices, a_shape)
        a, b = np.zeros((2, len(indices)), a_values.dtype)
        a[a_places], b[b_places] = a_values, b_values
        return indices, combine(a, b)


_define_union("SparseSparseMaximum", np.maximum)
_define_union("SparseSparseMinimum", np.minimum)


def _entries_shape(indices: Static, values: Static, dense_shape: Static, *_: Static) -> Shape:
    return sparse_sizes(indices, values, dense_shape)[1:]


def _define_with_dense(name: str, elementwise_op: str) -> None:
    @op(
        name,
        "sp_indices: int64, sp_values: T, sp_shape: int64, dense: T -> output: T",
        "T: number",
        shape=_entries_shape,
    )
    def combine(indices: Array, values: Array, dense_shape: Array, dense: Array, *, T: DType) -> Array:
        check_sparse(indices, values, dense_shape)
        check_within(indices, dense_shape)
        shape = tuple(dense_shape.tolist())
        if broadcast(shape, dense.shape) != shape:
            raise InvalidArgumentError(
                f"a tensor of shape {shape_text(dense.shape)} cannot be broadcast to {list(shape)}"
            )
        places = indices[:, len(shape) - dense.ndim :] * np.not_equal(dense.shape, 1)
        operands = dense[tuple(places.T)]
        if elementwise_op == "Div" and len(values) and not operands.all():
            raise InvalidArgumentError("a sparse tensor's entry cannot be divided by zero")
        return find_elementwise(elementwise_op).bind({"T": T})([values, operands])


_define_with_dense("SparseDenseCwiseAdd", "AddV2")
_define_with_dense("SparseDenseCwiseMul", "Mul")
_define_with_dense("SparseDenseCwiseDiv", "Div")


@op("SparseSoftmax", "sp_indices: int64, sp_values: T, sp_shape: int64 -> output: T", "T: float", shape=_entries_shape)
def sparse_softmax(indices: Array, values: Array, dense_shape: Array) -> Array:
    """Take the softmax of each sparse row.

    As in TensorFlow, the results are in row-major order even if the entries are not.
    """
    check_sparse(indices, values, dense_shape)
    if len(dense_shape) < 2:
        raise InvalidArgumentError(f"the sparse tensor must have rank 2 or more, but has shape {dense_shape.tolist()}")
    order = row_major_order(indices)
    logits = widened(values)[order]
    _, starts, rows = np.unique(indices[order, :-1], axis=0, return_index=True, return_inverse=True)
    weights = np.exp(logits - np.maximum.reduceat(logits, starts)[rows.ravel()])
    return weights / np.add.reduceat(weights, starts)[rows.ravel()]


def _define_reduction(name: str, types: str, combine: np.ufunc) -> None:
    args = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"

    @op(f"{name}Sparse", f"{args} -> output_indices: int64, output_values: T, output_shape: int64", types)
    def to_sparse(indices: Array, values: Array, dense_shape: Array, axes: Array, *, keep_dims: bool = False) -> Sparse:
        """Reduce to a sparse result. Only the entries that are present count."""
        check_sparse(indices, values, dense_shape)
        scalar_or_vector(shaped(axes), "reduction_axes")
        is_kept = np.ones(len(dense_shape), bool)
        is_kept[[normal_axis(axis, len(dense_shape)) for axis in axes.ravel().tolist()]] = False
        order = row_major_order(indices * is_kept)
        places = indices[order] * is_kept
        starts = np.flatnonzero(np.diff(places, axis=0, prepend=-1).any(1) | (order == order[:1]))
        shown = is_kept | keep_dims
        return (
            places[starts][:, shown],
            combine.reduceat(values[order], starts),
            np.where(is_kept, dense_shape, 1)[shown],
        )

    @op(name, f"{args} -> output: T", types)
    def to_dense(indices: Array, values: Array, dense_shape: Array, axes: Array, *, keep_dims: bool = False) -> Array:
        places, reduced, shape = to_sparse(indices, values, dense_shape, axes, keep_dims=keep_dims)
        return _added_to(np.zeros(exact(valid_shape(shape.tolist())), values.dtype), places, reduced)


_define_reduction("SparseReduceSum", "T: number", np.add)
_define_reduction("SparseReduceMax", "T: real", np.maximum)


def _count(shape: Shape, rows: Array, values: Array, weights: Array, binary: bool) -> Array:
    """Return the counts in the bins of each row. `rows` has a column for each axis of the result but the last."""
    if weights.size not in (0, values.size) or (values < 0).any():
        raise InvalidArgumentError("the values must not be negative, and there must be a weight for each or none")
    bins = np.zeros(exact(valid_shape(shape)), weights.dtype)
    amounts = weights.ravel() if weights.size and not binary else np.ones(len(values), weights.dtype)
    kept = values < bins.shape[-1]
    _added_to(bins, np.column_stack([rows, values])[kept], amounts[kept])
    return bins > 0 if binary else bins


def _sparse_bins_shape(indices: Static, values: Static, dense_shape: Static, size: Static, weights: Static) -> Shape:
    rank, _ = sparse_sizes(indices, values, dense_shape)
    if rank not in (None, 1, 2):
        raise InvalidArgumentError(f"the sparse tensor must have rank 1 or 2, not {rank}")
    count = scalar(size, "size")
    return None if dense_shape.items is None else valid_shape((*dense_shape.items[:-1], count))


@op(
    "SparseBincount",
    "indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T -> output: T",
    _COUNT_TYPES,
    shape=_sparse_bins_shape,
)
def sparse_bincount(
    indices: Array, values: Array, dense_shape: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Array:
    shape = _sparse_bins_shape(*map(valued, (indices, values, dense_shape, size, weights)))
    check_within(indices, dense_shape)
    return _count(shape, indices[:, :-1], values, weights, binary_output)


def _ragged_bins_shape(splits: Static, values: Static, size: Static, weights: Static) -> Shape:
    (count,) = with_rank(splits, 1, "splits")
    return valid_shape((count - 1 if count else None, scalar(size, "size")))


@op(
    "RaggedBincount",
    "splits: int64, values: Tidx, size: Tidx, weights: T -> output: T",
    _COUNT_TYPES,
    shape=_ragged_bins_shape,
)
def ragged_bincount(splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool = False) -> Array:
    shape = _ragged_bins_shape(*map(valued, (splits, values, size, weights)))
    check_splits(splits, values.size, "splits")
    return _count(shape, places_in_rows(np.diff(splits))[0], values.ravel(), weights, binary_output)
