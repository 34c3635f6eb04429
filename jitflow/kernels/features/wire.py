"""Reading an Example from protobuf's wire format, in the form that all the usual writers give it.

Anything else, such as an unknown field or a list of numbers that is not packed, is reported as a failure.
"""

from __future__ import annotations

from jitflow.kernels.features.indexing import place_of_text
from jitflow.kernels.strings.spans import byte_at, set_span
from jitflow.native.language import WORD, inlined, routine
from jitflow.native.primitives import copy_bytes, words

# The tags of length-delimited fields. A Feature's says which kind of list it holds.
_FIRST_FIELD, _SECOND_FIELD = 0x0A, 0x12
BYTES_LIST, FLOAT_LIST, INT64_LIST = 0x0A, 0x12, 0x1A


@inlined
def _varint(at: int, end: int) -> tuple[int, int]:
    """Return the number and the address after it, which is 0 if it is cut short or too long."""
    number = shift = 0
    while at < end and shift < 64:
        byte = byte_at(at)
        number |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return number, at
    return 0, 0


@routine
def _field(at: int, end: int, tag: int) -> tuple[int, int]:
    """Return where the content of the field at `at` starts and ends, or zeros unless it has this tag and fits."""
    if at >= end or byte_at(at) != tag:
        return 0, 0
    length, start = _varint(at + 1, end)
    return (start, start + length) if start and 0 <= length <= end - start else (0, 0)


@routine
def locate_features(at: int, end: int, index: int, keys: int, found: int) -> bool:
    """Write the start and end of each wanted Feature to the pair of words at `found` that has its key's place."""
    while at < end:
        entry, at = _field(at, end, _FIRST_FIELD)
        if not entry:
            return False
        while entry < at:
            start, entry = _field(entry, at, _FIRST_FIELD)
            key, key_end = _field(start, entry, _FIRST_FIELD)
            feature, feature_end = _field(key_end, entry if key else 0, _SECOND_FIELD)
            if not feature or feature_end != entry:
                return False
            place = place_of_text(index, keys, key, key_end - key)
            if place >= 0:
                words(found)[2 * place], words(found)[2 * place + 1] = feature, feature_end
    return True


@routine
def read_feature(at: int, end: int, kind: int, target: int) -> int:
    """Return the number of values in a Feature, or -1.

    They are written to `target` unless it is 0, strings as spans.
    """
    if at == end:
        return 0
    at, list_end = _field(at, end, kind)
    if list_end != end:
        return -1
    count = 0
    while at < end:
        start, at = _field(at, end, _FIRST_FIELD)
        if not start or (kind == FLOAT_LIST and (at - start) % 4):
            return -1
        if kind == BYTES_LIST:
            if target:
                set_span(target, count, start, at - start)
            count += 1
        elif kind == FLOAT_LIST:
            if target:
                copy_bytes(target + 4 * count, start, at - start)
            count += (at - start) // 4
        while kind == INT64_LIST and start < at:
            number, start = _varint(start, at)
            if not start:
                return -1
            if target:
                words(target + count * WORD)[0] = number
            count += 1
    return count
