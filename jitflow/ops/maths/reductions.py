"""Ops that reduce a tensor along some of its axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import distinct_axes, unless_wrapped
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import Kernel, op
from jitflow.ops.maths.activations import has_channels_first
from jitflow.ops.maths.primitives import is_complex, is_integer, truncate_divide
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, element_count, normal_axis, scalar_shape, shape_text


def reduced_axes(indices: Iterable[Any], rank: int) -> tuple[int, ...]:
    return tuple(sorted(distinct_axes(indices, rank, "reduction_indices")))


def value_range(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Return the lowest and the highest value of a real or boolean type."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def _reduced_shape(x: Static, indices: Static, *, keep_dims: bool) -> Shape:
    if x.shape is None:
        return None
    if indices.items is not None and None not in indices.items:
        axes = reduced_axes(indices.items, len(x.shape))
        return tuple(1 if axis in axes else n for axis, n in enumerate(x.shape) if keep_dims or axis not in axes)
    if keep_dims:
        return tuple(1 if size == 1 else None for size in x.shape)
    count = element_count(indices.shape)
    return None if count is None else (None,) * (len(x.shape) - count)


def _product_static(x: Static, indices: Static, *, keep_dims: bool, T: DType) -> Static:
    """Return what is known about a product.

    Graphs multiply out parts of a shape to flatten a tensor, so that product is worth knowing.
    """
    shape = _reduced_shape(x, indices, keep_dims=keep_dims)
    if T.is_integer and x.rank == 1 and indices.items in ((0,), (-1,)) and x.items and None not in x.items:
        return Static(shape, known_items=(unless_wrapped(math.prod(x.items), T, x.items),))
    return Static(shape)


def _reduction(
    name: str, types: str, shape: Callable[..., Any] = _reduced_shape, **traits: Any
) -> Callable[[Kernel], Kernel]:
    dtype, limit = ("bool", "") if types == "bool" else ("T", f"T: {types}, ")
    args = f"input: {dtype}, reduction_indices: Tidx -> output: {dtype}"
    return op(name, args, limit + "Tidx: index = int32", shape=shape, widens=True, **traits)


def _axes(x: Array, indices: Array) -> tuple[int, ...]:
    return reduced_axes(indices.ravel().tolist(), x.ndim)


def _total(x: Array, axes: tuple[int, ...], keep_dims: bool = False) -> Array:
    """Return a sum, which for integers is taken in 64 bits."""
    wide: Any = widened(x)
    # NumPy sums pairwise only along the last axes; elsewhere the error would grow with the length.
    is_pairwise = not axes or axes[0] == x.ndim - len(axes)
    return wide.sum(axes, None if is_pairwise or wide.dtype != np.float32 else np.float64, keepdims=keep_dims)


@_reduction("Sum", "number", reducer="Sum")
def reduce_sum(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
    return _total(x, _axes(x, indices), keep_dims).astype(x.dtype)


@_reduction("Mean", "number", reducer="Sum")
def reduce_mean(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
    axes = _axes(x, indices)
    total, count = _total(x, axes, keep_dims), math.prod(x.shape[axis] for axis in axes)
    if is_integer(x):
        return truncate_divide(total, max(count, 1))
    return total if is_complex(x) and not count else total / count


@_reduction("Prod", "number", _product_static, reducer="Prod", shape_arithmetic=True)
def reduce_prod(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
    return widened(x).prod(_axes(x, indices), keepdims=keep_dims).astype(x.dtype)


@_reduction("Max", "real", reducer="Max")
@_reduction("Any", "bool", reducer="Max")
def reduce_max(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
    return widened(x).max(_axes(x, indices), keepdims=keep_dims, initial=value_range(x.dtype)[0])


@_reduction("Min", "real", reducer="Min")
@_reduction("All", "bool", reducer="Min")
def reduce_min(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
    return widened(x).min(_axes(x, indices), keepdims=keep_dims, initial=value_range(x.dtype)[1])


@_reduction("EuclideanNorm", "number")
def euclidean_norm(x: Array, indices: Array, *, keep_dims: bool = False) -> Array:
    x = widened(x)
    squares = _total(np.asarray(x * np.conj(x)), _axes(x, indices), keep_dims).astype(x.dtype)
    return np.sqrt(squares.astype(np.float64) if is_integer(x) else squares)


@op("L2Loss", "t: T -> output: T", "T: float", shape=scalar_shape, widens=True)
def l2_loss(x: Array) -> Array:
    return np.square(widened(x)).sum() / 2


def _channel_axis(shape: tuple[int | None, ...], data_format: str) -> int:
    if len(shape) < 2:
        raise InvalidArgumentError(f"the gradient must have at least 2 axes, but has shape {shape_text(shape)}")
    return 1 if has_channels_first(data_format) else len(shape) - 1


def _bias_shape(dy: Static, *, data_format: str) -> Shape:
    return (None if dy.shape is None else dy.shape[_channel_axis(dy.shape, data_format)],)


@op("BiasAddGrad", "out_backprop: T -> output: T", "T: number", shape=_bias_shape, widens=True)
def bias_add_gradient(dy: Array, *, data_format: str = "NHWC") -> Array:
    channels = _channel_axis(dy.shape, data_format)
    return _total(dy, tuple(axis for axis in range(dy.ndim) if axis != channels)).astype(dy.dtype)


def _position_shape(x: Static, axis: Static) -> Shape:
    if axis.shape:
        raise InvalidArgumentError(f"the axis must be a scalar, but has shape {shape_text(axis.shape)}")
    return _reduced_shape(x, axis, keep_dims=False)


def _position_op(name: str) -> Callable[[Kernel], Kernel]:
    types = "T: real|bool, Tidx: int16|index = int32, output_type: int16|uint16|index = int64"
    return op(name, "input: T, dimension: Tidx -> output: output_type", types, shape=_position_shape, widens=True)


def _position(find: Callable[[Array, int], Array], x: Array, dimension: Array, worst: Any) -> Array:
    """Return the index of the extreme value. NaN never wins, and of equal values the first does."""
    _position_shape(Static(), Static(dimension.shape))
    axis = normal_axis(int(dimension), x.ndim)
    if not x.shape[axis]:
        raise InvalidArgumentError(f"axis {axis} of shape {shape_text(x.shape)} is empty")
    x = widened(x)
    return find(np.where(np.isnan(x), worst, x) if x.dtype.kind == "f" else x, axis)


@_position_op("ArgMax")
def argmax(x: Array, dimension: Array) -> Array:
    return _position(np.argmax, x, dimension, -math.inf)


@_position_op("ArgMin")
def argmin(x: Array, dimension: Array) -> Array:
    return _position(np.argmin, x, dimension, math.inf)
