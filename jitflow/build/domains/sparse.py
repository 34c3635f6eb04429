"""Sparse tensors, each held as three dense ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitflow import dtypes
from jitflow.build.arrays import shape
from jitflow.build.core import TensorLike, apply_op, call, composite, convert_to_tensor
from jitflow.build.gathering import gather, gather_nd, where
from jitflow.build.maths import real_dtype
from jitflow.build.sources import scalar_of
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError


class SparseTensor(NamedTuple):
    """`values` at `indices`, a row of int64 coordinates for each, in a tensor of shape `dense_shape`.

    Being a named tuple, it can be fetched and carried through loops as it is.
    """

    indices: TensorLike
    values: TensorLike
    dense_shape: TensorLike


@composite
def from_dense(tensor: TensorLike, name: str | None = None) -> SparseTensor:
    """Return the elements that are not zero."""
    x = convert_to_tensor(tensor)
    indices = where(x != scalar_of(0, x.dtype), name=name)
    return SparseTensor(indices, gather_nd(x, indices), shape(x, dtypes.int64))


@composite
def to_dense(
    sp_input: SparseTensor, default_value: TensorLike = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    """Return a dense tensor with `default_value`, or zero, where there is no value."""
    values = convert_to_tensor(sp_input.values)
    default = scalar_of(0, values.dtype) if default_value is None else default_value
    inputs = sp_input.indices, sp_input.dense_shape, values, default
    return call("SparseToDense", *inputs, validate_indices=validate_indices, name=name)


def reorder(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """Return the same values, in the order of their positions."""
    indices, values = apply_op("SparseReorder", sp_input, name=name).outputs
    return SparseTensor(indices, values, sp_input.dense_shape)


def reshape(sp_input: SparseTensor, shape: TensorLike, name: str | None = None) -> SparseTensor:
    """Return the same values in another dense shape, in which one size may be -1."""
    indices, new_shape = apply_op("SparseReshape", [sp_input.indices, sp_input.dense_shape, shape], name=name).outputs
    return SparseTensor(indices, sp_input.values, new_shape)


def sparse_dense_matmul(
    sp_a: SparseTensor, b: TensorLike, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """Return a sparse matrix times a dense one."""
    return call("SparseTensorDenseMatMul", *sp_a, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b, name=name)


@composite
def transpose(sp_input: SparseTensor, perm: TensorLike = None, name: str | None = None) -> SparseTensor:
    """Return the same values with their axes in the order `perm`, by default reversed."""
    order = _axes(sp_input)[::-1] if perm is None else perm
    indices, sizes = (convert_to_tensor(part, dtypes.int64) for part in (sp_input.indices, sp_input.dense_shape))
    return reorder(SparseTensor(gather(indices, order, axis=1), sp_input.values, gather(sizes, order)), name)


def concat(axis: int, sp_inputs: Sequence[SparseTensor], *, name: str | None = None) -> SparseTensor:
    """Return sparse tensors joined along one of their axes."""
    inputs = [part for parts in zip(*sp_inputs, strict=True) for part in parts]
    return SparseTensor(*apply_op("SparseConcat", inputs, {"concat_dim": axis, "N": len(sp_inputs)}, name).outputs)


def slice(sp_input: SparseTensor, start: TensorLike, size: TensorLike, name: str | None = None) -> SparseTensor:
    """Return the block of the given size that begins at `start`."""
    return SparseTensor(*apply_op("SparseSlice", [*sp_input, start, size], name=name).outputs)


def fill_empty_rows(
    sp_input: SparseTensor, default_value: TensorLike, name: str | None = None
) -> tuple[SparseTensor, Tensor]:
    """Return a matrix with `default_value` at the start of each row that had no value; and which rows those were."""
    indices, values, was_empty, _ = apply_op("SparseFillEmptyRows", [*sp_input, default_value], name=name).outputs
    return SparseTensor(indices, values, sp_input.dense_shape), was_empty


@composite
def add(a: TensorLike, b: TensorLike, threshold: float = 0, name: str | None = None) -> Any:
    """Return `a + b`, which is dense if either is. A sparse result leaves out the sums smaller than `threshold`."""
    a, b = (a, b) if isinstance(a, SparseTensor) else (b, a)
    if not isinstance(a, SparseTensor):
        raise InvalidArgumentError("at least one of a and b must be a SparseTensor")
    if not isinstance(b, SparseTensor):
        return call("SparseTensorDenseAdd", *a, b, name=name)
    values = convert_to_tensor(a.values)
    inputs = [a.indices, values, a.dense_shape, *b, convert_to_tensor(threshold, real_dtype(values.dtype))]
    return SparseTensor(*apply_op("SparseAdd", inputs, name=name).outputs)


@composite
def reduce_sum(
    sp_input: SparseTensor, axis: TensorLike = None, keepdims: bool = False, *, name: str | None = None
) -> Tensor:
    """Return the dense sum over `axis`, or of all values."""
    axis = _axes(sp_input) if axis is None else axis
    return call("SparseReduceSum", *sp_input, axis, keep_dims=bool(keepdims), name=name)


@composite
def reduce_max(
    sp_input: SparseTensor, axis: TensorLike = None, keepdims: bool = False, *, name: str | None = None
) -> Tensor:
    """Work like `reduce_sum`, for the largest of the values that are there, or 0 if there is none."""
    axis = _axes(sp_input) if axis is None else axis
    return call("SparseReduceMax", *sp_input, axis, keep_dims=bool(keepdims), name=name)


def segment_sum(
    data: TensorLike,
    indices: TensorLike,
    segment_ids: TensorLike,
    num_segments: TensorLike = None,
    name: str | None = None,
) -> Tensor:
    """Return `jf.math.segment_sum` of the rows of `data` at `indices`."""
    return _segments("SparseSegmentSum", [data, indices, segment_ids], num_segments, name)


def segment_mean(
    data: TensorLike,
    indices: TensorLike,
    segment_ids: TensorLike,
    num_segments: TensorLike = None,
    name: str | None = None,
) -> Tensor:
    """Work like `segment_sum`, for means."""
    return _segments("SparseSegmentMean", [data, indices, segment_ids], num_segments, name)


def segment_sqrt_n(
    data: TensorLike,
    indices: TensorLike,
    segment_ids: TensorLike,
    num_segments: TensorLike = None,
    name: str | None = None,
) -> Tensor:
    """Return `segment_sum`, divided by the root of each segment's size."""
    return _segments("SparseSegmentSqrtN", [data, indices, segment_ids], num_segments, name)


def _segments(op: str, inputs: list[TensorLike], count: TensorLike, name: str | None) -> Tensor:
    return call(op, *inputs, name=name) if count is None else call(f"{op}WithNumSegments", *inputs, count, name=name)


def _axes(sparse: SparseTensor) -> Tensor:
    return call("Range", 0, call("Size", sparse.dense_shape), 1)
