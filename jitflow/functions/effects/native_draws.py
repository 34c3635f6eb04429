"""Draws in a loop that compiled code makes, with the numbers that the methods of `numpy.random.Generator` give."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from jitflow.build.ndarray.values import Traced, as_traced, cast
from jitflow.functions.effects.host import HostOpDef
from jitflow.kernels.choice import Choice
from jitflow.kernels.params import fields
from jitflow.kernels.random.numpy_generators import (
    COUNTS,
    INTEGER_INTERVAL,
    REAL_INTERVAL,
    REALS,
    GeneratorParams,
)
from jitflow.kernels.random.selection import generator_kernel
from jitflow.ops.arguments import vector
from jitflow.ops.attrs import Attrs
from jitflow.ops.static import Static


class _Parameter(NamedTuple):
    name: str
    default: float | None = None
    above: float = 0
    most: float = sys.float_info.max


class _Method(NamedTuple):
    symbol: str  # in numpy/random/distributions.h
    parameters: tuple[_Parameter, ...] = ()
    form: int = REALS


_UNUSED = _Parameter("", 1)
_LOCATION, _SCALE = _Parameter("loc", 0, -math.inf), _Parameter("scale", 1)
_LOW = _Parameter("low", 0, -math.inf)

_METHODS = {
    "random": _Method("random_standard_uniform"),
    "uniform": _Method("random_uniform", (_LOW, _Parameter("high", 1)), REAL_INTERVAL),
    "integers": _Method("random_bounded_uint64_fill", (_LOW, _Parameter("high")), INTEGER_INTERVAL),
    "poisson": _Method("random_poisson", (_Parameter("lam", 1, most=1e18),), COUNTS),
    "geometric": _Method("random_geometric", (_Parameter("p", most=1),), COUNTS),
} | {
    name: _Method(f"random_{name}", parameters)
    for name, parameters in {
        "standard_normal": (),
        "standard_exponential": (),
        "standard_cauchy": (),
        "standard_gamma": (_Parameter("shape"),),
        "standard_t": (_Parameter("df"),),
        "chisquare": (_Parameter("df"),),
        "exponential": (_SCALE,),
        "rayleigh": (_SCALE,),
        "pareto": (_Parameter("a"),),
        "weibull": (_Parameter("a"),),
        "normal": (_LOCATION, _SCALE),
        "laplace": (_LOCATION, _SCALE),
        "gumbel": (_LOCATION, _SCALE),
        "logistic": (_LOCATION, _SCALE),
        "lognormal": (_Parameter("mean", 0, -math.inf), _Parameter("sigma", 1)),
        "gamma": (_Parameter("shape"), _SCALE),
        "beta": (_Parameter("a"), _Parameter("b")),
    }.items()
}


class DrawOpDef(HostOpDef):
    def infer(self, inputs: Sequence[Static], attrs: Attrs) -> list[Static]:
        sizes = vector(inputs[1], "size")
        return [Static(sizes and tuple([None if isinstance(size, int) and size < 0 else size for size in sizes]))]


class NativeDraw(NamedTuple):
    choice: Choice
    inputs: list[Traced]  # those of `draw_from_generator`, after the first


def native_draw(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> NativeDraw | None:
    """Return the native form of a valid call of a method, if it has one and its parameters are scalars."""
    method = _METHODS.get(name)
    names = [*(parameter.name for parameter in method.parameters), "size"] if method else []
    if not method or len(args) > len(names) or not kwargs.keys() <= set(names) or not _address_of(method.symbol):
        return None
    given = dict(zip(names, args, strict=False)) | kwargs
    if method.form == INTEGER_INTERVAL and given.get("high") is None:
        given |= {"low": 0, "high": given["low"]}
    first, second = (*method.parameters, _UNUSED, _UNUSED)[:2]
    dtype = np.int64 if method.form == INTEGER_INTERVAL else np.float64
    parameters = [_scalar(given.get(each.name, each.default), dtype) for each in (first, second)]
    size = given.get("size")
    sizes = [_scalar(x, np.int64) for x in (() if size is None else size if isinstance(size, tuple | list) else [size])]
    if any(x is None for x in parameters + sizes):
        return None
    params = fields(
        GeneratorParams,
        function=_address_of(method.symbol),
        form=method.form,
        first_above=first.above,
        first_most=first.most,
        second_above=second.above,
        second_most=second.most,
    )
    shape = as_traced(np.stack(sizes) if sizes else np.zeros(0, np.int64))
    return NativeDraw(generator_kernel(params), [shape, *parameters])


def _scalar(value: Any, dtype: type) -> Any:
    """Return a traced scalar of `dtype`, or None if `value` is no scalar that converts to it safely."""
    is_number = isinstance(value, Traced | float | np.number) or (isinstance(value, int) and abs(value) < 1 << 63)
    if not is_number or (x := as_traced(value)).rank != 0 or not np.can_cast(x.dtype, dtype):
        return None
    return cast(x, dtype)


@cache
def _address_of(symbol: str) -> int | None:
    """Return the address of one of NumPy's C functions.

    NumPy's manual has CFFI's users load these functions in the same way, under "Extending".
    """
    library = ctypes.CDLL(sys.modules[np.random.Generator.__module__].__file__)
    return ctypes.cast(library[symbol], ctypes.c_void_p).value if hasattr(library, symbol) else None
