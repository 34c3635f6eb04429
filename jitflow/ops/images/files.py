"""Image files, read and written by Pillow. As in TensorFlow, a decoder goes by content, not by its own name.

Pillow always uses JPEG's accurate inverse transform, which TensorFlow calls INTEGER_ACCURATE. TensorFlow's default is a
rougher one, whose pixels differ by a few levels.
"""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from jitflow.dtypes import Array, DType, uint8
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.ops.arguments import box, exact, scalar, shaped, valued, vector, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.static import Static, scalar_shape
from jitflow.ops.strings.elements import vector_of

MOST_PIXELS = 1 << 26  # in all the frames of a file
_FORMATS = ("JPEG", "PNG", "GIF", "BMP")
_PNG_BIT_DEPTH = 24  # its offset in the file
_PNG_GREY_WEIGHTS = np.array([9797, 19234, 3737])  # libpng's, in parts of 1 << 15


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise UnimplementedError("image files need Pillow: pip install pillow") from None
    return Image


def _natural_channels(image: Any) -> int:
    if image.format == "GIF" or image.mode == "CMYK":
        return 3
    return (1 if image.mode in ("1", "L", "LA", "I", "I;16") else 3) + image.has_transparency_data


def _pixels(image: Any, channels: int) -> Array:
    """The current frame, as uint8, or as uint16 for a deep grey image."""
    if image.mode in ("I", "I;16"):
        grey = np.asarray(image, np.uint16)
        return np.dstack([grey] * (1 if channels < 3 else 3) + [np.full_like(grey, 0xFFFF)] * (channels % 2 == 0))
    if image.format == "PNG":
        rgba = np.asarray(image.convert("RGBA" if image.has_transparency_data or channels == 4 else "RGB"))
        if channels > 2:
            return rgba[..., :channels]
        return np.dstack([(rgba[..., :3] @ _PNG_GREY_WEIGHTS >> 15).astype(np.uint8), rgba[..., 3 : 2 + channels]])
    return np.atleast_3d(np.asarray(image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])))


