"""Turns the ops' scalar expressions into lines of Python for numba.cuda, by running them on symbols."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitflow.cuda.detection import IS_SIMULATED
from jitflow.cuda.user_functions import NotOnGpu, call_function
from jitflow.ops.maths import special
from jitflow.ops.maths.elementwise import NATIVE_TYPES

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_FORMS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "absolute": "abs({})",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "invert": "~{}",
    "left_shift": "{} << {}",
    "right_shift": "{} >> {}",
    # NaN wins, and of two zeros the second does.
    "maximum": "{0} if {0} > {1} or {0} != {0} else {1}",
    "minimum": "{0} if {0} < {1} or {0} != {0} else {1}",
}
_CIRCULAR = [f"{arc}{name}{h}" for name in ("sin", "cos", "tan") for arc in ("", "arc") for h in ("", "h")]
_ROUNDING = ["floor", "ceil", "trunc", "rint", "fmod", "copysign"]
_FUNCTIONS = ["sqrt", "power", "exp", "expm1", "log", "log1p", "erf", "erfc", "arctan2", *_CIRCULAR, *_ROUNDING]


def _function_named(name: str) -> Any:
    if IS_SIMULATED:
        # Python's `math` raises where a GPU gives NaN or an infinity, and `np.power` is not always C's `pow`.
        return getattr(np, name.replace("power", "float_power"), None) or getattr(special, name)
    return cuda.libdevice.rint if name == "rint" else getattr(math, name.replace("arc", "a").replace("power", "pow"))


# All that the lines refer to.
NAMES: dict[str, Any] = {
    "inf": math.inf,
    "nan": math.nan,
    **{f"as_{dtype.dtype.name}": dtype.dtype.type for dtype in NATIVE_TYPES},
    **{name: _function_named(name) for name in _FUNCTIONS},
    # NVIDIA's compilers would merge a plain product with the sum that follows it, and round only once.
    "multiply_float32": np.multiply if IS_SIMULATED else cuda.libdevice.fmul_rn,
    "multiply_float64": np.multiply if IS_SIMULATED else cuda.libdevice.dmul_rn,
}


class TracedExpression(NamedTuple):
    """Lines that compute the `results` from the variables `x0`, `x1` and so on."""

    lines: tuple[str, ...]
    results: tuple[str, ...]
    result_types: tuple[np.dtype[Any], ...]


def trace(expression: Callable[..., Any], types: Sequence[np.dtype[Any]]) -> TracedExpression:
    """Trace an expression, which takes an element of each type and gives one result or a tuple."""
    lines: list[str] = []
    returned = expression(*[Symbol(lines, f"x{index}", dtype) for index, dtype in enumerate(types)])
    results = returned if isinstance(returned, tuple) else (returned,)
    names, result_types = zip(*[(x.name, x.dtype) for x in results], strict=True)
    return TracedExpression(tuple(lines), names, result_types)


class Symbol(NDArrayOperatorsMixin):
    """A variable in the lines. Each is cast to its dtype, since Numba would widen it."""

    shape = ()

    def __init__(self, lines: list[str], name: str, dtype: np.dtype[Any]) -> None:
        self.lines, self.name, self.dtype = lines, name, dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Symbol:
        return self._applied(ufunc.__name__, operands)

    def __array_function__(self, function: Any, types: Any, operands: Sequence[Any], _: Any) -> Symbol:
        if function is not np.where:
            raise NotOnGpu(function.__name__)
        dtype, (if_true, if_false) = self._promoted(operands[1:])
        return self.assigned(f"{if_true} if {operands[0].name} else {if_false}", dtype)

    def apply_primitive(self, name: str, *operands: Any) -> Any:
        if name == "call_for_each":
            return call_function(operands[2], [self, *operands[1]], operands[3])
        return self._converted(np.dtype(operands[1])) if name == "convert" else self._applied(name, operands)

    def view(self, dtype: Any) -> Symbol:
        raise NotOnGpu("view")

    def __bool__(self) -> bool:
        raise TypeError("an expression cannot branch on a value; use np.where")

    def _applied(self, name: str, operands: Sequence[Any]) -> Symbol:
        if name not in _FORMS and name not in _COMPARISONS and name not in _FUNCTIONS:
            raise NotOnGpu(name)
        dtype, texts = self._promoted(operands)
        if name in _COMPARISONS:
            return self.assigned(f" {_COMPARISONS[name]} ".join(texts), np.dtype(bool))
        if name in ("add", "subtract") and dtype == np.int64:  # Numba lets LLVM assume that these never wrap round
            texts = [f"as_uint64({text})" for text in texts]
        if name == "multiply" and dtype.kind == "f":
            return self.assigned(f"multiply_{dtype.name}({', '.join(texts)})", dtype)
        if name == "invert" and dtype.kind == "b":
            return self.assigned(f"not {texts[0]}", dtype)
        return self.assigned(_FORMS[name].format(*texts) if name in _FORMS else f"{name}({', '.join(texts)})", dtype)

    def _promoted(self, operands: Sequence[Any]) -> tuple[np.dtype[Any], list[str]]:
        """Return the operands' common dtype and their text. Python's numbers take the dtype of the others."""
        dtype = np.result_type(*[x.dtype for x in operands if isinstance(x, Symbol)])
        return dtype, [x._converted(dtype).name if isinstance(x, Symbol) else _literal(x, dtype) for x in operands]

    def _converted(self, dtype: np.dtype[Any]) -> Symbol:
        return self if dtype == self.dtype else self.assigned(self.name, dtype)

    def literal(self, number: Any, dtype: np.dtype[Any]) -> Symbol:
        return Symbol(self.lines, _literal(number, dtype), dtype)

    def assigned(self, text: str, dtype: np.dtype[Any]) -> Symbol:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = as_{dtype.name}({text})")
        return Symbol(self.lines, name, dtype)


def _literal(number: Any, dtype: np.dtype[Any]) -> str:
    with np.errstate(over="ignore"):
        return f"as_{dtype.name}({np.asarray(number).astype(dtype).item()!r})"
