"""Discrete Fourier transforms over the last one, two or three axes."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array, DType
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import Size, exact, shaped, valid_shape, valued, vector, with_least_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, shape_text

_COMPLEX = "Tcomplex: complex = complex64"
_REAL = f"Treal: float32|float64 = float32, {_COMPLEX}"


def _half_spectrum(length: Size) -> Size:
    return length // 2 + 1 if length else length


def _check_precision(real: DType, complex_: DType) -> None:
    if 2 * real.itemsize != complex_.itemsize:
        raise InvalidArgumentError(f"{real} and {complex_} must have the same precision")


def _define_transforms(rank: int, suffix: str) -> None:
    axes = tuple(range(-rank, 0))

    def same_shape(x: Static) -> Shape:
        return with_least_rank(x, rank, "input")

    def resized(x: Static, fft_length: Static, to_spectrum: bool) -> Shape:
        lengths = valid_shape(vector(fft_length, "fft_length", rank), "fft_length") or ()
        shape = same_shape(x)
        if shape is None:
            return None
        spectrum = (*lengths[:-1], _half_spectrum(lengths[-1]))
        read, written = (lengths, spectrum) if to_spectrum else (spectrum, lengths)
        if any(size and needed and size < needed for size, needed in zip(shape[-rank:], read, strict=True)):
            raise InvalidArgumentError(f"an input of shape {shape_text(shape)} is too short for fft_length {lengths}")
        return valid_shape((*shape[:-rank], *written))

    def spectrum_shape(x: Static, fft_length: Static) -> Shape:
        return resized(x, fft_length, True)

    def signal_shape(x: Static, fft_length: Static) -> Shape:
        return resized(x, fft_length, False)

    @op(f"FFT{suffix}", "input: Tcomplex -> output: Tcomplex", _COMPLEX, check=same_shape)
    def fft(x: Array) -> Array:
        return np.fft.fftn(x, axes=axes) if x.size else x

    @op(f"IFFT{suffix}", "input: Tcomplex -> output: Tcomplex", _COMPLEX, check=same_shape)
    def inverse_fft(x: Array) -> Array:
        return np.fft.ifftn(x, axes=axes) if x.size else x

    @op(f"RFFT{suffix}", "input: Treal, fft_length: int32 -> output: Tcomplex", _REAL, shape=spectrum_shape)
    def real_fft(x: Array, fft_length: Array, *, Treal: DType, Tcomplex: DType) -> Array:
        _check_precision(Treal, Tcomplex)
        shape = exact(spectrum_shape(shaped(x), valued(fft_length)))
        return np.fft.rfftn(x, fft_length.tolist(), axes) if x.size and all(shape) else np.zeros(shape, Tcomplex)

    @op(f"IRFFT{suffix}", "input: Tcomplex, fft_length: int32 -> output: Treal", _REAL, shape=signal_shape)
    def inverse_real_fft(x: Array, fft_length: Array, *, Treal: DType, Tcomplex: DType) -> Array:
        _check_precision(Treal, Tcomplex)
        shape = exact(signal_shape(shaped(x), valued(fft_length)))
        return np.fft.irfftn(x, fft_length.tolist(), axes) if x.size and all(shape) else np.zeros(shape, Treal)


_define_transforms(1, "")
_define_transforms(2, "2D")
_define_transforms(3, "3D")
