"""Reading and making string tensors.

A span stands for a string that lies elsewhere: its address and its length, or zeros for the empty string. A kernel that
only chooses among existing strings makes a tensor of spans, and `from_spans` then copies the bytes once. Such a tensor
has the string dtype and an item size, and never leaves the kernel that made it.
"""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.kernels.moves import move
from jitflow.kernels.outputs import new_small_rank
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.memory import LARGEST_BLOCK
from jitflow.native.primitives import address_of, typed, words
from jitflow.native.values import Value, count_elements, new_descriptor, new_like, release_any

STRING = dtypes.string.code
SPAN_BYTES = 2 * WORD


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
def set_span(spans: int, index: int, text: int, length: int) -> None:
    """Set one span, where `spans` is the address of the first."""
    words(spans)[2 * index], words(spans)[2 * index + 1] = text, length


@inlined
def copy_span(spans: int, index: int, strings: int, place: int) -> None:
    set_span(spans, index, text_at(strings, place), length_at(strings, place))


@inlined
def new_spans(context: int, count: int) -> int:
    return new_small_rank(context, STRING, SPAN_BYTES, 1, count, 0, 0)


@routine
def new_strings(context: int, rank: int, dims: int, length: int) -> int:
    """Return a string tensor with room for `length` bytes of text, or 0.

    The caller ends each string with `end_string`.
    """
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
    """Return a tensor of the same shape, valid while `strings` is held; or 0."""
    spans = new_like(context, strings, STRING, SPAN_BYTES)
    if spans:
        data, target = Value(strings).data, Value(spans).data
        offsets = words(data)
        for index in range(Value(strings).size):
            set_span(target, index, data + offsets[index], offsets[index + 1] - offsets[index])
    return spans


@inlined
def spanned_bytes(spans: int) -> int:
    """Return the total length of the spans, or more than any memory holds if the sum could overflow."""
    items, length, bits = words(Value(spans).data), 0, 0
    for index in range(Value(spans).size):
        length += items[2 * index + 1]
        bits |= items[2 * index + 1]
    return length if float(bits) * Value(spans).size < 2.0**62 else LARGEST_BLOCK


@routine
def from_spans(context: int, spans: int) -> int:
    """Return the strings that a tensor of spans stands for, or 0.

    It takes over the reference `spans`, which may be 0.
    """
    strings = new_strings_like(context, spans, spanned_bytes(spans)) if spans else 0
    if strings:
        items, data = words(Value(spans).data), Value(strings).data
        end = words(data)[0]
        for index in range(Value(spans).size):
            length = items[2 * index + 1]
            if length:
                move(data + end, items[2 * index], length)
                end += length
            words(data)[index + 1] = end
    release_any(context, spans)
    return strings
