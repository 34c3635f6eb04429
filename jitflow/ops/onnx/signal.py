"""Fourier transforms and filter banks. ONNX holds a complex number as a last axis of size 2."""

from __future__ import annotations

import numpy as np

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.onnx.table import mapping
from jitflow.ops.onnx.tensors import (
    Size,
    arange,
    cut,
    expand_dims,
    gather,
    ints,
    items_of,
    known,
    maximum,
    move_axis,
    pad,
    size_of,
    with_rank,
)
from jitflow.ops.onnx.types import dtype_of
from jitflow.ops.onnx.values import Value, cast, constant, op, vector
from jitflow.ops.static import normal_axis


def _transformed(x: Value, length: Size, inverse: int, onesided: int) -> Value:
    """Transform along the last axis but one, which is first cut or padded to `length`."""
    complex_type = dtypes.complex128 if x.dtype is dtypes.float64 else dtypes.complex64
    lengths, is_real = cast(vector([length]), dtypes.int32), known(x.dims[-1]) == 1
    wanted = length // 2 + 1 if inverse and onesided else length
    missing = constant(wanted - size_of(x, -2), dtypes.int64)
    (amount,) = items_of(maximum(missing, 0))
    x = cut(pad(x, [(0, 0)] * (x.rank - 2) + [(0, amount), (0, 0)]), -2, None, wanted)
    if is_real and onesided and not inverse:
        return op("Bitcast", op("RFFT", x[..., 0], lengths, Tcomplex=complex_type), type=x.dtype)
    z = cast(x[..., 0], complex_type) if is_real else op("Bitcast", x, type=complex_type)
    if inverse and onesided:
        return expand_dims(op("IRFFT", z, lengths, Treal=x.dtype), -1)
    y = op("Bitcast", op("IFFT" if inverse else "FFT", z), type=x.dtype)
    return cut(y, -2, None, length // 2 + 1) if onesided else y


@mapping("DFT")
def fourier(
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    opset: int,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    along = normal_axis((-2 if opset >= 20 else 1) if axis is None else ints(axis)[0], x.rank)
    size = size_of(x, along)
    usual = 2 * (size - 1) if inverse and onesided else size
    y = _transformed(move_axis(x, along, -2), usual if length is None else items_of(length)[0], inverse, onesided)
    return move_axis(y, -2, along)


@mapping("STFT")
def short_time_fourier(
    signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    signal = expand_dims(signal, -1) if signal.rank == 2 else with_rank(signal, 3)
    if length is None and window is None:
        raise InvalidArgumentError("it needs a window or a frame_length")
    width = size_of(window, 0) if window is not None else items_of(constant(length))[0]
    (hop,) = items_of(step)
    starts = arange((size_of(signal, 1) - width) // hop + 1) * hop
    frames = gather(signal, expand_dims(starts, 1) + arange(width), 1)
    return _transformed(frames if window is None else frames * expand_dims(window, 1), width, 0, onesided)


@mapping("MelWeightMatrix", keeps_halves=True)
def mel_weights(
    bands: Value, dft_length: Value, sample_rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    count, length, rate, low, high = (x.array.item() for x in (bands, dft_length, sample_rate, lowest, highest))
    mel_low, mel_high = 2595 * np.log10(1 + np.array([low, high]) / 700)
    mels = mel_low + np.arange(count + 2) * (mel_high - mel_low) / (count + 2)
    edges = ((length + 1) * 700 * (10 ** (mels / 2595) - 1)) // rate
    bins, left, centre, right = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.maximum(np.where(bins < centre, rising, falling), 0))
    return constant(weights, dtype_of(output_datatype))
