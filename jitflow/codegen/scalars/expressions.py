"""Evaluates Python's operators, attributes and calls: now if their operands are constants, or else by emitting code."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Hashable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitflow.codegen.scalars import prelude
from jitflow.codegen.scalars.arithmetic import Arithmetic, Operator
from jitflow.codegen.scalars.library import RULES
from jitflow.codegen.scalars.numbers import INT_BITS, Number
from jitflow.codegen.scalars.sequences import Inlined, Iterator, Part, Range, get_item, new_range
from jitflow.ops.maths.snapshot import is_from_library

_PURE = frozenset([*RULES, *prelude.IN_PYTHON, len, range, slice, sum, tuple, isinstance, getattr])


def is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_constant, value))
    return not isinstance(value, Number | Part | Range | Iterator)


def unary(n: Arithmetic, function: Operator, x: Any) -> Any:
    if is_constant(x):
        return function(x)
    return Number(bool, ~n.truth(n.of(x))) if function is operator.not_ else n.unary(function, n.of(x))


def binary(n: Arithmetic, function: Operator, x: Any, y: Any) -> Any:
    if is_constant((x, y)):
        return function(x, y)
    if function is operator.getitem:
        return get_item(n, x, y)
    if function is operator.contains:
        return Inlined(prelude.contains, (tuple(x) if isinstance(x, set | frozenset) else x, y))
    if function in (operator.is_, operator.is_not) and (x is None or y is None):
        return function is operator.is_not
    if function is operator.add and type(x) is type(y) is tuple:
        return x + y
    if function in (operator.is_, operator.is_not):
        raise TypeError("the identity of numbers is not compiled")
    a, b = n.of(_as_float_beside(y, x)), n.of(_as_float_beside(x, y))
    if function is operator.pow and {a.kind, b.kind} <= {int, bool}:
        return n.binary(operator.mul, a, a) if b.constant == 2 else Inlined(prelude.int_power, (x, y))
    return n.binary(function, a, b)


def _as_float_beside(other: Any, value: Any) -> Any:
    """Return a huge int as the float that it equals, if it meets a float."""
    is_huge = type(value) is int and abs(value) >> INT_BITS
    return float(value) if is_huge and isinstance(other, Number) and other.is_float and float(value) == value else value


def attribute(value: Any, name: str) -> Any:
    if not is_constant(value):
        raise TypeError(f"the attribute '{name}' of a computed value is not compiled")
    found = inspect.getattr_static(type(value), name, None)
    return Inlined(found.fget, (value,)) if isinstance(found, property) else getattr(value, name)


def call(n: Arithmetic, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if isinstance(function, partial):
        return call(n, function.func, [*function.args, *arguments], function.keywords | keywords)
    if isinstance(function, MethodType):
        return call(n, function.__func__, [function.__self__, *arguments], keywords)
    if isinstance(function, FunctionType) and (
        function.__module__ == prelude.__name__ or not is_from_library(function)
    ):
        return Inlined(function, tuple(arguments), tuple(keywords.items()))
    if isinstance(method := inspect.getattr_static(type(function), "__call__", None), FunctionType):
        return call(n, method, [function, *arguments], keywords)
    if is_constant((*arguments, *keywords.values())) and _is_pure(function):
        with np.errstate(all="ignore"):
            return function(*arguments, **keywords)
    if not keywords and function in RULES:
        return RULES[function](n, *map(n.of, arguments))
    if not keywords and function in prelude.IN_PYTHON:
        return Inlined(prelude.IN_PYTHON[function], tuple(arguments))
    if not keywords and function in (len, range):
        return len(*arguments) if function is len else new_range(n, *arguments)
    raise TypeError(f"a call of {function!r:.60} is not compiled")


def _is_pure(function: Any) -> bool:
    """Return whether a call may be made now. The result of any other, such as `os.getenv`, must not be cached."""
    owner = getattr(function, "__self__", None)
    is_look_up = isinstance(owner, dict) and function.__name__ == "get"
    is_known = isinstance(function, Hashable) and function in _PURE
    return is_known or is_look_up or owner is math or isinstance(function, np.ufunc)
