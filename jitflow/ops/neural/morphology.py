"""Maxima over sliding windows beyond plain pooling: where each lies, and greyscale dilation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, shaped, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import AttrGroup, op
from jitflow.ops.neural.pooling import Pooling
from jitflow.ops.neural.windows import Dilated, check_gradient, taps
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, same_shape, unify


class _Located(AttrGroup):
    ksize: tuple[int, ...]
    strides: tuple[int, ...]
    padding: str
    include_batch_in_index: bool = False

    def pooling(self) -> Pooling:
        return Pooling.of(4, "NHWC", self.ksize, self.strides, self.padding)


def _located_shapes(image: Static, *, window: _Located) -> list[Shape]:
    pooling = window.pooling()
    if pooling.depth > 1:
        raise InvalidArgumentError("only MaxPool can pool over channels")
    return [pooling.shape(image.shape)] * 2


@op(
    "MaxPoolWithArgmax",
    "input: T -> output: T, argmax: Targmax",
    "T: real, Targmax: index = int64",
    check=_located_shapes,
    compute_bound=True,
)
def max_pool_with_argmax(
    image: Array,
    *,
    window: _Located,
) -> tuple[Array, Array]:
    """Return each window's maximum and its index.

    An index counts the elements of one image, or of the batch. Of equal maxima it names the first.
    """
    if not image.size:
        raise InvalidArgumentError(f"the input must not be empty, but has shape {list(image.shape)}")
    largest, places = window.pooling().located_maximum(image)
    return largest, places if window.include_batch_in_index else places % image[0].size


@op(
    "MaxPoolGradWithArgmax",
    "input: T, grad: T, argmax: Targmax -> output: T",
    "T: real, Targmax: index",
    shape=same_shape,
    compute_bound=True,
)
def located_gradient(
    image: Array,
    gradient: Array,
    places: Array,
    *,
    window: _Located,
) -> Array:
    check_gradient(gradient, unify(places.shape, _located_shapes(shaped(image), window=window)[0]))
    if not window.include_batch_in_index:
        places = places + np.arange(len(image)).reshape(-1, 1, 1, 1) * math.prod(image.shape[1:])
    is_inside = (places >= 0) & (places < image.size)  # TensorFlow passes over the others
    result = np.zeros(image.size, widened(gradient).dtype)
    np.add.at(result, places[is_inside], gradient[is_inside])
    return result.reshape(image.shape)


def _dilated_shape(image: Static, weights: Static, *, window: Dilated) -> Shape:
    batch, *sizes, channels = with_rank(image, 4, "the input")
    *extent, depth = with_rank(weights, 3, "the filter")
    places = window.sliding().places(tuple(sizes), tuple(extent))
    return batch, *places, *exact(unify((channels,), (depth,)))


def _lowest(x: Array) -> Any:
    return (np.iinfo if x.dtype.kind in "iu" else np.finfo)(x.dtype).min


@op("Dilation2D", "input: T, filter: T -> output: T", "T: real", shape=_dilated_shape)
def dilation(image: Array, weights: Array, *, window: Dilated) -> Array:
    shape = exact(_dilated_shape(shaped(image), shaped(weights), window=window))
    image, weights = widened(image), widened(weights)
    result = np.full(shape, _lowest(image), image.dtype)
    spans = window.sliding().spans(image.shape[1:3], weights.shape[:2])
    for tap, written, read in taps(spans):
        np.fmax(result[written], image[read] + weights[tap], out=result[written])
    return result


def _dilation_gradients(image: Array, weights: Array, gradient: Array, window: Dilated) -> tuple[Array, Array]:
    """Return the gradients for the image and the weights.

    Each window's gradient goes to the first of its largest sums, or to its corner if none is above the lowest.
    """
    largest = dilation(image, weights, window=window)
    check_gradient(gradient, largest.shape)
    image, weights, waiting = widened(image), widened(weights), widened(gradient).copy()
    by_image, by_weights = np.zeros_like(image), np.zeros_like(weights)
    spans = window.sliding().spans(image.shape[1:3], weights.shape[:2])
    for tap, written, read in taps(spans):
        is_largest = (image[read] + weights[tap] >= largest[written]) & (largest[written] > _lowest(image))
        share = np.where(is_largest, waiting[written], 0)
        waiting[written][is_largest] = 0
        by_image[read] += share
        by_weights[tap] = share.sum((0, 1, 2))
    if image.size and weights.size:
        rows, columns = (np.maximum(np.arange(span.places) * span.stride - span.before, 0) for span in spans)
        np.add.at(by_image, np.ix_(np.arange(len(image)), rows, columns), waiting)
        by_weights[0, 0] += waiting.sum((0, 1, 2), waiting.dtype)
    return by_image, by_weights


def _define_dilation_gradient(name: str, output: str, slot: int) -> None:
    @op(
        name,
        f"input: T, filter: T, out_backprop: T -> {output}: T",
        "T: real",
        shape=lambda *inputs: inputs[slot].shape,
    )
    def kernel(image: Array, weights: Array, gradient: Array, *, window: Dilated) -> Array:
        return _dilation_gradients(image, weights, gradient, window)[slot]


_define_dilation_gradient("Dilation2DBackpropInput", "in_backprop", 0)
_define_dilation_gradient("Dilation2DBackpropFilter", "filter_backprop", 1)
