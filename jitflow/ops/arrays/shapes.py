"""Ops that read a shape, or change it and leave the elements where they are."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import (
    Size,
    Sizes,
    carried,
    exact,
    product,
    scalar_or_vector,
    shaped,
    unknown_sizes,
    valid_shape,
    valued,
    vector,
)
from jitflow.ops.attrs import Shape, ShapeAttr
from jitflow.ops.definition import op
from jitflow.ops.static import Static, broadcast, compatible, element_count, normal_axis, shape_text, unify
from jitflow.ops.symbolic import differ
from jitflow.ops.traits import Gradient

_OUT_TYPE = "out_type: index = int32"


def _fitting(sizes: Sizes, out_type: DType) -> Sizes:
    if any(isinstance(size, int) and size >> (8 * out_type.itemsize - 1) for size in sizes):
        raise InvalidArgumentError(f"{shape_text(sizes)} does not fit in {out_type}; use out_type int64")
    return sizes


def _real_shape(x: Any) -> tuple[int, ...]:
    """Return a tensor's shape. The handle of an old TensorArray counts as a scalar, though its dtype is string."""
    return x.shape if isinstance(x, np.ndarray | np.generic) else ()


def _shape_static(x: Static, *, out_type: DType) -> Static:
    return Static((x.rank,), known_items=None if x.shape is None else _fitting(x.shape, out_type))


@op("Shape", "input: T -> output: out_type", _OUT_TYPE, shape=_shape_static, reads_shapes=True)
def shape_of(x: Array, *, out_type: DType) -> Array:
    return np.array(_fitting(_real_shape(x), out_type), out_type)


def _shapes_static(xs: list[Static], *, out_type: DType) -> list[Static]:
    return [_shape_static(x, out_type=out_type) for x in xs]


@op("ShapeN", "input: N*T -> output: N*out_type", _OUT_TYPE, shape=_shapes_static, reads_shapes=True)
def shapes_of(xs: list[Array], *, out_type: DType) -> list[Array]:
    return [shape_of(x, out_type=out_type) for x in xs]


def _size_static(x: Static, *, out_type: DType) -> Static:
    return Static((), known_items=_fitting((None if x.shape is None else product(*x.shape),), out_type))


@op("Size", "input: T -> output: out_type", _OUT_TYPE, shape=_size_static, reads_shapes=True)
def size_of(x: Array, *, out_type: DType) -> Array:
    return np.array(_fitting((math.prod(_real_shape(x)),), out_type)[0], out_type)


@op("Rank", "input: T -> output: int32", shape=lambda x: Static((), known_items=(x.rank,)), reads_shapes=True)
def rank_of(x: Array) -> Array:
    return np.array(len(_real_shape(x)), np.int32)


def _missing_size(shape: Shape, others: Sizes) -> Size:
    """Return the size that -1 stands for beside `others`. Where both shapes have zeros, they cancel."""
    if shape is None or None in others:
        return None
    if 0 in others:
        count = element_count(tuple(size for size in shape if size != 0))
    else:
        count = product(*shape)
    return None if count is None else count // math.prod(size for size in others if size)


def _reshaped(x: Static, shape: Static) -> Static:
    wanted = scalar_or_vector(shape, "shape")
    if wanted is None:
        return Static()
    if wanted.count(-1) > 1:
        raise InvalidArgumentError(f"only one size may be -1, but the shape is {shape_text(wanted)}")
    sizes = [None if size == -1 else size for size in wanted]
    valid_shape(sizes, "shape")
    if sizes.count(None) == 1:
        others = tuple(size for size in sizes if size is not None)
        if -1 in wanted or 0 not in others:
            sizes[sizes.index(None)] = _missing_size(x.shape, others)
    before, after = element_count(x.shape), product(*sizes)
    if differ(before, after):
        raise InvalidArgumentError(
            f"cannot reshape {shape_text(x.shape)}, which has {before} elements, to {shape_text(wanted)}"
        )
    return carried(tuple(sizes), np.ravel, x)


@op(
    "Reshape",
    "tensor: T, shape: Tshape -> output: T",
    "Tshape: index = int32",
    shape=_reshaped,
    view_of=0,
    reshapes=True,
    shape_arithmetic=True,
)
def reshape(x: Array, shape: Array) -> Array:
    return x.reshape(exact(_reshaped(shaped(x), valued(shape))))


def _expanded(x: Static, dim: Static) -> Static:
    if element_count(dim.shape) not in (1, None):
        raise InvalidArgumentError(f"dim must hold one value, but has shape {shape_text(dim.shape)}")
    if x.shape is None:
        return Static()
    axis = dim.items[0] if dim.items else None
    if axis is None:
        return Static(unknown_sizes(len(x.shape) + 1))
    axis = normal_axis(axis, len(x.shape) + 1)
    return carried((*x.shape[:axis], 1, *x.shape[axis:]), np.ravel, x)


