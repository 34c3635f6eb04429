"""Numbers of each distribution from random words, by TensorFlow's algorithms."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.maths.primitives import Scalar, convert
from jitflow.ops.numerics import MANTISSA_BITS
from jitflow.ops.random.philox import BLOCKS_RESERVED_PER_SAMPLE, Philox

LEAST_UNIFORM = 1e-7  # keeps the logarithm in the Box-Muller transform finite
TRUNCATION = 2


def _words_per_number(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1


def fractions(words: Array, dtype: DType) -> Array:
    """Return numbers in [0, 1), from the words along the last axis."""
    if dtype is dtypes.float64:
        words = words[..., ::2].astype(np.uint64) << 32 | words[..., 1::2]
    scale = 1 << MANTISSA_BITS[dtype]
    return (words & (scale - 1)).astype(np.promote_types(f"f{dtype.itemsize}", np.float32)) / scale


def box_muller(first: Scalar, second: Scalar) -> tuple[Scalar, Scalar]:
    """Return two normal numbers from two uniform ones, as arrays or in emitted code."""
    radius = np.sqrt(-2 * np.log(np.maximum(first, LEAST_UNIFORM)))
    angle = convert(2 * np.pi * convert(second, np.float64), second.dtype)
    return np.sin(angle) * radius, np.cos(angle) * radius


def normal_numbers(words: Array, dtype: DType) -> Array:
    """Turn random words into normal numbers. Half precision is drawn in single precision and then rounded."""
    pairs = fractions(words, dtype if dtype is dtypes.float64 else dtypes.float32)
    return np.stack(box_muller(pairs[..., ::2], pairs[..., 1::2]), -1).reshape(pairs.shape)


def uniform(source: Philox, count: int, dtype: DType) -> Array:
    return fractions(source.words(count * _words_per_number(dtype)), dtype)


def normal(source: Philox, count: int, dtype: DType) -> Array:
    return normal_numbers(source.words((count + count % 2) * _words_per_number(dtype)), dtype)[:count]


def truncated_normal(source: Philox, count: int, dtype: DType) -> Array:
    """Draw from a truncated normal distribution.

    Each group of as many numbers as one block gives has a stretch of the stream, and keeps the first that fit.
    """
    width = 4 // _words_per_number(dtype)
    groups = np.empty((-(-count // width), width), np.float64 if dtype is dtypes.float64 else np.float32)
    unfilled, blocks = np.arange(len(groups)), 1
    while unfilled.size:
        offsets = unfilled[:, None] * (width * BLOCKS_RESERVED_PER_SAMPLE // 4) + np.arange(blocks)
        draws = normal_numbers(source.blocks_at(offsets).reshape(len(unfilled), -1), dtype)
        fit = np.abs(draws) < TRUNCATION
        places = fit.cumsum(axis=1)
        filled = places[:, -1] >= width
        groups[unfilled[filled]] = draws[fit & (places <= width) & filled[:, None]].reshape(-1, width)
        unfilled, blocks = unfilled[~filled], 2 * blocks
    return groups.ravel()[:count]


def random_bits(source: Philox, count: int, dtype: DType) -> Array:
    return source.words(count * _words_per_number(dtype)).view(f"<u{dtype.itemsize}")


def uniform_integers(source: Philox, count: int, least: Array, limit: Array) -> Array:
    if least.ndim or limit.ndim:
        raise InvalidArgumentError("minval and maxval must be scalars")
    if not count:
        return np.empty(0, least.dtype)
    if least >= limit:
        raise InvalidArgumentError(f"minval must be less than maxval, but they are {least} and {limit}")
    bits = random_bits(source, count, dtypes.as_dtype(least.dtype))
    return (bits % (int(limit) - int(least))).astype(least.dtype) + least


def categories(source: Philox, logits: Array, count: int) -> Array:
    """Return `count` indices for each row of logits. Those that are not finite are never drawn."""
    scores = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    peaks = scores.max(axis=1, keepdims=True)
    totals = np.exp(scores - np.where(np.isfinite(peaks), peaks, 0)).cumsum(axis=1)
    draws = uniform(source, len(logits) * count, dtypes.float64).reshape(len(logits), count) * totals[:, -1:]
    rows = [np.searchsorted(total, draw, side="right") for total, draw in zip(totals, draws, strict=True)]
    return np.array(rows, np.int64).reshape(draws.shape)


def shuffled(source: Philox, value: Array) -> Array:
    if not value.ndim or len(value) < 2:
        return value
    order = list(range(len(value)))
    for place, word in enumerate(source.words(len(value) - 1).tolist()):
        other = place + word % (len(value) - place)
        order[place], order[other] = order[other], order[place]
    return value[order]
