"""Exponentials, logarithms, and circular and hyperbolic functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow.ops.maths.elementwise import binary, elementwise, unary
from jitflow.ops.maths.primitives import Scalar


def _define(name: str, ufunc: np.ufunc, cost: int, **traits: Any) -> None:
    unary(name, "float|complex", cost=cost, **traits)(lambda x: ufunc(x))


_define("Exp", np.exp, 20, derivative=lambda ops, x, y: y)
_define("Expm1", np.expm1, 20, derivative=lambda ops, x, y: ops.Exp(x))
_define("Log", np.log, 20, derivative=lambda ops, x, y: 1 / x)
_define("Log1p", np.log1p, 20, derivative=lambda ops, x, y: 1 / (1 + x))
_define("Sin", np.sin, 50, derivative=lambda ops, x, y: ops.Cos(x))
_define("Cos", np.cos, 50, derivative=lambda ops, x, y: -ops.Sin(x))
_define("Tan", np.tan, 50, derivative=lambda ops, x, y: 1 + y * y)
_define("Asin", np.arcsin, 500, derivative=lambda ops, x, y: 1 / ops.Sqrt(1 - x * x))
_define("Acos", np.arccos, 500, derivative=lambda ops, x, y: -1 / ops.Sqrt(1 - x * x))
_define("Atan", np.arctan, 500, derivative=lambda ops, x, y: 1 / (1 + x * x))
_define("Sinh", np.sinh, 500, derivative=lambda ops, x, y: ops.Cosh(x))
_define("Cosh", np.cosh, 500, derivative=lambda ops, x, y: ops.Sinh(x))
_define("Asinh", np.arcsinh, 500, derivative=lambda ops, x, y: 1 / ops.Cosh(y))
_define("Acosh", np.arccosh, 500, derivative=lambda ops, x, y: 1 / ops.Sinh(y))
_define("Atanh", np.arctanh, 500, derivative=lambda ops, x, y: 1 / (1 - x * x))
_define("Tanh", np.tanh, 20, gradient=lambda ops, dy, x, y: ops.TanhGrad(ops.conj(y, y), dy))


@elementwise(
    "Atan2",
    "y: T, x: T -> z: T",
    "T: float",
    gradient=lambda ops, dy, y, x, z: (dy * x / (x * x + y * y), -dy * y / (x * x + y * y)),
    cost=500,
)
def atan2(y: Scalar, x: Scalar) -> Scalar:
    return np.arctan2(y, x)


@binary(
    "Xlogy",
    "float|complex",
    gradient=lambda ops, dy, x, y, z: (dy * ops.conj(ops.Log(y), x), dy * ops.conj(ops.Xdivy(x, y), x)),
    cost=20,
)
def xlogy(x: Scalar, y: Scalar) -> Scalar:
    return np.where(x == 0, x, x * np.log(y))


@binary(
    "Xlog1py",
    "float|complex",
    gradient=lambda ops, dy, x, y, z: (dy * ops.conj(ops.Log1p(y), x), dy * ops.conj(ops.Xdivy(x, 1 + y), x)),
    cost=20,
)
def xlog1py(x: Scalar, y: Scalar) -> Scalar:
    return np.where(x == 0, x, x * np.log1p(y))
