"""Convolution."""

from __future__ import annotations

from jitflow.build.arrays import concat, expand_dims, squeeze
from jitflow.build.core import TensorLike, call, composite, convert_to_tensor, need_rank
from jitflow.build.domains.windows import Padding, Sizes, flat_window_attrs, window_attrs
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Return a convolution of images with `filters` of shape [height, width, channels in, channels out].

    `padding` is "SAME", "VALID", or for each axis a size before and after. Channels come last unless `data_format` is
    "NCHW". Strides, dilations and window sizes are one number, one for each spatial axis, or one for each axis.
    """
    attrs = window_attrs(2, data_format, padding, strides=strides, dilations=dilations)
    return call("Conv2D", input, filters, name=name, **attrs)


@composite
def conv1d(
    input: TensorLike,
    filters: TensorLike,
    stride: Sizes,
    padding: str,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Return a convolution along one axis, with filters of shape [width, channels in, channels out]."""
    x = convert_to_tensor(input)
    kernel = expand_dims(convert_to_tensor(filters, x.dtype), 0)
    attrs, height = flat_window_attrs(data_format, padding, strides=stride, dilations=dilations)
    return squeeze(call("Conv2D", expand_dims(x, height), kernel, **attrs), height, name)


def conv3d(
    input: TensorLike,
    filters: TensorLike,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Work like `conv2d`, over three spatial axes."""
    attrs = window_attrs(3, data_format, padding, strides=strides, dilations=dilations)
    return call("Conv3D", input, filters, name=name, **attrs)


def convolution(
    input: TensorLike,
    filters: TensorLike,
    strides: Sizes = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Return `conv1d`, `conv2d` or `conv3d`, by the rank of `input`."""
    x = convert_to_tensor(input)
    convolve = {3: conv1d, 4: conv2d, 5: conv3d}.get(need_rank(x, "convolution"))
    if convolve is None:
        raise InvalidArgumentError(f"convolution takes an input of rank 3, 4 or 5, not {x!r}")
    return convolve(x, filters, strides or 1, padding, data_format, dilations, name)


def atrous_conv2d(value: TensorLike, filters: TensorLike, rate: int, padding: str, name: str | None = None) -> Tensor:
    """Return `conv2d` with a stride of 1 and a dilation of `rate`."""
    return conv2d(value, filters, 1, padding, dilations=rate, name=name)


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Return a convolution of each channel by itself, with a filter of shape [height, width, channels, multiplier]."""
    attrs = window_attrs(2, data_format, padding, strides=strides, dilations=dilations)
    return call("DepthwiseConv2dNative", input, filter, name=name, **attrs)


@composite
def separable_conv2d(
    input: TensorLike,
    depthwise_filter: TensorLike,
    pointwise_filter: TensorLike,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Return `depthwise_conv2d`, and then a 1 by 1 convolution that mixes the channels."""
    spread = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(spread, pointwise_filter, 1, "VALID", data_format, name=name)


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: Sizes,
    padding: Padding = "SAME",
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Return the transpose of the `conv2d` that takes `output_shape` to the shape of `input`."""
    attrs = window_attrs(2, data_format, padding, strides=strides, dilations=dilations)
    return call("Conv2DBackpropInput", output_shape, filters, input, name=name, **attrs)


@composite
def conv1d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: Sizes,
    padding: str = "SAME",
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Work like `conv2d_transpose`, for `conv1d`."""
    x, sizes = convert_to_tensor(input), convert_to_tensor(output_shape)
    attrs, height = flat_window_attrs(data_format, padding, strides=strides, dilations=dilations)
    kernel, sizes = convert_to_tensor(filters, x.dtype)[None], concat([sizes[:height], [1], sizes[height:]], 0)
    return squeeze(call("Conv2DBackpropInput", sizes, kernel, expand_dims(x, height), **attrs), height, name)


def conv3d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: Sizes,
    padding: str = "SAME",
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """Work like `conv2d_transpose`, for `conv3d`."""
    attrs = window_attrs(3, data_format, padding, strides=strides, dilations=dilations)
    return call("Conv3DBackpropInputV2", output_shape, filters, input, name=name, **attrs)
