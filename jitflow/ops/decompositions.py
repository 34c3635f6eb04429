"""Decompositions of compound ops into simple ones, which have native kernels and fuse with their neighbours.

These ops have NumPy kernels of their own, unlike a composite. So a decomposition is used only where every shape is
known and has passed the op's own checks, and nothing in it can fail. It gets a `Symbol` for each input, and the attrs
by name. It returns the outputs, or None where the op is better left whole.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.ops.composite import Operand, Symbol, apply
from jitflow.ops.maths.elementwise import NATIVE_TYPES

Outputs = Sequence[Operand] | None

_WIDEST_RESPONSE = 16  # channels on each side; each is an operand of its own
_LONGEST_ROLL = 1024  # elements; with more, calling its kernel costs little


class Decomposition(NamedTuple):
    function: Callable[..., Outputs]
    types: Collection[DType]  # every input must have one of these


DECOMPOSITIONS: dict[str, Decomposition] = {}


def decomposition(
    names: str, types: Collection[DType] = (dtypes.float32,)
) -> Callable[[Callable[..., Outputs]], Callable[..., Outputs]]:
    def register(function: Callable[..., Outputs]) -> Callable[..., Outputs]:
        DECOMPOSITIONS.update(dict.fromkeys(names.split(), Decomposition(function, types)))
        return function

    return register


@decomposition("Roll", NATIVE_TYPES)
def _roll(x: Symbol, shift: Symbol, axis: Symbol, **_: Any) -> Outputs:
    places, along = shift.static.value, axis.static.value
    if places is None or along is None or (places.size, along.size) != (1, 1):
        return None
    if not 1 < math.prod(x.shape) <= _LONGEST_ROLL:
        return None
    size = x.shape[along.item()]
    if not (moved := places.item() % size):
        return [x]
    head, tail = apply("SplitV", x, [size - moved, moved], along.item(), num_split=2)
    return [apply("ConcatV2", tail, head, along.item())]


class _Channels:
    """Reduces an image to a vector with an element for each channel, and broadcasts such a vector."""

    def __init__(self, image: Symbol, data_format: str) -> None:
        axis = data_format.index("C")
        self._others = [other for other in range(len(image.shape)) if other != axis]
        self._spread = [image.shape[axis]] + [1] * (len(image.shape) - 1 - axis)
        self.count = math.prod(image.shape) // image.shape[axis]

    def reduce(self, op: str, image: Symbol) -> Operand:
        return apply(op, image, self._others)

    def spread(self, vector: Symbol) -> Operand:
        return apply("Reshape", vector, self._spread) if len(self._spread) > 1 else vector


@decomposition("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(x: Symbol, scale: Symbol, offset: Symbol, *running: Symbol, **attrs: Any) -> Outputs:
    """Decompose batch norm in training, which is also how Keras 2 writes layer norm."""
    if not attrs["is_training"]:
        return None  # that has a kernel, and folds into a convolution
    channels, factor = _Channels(x, attrs["data_format"]), attrs["exponential_avg_factor"]
    mean = channels.reduce("Mean", x)
    centred = x - channels.spread(mean)
    variance = channels.reduce("Mean", apply("Square", centred))
    gain = scale / apply("Sqrt", variance + attrs["epsilon"])
    reported = [mean, variance * (channels.count / max(channels.count - 1, 1))]
    if factor != 1:
        reported = [old * (1 - factor) + new * factor for old, new in zip(running, reported, strict=True)]
    y = centred * channels.spread(gain) + channels.spread(offset)
    return y, *reported, mean, variance, np.zeros((), np.float32)


@decomposition("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _batch_norm_gradient(
    dy: Symbol, x: Symbol, scale: Symbol, mean: Symbol, variance: Symbol, *_: Symbol, **attrs: Any
) -> Outputs:
    channels, inverse = _Channels(x, attrs["data_format"]), apply("Rsqrt", variance + attrs["epsilon"])
    standard = (x - channels.spread(mean)) * channels.spread(inverse)
    by_scale, by_offset = channels.reduce("Sum", dy * standard), channels.reduce("Sum", dy)
    if attrs["is_training"]:
        dy = dy - (channels.spread(by_offset) + standard * channels.spread(by_scale)) / float(channels.count)
    nothing = np.zeros(0, np.float32)
    return dy * channels.spread(scale * inverse), by_scale, by_offset, nothing, nothing


@decomposition("BatchNormWithGlobalNormalization")
def _global_batch_norm(x: Symbol, mean: Symbol, variance: Symbol, beta: Symbol, gamma: Symbol, **attrs: Any) -> Outputs:
    gain = gamma if attrs["scale_after_normalization"] else 1.0
    return [(x - mean) * apply("RealDiv", gain, apply("Sqrt", variance + attrs["variance_epsilon"])) + beta]


@decomposition("SparseMatMul")
def _sparse_product(a: Symbol, b: Symbol, *, transpose_a: bool, transpose_b: bool, **_: Any) -> Outputs:
    return [apply("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)]


@decomposition("LRN")
def _local_response(x: Symbol, *, depth_radius: int, bias: float, alpha: float, beta: float, **_: Any) -> Outputs:
    if depth_radius > _WIDEST_RESPONSE:
        return None
    padded = apply("Pad", x, [[0, 0]] * 3 + [[depth_radius, depth_radius]])
    windows = [apply("Slice", padded, [0, 0, 0, start], list(x.shape)) for start in range(2 * depth_radius + 1)]
    norm = reduce(operator.add, [window * window for window in windows]) * alpha + bias
    if beta not in (0.5, 0.75):
        return [x * apply("Pow", norm, -beta)]
    root = apply("Rsqrt", norm)
    return [x * (root if beta == 0.5 else root * apply("Sqrt", root))]


@decomposition("LSTMBlockCell")
def _lstm_cell(x: Symbol, state: Symbol, hidden: Symbol, weights: Symbol, *rest: Symbol, **attrs: Any) -> Outputs:
    peep_in, peep_forget, peep_out, bias = rest

    def gate(total: Symbol, cell: Symbol, peephole: Symbol) -> Operand:
        return apply("Sigmoid", total + cell * peephole if attrs["use_peephole"] else total)

    sums = apply("Split", 1, apply("ConcatV2", x, hidden, 1) @ weights + bias, num_split=4)
    admit, candidate = gate(sums[0], state, peep_in), apply("Tanh", sums[1])
    forget = gate(sums[2] + attrs["forget_bias"], state, peep_forget)
    state = admit * candidate + forget * state
    if (limit := attrs["cell_clip"]) > 0:
        state = apply("Minimum", apply("Maximum", state, -limit), limit)
    emit, squashed = gate(sums[3], state, peep_out), apply("Tanh", state)
    return admit, state, forget, emit, candidate, squashed, squashed * emit


@decomposition("GRUBlockCell")
def _gru_cell(x: Symbol, hidden: Symbol, w_ru: Symbol, w_c: Symbol, b_ru: Symbol, b_c: Symbol, **_: Any) -> Outputs:
    sums = apply("Split", 1, apply("ConcatV2", x, hidden, 1) @ w_ru + b_ru, num_split=2)
    reset, update = (apply("Sigmoid", each) for each in sums)
    candidate = apply("Tanh", apply("ConcatV2", x, hidden * reset, 1) @ w_c + b_c)
    return reset, update, candidate, update * (hidden - candidate) + candidate
