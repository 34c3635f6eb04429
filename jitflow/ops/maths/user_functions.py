"""Users' scalar functions as elementwise ops.

A function sees floats as float64 and integers as int64, and follows NumPy's rules, whether or not it is compiled:
`1 / 0` and `math.log(0)` give infinities, and integers wrap around.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import BuiltinFunctionType, SimpleNamespace
from typing import Any

import numpy as np

from jitflow.dtypes import DType, as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import register
from jitflow.ops.maths.casts import cast
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.maths.primitives import Scalar, convert, fail_if, primitive
from jitflow.ops.maths.program import USER_OP
from jitflow.ops.maths.snapshot import Snapshot

_ARGS, _TYPES = "inputs: *Tin -> output: Tout", "Tin: number|bool, Tout: number|bool"
_WIDEST = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64, "c": np.complex128}


@dataclass(frozen=True)
class ScalarFunction:
    """Without a snapshot it cannot be compiled, and `original` runs instead."""

    snapshot: Snapshot | None
    original: Callable[..., Any] | None = None

    @staticmethod
    def of(function: Callable[..., Any]) -> ScalarFunction:
        snapshot = Snapshot.of(function)
        return ScalarFunction(snapshot, None if snapshot else function)

    def __reduce__(self) -> tuple[Any, ...]:
        return ScalarFunction, (self.snapshot, self.original)

    @cached_property
    def interpreted(self) -> Any:
        return self.snapshot.rebuilt(_lenient) if self.snapshot else self.original


def _lenient(value: Any) -> Any:
    """The `math` module and its functions, but giving NaN and infinities where they would raise."""
    if value is math:
        return SimpleNamespace(**{name: _lenient(item) for name, item in vars(math).items()})
    if not isinstance(value, BuiltinFunctionType) or value.__module__ != "math":
        return value

    def function(*numbers: Any) -> Any:
        try:
            result = value(*numbers)
        except (ValueError, OverflowError):
            result = getattr(np, value.__name__, lambda *_: math.inf)(*numbers)
        return np.float64(result) if isinstance(result, float) else result

    return function


@primitive
def call_for_each(x: Scalar, others: list[Scalar], function: ScalarFunction) -> Scalar:
    elements = np.broadcast(x, *others)
    try:
        results = np.array([function.interpreted(*numbers) for numbers in elements])
    except Exception as error:
        raise InvalidArgumentError(f"its function raised {error!r}") from error
    if results.ndim != 1 or results.dtype.kind not in _WIDEST:
        raise InvalidArgumentError("its function must return one number of at most 64 bits")
    return results.reshape(elements.shape)


def apply_function(inputs: list[Scalar], *, function: ScalarFunction, Tout: DType) -> Scalar:
    first, *others = (x if x.dtype == np.uint64 else convert(x, np.dtype(_WIDEST[x.dtype.kind])) for x in inputs)
    result = call_for_each(first, others, function)
    if Tout.is_integer and result.dtype.kind == "f":
        fail_if(result != np.floor(result), f"its function gave a fraction, which {Tout} cannot hold; pass dtype=")
    return cast(result, SrcT=as_dtype(result.dtype), DstT=Tout)


class _ResolvedDef(ElementwiseDef):
    """What a plan holds in place of a `NamedFunctionDef`. Its function is an attr, so it can be part of a program."""

    def complete_attrs(self, attrs: Attrs) -> dict[str, Any]:
        if not isinstance(attrs.get("function"), ScalarFunction):
            raise InvalidArgumentError("only jf.elementwise can make a node of this op")
        return dict(attrs)


RESOLVED = _ResolvedDef(USER_OP, _ARGS, _TYPES, apply_function)
register(RESOLVED)


@dataclass(eq=False)
class NamedFunctionDef(ElementwiseDef):
    """A graph's own op for one function. An export has only its name."""

    function: ScalarFunction = field(kw_only=True)

    @staticmethod
    def of(name: str, function: ScalarFunction) -> NamedFunctionDef:
        def kernel(inputs: list[Scalar], *, Tout: DType) -> Scalar:
            return apply_function(inputs, function=function, Tout=Tout)

        return NamedFunctionDef(name, _ARGS, _TYPES, kernel, native=False, function=function)
