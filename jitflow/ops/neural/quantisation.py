"""Floats rounded to the levels that a few bits can hold, the straight-through gradients of that, and the way back."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_choice, scalar, valued, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.maths.elementwise import elementwise
from jitflow.ops.maths.layout import Layout
from jitflow.ops.maths.primitives import Scalar
from jitflow.ops.numerics import widened
from jitflow.ops.static import Static, same_shape, unify

_VARS = "inputs: float32, min: float32, max: float32"
_VARS_GRADIENT = (
    f"gradients: float32, {_VARS} -> backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
)


class Levels(NamedTuple):
    """A range, nudged so that zero is one of its levels."""

    low: Scalar
    high: Scalar
    step: Scalar
    density: Scalar  # levels in one unit

    @staticmethod
    def of(low: Scalar, high: Scalar, bits: int, narrow: bool) -> Levels:
        if not 2 <= bits <= 16:
            raise InvalidArgumentError(f"num_bits must be from 2 to 16, not {bits}")
        first, last = float(narrow), float((1 << bits) - 1)
        step = (high - low) / (last - first)
        zero = np.floor(np.minimum(np.maximum(first - low / step, first), last) + 0.5)
        return Levels((first - zero) * step, (last - zero) * step, step, (last - first) / (high - low))

    @staticmethod
    def of_attrs(low: float, high: float, bits: int, narrow: bool) -> Levels:
        if not low < high:
            raise InvalidArgumentError(f"min must be below max, but they are {low} and {high}")
        return Levels.of(np.float32(low), np.float32(high), bits, narrow)

    def round(self, x: Scalar, divides: bool = False) -> Scalar:
        """Round to the nearest level.

        TensorFlow's ops differ in how they count steps, which decides where a value halfway between levels goes.
        """
        above_low = np.maximum(np.minimum(x, self.high), self.low) - self.low
        zero = np.floor(0.5 - self.low * self.density)
        return np.floor((above_low / self.step if divides else above_low * self.density) - zero + 0.5) * self.step


@elementwise("FakeQuantWithMinMaxArgs", "inputs: float32 -> outputs: float32")
def fake_quant(
    x: Scalar, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Scalar:
    return Levels.of_attrs(min, max, num_bits, narrow_range).round(x)


@elementwise(
    "FakeQuantWithMinMaxArgsGradient", "gradients: float32, inputs: float32 -> backprops: float32", layout=Layout.SAME
)
def fake_quant_gradient(
    dy: Scalar, x: Scalar, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Scalar:
    levels = Levels.of_attrs(min, max, num_bits, narrow_range)
    return dy * ((x >= levels.low) & (x <= levels.high))


def _define_with_variables(name: str, bound_rank: int) -> None:
    @elementwise(name, f"{_VARS} -> outputs: float32", layout=Layout.BROADCAST if bound_rank else Layout.BOUNDS)
    def rounded(x: Scalar, low: Scalar, high: Scalar, *, num_bits: int = 8, narrow_range: bool = False) -> Scalar:
        levels = Levels.of(low, high, num_bits, narrow_range)
        return np.where((low == 0) & (high == 0), 0.0, levels.round(x, divides=not bound_rank))

    def gradient_shapes(dy: Static, x: Static, low: Static, high: Static) -> tuple[Shape, Shape, Shape]:
        shape = unify(dy.shape, with_least_rank(x, bound_rank, "inputs"))
        bounds = unify(with_rank(low, bound_rank, "min"), high.shape)
        bounds = unify(bounds, shape[-1:]) if shape and bound_rank else bounds
        return shape, bounds, bounds

    @op(f"{name}Gradient", _VARS_GRADIENT, check=gradient_shapes)
    def gradient(
        dy: Array, x: Array, low: Array, high: Array, *, num_bits: int = 8, narrow_range: bool = False
    ) -> tuple[Array, Array, Array]:
        levels, axes = Levels.of(low, high, num_bits, narrow_range), tuple(range(x.ndim - bound_rank))
        is_within = ((x >= levels.low) & (x <= levels.high)) | ((low == 0) & (high == 0))  # such levels are NaN
        return dy * is_within, (dy * (x < levels.low)).sum(axes), (dy * (x > levels.high)).sum(axes)


_define_with_variables("FakeQuantWithMinMaxVars", 0)
_define_with_variables("FakeQuantWithMinMaxVarsPerChannel", 1)


def _rounded_to_levels(x: Array, low: Array, high: Array, first: int, last: int, half_up: bool, clamps: bool) -> Array:
    """Round values to evenly spaced levels.

    One of the bounds gives way, so that both are whole numbers of steps from zero.
    """
    largest = np.finfo(x.dtype).max
    by_low, by_high = np.where(first * low > 0, first / low, largest), np.where(last * high > 0, last / high, largest)
    keeps_low = by_low < by_high
    step = np.where(keeps_low, low / first, high / last)
    if clamps:
        x = np.maximum(np.minimum(x, np.where(keeps_low, last * step, high)), np.where(keeps_low, low, first * step))
    steps = x * np.minimum(by_low, by_high)
    return (np.floor(steps + 0.5) if half_up else np.rint(steps)) * step


def _along(x: Array, axis: int, *bounds: Array) -> list[Array]:
    """Return bounds for each index along `axis`, shaped to broadcast.

    An `axis` of -1 means one for the whole tensor.
    """
    if not -1 <= axis < x.ndim:
        raise InvalidArgumentError(f"axis is {axis}, for an input of rank {x.ndim}")
    shape = [size if other == axis else 1 for other, size in enumerate(x.shape)]
    for bound in bounds:
        if bound.size != math.prod(shape) or bound.ndim > 1:
            raise InvalidArgumentError(
                f"each bound must have {math.prod(shape)} elements, not shape {list(bound.shape)}"
            )
    return [widened(bound).reshape(shape) for bound in bounds]


_RANGED = "input: T, input_min: T, input_max: T"


@op("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", f"{_RANGED} -> output: T", "T: float", shape=same_shape)
def quantize_and_dequantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    """Round values to the levels of a quantised type. An `axis` of -1 means one range for the whole tensor."""
    check_choice(round_mode, "round_mode", "HALF_TO_EVEN", "HALF_UP")
    if not 0 < num_bits < 62 or not -1 <= axis < x.ndim:
        raise InvalidArgumentError(f"num_bits is {num_bits} and axis is {axis}, for an input of rank {x.ndim}")
    x, others = widened(x), tuple(other for other in range(x.ndim) if other != axis)
    if not x.size:
        return x
    if range_given:
        low, high = _along(x, axis, low, high)
        if (low > high).any():
            raise InvalidArgumentError("input_min must not be above input_max")
    else:
        low, high = x.min(others, keepdims=True), x.max(others, keepdims=True)
    last = (1 << num_bits - signed_input) - 1
    return _rounded_to_levels(
        x, low, high, narrow_range - last - 1 if signed_input else 0, last, round_mode == "HALF_UP", range_given
    )


@op("QuantizeAndDequantizeV3", f"{_RANGED}, num_bits: int32 -> output: T", "T: float", shape=same_shape)
def quantize_and_dequantize_v3(
    x: Array,
    low: Array,
    high: Array,
    bits: Array,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Array:
    options: Any = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range}
    return quantize_and_dequantize(x, low, high, num_bits=scalar(valued(bits), "num_bits"), axis=axis, **options)


@op(
    "QuantizeAndDequantizeV4Grad",
    f"gradients: T, {_RANGED} -> input_backprop: T, input_min_backprop: T, input_max_backprop: T",
    "T: float",
    shape=lambda dy, x, low, high: (unify(dy.shape, x.shape), low.shape, high.shape),
)
def quantize_and_dequantize_gradient(
    dy: Array, x: Array, low: Array, high: Array, *, axis: int = -1
) -> tuple[Array, Array, Array]:
    unify(dy.shape, x.shape)
    least, most = _along(x, axis, low, high)
    return dy * ((x >= least) & (x <= most)), np.zeros_like(low), np.zeros_like(high)


@op(
    "Dequantize",
    "input: T, min_range: float32, max_range: float32 -> output: dtype",
    "T: int8|uint8|int16|uint16, dtype: bfloat16|float32 = float32",
    shape=same_shape,
)
def dequantize(
    levels: Array, low: Array, high: Array, *, mode: str = "MIN_COMBINED", narrow_range: bool = False, axis: int = -1
) -> Array:
    """Take the plain integers that `passes.rules.quantised_weights` makes of a constant of a quantised type."""
    check_choice(mode, "mode", "MIN_COMBINED", "MIN_FIRST", "SCALED")
    low, high = _along(levels, axis, low, high)
    first, last = np.iinfo(levels.dtype).min, np.iinfo(levels.dtype).max
    if mode == "SCALED":
        return levels * (np.maximum(low / (first + narrow_range), high / last) if first else high / last)
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":  # zero is one of the levels
        low = np.where(step == 0, low, np.trunc(low / step + np.copysign(0.5, low / step)) * step)
    return (levels.astype(np.float32) - first) * step + low
