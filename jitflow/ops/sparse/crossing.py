"""Feature crosses: for each row, every way to take one value from each of several columns."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, int64
from jitflow.errors import InvalidArgumentError
from jitflow.native.farmhash import MURMUR_FACTOR
from jitflow.ops.arguments import all_shaped, check_indices, shaped, vector, with_rank
from jitflow.ops.definition import op
from jitflow.ops.sparse.layouts import (
    Sparse,
    SparseShapes,
    check_splits,
    from_lengths,
    sparse_shapes,
    sparse_sizes,
    splits_of,
)
from jitflow.ops.static import Static
from jitflow.ops.strings.elements import each
from jitflow.ops.strings.hashing import WORD_MASK, fingerprint, hash_each, keyed_hasher

_COLUMNS = "indices: N*int64, values: *sparse_types, shapes: N*int64, dense_inputs: *dense_types"
_OUTPUT = "output_indices: int64, output_values: {}, output_shape: int64"
_TYPES = "sparse_types: int64|string, dense_types: int64|string"
_MOST_CROSSES = 1 << 40


def _crossed_shapes(
    indices: list[Static], values: list[Static], shapes: list[Static], dense: list[Static], *_: Static
) -> SparseShapes:
    if len(values) != len(indices) or not values + dense:
        raise InvalidArgumentError("there must be a column to cross, and values for each sparse one")
    for part in zip(indices, values, shapes, strict=True):
        sparse_sizes(*part)
        vector(part[2], "the dense shape", 2)
    for column in dense:
        with_rank(column, 2, "a dense input")
    return sparse_shapes(2)


def _cross(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    prepare: Callable[[Array], Array],
    combine: Callable[[list[Array]], Array],
) -> Sparse:
    """Cross the columns.

    `prepare` converts a column's values, and `combine` makes the crosses from those chosen in each column.
    """
    _crossed_shapes(all_shaped(indices), all_shaped(values), all_shaped(shapes), all_shaped(dense))
    batches = {int(shape[0]) for shape in shapes} | set(map(len, dense))
    if len(batches) > 1 or min(batches) < 0:
        raise InvalidArgumentError(f"the columns must have one batch size, but have {sorted(batches)}")
    (batch,) = batches
    counts, columns = [], []
    for places, items in zip(indices, values, strict=True):
        check_indices(places[:, 0], batch, "the row of indices")
        counts.append(np.bincount(places[:, 0], minlength=batch))
        columns.append(items[places[:, 0].argsort(kind="stable")])
    counts += [np.full(batch, column.shape[1]) for column in dense]
    columns += [column.ravel() for column in dense]
    if np.prod(counts, 0, np.float64).sum() > _MOST_CROSSES:
        raise InvalidArgumentError(f"the columns have more than {_MOST_CROSSES} crosses")
    places, _, dense_shape = from_lengths(np.prod(counts, 0), np.zeros(0))
    rows, remainder = places.T
    chosen = []
    for count, column in zip(counts[::-1], columns[::-1], strict=True):
        remainder, choice = np.divmod(remainder, count[rows])
        chosen.append(prepare(column)[(np.cumsum(count) - count)[rows] + choice])
    return places, combine(chosen[::-1]), dense_shape


def _as_text(column: Array) -> Array:
    return column if column.dtype == object else each(b"%d".__mod__, column)


def _joiner(separator: bytes) -> Callable[[list[Array]], Array]:
    return lambda columns: each(lambda *parts: separator.join(parts), *columns)


def _as_hashes(column: Array) -> Array:
    return hash_each(fingerprint, column) if column.dtype == object else column.astype(np.uint64)


def _concatenate_hashes(first: Array, second: Array) -> Array:
    def scramble(x: Array) -> Array:
        x = x * np.uint64(MURMUR_FACTOR)
        return x ^ x >> 47

    return scramble(scramble(first ^ MURMUR_FACTOR ^ scramble(second) * MURMUR_FACTOR))


def _bucketer(count: int, *seed: int) -> Callable[[list[Array]], Array]:
    if count < 0:
        raise InvalidArgumentError(f"num_buckets must not be negative, but is {count}")
    start = [np.array([word & WORD_MASK], np.uint64) for word in seed]
    return lambda columns: reduce(_concatenate_hashes, start + columns) % (count or np.iinfo(np.int64).max)


@op(
    "SparseCross",
    f"{_COLUMNS} -> {_OUTPUT.format('out_type')}",
    f"{_TYPES}, out_type: int64|string, internal_type: int64|string",
    shape=_crossed_shapes,
)
def sparse_cross(
    *columns: list[Array], out_type: DType, internal_type: DType, hashed_output: bool, num_buckets: int, hash_key: int
) -> Sparse:
    indices, values, shapes, dense = columns
    if not internal_type.is_integer and any(column.dtype != object for column in values + dense):
        raise InvalidArgumentError("with internal_type string, every column must hold strings")
    if out_type.is_integer:
        return _cross(indices, values, shapes, dense, _as_hashes, _bucketer(num_buckets, hash_key))
    return _cross(indices, values, shapes, dense, _as_text, _joiner(b"_X_"))


@op("SparseCrossV2", f"{_COLUMNS}, sep: string -> {_OUTPUT.format('string')}", _TYPES, shape=_crossed_shapes)
def sparse_cross_v2(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array], separator: Array
) -> Sparse:
    with_rank(separator, 0, "sep")
    return _cross(indices, values, shapes, dense, _as_text, _joiner(separator.item()))


@op(
    "SparseCrossHashed",
    f"{_COLUMNS}, num_buckets: int64, strong_hash: bool, salt: int64 -> {_OUTPUT.format('int64')}",
    _TYPES,
    shape=_crossed_shapes,
)
def sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    count: Array,
    strong: Array,
    salt: Array,
) -> Sparse:
    with_rank(count, 0, "num_buckets")
    with_rank(strong, 0, "strong_hash")
    vector(shaped(salt), "salt", 2)
    hasher = keyed_hasher(salt.ravel().tolist()) if strong else fingerprint

    def hashes(column: Array, hashes_integers: bool) -> Array:
        if column.dtype != object and hashes_integers:  # TensorFlow hashes only their low four bytes
            column = each(lambda number: (number & 0xFFFFFFFF).to_bytes(4, "little"), column)
        return hash_each(hasher, column) if column.dtype == object else column

    values, dense = [hashes(x, True) for x in values], [hashes(x, bool(strong)) for x in dense]
    return _cross(indices, values, shapes, dense, _as_hashes, _bucketer(int(count)))


@op(
    "RaggedCross",
    "ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types, sparse_indices: Nsparse*int64,"
    "sparse_values: *sparse_values_types, sparse_shape: Nsparse*int64, dense_inputs: *dense_types"
    " -> output_values: out_values_type, output_row_splits: out_row_splits_type",
    "ragged_values_types: int64|string, ragged_splits_types: index, sparse_values_types: int64|string,"
    "dense_types: int64|string, out_values_type: int64|string, out_row_splits_type: index",
    shape=lambda *_: ((None,), (None,)),
)
def ragged_cross(
    *inputs: list[Array], out_values_type: DType, input_order: str, hashed_output: bool, num_buckets: int, hash_key: int
) -> tuple[Array, Array]:
    """Cross the columns into a ragged result.

    `input_order` has a letter for each column, which says whether it is ragged, sparse or dense.
    """
    ragged_values, ragged_splits, *sparse, dense = inputs
    for values, splits in zip(ragged_values, ragged_splits, strict=True):
        check_splits(splits, with_rank(values, 1, "ragged_values")[0] or 0, "ragged_row_splits")
    for column in dense:
        with_rank(column, 2, "a dense input")
    kinds: dict[str, list[Any]] = {
        "R": list(map(from_lengths, map(np.diff, ragged_splits), ragged_values)),
        "S": list(zip(*sparse, strict=True)),
        "D": [from_lengths(np.full(len(column), column.shape[1]), column.ravel()) for column in dense],
    }
    if not input_order or sorted(input_order) != sorted(kind for kind, columns in kinds.items() for _ in columns):
        raise InvalidArgumentError(f"input_order {input_order!r} does not match the inputs")
    columns = map(list, zip(*(kinds[kind].pop(0) for kind in input_order), strict=True))
    places, crosses, (rows, _) = sparse_cross(
        *columns,
        [],
        out_type=out_values_type,
        internal_type=int64,
        hashed_output=hashed_output,
        num_buckets=num_buckets,
        hash_key=hash_key,
    )
    return crosses, splits_of(np.bincount(places[:, 0], minlength=rows))
