"""String tensors on the fast path, where they are arrays of Python's `bytes`. The GIL is held."""

from __future__ import annotations

from jitflow.dtypes import string
from jitflow.native.language import WORD, routine
from jitflow.native.primitives import c_function, copy_bytes, words
from jitflow.native.values import Value, new_descriptor

STRING = string.code

clear_error = c_function("PyErr_Clear", 0)
drop_reference = c_function("Py_DecRef", 1)
new_bytes = c_function("PyBytes_FromStringAndSize", 2, returns_word=True)
_length_of = c_function("PyBytes_Size", 1, returns_word=True)
_text_of = c_function("PyBytes_AsString", 1, returns_word=True)


@routine
def pack_strings(context: int, objects: int, count: int, rank: int) -> int:
    """Return a string value whose shape the caller fills in; 0 if an object is not `bytes`, or memory has run out."""
    size = (count + 1) * WORD
    for index in range(count):
        length = _length_of(words(objects)[index]) if words(objects)[index] else -1
        if length < 0:
            clear_error()
            return 0
        size += length
    handle = new_descriptor(context, STRING, 0, rank, size)
    if handle:
        data = Value(handle).data
        offsets = words(data)
        offsets[0] = (count + 1) * WORD
        for index in range(count):
            length = _length_of(words(objects)[index])
            copy_bytes(data + offsets[index], _text_of(words(objects)[index]), length)
            offsets[index + 1] = offsets[index] + length
    return handle


@routine
def unpack_strings(value: Value, objects: int) -> bool:
    """Fill a new array of objects, and return False if memory has run out."""
    offsets = words(value.data)
    for index in range(value.size):
        item = new_bytes(value.data + offsets[index], offsets[index + 1] - offsets[index])
        if not item:
            return False
        drop_reference(words(objects)[index])
        words(objects)[index] = item
    return True
