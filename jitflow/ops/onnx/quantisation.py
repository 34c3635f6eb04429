"""Quantised tensors, and the products and convolutions of them. Integer results are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.dtypes import DType
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.onnx.convolution import convolve, convolve_bytes, window_of
from jitflow.ops.onnx.products import byte_product, known_bytes, matmul
from jitflow.ops.onnx.table import mapping, narrowed, widened
from jitflow.ops.onnx.tensors import (
    along,
    arange,
    clip,
    equal,
    expand_dims,
    from_front,
    gather,
    known,
    maximum,
    minimum,
    reduced,
    reshape,
    scalar,
    size_of,
    sizes_of,
    stack,
    transpose,
    where,
)
from jitflow.ops.onnx.types import dtype_of
from jitflow.ops.onnx.values import Quantised, Value, cast, constant, op
from jitflow.ops.onnx.windows import Numbers
from jitflow.ops.static import element_count, normal_axis

_FLOAT = dtypes.float32
_MOST_EXACT_TERMS = (1 << 24) // 255**2  # float32 holds any sum of so many products of bytes


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """Return a scale or zero point, of a tensor, an axis or blocks along one, in a shape that broadcasts with `x`."""
    if element_count(parameter.shape) == 1:
        return scalar(parameter)
    if block_size:
        return gather(parameter, arange(size_of(x, axis)) // block_size, axis)
    return along(parameter, axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Value, zero: Value | None, dtype: DType) -> Value:
    is_zero = zero is None or (zero.known is not None and not zero.known.any())
    return cast(x, dtype) if is_zero else cast(x, dtype) - cast(zero, dtype)


def _rounded(x: Value, zero: Value | None, dtype: DType) -> Value:
    if not dtype.is_integer:
        raise UnimplementedError(f"results of type {dtype}")
    limits, y = np.iinfo(dtype.dtype), op("Round", x)
    return cast(clip(y if zero is None else y + cast(zero, y.dtype), limits.min, limits.max), dtype)


@mapping("QuantizeLinear com.microsoft.QuantizeLinear", keeps_halves=True)
def quantise(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    working = dtype_of(precision) if precision else scale.dtype if scale.dtype.is_floating else _FLOAT
    steps = cast(cast(x, working) / cast(_spread(scale, x, axis, block_size), working), _FLOAT)
    if zero is None:
        return _rounded(steps, None, dtype_of(output_dtype or 2))
    return _rounded(steps, _spread(zero, x, axis, block_size), zero.dtype)


@mapping("DequantizeLinear com.microsoft.DequantizeLinear", keeps_halves=True)
def dequantise(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    steps = _centred(x, None if zero is None else _spread(zero, x, axis, block_size), _FLOAT)
    y = steps * _spread(widened(scale), x, axis, block_size)
    if x.dtype.itemsize == 1 and not block_size:
        if element_count(scale.shape) == 1:
            y.quantised = Quantised(x, scalar(widened(scale)), None if zero is None else scalar(zero), None)
        elif scale.rank == 1:
            y.quantised = Quantised(x, widened(scale), zero, normal_axis(axis, x.rank))
    return narrowed(y, dtype_of(output_dtype) if output_dtype else scale.dtype)


@mapping("DynamicQuantizeLinear")
def quantise_dynamically(x: Value) -> list[Value]:
    low = minimum(reduced("Min", x, range(x.rank), keep=False), 0)
    high = maximum(reduced("Max", x, range(x.rank), keep=False), 0)
    scale = where(equal(high, low), 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, dtypes.uint8)
    return [_rounded(x / scale, zero, dtypes.uint8), scale, zero]


def _exact_type(terms: int | None) -> DType:
    return _FLOAT if terms is not None and terms <= _MOST_EXACT_TERMS else dtypes.float64


def _per_row(parameter: Value | None) -> Value | None:
    is_vector = parameter is not None and parameter.rank == 1 and parameter.shape != (1,)
    return expand_dims(constant(parameter), 1) if is_vector else parameter


@mapping("MatMulInteger")
def integer_matmul(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    if (matrix := known_bytes(b, 2)) is not None and a.rank > 1 and a.dtype.itemsize == 1:
        return byte_product(a, matrix, _per_row(a_zero), b_zero)
    dtype = _exact_type(b.dims[-min(b.rank, 2)])
    return cast(matmul(_centred(a, _per_row(a_zero), dtype), _centred(b, b_zero, dtype)), dtypes.int32)


@mapping("QLinearMatMul")
def quantised_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    factor = constant(_per_row(a_scale)) * b_scale / scale
    return _rounded(cast(integer_matmul(a, b, a_zero, b_zero), _FLOAT) * factor, zero, zero.dtype)


@mapping("com.microsoft.MatMulIntegerToFloat")
def scaled_integer_matmul(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = cast(integer_matmul(a, b, a_zero, b_zero), _FLOAT) * (a_scale * b_scale)
    return y if bias is None else y + bias


@mapping("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None) -> Value:
    steps, scale, zero = quantise_dynamically(a)
    return scaled_integer_matmul(steps, b, scale, b_scale, zero, b_zero, bias)


def _integer_convolution(
    x: Value, weights: Value, x_zero: Value | None, zero: Value | None, group: int, **attrs: Any
) -> Value:
    if group == 1 and (y := convolve_bytes(x, weights, x_zero, zero, window_of(weights, **attrs))) is not None:
        return y
    dtype = _exact_type(element_count(weights.dims[1:])) if weights.dims[1] == 1 and group > 1 else dtypes.float64
    filters = _centred(weights, None if zero is None else _spread(zero, weights, 0), dtype)
    # Winograd's transforms are not exact, but in float64 they are near enough to round.
    return cast(op("Round", convolve(_centred(x, x_zero, dtype), filters, group=group, **attrs)), dtypes.int32)


@mapping("ConvInteger")
def integer_convolution(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    window = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape, "pads": pads}
    return _integer_convolution(x, weights, x_zero, weights_zero, group=group, strides=strides, **window)


@mapping("QLinearConv")
def quantised_convolution(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    window = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape, "pads": pads}
    y = _integer_convolution(x, weights, x_zero, weights_zero, group=group, strides=strides, **window)
    y = y if bias is None else y + along(bias, 1, weights.rank)
    return _rounded(cast(y, _FLOAT) * _spread(x_scale * weights_scale / scale, y, 1), zero, zero.dtype)


def _map_on_floats(operator: str, name: str) -> None:
    @mapping(f"com.microsoft.QLinear{operator}")
    def binary(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero: Value | None = None,
    ) -> Value:
        return _rounded(op(name, dequantise(a, a_scale, a_zero), dequantise(b, b_scale, b_zero)) / scale, zero, a.dtype)


_map_on_floats("Add", "AddV2")
_map_on_floats("Mul", "Mul")


@mapping("com.microsoft.QLinearSigmoid")
def quantised_sigmoid(x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None = None) -> Value:
    return _rounded(op("Sigmoid", dequantise(x, x_scale, x_zero)) / scale, zero, x.dtype)


@mapping("com.microsoft.QLinearGlobalAveragePool")
def quantised_average(
    x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    return _rounded(reduced("Mean", dequantise(x, x_scale, x_zero), axes) / scale, zero, x.dtype)


@mapping("com.microsoft.QGemm")
def quantised_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (transpose(x, [1, 0]) if flips else x for x, flips in ((a, transA), (b, transB)))
    total = integer_matmul(a, b, a_zero, b_zero)
    y, factor = cast(total if bias is None else total + bias, _FLOAT), a_scale * b_scale * alpha
    return y * factor if scale is None or zero is None else _rounded(y * (factor / scale), zero, zero.dtype)


def _unpacked(packed: Value, bits: int) -> Value:
    """Return the numbers in each byte along the last axis, the low bits first."""
    if bits not in (2, 4, 8):
        raise UnimplementedError(f"bits={bits}")
    *leading, count = sizes_of(packed)
    if packed.known is not None:  # in NumPy, since ops that make a large constant larger are left to the run
        parts = packed.known[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        return constant(parts.reshape(*leading, count * 8 // bits))
    fields = [packed // (1 << shift) % (1 << bits) for shift in range(0, 8, bits)] if bits < 8 else [packed]
    return reshape(stack(fields, -1), [*leading, count * (8 // bits)])


@mapping("com.microsoft.MatMulNBits")
def blockwise_matmul(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    if groups is not None or weight_prepacked:
        raise UnimplementedError("g_idx or prepacked weights")
    blocks = -(-K // block_size)
    if zeros is not None and zeros.dtype is dtypes.uint8:
        zeros = _unpacked(reshape(zeros, [N, -1]), bits)[:, :blocks]
    offsets = 1 << bits - 1 if zeros is None else reshape(cast(zeros, _FLOAT), [N, blocks, 1])
    steps = cast(_unpacked(reshape(b, [N, blocks, -1]), bits), _FLOAT) - offsets
    weights = reshape(steps * reshape(scales, [N, blocks, 1]), [N, blocks * block_size])[:, :K]
    y = matmul(a, transpose(weights, [1, 0]))
    return y if bias is None else y + bias


@mapping("com.microsoft.GatherBlockQuantized")
def gather_blockwise(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Dequantise only the rows that are picked. An index that is out of range gives zeros."""
    if table.rank != 2 or (normal_axis(gather_axis, 2), normal_axis(quantize_axis, 2)) != (0, 1):
        raise UnimplementedError("anything but the rows of a matrix, quantised along them")
    if block_size < 1:
        raise InvalidArgumentError("block_size must be positive")
    count, is_packed = known(table.dims[0]), table.dtype is dtypes.uint8
    places = from_front(indices, count)
    rows = clip(places, 0, count - 1)
    steps, offsets = gather(table, rows), None if zeros is None else gather(zeros, rows)
    if is_packed:
        steps, offsets = _unpacked(steps, bits), None if offsets is None else _unpacked(offsets, bits)
    blocks = arange(size_of(steps, -1)) // block_size
    centre = (1 << bits - 1) * is_packed if offsets is None else cast(gather(offsets, blocks, -1), _FLOAT)
    y = (cast(steps, _FLOAT) - centre) * gather(gather(scales, rows), blocks, -1)
    return where(expand_dims(equal(rows, places), -1), y, 0)
