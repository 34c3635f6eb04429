"""The parts of CPython's and NumPy's objects that machine code reads. Importing this checks them against real ones."""

from __future__ import annotations

import ctypes
import sys

import numpy as np

from jitflow.native.language import WORD, Struct, Words, inline_words
from jitflow.native.primitives import words

INT_MASK = 0xFFFFFFFF


class ArrayObject(Struct):
    """The start of NumPy's PyArrayObject, which its ABI fixes. A NumPy scalar has its value where `data` is."""

    # One word with the GIL, and three on free-threaded Python. Every object's header ends with its type.
    counts: Words = inline_words(object.__basicsize__ // WORD - 1)
    type: int
    data: int
    rank: int  # a C int, as `flags` is
    dims: int
    strides: int
    base: int
    descriptor: int
    flags: int


DATA_OFFSET = ArrayObject.LAYOUT["data"].offset


def numpy_api(index: int) -> int:
    """Return an entry of NumPy's table of C functions and objects."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return words(capsule_pointer(capsule, None))[index]


def capsule_pointer(capsule: object, name: bytes | None) -> int:
    """Return the address that a PyCapsule of this name holds."""
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def check_layout() -> None:
    """Raise ImportError unless arrays and scalars are laid out as `ArrayObject` says."""
    if not _is_layout_known():
        versions = f"NumPy {np.__version__} on Python {sys.version.split()[0]}{sys.abiflags}"
        message = f"jitflow cannot run with {versions}: its arrays are laid out in a way that jitflow does not know"
        raise ImportError(f"{message}. Upgrade jitflow, or use an older NumPy or Python.", name="jitflow")


def _is_layout_known() -> bool:
    """Return whether the fields of sample objects are in their places. No pointer is followed until the rest are."""
    whole, scalar = np.zeros(30, np.float32), np.int64(0x0123456789ABCDEF)
    array = whole.reshape(2, 3, 5)
    if np.ndarray.__basicsize__ < ArrayObject.BYTES or np.int64.__basicsize__ < DATA_OFFSET + WORD:
        return False
    seen, address = ArrayObject(id(array)), array.__array_interface__["data"][0]
    return (
        (seen.type, seen.data, seen.base, seen.descriptor) == (id(np.ndarray), address, id(whole), id(array.dtype))
        and (seen.rank & INT_MASK, seen.flags & INT_MASK) == (array.ndim, array.flags.num)
        and tuple(words(seen.dims)[axis] for axis in range(array.ndim)) == array.shape
        and words(id(scalar) + DATA_OFFSET)[0] == scalar
    )


check_layout()
