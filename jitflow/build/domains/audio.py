"""WAV files of 16-bit samples."""

from __future__ import annotations

from typing import NamedTuple

from jitflow.build.core import TensorLike, apply_op, call
from jitflow.build.tensor import Tensor


class DecodedWav(NamedTuple):
    audio: Tensor
    sample_rate: Tensor


def decode_wav(
    contents: TensorLike, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> DecodedWav:
    """Return a file's bytes as floats from -1 to 1, of shape [samples, channels]."""
    attrs = {"desired_channels": desired_channels, "desired_samples": desired_samples}
    return DecodedWav(*apply_op("DecodeWav", [contents], attrs, name).outputs)


def encode_wav(audio: TensorLike, sample_rate: TensorLike, name: str | None = None) -> Tensor:
    """Return the reverse of `decode_wav`."""
    return call("EncodeWav", audio, sample_rate, name=name)
