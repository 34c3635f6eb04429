"""TensorProto and TensorShapeProto, to and from arrays and tuples."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from jitflow import dtypes, protos
from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.protos import Message
from jitflow.protos.varints import read_varints

MOST_DIMENSIONS = 64  # NumPy's limit
MOST_CONSTANT_BYTES = 2 << 30
MOST_FILLED_BYTES = 2 << 30
_UNTOUCHED_DISCOUNT = 8  # zeros take no memory until they are read, and old graphs start big variables with them
_STRING_BYTES = np.dtype(object).itemsize

_QUANTISED_STORAGE = {11: dtypes.int8, 12: dtypes.uint8, 15: dtypes.int16, 16: dtypes.uint16}  # by type code

# For each dtype: the list that holds its elements, and the type whose bits those numbers are.
_VALUE_LISTS = {
    dtypes.float32: ("float_val", "float32"),
    dtypes.float64: ("double_val", "float64"),
    dtypes.complex64: ("scomplex_val", "float32"),
    dtypes.complex128: ("dcomplex_val", "float64"),
    dtypes.float16: ("half_val", "uint16"),
    dtypes.bfloat16: ("half_val", "uint16"),
    dtypes.bool_: ("bool_val", "bool"),
    dtypes.int64: ("int64_val", "int64"),
    dtypes.uint32: ("uint32_val", "uint32"),
    dtypes.uint64: ("uint64_val", "uint64"),
} | {dtype: ("int_val", dtype.name) for dtype in (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.uint8, dtypes.uint16)}


@dataclass(frozen=True)
class _Undecoded:
    """The one element of a constant whose dtype jitflow cannot compute with. It is kept for export."""

    serialized: bytes


class Allowance:
    """A few bytes can declare a constant of any size, filled with one value. This bounds a graph's total of those."""

    def __init__(self) -> None:
        self._left = MOST_FILLED_BYTES

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise InvalidArgumentError(
                f"constants filled with one value exceed the limit of {MOST_FILLED_BYTES:,} bytes"
            )


def decode_shape(proto: Message) -> tuple[int | None, ...] | None:
    if proto.unknown_rank:
        return None
    return tuple([size if (size := dim.size) >= 0 else None for dim in proto.dim])


def encode_shape(shape: tuple[int | None, ...] | None, proto: Message) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def checked_shape(proto: Message, dtype: DType, most_bytes: int) -> tuple[int, ...]:
    """Return the declared shape of an array, if it is safe to allocate."""
    shape = tuple([dim.size for dim in proto.dim])
    if len(shape) > MOST_DIMENSIONS:
        raise InvalidArgumentError(f"a tensor has {len(shape)} dimensions; the limit is {MOST_DIMENSIONS}")
    if proto.unknown_rank or (shape and min(shape) < 0):
        raise InvalidArgumentError("a tensor's shape is not fully known")
    # NumPy refuses huge dimensions even beside a zero.
    span = math.prod(filter(None, shape)) * (dtype.itemsize or _STRING_BYTES)
    if span > (most_bytes if all(shape) else np.iinfo(np.intp).max):
        raise InvalidArgumentError(f"a tensor of shape {list(shape)} exceeds the limit of {most_bytes:,} bytes")
    return shape


def decode_tensor(proto: Message, allowance: Allowance) -> Array:
    """Return a read-only, C-ordered and aligned array. Strings are objects of type bytes."""
    dtype = dtypes.from_code(proto.dtype)
    if dtype.itemsize or dtype is dtypes.string:
        shape = checked_shape(proto.tensor_shape, dtype, MOST_CONSTANT_BYTES)
        array = _elements(proto, dtype, math.prod(shape), allowance).reshape(shape)
    else:
        array = np.array(_Undecoded(proto.SerializeToString()), object)
    array.flags.writeable = False
    return array


