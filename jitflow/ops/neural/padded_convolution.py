"""Convolutions with the resizing and mirror padding before them, as `optimize_for_inference` joins them."""

from __future__ import annotations

from jitflow.dtypes import Array
from jitflow.ops.arguments import with_rank
from jitflow.ops.arrays.padding import mirror_pad
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images.resizing import Alignment, resize_bilinear
from jitflow.ops.neural.convolution import Convolution
from jitflow.ops.neural.windows import Sliding
from jitflow.ops.static import Static


def _convolved_shape(image: Static, *others: Static) -> Shape:
    return with_rank(image, 4, "input")[0], None, None, with_rank(others[-1], 4, "filter")[3]


@op(
    "FusedPadConv2D",
    "input: T, paddings: int32, filter: T -> output: T",
    "T: float",
    shape=_convolved_shape,
    compute_bound=True,
)
def pad_and_convolve(
    image: Array, paddings: Array, weights: Array, *, mode: str, strides: tuple[int, ...], padding: str
) -> Array:
    convolution = Convolution(Sliding.of(4, "NHWC", strides, padding), depthwise=False)
    return convolution.forward(mirror_pad(image, paddings, mode=mode), weights)


@op(
    "FusedResizeAndPadConv2D",
    "input: T, size: int32, paddings: int32, filter: T -> output: T",
    "T: float",
    shape=_convolved_shape,
    compute_bound=True,
)
def resize_pad_and_convolve(
    image: Array,
    size: Array,
    paddings: Array,
    weights: Array,
    *,
    mode: str,
    strides: tuple[int, ...],
    padding: str,
    resize_align_corners: bool = False,
) -> Array:
    resized = resize_bilinear(image, size, alignment=Alignment(align_corners=resize_align_corners)).astype(
        image.dtype, copy=False
    )
    return pad_and_convolve(resized, paddings, weights, mode=mode, strides=strides, padding=padding)
