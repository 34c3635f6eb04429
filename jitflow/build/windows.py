"""Convolution and pooling. Sizes and strides are one number, one for each spatial axis, or one for each axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitflow.build.arrays import expand_dims, integers, squeeze
from jitflow.build.core import TensorLike, apply_op, call, composite, convert_to_tensor, need_rank
from jitflow.build.families import described
from jitflow.build.tensor import Tensor
from jitflow.errors import InvalidArgumentError

Sizes = int | Sequence[int] | None
Padding = str | Sequence[Sequence[int]]  # "SAME", "VALID", or for each axis a size before and after

_LAYOUTS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def _convolution(op: str, spatial: int) -> Any:
    def build(
        input: TensorLike,
        filters: TensorLike,
        strides: Sizes,
        padding: Padding,
        data_format: str | None = None,
        dilations: Sizes = None,
        name: str | None = None,
    ) -> Tensor:
        attrs = _window_attrs(spatial, data_format, padding, strides=strides, dilations=dilations)
        return apply_op(op, [input, filters], attrs, name).outputs[0]

    return described(build, op, f"TensorFlow's {op}. Channels come last unless `data_format` says otherwise.")


conv2d, conv3d = _convolution("Conv2D", 2), _convolution("Conv3D", 3)
_depthwise = _convolution("DepthwiseConv2dNative", 2)


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Sizes,
    padding: Padding,
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """A convolution of each channel by itself, with a filter of shape [height, width, channels, multiplier]."""
    return _depthwise(input, filter, strides, padding, data_format, dilations, name)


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
    """`depthwise_conv2d`, and then a 1 by 1 convolution that mixes the channels."""
    spread = _depthwise(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(spread, pointwise_filter, 1, "VALID", data_format, name=name)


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
    """A convolution along one axis, with filters of shape [width, channels in, channels out]."""
    x = convert_to_tensor(input)
    kernel = expand_dims(convert_to_tensor(filters, x.dtype), 0)
    return _along_one_axis("Conv2D", x, [kernel], data_format, padding, name, strides=stride, dilations=dilations)


def convolution(
    input: TensorLike,
    filters: TensorLike,
    strides: Sizes = None,
    padding: str = "VALID",
    data_format: str | None = None,
    dilations: Sizes = None,
    name: str | None = None,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`, by the rank of `input`."""
    x = convert_to_tensor(input)
    convolve = {3: conv1d, 4: conv2d, 5: conv3d}.get(need_rank(x, "convolution"))
    if convolve is None:
        raise InvalidArgumentError(f"convolution takes an input of rank 3, 4 or 5, not {x!r}")
    return convolve(x, filters, strides or 1, padding, data_format, dilations, name)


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
    """The transpose of the `conv2d` that takes `output_shape` to the shape of `input`."""
    attrs = _window_attrs(2, data_format, padding, strides=strides, dilations=dilations)
    return apply_op("Conv2DBackpropInput", [output_shape, filters, input], attrs, name).outputs[0]


def _pooling(op: str, spatial: int | None) -> Any:
    def build(
        input: TensorLike,
        ksize: Sizes,
        strides: Sizes,
        padding: Padding,
        data_format: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        x = convert_to_tensor(input)
        count = spatial or (len(data_format) if data_format else x.ndim or 4) - 2
        if count == 1:
            return _along_one_axis(op, x, [], data_format, padding, name, ksize=ksize, strides=strides)
        attrs = _window_attrs(count, data_format, padding, ksize=ksize, strides=strides)
        return apply_op(op + "3D" * (count == 3), [x], attrs, name).outputs[0]

    return described(composite(build), op, f"TensorFlow's {op} over windows of size `ksize`.")


max_pool, max_pool1d, max_pool2d, max_pool3d = (_pooling("MaxPool", spatial) for spatial in (None, 1, 2, 3))
avg_pool, avg_pool1d, avg_pool2d, avg_pool3d = (_pooling("AvgPool", spatial) for spatial in (None, 1, 2, 3))


def depth_to_space(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Channels, spread out into blocks of pixels."""
    return call("DepthToSpace", input, block_size=block_size, data_format=data_format, name=name)


def space_to_depth(input: TensorLike, block_size: int, data_format: str = "NHWC", name: str | None = None) -> Tensor:
    """Blocks of pixels, gathered into channels."""
    return call("SpaceToDepth", input, block_size=block_size, data_format=data_format, name=name)


def _along_one_axis(
    op: str,
    x: Tensor,
    others: list[Tensor],
    data_format: str | None,
    padding: Padding,
    name: str | None,
    **sizes: Sizes,
) -> Tensor:
    """A two-dimensional op on images of height 1."""
    attrs = _window_attrs(1, data_format, padding, **sizes)
    height = attrs["data_format"].index("W")
    attrs |= {key: (*attrs[key][:height], 1, *attrs[key][height:]) for key in sizes}
    attrs["data_format"] = attrs["data_format"].replace("W", "HW")
    if pads := attrs.get("explicit_paddings"):
        attrs["explicit_paddings"] = (*pads[: 2 * height], 0, 0, *pads[2 * height :])
    return squeeze(apply_op(op, [expand_dims(x, height), *others], attrs).outputs[0], height, name)


def _window_attrs(spatial: int, data_format: str | None, padding: Padding, **sizes: Sizes) -> dict[str, Any]:
    layouts = _LAYOUTS.get(spatial, ())
    layout = data_format or "".join(layouts[:1])
    if layout not in layouts:
        raise InvalidArgumentError(f"data_format {data_format!r} does not suit an input with {spatial} spatial axes")
    attrs: dict[str, Any] = {
        "data_format": layout,
        "padding": padding.upper() if isinstance(padding, str) else "EXPLICIT",
    }
    if not isinstance(padding, str):
        attrs["explicit_paddings"] = integers(padding)
    for key, given in sizes.items():
        values = integers(1 if given is None else given)
        if len(values) in (1, spatial):
            values *= spatial // len(values)
            values = (1, *values, 1) if layout.endswith("C") else (1, 1, *values)
        if len(values) != spatial + 2:
            raise InvalidArgumentError(f"{key} must have 1, {spatial} or {spatial + 2} entries, not {len(values)}")
        attrs[key] = values
    return attrs
