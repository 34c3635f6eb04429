"""Python's and NumPy's scalars in emitted code, and the conversions between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from jitflow.codegen.scalars.target import Target
from jitflow.ops.maths.primitives import Scalar, convert

INT_BITS = 63
_EXACT_BITS = 53  # a float64 holds any int of this many

_INTEGERS = (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)
DTYPES: dict[type, np.dtype[Any]] = {
    kind: np.dtype(kind) for kind in (bool, int, float, np.bool_, np.float32, np.float64, *_INTEGERS)
}


@dataclass(frozen=True, eq=False)
class Number:
    """A scalar whose type is known, and whose value is known only when the code runs."""

    kind: type  # a key of DTYPES
    value: Scalar
    bits: int = INT_BITS  # an int lies in range(-2**bits, 2**bits), which makes most checks needless
    constant: Any = None

    @property
    def is_float(self) -> bool:
        return DTYPES[self.kind].kind == "f"

    @property
    def is_numpy(self) -> bool:
        return issubclass(self.kind, np.generic)


def select(condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    return np.where(condition, if_true, if_false)


def is_finite(x: Scalar) -> Scalar:
    return np.abs(x) < np.inf


class Numbers:
    """Makes Numbers and converts them. What cannot be emitted raises TypeError."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def of(self, value: Any) -> Number:
        if isinstance(value, Number):
            return value
        if type(value) not in DTYPES or (type(value) is int and not -(2**INT_BITS) <= value < 2**INT_BITS):
            raise TypeError(f"{value!r:.60} is not a real number of at most 64 bits")
        bits = max(value, ~value).bit_length() if type(value) is int else INT_BITS
        return Number(type(value), self.target.constant(value, DTYPES[type(value)]), bits, value)

    def item(self, element: Scalar) -> Number:
        """Return an element of a tensor as the Python number that `ndarray.item` would give."""
        if element.dtype.kind == "f":
            return Number(float, convert(element, DTYPES[float]))
        return Number(bool, element) if element.dtype.kind == "b" else self.integer(Number(element.dtype.type, element))

    def truth(self, x: Number) -> Scalar:
        return x.value if x.value.dtype.kind == "b" else x.value != 0

    def floating(self, x: Number) -> Scalar:
        return convert(x.value, DTYPES[float])

    def exactly_floating(self, x: Number) -> Scalar:
        if not x.is_float and not (x.constant is not None and float(x.constant) == int(x.constant)):
            self.check_range(self.integer(x), -(2**_EXACT_BITS), 2**_EXACT_BITS)
        return self.floating(x)

    def integer(self, x: Number) -> Number:
        """Return `int(x)`."""
        dtype = DTYPES[x.kind]
        if x.is_float:
            fits = np.abs(x.value) < 2.0**INT_BITS
            self.target.fail_if(~fits)
            return Number(int, convert(select(fits, x.value, 0), DTYPES[int]))
        if x.kind is int:
            return x
        value = convert(x.value, DTYPES[int])
        if dtype == np.uint64:
            self.target.fail_if(value < 0)
        bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize - (dtype.kind == "i")
        return Number(int, value, min(bits, INT_BITS), None if x.constant is None else int(x.constant))

    def check_range(self, x: Number, least: int, most: int) -> None:
        """Fault unless an int lies between these bounds, which are included."""
        low, high = (-(2**x.bits), 2**x.bits - 1) if x.constant is None else (x.constant, x.constant)
        if low < least:
            self.target.fail_if(x.value < least)
        if high > most:
            self.target.fail_if(x.value > most)

    def cast(self, x: Number, dtype: np.dtype[Any]) -> Scalar:
        """Return `dtype.type(x)`: NumPy's integers wrap round, but any other number must fit."""
        if dtype.kind == "b":
            return self.truth(x)
        if dtype.kind == "f":
            return convert(x.value if x.is_numpy else self.floating(x), dtype)
        if x.is_float or not x.is_numpy:
            x = self.integer(x)
            self.check_range(x, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return convert(x.value, dtype)

    def result(self, x: Number, dtype: np.dtype[Any]) -> Scalar:
        """Return what a function gave as an element of its op's output, as `ops.maths.user_functions` does."""
        if DTYPES[x.kind] == dtype:
            return x.value
        if dtype.kind not in "iu":
            return self.truth(x) if dtype.kind == "b" else convert(self.floating(x), dtype)
        if x.is_float:
            self.target.fail_if(np.floor(x.value) != x.value)
        return self.cast(self.integer(x), dtype)
