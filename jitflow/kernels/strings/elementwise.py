"""Kernels that give one result for each string."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow.kernels.arguments import integer_at
from jitflow.kernels.outputs import BOOL, INT64, deliver
from jitflow.kernels.strings.spans import (
    append_text,
    byte_at,
    end_string,
    length_at,
    new_strings_like,
    same_bytes,
    text_at,
    text_bytes,
)
from jitflow.native.calls import DECLINED, DONE, SUSPENDED, Call, claim_work, finish, input_of
from jitflow.native.farmhash import fingerprinter
from jitflow.native.language import WORD, Struct, Words, inline_words, inlined, routine
from jitflow.native.primitives import address_of, copy_bytes, stack_words, typed, words
from jitflow.native.values import Value, copy_of, new_like, same_shape

_LETTERS, _CASE_BIT = 26, 0x20
_ZERO, _MINUS = ord("0"), ord("-")
_MOST_DIGITS = 20


class HashParams(Struct):
    buckets: int


class CompareParams(Struct):
    differ: int  # the result for strings that differ


class CaseParams(Struct):
    first: int  # of the letters to change
    is_utf8: int  # bytes outside ASCII are characters


class ReplaceParams(Struct):
    marks: Words = inline_words(256 // WORD)  # a byte for each byte, set if that is replaced
    width: int  # of the rewrite: 0 or 1
    rewrite: int


@inlined
def _read(text: int, offset: int, width: int) -> Any:
    word = stack_words(1)
    words(word)[0] = 0
    copy_bytes(word, text + offset, width)
    return np.uint64(words(word)[0])


fingerprint: Callable[[int, int], Any] = fingerprinter(np.uint64, _read)


@routine
def hash_buckets(call: int) -> int:
    strings = input_of(call, 0)
    buckets = new_like(Call(call).context, strings, INT64, WORD)
    status = deliver(call, buckets, 10 * Value(strings).size + text_bytes(strings) // 4)
    if status == DONE:
        count, target = np.uint64(HashParams(Call(call).params).buckets), typed(Value(buckets).data, np.uint64)
        for index in range(Value(strings).size):
            target[index] = fingerprint(text_at(strings, index), length_at(strings, index)) % count
    return status


@routine
def compare(call: int) -> int:
    """Compare two tensors of one shape, or a tensor and a scalar."""
    a, b = input_of(call, 0), input_of(call, 1)
    if Value(a).rank == 0:
        a, b = b, a
    step = 1 if Value(b).rank else 0
    if step and not same_shape(a, b):
        return DECLINED
    result = new_like(Call(call).context, a, BOOL, 1)
    status = deliver(call, result, Value(a).size + text_bytes(a))
    if status != DONE:
        return status
    target, offsets, differ = (
        typed(Value(result).data, np.uint8),
        words(Value(a).data),
        CompareParams(Call(call).params).differ,
    )
    if not step and length_at(b, 0) == 0:  # the usual test for padding, in a loop that is vectorised
        for index in range(Value(a).size):
            target[index] = (offsets[index + 1] == offsets[index]) ^ differ
        return DONE
    for index in range(Value(a).size):
        length, other = length_at(a, index), index * step
        target[index] = (
            length == length_at(b, other) and same_bytes(text_at(a, index), text_at(b, other), length)
        ) ^ differ
    return DONE


@routine
def change_case(call: int) -> int:
    context, strings = Call(call).context, input_of(call, 0)
    length, text, first = text_bytes(strings), text_at(strings, 0), CaseParams(Call(call).params).first
    if not claim_work(context, length // 4):
        return SUSPENDED
    bits = 0
    for place in range(length if CaseParams(Call(call).params).is_utf8 else 0):
        bits |= byte_at(text + place) | ((byte_at(text + place) - 1) & 0x100)  # a NUL ends the text
    result = copy_of(context, strings) if bits < 0x80 else 0
    if result:
        letters = typed(text_at(result, 0), np.uint8)
        for place in range(length):
            letters[place] ^= _CASE_BIT if np.uint8(letters[place] - first) < _LETTERS else 0
    return finish(call, result)


@routine
def replace_bytes(call: int) -> int:
    params = ReplaceParams(Call(call).params)
    context, strings, marks = Call(call).context, input_of(call, 0), typed(address_of(params.marks), np.uint8)
    if not claim_work(context, 4 * Value(strings).size + 2 * text_bytes(strings)):
        return SUSPENDED
    result = new_strings_like(context, strings, text_bytes(strings) + 1)
    width, rewrite = params.width, params.rewrite
    for index in range(Value(strings).size if result else 0):
        end = text_at(result, index)
        for at in range(text_at(strings, index), text_at(strings, index + 1)):
            byte = byte_at(at)
            typed(end, np.uint8)[0] = rewrite if marks[byte] else byte
            end += width if marks[byte] else 1
        end_string(result, index, end)
    return finish(call, result)


@routine
def integers_as_text(call: int) -> int:
    context, numbers = Call(call).context, input_of(call, 0)
    if not claim_work(context, 20 * Value(numbers).size):
        return SUSPENDED
    strings = new_strings_like(context, numbers, _MOST_DIGITS * Value(numbers).size)
    room = stack_words(3)
    digits, ten = typed(room, np.uint8), np.uint64(10)
    for index in range(Value(numbers).size if strings else 0):
        number, first = integer_at(numbers, index), _MOST_DIGITS
        rest = np.uint64(number) if number >= 0 else np.uint64(~number) + np.uint64(1)
        while rest or first == _MOST_DIGITS:
            first -= 1
            digits[first] = _ZERO + np.int64(rest % ten)
            rest //= ten
        if number < 0:
            first -= 1
            digits[first] = _MINUS
        end_string(strings, index, append_text(text_at(strings, index), room + first, _MOST_DIGITS - first))
    return finish(call, strings)
