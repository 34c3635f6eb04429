"""NumPy's reductions and scans, with its dtypes, its default axes and its treatment of NaN and of empty arrays."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build.ndarray.dispatch import implements
from jitflow.build.ndarray.promotion import as_array, as_float
from jitflow.build.ndarray.shapes import along
from jitflow.build.ndarray.sizes import axes_of, axis_of, size_along, size_of
from jitflow.build.ndarray.values import Traced, apply, as_traced, cast, checked, op


def _reduced(name: str, x: Traced, axis: Any, keepdims: bool) -> Traced:
    if x.rank is None and axis is None and not keepdims:
        return op(name, op("Reshape", x, [-1]), [0])
    axes = list(range(x.ndim)) if axis is None else axes_of(x, axis)
    return op(name, x, np.array(axes, np.int32), keep_dims=bool(keepdims))


def _count(x: Traced, axis: Any) -> Any:
    """Return how many elements go into each result."""
    if axis is None:
        return size_of(x)
    return reduce(operator.mul, [size_along(x, each) for each in axes_of(x, axis)] or [1])


def _widened(a: Any, dtype: Any) -> Traced:
    x = as_array(a)
    return cast(x, dtype or {"b": np.int64, "i": np.int64, "u": np.uint64}.get(x.dtype.kind, x.dtype))


def _accumulate(name: str, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduced(name, _widened(a, dtype), axis, keepdims)


def _extreme(name: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Traced:
    x = as_array(a)
    result = _reduced({"Max": "Any", "Min": "All"}[name] if x.dtype.kind == "b" else name, x, axis, keepdims)
    if initial is not None:
        return (np.maximum if name == "Max" else np.minimum)(result, cast(initial, x.dtype))
    return checked(result, _count(x, axis) == 0, "zero-size array to a reduction operation which has no identity")


def _logical(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduced(name, cast(as_array(a), np.bool_), axis, keepdims)


implements(np.sum)(partial(_accumulate, "Sum"))
implements(np.prod)(partial(_accumulate, "Prod"))
implements(np.max, np.amax)(partial(_extreme, "Max"))
implements(np.min, np.amin)(partial(_extreme, "Min"))
implements(np.all)(partial(_logical, "All"))
implements(np.any)(partial(_logical, "Any"))
implements(np.ptp)(lambda a, axis=None, **more: np.max(a, axis, **more) - np.min(a, axis, **more))
implements(np.count_nonzero)(lambda a, axis=None, **more: np.sum(as_array(a) != 0, axis, **more))
implements(np.allclose)(lambda *args, **more: apply(bool, np.all(apply(np.isclose, *args, **more))))


def _by_ufunc(function: Any, array: Any, axis: Any = 0, **options: Any) -> Traced:
    return apply(function, array, axis, **options)


for _method, _function in {
    np.add.reduce: np.sum,
    np.multiply.reduce: np.prod,
    np.maximum.reduce: np.max,
    np.minimum.reduce: np.min,
    np.logical_and.reduce: np.all,
    np.logical_or.reduce: np.any,
    np.add.accumulate: np.cumsum,
    np.multiply.accumulate: np.cumprod,
}.items():
    implements(_method)(partial(_by_ufunc, _function))


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Traced:
    right = as_array(b)
    return ufunc(as_array(a)[(..., *[None] * right.ndim)], right)


for _ufunc in (np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.equal):
    implements(_ufunc.outer)(partial(_outer, _ufunc))


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Traced:
    return _reduced("Mean", as_float(a) if dtype is None else cast(as_array(a), dtype), axis, keepdims)


@implements(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Traced:
    x = as_float(a) if dtype is None else cast(as_array(a), dtype)
    deviation = x - mean(x, axis, keepdims=True)
    squares = np.square(np.abs(deviation) if x.dtype.kind == "c" else deviation)
    return _reduced("Sum", squares, axis, keepdims) / cast(np.maximum(_count(x, axis) - ddof, 0), squares.dtype)


implements(np.std)(lambda a, *args, **more: np.sqrt(apply(np.var, a, *args, **more)))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Traced:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, shares = as_float(a), as_array(weights)
    if shares.ndim != x.ndim:
        shares = as_traced(np.expand_dims(shares, tuple(each for each in range(x.ndim) if each != axis_of(x, axis))))
    total = np.sum(shares, axis, keepdims=keepdims)
    return np.sum(x * shares, axis, keepdims=keepdims) / checked(total, total == 0, "division by zero")


def _without_nan(a: Any, replacement: float) -> Traced:
    x = as_array(a)
    return as_traced(np.where(np.isnan(x), replacement, x) if x.dtype.kind == "f" else x)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Traced:
    x = as_float(a)
    return np.nansum(x, axis, keepdims=keepdims) / cast(np.sum(~np.isnan(x), axis, keepdims=keepdims), x.dtype)


def _nan_extreme(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Traced:
    x = as_array(a)
    result = _extreme(name, _without_nan(x, -math.inf if name == "Max" else math.inf), axis, keepdims=keepdims)
    return as_traced(
        np.where(np.all(np.isnan(x), axis, keepdims=keepdims), math.nan, result) if x.dtype.kind == "f" else result
    )


implements(np.nansum)(lambda a, axis=None, **more: np.sum(_without_nan(a, 0), axis, **more))
implements(np.nanmax)(partial(_nan_extreme, "Max"))
implements(np.nanmin)(partial(_nan_extreme, "Min"))


def _position(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Traced:
    whole = as_array(a)
    x = op("Reshape", whole, [-1]) if axis is None else whole
    at = axis_of(x, axis or 0)
    result = op(name, cast(x, np.uint8) if x.dtype.kind == "b" else x, at, output_type=dtypes.int64)
    if x.dtype.kind == "f":  # NumPy stops at the first NaN, which the op passes over
        is_nan = np.isnan(x)
        result = as_traced(np.where(np.any(is_nan, at), _position("ArgMax", is_nan, at), result))
    return as_traced(np.expand_dims(result, tuple(range(whole.ndim)) if axis is None else at) if keepdims else result)


implements(np.argmax)(partial(_position, "ArgMax"))
implements(np.argmin)(partial(_position, "ArgMin"))


def _scan(name: str, a: Any, axis: Any = None, dtype: Any = None) -> Traced:
    x = _widened(np.ravel(a) if axis is None else a, dtype)
    return op(name, x, axis_of(x, axis or 0))


implements(np.cumsum)(partial(_scan, "Cumsum"))
implements(np.cumprod)(partial(_scan, "Cumprod"))


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Traced:
    heights = as_array(y)
    axis = axis_of(heights, axis)
    if x is not None:
        points = as_array(x)
        dx = (
            np.diff(points, axis=axis)
            if points.ndim > 1
            else np.diff(points)[(..., *[None] * (heights.ndim - 1 - axis))]
        )
    return np.sum(dx * (heights[along(axis, slice(1, None))] + heights[along(axis, slice(-1))]) / 2.0, axis)


@implements(np.cov)
def cov(m: Any, *, rowvar: bool = True, ddof: Any = 1) -> Traced:
    x = cast(as_traced(m), np.result_type(as_traced(m).dtype, np.float64))
    if x.ndim == 1:
        return var(x, ddof=ddof)
    rows = as_traced(x if rowvar else np.transpose(x))
    centred = rows - mean(rows, 1, keepdims=True)
    return np.squeeze(centred @ np.conj(np.transpose(centred)) / (size_along(rows, 1) - ddof))
