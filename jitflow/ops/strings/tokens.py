"""Splitting strings into tokens, and joining tokens into strings and n-grams."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from functools import reduce

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    all_shaped,
    check_indices,
    distinct_axes,
    exact,
    scalar,
    shaped,
    valid_shape,
    valued,
    with_least_rank,
    with_rank,
)
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.sparse.layouts import SparseShapes, check_splits, from_rows, sparse_shapes, splits_of
from jitflow.ops.static import Static, unify
from jitflow.ops.strings.elements import each, encoded, vector_of

MOST_NGRAM_WIDTH = 1 << 12  # padding makes a row's bytes grow with the square of the width
_TOKENS = "indices: int64, values: string, shape: int64"
_BYTES = [bytes([byte]) for byte in range(256)]


def _split_shapes(strings: Static, separator: Static) -> SparseShapes:
    with_rank(strings, 1, "input")
    with_rank(separator, 0, "the separator")
    return sparse_shapes(2)


def _split_each(strings: Array, split: Callable[[bytes], list[bytes]]) -> tuple[Array, Array, Array]:
    return from_rows([split(text) for text in strings.tolist()], object)


@op("StringSplit", f"input: string, delimiter: string -> {_TOKENS}", check=_split_shapes)
def string_split(strings: Array, delimiter: Array, *, skip_empty: bool = True) -> tuple[Array, Array, Array]:
    """Split at any of the delimiter's bytes, or, if it has none, into bytes."""
    delimiters = delimiter.item()
    if not delimiters:
        return _split_each(strings, lambda text: [_BYTES[byte] for byte in text])
    to_first = bytes.maketrans(delimiters, delimiters[:1] * len(delimiters))

    def split(text: bytes) -> list[bytes]:
        tokens = text.translate(to_first).split(delimiters[:1]) if text else []
        return list(filter(None, tokens)) if skip_empty else tokens

    return _split_each(strings, split)


@op("StringSplitV2", f"input: string, sep: string -> {_TOKENS}", check=_split_shapes)
def string_split_v2(strings: Array, separator: Array, *, maxsplit: int = -1) -> tuple[Array, Array, Array]:
    between = separator.item() or None  # None splits at runs of white space

    def split(text: bytes) -> list[bytes]:
        tokens = text.split(between, maxsplit) if maxsplit else [text]
        return [*tokens, b""] if between is None and len(tokens) == maxsplit else tokens  # an empty rest counts too

    return _split_each(strings, split)


def _joined_shape(inputs: list[Static]) -> Shape:
    """Return the shape of a join. Scalars are repeated, and all the others have one shape."""
    shapes = [x.shape for x in inputs if x.shape != ()]
    return reduce(unify, shapes) if shapes else ()


@op("StringJoin", "inputs: N*string -> output: string", shape=_joined_shape)
def string_join(inputs: list[Array], *, separator: str = "") -> Array:
    shape, join = exact(_joined_shape(all_shaped(inputs))), encoded(separator).join
    return each(lambda *parts: join(parts), *(np.broadcast_to(x, shape) for x in inputs or [np.array(b"", object)]))


def _reduced_axes(axes: Array, rank: int) -> list[int]:
    return distinct_axes(axes.ravel().tolist(), rank, "reduction_indices")


def _reduced_shape(strings: Static, axes: Static, *, keep_dims: bool) -> Shape:
    if strings.shape is None or axes.value is None:
        return None
    reduced = _reduced_axes(axes.value, len(strings.shape))
    return tuple(
        1 if axis in reduced else size for axis, size in enumerate(strings.shape) if keep_dims or axis not in reduced
    )


@op("ReduceJoin", "inputs: string, reduction_indices: int32 -> output: string", shape=_reduced_shape)
def reduce_join(strings: Array, axes: Array, *, keep_dims: bool = False, separator: str = "") -> Array:
    """Join strings along axes. The first axis named is joined first, so it is the one that varies fastest."""
    shape = exact(_reduced_shape(shaped(strings), valued(axes), keep_dims=keep_dims))
    reduced = _reduced_axes(axes, strings.ndim)
    moved = strings.transpose([axis for axis in range(strings.ndim) if axis not in reduced] + reduced[::-1])
    rows = moved.reshape(math.prod(shape), math.prod(strings.shape[axis] for axis in reduced))
    return vector_of(map(encoded(separator).join, rows.tolist())).reshape(shape)


