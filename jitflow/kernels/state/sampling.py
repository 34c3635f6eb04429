"""Kernels that need only a few random blocks: to mix a stateless seed, and to draw classes by their logits."""

from __future__ import annotations

import math

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arguments import integer_at, is_vector
from jitflow.kernels.outputs import abandon, deliver, new_vector, set_integer
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import atomic_add, stack_words, typed, words
from jitflow.native.values import Value, new_buffer, new_tensor, release
from jitflow.ops.random.philox import (
    BLOCKS_RESERVED_PER_SAMPLE,
    KEY_STEPS,
    LOW_HALF,
    MULTIPLIERS,
    ROUNDS,
    SEED_MIXING_KEY,
)
from jitflow.ops.random.streams import StreamState

_NANOSECONDS_A_CLASS, _NANOSECONDS_A_DRAW = 8, 40
_MANTISSA_BITS = 52
_UINT64 = dtypes.uint64.code


class MultinomialParams(Struct):
    stream: int  # the node's, or 0 if an input is the seed
    dtype: int  # of the result, as is the itemsize
    itemsize: int


@inlined
def _high_half(word: int) -> int:
    return word >> 32 & LOW_HALF


@inlined
def _block(key: int, low: int, high: int) -> tuple[int, int, int, int]:
    """`philox.scramble`, on signed words."""
    a, b, c, d = low & LOW_HALF, _high_half(low), high & LOW_HALF, _high_half(high)
    for step in range(ROUNDS):
        low_key, high_key = key + step * KEY_STEPS[0], (key >> 32) + step * KEY_STEPS[1]
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b = (_high_half(second) ^ b ^ low_key) & LOW_HALF, second & LOW_HALF
        c, d = (_high_half(first) ^ d ^ high_key) & LOW_HALF, first & LOW_HALF
    return a, b, c, d


@inlined
def _seeded(seed: int) -> tuple[int, int, int]:
    """`Philox.from_stateless_seed`."""
    a, b, c, d = _block(SEED_MIXING_KEY, integer_at(seed, 0), integer_at(seed, 1))
    return b << 32 | a, 0, d << 32 | c


@inlined
def _reserved(stream: int, blocks: int) -> tuple[int, int, int]:
    """`Stream.reserve`."""
    state = StreamState(stream)
    return state.key, atomic_add(state.blocks_used, blocks) - blocks, state.high


@routine
def key_and_counter(call: int) -> int:
    seed, outputs = input_of(call, 0), words(Call(call).outputs)
    if not is_vector(seed, 2):
        return DECLINED
    key, counter = new_vector(call, _UINT64, WORD, 1), new_vector(call, _UINT64, WORD, 2)
    outputs[0], outputs[1] = key, counter
    if not key or not counter:
        return abandon(call, 2)
    words(Value(key).data)[0], words(Value(counter).data)[0], words(Value(counter).data)[1] = _seeded(seed)
    return DONE


@inlined
def _uniform(key: int, first_block: int, high: int, number: int) -> float:
    """A block gives two numbers."""
    a, b, c, d = _block(key, first_block + number // 2, high)
    bits = c << 32 | d if number % 2 else a << 32 | b
    return (bits & (1 << _MANTISSA_BITS) - 1) / (1 << _MANTISSA_BITS)


@inlined
def _accumulate(logits: int, classes: int, target: int) -> None:
    scores, totals, peak, total = typed(logits, np.float32), typed(target, np.float64), -math.inf, 0.0
    for index in range(classes):
        if math.isfinite(scores[index]):
            peak = max(peak, np.float64(scores[index]))
    for index in range(classes):
        if math.isfinite(scores[index]):
            total += math.exp(scores[index] - peak)
        totals[index] = total


@routine
def multinomial(call: int) -> int:
    context, logits, dims = Call(call).context, Value(input_of(call, 0)), stack_words(2)
    params = MultinomialParams(Call(call).params)
    stream = params.stream
    if logits.rank != 2 or not logits.size or Value(input_of(call, 1)).rank:
        return DECLINED
    if not stream and not is_vector(input_of(call, 2), 2):
        return DECLINED
    rows, classes, count = logits.dims[0], logits.dims[1], integer_at(input_of(call, 1), 0)
    words(dims)[0], words(dims)[1] = rows, count
    result = new_tensor(context, params.dtype, params.itemsize, 2, dims)
    status = deliver(call, result, logits.size * _NANOSECONDS_A_CLASS + rows * count * _NANOSECONDS_A_DRAW)
    if status != DONE:
        return status
    sums = new_buffer(context, classes * WORD)
    if not sums:
        return abandon(call, 1)
    totals = typed(Value(sums).data, np.float64)
    blocks = 2 * rows * (count + -count % 4) * BLOCKS_RESERVED_PER_SAMPLE
    key, first_block, high_word = _reserved(stream, blocks) if stream else _seeded(input_of(call, 2))
    for row in range(rows):
        _accumulate(logits.data + row * classes * 4, classes, Value(sums).data)
        for number in range(row * count, (row + 1) * count):
            drawn, low, high = _uniform(key, first_block, high_word, number) * totals[classes - 1], 0, classes
            while low < high:
                middle = low + high >> 1
                low, high = (low, middle) if drawn < totals[middle] else (middle + 1, high)
            set_integer(result, number, low)
    release(context, sums)
    return DONE
