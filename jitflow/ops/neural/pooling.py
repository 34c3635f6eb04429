"""Max and average pooling and their gradients. Padding counts in neither."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Sizes, exact, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.neural.windows import Layout, Sliding, Span, check_gradient, declared_sizes, given_sizes, taps
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static

_TIE = 1e-5


class Pooling(NamedTuple):
    sliding: Sliding
    window: tuple[int, ...]
    depth: int  # how many neighbouring channels are pooled into one

    @staticmethod
    def of(
        rank: int,
        data_format: str,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
    ) -> Pooling:
        layout = Layout.of(data_format, rank)
        *window, depth = layout.ordered(ksize, "ksize")
        *steps, depth_step = layout.ordered(strides, "strides")
        if depth < 1 or depth_step != depth or (depth > 1 and max(window) > 1):
            raise InvalidArgumentError(
                f"ksize is {list(ksize)} and strides is {list(strides)}, but pooling goes either over pixels "
                "or over channels, and over channels the stride must equal the window"
            )
        sliding = Sliding.of(rank, data_format, layout.shape((*steps, 1)), padding, explicit_paddings)
        sizes = layout.spatial(layout.shape((*window, 1)), "ksize")
        if sliding.pads and any(max(pads) >= size for pads, size in zip(sliding.pads, sizes, strict=True)):
            raise InvalidArgumentError(f"explicit_paddings {list(explicit_paddings)} must be less than the window")
        return Pooling(sliding, sizes, depth)

    def shape(self, image: Shape) -> Sizes:
        batch, *sizes, channels = self.sliding.layout.sizes(image, "the input")
        if channels is not None and channels % self.depth:
            raise InvalidArgumentError(f"a window of {self.depth} channels does not divide {channels} channels")
        places = self.sliding.places(tuple(sizes), self.window)
        return self.sliding.layout.shape((batch, *places, channels and channels // self.depth))

    def maximum(self, image: Array) -> Array:
        self.shape(image.shape)
        x = self._last(image)
        if self.depth > 1:
            groups = x.reshape(*x.shape[:-1], x.shape[-1] // self.depth, self.depth)
            x = np.where(np.isnan(groups[..., 0]), groups[..., 0], np.fmax.reduce(groups, -1))
        return self._restored(_pooled(x, self._spans(x.shape), np.fmax, self._floor(image.dtype)))

    def _floor(self, dtype: np.dtype[Any]) -> float:
        """Return what a maximum starts from. TensorFlow's over rows and columns is never below a finite number."""
        if dtype.kind in "iu":
            return np.iinfo(dtype).min
        lowest = np.nextafter(np.array(-np.inf, dtype), np.zeros((), dtype))
        return float(lowest) if len(self.window) == 2 and self.depth == 1 else np.nan

    def average(self, image: Array) -> Array:
        x = self._last(image)
        spans = self._pixel_spans(x.shape)
        if not x.size:
            return np.zeros(exact(self.shape(image.shape)), x.dtype)
        return self._restored(_pooled(x, spans, np.add, 0) / _counts(spans, x.dtype))

    def located_maximum(self, image: Array) -> tuple[Array, Array]:
        """Return each window's first largest element and its flat index, with the channels last.

        As in TensorFlow, a window's first element stands until a greater one comes, even if it is NaN.
        """
        x = self._last(image)
        shape = self.sliding.layout.ordered(exact(self.shape(image.shape)), "the output")
        largest, found, places = np.zeros(shape, x.dtype), np.full(shape, -1), np.arange(x.size).reshape(x.shape)
        for _, written, read in taps(self._pixel_spans(x.shape)):
            wins = (found[written] < 0) | (x[read] > largest[written])
            np.copyto(largest[written], x[read], where=wins)
            np.copyto(found[written], places[read], where=wins)
        return largest, found

    def maximum_gradient(self, image: Array, output: Array, gradient: Array) -> Array:
        """Give each window's gradient to the first of its largest elements."""
        check_gradient(gradient, output.shape)
        check_gradient(gradient, self.shape(image.shape))
        gradient, places = self._last(gradient), self.located_maximum(image)[1]
        result = np.zeros(image.size + 1, gradient.dtype)  # the last takes what windows in the padding give
        np.add.at(result, places.ravel(), gradient.ravel())
        return self._restored(result[:-1].reshape(self._last(image).shape))

    def shared_maximum_gradient(self, image: Array, output: Array, gradient: Array) -> Array:
        """Give each window's gradient to all the elements that tie with its output, as TensorFlow does in 3D."""
        check_gradient(gradient, output.shape)
        check_gradient(gradient, self.shape(image.shape))
        x, largest, gradient = map(self._last, (image, output, gradient))
        result = np.zeros(x.shape, gradient.dtype)
        for _, written, read in taps(self._pixel_spans(x.shape)):
            result[read] += np.where(np.abs(x[read] - largest[written]) < _TIE, gradient[written], 0)
        return self._restored(result)

    def maximum_second_gradient(self, image: Array, output: Array, gradient: Array) -> Array:
        """Return, for each window, the element of `gradient` that is where the first one equal to its output is."""
        check_gradient(gradient, image.shape)
        check_gradient(output, self.shape(image.shape))
        x, largest, gradient = map(self._last, (image, output, gradient))
        result, waiting = np.zeros(largest.shape, gradient.dtype), np.ones(largest.shape, bool)
        for _, written, read in taps(self._pixel_spans(x.shape)):
            found = waiting[written] & (x[read] == largest[written])
            waiting[written] &= ~found
            np.copyto(result[written], gradient[read], where=found)
        return self._restored(result)

    def average_gradient(self, sizes: Array, gradient: Array) -> Array:
        shape = given_sizes(sizes, self.sliding.layout.rank, "orig_input_shape")
        check_gradient(gradient, self.shape(shape))
        gradient = self._last(gradient)
        result = np.zeros(self.sliding.layout.ordered(shape, "orig_input_shape"), gradient.dtype)
        spans = self._pixel_spans(result.shape)
        shares = gradient / _counts(spans, gradient.dtype)
        for _, written, read in taps(spans):
            result[read] += shares[written]
        return self._restored(result)

    def _last(self, image: Array) -> Array:
        return self.sliding.layout.image(widened(image), "the input")

    def _restored(self, image: Array) -> Array:
        return image.transpose(self.sliding.layout.from_last)

    def _spans(self, shape: tuple[int, ...]) -> list[Span]:
        return self.sliding.spans(shape[1:-1], self.window)

    def _pixel_spans(self, shape: tuple[int, ...]) -> list[Span]:
        if self.depth > 1:
            raise InvalidArgumentError("only MaxPool can pool over channels")
        return self._spans(shape)


