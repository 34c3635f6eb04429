"""Python's operators on traced values: its own between numbers, and otherwise NumPy's."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import ConversionError, implements
from jitflow.build.ndarray.python_numbers import arithmetic, follows_python, typing_of
from jitflow.build.ndarray.values import Traced, Typing, apply, as_traced, cast, is_numeric, op, retyped

_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul,
}  # fmt: skip
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip

UFUNC_OF_OPERATOR = {name: ufunc for table in (_BINARY, _UNARY, _COMPARISONS) for name, ufunc in table.items()}


def _is_operand(value: Any, other: Any) -> bool:
    """Return whether a value can be an array operand.

    A list is an array only beside NumPy's values: `[0] * n` repeats it.
    """
    if isinstance(value, list | tuple | range):
        return getattr(other, "typing", None) is Typing.NUMPY
    return is_numeric(value) or isinstance(value, np.ndarray)


def _arithmetic(function: Any, ufunc: np.ufunc, *values: Any) -> Any:
    operands = [as_traced(value) for value in values]
    if follows_python(*operands):
        return arithmetic(function, *operands)
    if ufunc is np.power and operands[0].dtype.kind == "f" and type(values[1]) in (int, float) and values[1] == 2:
        return np.square(operands[0])
    return apply(ufunc, *operands)


def _comparison(ufunc: np.ufunc, x: Any, y: Any) -> Any:
    result = apply(ufunc, x, y)
    operands = [as_traced(value) for value in (x, y) if not isinstance(value, str | bytes)]
    return retyped(result, typing_of(*operands)) if follows_python(*operands) else result


def _binary(function: Any, x: Traced, y: Any) -> Any:
    is_text = isinstance(y, str | bytes) and x.dtype.kind == "O"
    return apply(function, x, y) if is_text or _is_operand(y, x) else NotImplemented


def _in_place(function: Any, x: Traced, y: Any) -> Any:
    result = _binary(function, x, y)
    if result is NotImplemented or not x.is_array:
        return result
    if x.rank is None:
        # Only a run can tell a number, which is rebound, from an array, which is changed for all who hold it.
        x.root.stale = "this value is changed in place if it is an array, which is not known; give its op a shape="
        return result
    if not np.can_cast(result.dtype, x.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the result from {result.dtype} to {x.dtype} with casting rule 'same_kind'")
    if as_traced(y).rank == 0:
        x.overwrite(cast(result, x.dtype))
    elif as_traced(result).rank not in (None, x.rank):
        raise ValueError("the result has more axes than the array that it is to replace")
    else:
        x[...] = result
    return x


def _method(function: Any, *, is_reflected: bool = False) -> Any:
    if is_reflected:
        return lambda y, x: apply(function, x, y) if _is_operand(x, y) else NotImplemented
    return lambda x, y: _binary(function, x, y)


for _name, _ufunc in UFUNC_OF_OPERATOR.items():
    _function = getattr(operator, f"__{_name}__")
    if _name in _COMPARISONS:
        implements(_function)(partial(_comparison, _ufunc))
    else:
        implements(_function)(partial(_arithmetic, _function, _ufunc))
    if _name in _UNARY:
        setattr(Traced, f"__{_name}__", lambda x, function=_function: apply(function, x))
        continue
    setattr(Traced, f"__{_name}__", _method(_function))
    if _name in _BINARY:
        setattr(Traced, f"__r{_name}__", _method(_function, is_reflected=True))
        setattr(Traced, f"__i{_name}__", lambda x, y, function=_function: _in_place(function, x, y))


@implements(bool, operator.truth)
def truth(x: Traced) -> Traced:
    """Return whether a number, or an array of one element, is true."""
    if x.dtype.kind == "O":
        raise ConversionError("a string tensor cannot be a condition; compare it with another")
    if x.dtype.kind == "b" and x.rank == 0 and x.typing is Typing.PYTHON:
        return x
    return retyped(cast(only_element(x), np.bool_), Typing.PYTHON)


@implements(operator.not_)
def negation(x: Traced) -> Traced:
    return retyped(op("LogicalNot", truth(x)), Typing.PYTHON)


def only_element(x: Traced) -> Traced:
    return x if x.rank == 0 else op("Reshape", x, np.zeros(0, np.int32))
