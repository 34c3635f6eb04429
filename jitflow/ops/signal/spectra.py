"""Spectrograms and mel-frequency cepstral coefficients. Both are worked out in float64, as in TensorFlow."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import exact, shaped, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static

LEAST_BAND_ENERGY = 1e-12


def fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


def hann_window(size: int) -> Array:
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)


def _spectrogram_shape(audio: Static, *, window_size: int, stride: int) -> Shape:
    if window_size < 2 or stride < 1:
        raise InvalidArgumentError(f"window_size must be above 1 and stride above 0, not {window_size} and {stride}")
    samples, channels = with_rank(audio, 2, "input")
    frames = None if samples is None else max(1 + (samples - window_size) // stride, 0)
    return channels, frames, fft_length(window_size) // 2 + 1


@op("AudioSpectrogram", "input: float32 -> spectrogram: float32", shape=_spectrogram_shape)
def audio_spectrogram(audio: Array, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Array:
    shape = exact(_spectrogram_shape(shaped(audio), window_size=window_size, stride=stride))
    if 0 in shape:
        return np.zeros(shape, np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(audio.T, window_size, axis=1)[:, ::stride]
    spectrum = np.fft.rfft(frames * hann_window(window_size), fft_length(window_size))
    power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
    return power if magnitude_squared else np.sqrt(power)


def _mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(hertz / 700)


@lru_cache(16)
def _mel_filters(bins: int, sample_rate: int, lowest: float, highest: float, bands: int) -> tuple[int, Array] | None:
    """Return the first bin that is used, and the weight of each bin from there in each of the triangular bands."""
    hertz_per_bin = 0.5 * sample_rate / (bins - 1)
    first, last = int(1.5 + lowest / hertz_per_bin), int(highest / hertz_per_bin)
    if last >= bins:  # as in TensorFlow, a spectrum that ends too soon gives no bands
        return None
    spacing = (_mel(highest) - _mel(lowest)) / (bands + 1)
    places = (_mel(np.arange(first, last + 1) * hertz_per_bin) - _mel(lowest)) / spacing
    return first, np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)


def cosine_basis(bands: int, coefficients: int) -> Array:
    return np.sqrt(2 / bands) * np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, np.arange(coefficients)))


def _mfcc_shape(spectrogram: Static, sample_rate: Static, *, dct_coefficient_count: int) -> Shape:
    with_rank(sample_rate, 0, "sample_rate")
    if dct_coefficient_count < 1:
        raise InvalidArgumentError(f"dct_coefficient_count must be positive, not {dct_coefficient_count}")
    return (*with_rank(spectrogram, 3, "spectrogram")[:2], dct_coefficient_count)


@op("Mfcc", "spectrogram: float32, sample_rate: int32 -> output: float32", check=_mfcc_shape)
def mfcc(
    spectrogram: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Array:
    bins, rate, bands = spectrogram.shape[2], int(sample_rate), filterbank_channel_count
    if bins < 2 or rate < 1:
        raise InvalidArgumentError(f"2 or more bins and a positive sample rate are needed, not {bins} and {rate}")
    if not 0 <= lower_frequency_limit < upper_frequency_limit < np.inf:
        raise InvalidArgumentError(f"{lower_frequency_limit} to {upper_frequency_limit} is not a range of frequencies")
    if dct_coefficient_count > bands:
        raise InvalidArgumentError(f"{bands} filterbank channels cannot give {dct_coefficient_count} coefficients")
    found = _mel_filters(bins, rate, lower_frequency_limit, upper_frequency_limit, bands)
    if found is None:
        return np.zeros((*spectrogram.shape[:2], dct_coefficient_count), np.float32)
    first, filters = found
    energies = np.sqrt(spectrogram[..., first : first + len(filters)], dtype=np.float64) @ filters
    return np.log(np.maximum(energies, LEAST_BAND_ENERGY)) @ cosine_basis(bands, dct_coefficient_count)
