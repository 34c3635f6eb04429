"""NumPy's sorting, searching and counting."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build import grouping
from jitflow.build.ndarray.dispatch import implements
from jitflow.build.ndarray.promotion import as_array, as_float, promoted
from jitflow.build.ndarray.sizes import axis_of, shape_vector, size_along
from jitflow.build.ndarray.values import Traced, apply, as_traced, cast, checked, op, traced


def _sorted(builder: Any, a: Any, axis: int | None) -> Traced:
    x = as_traced(np.ravel(as_array(a)) if axis is None else as_array(a))
    at = axis_of(x, -1 if axis is None else axis)
    return traced(builder((cast(x, np.uint8) if x.dtype.kind == "b" else x).tensor, -1 if at == x.ndim - 1 else at))


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Traced:
    return cast(_sorted(grouping.sort, a, axis), as_array(a).dtype)


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Traced:
    """Return the indices that sort an array. Equal elements keep their order, whatever the kind."""
    return cast(_sorted(grouping.argsort, a, axis), np.int64)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Traced:
    sequence, values = promoted(as_array(a), as_array(v))
    rows = sequence[None], op("Reshape", values, [1, -1])
    found = op({"left": "LowerBound", "right": "UpperBound"}[side], *rows, out_type=dtypes.int64)
    return op("Reshape", found, shape_vector(values))


@implements(np.unique)
def unique(ar: Any, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
    x = as_array(ar)
    ordered = sort(x, None)
    later, earlier = ordered[1:], ordered[:-1]
    is_new = (later != earlier) & ~np.isnan(earlier)
    starts = np.flatnonzero(np.concatenate([np.ones_like(ordered[:1], bool), is_new]))
    results = [ordered[starts]]
    if return_inverse:
        results.append(searchsorted(results[0], x))
    if return_counts:
        results.append(np.diff(np.append(starts, size_along(ordered, 0))))
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Traced:
    bins = as_array(x)
    if bins.dtype.kind not in "biu":
        raise TypeError(f"np.bincount takes integers, not {bins.dtype}")
    bins = cast(bins, np.int64)
    bins = checked(bins, bins < 0, "np.bincount takes no negative elements")
    counts = np.ones_like(bins) if weights is None else cast(weights, np.float64)
    return op("UnsortedSegmentSum", counts, bins, np.maximum(np.max(bins, initial=-1) + 1, minlength))


@implements(np.isin)
def isin(element: Any, test_elements: Any) -> Traced:
    return np.any(as_array(element)[..., None] == np.ravel(as_array(test_elements)), -1)


def _quantile(scale: float, a: Any, q: Any, axis: int | None = None) -> Traced:
    x = as_float(a)
    ordered = np.moveaxis(sort(x, axis), axis or 0, 0)
    shares, last = as_float(q) / scale, size_along(ordered, 0) - 1
    position = checked(shares, (shares < 0) | (shares > 1), "the quantile is out of range") * last
    below = cast(np.floor(position), np.int64)
    low, high = ordered[below], ordered[np.minimum(below + 1, last)]
    weight = as_array(position - below)[(..., *[None] * (ordered.ndim - 1))]
    weight = cast(weight, np.result_type(x, q) if np.ndim(q) == 0 else np.float64)
    return as_traced(np.where(np.isnan(ordered[-1]), np.nan, np.where(weight == 0, low, low + (high - low) * weight)))


implements(np.quantile)(partial(_quantile, 1.0))
implements(np.percentile)(partial(_quantile, 100.0))


@implements(np.median)
def median(a: Any, axis: int | None = None) -> Traced:
    ordered = np.moveaxis(sort(as_float(a), axis), axis or 0, 0)
    count = size_along(ordered, 0)
    return as_traced(np.where(np.isnan(ordered[-1]), np.nan, (ordered[(count - 1) // 2] + ordered[count // 2]) / 2))


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Traced:
    points, knots, values = (cast(as_array(each), np.float64) for each in (x, xp, fp))
    last = size_along(knots, 0) - 1
    below = np.clip(apply(np.searchsorted, knots, points, "right") - 1, 0, last)
    above = np.minimum(below + 1, last)
    slope = (values[above] - values[below]) / np.where(above == below, 1, knots[above] - knots[below])
    inside = values[below] + slope * (points - knots[below])
    return np.where(points <= knots[0], values[0], np.where(points >= knots[-1], values[-1], inside))
