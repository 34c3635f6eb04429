"""JPEG decoding. It uses simplejpeg, since Pillow lacks the fast inverse transform that is TensorFlow's default."""

from __future__ import annotations

import numpy as np

from jitflow.dtypes import Array
from jitflow.ops.images.codecs import check_channels, library, opened

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def stored_shape(data: bytes) -> tuple[int, int, int]:
    with opened(data, "JPEG") as header:
        return header.height, header.width, len(header.getbands())


def decode_jpeg(
    data: bytes, channels: int, ratio: int = 1, *, fast: bool = True, smooth: bool = True, recover: bool = False
) -> Array:
    """Return the pixels. `smooth` interpolates subsampled colours, and `recover` accepts a file that is cut short."""
    check_channels("JPEG", channels, 1, 3)
    with opened(data, "JPEG") as header:
        if header.mode == "CMYK":
            check_channels("CMYK", channels, 3)
        is_grey = channels == 1 or (not channels and header.mode == "L")
        space = "GRAY" if is_grey else "CMYK" if header.mode == "CMYK" else "RGB"
        options = {"fastdct": fast, "fastupsample": not smooth}
        if ratio > 1:
            options |= {"min_height": -(-header.height // ratio), "min_width": -(-header.width // ratio)}
        # The library treats a missing end like lesser damage, which TensorFlow passes over.
        is_strict = not recover and data.rfind(_END_OF_IMAGE) < data.rfind(_START_OF_SCAN)
        pixels = library("simplejpeg").decode_jpeg(data, space, strict=is_strict, **options)
        if space != "CMYK":
            return pixels
        light = (pixels if "adobe" in header.info else 255 - pixels).astype(np.uint16)  # Adobe's inks are inverted
        return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
