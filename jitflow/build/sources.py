"""Tensors that come from no other: placeholders, constants, fills and ranges."""

from __future__ import annotations

from typing import Any

from jitflow import dtypes
from jitflow.build.context import current_graph
from jitflow.build.core import (
    DTypeLike,
    ShapeLike,
    Symbol,
    TensorLike,
    assume_rank,
    call,
    composite,
    constant_array,
    convert_alike,
    convert_to_tensor,
    outermost,
    shape_attr,
)
from jitflow.build.maths import cast
from jitflow.build.tensor import Tensor
from jitflow.build.variables import warn_if_renamed
from jitflow.dtypes import DType, as_dtype
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import element_count


def placeholder(dtype: DTypeLike, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Return an input, which each run that needs it must feed. None stands for an unknown size, or an unknown rank."""
    with outermost(current_graph()):
        tensor = call("Placeholder", dtype=as_dtype(dtype), shape=shape_attr(shape), name=name)
        warn_if_renamed("placeholder", name, tensor.node)
        return tensor


def placeholder_with_default(input: TensorLike, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Return an input that is `input` unless it is fed."""
    return call("PlaceholderWithDefault", input, shape=shape_attr(shape), name=name)


@composite
def constant(value: Any, dtype: DTypeLike | None = None, shape: ShapeLike = None, name: str | None = None) -> Tensor:
    """Return a constant. With `shape`, a single value is repeated and several are reshaped."""
    array = constant_array(value, None if dtype is None else as_dtype(dtype))
    if shape is not None:
        sizes: Any = shape_attr(shape).dims
        if (array.size != 1 and array.size != element_count(sizes)) or None in sizes:
            raise InvalidArgumentError(f"{array.size} values do not make a constant of shape {shape}")
        if array.size != element_count(sizes):
            return fill(sizes, array.reshape(()), name)
        array = array.reshape(sizes)
    return call("Const", value=array, dtype=as_dtype(array.dtype), name=name)


@composite
def fill(dims: TensorLike, value: TensorLike, name: str | None = None) -> Tensor:
    """Return a tensor of shape `dims` that is `value` throughout."""
    return call("Fill", as_shape(dims), value, name=name)


def zeros(shape: TensorLike, dtype: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """Return zeros, or for other dtypes False or empty strings."""
    return fill(shape, scalar_of(0, as_dtype(dtype)), name)


def ones(shape: TensorLike, dtype: DTypeLike = dtypes.float32, name: str | None = None) -> Tensor:
    """Return ones, or True."""
    return fill(shape, scalar_of(1, as_dtype(dtype)), name)


@composite
def zeros_like(input: TensorLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Return zeros in the shape of `input`."""
    return call("ZerosLike", input, name=name) if dtype is None else zeros(call("Shape", input), dtype, name)


@composite
def ones_like(input: TensorLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """Return ones in the shape of `input`."""
    return call("OnesLike", input, name=name) if dtype is None else ones(call("Shape", input), dtype, name)


@composite
def range(
    start: TensorLike,
    limit: TensorLike = None,
    delta: TensorLike = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the numbers from `start` up to but not including `limit`; with one argument, from 0 up to it."""
    bounds = [0, start, delta] if limit is None else [start, limit, delta]
    if dtype is None:
        order = [dtypes.int32, dtypes.int64, dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64]
        found = [x.dtype if isinstance(x, Symbol) else as_dtype(constant_array(x, None).dtype) for x in bounds]
        dtype = max(found, key=lambda one: order.index(one) if one in order else -1)
    tensors = [cast(x, dtype) if isinstance(x, Symbol) else convert_to_tensor(x, dtype) for x in bounds]
    return call("Range", *tensors, name=name)


@composite
def linspace(start: TensorLike, stop: TensorLike, num: TensorLike, name: str | None = None, axis: int = 0) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, along a new `axis`."""
    start, stop = (cast(end, dtypes.float64) if end.dtype.is_integer else end for end in convert_alike(start, stop))
    if assume_rank(start) == assume_rank(stop) == 0:
        return call("LinSpace", start, stop, num, name=name)
    origin = call("ZerosLike", start + stop)
    first, last = (call("ExpandDims", origin + end, axis) for end in (start, stop))
    rank = call("Rank", first)
    shares = call("Reshape", call("LinSpace", 0, scalar_of(1, start.dtype), num), one_hot(axis % rank, rank, -1, 1))
    return call("SelectV2", shares < 1, first + shares * (last - first), last, name=name)


@composite
def eye(
    num_rows: TensorLike,
    num_columns: TensorLike = None,
    batch_shape: TensorLike = None,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Return the identity matrix, or a batch of them."""
    if batch_shape is None:
        return one_hot(range(num_rows), num_rows if num_columns is None else num_columns, dtype=dtype, name=name)
    matrix = eye(num_rows, num_columns, dtype=dtype)
    return call("BroadcastTo", matrix, call("ConcatV2", batch_shape, call("Shape", matrix), 0), name=name)


@composite
def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    on_value: TensorLike = None,
    off_value: TensorLike = None,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `on_value` at each index along a new axis of size `depth`, and `off_value` elsewhere."""
    given = [value for value in (on_value, off_value) if value is not None]
    if dtype is None:
        dtype = getattr(given[0], "dtype", None) or constant_array(given[0], None).dtype if given else dtypes.float32
    dtype = as_dtype(dtype)
    on = scalar_of(1, dtype) if on_value is None else on_value
    off = scalar_of(0, dtype) if off_value is None else off_value
    return call("OneHot", indices, depth, on, off, T=dtype, axis=-1 if axis is None else axis, name=name)


def as_shape(shape: TensorLike) -> TensorLike:
    """Return a shape for an op that takes a vector: a lone size becomes one."""
    if isinstance(shape, list | tuple) and None in [size for size in shape if not isinstance(size, Symbol)]:
        raise InvalidArgumentError(f"the shape {list(shape)} has an unknown size; take that from jf.shape")
    is_scalar = getattr(shape, "shape", None) == () or isinstance(shape, int)
    return [shape] if is_scalar else shape


def scalar_of(number: int, dtype: DType) -> Any:
    if dtype is dtypes.string and not number:
        return b""
    return constant_array(bool(number) if dtype is dtypes.bool_ else number, dtype)
