"""Pooling."""

from __future__ import annotations

from typing import NamedTuple

from jitflow import dtypes
from jitflow.build.arrays import expand_dims, squeeze
from jitflow.build.core import DTypeLike, TensorLike, apply_op, call, composite, convert_to_tensor
from jitflow.build.domains.windows import Padding, Sizes, flat_window_attrs, window_attrs
from jitflow.build.tensor import Tensor


class MaxPoolWithArgmax(NamedTuple):
    output: Tensor
    argmax: Tensor


@composite
def _pool(
    op: str,
    spatial: int | None,
    input: TensorLike,
    data_format: str | None,
    padding: Padding,
    name: str | None,
    **sizes: Sizes,
) -> Tensor:
    x = convert_to_tensor(input)
    count = spatial or (len(data_format) if data_format else x.ndim or 4) - 2
    if count == 1:
        attrs, height = flat_window_attrs(data_format, padding, **sizes)
        return squeeze(call(op, expand_dims(x, height), **attrs), height, name)
    return call(op + "3D" * (count == 3), x, name=name, **window_attrs(count, data_format, padding, **sizes))


def max_pool(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the largest element in each window of size `ksize`, over 1 to 3 axes. The rest is as in `conv2d`."""
    return _pool("MaxPool", None, input, data_format, padding, name, ksize=ksize, strides=strides)


def max_pool1d(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `max_pool` over one spatial axis."""
    return _pool("MaxPool", 1, input, data_format, padding, name, ksize=ksize, strides=strides)


def max_pool2d(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `max_pool` over two spatial axes."""
    return _pool("MaxPool", 2, input, data_format, padding, name, ksize=ksize, strides=strides)


def max_pool3d(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `max_pool` over three spatial axes."""
    return _pool("MaxPool", 3, input, data_format, padding, name, ksize=ksize, strides=strides)


def avg_pool(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Work like `max_pool`, for the mean. Padding does not count toward it."""
    return _pool("AvgPool", None, input, data_format, padding, name, ksize=ksize, strides=strides)


def avg_pool1d(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `avg_pool` over one spatial axis."""
    return _pool("AvgPool", 1, input, data_format, padding, name, ksize=ksize, strides=strides)


def avg_pool2d(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `avg_pool` over two spatial axes."""
    return _pool("AvgPool", 2, input, data_format, padding, name, ksize=ksize, strides=strides)


def avg_pool3d(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `avg_pool` over three spatial axes."""
    return _pool("AvgPool", 3, input, data_format, padding, name, ksize=ksize, strides=strides)


def max_pool_with_argmax(
    input: TensorLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    *,
    output_dtype: DTypeLike = dtypes.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> MaxPoolWithArgmax:
    """Return `max_pool2d`, and the flat position of each maximum in its image or in the batch. Channels come last."""
    attrs = window_attrs(2, None, padding, ksize=ksize, strides=strides)
    del attrs["data_format"]
    attrs |= {"Targmax": dtypes.as_dtype(output_dtype), "include_batch_in_index": include_batch_in_index}
    return MaxPoolWithArgmax(*apply_op("MaxPoolWithArgmax", [input], attrs, name).outputs)
