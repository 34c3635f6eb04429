"""The primitives that elementwise expressions use beside Python's operators, NumPy's ufuncs and `np.where`.

An expression runs unchanged on NumPy arrays and on a code generator's values. Those take over ufuncs and `np.where`
through NumPy's own protocols, and the functions here through a method named `apply_primitive`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from jitflow.errors import InvalidArgumentError

Scalar = Any  # one element, as an expression sees it: it has a NumPy `dtype`


def primitive(on_arrays: Callable[..., Scalar]) -> Callable[..., Scalar]:
    @wraps(on_arrays)
    def dispatch(x: Scalar, *others: Any) -> Scalar:
        if isinstance(x, np.ndarray | np.generic):
            return on_arrays(x, *others)
        return x.apply_primitive(on_arrays.__name__, x, *others)

    return dispatch


@primitive
def fail_if(condition: Scalar, message: str) -> None:
    if condition.any() if condition.ndim else condition:
        raise InvalidArgumentError(message)


@primitive
def convert(x: Scalar, dtype: np.dtype[Any]) -> Scalar:
    """Convert as C does. A float must be within the range of the integer type that it becomes."""
    return x.astype(dtype)


@primitive
def truncate_divide(x: Scalar, y: Scalar) -> Scalar:
    """Return the quotient of integers, rounded towards zero."""
    return (x - np.fmod(x, y)) // y


def is_integer(x: Scalar) -> bool:
    return x.dtype.kind in "iu"


def is_complex(x: Scalar) -> bool:
    return x.dtype.kind == "c"
