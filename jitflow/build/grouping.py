"""Sorting, searching and counting."""

from __future__ import annotations

from typing import NamedTuple

from jitflow import dtypes
from jitflow.build.arrays import reshape, reverse, shape, transpose
from jitflow.build.core import DTypeLike, TensorLike, all_axes, apply_op, call, composite, convert_to_tensor, need_rank
from jitflow.build.maths import cast, maximum, minimum
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import normal_axis


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


class UniqueWithCounts(NamedTuple):
    y: Tensor
    idx: Tensor
    count: Tensor  # type: ignore[assignment]  # TensorFlow's name, though tuples have a method of it


def top_k(
    input: TensorLike,
    k: TensorLike = 1,
    sorted: bool = True,
    index_type: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> TopK:
    """Return the `k` largest elements along the last axis, and their positions."""
    return TopK(*apply_op("TopKV2", [input, k], {"sorted": sorted, "index_type": as_dtype(index_type)}, name).outputs)


def in_top_k(targets: TensorLike, predictions: TensorLike, k: TensorLike, name: str | None = None) -> Tensor:
    """Return, for each row, whether its target is among its `k` highest predictions."""
    return call("InTopKV2", predictions, targets, k, name=name)


@composite
def argsort(
    values: TensorLike, axis: int = -1, direction: str = "ASCENDING", stable: bool = False, name: str | None = None
) -> Tensor:
    """Return the positions that would sort `values` along `axis`. Equal elements always keep their order."""
    return _sorted(convert_to_tensor(values), axis, direction, 1, name)


@composite
def sort(values: TensorLike, axis: int = -1, direction: str = "ASCENDING", name: str | None = None) -> Tensor:
    """Return `values` in order along `axis`."""
    return _sorted(convert_to_tensor(values), axis, direction, 0, name)


def _sorted(x: Tensor, axis: int, direction: str, output: int, name: str | None) -> Tensor:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise InvalidArgumentError(f"direction must be 'ASCENDING' or 'DESCENDING', not {direction!r}")
    if axis != -1:
        order = list(range(need_rank(x, "sorting along another axis than -1")))
        axis = normal_axis(axis, len(order))
        order[axis], order[-1] = order[-1], order[axis]
        return transpose(_sorted(transpose(x, order), -1, direction, output, None), order, name=name)
    if direction == "DESCENDING":
        return top_k(x, shape(x)[-1], name=name)[output]
    # Negating would put NaN first, and overflow on the lowest integer. Reversing twice keeps equal elements in order.
    count = shape(x)[-1]
    result = reverse(top_k(reverse(x, [-1]), count)[output], [-1], name=None if output else name)
    return call("Sub", count - 1, result, name=name) if output else result


@composite
def searchsorted(
    sorted_sequence: TensorLike,
    values: TensorLike,
    side: str = "left",
    out_type: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Return where along the last axis each value would go to keep the order."""
    if side not in ("left", "right"):
        raise InvalidArgumentError(f"side must be 'left' or 'right', not {side!r}")
    sequence = convert_to_tensor(sorted_sequence)
    values = convert_to_tensor(values, sequence.dtype)
    rows = [reshape(x, [call("Prod", shape(x)[:-1], 0), shape(x)[-1]]) for x in (sequence, values)]
    found = call("LowerBound" if side == "left" else "UpperBound", *rows, out_type=as_dtype(out_type))
    return reshape(found, shape(values), name)


def unique(x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None) -> Unique:
    """Return the distinct elements of a vector in order of appearance, and where in those each element is."""
    return Unique(*apply_op("Unique", [x], {"out_idx": as_dtype(out_idx)}, name).outputs)


def unique_with_counts(x: TensorLike, out_idx: DTypeLike = dtypes.int32, name: str | None = None) -> UniqueWithCounts:
    """Work like `unique`, with how often each occurs."""
    return UniqueWithCounts(*apply_op("UniqueWithCounts", [x], {"out_idx": as_dtype(out_idx)}, name).outputs)


@composite
def bincount(
    arr: TensorLike,
    weights: TensorLike = None,
    minlength: TensorLike = None,
    maxlength: TensorLike = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Return how often each number from 0 up occurs in `arr`, or the sum of its `weights`."""
    numbers = cast(arr, dtypes.int32)
    count = maximum(call("Max", numbers, all_axes(numbers)) + 1, 0 if minlength is None else minlength)
    weights = convert_to_tensor([], dtype) if weights is None else weights
    return call("Bincount", numbers, count if maxlength is None else minimum(count, maxlength), weights, name=name)


def histogram_fixed_width(
    values: TensorLike,
    value_range: TensorLike,
    nbins: TensorLike = 100,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Count the values in each of `nbins` equal parts of `value_range`. Those outside it count at its ends."""
    return call("HistogramFixedWidth", values, value_range, nbins, dtype=as_dtype(dtype), name=name)


@composite
def confusion_matrix(
    labels: TensorLike,
    predictions: TensorLike,
    num_classes: TensorLike = None,
    weights: TensorLike = None,
    dtype: DTypeLike = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    """Return how often each label, a row, met each prediction, a column; or the sum of the `weights` of those cases."""
    points = call("Pack", *[reshape(cast(x, dtypes.int64), [-1]) for x in (labels, predictions)], axis=1)
    count = call("Max", points, [0, 1]) + 1 if num_classes is None else cast(num_classes, dtypes.int64)
    amounts = call("OnesLike", points[:, 0]) if weights is None else reshape(weights, [-1])
    return call("ScatterNd", points, cast(amounts, dtype), [count, count], name=name)


def unravel_index(indices: TensorLike, dims: TensorLike, name: str | None = None) -> Tensor:
    """Return flat positions as coordinates in the shape `dims`."""
    return call("UnravelIndex", indices, dims, name=name)
