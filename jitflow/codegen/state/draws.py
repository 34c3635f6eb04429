"""The loop that fills a float32 tensor with random numbers, from one Philox block in each lane."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from jitflow.codegen.maths import Lanes, Vectors
from jitflow.codegen.maths.loops import Elements, counted, index_of, register_lanes
from jitflow.codegen.memory import I64, begin_entry
from jitflow.ops.maths.primitives import Scalar, convert
from jitflow.ops.random.distributions import box_muller
from jitflow.ops.random.philox import halves, scramble

_I32 = ir.IntType(32)
_MANTISSA = 1 << 23


def draw_loop(is_normal: bool) -> ir.Module:
    """Build `entry(source, target, first, end)`, which writes the numbers from `first`, a multiple of 4, up to `end`.

    `source` is the address of the three words of a `Philox`.
    """
    builder = begin_entry(4)
    source, target, first, end = builder.function.args
    blocks = Vectors(builder, register_lanes(np.float32))
    key, low, high = (Elements.at(builder, source, np.uint64).item(word) for word in range(3))
    key, low, high = (blocks.splat(word.value, np.uint64) for word in (key, low, high))
    with counted(builder, index_of(builder, first), index_of(builder, end), 4 * blocks.count) as index:
        counter = low + blocks.splat((index >> 2).value, np.uint64) + _lane_numbers(blocks, np.uint64)
        words = scramble(_split(counter) + _split(high + convert(counter < low, np.uint64)), _split(key), _multiply)
        a, b, c, d = (convert(convert(word, np.int32) & (_MANTISSA - 1), np.float32) / _MANTISSA for word in words)
        if is_normal:
            (a, b), (c, d) = box_muller(a, b), box_muller(c, d)
        numbers = _interleaved(_interleaved(a, c), _interleaved(b, d))
        _store_first(numbers, index_of(builder, end) - index, Elements.at(builder, target, np.float32).after(index))
    builder.ret(I64(0))
    return builder.module


def _split(word: Scalar) -> list[Scalar]:
    return [convert(half, np.uint32) for half in halves(word)]


def _multiply(word: Scalar, multiplier: int) -> list[Scalar]:
    """Return both halves of a product. The lanes are 32-bit, so that LLVM emits no 64-bit multiplication."""
    return _split(convert(word, np.uint64) * multiplier)


def _store_first(numbers: Lanes, count: Scalar, place: Elements) -> None:
    vectors = numbers.vectors
    with vectors.builder.if_else((count >= vectors.count).value) as (all_lanes, some_lanes):
        with all_lanes:
            place.store(numbers)
        with some_lanes:
            wanted = _lane_numbers(vectors, np.int32) < vectors.splat(convert(count, np.int32).value, np.int32)
            Vectors(vectors.builder, vectors.count, wanted.value).store(numbers, place.pointer)


def _lane_numbers(vectors: Vectors, dtype: type) -> Scalar:
    return Lanes(vectors, vectors.type(dtype)(list(range(vectors.count))), dtype)


def _interleaved(x: Lanes, y: Lanes) -> Lanes:
    builder, count = x.vectors.builder, x.vectors.count
    order = ir.VectorType(_I32, 2 * count)([lane // 2 + lane % 2 * count for lane in range(2 * count)])
    return Lanes(Vectors(builder, 2 * count), builder.shuffle_vector(x.value, y.value, order), x.dtype)