def _pooled(x: Array, spans: Sequence[Span], combine: np.ufunc, start: float) -> Array:
    """Pool along one axis at a time."""
    for axis, span in enumerate(spans, 1):
        result = np.full((*x.shape[:axis], span.places, *x.shape[axis + 1 :]), start, x.dtype)
        into, source = result.swapaxes(0, axis), x.swapaxes(0, axis)
        for _, written, read in span.taps():
            combine(into[written], source[read], out=into[written])
        x = result
    return x


def _counts(spans: Sequence[Span], dtype: np.dtype[Any]) -> Array:
    """Return how many pixels each window covers."""
    lines = [_pooled(np.ones((1, span.size), dtype), [span], np.add, 0)[0] for span in spans]
    return reduce(np.multiply.outer, lines)[..., None]


def _define(
    name: str, rank: int, args: str, types: str, kernel: Callable[..., Array], shape: Callable[..., Shape]
) -> None:
    """Define an op whose window is given by attrs. `kernel` and `shape` take a Pooling and then the inputs."""

    def with_attrs(action: Callable[..., Any]) -> Callable[..., Any]:
        def call(
            *inputs: Any,
            ksize: tuple[int, ...],
            strides: tuple[int, ...],
            padding: str,
            explicit_paddings: tuple[int, ...] = (),
            data_format: str = "NHWC" if rank == 4 else "NDHWC",
        ) -> Any:
            return action(Pooling.of(rank, data_format, ksize, strides, padding, explicit_paddings), *inputs)

        return call

    traits: Any = {"compute_bound": True, "channels_last": "Grad" not in name}
    op(name, args + " -> output: T", types, shape=with_attrs(shape), **traits)(with_attrs(kernel))


