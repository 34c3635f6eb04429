"""The Philox generator, a block at a time, and the three ways in which an op is told where in a stream to draw."""

from __future__ import annotations

from jitflow import dtypes
from jitflow.kernels.arguments import index_in, integer_at, is_vector
from jitflow.kernels.outputs import abandon, new_vector
from jitflow.native.calls import DECLINED, DONE, Call, input_of
from jitflow.native.language import WORD, Struct, inlined, routine
from jitflow.native.primitives import atomic_add, on_stack, words
from jitflow.native.values import Value
from jitflow.ops.random.philox import AUTO_SELECT, KEY_STEPS, LOW_HALF, MULTIPLIERS, PHILOX, ROUNDS, SEED_MIXING_KEY
from jitflow.ops.random.streams import StreamState

_UINT64 = dtypes.uint64.code
_SIGN = -(1 << 63)


class Origin(Struct):
    """A node draws from its own stream, or from where a seed says, or else a key and a counter in inputs 1 to 3."""

    stream: int  # or 0
    seed: int  # the number of the input, or 0


class Source(Struct):
    """A `Philox`, as signed words."""

    key: int
    low: int
    high: int


@inlined
def _high_half(word: int) -> int:
    return word >> 32 & LOW_HALF


@routine
def block_at(source: Source, offset: int) -> tuple[int, int, int, int]:
    """Return the four 32-bit words of the block this far ahead, as `philox.scramble` does."""
    key, low = source.key, source.low + offset
    high = source.high + (low ^ _SIGN < source.low ^ _SIGN)
    a, b, c, d = low & LOW_HALF, _high_half(low), high & LOW_HALF, _high_half(high)
    for step in range(ROUNDS):
        low_key, high_key = key + step * KEY_STEPS[0], (key >> 32) + step * KEY_STEPS[1]
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a, b = (_high_half(second) ^ b ^ low_key) & LOW_HALF, second & LOW_HALF
        c, d = (_high_half(first) ^ d ^ high_key) & LOW_HALF, first & LOW_HALF
    return a, b, c, d


@inlined
def _seed(source: Source, seed: int) -> None:
    source.key, source.low, source.high = SEED_MIXING_KEY, integer_at(seed, 0), integer_at(seed, 1)
    a, b, c, d = block_at(source, 0)
    source.key, source.low, source.high = b << 32 | a, 0, d << 32 | c


@inlined
def has_valid_origin(call: int, origin: Origin) -> bool:
    if origin.stream or origin.seed:
        return origin.stream != 0 or is_vector(input_of(call, origin.seed), 2)
    is_philox = index_in(input_of(call, 3)) in (PHILOX, AUTO_SELECT)
    return is_philox and is_vector(input_of(call, 1), 1) and is_vector(input_of(call, 2), 2)


@routine
def open_source(call: int, origin: Origin, source: Source, blocks: int) -> None:
    """Fill in `source`. A stream moves on by `blocks`, so call this only when the kernel is sure to finish."""
    if origin.stream:
        state = StreamState(origin.stream)
        source.key, source.low, source.high = state.key, atomic_add(state.blocks_used, blocks) - blocks, state.high
    elif origin.seed:
        _seed(source, input_of(call, origin.seed))
    else:
        counter = words(Value(input_of(call, 2)).data)
        source.key, source.low, source.high = words(Value(input_of(call, 1)).data)[0], counter[0], counter[1]


@routine
def key_and_counter(call: int) -> int:
    seed, outputs, source = input_of(call, 0), words(Call(call).outputs), Source(on_stack(Source))
    if not is_vector(seed, 2):
        return DECLINED
    key, counter = new_vector(call, _UINT64, WORD, 1), new_vector(call, _UINT64, WORD, 2)
    outputs[0], outputs[1] = key, counter
    if not key or not counter:
        return abandon(call, 2)
    _seed(source, seed)
    words(Value(key).data)[0] = source.key
    words(Value(counter).data)[0], words(Value(counter).data)[1] = source.low, source.high
    return DONE


@inlined
def fraction(upper: int, lower: int) -> float:
    """Return a float64 in [0, 1) from two words of a block."""
    return ((upper << 32 | lower) & (1 << 52) - 1) / (1 << 52)
