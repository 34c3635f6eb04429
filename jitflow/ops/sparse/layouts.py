"""The parts of sparse tensors (indices, values and a dense shape) and of ragged ones (values and row splits)."""

from __future__ import annotations

import itertools
import operator
from collections import deque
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

_MOST_PLACES = (1 << 63) - 1


def sparse_shapes(rank: Size, count: Size = None) -> SparseShapes:
    return (count, rank), (count,), (rank,)


def sparse_sizes(indices: Static, values: Static, dense_shape: Static) -> tuple[Size, Size]:
    """Return the rank of a sparse tensor and its number of entries, which its parts must agree on."""
    count, rank = sizes = with_rank(indices, 2, "the sparse indices")
    implied = (*with_rank(values, 1, "the sparse values"), *with_rank(dense_shape, 1, "the dense shape"))
    if not compatible(sizes, implied):
        raise InvalidArgumentError(
            f"sparse indices of shape {shape_text(sizes)} do not fit the other parts, which need {shape_text(implied)}"
        )
    return implied[1] if rank is None else rank, implied[0] if count is None else count


def check_sparse(indices: Array, values: Array, dense_shape: Array) -> None:
    sparse_sizes(shaped(indices), shaped(values), shaped(dense_shape))
    check_dense_shape(dense_shape.tolist())


def check_dense_shape(sizes: list[int]) -> None:
    if min(sizes, default=0) < 0:
        raise InvalidArgumentError(f"the dense shape {sizes} has a negative size")
    if any(count > _MOST_PLACES for count in itertools.accumulate(sizes, operator.mul)):
        raise InvalidArgumentError(f"the dense shape {sizes} has too many elements")


def check_within(indices: Array, sizes: Any) -> None:
    outside = ((indices < 0) | (indices >= sizes)).any(1)
    if outside.any():
        entry = outside.argmax()
        raise InvalidArgumentError(
            f"indices[{entry}] = {indices[entry].tolist()} is outside the shape {np.ravel(sizes).tolist()}"
        )


def row_major_order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def is_ordered(indices: Array) -> bool:
    """Return whether the entries are distinct and in row-major order."""
    return not ((np.diff(row_major_order(indices)) < 0).any() or (indices[1:] == indices[:-1]).all(1).any())


def merge_entries(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Return the indices that either has, and where among them each entry of `a` and of `b` goes.

    Entries that are out of order keep their order, and meet only if they are at the front together.
    """
    if is_ordered(a) and is_ordered(b):
        merged, places = np.unique(np.vstack([a, b]), axis=0, return_inverse=True)
        return merged, places.ravel()[: len(a)], places.ravel()[len(a) :]
    sides, rows = (deque(a.tolist()), deque(b.tolist())), list[list[int]]()
    a_places, b_places = both = list[int](), list[int]()
    while any(sides):
        least = min(side[0] for side in sides if side)
        for side, side_places in zip(sides, both, strict=True):
            if side and side[0] == least:
                side.popleft()
                side_places.append(len(rows))
        rows.append(least)
    return np.array(rows, np.int64), np.array(a_places, np.intp), np.array(b_places, np.intp)


def values_at(wanted: Array, indices: Array, values: Array) -> Array:
    """Return a sparse tensor's value at each row of `wanted`, or 0 where it has no entry."""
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
    """Return the row and the column of each element, for rows of these lengths."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]


def from_lengths(lengths: Array, values: Array) -> Sparse:
    """Return a sparse matrix whose rows are filled from the left."""
    return np.stack(places_in_rows(lengths), 1), values, np.array([len(lengths), lengths.max(initial=0)])


def from_rows(rows: Sequence[Sequence[Any]], dtype: Any) -> Sparse:
    return from_lengths(np.fromiter(map(len, rows), np.int64), np.fromiter(itertools.chain.from_iterable(rows), dtype))
