"""Users' scalar functions as elementwise ops.

What a function means is what Python gives, on arguments that are Python's own numbers. Compiled code gives the same or
declines; see `codegen.scalars`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, float64
from jitflow.errors import InvalidArgumentError
from jitflow.ops.attrs import Attrs
from jitflow.ops.definition import register
from jitflow.ops.maths.casts import cast
from jitflow.ops.maths.elementwise import HALF_TYPES, USER_OP, ElementwiseDef
from jitflow.ops.maths.primitives import Scalar, primitive
from jitflow.ops.maths.snapshot import Snapshot

_ARGS, _TYPES = "inputs: *Tin -> output: Tout", "Tin: number|bool, Tout: number|bool"
_NUMBERS = (bool, int, float, complex)


@primitive
def call_for_each(x: Scalar, others: list[Scalar], function: Snapshot, dtype: np.dtype[Any]) -> Scalar:
    arrays = np.broadcast_arrays(x, *others)
    try:
        with np.errstate(all="ignore"):
            results = [
                function.function(*row) for row in zip(*[array.ravel().tolist() for array in arrays], strict=True)
            ]
    except Exception as error:
        raise InvalidArgumentError(f"its function raised {error!r}") from error
    numbers = [result if type(result) in _NUMBERS else _as_number(result) for result in results]
    return _as_array(numbers, dtype).reshape(arrays[0].shape)


def _as_number(result: Any) -> Any:
    if isinstance(result, np.generic | np.ndarray) and not result.ndim:
        result = result.item()
    if not isinstance(result, _NUMBERS):
        raise InvalidArgumentError(f"its function must return one number, not {result!r:.60}")
    return result


def _as_array(numbers: list[Any], dtype: np.dtype[Any]) -> Array:
    """Convert numbers to an array.

    A float is rounded to the dtype, and any number has a truth value. All else must be held exactly.
    """
    if dtype.kind == "b":
        return np.array([bool(number) for number in numbers], dtype)
    if dtype.kind != "c" and any(isinstance(number, complex) for number in numbers):
        raise InvalidArgumentError(f"its function gave a complex number, which {dtype} cannot hold; pass dtype=")
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        for number in numbers:
            if not least <= number <= most or number % 1:
                text = (
                    f"an int of {number.bit_length()} bits" if isinstance(number, int) and abs(number) >> 64 else number
                )
                raise InvalidArgumentError(f"its function gave {text}, which {dtype} cannot hold; pass dtype=")
        return np.array([int(number) for number in numbers], dtype)
    try:
        return np.array(numbers, complex if dtype.kind == "c" else float).astype(dtype)
    except OverflowError:
        raise InvalidArgumentError("its function gave an int that is too large for a float") from None


def apply_function(inputs: list[Scalar], *, function: Snapshot, Tout: DType) -> Scalar:
    if Tout not in HALF_TYPES:
        return call_for_each(inputs[0], inputs[1:], function, Tout.dtype)
    return cast(call_for_each(inputs[0], inputs[1:], function, float64.dtype), SrcT=float64, DstT=Tout)


class _ResolvedDef(ElementwiseDef):
    """What a plan holds in place of a `NamedFunctionDef`. Its function is an attr, so it can be part of a program."""

    def complete_attrs(self, attrs: Attrs) -> dict[str, Any]:
        if not isinstance(attrs.get("function"), Snapshot):
            raise InvalidArgumentError("only jf.elementwise can make a node of this op")
        return dict(attrs)


RESOLVED = _ResolvedDef(USER_OP, _ARGS, _TYPES, apply_function)
register(RESOLVED)


@dataclass(eq=False)
class NamedFunctionDef(ElementwiseDef):
    """A graph's own op for one function. An export has only its name."""

    function: Snapshot = field(kw_only=True)

    @staticmethod
    def of(name: str, function: Snapshot) -> NamedFunctionDef:
        def kernel(inputs: list[Scalar], *, Tout: DType) -> Scalar:
            return apply_function(inputs, function=function, Tout=Tout)

        return NamedFunctionDef(name, _ARGS, _TYPES, kernel, native=False, function=function)
