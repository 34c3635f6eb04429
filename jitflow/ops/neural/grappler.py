"""The ops that TensorFlow's graph optimiser, Grappler, makes out of several, with and without oneDNN.

A graph that was saved after optimising holds them, as those of the TensorFlow.js converter do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_choice
from jitflow.ops.composite import Operand, apply, composite
from jitflow.ops.definition import AttrGroup
from jitflow.ops.maths.elementwise import ElementwiseDef
from jitflow.ops.neural.normalisation import BatchNorm
from jitflow.ops.registry import find_op

_EPSILON = float(np.float32(1e-4))
_FUSED = "args: num_args*T -> output: T"


def _plus(x: Operand, amount: float) -> Operand:
    return apply("AddV2", x, float(amount))


def _times(x: Operand, factor: float) -> Operand:
    return apply("Mul", x, float(factor))


@composite("_MklSwish", "features: T -> activations: T", "T: float = float32")
def swish(x: Operand) -> Operand:
    return apply("Mul", x, apply("Sigmoid", x))


@composite("_MklFusedMish", "features: T -> activations: T", "T: float")
def mish(x: Operand) -> Operand:
    return apply("Mul", x, apply("Tanh", apply("Softplus", x)))


@composite("Prelu", "x: T, alpha: T -> output: T", "T: float = float32")
def parametric_relu(x: Operand, alpha: Operand) -> Operand:
    """Apply PReLU, the TensorFlow.js converter's own op."""
    return apply("AddV2", apply("Relu", x), apply("Mul", apply("Minimum", x, 0.0), alpha))


def _hard_swish(x: Operand) -> Operand:
    return apply("Mul", x, _times(apply("Relu6", _plus(x, 3)), 1 / 6))


def _exact_gelu(x: Operand) -> Operand:
    return apply("Mul", _times(x, 0.5), _plus(apply("Erf", _times(x, math.sqrt(0.5))), 1))


def _approximate_gelu(x: Operand) -> Operand:
    cubic = apply("Mul", x, _plus(_times(apply("Square", x), 0.044715), 1))
    return apply("Mul", _times(x, 0.5), _plus(apply("Tanh", _times(cubic, math.sqrt(2 / math.pi))), 1))


class _Epilogue(AttrGroup):
    fused_ops: tuple[str, ...] = ()
    epsilon: float = _EPSILON
    leakyrelu_alpha: float = 0.2

    def with_flat_bias(self, args: list[Operand]) -> list[Operand]:
        """Return `args` with a first bias as a vector. With oneDNN, it may have leading axes of size 1."""
        return [apply("Reshape", args[0], [-1]), *args[1:]] if self.fused_ops[:1] == ("BiasAdd",) and args else args


def _finish(y: Operand, args: Sequence[Operand], epilogue: _Epilogue, data_format: str = "NHWC") -> Operand:
    """Apply each of `fused_ops` in turn to a product. Each takes its other operands from the front of `args`."""
    fused_ops, epsilon = epilogue.fused_ops, epilogue.epsilon

    def batch_norm(x: Operand, *vectors: Operand) -> Operand:
        wide = [apply("Cast", vector, DstT=dtypes.float32) for vector in vectors]
        return apply("FusedBatchNormV3", x, *wide, epsilon=epsilon, data_format=data_format, is_training=False)[0]

    steps: dict[str, tuple[int, Callable[..., Operand]]] = {
        "BiasAdd": (1, partial(apply, "BiasAdd", data_format="NCHW" if data_format.startswith("NC") else "NHWC")),
        "FusedBatchNorm": (4, batch_norm),
        "Add": (1, partial(apply, "AddV2")),
        "Mul": (1, partial(apply, "Mul")),
        "Prelu": (1, parametric_relu),
        **{name: (0, partial(apply, name)) for name in ("Relu", "Relu6", "Elu", "Tanh", "Sigmoid")},
        "LeakyRelu": (0, partial(apply, "LeakyRelu", alpha=epilogue.leakyrelu_alpha)),
        "GeluExact": (0, _exact_gelu),
        "GeluApproximate": (0, _approximate_gelu),
        "_FusedHardSwish": (0, _hard_swish),
        "_MklSwish": (0, swish),
        "Mish": (0, mish),
        "NoOp": (0, lambda x: x),
    }
    for name in fused_ops:
        check_choice(name, "fused_ops", *steps)
    if (needed := sum(steps[name][0] for name in fused_ops)) != len(args):
        raise InvalidArgumentError(f"fused_ops {list(fused_ops)} take {needed} arguments, but num_args is {len(args)}")
    for count, step in (steps[name] for name in fused_ops):
        y, args = step(y, *args[:count]), args[count:]
    return y


