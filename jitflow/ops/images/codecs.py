"""Decoders of image files, which give TensorFlow's pixels. JPEG has its own module.

Each takes a file and the number of channels wanted, or 0 for the file's own.
"""

from __future__ import annotations

import importlib
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError, UnimplementedError

MOST_PIXELS = 1 << 26  # in all the frames of a file
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE = 24, 25  # offsets in the file
_PNG_GREY, _PNG_RGB, _PNG_PALETTE, _PNG_GREY_ALPHA, _PNG_RGBA = 0, 2, 3, 4, 6
_PNG_GREY_WEIGHTS = np.array([9797, 19234, 3737])  # libpng's, in parts of 1 << 15
_SRGB_GAMMA = 0.45455
_BMP_HEADER = struct.Struct("<10xi4xii2xh2x")


def library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnimplementedError("image files need Pillow and simplejpeg: pip install pillow simplejpeg") from None


def check_channels(kind: str, channels: int, *allowed: int) -> None:
    if channels not in (0, *allowed):
        raise InvalidArgumentError(
            f"this {kind} image cannot be decoded to {channels} channels, only to {list(allowed)}"
        )


def _check_size(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise InvalidArgumentError(f"the image cannot be decoded: it has more than {MOST_PIXELS} pixels")


@contextmanager
def opened(data: bytes, kind: str) -> Iterator[Any]:
    """Give a Pillow image of which only the header is read, and word any error in decoding it."""
    pillow = library("PIL.Image")
    try:
        with pillow.open(io.BytesIO(data), formats=[kind]) as image:
            _check_size(image.width * image.height)
            yield image
    except pillow.UnidentifiedImageError:
        raise InvalidArgumentError(f"the {kind} image cannot be decoded: its header is damaged") from None
    except (
        OSError,
        ValueError,
        SyntaxError,
        EOFError,
        IndexError,
        struct.error,
        pillow.DecompressionBombError,
    ) as error:
        raise InvalidArgumentError(f"the {kind} image cannot be decoded: {error}") from None


def _with_channels(colours: Array, alpha: Array | None, channels: int) -> Array:
    """Return grey or RGB pixels with grey repeated, and with alpha added, as `channels` asks."""
    parts = [colours] * (3 if channels > 2 and colours.shape[2] == 1 else 1)
    if channels % 2 == 0:
        parts.append(np.full(colours.shape[:2], np.iinfo(colours.dtype).max, colours.dtype) if alpha is None else alpha)
    return np.dstack(parts)


def decode_png(data: bytes, channels: int) -> Array:
    """Return uint16 pixels if the file has 16 bits, and else uint8."""
    with opened(data, "PNG") as image:
        depth, kind = data[_PNG_BIT_DEPTH], data[_PNG_COLOUR_TYPE]
        has_alpha, transparent = kind in (_PNG_GREY_ALPHA, _PNG_RGBA), image.info.get("transparency")
        if kind == _PNG_PALETTE:
            has_alpha = transparent is not None
            samples, transparent = np.asarray(image.convert("RGBA" if has_alpha else "RGB")), None
        elif depth == 16 and kind != _PNG_GREY:
            samples = _deep_samples(data, kind)
        else:
            plain = image.convert("L") if image.mode == "1" else image
            samples = np.atleast_3d(np.asarray(plain, np.uint16 if depth == 16 else np.uint8))
        gamma = _SRGB_GAMMA if "srgb" in image.info else image.info.get("gamma") or 1
    channels = channels or samples.shape[2]
    colours, alpha = (samples[..., :-1], samples[..., -1]) if has_alpha else (samples, None)
    if transparent is not None and not has_alpha and channels == 4:
        # Pillow scales grey of 2 and 4 bits to 8, but not the transparent value.
        key = np.multiply(transparent, {2: 85, 4: 17}.get(depth, 1))
        alpha = (colours != key).any(2).astype(samples.dtype) * np.iinfo(samples.dtype).max
    elif depth < 8 and not has_alpha:  # TensorFlow does not scale the alpha that it adds
        alpha = np.full_like(colours[..., 0], (1 << depth) - 1)
    if channels < 3 and colours.shape[2] == 3:
        colours = _grey(colours, gamma)[..., None].astype(samples.dtype)
    return _with_channels(colours, alpha, channels)


def _deep_samples(data: bytes, kind: int) -> Array:
    """Return 16-bit samples of several channels. Pillow keeps one byte of each, so it is asked for each in turn."""

    def read(raw_mode: str) -> Array:
        with opened(data, "PNG") as image:
            image.tile = [(*image.tile[0][:3], raw_mode)]
            return np.asarray(image)

    if kind == _PNG_GREY_ALPHA:
        return read("RGBA").view(">u2").astype(np.uint16)
    mode = "RGB" if kind == _PNG_RGB else "RGBA"
    return read(f"{mode};16B").astype(np.uint16) << 8 | read(f"{mode};16L")


def _grey(colours: Array, gamma: float) -> Array:
    """Weigh the channels as libpng does: in linear light if the file gives a gamma."""
    top = np.iinfo(colours.dtype).max
    if abs(gamma - 1) < 0.05:
        return colours @ _PNG_GREY_WEIGHTS + (0 if top == 255 else 1 << 14) >> 15
    levels = np.arange(top + 1) / top
    to_linear, from_linear = (np.floor(top * levels**power + 0.5).astype(int) for power in (1 / gamma, gamma))
    weighed = from_linear[to_linear[colours] @ _PNG_GREY_WEIGHTS + (1 << 14) >> 15]
    return np.where(np.ptp(colours, axis=2) == 0, colours[..., 0], weighed)


def decode_bmp(data: bytes, channels: int) -> Array:
    """Decode a BMP's rows as they lie, with no regard to a palette or to bit masks, as TensorFlow does."""
    check_channels("BMP", channels, 3, 4)
    if len(data) < _BMP_HEADER.size:
        raise InvalidArgumentError(f"the BMP image is cut short: its header has only {len(data)} bytes")
    start, width, height, bits = _BMP_HEADER.unpack_from(data)
    if bits not in (8, 24, 32) or width < 1 or not height or start < 0:
        raise InvalidArgumentError(f"a BMP image of {width} by {height} pixels of {bits} bits cannot be decoded")
    depth, count = bits // 8, abs(height)
    row_bytes = -(-depth * width // 4) * 4
    if len(data) < start + row_bytes * count:
        raise InvalidArgumentError(f"the BMP image is cut short: it needs {start + row_bytes * count} bytes")
    rows = np.frombuffer(data, np.uint8, row_bytes * count, start).reshape(count, row_bytes)
    samples = rows[:: -1 if height > 0 else 1, : depth * width].reshape(count, width, depth)
    return _with_channels(samples[..., :3][..., ::-1], samples[..., 3] if depth == 4 else None, channels or depth)


def _frames(image: Any, all_frames: bool) -> Iterator[None]:
    """Move a Pillow image to each frame in turn."""
    count = image.n_frames if all_frames else 1
    _check_size(image.width * image.height * count)
    for frame in range(count):
        image.seek(frame)
        yield


def decode_gif(data: bytes, channels: int, all_frames: bool) -> Array:
    """Decode a GIF.

    As in TensorFlow, each frame is painted over the last, whatever its disposal method. What is unpainted is black.
    """
    check_channels("GIF", channels, 3)
    frames: list[Array] = []
    with opened(data, "GIF") as image:
        canvas = np.zeros((image.height, image.width, 3), np.uint8)
        for _ in _frames(image, all_frames):
            left, top, right, bottom = image.dispose_extent
            painted = np.asarray(image.convert("RGBA"))[top:bottom, left:right]
            np.copyto(canvas[top:bottom, left:right], painted[..., :3], where=painted[..., 3:] > 0)
            frames.append(canvas.copy())
            image.dispose = None
    return np.stack(frames)


def decode_webp(data: bytes, channels: int, all_frames: bool) -> Array:
    with opened(data, "WEBP") as image:
        mode = "RGBA" if image.is_animated else image.mode
        check_channels("WebP", channels, len(mode))
        return np.stack([np.asarray(image.convert(mode)) for _ in _frames(image, all_frames)])
