"""NumPy 2's promotion, in which a Python number takes the dtype of the array that it meets."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import implements
from jitflow.build.ndarray.values import (
    TOO_LARGE,
    Traced,
    Typing,
    as_traced,
    bounds_of,
    cast,
    checked,
    limits_of,
    retyped,
)

_EXAMPLES = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}


def is_weak(x: Traced) -> bool:
    return x.typing is Typing.PYTHON and x.dtype.kind != "b"


def promotion_type(x: Traced) -> Any:
    """Return what stands for `x` in `ufunc.resolve_dtypes`."""
    return type(_EXAMPLES[x.dtype.kind]) if is_weak(x) else x.dtype


@implements(np.result_type)
def result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*[_stand_in(x) if isinstance(x, Traced) else x for x in values])


def _stand_in(x: Traced) -> Any:
    return _EXAMPLES[x.dtype.kind] if is_weak(x) else x.dtype


def converted(value: Any, dtype: np.dtype[Any]) -> Traced:
    """Return `value` in `dtype`. As in NumPy, it is an error if a Python integer does not fit."""
    x = as_traced(value)
    if x.typing is Typing.PYTHON and x.dtype.kind in "iu" and dtype.kind in "iu" and x.dtype != dtype:
        return narrowed(x, dtype)
    return cast(x, dtype)


def narrowed(x: Traced, dtype: np.dtype[Any]) -> Traced:
    (low, high), (least, most) = bounds_of(x), limits_of(dtype)
    if x.is_constant and not least <= low <= most:
        raise OverflowError(f"Python integer {low} out of bounds for {dtype}")
    plain = retyped(x, Typing.NUMPY)
    has_failed = (plain < least if low < least else False) | (plain > most if high > most else False)
    return cast(checked(plain, has_failed, TOO_LARGE.format(dtype)), dtype)


def promoted(*values: Any) -> list[Traced]:
    """Return the values in their common dtype."""
    operands = [as_traced(value) for value in values]
    dtype = result_type(*operands)
    return [converted(x, dtype) for x in operands]


def as_float(value: Any) -> Traced:
    """Return `value` as it is if it is inexact, and otherwise in float64."""
    x = as_array(value)
    return cast(x, np.float64) if x.dtype.kind in "biu" else x


def as_array(value: Any) -> Traced:
    """Return `value` under NumPy's rules, as a function that starts with `np.asarray` sees it."""
    x = as_traced(value)
    return x if x.typing is Typing.NUMPY else retyped(x, Typing.NUMPY)
