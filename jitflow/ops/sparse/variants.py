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
from jitflow.ops.arguments import (
    with_least_rank,
    zeros,
)
from jitflow.ops.definition import op
from jitflow.ops.features.messages import parse_tensor, serialize_tensor
from jitflow.ops.sparse.layouts import splits_of
from jitflow.ops.sparse.ragged import lengths_from_splits
from jitflow.ops.state.holding import hold_encoded
from jitflow.ops.strings.elements import vector_of

_TYPES = "Tvalues: number|bool|string, Tsplits: index = int64"


def _encoded(values: Array, nested_splits: Sequence[Array]) -> bytes:
    parts = [values, *(splits.astype(np.int64) for splits in nested_splits)]
    return serialize_tensor(vector_of(serialize_tensor(part).item() for part in parts)).item()


def _decoded(encoding: bytes, dtype: DType, ragged_rank: int) -> tuple[Array, list[Array]]:
    parts = parse_tensor(np.array(encoding, object), out_type=dtypes.string)
    if len(parts) != 1 + ragged_rank:
        raise InvalidArgumentError(f"a variant holds a tensor of ragged rank {len(parts) - 1}, not {ragged_rank}")
    values, *nested_splits = (
        parse_tensor(parts[k, ...], out_type=dtypes.int64 if k else dtype) for k in range(len(parts))
    )
    return values, nested_splits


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
def to_variant(nested_splits: list[Array], values: Array, *, batched_input: bool) -> Held:
    if nested_splits or batched_input:
        with_least_rank(values, 1, "rt_dense_values")
    if nested_splits:
        lengths_from_splits(nested_splits, len(values))
    if not batched_input:
        return hold_encoded(np.array(_encoded(values, nested_splits), object))
    count = len(nested_splits[0]) - 1 if nested_splits else len(values)
    return hold_encoded(vector_of(_row(nested_splits, values, row) for row in range(count)))


@op(
    "RaggedTensorFromVariant",
    "encoded_ragged: variant -> output_nested_splits: output_ragged_rank*Tsplits, output_dense_values: Tvalues",
    _TYPES,
    shape=lambda _, *, output_ragged_rank: ([(None,)] * output_ragged_rank, None),
)
def from_variant(
    encoded: Array, *, Tvalues: DType, input_ragged_rank: int, output_ragged_rank: int
) -> tuple[list[Array], Array]:
    """The axes of `encoded` become the outer ones of the result."""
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
