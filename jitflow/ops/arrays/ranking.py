"""Ops that compare elements by size: the largest ones, and places in a sorted list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import scalar, shaped, valued, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, same_shape, unify


def _top_shapes(x: Static, k: Static) -> tuple[Shape, Shape]:
    count, shape = scalar(k, "k"), with_least_rank(x, 1, "input")
    size = shape[-1] if shape else None
    if count is not None and (count < 0 or (size is not None and count > size)):
        raise InvalidArgumentError(f"k must be from 0 to the size of the last axis, {size}, but is {count}")
    result = shape and (*shape[:-1], count)
    return result, result


@op(
    "TopKV2",
    "input: T, k: Tk -> values: T, indices: index_type",
    "T: real, Tk: int16|index = int32, index_type: int16|index = int32",
    shape=_top_shapes,
    widens=True,
)
def top_k(x: Array, k: Array, *, sorted: bool = True) -> tuple[Array, Array]:
    """Return the `k` largest elements of each row, with their indices.

    Of equal elements the earlier comes first, and NaN counts as the largest.
    """
    _top_shapes(shaped(x), valued(k))
    backwards = np.argsort(widened(x)[..., ::-1], kind="stable")
    indices = x.shape[-1] - 1 - backwards[..., ::-1][..., : k.item()]
    return np.take_along_axis(x, indices, -1), indices


@op(
    "TopK",
    "input: T -> values: T, indices: int32",
    "T: real",
    shape=lambda x, *, k: _top_shapes(x, valued(np.array(k))),
)
def top_k_fixed(x: Array, *, k: int, sorted: bool = True) -> tuple[Array, Array]:
    return top_k(x, np.array(k))


def _nth_shape(x: Static, n: Static) -> Shape:
    place, shape = scalar(n, "n"), with_least_rank(x, 1, "input")
    size = shape[-1] if shape else None
    if place is not None and (place < 0 or (size is not None and place >= size)):
        raise InvalidArgumentError(f"n = {place} is not in [0, {size})")
    return shape and shape[:-1]


@op("NthElement", "input: T, n: int32 -> values: T", "T: real", check=_nth_shape)
def nth_element(x: Array, n: Array, *, reverse: bool = False) -> Array:
    place = x.shape[-1] - 1 - n.item() if reverse else n.item()
    return np.partition(widened(x), place)[..., place]


def _in_top_shape(predictions: Static, targets: Static, k: Static | None = None) -> Shape:
    if k:
        scalar(k, "k")
    return unify(with_rank(predictions, 2, "predictions")[:1], with_rank(targets, 1, "targets"))


@op("InTopKV2", "predictions: float32, targets: T, k: T -> precision: bool", "T: index = int32", shape=_in_top_shape)
def in_top_k(predictions: Array, targets: Array, k: Array) -> Array:
    """Return False where the target is out of range or a prediction is not finite."""
    _in_top_shape(shaped(predictions), shaped(targets), shaped(k))
    result = (targets >= 0) & (targets < predictions.shape[1]) & np.isfinite(predictions).all(axis=1)
    scores = predictions[result, targets[result]]
    result[result.copy()] = (predictions[result] > scores[:, None]).sum(axis=1) < k
    return result


@op("InTopK", "predictions: float32, targets: T -> precision: bool", "T: index = int32", shape=_in_top_shape)
def in_top_k_fixed(predictions: Array, targets: Array, *, k: int) -> Array:
    return in_top_k(predictions, targets, np.array(k))


def _bound_shape(sorted_inputs: Static, values: Static) -> Shape:
    (rows, _), shape = with_rank(sorted_inputs, 2, "sorted_inputs"), with_rank(values, 2, "values")
    return unify((rows, None), shape)


def _bound_kernel(side: Literal["left", "right"]) -> Callable[..., Array]:
    def kernel(sorted_inputs: Array, values: Array) -> Array:
        """Do a plain binary search, since `np.searchsorted` orders NaN otherwise than TensorFlow does."""
        _bound_shape(shaped(sorted_inputs), shaped(values))
        count = sorted_inputs.shape[1]
        low, high = np.zeros(values.shape, np.int64), np.full(values.shape, count)
        for _ in range(count.bit_length() if values.size else 0):
            middle = (low + high) // 2
            edges = np.take_along_axis(sorted_inputs, np.minimum(middle, count - 1), 1)
            is_later = (low < high) & (edges < values if side == "left" else ~(values < edges))
            low, high = np.where(is_later, middle + 1, low), np.where(is_later, high, middle)
        return low

    return kernel


_BOUND_ARGS = "sorted_inputs: T, values: T -> output: out_type"
op("LowerBound", _BOUND_ARGS, "T: real, out_type: index = int32", shape=_bound_shape)(_bound_kernel("left"))
op("UpperBound", _BOUND_ARGS, "T: real, out_type: index = int32", shape=_bound_shape)(_bound_kernel("right"))


@op("Bucketize", "input: T -> output: int32", "T: index|float32|float64", shape=same_shape)
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidArgumentError("boundaries must be sorted")
    return np.searchsorted(edges, x if x.dtype == np.float64 else x.astype(np.float32), "right")