def _image_shape(pooling: Pooling, image: Static, *_: Static) -> Shape:
    return with_rank(image, pooling.sliding.layout.rank, "the input")


def _pooled_shape(pooling: Pooling, image: Static, *_: Static) -> Shape:
    return pooling.shape(image.shape)


def _declared_shape(pooling: Pooling, sizes: Static, _: Static) -> Shape:
    return declared_sizes(sizes, pooling.sliding.layout.rank, "orig_input_shape")


_MAX_TYPES = "T: real = float32"
_MAX_GRADIENT = "orig_input: T, orig_output: T, grad: T"
_AVERAGE_GRADIENT = "orig_input_shape: int32, grad: T"

_define("MaxPool", 4, "input: T", _MAX_TYPES, Pooling.maximum, _pooled_shape)
_define("MaxPool3D", 5, "input: T", "T: float", Pooling.maximum, _pooled_shape)
_define("AvgPool", 4, "value: T", "T: float", Pooling.average, _pooled_shape)
_define("AvgPool3D", 5, "input: T", "T: float", Pooling.average, _pooled_shape)
_define("MaxPoolGrad", 4, _MAX_GRADIENT, _MAX_TYPES, Pooling.maximum_gradient, _image_shape)
_define(
    "MaxPool3DGrad",
    5,
    "orig_input: TInput, orig_output: TInput, grad: T",
    "T: float = float32, TInput: float = float32",
    Pooling.shared_maximum_gradient,
    _image_shape,
)
_define("MaxPoolGradGrad", 4, _MAX_GRADIENT, "T: real", Pooling.maximum_second_gradient, _pooled_shape)
_define("MaxPool3DGradGrad", 5, _MAX_GRADIENT, "T: real", Pooling.maximum_second_gradient, _pooled_shape)
_define("AvgPoolGrad", 4, _AVERAGE_GRADIENT, "T: float", Pooling.average_gradient, _declared_shape)
_define("AvgPool3DGrad", 5, _AVERAGE_GRADIENT, "T: float", Pooling.average_gradient, _declared_shape)


def _given_window(ksize: Array, strides: Array, padding: str, data_format: str) -> Pooling:
    return Pooling.of(4, data_format, given_sizes(ksize, 4, "ksize"), given_sizes(strides, 4, "strides"), padding)


def _given_window_shape(image: Static, ksize: Static, strides: Static, *, padding: str, data_format: str) -> Shape:
    if ksize.value is None or strides.value is None:
        return (with_rank(image, 4, "the input")[0], None, None, None)
    return _given_window(ksize.value, strides.value, padding, data_format).shape(image.shape)


@op(
    "MaxPoolV2",
    "input: T, ksize: int32, strides: int32 -> output: T",
    _MAX_TYPES,
    shape=_given_window_shape,
    compute_bound=True,
)
def max_pool_v2(image: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC") -> Array:
    return _given_window(ksize, strides, padding, data_format).maximum(image)


@op(
    "MaxPoolGradV2",
    _MAX_GRADIENT + ", ksize: int32, strides: int32 -> output: T",
    _MAX_TYPES,
    shape=lambda image, *_: with_rank(image, 4, "the input"),
    compute_bound=True,
)
def max_pool_gradient_v2(
    image: Array, output: Array, grad: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC"
) -> Array:
    return _given_window(ksize, strides, padding, data_format).maximum_gradient(image, output, grad)


@op(
    "MaxPoolGradGradV2",
    _MAX_GRADIENT + ", ksize: int32, strides: int32 -> output: T",
    "T: real",
    shape=lambda image, output, *_: with_rank(output, 4, "orig_output"),
    compute_bound=True,
)
def max_pool_second_gradient_v2(
    image: Array, output: Array, grad: Array, ksize: Array, strides: Array, *, padding: str, data_format: str = "NHWC"
) -> Array:
    return _given_window(ksize, strides, padding, data_format).maximum_second_gradient(image, output, grad)