def quantised_levels(constant: Array) -> Array | None:
    """Return the integers in a constant of a quantised type, as `decode_tensor` gave it; None for any other."""
    if not _is_undecoded(constant):
        return None
    proto = protos.TensorProto.FromString(constant.item().serialized)
    if proto.dtype not in _QUANTISED_STORAGE:
        return None
    proto.dtype = _QUANTISED_STORAGE[proto.dtype].code
    return decode_tensor(proto, Allowance())


def _is_undecoded(array: Array) -> bool:
    return array.dtype == object and array.ndim == 0 and isinstance(array[()], _Undecoded)


def _elements(proto: Message, dtype: DType, count: int, allowance: Allowance) -> Array:
    """Return a vector of `count` elements. A short list of values is filled up with its last one, or with zeros."""
    if content := proto.tensor_content:
        return _split_strings(content, count) if dtype is dtypes.string else numbers_from_bytes(content, dtype, count)
    listed = listed_elements(proto, dtype)[:count]
    if len(listed) == count:
        return listed
    if dtype.itemsize and not any(listed.tobytes()):
        allowance.spend(count * dtype.itemsize // _UNTOUCHED_DISCOUNT)
        return np.zeros(count, dtype.dtype)
    allowance.spend(count * listed.itemsize)
    filled = np.full(count, listed[-1:] if len(listed) else np.array([b""], object), dtype.dtype)
    filled[: len(listed)] = listed
    return filled


def listed_elements(proto: Message, dtype: DType) -> Array:
    if dtype is dtypes.string:
        return np.array(list(proto.string_val), object)
    field, bits = _VALUE_LISTS[dtype]
    numbers = getattr(proto, field)
    if dtype.is_complex and len(numbers) % 2:
        raise InvalidArgumentError("a complex tensor holds an odd count of numbers")
    wide = np.int32 if field in ("int_val", "half_val") else bits
    return np.fromiter(numbers, wide, len(numbers)).astype(bits, copy=False).view(dtype.dtype)


def numbers_from_bytes(content: bytes | Array, dtype: DType, count: int) -> Array:
    if len(content) != count * dtype.itemsize:
        raise InvalidArgumentError(f"{len(content)} bytes do not make {count} elements of type {dtype}")
    if dtype is dtypes.bool_:
        return np.frombuffer(content, np.uint8) != 0
    array = np.frombuffer(content, dtype.dtype)
    return array if array.flags.aligned else array.copy()


def cut_strings(data: bytes, at: int, lengths: list[int]) -> Array:
    """Return the strings that lie end to end from `at` to the end of `data`."""
    if at + sum(lengths) != len(data):
        raise InvalidArgumentError("the lengths of a tensor's strings do not match its bytes")
    strings = np.empty(len(lengths), object)
    for index, length in enumerate(lengths):
        strings[index] = data[at : at + length]
        at += length
    return strings


def _split_strings(content: bytes, count: int) -> Array:
    lengths, at = read_varints(content, count)
    return cut_strings(content, at, lengths)


def encode_listed_tensor(array: Array, proto: Message) -> None:
    """Put the elements in the list for their dtype, such as `float_val`, and not in `tensor_content`."""
    dtype = dtypes.as_dtype(array.dtype)
    proto.dtype = dtype.code
    encode_shape(array.shape, proto.tensor_shape)
    field, bits = _VALUE_LISTS.get(dtype, ("string_val", None))
    getattr(proto, field).extend((array.ravel().view(bits) if bits else array.ravel()).tolist())


def encode_tensor(array: Array, proto: Message) -> None:
    if _is_undecoded(array):
        proto.ParseFromString(array.item().serialized)
        return
    dtype = dtypes.as_dtype(array.dtype)
    proto.dtype = dtype.code
    encode_shape(array.shape, proto.tensor_shape)
    if dtype is dtypes.string:
        proto.string_val.extend(array.ravel().tolist())
    else:
        proto.tensor_content = array.tobytes()
