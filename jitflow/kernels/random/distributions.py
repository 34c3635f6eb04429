"""The kernel that draws numbers one at a time, as `ops/random` does, so that every tier draws the same."""

from __future__ import annotations

import math

import numpy as np

from jitflow.kernels.arguments import MOST_RANK, copy_dims, integer_at, read_sizes, real_at
from jitflow.kernels.outputs import deliver, set_integer
from jitflow.kernels.random.philox import Origin, Source, block_at, fraction, has_valid_origin, open_source
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, on_stack, stack_words, typed, words
from jitflow.native.values import Value, new_tensor
from jitflow.ops.random.distributions import LEAST_UNIFORM, TRUNCATION
from jitflow.ops.random.philox import BLOCKS_RESERVED_PER_SAMPLE

UNIFORM, NORMAL, TRUNCATED_NORMAL, INTEGERS, BITS, GAMMA = range(6)

_NANOSECONDS_A_NUMBER = 40
_SINGLE = 1 << 23


class SampleParams(Struct):
    origin: Words = inline_words(Origin.BYTES // WORD)
    distribution: int
    dtype: int  # of the result, as is the itemsize, which is 4 or 8
    itemsize: int


class _Draws(Struct):
    """`rejection._Draws`, for one number. A spare value is NaN once it is used."""

    next_block: int
    uniform: float
    normal: float


@inlined
def _set_real(x: Value, index: int, number: float) -> None:
    if x.itemsize == 8:
        typed(x.data, np.float64)[index] = number
    else:
        typed(x.data, np.float32)[index] = number


@routine
def _box_muller(first: float, second: float) -> tuple[float, float]:
    radius, angle = math.sqrt(-2 * math.log(max(first, LEAST_UNIFORM))), 2 * math.pi * second
    return math.sin(angle) * radius, math.cos(angle) * radius


@routine
def _reals(source: Source, offset: int, is_double: bool, is_normal: bool) -> tuple[float, float, float, float]:
    """Return the numbers of one block, of which only the first two count for float64."""
    a, b, c, d = block_at(source, offset)
    w, x, y, z = (a % _SINGLE) / _SINGLE, (b % _SINGLE) / _SINGLE, (c % _SINGLE) / _SINGLE, (d % _SINGLE) / _SINGLE
    if is_double:
        w, x = fraction(a, b), fraction(c, d)
    if is_normal:
        w, x = _box_muller(w, x)
    if is_normal and not is_double:
        y, z = _box_muller(y, z)
    return w, x, y, z


@inlined
def _fill_reals(source: Source, result: Value, distribution: int) -> None:
    width, is_truncated = 16 // result.itemsize, distribution == TRUNCATED_NORMAL
    for first in range(0, result.size, width):
        offset = first * BLOCKS_RESERVED_PER_SAMPLE // 4 if is_truncated else first // width
        place, end = first, min(first + width, result.size)
        while place < end:
            numbers = _reals(source, offset, width == 2, distribution != UNIFORM)
            offset += 1
            for index in range(width):
                if place < end and (not is_truncated or abs(numbers[index]) < TRUNCATION):
                    _set_real(result, place, numbers[index])
                    place += 1


@inlined
def _fill_integers(source: Source, handle: int, least: int, count: int) -> None:
    """Fill a tensor with uniform integers.

    `count` is the number of values to choose from, as an unsigned word, or 0 for all.
    """
    size, width = Value(handle).size, 16 // Value(handle).itemsize
    for first in range(0, size, width):
        a, b, c, d = block_at(source, first // width)
        numbers = (b << 32 | a, d << 32 | c, 0, 0) if width == 2 else (a, b, c, d)
        for index in range(min(width, size - first)):
            bits = np.int64(np.uint64(numbers[index]) % np.uint64(count)) if count else numbers[index]
            set_integer(handle, first + index, least + bits)  # type: ignore[arg-type]


@routine
def _next(source: Source, draws: _Draws, is_normal: bool) -> float:
    number, spare = draws.normal if is_normal else draws.uniform, math.nan
    if math.isnan(number):
        spare, number, _, _ = _reals(source, draws.next_block, True, is_normal)
        draws.next_block += 1
    if is_normal:
        draws.normal = spare
    else:
        draws.uniform = spare
    return number


@inlined
def _gamma(source: Source, draws: _Draws, alpha: float) -> float:
    if alpha == 1:
        return -math.log1p(-_next(source, draws, False))
    d = alpha + (2 / 3 if alpha < 1 else -1 / 3)
    while True:
        x = _next(source, draws, True)
        v = (1 + x * (1 / 3 / math.sqrt(d))) ** 3
        if v > 0:
            u = _next(source, draws, False)
            if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
                return d * v * _next(source, draws, False) ** (1 / alpha) if alpha < 1 else d * v


@inlined
def _fill_gammas(source: Source, result: Value, alphas: int) -> None:
    draws, count = _Draws(on_stack(_Draws)), Value(alphas).size
    for index in range(result.size):
        place = index % count * (result.size // count) + index // count
        draws.next_block, draws.uniform, draws.normal = place * BLOCKS_RESERVED_PER_SAMPLE, math.nan, math.nan
        _set_real(result, index, _gamma(source, draws, real_at(alphas, index % count)))


@inlined
def _rank_of_gammas(is_stateful: bool, alphas: int, dims: int, rank: int) -> int:
    """Return the result's rank, with its sizes in `dims`, or -1 if the inputs are not plainly valid."""
    x = Value(alphas)
    for index in range(x.size):
        if not 0 < real_at(alphas, index) < math.inf:
            return -1
    if is_stateful:
        return copy_dims(dims, rank, alphas, 0, x.rank) if rank + x.rank <= MOST_RANK else -1
    for axis in range(x.rank):
        if rank < x.rank or words(dims)[rank - x.rank + axis] != x.dims[axis]:
            return -1
    return rank


@routine
def sample(call: int) -> int:
    params, dims, source = SampleParams(Call(call).params), stack_words(MOST_RANK), Source(on_stack(Source))
    origin, distribution = Origin(address_of(params.origin)), params.distribution
    rank, last = read_sizes(input_of(call, 0), dims), input_of(call, Call(call).input_count - 1)
    least, limit = 0, 0
    if distribution == GAMMA and rank >= 0:
        rank = _rank_of_gammas(origin.stream != 0, last, dims, rank)
    elif distribution == INTEGERS:
        lower = input_of(call, Call(call).input_count - 2)
        if Value(lower).rank or Value(last).rank:
            return DECLINED
        least, limit = integer_at(lower, 0), integer_at(last, 0)
    if rank < 0 or not has_valid_origin(call, origin) or (distribution == INTEGERS and least >= limit):
        return DECLINED
    result = new_tensor(Call(call).context, params.dtype, params.itemsize, rank, dims)
    status = deliver(call, result, Value(result).size * _NANOSECONDS_A_NUMBER if result else 0)
    if status != DONE:
        return status
    open_source(call, origin, source, Value(result).size * BLOCKS_RESERVED_PER_SAMPLE)
    if distribution == GAMMA:
        _fill_gammas(source, Value(result), last)
    elif distribution in (INTEGERS, BITS):
        _fill_integers(source, result, least, limit - least)
    else:
        _fill_reals(source, Value(result), distribution)
    return DONE