@composite("_FusedMatMul", "a: T, b: T, args: num_args*T -> product: T", "T: float", compute_bound=True)
def fused_matmul(
    a: Operand,
    b: Operand,
    args: list[Operand],
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    epilogue: _Epilogue,
) -> Operand:
    product = apply("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _finish(product, epilogue.with_flat_bias(args), epilogue)


@composite("_MklFusedBatchMatMulV2", f"x: T, y: T, {_FUSED}", "T: float", compute_bound=True)
def fused_batch_matmul(
    x: Operand,
    y: Operand,
    args: list[Operand],
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    epilogue: _Epilogue,
) -> Operand:
    product = apply("BatchMatMulV2", x, y, adj_x=adj_x, adj_y=adj_y)
    return _finish(product, args, epilogue)


def _define_convolution(names: str, plain: str, rank: int) -> None:
    @composite(names, f"input: T, filter: T, {_FUSED}", "T: float", compute_bound=True)
    def fused_convolution(
        image: Operand,
        weights: Operand,
        args: list[Operand],
        *,
        strides: tuple[int, ...],
        padding: str,
        explicit_paddings: tuple[int, ...] = (),
        data_format: str = "NHWC" if rank == 4 else "NDHWC",
        dilations: tuple[int, ...] = (1,) * rank,
        epilogue: _Epilogue,
    ) -> Operand:
        window: Any = {"strides": strides, "padding": padding, "explicit_paddings": explicit_paddings}
        y = apply(plain, image, weights, data_format=data_format, dilations=dilations, **window)
        return _finish(y, epilogue.with_flat_bias(args), epilogue, data_format)


_define_convolution("_FusedConv2D", "Conv2D", 4)
_define_convolution("_FusedConv3D", "Conv3D", 5)
_define_convolution("_FusedDepthwiseConv2dNative FusedDepthwiseConv2dNative", "DepthwiseConv2dNative", 4)


@composite(
    "_FusedBatchNormEx",
    "x: T, scale: U, offset: U, mean: U, variance: U, side_input: num_side_inputs*T"
    " -> y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U, reserve_space_3: U",
    "T: float16|bfloat16|float32, U: float32",
)
def activated_batch_norm(
    *inputs: Any, norm: BatchNorm, num_side_inputs: int = 0, activation_mode: str = "Identity"
) -> tuple[Operand, ...]:
    check_choice(activation_mode, "activation_mode", "Identity", "Relu")
    y, *statistics = apply("FusedBatchNormV3", *inputs[:-1], **vars(norm))
    for side_input in inputs[-1]:
        y = apply("AddV2", y, side_input)
    return apply(activation_mode, y), *statistics


def _standardised(x: Operand, axes: Sequence[int], epsilon: float) -> Operand:
    along = np.array(axes, np.int32)
    centred = apply("Sub", x, apply("Mean", x, along, keep_dims=True))
    variance = apply("Mean", apply("Square", centred), along, keep_dims=True)
    return apply("Mul", centred, apply("Rsqrt", _plus(variance, epsilon)))


@composite("_MklLayerNorm", "x: T, scale: T, offset: T -> y: T", "T: float")
def layer_norm(x: Operand, scale: Operand, offset: Operand, *, epsilon: float = float(np.float32(1e-3))) -> Operand:
    return apply("AddV2", apply("Mul", _standardised(x, [-1], epsilon), scale), offset)


@composite("_MklFusedInstanceNorm", "x: T, gamma: T, beta: T -> y: T", "T: float")
def instance_norm(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    *,
    reduction_axes: tuple[int, ...],
    epilogue: _Epilogue,
) -> Operand:
    """Normalise each channel of each image. The channels are on the one axis after the batch's that is not reduced."""
    per_channel = np.array([-1] + [1] * (0 if 1 in reduction_axes else len(reduction_axes)), np.int32)
    scale, offset = (apply("Reshape", vector, per_channel) for vector in (gamma, beta))
    y = apply("AddV2", apply("Mul", _standardised(x, reduction_axes, epilogue.epsilon), scale), offset)
    return _finish(y, [], epilogue)


@composite("_UnaryOpsComposition", "x: T -> y: T", "T: float")
def unary_chain(x: Operand, *, T: DType, op_names: tuple[str, ...]) -> Operand:
    x = apply("Identity", x)
    for name in op_names:
        definition = find_op(name)
        is_unary = isinstance(definition, ElementwiseDef) and len(definition.signature.inputs) == 1
        if not is_unary or dtypes.as_dtype((x := apply(name, x)).dtype) is not T:
            raise InvalidArgumentError(f"op_names has {name!r}, which is not a function from {T} to {T}")
    return x


@composite("_TensorToHashBucketFast", "input: T -> output: int64", "T: int")
def hash_integers(x: Operand, *, num_buckets: int) -> Operand:
    return apply("StringToHashBucketFast", apply("AsString", x), num_buckets=num_buckets)