def _decode(contents: Array, channels: int, *, animated: bool = False, ratio: int = 1, deep: bool = False) -> Array:
    """An array of frames if the file is a GIF and `animated` is set, and else the first frame."""
    _image_shape(shaped(contents), channels=channels)
    pillow, data = _pillow(), contents.item()
    try:
        with pillow.open(io.BytesIO(data), formats=_FORMATS) as image:
            width, height = image.size
            count = image.n_frames if animated and image.format == "GIF" else 0
            if width * height * max(count, 1) > MOST_PIXELS:
                raise ValueError(f"it has more than {MOST_PIXELS} pixels")
            if deep and image.format == "PNG" and data[_PNG_BIT_DEPTH] == 16 and not image.mode.startswith("I"):
                raise UnimplementedError("a 16-bit PNG with colour or alpha can be decoded only as uint8")
            channels = channels or _natural_channels(image)
            image.draft("L" if channels == 1 else None, (max(width // ratio, 1), max(height // ratio, 1)))
            frames = []
            for frame in range(count):
                image.seek(frame)
                frames.append(_pixels(image, channels))
            return np.stack(frames) if frames else _pixels(image, channels)
    except pillow.UnidentifiedImageError:
        raise InvalidArgumentError(f"the contents are none of these kinds of image: {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, EOFError, IndexError, pillow.DecompressionBombError) as error:
        raise InvalidArgumentError(f"the image cannot be decoded: {error}") from None


def _converted(pixels: Array, dtype: DType) -> Array:
    if dtype.is_floating:
        return pixels.astype(np.float32) / np.iinfo(pixels.dtype).max
    if pixels.itemsize == dtype.itemsize:
        return pixels
    return pixels >> 8 if pixels.itemsize == 2 else pixels.astype(np.uint16) * 257


def _image_shape(contents: Static, *, channels: int) -> Shape:
    with_rank(contents, 0, "contents")
    if channels not in (0, 1, 3, 4):
        raise InvalidArgumentError(f"channels must be 0, 1, 3 or 4, not {channels}")
    return None, None, channels or None


@op("DecodeJpeg", "contents: string -> image: uint8", shape=_image_shape)
def decode_jpeg(
    contents: Array,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Array:
    if ratio not in (1, 2, 4, 8):
        raise InvalidArgumentError(f"ratio must be 1, 2, 4 or 8, not {ratio}")
    return _converted(_decode(contents, channels, ratio=ratio), uint8)


@op("DecodePng", "contents: string -> image: dtype", "dtype: uint8|uint16 = uint8", shape=_image_shape)
def decode_png(contents: Array, *, dtype: DType, channels: int = 0) -> Array:
    return _converted(_decode(contents, channels, deep=dtype is not uint8), dtype)


@op("DecodeBmp", "contents: string -> image: uint8", shape=_image_shape)
def decode_bmp(contents: Array, *, channels: int = 0) -> Array:
    return decode_png(contents, dtype=uint8, channels=channels)


def _frames_shape(contents: Static) -> Shape:
    return (None, *exact(_image_shape(contents, channels=3)))


@op("DecodeGif", "contents: string -> image: uint8", shape=_frames_shape)
def decode_gif(contents: Array) -> Array:
    frames = _converted(_decode(contents, 3, animated=True), uint8)
    return frames.reshape(-1, *frames.shape[-3:])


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
    return _converted(_decode(contents, channels, animated=expand_animations, deep=dtype is not uint8), dtype)


def _cropped_shape(contents: Static, window: Static, *, channels: int) -> Shape:
    _, _, height, width = vector(window, "crop_window", 4) or ()
    return height, width, exact(_image_shape(contents, channels=channels))[2]


@op("DecodeAndCropJpeg", "contents: string, crop_window: int32 -> image: uint8", shape=_cropped_shape)
def decode_and_crop_jpeg(contents: Array, window: Array, *, channels: int = 0, ratio: int = 1) -> Array:
    shape, (top, left) = _cropped_shape(shaped(contents), valued(window), channels=channels), window[:2]
    image = decode_jpeg(contents, channels=channels, ratio=ratio)
    if min(top, left) < 0 or min(exact(shape)[:2]) < 1 or (window[:2] + window[2:] > image.shape[:2]).any():
        raise InvalidArgumentError(f"crop_window {window.tolist()} does not fit an image of shape {list(image.shape)}")
    return image[box([top, left], exact(shape)[:2])]


@op(
    "ExtractJpegShape",
    "contents: string -> image_shape: output_type",
    "output_type: index = int32",
    shape=lambda _: (3,),
)
def jpeg_shape(contents: Array) -> Array:
    return np.array(decode_jpeg(contents).shape)


def _encode(pixels: Array, kind: str, channels: tuple[int, ...], **options: Any) -> bytes:
    if not pixels.size or pixels.shape[2] not in channels:
        raise InvalidArgumentError(f"a {kind} file cannot hold an image of shape {list(pixels.shape)}")
    file = io.BytesIO()
    _pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, kind, **options)
    return file.getvalue()


def _files_shape(images: Static) -> Shape:
    shape = with_least_rank(images, 3, "image")
    return shape and shape[:-3]


@op("EncodePng", "image: T -> contents: string", "T: uint8 = uint8", shape=_files_shape)
def encode_png(images: Array, *, compression: int = -1) -> Array:
    """The pixels are TensorFlow's, though the bytes may differ."""
    shape = exact(_files_shape(shaped(images)))
    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"compression must be from -1 to 9, not {compression}")
    files = (_encode(images[place], "PNG", (1, 2, 3, 4), compress_level=compression) for place in np.ndindex(shape))
    return vector_of(files).reshape(shape)


@op("EncodeJpeg", "image: uint8 -> contents: string", shape=scalar_shape)
def encode_jpeg(
    image: Array,
    *,
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
) -> Array:
    with_rank(image, 3, "image")
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"quality must be from 0 to 100, not {quality}")
    options = {
        "progressive": progressive,
        "optimize": optimize_size,
        "subsampling": "4:2:0" if chroma_downsampling else "4:4:4",
    }
    return np.array(_encode(image, "JPEG", (1, 3), quality=quality, **options), object)


@op("EncodeJpegVariableQuality", "images: uint8, quality: int32 -> contents: string", shape=scalar_shape)
def encode_jpeg_of_quality(image: Array, quality: Array) -> Array:
    return encode_jpeg(image, quality=scalar(valued(quality), "quality"))