@op(
    "ExpandDims",
    "input: T, dim: Tdim -> output: T",
    "Tdim: index = int32",
    shape=_expanded,
    view_of=0,
    reshapes=True,
    shape_arithmetic=True,
)
def expand_dims(x: Array, dim: Array) -> Array:
    return x.reshape(exact(_expanded(shaped(x), valued(dim))))


def _squeezed(x: Static, *, squeeze_dims: tuple[int, ...]) -> Static:
    if x.shape is None or (None in x.shape and not squeeze_dims):
        return Static()
    axes = {normal_axis(axis, len(x.shape)) for axis in squeeze_dims}
    for axis in axes:
        if differ(x.shape[axis], 1):
            raise InvalidArgumentError(f"cannot squeeze axis {axis} of shape {shape_text(x.shape)}: its size is not 1")
    kept = tuple(size for axis, size in enumerate(x.shape) if (axis not in axes if axes else size != 1))
    return carried(kept, np.ravel, x)


@op("Squeeze", "input: T -> output: T", shape=_squeezed, view_of=0, reshapes=True, shape_arithmetic=True)
def squeeze(x: Array, *, squeeze_dims: tuple[int, ...] = ()) -> Array:
    return x.reshape(exact(_squeezed(shaped(x), squeeze_dims=squeeze_dims)))


def _ensured(x: Static, *, shape: ShapeAttr) -> Static:
    if not compatible(x.shape, shape.dims):
        raise InvalidArgumentError(f"expected shape {shape_text(shape.dims)}, but got {shape_text(x.shape)}")
    return Static(unify(x.shape, shape.dims), x.value, x.known_items, x.element)


@op("EnsureShape", "input: T -> output: T", shape=_ensured, gradient=Gradient.COPY)
def ensure_shape(x: Array, *, shape: ShapeAttr) -> Array:
    _ensured(Static(_real_shape(x)), shape=shape)
    return x


@op("Snapshot GuaranteeConst", "input: T -> output: T", shape=lambda x: x, identity=True, gradient=Gradient.COPY)
@op("DeepCopy", "x: T -> y: T", shape=lambda x: x, identity=True, gradient=Gradient.COPY)
def snapshot(x: Array) -> Array:
    return x.copy() if isinstance(x, np.ndarray) else x


def _bitcast_shape(x: Static, *, T: DType, type: DType) -> Shape:
    if x.shape is None or T.itemsize == type.itemsize or not (T.itemsize and type.itemsize):
        return x.shape
    if T.itemsize > type.itemsize:
        return (*x.shape, T.itemsize // type.itemsize)
    ratio = type.itemsize // T.itemsize
    if not x.shape or x.shape[-1] not in (ratio, None):
        raise InvalidArgumentError(f"to bitcast {T} to {type}, shape {shape_text(x.shape)} must end in {ratio}")
    return x.shape[:-1]


@op(
    "Bitcast",
    "input: T -> output: type",
    "T: number|bool, type: number|bool",
    shape=_bitcast_shape,
    gradient=Gradient.NONE,
)
def bitcast(x: Array, *, T: DType, type: DType) -> Array:
    shape = exact(_bitcast_shape(shaped(x), T=T, type=type))
    return x.ravel().view(type.dtype).reshape(shape)


def _broadcast_args_static(s0: Static, s1: Static) -> Static:
    sizes = broadcast(vector(s0, "s0"), vector(s1, "s1"))
    return Static((None if sizes is None else len(sizes),), known_items=sizes)


@op("BroadcastArgs", "s0: T, s1: T -> r0: T", "T: index = int32", shape=_broadcast_args_static)
def broadcast_args(s0: Array, s1: Array) -> Array:
    return np.array(_broadcast_args_static(valued(s0), valued(s1)).known_items, s0.dtype)


def _broadcast_axes_static(s0: Static, s1: Static) -> tuple[Static, ...]:
    a, b = vector(s0, "s0"), vector(s1, "s1")
    broadcast(a, b)
    if a is None or b is None or None in a + b:
        return Static((None,)), Static((None,))
    aligned = list(zip_longest(reversed(a), reversed(b), fillvalue=1))[::-1]
    axes = [tuple(axis for axis, sizes in enumerate(aligned) if sizes[side] == 1 and a != b) for side in (0, 1)]
    return tuple(Static((len(items),), known_items=items) for items in axes)


@op(
    "BroadcastGradientArgs",
    "s0: T, s1: T -> r0: T, r1: T",
    "T: index = int32",
    shape=_broadcast_axes_static,
    bounded=True,
)
def broadcast_gradient_args(s0: Array, s1: Array) -> tuple[Array, ...]:
    """Return the axes over which to sum the gradient of a broadcast result, for each of its operands."""
    return tuple(np.array(axes.known_items, s0.dtype) for axes in _broadcast_axes_static(valued(s0), valued(s1)))
