"""Fourier transforms over the last axes, frames and windows."""

# ruff: noqa: I001
from jitflow.build.domains.signal import (
    fft, fft2d, fft3d, fftshift, frame, hamming_window, hann_window, ifft, ifft2d, ifft3d, ifftshift, inverse_stft,
    irfft, irfft2d, irfft3d, linear_to_mel_weight_matrix, mfccs_from_log_mel_spectrograms, overlap_and_add, rfft,
    rfft2d, rfft3d, stft,
)  # fmt: skip

__all__ = [
    "fft", "fft2d", "fft3d", "fftshift", "frame", "hamming_window", "hann_window", "ifft", "ifft2d", "ifft3d",
    "ifftshift", "inverse_stft", "irfft", "irfft2d", "irfft3d", "linear_to_mel_weight_matrix",
    "mfccs_from_log_mel_spectrograms", "overlap_and_add", "rfft", "rfft2d", "rfft3d", "stft",
]  # fmt: skip
