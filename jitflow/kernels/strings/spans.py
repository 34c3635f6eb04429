"""Reading and making string tensors.

A span is one word that stands for a string that lies elsewhere: its address, and above that its length. A kernel that
only chooses among existing strings makes an int64 tensor of spans, and `from_spans` then copies the bytes once.
"""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.kernels.arrays.basics import move
from jitflow.kernels.outputs import INT64
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import address_of, typed, words
from jitflow.native.values import Value, count_elements, new_descriptor, new_like, release_any

STRING = dtypes.string.code
_ADDRESS_BITS = 48
_ADDRESS_MASK = (1 << _ADDRESS_BITS) - 1
_LONGEST = (1 << 15) - 1


@inlined
def text_at(strings: int, index: int) -> int:
    data = Value(strings).data
    return data + words(data)[index]


@inlined
def length_at(strings: int, index: int) -> int:
    offsets = words(Value(strings).data)
    return offsets[index + 1] - offsets[index]


@inlined
def text_bytes(strings: int) -> int:
    return text_at(strings, Value(strings).size) - text_at(strings, 0)


@inlined
def byte_at(address: int) -> int:
    return np.int64(typed(address, np.uint8)[0])  # type: ignore[return-value]


@routine
def same_bytes(a: int, b: int, length: int) -> bool:
    for place in range(length):  # noqa: SIM110
        if byte_at(a + place) != byte_at(b + place):
            return False
    return True


@inlined
def span_of(text: int, length: int) -> int:
    """Negative if the string is too long for a span. `from_spans` then fails, and the kernel declines."""
    return text | length << _ADDRESS_BITS if length <= _LONGEST and text <= _ADDRESS_MASK else -1


@inlined
def span_at(strings: int, index: int) -> int:
    return span_of(text_at(strings, index), length_at(strings, index))


@routine
def new_strings(context: int, rank: int, dims: int, length: int) -> int:
    """A string tensor with room for `length` bytes of text, or 0. The caller ends each string with `end_string`."""
    size = count_elements(rank, dims)
    if size < 0 or not 0 <= length <= LARGEST_BLOCK - (size + 1) * WORD:
        return 0
    strings = new_descriptor(context, STRING, 0, rank, (size + 1) * WORD + length)
    if strings:
        value = Value(strings)
        value.size = size
        for axis in range(rank):
            value.dims[axis] = words(dims)[axis]
        words(value.data)[0] = (size + 1) * WORD
    return strings


@inlined
def new_strings_like(context: int, model: int, length: int) -> int:
    return new_strings(context, Value(model).rank, address_of(Value(model).dims), length)


@routine
def append_text(end: int, text: int, length: int) -> int:
    move(end, text, length)
    return end + length


@inlined
def end_string(strings: int, index: int, end: int) -> None:
    data = Value(strings).data
    words(data)[index + 1] = end - data


@routine
def to_spans(context: int, strings: int) -> int:
    """An int64 tensor of the same shape, valid while `strings` is held; or 0."""
    spans = new_like(context, strings, INT64, WORD)
    if spans:
        data, target = Value(strings).data, words(Value(spans).data)
        offsets = words(data)
        for index in range(Value(strings).size):
            target[index] = span_of(data + offsets[index], offsets[index + 1] - offsets[index])
    return spans


@routine
def from_spans(context: int, spans: int) -> int:
    """The strings that a tensor of spans stands for, or 0. Takes over the reference to `spans`, which may be 0."""
    if not spans:
        return 0
    items, size = words(Value(spans).data), Value(spans).size
    length = signs = 0
    for index in range(size):
        length += items[index] >> _ADDRESS_BITS
        signs |= items[index]
    strings = new_strings_like(context, spans, length) if signs >= 0 else 0
    if strings:
        data = Value(strings).data
        end = words(data)[0]
        for index in range(size):
            count = items[index] >> _ADDRESS_BITS
            if count:
                move(data + end, items[index] & _ADDRESS_MASK, count)
                end += count
            words(data)[index + 1] = end
    release_any(context, spans)
    return strings
