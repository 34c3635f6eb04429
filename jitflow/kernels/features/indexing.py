"""A hash index over a vector of integers or strings: open addressing, with each slot holding a place plus one."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.kernels.arguments import INT32_LIMIT, integer_at
from jitflow.kernels.outputs import new_zeroed_buffer
from jitflow.kernels.strings.spans import byte_at, length_at, same_bytes, text_at
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import bit_length, copy_bytes, stack_words, typed, words
from jitflow.native.values import Value

NANOSECONDS_A_KEY = 40

_SLOT_BYTES = 4
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _mix(state: Any, word: int) -> Any:
    state = (state ^ np.uint64(word)) * _GOLDEN_RATIO
    return state ^ state >> 32


@inlined
def _hash_text(text: int, length: int) -> Any:
    state, room, tail = _mix(_GOLDEN_RATIO, length), stack_words(1), 0
    for offset in range(0, length - WORD + 1, WORD):
        copy_bytes(room, text + offset, WORD)
        state = _mix(state, words(room)[0])
    for offset in range(length & -WORD, length):
        tail = tail << 8 | byte_at(text + offset)
    return _mix(state, tail)


@routine
def _find_slot(index: int, keys: int, key: int, length: int) -> int:
    """Return the slot that holds a key, or the free one where it belongs."""
    slots, last = typed(Value(index).data, np.int32), Value(index).size // _SLOT_BYTES - 1
    is_text = Value(keys).itemsize == 0
    slot = np.int64(_mix(_hash_text(key, length) if is_text else _mix(_GOLDEN_RATIO, key), 0)) & last
    while slots[slot]:
        place = slots[slot] - 1
        if is_text:
            if length_at(keys, place) == length and same_bytes(text_at(keys, place), key, length):
                break
        elif integer_at(keys, place) == key:
            break
        slot = slot + 1 & last
    return slot  # type: ignore[return-value]


@inlined
def place_of_text(index: int, keys: int, text: int, length: int) -> int:
    """Return the position of a text among the keys, or -1."""
    return typed(Value(index).data, np.int32)[_find_slot(index, keys, text, length)] - 1


@inlined
def _slot_of_element(index: int, keys: int, tensor: int, place: int) -> int:
    if Value(tensor).itemsize:
        return _find_slot(index, keys, integer_at(tensor, place), 0)
    return _find_slot(index, keys, text_at(tensor, place), length_at(tensor, place))


@inlined
def place_of_element(index: int, keys: int, tensor: int, place: int) -> int:
    """Return the position among the keys of an element of a tensor of their dtype, or -1."""
    return typed(Value(index).data, np.int32)[_slot_of_element(index, keys, tensor, place)] - 1


@inlined
def add_to_index(index: int, keys: int, place: int) -> None:
    typed(Value(index).data, np.int32)[_slot_of_element(index, keys, keys, place)] = place + 1


@routine
def new_index(context: int, keys: int) -> int:
    """Return a hash index of the keys, or 0 if memory has run out. Of equal keys, the last is found."""
    count = Value(keys).size
    index = new_zeroed_buffer(context, 2 * _SLOT_BYTES << bit_length(count)) if count < INT32_LIMIT - 1 else 0
    if index:
        for place in range(count):
            add_to_index(index, keys, place)
    return index
