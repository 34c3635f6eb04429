"""Fourier transforms over the last axes, frames and windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build import maths, sources
from jitflow.build.arrays import gather, shape, where
from jitflow.build.core import TensorLike, call, composite, convert_to_tensor
from jitflow.build.families import described, of_input
from jitflow.build.tensor import Tensor
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError

__all__ = [
    "fft", "fft2d", "fft3d", "frame", "hamming_window", "hann_window", "ifft", "ifft2d", "ifft3d", "irfft", "irfft2d",
    "irfft3d", "linear_to_mel_weight_matrix", "rfft", "rfft2d", "rfft3d", "stft",
]  # fmt: skip

fft, fft2d, fft3d = of_input("FFT"), of_input("FFT2D"), of_input("FFT3D")
ifft, ifft2d, ifft3d = of_input("IFFT"), of_input("IFFT2D"), of_input("IFFT3D")


def _real_transform(op: str, rank: int) -> Any:
    def build(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
        x, is_inverse = convert_to_tensor(input_tensor), op.startswith("I")
        sizes, is_last = shape(x)[-rank:], np.arange(rank) == rank - 1
        if fft_length is None:
            length = where(is_last, maths.maximum(2 * (sizes - 1), 0), sizes) if is_inverse else sizes
        else:
            length = convert_to_tensor(sources.as_shape(fft_length), dtypes.int32)
            needed = where(is_last, length // 2 + 1, length) if is_inverse else length
            for axis in range(-rank, 0):
                x = _padded(x, axis, maths.maximum(needed[axis] - sizes[axis], 0), 0)
        result = {"Treal": maths.real_dtype(x.dtype)} if is_inverse else {"Tcomplex": maths.complex_dtype(x.dtype)}
        return call(op, x, length, name=name, **result)

    return described(composite(build), op, f"TensorFlow's {op}. The input is cut or padded to suit `fft_length`.")


rfft, rfft2d, rfft3d = _real_transform("RFFT", 1), _real_transform("RFFT2D", 2), _real_transform("RFFT3D", 3)
irfft, irfft2d, irfft3d = _real_transform("IRFFT", 1), _real_transform("IRFFT2D", 2), _real_transform("IRFFT3D", 3)


def _padded(x: Tensor, axis: int, count: Tensor, value: TensorLike) -> Tensor:
    """`x` with `count` more elements at the end of one axis."""
    rank = call("Rank", x)
    return call("PadV2", x, sources.one_hot(axis % rank, rank, count, 0)[:, None] * [0, 1], value)


@composite
def frame(
    signal: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    pad_end: bool = False,
    pad_value: TensorLike = 0,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    """Windows of `frame_length` samples, one every `frame_step`, in place of `axis`."""
    x = convert_to_tensor(signal)
    samples = shape(x)[axis]
    if pad_end:
        count = -(-samples // frame_step)
        x = _padded(x, axis, maths.maximum((count - 1) * frame_step + frame_length - samples, 0), pad_value)
    else:
        count = maths.maximum(1 + (samples - frame_length) // frame_step, 0)
    return gather(x, sources.range(count)[:, None] * frame_step + sources.range(frame_length), axis=axis, name=name)


def _raised_cosine(level: float, title: str) -> Any:
    def build(
        window_length: TensorLike, periodic: bool = True, dtype: Any = dtypes.float32, name: str | None = None
    ) -> Tensor:
        length = convert_to_tensor(window_length)
        period = maths.maximum(length - (length % 2 if periodic else 1), 1)
        angles = maths.cast(sources.range(length), dtype) * (2 * np.pi) / maths.cast(period, dtype)
        return where(length == 1, 1, level - (1 - level) * maths.cos(angles), name)

    return described(composite(build), f"{title.lower()}_window", f"The {title} window.")


hann_window, hamming_window = _raised_cosine(0.5, "Hann"), _raised_cosine(0.54, "Hamming")


@composite
def stft(
    signals: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    fft_length: TensorLike = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    pad_end: bool = False,
    name: str | None = None,
) -> Tensor:
    """The spectrum of each frame. By default `fft_length` is the first power of 2 that holds a frame."""
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    if fft_length is None:
        powers = convert_to_tensor(2 ** np.arange(31), dtypes.int32)
        fft_length = call("Min", where(powers >= frame_length, powers, 2**30), 0)
    return rfft(frames, [fft_length], name)


def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20,
    num_spectrogram_bins: int = 129,
    sample_rate: float = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """The constant matrix that takes a spectrum to triangular bands, evenly spaced on the mel scale."""
    if num_mel_bins < 1 or not 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2:
        raise InvalidArgumentError("there must be at least one band, between 0 Hz and half the sample rate")
    bins = _mels(np.linspace(0, sample_rate / 2, num_spectrogram_bins))[:, None]
    centres, spacing = np.linspace(_mels(lower_edge_hertz), _mels(upper_edge_hertz), num_mel_bins + 2, retstep=True)
    weights = np.maximum(1 - abs(bins - centres[1:-1]) / spacing, 0)
    return convert_to_tensor(weights, as_dtype(dtype), name)


def _mels(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)
