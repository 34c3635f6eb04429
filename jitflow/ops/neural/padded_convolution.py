"""Convolutions with the resizing and mirror padding before them, as `optimize_for_inference` joins them."""

from __future__ import annotations

from jitflow.dtypes import DType
from jitflow.ops.composite import Operand, apply, composite
from jitflow.ops.definition import AttrGroup


class _Padded(AttrGroup):
    mode: str
    strides: tuple[int, ...]
    padding: str


@composite("FusedPadConv2D", "input: T, paddings: int32, filter: T -> output: T", "T: float", compute_bound=True)
def pad_and_convolve(image: Operand, paddings: Operand, weights: Operand, *, window: _Padded) -> Operand:
    padded = apply("MirrorPad", image, paddings, mode=window.mode)
    return apply("Conv2D", padded, weights, strides=window.strides, padding=window.padding)


@composite(
    "FusedResizeAndPadConv2D",
    "input: T, size: int32, paddings: int32, filter: T -> output: T",
    "T: float",
    compute_bound=True,
)
def resize_pad_and_convolve(
    image: Operand, size: Operand, *others: Operand, T: DType, window: _Padded, resize_align_corners: bool = False
) -> Operand:
    resized = apply("ResizeBilinear", image, size, align_corners=resize_align_corners)
    return pad_and_convolve(apply("Cast", resized, DstT=T), *others, window=window)
