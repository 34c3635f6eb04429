"""The ops that write PNG and JPEG files."""

from __future__ import annotations

import io
import struct
import zlib

import numpy as np

from jitflow.dtypes import Array
from jitflow.errors import InvalidArgumentError
from jitflow.ops.arguments import check_choice, exact, scalar, shaped, valued, with_least_rank, with_rank
from jitflow.ops.attrs import Shape
from jitflow.ops.definition import op
from jitflow.ops.images.codecs import library
from jitflow.ops.static import Static, scalar_shape
from jitflow.ops.strings.elements import vector_of

_PNG_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_JFIF_DENSITY = slice(13, 18)  # offsets in the file
_XMP_NAMESPACE = b"http://ns.adobe.com/xap/1.0/\0"


def _check_image(shape: tuple[int, ...], kind: str, channels: tuple[int, ...]) -> None:
    if 0 in shape or shape[2] not in channels:
        raise InvalidArgumentError(f"a {kind} file cannot hold an image of shape {list(shape)}")


def _pillow_file(pixels: Array, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    try:
        library("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, kind, **options)
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"an image of shape {list(pixels.shape)} cannot be encoded: {error}") from None
    return file.getvalue()


def _png_chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def _png_file(pixels: Array, compression: int) -> bytes:
    """Return a PNG file. Pillow writes no 16-bit colour, so such rows are stored here, with no filter."""
    if pixels.itemsize == 1:
        return _pillow_file(pixels, "PNG", compress_level=compression)
    height, width, channels = pixels.shape
    rows = np.pad(pixels.astype(">u2").reshape(height, -1).view(np.uint8), [(0, 0), (1, 0)])
    header = struct.pack(">IIBB3x", width, height, 16, _PNG_COLOUR_TYPES[channels])
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(rows.tobytes(), compression)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(_png_chunk(*chunk) for chunk in chunks)


def _files_shape(images: Static) -> Shape:
    shape = with_least_rank(images, 3, "image")
    return shape and shape[:-3]


@op("EncodePng", "image: T -> contents: string", "T: uint8|uint16 = uint8", shape=_files_shape)
def encode_png(images: Array, *, compression: int = -1) -> Array:
    """Encode images as PNG. The pixels are TensorFlow's, though the bytes may differ."""
    shape = exact(_files_shape(shaped(images)))
    if not -1 <= compression <= 9:
        raise InvalidArgumentError(f"compression must be from -1 to 9, not {compression}")
    _check_image(images.shape[-3:], "PNG", tuple(_PNG_COLOUR_TYPES))
    return vector_of(_png_file(images[place], compression) for place in np.ndindex(shape)).reshape(shape)


@op("EncodeJpeg", "image: uint8 -> contents: string", shape=scalar_shape)
def encode_jpeg(
    image: Array,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Array:
    with_rank(image, 3, "image")
    check_choice(format, "format", "", "grayscale", "rgb")
    check_choice(density_unit, "density_unit", "in", "cm")
    _check_image(image.shape, "JPEG", {"grayscale": (1,), "rgb": (3,)}.get(format, (1, 3)))
    if not 0 <= quality <= 100:
        raise InvalidArgumentError(f"quality must be from 0 to 100, not {quality}")
    density = struct.pack(">BHH", 1 if density_unit == "in" else 2, x_density & 0xFFFF, y_density & 0xFFFF)
    subsampling = "4:2:0" if chroma_downsampling and image.shape[2] == 3 else "4:4:4"
    options = {"progressive": progressive, "optimize": optimize_size, "subsampling": subsampling}
    file = bytearray(_pillow_file(image, "JPEG", quality=quality, extra=_xmp_segment(xmp_metadata), **options))
    file[_JFIF_DENSITY] = density
    return np.array(bytes(file), object)


def _xmp_segment(metadata: str) -> bytes:
    body = _XMP_NAMESPACE + metadata.encode(errors="surrogateescape")
    if len(body) + 2 > 0xFFFF:
        raise InvalidArgumentError(f"xmp_metadata of {len(body)} bytes does not fit in a JPEG segment")
    return b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body if metadata else b""


@op("EncodeJpegVariableQuality", "images: uint8, quality: int32 -> contents: string", shape=scalar_shape)
def encode_jpeg_of_quality(image: Array, quality: Array) -> Array:
    return encode_jpeg(image, quality=scalar(valued(quality), "quality"))
