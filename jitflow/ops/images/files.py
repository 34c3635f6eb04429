"""The ops that read image files. As in TensorFlow, those for JPEG, PNG and GIF also read one another's files."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, uint8
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import box, check_choice, exact, shaped, valued, vector, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images import codecs, jpeg
from jitflow.ops.static import Static

_SIGNATURES = {
    "JPEG": b"\xff\xd8\xff",
    "PNG": b"\x89PNG\r\n\x1a\n",
    "GIF": b"GIF8",
    "BMP": b"BM",
    "WebP": b"RIFF....WEBP",
}
_INTERCHANGEABLE = ("JPEG", "PNG", "GIF", "WebP")


def _kind_of(contents: Array, kinds: tuple[str, ...]) -> str:
    with_rank(contents, 0, "contents")
    for kind in kinds:
        if re.match(_SIGNATURES[kind], contents.item(), re.DOTALL):
            return kind
    raise InvalidArgumentError(f"the contents are none of the kinds of image that this op reads: {', '.join(kinds)}")


def _decode(
    contents: Array,
    channels: int,
    kinds: tuple[str, ...] = _INTERCHANGEABLE,
    dtype: DType = uint8,
    all_frames: bool = True,
    **jpeg_options: Any,
) -> Array:
    """Return an image, or the frames of a GIF or WebP file."""
    _image_shape(shaped(contents), channels=channels)
    kind, data = _kind_of(contents, kinds), contents.item()
    if kind == "JPEG":
        pixels = jpeg.decode_jpeg(data, channels, **jpeg_options)
    elif kind == "PNG":
        pixels = codecs.decode_png(data, channels)
    elif kind == "BMP":
        pixels = codecs.decode_bmp(data, channels)
    else:
        pixels = (codecs.decode_gif if kind == "GIF" else codecs.decode_webp)(data, channels, all_frames)
    if pixels.itemsize == 2 and dtype is uint8:
        return pixels >> 8
    if pixels.itemsize == 1 and dtype is not uint8 and kind == "PNG":
        pixels = pixels.astype(np.uint16) * 257
    if dtype.is_floating:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.itemsize == dtype.itemsize else pixels.astype(np.uint16) << 8


def _still(pixels: Array) -> Array:
    if pixels.ndim == 4 and len(pixels) > 1:
        raise InvalidArgumentError(f"the image has {len(pixels)} frames; decode it with decode_gif or decode_image")
    return pixels.reshape(pixels.shape[-3:])


def _animated(pixels: Array) -> Array:
    return pixels.reshape(-1, *pixels.shape[-3:])


def _image_shape(contents: Static, *, channels: int) -> Shape:
    with_rank(contents, 0, "contents")
    if channels not in (0, 1, 3, 4):
        raise InvalidArgumentError(f"channels must be 0, 1, 3 or 4, not {channels}")
    return None, None, channels or None


def _frames_shape(contents: Static, *, channels: int) -> Shape:
    return None, *exact(_image_shape(contents, channels=channels))


def _cropped_shape(contents: Static, window: Static, *, channels: int) -> Shape:
    _, _, height, width = vector(window, "crop_window", 4) or ()
    if any(size is not None and size < 1 for size in (height, width)):
        raise InvalidArgumentError(f"crop_window must have a positive height and width, not {height} and {width}")
    return height, width, exact(_image_shape(contents, channels=channels))[2]


@op("DecodeJpeg", "contents: string -> image: uint8", shape=_image_shape)
@op("DecodeAndCropJpeg", "contents: string, crop_window: int32 -> image: uint8", shape=_cropped_shape)
def decode_jpeg(
    contents: Array,
    window: Array | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    check_choice(dct_method, "dct_method", "", "INTEGER_FAST", "INTEGER_ACCURATE")
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8, not {ratio}")
    options: Any = {
        "fast": dct_method != "INTEGER_ACCURATE",
        "smooth": fancy_upscaling,
        "recover": try_recover_truncated,
    }
    image = _still(
        _decode(contents, channels, _INTERCHANGEABLE if window is None else ("JPEG",), ratio=ratio, **options)
    )
    if window is None:
        return image
    _cropped_shape(shaped(contents), valued(window), channels=channels)
    corner, sizes = window.astype(np.int64).reshape(2, 2)
    if corner.min() < 0 or (corner + sizes > image.shape[:2]).any():
        raise InvalidArgumentError(f"crop_window {window.tolist()} does not fit an image of shape {list(image.shape)}")
    return image[box(corner, sizes)]


@op("DecodePng", "contents: string -> image: dtype", "dtype: uint8|uint16 = uint8", shape=_image_shape)
def decode_png(contents: Array, *, dtype: DType, channels: int = 0) -> Array:
    return _still(_decode(contents, channels, dtype=dtype))


@op("DecodeBmp", "contents: string -> image: uint8", shape=_image_shape)
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    return _decode(contents, channels, ("BMP",))


@op("DecodeGif", "contents: string -> image: uint8", shape=lambda contents: _frames_shape(contents, channels=3))
def decode_gif(contents: Array) -> Array:
    return _animated(_decode(contents, 3))


@op("DecodeWebP", "contents: string -> image: dtype", "dtype: uint8 = uint8", shape=_frames_shape)
def decode_webp(contents: Array, *, channels: int = 0) -> Array:
    return _animated(_decode(contents, channels))


def _image_or_frames_shape(contents: Static, *, channels: int, expand_animations: bool) -> Shape:
    shape = _image_shape(contents, channels=channels)
    return None if expand_animations else shape


@op(
    "DecodeImage",
    "contents: string -> image: dtype",
    "dtype: uint8|uint16|float32 = uint8",
    shape=_image_or_frames_shape,
)
def decode_image(contents: Array, *, dtype: DType, channels: int = 0, expand_animations: bool = True) -> Array:
    pixels = _decode(contents, channels, tuple(_SIGNATURES), dtype, expand_animations)
    return pixels if expand_animations else _still(pixels)


@op(
    "ExtractJpegShape",
    "contents: string -> image_shape: output_type",
    "output_type: index = int32",
    shape=lambda _: (3,),
)
def jpeg_shape(contents: Array) -> Array:
    _kind_of(contents, ("JPEG",))
    return np.array(jpeg.stored_shape(contents.item()))
