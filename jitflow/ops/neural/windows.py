"""The geometry of a window that slides over an image, as convolution and pooling use it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Sizes, valued, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import AttrGroup
from jitflow.ops.static import Static, shape_text

Item = TypeVar("Item")
Slices = tuple[slice, ...]

_FORMATS = {4: ("NHWC", "NCHW"), 5: ("NDHWC", "NCDHW")}


class Span(NamedTuple):
    """The window's way along one axis."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int  # the padding in front
    places: int  # the size of the output

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Yield each position in the window that meets the input, with the outputs that use it and what they read."""
        lowest = -((self.stride * (self.places - 1) - self.before) // self.dilation)
        highest = (self.size - 1 + self.before) // self.dilation
        for tap in range(max(lowest, 0), min(highest + 1, self.window)):
            shift = tap * self.dilation - self.before
            first = max(-(shift // self.stride), 0)
            last = min((self.size - 1 - shift) // self.stride, self.places - 1)
            if first <= last:
                read = slice(first * self.stride + shift, last * self.stride + shift + 1, self.stride)
                yield tap, slice(first, last + 1), read


def taps(spans: Sequence[Span]) -> Iterator[tuple[tuple[int, ...], Slices, Slices]]:
    """Yield `Span.taps` over all the spatial axes of a batch of images with the channels last, in row-major order."""
    for along_axes in itertools.product(*(span.taps() for span in spans)):
        tap, written, read = zip(*along_axes, strict=True)
        yield tap, (slice(None), *written), (slice(None), *read)


class Layout(NamedTuple):
    """Where a `data_format` puts the channels."""

    rank: int
    channels_first: bool

    @staticmethod
    def of(data_format: str, rank: int) -> Layout:
        if data_format not in _FORMATS[rank]:
            raise InvalidArgumentError(f"data_format must be {' or '.join(_FORMATS[rank])}, not {data_format!r}")
        return Layout(rank, data_format.startswith("NC"))

    @property
    def to_last(self) -> tuple[int, ...]:
        """Return the permutation that puts the channels last."""
        return (0, *range(2, self.rank), 1) if self.channels_first else tuple(range(self.rank))

    @property
    def from_last(self) -> tuple[int, ...]:
        return (0, self.rank - 1, *range(1, self.rank - 1)) if self.channels_first else tuple(range(self.rank))

    def ordered(self, items: Sequence[Item], what: str) -> tuple[Item, ...]:
        """Return `items`, one for each axis, with the channels' last."""
        if len(items) != self.rank:
            raise InvalidArgumentError(f"{what} must have {self.rank} entries, but is {list(items)}")
        return tuple(items[axis] for axis in self.to_last)

    def sizes(self, shape: Shape, what: str) -> Sizes:
        return self.ordered(with_rank(Static(shape), self.rank, what), what)

    def shape(self, sizes: Sequence[Item]) -> tuple[Item, ...]:
        """Return sizes in the layout's own order, which undoes `sizes`."""
        return tuple(sizes[axis] for axis in self.from_last)

    def image(self, x: Array, what: str) -> Array:
        with_rank(x, self.rank, what)
        return x.transpose(self.to_last)

    def spatial(self, items: Sequence[int], what: str) -> tuple[int, ...]:
        batch, *steps, channel = self.ordered(items, what)
        if batch != 1 or channel != 1 or min(steps) < 1:
            raise InvalidArgumentError(f"{what} must be positive, and 1 for batch and channels, but is {list(items)}")
        return tuple(steps)


class Sliding(NamedTuple):
    """How a window moves: an op's attrs, checked, with one entry for each spatial axis."""

    layout: Layout
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...] | None  # None for SAME, which pads so that each stride gives one output

    @staticmethod
    def of(
        rank: int,
        data_format: str,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] | None = None,
    ) -> Sliding:
        layout = Layout.of(data_format, rank)
        spread = layout.spatial((1,) * rank if dilations is None else dilations, "dilations")
        return Sliding(layout, layout.spatial(strides, "strides"), spread, _pads(layout, padding, explicit_paddings))

    def span(self, axis: int, size: int, window: int) -> Span:
        stride, dilation = self.strides[axis], self.dilations[axis]
        reach = (window - 1) * dilation + 1
        if self.pads is None:
            places = -(-size // stride)
            return Span(size, window, stride, dilation, max((places - 1) * stride + reach - size, 0) // 2, places)
        before, after = self.pads[axis]
        room = before + size + after - reach + stride
        # TensorFlow's division rounds toward zero, so a window that is slightly too large gives an empty output.
        if room <= -stride:
            raise InvalidArgumentError(f"a window of size {reach} does not fit an input of size {size}")
        return Span(size, window, stride, dilation, before, max(room, 0) // stride)

    def spans(self, sizes: Sequence[int], window: Sequence[int]) -> list[Span]:
        return [self.span(axis, *pair) for axis, pair in enumerate(zip(sizes, window, strict=True))]

    def places(self, sizes: Sizes, window: Sizes) -> Sizes:
        """Return the output's spatial sizes, as far as they are known."""
        if self.pads is None:
            window = (1,) * len(sizes)
        return tuple(
            None if size is None or width is None else self.span(axis, size, width).places
            for axis, (size, width) in enumerate(zip(sizes, window, strict=True))
        )


class Dilated(AttrGroup):
    """The attrs of the ops whose window has `rates`, over images with their channels last."""

    strides: tuple[int, ...]
    rates: tuple[int, ...]
    padding: str

    def sliding(self) -> Sliding:
        return Sliding.of(4, "NHWC", self.strides, self.padding, (), self.rates)


def declared_sizes(sizes: Static, rank: int, what: str) -> Sizes:
    """Return the shape that a vector of sizes declares, as far as it is known."""
    with_rank(sizes, 1, what)
    items = (None,) * rank if sizes.items is None else sizes.items
    if len(items) != rank or any(size is not None and size < 0 for size in items):
        raise InvalidArgumentError(f"{what} must be {rank} sizes, none negative, but is {list(items)}")
    return items


def given_sizes(sizes: Array, rank: int, what: str) -> tuple[int, ...]:
    declared_sizes(valued(sizes), rank, what)
    return tuple(sizes.tolist())


def check_gradient(gradient: Array, expected: Shape) -> None:
    if gradient.shape != expected:
        raise InvalidArgumentError(
            f"the gradient has shape {shape_text(gradient.shape)}, but the output has shape {shape_text(expected)}"
        )


def _pads(layout: Layout, padding: str, explicit: Sequence[int]) -> tuple[tuple[int, int], ...] | None:
    if padding not in ("SAME", "VALID", "EXPLICIT"):
        raise InvalidArgumentError(f"padding must be SAME, VALID or EXPLICIT, not {padding!r}")
    if padding != "EXPLICIT":
        if explicit:
            raise InvalidArgumentError(f"explicit_paddings must be empty when padding is {padding}")
        return None if padding == "SAME" else ((0, 0),) * (layout.rank - 2)
    if len(explicit) != 2 * layout.rank or min(explicit) < 0:
        raise InvalidArgumentError(f"explicit_paddings must be {2 * layout.rank} sizes, but is {list(explicit)}")
    batch, *pads, channel = layout.ordered(list(zip(explicit[::2], explicit[1::2], strict=True)), "explicit_paddings")
    if any(batch + channel):
        raise InvalidArgumentError(f"explicit_paddings must be 0 for batch and channels, but is {list(explicit)}")
    return tuple(pads)
