"""Exponentials, logarithms, and circular and hyperbolic functions."""

from __future__ import annotations

import numpy as np

from jitflow.ops.maths.elementwise import binary, elementwise, unary
from jitflow.ops.maths.primitives import Scalar

_UFUNCS = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
}


def _define(name: str, ufunc: np.ufunc) -> None:
    unary(name, "float|complex")(lambda x: ufunc(x))


for _name, _ufunc in _UFUNCS.items():
    _define(_name, _ufunc)


@elementwise("Atan2", "y: T, x: T -> z: T", "T: float")
def atan2(y: Scalar, x: Scalar) -> Scalar:
    return np.arctan2(y, x)


@binary("Xlogy", "float|complex")
def xlogy(x: Scalar, y: Scalar) -> Scalar:
    return np.where(x == 0, x, x * np.log(y))


@binary("Xlog1py", "float|complex")
def xlog1py(x: Scalar, y: Scalar) -> Scalar:
    return np.where(x == 0, x, x * np.log1p(y))
