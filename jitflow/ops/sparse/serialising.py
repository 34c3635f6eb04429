"""Sparse tensors as three serialized tensors each, which is how queues and `tf.map_fn` carry them.

The variant form holds the same bytes as the string form.
"""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import all_shaped, exact, shaped, valid_shape, valued, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.features.messages import parse_tensor, serialize_tensor
from jitflow.ops.sparse.layouts import (
    Sparse,
    SparseShapes,
    check_sparse,
    check_within,
    is_ordered,
    sparse_shapes,
    sparse_sizes,
)
from jitflow.ops.static import Static, shape_text
from jitflow.ops.strings.elements import vector_of

_SPARSE = "sparse_indices: int64, sparse_values: {}, sparse_shape: int64"
_SERIALIZE_ARGS = f"{_SPARSE.format('T')} -> serialized_sparse: out_type"
_SERIALIZE_TYPES = "T: number|bool|string, out_type: string|variant = string"
_VALUE_TYPES = "dtype: number|bool|string"


def _single_shape(indices: Static, values: Static, dense_shape: Static) -> Shape:
    sparse_sizes(indices, values, dense_shape)
    return (3,)


@op("SerializeSparse", _SERIALIZE_ARGS, _SERIALIZE_TYPES, shape=_single_shape)
def serialize(*parts: Array) -> Array:
    _single_shape(*all_shaped(parts))
    return vector_of(serialize_tensor(part).item() for part in parts)


def _rows_shape(indices: Static, values: Static, dense_shape: Static) -> Shape:
    rank, _ = sparse_sizes(indices, values, dense_shape)
    if rank is not None and rank < 2:
        raise InvalidArgumentError(f"the sparse tensor must have rank 2 or more, not {rank}")
    return valid_shape(((dense_shape.items or (None,))[0], 3))


@op("SerializeManySparse", _SERIALIZE_ARGS, _SERIALIZE_TYPES, shape=_rows_shape)
def serialize_rows(indices: Array, values: Array, dense_shape: Array) -> Array:
    check_sparse(indices, values, dense_shape)
    result = np.empty(exact(_rows_shape(shaped(indices), shaped(values), valued(dense_shape))), object)
    check_within(indices, dense_shape)
    if not is_ordered(indices):
        raise InvalidArgumentError("the sparse indices are repeated or out of order; use SparseReorder first")
    edges = indices[:, 0].searchsorted(np.arange(len(result) + 1))
    for row, entries in enumerate(map(slice, edges, edges[1:])):
        result[row] = serialize(indices[entries, 1:], values[entries], dense_shape[1:])
    return result


def _parsed(row: Array, dtype: DType) -> Sparse:
    if not all(isinstance(part, bytes) for part in row):
        raise InvalidArgumentError("the variants do not hold a sparse tensor")
    indices, values, dense_shape = (
        parse_tensor(row[place, ...], out_type=dtype if place == 1 else dtypes.int64) for place in range(3)
    )
    sparse_sizes(*all_shaped([indices, values, dense_shape]))
    return indices, values, dense_shape


def _deserialized_shapes(serialized: Static) -> SparseShapes:
    shape = with_least_rank(serialized, 1, "serialized_sparse")
    if shape and (shape[-1] not in (3, None) or 0 in shape):
        raise InvalidArgumentError(f"serialized_sparse must hold rows of 3 elements, not shape {shape_text(shape)}")
    return sparse_shapes(None)


@op(
    "DeserializeSparse",
    f"serialized_sparse: Tserialized -> {_SPARSE.format('dtype')}",
    f"{_VALUE_TYPES}, Tserialized: string|variant = string",
    shape=_deserialized_shapes,
)
def deserialize(serialized: Array, *, dtype: DType) -> Sparse:
    """Join serialised sparse tensors.

    The leading axes of `serialized` become those of the result, whose other sizes are the largest of the parts'.
    """
    _deserialized_shapes(shaped(serialized))
    outer = serialized.shape[:-1]
    indices, values, shapes = zip(*(_parsed(row, dtype) for row in serialized.reshape(-1, 3)), strict=True)
    if len(set(map(len, shapes))) > 1:
        raise InvalidArgumentError("the sparse tensors must all have one rank")
    places = np.array(list(np.ndindex(outer)), np.int64).repeat(list(map(len, indices)), axis=0)
    dense_shape = np.array([*outer, *np.max(shapes, axis=0)], np.int64)
    return np.hstack([places, np.vstack(indices)]), np.concatenate(values), dense_shape


def _batch_shapes(serialized: Static) -> SparseShapes:
    with_rank(serialized, 2, "serialized_sparse")
    return _deserialized_shapes(serialized)


@op(
    "DeserializeManySparse",
    f"serialized_sparse: string -> {_SPARSE.format('dtype')}",
    _VALUE_TYPES,
    check=_batch_shapes,
)
def deserialize_rows(serialized: Array, *, dtype: DType) -> Sparse:
    return deserialize(serialized, dtype=dtype)
