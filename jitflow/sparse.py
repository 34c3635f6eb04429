"""Sparse tensors, each held as three dense ones."""

from __future__ import annotations

from typing import NamedTuple

from jitflow import dtypes
from jitflow.build.arrays import gather_nd, shape, where
from jitflow.build.core import TensorLike, apply_op, call, composite, convert_to_tensor
from jitflow.build.sources import scalar_of
from jitflow.build.tensor import Tensor

__all__ = ["SparseTensor", "from_dense", "reorder", "reshape", "sparse_dense_matmul", "to_dense"]


class SparseTensor(NamedTuple):
    """Being a named tuple, it can be fetched and carried through loops as it is."""

    indices: TensorLike  # a row of int64 coordinates for each value
    values: TensorLike
    dense_shape: TensorLike


@composite
def from_dense(tensor: TensorLike, name: str | None = None) -> SparseTensor:
    """The elements that are not zero."""
    x = convert_to_tensor(tensor)
    indices = where(x != scalar_of(0, x.dtype), name=name)
    return SparseTensor(indices, gather_nd(x, indices), shape(x, dtypes.int64))


@composite
def to_dense(
    sp_input: SparseTensor, default_value: TensorLike = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    """A dense tensor with `default_value`, or zero, where there is no value."""
    values = convert_to_tensor(sp_input.values)
    default = scalar_of(0, values.dtype) if default_value is None else default_value
    inputs = sp_input.indices, sp_input.dense_shape, values, default
    return call("SparseToDense", *inputs, validate_indices=validate_indices, name=name)


def reorder(sp_input: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same values, in the order of their positions."""
    indices, values = apply_op("SparseReorder", sp_input, name=name).outputs
    return SparseTensor(indices, values, sp_input.dense_shape)


def reshape(sp_input: SparseTensor, shape: TensorLike, name: str | None = None) -> SparseTensor:
    """The same values in another dense shape, in which one size may be -1."""
    indices, new_shape = apply_op("SparseReshape", [sp_input.indices, sp_input.dense_shape, shape], name=name).outputs
    return SparseTensor(indices, sp_input.values, new_shape)


def sparse_dense_matmul(
    sp_a: SparseTensor, b: TensorLike, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """A sparse matrix times a dense one."""
    return call("SparseTensorDenseMatMul", *sp_a, b, adjoint_a=adjoint_a, adjoint_b=adjoint_b, name=name)
