"""Reductions, scans along an axis, and ranking."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from jitflow import dtypes
from jitflow.ops.onnx.arithmetic import absolute
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import Ints, expand_dims, ints, move_axis, reduced, scalar, size_of, squeeze, where
from jitflow.ops.onnx.values import Value, cast, constant, op, op_outputs

Reduction = Callable[[Value, list[int], bool], Value]


def _in_floats(reduction: Reduction) -> Reduction:
    def reduce(x: Value, axes: list[int], keep: bool) -> Value:
        return cast(reduction(x if x.dtype.is_floating else cast(x, dtypes.float64), axes, keep), x.dtype)

    return reduce


def _log_sum_exp(x: Value, axes: list[int], keep: bool) -> Value:
    largest = op("StopGradient", reduced("Max", x, axes))
    shift = where(op("IsFinite", largest), largest, 0)
    y = op("Log", reduced("Sum", op("Exp", x - shift), axes)) + shift
    return y if keep or not axes else squeeze(y, *axes)


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": lambda x, *how: reduced("Sum", x, *how),
    "Mean": lambda x, *how: reduced("Mean", x, *how),
    "Prod": lambda x, *how: reduced("Prod", x, *how),
    "Max": lambda x, *how: reduced("Any" if x.dtype is dtypes.bool_ else "Max", x, *how),
    "Min": lambda x, *how: reduced("All" if x.dtype is dtypes.bool_ else "Min", x, *how),
    "SumSquare": lambda x, *how: reduced("Sum", op("Square", x), *how),
    "L1": lambda x, *how: reduced("Sum", absolute(x), *how),
    "L2": _in_floats(lambda x, *how: op("Sqrt", reduced("Sum", op("Square", x), *how))),
    "LogSum": _in_floats(lambda x, *how: op("Log", reduced("Sum", x, *how))),
    "LogSumExp": _in_floats(_log_sum_exp),
}


def _map_reduction(name: str, reduction: Reduction) -> None:
    @mapping(f"Reduce{name}")
    def reduce(x: Value, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
        chosen = [] if isinstance(axes, Value) and axes.shape == (0,) else ints(axes)
        return reduction(x, chosen if chosen or noop_with_empty_axes else list(range(x.rank)), bool(keepdims))


for _name, _reduction in _REDUCTIONS.items():
    _map_reduction(_name, _reduction)


def _map_position(name: str) -> None:
    @mapping(name)
    def position(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        if select_last_index:
            y = size_of(x, axis) - 1 - op(name, op("ReverseV2", x, [axis]), axis)
        else:
            y = op(name, x, axis)
        return expand_dims(y, axis) if keepdims else y


def _map_scan(operator: str, name: str) -> None:
    @mapping(operator)
    def scan(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        return op(name, x, scalar(axis), exclusive=bool(exclusive), reverse=bool(reverse))


_map_position("ArgMax")
_map_position("ArgMin")
_map_scan("CumSum", "Cumsum")
_map_scan("CumProd", "Cumprod")


@mapping("TopK")
def top_k(x: Value, k: Value | int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    def ordered(y: Value) -> Value:
        return y if largest else op("Neg" if y.dtype.is_floating else "Invert", y)

    count = scalar(cast(k, dtypes.int32))
    values, indices = op_outputs("TopKV2", ordered(move_axis(x, axis, -1)), count)
    return [move_axis(y, -1, axis) for y in (ordered(values), cast(indices, dtypes.int64))]


@mapping("Unique", keeps_halves=True)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    array, along = (x.array.ravel(), 0) if axis is None else (x.array, axis)
    # Ranks stand in for the elements, since NumPy cannot compare slices of strings.
    ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=along)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    positions = (first[order], np.argsort(order)[inverse.ravel()], counts[order])
    return [constant(array.take(first[order], along), x.dtype), *(constant(y, dtypes.int64) for y in positions)]