def _segments_shape(strings: Static, ids: Static, count: Static) -> Shape:
    segments = scalar(count, "num_segments")
    with_least_rank(ids, 1, "segment_ids")
    if strings.shape is None or ids.shape is None:
        return None
    unify(strings.shape[: len(ids.shape)], ids.shape)
    return valid_shape((segments, *strings.shape[len(ids.shape) :]))


@op(
    "UnsortedSegmentJoin",
    "inputs: string, segment_ids: Tindices, num_segments: Tnumsegments -> output: string",
    "Tindices: index, Tnumsegments: index = int32",
    shape=_segments_shape,
)
def unsorted_segment_join(strings: Array, ids: Array, count: Array, *, separator: str = "") -> Array:
    shape = exact(_segments_shape(shaped(strings), shaped(ids), valued(count)))
    check_indices(ids, shape[0], "segment_ids")
    width = math.prod(shape[1:])
    members: dict[int, list[bytes]] = defaultdict(list)
    places = ids.reshape(-1, 1).astype(np.int64) * width + np.arange(width)
    for place, text in zip(places.ravel().tolist(), strings.ravel().tolist(), strict=True):
        if text or place in members:  # TensorFlow puts no separator after what is still empty
            members[place].append(text)
    joined = np.full(shape, b"", object)
    joined.reshape(-1)[list(members)] = vector_of(map(encoded(separator).join, members.values()))
    return joined


def _ngram_shapes(tokens: Static, splits: Static) -> tuple[Shape, Shape]:
    with_rank(tokens, 1, "data")
    return (None,), with_rank(splits, 1, "data_splits")


def _padding(width: int, pad_width: int) -> int:
    return width - 1 if pad_width < 0 else min(pad_width, width - 1)


def check_ngram_attrs(widths: tuple[int, ...], pad_width: int, preserve_short_sequences: bool) -> None:
    paddings = [_padding(width, pad_width) for width in widths] + [pad_width] * preserve_short_sequences
    if min(widths, default=1) < 1 or max(paddings, default=0) > MOST_NGRAM_WIDTH:
        raise InvalidArgumentError(
            f"ngram_widths {list(widths)} must be positive, and pad by at most {MOST_NGRAM_WIDTH}"
        )
    if preserve_short_sequences and pad_width < 0 and not widths:
        raise InvalidArgumentError("preserve_short_sequences needs a pad_width or some ngram_widths")


@op(
    "StringNGrams",
    "data: string, data_splits: Tsplits -> ngrams: string, ngrams_splits: Tsplits",
    "Tsplits: index = int64",
    check=_ngram_shapes,
)
def string_ngrams(
    tokens: Array,
    splits: Array,
    *,
    separator: str,
    ngram_widths: tuple[int, ...],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    check_ngram_attrs(ngram_widths, pad_width, preserve_short_sequences)
    if not splits.size:
        return tokens[:0], splits
    check_splits(splits, len(tokens), "data_splits")
    if not tokens.size:
        return tokens, splits
    join = encoded(separator).join

    def padded(row: list[bytes], width: int) -> list[bytes]:
        return [encoded(left_pad)] * width + row + [encoded(right_pad)] * width

    def ngrams(row: list[bytes]) -> list[bytes]:
        found: list[bytes] = []
        for width in ngram_widths:
            items = padded(row, _padding(width, pad_width))
            if width <= len(items):
                found += map(join, zip(*(items[shift:] for shift in range(width)), strict=False))
        return [join(padded(row, pad_width))] if preserve_short_sequences and row and not found else found

    rows = [ngrams(tokens[start:end].tolist()) for start, end in itertools.pairwise(splits.tolist())]
    return vector_of(itertools.chain.from_iterable(rows)), splits_of(map(len, rows))
