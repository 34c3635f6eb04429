"""16-bit PCM WAV files."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import valid_shape, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static

FULL_SCALE = 1 << 15
_CHUNK_HEAD = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")
_FIRST_CHUNK = 12
_PCM = 1


def _chunks(contents: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Return each chunk's name, start and declared size."""
    if contents[:4] != b"RIFF" or contents[8:_FIRST_CHUNK] != b"WAVE":
        raise InvalidArgumentError("the contents are not a WAV file: there is no RIFF/WAVE header")
    offset = _FIRST_CHUNK
    while offset + _CHUNK_HEAD.size <= len(contents):
        name, size = _CHUNK_HEAD.unpack_from(contents, offset)
        yield name, offset + _CHUNK_HEAD.size, size
        offset += _CHUNK_HEAD.size + size


def _channels_and_rate(chunk: bytes) -> tuple[int, int]:
    if len(chunk) not in (_FORMAT.size, _FORMAT.size + 2):
        raise InvalidArgumentError(f"the WAV format chunk has {len(chunk)} bytes; only 16-bit PCM can be decoded")
    encoding, channels, rate, bytes_per_second, frame_bytes, bits = _FORMAT.unpack_from(chunk)
    if encoding != _PCM or bits != 16:
        raise InvalidArgumentError(f"the WAV file has format {encoding}, {bits} bits; only 16-bit PCM can be decoded")
    if channels < 1 or frame_bytes != 2 * channels or bytes_per_second != frame_bytes * rate:
        raise InvalidArgumentError(f"the WAV header's sizes do not agree with {channels} channels at {rate} Hz")
    return channels, rate


def _read_wav(contents: bytes) -> tuple[Array, int]:
    channels, rate, frames = 0, 0, None
    for name, start, size in _chunks(contents):
        if name == b"fmt " and not channels:
            channels, rate = _channels_and_rate(contents[start : start + size])
        elif name == b"data":
            if frames is not None or not channels:
                raise InvalidArgumentError("a WAV file must have one data chunk, after its format chunk")
            count = size // (2 * channels) * channels
            if start + 2 * count > len(contents):
                raise InvalidArgumentError(f"the WAV file is cut short: it declares {size} bytes of sound")
            frames = np.frombuffer(contents, "<i2", count, start).reshape(-1, channels)
    if frames is None:
        raise InvalidArgumentError("the WAV file has no data chunk")
    return frames, rate


def _decoded_shapes(contents: Static, *, desired_channels: int, desired_samples: int) -> tuple[Shape, Shape]:
    with_rank(contents, 0, "contents")
    return valid_shape(None if size == -1 else size for size in (desired_samples, desired_channels)), ()


@op("DecodeWav", "contents: string -> audio: float32, sample_rate: int32", check=_decoded_shapes)
def decode_wav(contents: Array, *, desired_channels: int = -1, desired_samples: int = -1) -> tuple[Array, int]:
    """Decode a WAV file. Missing samples are silent, and missing channels repeat the last."""
    frames, rate = _read_wav(contents.item())
    samples = len(frames) if desired_samples == -1 else desired_samples
    channels = frames.shape[1] if desired_channels == -1 else desired_channels
    audio = np.zeros((samples, channels), np.float32)
    audio[: len(frames)] = frames[:samples].take(np.arange(channels), axis=1, mode="clip")
    audio /= FULL_SCALE
    return audio, rate


def _encoded_shape(audio: Static, sample_rate: Static) -> Shape:
    with_rank(audio, 2, "audio")
    return with_rank(sample_rate, 0, "sample_rate")


@op("EncodeWav", "audio: float32, sample_rate: int32 -> contents: string", check=_encoded_shape)
def encode_wav(audio: Array, sample_rate: Array) -> Array:
    channels, rate, size = audio.shape[1], int(sample_rate), 2 * audio.size
    if not 0 < 2 * channels < 1 << 16 or not 0 < 2 * channels * rate < 1 << 32 or size >= (1 << 32) - 44:
        raise InvalidArgumentError(f"a WAV file cannot hold {len(audio)} samples of {channels} channels at {rate} Hz")
    scaled = audio.astype(np.float64) * FULL_SCALE
    samples = np.trunc(scaled + np.copysign(0.5, scaled)).clip(-FULL_SCALE, FULL_SCALE - 1).astype("<i2")
    described = _FORMAT.pack(_PCM, channels, rate, 2 * channels * rate, 2 * channels, 16)
    body = b"WAVE" + _chunk(b"fmt ", described) + _chunk(b"data", samples.tobytes())
    return np.array(_chunk(b"RIFF", body), object)


def _chunk(name: bytes, body: bytes) -> bytes:
    return _CHUNK_HEAD.pack(name, len(body)) + body
