"""Ragged tensors as variants, which is how `tf.map_fn` puts their rows in lists.

Each variant holds the parts of one ragged tensor, values first, as serialized tensors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.native.arrays import Held
from jitflow.ops.arguments import exact, valid_shape, valued, vector, with_least_rank, zeros
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.features.columns import parsed
from jitflow.ops.features.messages import parse_tensor, serialize_tensor
from jitflow.ops.sparse.layouts import splits_of
from jitflow.ops.sparse.ragged import lengths_from_splits
from jitflow.ops.state.holding import array_of
from jitflow.ops.static import Static
from jitflow.ops.strings.elements import vector_of
from jitflow.protos.tensors import Allowance, decode_tensor

_TYPES = "Tvalues: number|bool|string, Tsplits: index = int64"


def _encoded(values: Array, nested_splits: Sequence[Array]) -> bytes:
    parts = [values, *(splits.astype(np.int64) for splits in nested_splits)]
    return serialize_tensor(vector_of(serialize_tensor(part).item() for part in parts)).item()


def _parts(encoding: object) -> list[Array]:
    if not isinstance(encoding, bytes) or not encoding:
        raise InvalidArgumentError("a variant does not hold a ragged tensor")
    parts = parse_tensor(np.array(encoding, object), out_type=dtypes.string)
    return [decode_tensor(message, Allowance()) for message in parsed("TensorProto", parts)]


def _decoded(encoding: object, dtype: DType, ragged_rank: int) -> tuple[Array, list[Array]]:
    values, *nested_splits = _parts(encoding)
    if len(nested_splits) != ragged_rank:
        raise InvalidArgumentError(f"a variant holds a tensor of ragged rank {len(nested_splits)}, not {ragged_rank}")
    if dtypes.as_dtype(values.dtype) is not dtype:
        raise InvalidArgumentError(f"a variant holds {dtypes.as_dtype(values.dtype)} values, not {dtype}")
    return values, nested_splits


def zeros_like_ragged(encoding: bytes) -> bytes:
    if not encoding:
        return encoding
    values, *nested_splits = _parts(encoding)
    return _encoded(zeros(values.shape, values.dtype), nested_splits)


def add_ragged(a: bytes, b: bytes) -> bytes:
    """Return the sum of two ragged tensors with the same rows. An empty variant counts as zero."""
    if not a or not b:
        return a or b
    (x, *splits), (y, *other_splits) = _parts(a), _parts(b)
    has_same_rows = len(splits) == len(other_splits) and all(map(np.array_equal, splits, other_splits))
    if not has_same_rows or (x.shape, x.dtype) != (y.shape, y.dtype) or x.dtype == object:
        raise InvalidArgumentError("only ragged tensors of numbers, with one dtype and the same rows, can be added")
    return _encoded(np.asarray(x + y), splits)


def _row(nested_splits: list[Array], values: Array, row: int) -> bytes:
    start, end, inner = row, row + 1, []
    for splits in nested_splits:
        inner.append(splits[start : end + 1] - splits[start])
        start, end = splits[start], splits[end]
    return _encoded(values[start:end], inner[1:]) if nested_splits else _encoded(values[row, ...], [])


@op(
    "RaggedTensorToVariant",
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: Tvalues -> encoded_ragged: variant",
    _TYPES,
    shape=lambda *_, batched_input: (None,) if batched_input else (),
)
def to_variant(nested_splits: list[Array], values: Array, *, batched_input: bool) -> Array:
    if nested_splits or batched_input:
        with_least_rank(values, 1, "rt_dense_values")
    if nested_splits:
        lengths_from_splits(nested_splits, len(values))
    if not batched_input:
        return np.array(_encoded(values, nested_splits), object)
    count = len(nested_splits[0]) - 1 if nested_splits else len(values)
    return vector_of(_row(nested_splits, values, row) for row in range(count))


@op(
    "RaggedTensorFromVariant",
    "encoded_ragged: @variant -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    _TYPES,
    shape=lambda _, *, output_ragged_rank: ([(None,)] * output_ragged_rank, None),
)
def from_variant(
    variants: Held, *, Tvalues: DType, input_ragged_rank: int, output_ragged_rank: int
) -> tuple[list[Array], Array]:
    """Decode ragged tensors from variants. The axes of `variants` become the outer ones of the result."""
    encoded = array_of(variants)
    shape = encoded.shape
    inner_rank = max(output_ragged_rank - len(shape), 0) if input_ragged_rank == -1 else input_ragged_rank
    parts = [_decoded(encoding, Tvalues, inner_rank) for encoding in encoded.flat]
    if not output_ragged_rank and len(shape) == 1 and not inner_rank and parts:
        return [], np.stack([values for values, _ in parts])
    if output_ragged_rank != inner_rank + len(shape):
        raise InvalidArgumentError(
            f"{len(shape)} axes of variants of ragged rank {inner_rank} cannot give {output_ragged_rank}"
        )
    if not shape:
        return parts[0][1], parts[0][0]
    for values, _ in parts:
        with_least_rank(values, 1, "the tensor in each variant")
    outer = [np.arange(math.prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    rows = splits_of(len(nested[0]) - 1 if nested else len(values) for values, nested in parts)
    inner = [splits_of(n for _, nested in parts for n in np.diff(nested[level])) for level in range(inner_rank)]
    return [*outer, rows, *inner], np.concatenate([values for values, _ in parts]) if parts else zeros(
        (0,), Tvalues.dtype
    )


def _gradient_shape(variants: Static, row_splits: Static, shape: Static) -> Shape:
    return valid_shape(vector(shape, "dense_values_shape"), "dense_values_shape")


@op(
    "RaggedTensorToVariantGradient",
    "encoded_ragged_grad: @variant, row_splits: Tsplits, dense_values_shape: int32 -> dense_values_grad: Tvalues",
    _TYPES,
    shape=_gradient_shape,
)
def to_variant_gradient(variants: Held, row_splits: Array, dense_shape: Array, *, Tvalues: DType) -> Array:
    """Return the gradient for the encoded values.

    An empty variant gives zeros, for as many values as `row_splits` says that it stood for.
    """
    shape, pieces = exact(_gradient_shape(Static(), Static(), valued(dense_shape))), [zeros((0,), Tvalues.dtype)]
    for row, encoding in enumerate(array_of(variants).flat):
        if encoding:
            pieces.append(_parts(encoding)[0].ravel())
        else:
            start, end = row_splits.ravel()[row : row + 2].tolist() if row + 1 < row_splits.size else (0, 0)
            pieces.append(zeros(exact(valid_shape([(end - start) * math.prod(shape[1:])])), Tvalues.dtype))
    gradient = np.concatenate(pieces)
    if gradient.size != math.prod(shape):
        raise InvalidArgumentError(f"the variants hold {gradient.size} values, which do not fill shape {list(shape)}")
    return gradient.reshape(shape)
