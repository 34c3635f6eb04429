"""Fourier transforms over the last axes, frames and windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitflow import dtypes
from jitflow.build import maths, sources
from jitflow.build.arrays import integers, roll, shape
from jitflow.build.core import DTypeLike, TensorLike, all_axes, call, composite, convert_to_tensor
from jitflow.build.gathering import gather, where
from jitflow.build.tensor import Tensor
from jitflow.build.transcendental import cos
from jitflow.dtypes import as_dtype
from jitflow.errors import InvalidArgumentError


def fft(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the discrete Fourier transform of complex numbers, over the last axis."""
    return call("FFT", input, name=name)


def fft2d(input: TensorLike, name: str | None = None) -> Tensor:
    """Return `fft` over the last two axes."""
    return call("FFT2D", input, name=name)


def fft3d(input: TensorLike, name: str | None = None) -> Tensor:
    """Return `fft` over the last three axes."""
    return call("FFT3D", input, name=name)


def ifft(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse of `fft`."""
    return call("IFFT", input, name=name)


def ifft2d(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse of `fft2d`."""
    return call("IFFT2D", input, name=name)


def ifft3d(input: TensorLike, name: str | None = None) -> Tensor:
    """Return the inverse of `fft3d`."""
    return call("IFFT3D", input, name=name)


def rfft(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
    """Return the first half of the `fft` of real numbers, which are cut or padded to `fft_length`."""
    return _real_transform("RFFT", 1, input_tensor, fft_length, name)


def rfft2d(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
    """Return `rfft` over the last two axes."""
    return _real_transform("RFFT2D", 2, input_tensor, fft_length, name)


def rfft3d(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
    """Return `rfft` over the last three axes."""
    return _real_transform("RFFT3D", 3, input_tensor, fft_length, name)


def irfft(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
    """Return the inverse of `rfft`. Give `fft_length` if the length was odd."""
    return _real_transform("IRFFT", 1, input_tensor, fft_length, name)


def irfft2d(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
    """Return the inverse of `rfft2d`."""
    return _real_transform("IRFFT2D", 2, input_tensor, fft_length, name)


def irfft3d(input_tensor: TensorLike, fft_length: TensorLike = None, name: str | None = None) -> Tensor:
    """Return the inverse of `rfft3d`."""
    return _real_transform("IRFFT3D", 3, input_tensor, fft_length, name)


@composite
def _real_transform(op: str, rank: int, input_tensor: TensorLike, fft_length: TensorLike, name: str | None) -> Tensor:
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


def fftshift(x: TensorLike, axes: int | Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Return a spectrum with the zero frequency moved to the middle of `axes`, by default of all."""
    return _rolled_halfway(x, axes, 1, name)


def ifftshift(x: TensorLike, axes: int | Sequence[int] | None = None, name: str | None = None) -> Tensor:
    """Return the inverse of `fftshift`."""
    return _rolled_halfway(x, axes, -1, name)


@composite
def _rolled_halfway(x: TensorLike, axes: TensorLike, direction: int, name: str | None) -> Tensor:
    x = convert_to_tensor(x)
    axes = all_axes(x) if axes is None else list(integers(axes)) % call("Rank", x)
    return roll(x, gather(shape(x), axes) // 2 * direction, axes, name)


def _padded(x: Tensor, axis: int, count: Tensor, value: TensorLike) -> Tensor:
    """Return `x` with `count` more elements at the end of one axis."""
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
    """Return windows of `frame_length` samples, one every `frame_step`, in place of `axis`."""
    x = convert_to_tensor(signal)
    samples = shape(x)[axis]
    if pad_end:
        count = -(-samples // frame_step)
        x = _padded(x, axis, maths.maximum((count - 1) * frame_step + frame_length - samples, 0), pad_value)
    else:
        count = maths.maximum(1 + (samples - frame_length) // frame_step, 0)
    return gather(x, sources.range(count)[:, None] * frame_step + sources.range(frame_length), axis=axis, name=name)


@composite
def overlap_and_add(signal: TensorLike, frame_step: TensorLike, name: str | None = None) -> Tensor:
    """Return the sum of the frames on the last two axes, each placed `frame_step` after the one before."""
    x = convert_to_tensor(signal)
    count, length, rank = shape(x)[-2], shape(x)[-1], call("Rank", x)
    places = sources.range(count)[:, None] * frame_step + sources.range(length)
    frames_first = call("Transpose", x, (sources.range(rank) - 2) % rank)
    summed = call("UnsortedSegmentSum", frames_first, places, (count - 1) * frame_step + length)
    return call("Transpose", summed, (sources.range(rank - 1) + 1) % (rank - 1), name=name)


def hann_window(
    window_length: TensorLike, periodic: bool = True, dtype: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """Return the Hann window: a cosine raised to touch 0. One that is not `periodic` is symmetric."""
    return _raised_cosine(0.5, window_length, periodic, dtype, name)


def hamming_window(
    window_length: TensorLike, periodic: bool = True, dtype: DTypeLike = dtypes.float32, name: str | None = None
) -> Tensor:
    """Return the Hamming window: as `hann_window`, but it falls only to 0.08."""
    return _raised_cosine(0.54, window_length, periodic, dtype, name)


@composite
def _raised_cosine(
    level: float, window_length: TensorLike, periodic: bool, dtype: DTypeLike, name: str | None
) -> Tensor:
    length = convert_to_tensor(window_length)
    period = maths.maximum(length - (length % 2 if periodic else 1), 1)
    angles = maths.cast(sources.range(length), dtype) * (2 * np.pi) / maths.cast(period, dtype)
    return where(length == 1, 1, level - (1 - level) * cos(angles), name)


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
    """Return the spectrum of each frame. By default `fft_length` is the first power of 2 that holds a frame."""
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    return rfft(frames, [_fft_length(frame_length, fft_length)], name)


@composite
def inverse_stft(
    stfts: TensorLike,
    frame_length: TensorLike,
    frame_step: TensorLike,
    fft_length: TensorLike = None,
    window_fn: Callable[..., Tensor] | None = hann_window,
    name: str | None = None,
) -> Tensor:
    """Return a signal from the spectra of its frames, which are windowed again and added up."""
    frames = irfft(stfts, [_fft_length(frame_length, fft_length)])
    frames = _padded(frames, -1, maths.maximum(frame_length - shape(frames)[-1], 0), 0)[..., :frame_length]
    if window_fn is not None:
        frames *= window_fn(frame_length, dtype=frames.dtype)
    return overlap_and_add(frames, frame_step, name)


def _fft_length(frame_length: TensorLike, given: TensorLike) -> TensorLike:
    if given is not None:
        return given
    powers = convert_to_tensor(2 ** np.arange(31), dtypes.int32)
    return call("Min", where(powers >= frame_length, powers, 2**30), 0)


@composite
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: TensorLike, name: str | None = None) -> Tensor:
    """Return cepstral coefficients: the cosine transform of the bands on the last axis, with HTK's scaling."""
    x = convert_to_tensor(log_mel_spectrograms)
    count = maths.cast(shape(x)[-1], x.dtype)
    bands = maths.cast(sources.range(shape(x)[-1]), x.dtype)
    basis = cos((bands[:, None] + 0.5) * bands * np.pi / count) * maths.sqrt(2 / count)
    return call("Einsum", x, basis, equation="...i,ij->...j", name=name)


def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20,
    num_spectrogram_bins: int = 129,
    sample_rate: float = 8000,
    lower_edge_hertz: float = 125.0,
    upper_edge_hertz: float = 3800.0,
    dtype: DTypeLike = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    """Return the constant matrix that takes a spectrum to triangular bands, evenly spaced on the mel scale."""
    if num_mel_bins < 1 or not 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2:
        raise InvalidArgumentError("there must be at least one band, between 0 Hz and half the sample rate")
    bins = _mels(np.linspace(0, sample_rate / 2, num_spectrogram_bins))[:, None]
    centres, spacing = np.linspace(_mels(lower_edge_hertz), _mels(upper_edge_hertz), num_mel_bins + 2, retstep=True)
    weights = np.maximum(1 - abs(bins - centres[1:-1]) / spacing, 0)
    return convert_to_tensor(weights, as_dtype(dtype), name)


def _mels(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)
