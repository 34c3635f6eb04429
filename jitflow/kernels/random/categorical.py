"""The kernel that draws classes by their logits."""

from __future__ import annotations

import math

import numpy as np

from jitflow.kernels.arguments import integer_at, real_at
from jitflow.kernels.outputs import abandon, deliver, set_integer
from jitflow.kernels.random.philox import Origin, Source, block_at, fraction, has_valid_origin, open_source
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words
from jitflow.native.values import Value, new_buffer, new_tensor, release
from jitflow.ops.random.philox import BLOCKS_RESERVED_PER_SAMPLE

_NANOSECONDS_A_CLASS, _NANOSECONDS_A_DRAW = 8, 40


class MultinomialParams(Struct):
    origin: Words = inline_words(Origin.BYTES // WORD)
    dtype: int  # of the result, as is the itemsize
    itemsize: int


@inlined
def _uniform(source: Source, number: int) -> float:
    """Return a uniform number from the stream. A block gives two numbers."""
    a, b, c, d = block_at(source, number // 2)
    return fraction(c, d) if number % 2 else fraction(a, b)


@inlined
def _accumulate(logits: int, first: int, classes: int, target: int) -> None:
    totals, peak, total = typed(target, np.float64), -math.inf, 0.0
    for index in range(first, first + classes):
        if math.isfinite(real_at(logits, index)):
            peak = max(peak, real_at(logits, index))
    for index in range(classes):
        if math.isfinite(real_at(logits, first + index)):
            total += math.exp(real_at(logits, first + index) - peak)
        totals[index] = total


@routine
def multinomial(call: int) -> int:
    context, logits, dims = Call(call).context, Value(input_of(call, 0)), stack_words(2)
    params = MultinomialParams(Call(call).params)
    origin, source = Origin(address_of(params.origin)), Source(on_stack(Source))
    if logits.rank != 2 or not logits.size or Value(input_of(call, 1)).rank:
        return DECLINED
    if not has_valid_origin(call, origin):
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
    open_source(call, origin, source, blocks)
    for row in range(rows):
        _accumulate(input_of(call, 0), row * classes, classes, Value(sums).data)
        for number in range(row * count, (row + 1) * count):
            drawn, low, high = _uniform(source, number) * totals[classes - 1], 0, classes
            while low < high:
                middle = low + high >> 1
                low, high = (low, middle) if drawn < totals[middle] else (middle + 1, high)
            set_integer(result, number, low)
    release(context, sums)
    return DONE
