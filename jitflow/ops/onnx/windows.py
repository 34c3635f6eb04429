"""The geometry that convolution and pooling share, and the change to and from channels-last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.attrs import LAYOUT_ATTR
from jitflow.ops.onnx.tensors import choose, expand_dims, known, transpose
from jitflow.ops.onnx.values import Value, op

Numbers = Sequence[int] | None
Pads = list[tuple[int, int]]


def channels_last(x: Value, rank: int) -> Value:
    return transpose(x, [0, *range(2, rank), 1])


def channels_first(x: Value, rank: int) -> Value:
    """Return ONNX's layout. The passes move this transpose down the graph, until it cancels with the next one."""
    return transpose(x, [0, rank - 1, *range(1, rank - 1)], **{LAYOUT_ATTR: True})


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    given_pads: Pads
    auto_pad: str

    @staticmethod
    def of(sizes: Sequence[int], strides: Numbers, dilations: Numbers, pads: Numbers, auto_pad: str) -> Window:
        rank = len(sizes)
        is_given = choose("auto_pad", auto_pad, {"NOTSET": True, "VALID": False, "SAME_UPPER": 0, "SAME_LOWER": 0})
        pads = pads if pads and is_given else (0,) * 2 * rank
        steps, spreads = tuple(strides or (1,) * rank), tuple(dilations or (1,) * rank)
        if (len(steps), len(spreads), len(pads)) != (rank, rank, 2 * rank) or min(*sizes, *steps, *spreads) < 1:
            raise InvalidArgumentError(f"its window, strides and dilations must be {rank} positive numbers each")
        return Window(tuple(sizes), steps, spreads, list(zip(pads[:rank], pads[rank:], strict=True)), auto_pad)

    @property
    def rank(self) -> int:
        """Return the rank of the input, with its batch and channels."""
        return len(self.sizes) + 2

    @property
    def reaches(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def pads(self, image: Sequence[int | None]) -> Pads:
        """Return the padding for an image of these spatial sizes, which matter only to strided SAME padding."""
        if not self.auto_pad.startswith("SAME"):
            return self.given_pads
        totals = [
            max(reach - 1 - (0 if stride == 1 else (known(size) - 1) % stride), 0)
            for size, stride, reach in zip(image, self.strides, self.reaches, strict=True)
        ]
        return [self.halves(total) for total in totals]

    def halves(self, total: int) -> tuple[int, int]:
        less, more = total // 2, total - total // 2
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    def per_axis(self, numbers: Sequence[int]) -> tuple[int, ...]:
        """Return an attr of jitflow's ops, for which a line is an image of one row."""
        return (1, *[1] * (len(numbers) == 1), *numbers, 1)

    def padding_attrs(self, pads: Pads | None) -> dict[str, Any]:
        """Return the attrs for this padding, or for SAME_UPPER if it is None."""
        if pads is None or not any(map(any, pads)):
            return {"padding": "SAME" if pads is None else "VALID"}
        flat = [amount for pair in [(0, 0)] * (len(pads) == 1) + pads for amount in pair]
        return {"padding": "EXPLICIT", "explicit_paddings": (0, 0, *flat, 0, 0)}

    def slide(self, x: Value, apply: Callable[[Value], Value]) -> Value:
        """Apply an op for two or three spatial axes to a tensor with its channels last."""
        if len(self.sizes) > 3:
            raise UnimplementedError("more than three spatial axes")
        if len(self.sizes) > 1:
            return apply(x)
        return op("Squeeze", apply(expand_dims(x, 1)), squeeze_dims=(1,), **{LAYOUT_ATTR: True})
