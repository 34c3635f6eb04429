"""Ragged tensors: made from ranges, gathered, and converted to dense and sparse ones."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    check_choice,
    check_indices,
    exact,
    scalar,
    shaped,
    single,
    total,
    valid_shape,
    valued,
    vector,
    with_least_rank,
    with_rank,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.sparse.layouts import Sparse, SparseShapes, check_splits, places_in_rows, sparse_shapes, splits_of
from jitflow.ops.static import Static, broadcast, element_count, shape_text, unify

_SPLITS = "Tsplits: index = int64"
_MOST_RANGE_VALUES = 1 << 48


def lengths_from_splits(nested_splits: list[Array], count: int) -> list[Array]:
    """Return the lengths of the rows at each level, from the outermost."""
    if not nested_splits:
        raise InvalidArgumentError("a ragged tensor needs at least one level of rows")
    for splits in reversed(nested_splits):
        check_splits(splits, count, "the row splits")
        count = len(splits) - 1
    return [np.diff(splits).astype(np.int64) for splits in nested_splits]


def _splits_from_partitions(partitions: list[Array], kinds: tuple[str, ...]) -> list[Array]:
    if len(kinds) != len(partitions):
        raise InvalidArgumentError(f"there are {len(kinds)} row partition types for {len(partitions)} tensors")
    nested_splits: list[Array] = []
    rows = None  # how many the next level divides its values among
    for kind, partition in zip(kinds, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE" and rows is None:
            (rows,) = exact(valid_shape([single(valued(partition), kind)]))
            continue
        check_choice(kind, "row_partition_types", "ROW_SPLITS", *(() if rows is None else ["VALUE_ROWIDS"]))
        with_rank(partition, 1, kind)
        if kind == "VALUE_ROWIDS" and rows is not None:
            check_indices(partition, rows, "value_rowids")
            if (np.diff(partition) < 0).any():
                raise InvalidArgumentError("value_rowids must be sorted")
            partition = partition.searchsorted(np.arange(rows + 1))
        nested_splits.append(partition)
        rows = int(partition.max(initial=0))
    return nested_splits


def _coordinates(nested_lengths: list[Array]) -> list[Array]:
    """Return the place of each value along the outer axis and each ragged one."""
    places = [np.arange(len(nested_lengths[0]))]
    for lengths in nested_lengths:
        rows, columns = places_in_rows(lengths)
        places = [*(outer[rows] for outer in places), columns]
    return places


def _wanted_sizes(shape: Static, rank: int) -> tuple[int | None, ...]:
    """Return -1 for each size that is left to the data. A scalar leaves them all."""
    if shape.shape == ():
        if scalar(shape, "shape") not in (-1, None):
            raise InvalidArgumentError("shape must be a vector, or -1 to leave every size to the data")
        return (-1,) * rank
    return (None,) * rank if shape.shape is None else vector(shape, "shape", rank) or ()


def _dense_shape(
    shape: Static, values: Static, default: Static, partitions: list[Static], *, row_partition_types: tuple[str, ...]
) -> Shape:
    flat = with_least_rank(values, 1, "values")
    if flat is None:
        return None
    outer = 1 + sum(kind != "FIRST_DIM_SIZE" for kind in row_partition_types)
    sizes = tuple(None if size == -1 else size for size in _wanted_sizes(shape, outer + len(flat) - 1))
    return valid_shape((*sizes[:outer], *exact(unify(sizes[outer:], flat[1:]))))


@op(
    "RaggedTensorToTensor",
    "shape: Tshape, values: T, default_value: T, row_partition_tensors: num_row_partition_tensors*Tindex -> result: T",
    "Tindex: index, Tshape: index",
    shape=_dense_shape,
)
def ragged_to_dense(
    shape: Array, values: Array, default: Array, partitions: list[Array], *, row_partition_types: tuple[str, ...]
) -> Array:
    wanted = _dense_shape(valued(shape), shaped(values), Static(), [], row_partition_types=row_partition_types) or ()
    nested_splits = _splits_from_partitions(partitions, row_partition_types)
    if row_partition_types[-1:] == ("ROW_SPLITS",):
        values = values[: nested_splits[-1].max(initial=0)]  # any others are in no row
    nested_lengths = lengths_from_splits(nested_splits, len(values))
    bounds = (len(nested_lengths[0]), *(int(lengths.max(initial=0)) for lengths in nested_lengths), *values.shape[1:])
    sizes = valid_shape(bound if size is None else size for size, bound in zip(wanted, bounds, strict=True))
    dense = np.empty(exact(sizes), values.dtype)
    if broadcast(default.shape, values.shape[1:]) != values.shape[1:]:
        raise InvalidArgumentError(f"a default of shape {shape_text(default.shape)} does not fit the values")
    dense[...] = default
    places = _coordinates(nested_lengths)
    kept = np.all([place < size for place, size in zip(places, dense.shape, strict=False)], 0)
    dense[tuple(place[kept] for place in places)] = values[kept]
    return dense


def _as_sparse_shapes(nested_splits: list[Static], values: Static) -> SparseShapes:
    flat = with_least_rank(values, 1, "rt_dense_values")
    return sparse_shapes(total(len(nested_splits), values.rank), element_count(flat))


@op(
    "RaggedTensorToSparse",
    "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T"
    " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    _SPLITS,
    shape=_as_sparse_shapes,
)
def ragged_to_sparse(nested_splits: list[Array], values: Array) -> Sparse:
    _as_sparse_shapes([], shaped(values))
    nested_lengths = lengths_from_splits(nested_splits, len(values))
    entries, *inner = np.indices(values.shape).reshape(values.ndim, values.size)
    indices = np.stack([*(place[entries] for place in _coordinates(nested_lengths)), *inner], 1)
    bounds = [len(nested_lengths[0]), *(lengths.max(initial=0) for lengths in nested_lengths), *values.shape[1:]]
    return indices, values.ravel(), np.array(bounds)


def _range_shapes(*bounds: Static) -> tuple[Shape, Shape]:
    vectors = [with_rank(x, 1, "each of starts, limits and deltas") for x in bounds if x.shape]
    if not vectors:
        return (2 if all(x.shape == () for x in bounds) else None,), (None,)
    return (total(*exact(reduce(unify, vectors, None)), 1),), (None,)


@op(
    "RaggedRange",
    "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T",
    f"T: bfloat16|float32|float64|index = int32, {_SPLITS}",
    check=_range_shapes,
)
def ragged_range(starts: Array, limits: Array, deltas: Array, *, T: DType, Tsplits: DType) -> tuple[Array, Array]:
    starts, limits, deltas = np.broadcast_arrays(starts.ravel(), limits.ravel(), deltas.ravel())
    if (deltas == 0).any():
        raise InvalidArgumentError("deltas must not be 0")
    steps = -((starts.astype(object) - limits) // deltas) if T.is_integer else np.ceil((limits - starts) / deltas)
    lengths = np.maximum(steps.astype(np.float64), 0)
    if not lengths.sum() <= min(np.iinfo(Tsplits.dtype).max, _MOST_RANGE_VALUES):
        raise InvalidArgumentError("the ranges have too many elements")
    rows, columns = places_in_rows(lengths.astype(np.int64))
    return splits_of(lengths.astype(np.int64)), starts[rows] + columns * deltas[rows]


def _lengths_within(nested_splits: list[Array], count: int) -> list[Array]:
    """Return what `lengths_from_splits` does, for rows that need not cover all of the next level."""
    if not nested_splits:
        raise InvalidArgumentError("a ragged tensor needs at least one level of rows")
    for splits in reversed(nested_splits):
        if (
            splits.ndim != 1
            or not splits.size
            or splits[0] < 0
            or splits[-1] > count
            or (splits[1:] < splits[:-1]).any()
        ):
            raise InvalidArgumentError(f"the row splits must be a vector that rises within 0 to {count}")
        count = len(splits) - 1
    return [np.diff(splits).astype(np.int64) for splits in nested_splits]


def _gathered_shapes(
    nested_splits: list[Static], values: Static, indices: Static, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Shape], Shape]:
    flat = with_least_rank(values, 1, "params_dense_values")
    with_rank(indices, OUTPUT_RAGGED_RANK - len(nested_splits) + 1, "indices")
    return [(None,)] * OUTPUT_RAGGED_RANK, flat and (None, *flat[1:])


@op(
    "RaggedGather",
    "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, indices: Tindices"
    " -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    f"Tindices: index, {_SPLITS}",
    check=_gathered_shapes,
)
def ragged_gather(
    nested_splits: list[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Array], Array]:
    nested_lengths = _lengths_within(nested_splits, len(values))
    check_indices(indices, len(nested_lengths[0]))
    gathered = [np.arange(math.prod(indices.shape[:axis]) + 1) * indices.shape[axis] for axis in range(1, indices.ndim)]
    chosen = indices.ravel()
    for splits, lengths in zip(nested_splits, nested_lengths, strict=True):
        gathered.append(splits_of(lengths[chosen]))
        rows, columns = places_in_rows(lengths[chosen])
        chosen = splits[chosen][rows] + columns
    return gathered if indices.ndim else gathered[1:], values[chosen]
