"""NumPy's functions that make new arrays."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from jitflow.build.ndarray.dispatch import implements
from jitflow.build.ndarray.promotion import as_array, as_float, converted, result_type
from jitflow.build.ndarray.sizes import as_sizes, packed, shape_of, shape_vector, size_along
from jitflow.build.ndarray.values import Kind, Traced, Typing, apply, as_traced, cast, constant, op, traced_among

_LARGEST_CONSTANT = 4096  # elements; a larger array is filled as the function runs


def _new_array(x: Traced) -> Traced:
    return Traced(x.value, Kind(x.dtype, x.rank), is_array=True)


def element_dtype(x: Traced) -> np.dtype[Any]:
    """Return the dtype with which `x` enters `np.array`, where a Python number counts with its default one."""
    if x.typing is Typing.EITHER and x.dtype.kind in "iuf":
        return np.dtype(np.float64 if x.dtype.kind == "f" else np.uint64 if x.dtype == np.uint64 else np.int64)
    return x.dtype


@implements(np.array)
def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Traced:
    if isinstance(object, list | tuple) and any(True for _ in traced_among(object)):
        rows = [as_traced(row) for row in object]
        common = np.result_type(*map(element_dtype, rows)) if dtype is None else np.dtype(dtype)
        x = op("Pack", *[converted(row, common) for row in rows])
    else:
        x = as_traced(object)
        x = x if dtype is None else converted(x, np.dtype(dtype))
    x = x if x is object and x.is_array and not copy else _new_array(x)
    return x[(None,) * (ndmin - x.ndim)] if ndmin and ndmin > x.ndim else x


@implements(np.asarray, np.asanyarray, folds=False)
def asarray(a: Any, dtype: Any = None) -> Traced:
    return array(a, dtype, copy=None) if isinstance(a, Traced) else apply(np.array, a, dtype)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Traced:
    result = array(a, dtype, ndmin=1)
    if isinstance(a, Traced) and a.is_array:
        result.may_alias(a)
    return result


@implements(np.copy)
def copy(a: Any) -> Traced:
    return _new_array(as_traced(a))


@implements(np.astype, folds=False)
def astype(x: Traced, dtype: Any, /, *, copy: bool = True) -> Traced:
    result = as_array(cast(x, dtype))
    return result.snapshot() if copy else result


@implements(np.full, folds=False)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    sizes, value = as_sizes(shape), as_traced(fill_value)
    value = converted(value, value.dtype if dtype is None else np.dtype(dtype))
    is_known = value.is_constant and all(isinstance(size, int) for size in sizes)
    if is_known and math.prod(sizes) <= _LARGEST_CONSTANT:
        return constant(np.full(sizes, value.value))
    return _new_array(op("Fill", packed(sizes), value) if value.rank == 0 else op("BroadcastTo", value, packed(sizes)))


@implements(np.full_like, folds=False)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    x = as_traced(a)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    if shape is None and x.rank is None:
        return op("BroadcastTo", converted(fill_value, dtype), shape_vector(x))
    return full(shape_of(x) if shape is None else shape, fill_value, dtype)


def _filled(value: int, shape: Any, dtype: Any = None) -> Traced:
    return full(shape, value, np.dtype(dtype))


def _filled_like(value: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    return full_like(a, value, dtype, shape=shape)


implements(np.zeros, np.empty, folds=False)(partial(_filled, 0))
implements(np.ones, folds=False)(partial(_filled, 1))
implements(np.zeros_like, np.empty_like, folds=False)(partial(_filled_like, 0))
implements(np.ones_like, folds=False)(partial(_filled_like, 1))


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Traced:
    bounds = [as_array(x) for x in ((0, start, step) if stop is None else (start, stop, step))]
    if all(x.dtype.kind in "biu" for x in bounds):
        first, end, stride = (cast(x, np.int64) for x in bounds)
        # The op refuses an end before the start, where NumPy gives an empty array.
        end = as_traced(np.where(stride > 0, np.maximum(first, end), np.minimum(first, end)))
        return cast(op("Range", first, as_traced(end), stride), dtype or np.int64)
    first, end, stride = (cast(x, np.float64) for x in bounds)
    steps = apply(np.arange, apply(math.ceil, (end - first) / stride))
    return cast(first + steps * ((first + stride) - first), dtype or np.float64)


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Traced:
    common = result_type(as_traced(start), as_traced(stop), 0.0)
    first, last, count = as_array(cast(start, common)), as_array(cast(stop, common)), apply(operator.index, num)
    positions = apply(np.arange, count)[(slice(None), *[None] * max(first.ndim, last.ndim))]
    step = (last - first) / cast(np.maximum(count - bool(endpoint), 1), common)
    result = cast(positions, common) * step + first
    result = as_traced(np.where((positions == count - 1) & (positions > 0), last, result) if endpoint else result)
    return result if dtype is None else cast(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)


def _offsets(rows: Any, columns: Any) -> Any:
    """Return how far each element of a matrix lies above its main diagonal."""
    return apply(np.arange, columns) - apply(np.arange, rows)[:, None]


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Traced:
    return cast(_offsets(N, N if M is None else M) == k, dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Traced:
    return cast(_offsets(N, N if M is None else M) <= k, dtype)


implements(np.identity)(lambda n, dtype=float: eye(n, dtype=dtype))


def _triangle(is_kept: Any, m: Any, k: Any = 0) -> Traced:
    x = as_array(m)
    return as_traced(
        np.where(is_kept(_offsets(size_along(x, -min(x.ndim, 2)), size_along(x, -1)), k), x, x.dtype.type(0))
    )


implements(np.tril)(partial(_triangle, operator.le))
implements(np.triu)(partial(_triangle, operator.ge))


@implements(np.meshgrid)
def meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Traced, ...]:
    order = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        order[:2] = 1, 0
    lines = [np.ravel(as_array(x))[(slice(None), *[None] * (len(xi) - 1 - order[axis]))] for axis, x in enumerate(xi)]
    shape = packed([size_along(as_traced(lines[axis]), 0) for axis in order])
    return tuple([op("BroadcastTo", line, shape) for line in lines])


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Traced:
    column = as_array(x)[:, None]
    powers = apply(np.arange, size_along(column, 0) if N is None else N)
    return column ** (powers if increasing else powers[::-1])


@implements(np.logspace)
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Traced:
    return np.power(base, as_float(linspace(start, stop, num, endpoint)))
