"""Convolutions and their gradients.

Each kernel is a sum of one matrix product for each position in the filter. A depthwise convolution is a grouped one
with a group for each channel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Sizes, check_choice, shaped, valued, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.composite import Operand, apply, composite
from jitflow.ops.definition import op
from jitflow.ops.neural.windows import Slices, Sliding, check_gradient, declared_sizes, given_sizes, taps
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, shape_text


class Convolution(NamedTuple):
    sliding: Sliding
    depthwise: bool

    def shape(self, image: Shape, weights: Shape) -> Sizes:
        layout = self.sliding.layout
        batch, *sizes, channels = layout.sizes(image, "the input")
        *window, depth, count = with_rank(Static(weights), layout.rank, "the filter")
        if 0 in (*window, depth) and all((batch, *sizes, channels)):
            raise InvalidArgumentError(f"the filter must not be empty, but has shape {shape_text(weights)}")
        if channels is not None and depth is not None and not self._fits(channels, depth, count):
            raise InvalidArgumentError(f"a filter of shape {shape_text(weights)} does not fit {channels} channels")
        if self.depthwise:
            count = None if count is None or depth is None else count * depth
        return layout.shape((batch, *self.sliding.places(tuple(sizes), tuple(window)), count))

    def _fits(self, channels: int, depth: int, count: int | None) -> bool:
        if self.depthwise or not depth:
            return channels == depth
        groups, spare = divmod(channels, depth)
        return groups > 0 and not spare and not (count or 0) % groups

    def forward(self, image: Array, weights: Array) -> Array:
        shape: Any = self.shape(image.shape, weights.shape)
        image, weights = widened(image), widened(weights)
        result = np.zeros(self.sliding.layout.ordered(shape, "the output"), image.dtype)
        image = self._last(image)
        for tap, written, read in self._taps(image, weights):
            _add_product(result[written], image[read], self._grouped(weights[tap], image))
        if not np.isfinite(weights).all():
            self._add_padding(result, image, weights)
        return result.transpose(self.sliding.layout.from_last)

    def _add_padding(self, result: Array, image: Array, weights: Array) -> None:
        """Add the terms of the padding's zeros, which matter only where an infinite or NaN weight makes them NaN."""
        inside = {tap: written for tap, written, _ in self._taps(image, weights)}
        for tap in map(tuple, np.argwhere(~np.isfinite(weights).all((-2, -1)))):
            is_padding, terms = np.ones(result.shape, bool), 0 * weights[tap]
            if tap in inside:
                is_padding[inside[tap]] = False
            result += np.where(is_padding, terms.ravel() if self.depthwise else terms.sum(0), 0)

    def input_gradient(self, shape: tuple[int, ...], weights: Array, gradient: Array) -> Array:
        check_gradient(gradient, self.shape(shape, weights.shape))
        gradient, weights = self._last(widened(gradient)), widened(weights)
        result = np.zeros(self.sliding.layout.ordered(shape, "input_sizes"), gradient.dtype)
        for tap, written, read in self._taps(result, weights):
            _add_product(result[read], gradient[written], self._grouped(weights[tap], result).mT)
        return result.transpose(self.sliding.layout.from_last)

    def filter_gradient(self, image: Array, shape: tuple[int, ...], gradient: Array) -> Array:
        check_gradient(gradient, self.shape(image.shape, shape))
        image, gradient = self._last(widened(image)), self._last(widened(gradient))
        result = np.zeros(shape, image.dtype)
        for tap, written, read in self._taps(image, result):
            part = self._grouped(result[tap], image)
            part[...] = _by_group(image[read], len(part)).mT @ _by_group(gradient[written], len(part))
        return result

    def _last(self, image: Array) -> Array:
        return image.transpose(self.sliding.layout.to_last)

    def _taps(self, image: Array, weights: Array) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
        spans = self.sliding.spans(image.shape[1:-1], weights.shape[:-2])
        return taps(spans) if image.size and weights.size else iter(())

    def _grouped(self, matrix: Array, image: Array) -> Array:
        """Return a view of one position in the filter as [group, input channel, output channel]."""
        return matrix[:, None] if self.depthwise else _by_group(matrix, image.shape[-1] // len(matrix))


def _by_group(x: Array, groups: int) -> Array:
    """Return `x` as [group, pixel, channel]."""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def _add_product(total: Array, pixels: Array, matrices: Array) -> None:
    if matrices.shape[1] == 1:
        total += (pixels[..., None] * matrices[:, 0]).reshape(total.shape)
    else:
        total += (_by_group(pixels, len(matrices)) @ matrices).swapaxes(0, 1).reshape(total.shape)


def _define(name: str, rank: int, depthwise: bool, version: str, size_type: str) -> None:
    """Define a convolution and its two gradients, which all take the same attrs."""

    def with_attrs(action: Callable[[Convolution, tuple[Any, ...]], Any]) -> Callable[..., Any]:
        def call(
            *inputs: Any,
            strides: tuple[int, ...],
            padding: str,
            explicit_paddings: tuple[int, ...] = (),
            data_format: str = "NHWC" if rank == 4 else "NDHWC",
            dilations: tuple[int, ...] = (1,) * rank,
        ) -> Any:
            sliding = Sliding.of(rank, data_format, strides, padding, explicit_paddings, dilations)
            return action(Convolution(sliding, depthwise), inputs)

        return call

    def define(suffix: str, args: str, types: str, kernel: Callable[..., Array], shape: Callable[..., Shape]) -> None:
        rule = with_attrs(lambda convolution, inputs: shape(convolution, *inputs))
        traits: dict[str, Any] = {"channels_last": not suffix, "reads_packed": name + suffix == "Conv2D"}
        op(name + suffix, args + " -> output: T", types, shape=rule, compute_bound=True, **traits)(
            with_attrs(lambda convolution, inputs: kernel(convolution, *inputs))
        )

    types = "T: float" if depthwise else "T: float|int32"
    define("", "input: T, filter: T", types, Convolution.forward, _forward_shape)
    define(
        "BackpropInput" + version,
        f"input_sizes: {size_type}, filter: T, out_backprop: T",
        types + (", Tshape: index = int32" if size_type == "Tshape" else ""),
        _input_gradient,
        _input_shape,
    )
    define(
        "BackpropFilter" + version,
        "input: T, filter_sizes: int32, out_backprop: T",
        "T: float",
        _filter_gradient,
        _filter_shape,
    )


def _forward_shape(convolution: Convolution, image: Static, weights: Static) -> Shape:
    return convolution.shape(image.shape, weights.shape)


def _input_shape(convolution: Convolution, sizes: Static, weights: Static, gradient: Static) -> Sizes:
    layout = convolution.sliding.layout
    if layout.rank == 4 and sizes.shape == (2,):  # height and width alone
        batch, depth = layout.sizes(gradient.shape, "out_backprop")[0], with_rank(weights, 4, "the filter")[2]
        return layout.shape((batch, *declared_sizes(sizes, 2, "input_sizes"), depth))
    return declared_sizes(sizes, layout.rank, "input_sizes")


def _input_gradient(convolution: Convolution, sizes: Array, weights: Array, gradient: Array) -> Array:
    shape: Any = _input_shape(convolution, valued(sizes), shaped(weights), shaped(gradient))
    return convolution.input_gradient(shape, weights, gradient)


def _filter_shape(convolution: Convolution, image: Static, sizes: Static, gradient: Static) -> Shape:
    return declared_sizes(sizes, convolution.sliding.layout.rank, "filter_sizes")


def _filter_gradient(convolution: Convolution, image: Array, sizes: Array, gradient: Array) -> Array:
    shape = given_sizes(sizes, convolution.sliding.layout.rank, "filter_sizes")
    return convolution.filter_gradient(image, shape, gradient)


_define("Conv2D", rank=4, depthwise=False, version="", size_type="int32")
_define("DepthwiseConv2dNative", rank=4, depthwise=True, version="", size_type="int32")
_define("Conv3D", rank=5, depthwise=False, version="V2", size_type="Tshape")


@composite("Conv", "input: T, filter: T -> output: T", "T: float|int32", compute_bound=True)
def general_convolution(
    image: Operand,
    weights: Operand,
    *,
    strides: tuple[int, ...],
    padding: str,
    explicit_paddings: tuple[int, ...] = (),
    data_format: str = "CHANNELS_LAST",
    dilations: tuple[int, ...] = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Operand:
    """Convolve over two or three axes, with any number of batch axes before them."""
    check_choice(data_format, "data_format", "CHANNELS_LAST", "CHANNELS_FIRST")
    if len(strides) not in (4, 5) or not 0 <= batch_dims < 256 or groups != 1:
        raise InvalidArgumentError(
            "strides must have 4 or 5 entries, batch_dims must be from 0 to 255 and groups must be 1, "
            f"but they are {list(strides)}, {batch_dims} and {groups}"
        )
    axes = "HW" if len(strides) == 4 else "DHW"
    convolve = partial(
        apply,
        f"Conv{len(axes)}D",
        strides=strides,
        padding=padding,
        explicit_paddings=explicit_paddings,
        data_format=f"N{axes}C" if data_format == "CHANNELS_LAST" else f"NC{axes}",
        dilations=dilations or (1,) * len(strides),
    )
    if batch_dims == 1:
        return convolve(image, weights)
    first = np.zeros((), np.int32)

    def split_shape(x: Operand, place: int) -> list[Operand]:
        return apply("SplitV", apply("Shape", x), np.array([place, -1], np.int32), first, num_split=2)

    batch, sizes = split_shape(image, batch_dims)
    flat = apply("Reshape", image, apply("ConcatV2", apply("Prod", batch, first, keep_dims=True), sizes, first))
    y = convolve(flat, weights)
    return apply("Reshape", y, apply("ConcatV2", batch, split_shape(y, 1)[1], first))
