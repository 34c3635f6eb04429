"""The parts of sparse tensors (indices, values and a dense shape) and of ragged ones (values and row splits)."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, shaped, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.static import Static, compatible, shape_text

Sparse = tuple[Array, Array, Array]
SparseShapes = tuple[Shape, Shape, Shape]


def sparse_shapes(rank: Size, count: Size = None) -> SparseShapes:
    return (count, rank), (count,), (rank,)


def sparse_sizes(indices: Static, values: Static, dense_shape: Static) -> tuple[Size, Size]:
    """The rank of a sparse tensor and its number of entries, which its parts must agree on."""
    count, rank = sizes = with_rank(indices, 2, "the sparse indices")
    implied = (*with_rank(values, 1, "the sparse values"), *with_rank(dense_shape, 1, "the dense shape"))
    if not compatible(sizes, implied):
        raise InvalidArgumentError(
            f"sparse indices of shape {shape_text(sizes)} do not fit the other parts, which need {shape_text(implied)}"
        )
    return implied[1] if rank is None else rank, implied[0] if count is None else count


def check_sparse(indices: Array, values: Array, dense_shape: Array) -> None:
    sparse_sizes(shaped(indices), shaped(values), shaped(dense_shape))
    if (dense_shape < 0).any():
        raise InvalidArgumentError(f"the dense shape {dense_shape.tolist()} has a negative size")


def check_within(indices: Array, sizes: Any) -> None:
    outside = ((indices < 0) | (indices >= sizes)).any(1)
    if outside.any():
        entry = outside.argmax()
        raise InvalidArgumentError(
            f"indices[{entry}] = {indices[entry].tolist()} is outside the shape {np.ravel(sizes).tolist()}"
        )


def row_major_order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def values_at(wanted: Array, indices: Array, values: Array) -> Array:
    """A sparse tensor's value at each row of `wanted`, or 0 where it has no entry."""
    distinct, numbers = np.unique(np.vstack([indices, wanted]), axis=0, return_inverse=True)
    found = np.zeros(len(distinct), values.dtype)
    found[numbers.ravel()[: len(indices)]] = values
    return found[numbers.ravel()[len(indices) :]]


def splits_of(lengths: Iterable[int]) -> Array:
    return np.fromiter(itertools.accumulate(lengths, initial=0), np.int64)


def check_splits(splits: Array, count: int, name: str) -> None:
    if splits.ndim != 1 or not splits.size or splits[0] != 0 or splits[-1] != count or (splits[1:] < splits[:-1]).any():
        raise InvalidArgumentError(f"{name} must be a vector that rises from 0 to {count}, the number of values")


def places_in_rows(lengths: Array) -> tuple[Array, Array]:
    """The row and the column of each element, for rows of these lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def from_lengths(lengths: Array, values: Array) -> Sparse:
    """A sparse matrix whose rows are filled from the left."""
    return np.stack(places_in_rows(lengths), 1), values, np.array([len(lengths), lengths.max(initial=0)])


def from_rows(rows: Sequence[Sequence[Any]], dtype: Any) -> Sparse:
    return from_lengths(np.fromiter(map(len, rows), np.int64), np.fromiter(itertools.chain.from_iterable(rows), dtype))
