"""Image files give TensorFlow 2.22's pixels, from which the checksums here were taken."""

import io
import struct
import zlib
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from tests.support.calls import answer, listed, text

ROWS, COLUMNS = np.mgrid[:16, :16]
PIXELS = (np.dstack([COLUMNS * 15, ROWS * 15, ROWS * COLUMNS * 7]) % 256).astype(np.uint8)
needs_simplejpeg = pytest.mark.skipif(not find_spec("simplejpeg"), reason="simplejpeg is not installed")


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return text(file.getvalue())


@pytest.mark.parametrize(
    ("attrs", "checksum"),
    [
        ({}, 0xEDBD4361),
        ({"dct_method": "INTEGER_ACCURATE"}, 0x0A7042A9),
        ({"fancy_upscaling": False}, 0x92C755BB),
        ({"ratio": 2}, 0x7436C61E),
        ({"channels": 1}, 0x5FCAD8B3),
    ],
)
@needs_simplejpeg
def test_jpeg(attrs, checksum):
    assert zlib.crc32(answer("DecodeJpeg", answer("EncodeJpeg", PIXELS), **attrs).tobytes()) == checksum


@needs_simplejpeg
def test_jpeg_headers():
    contents = answer("EncodeJpeg", PIXELS, density_unit="cm", x_density=7, xmp_metadata="<note/>").item()
    assert Image.open(io.BytesIO(contents)).info["jfif_density"] == (7, 300) and b"<note/>" in contents
    inks = saved(Image.fromarray(PIXELS).convert("CMYK"), "JPEG", quality=100)
    assert listed("ExtractJpegShape", inks) == [16, 16, 4]
    np.testing.assert_allclose(answer("DecodeJpeg", inks, dct_method="INTEGER_ACCURATE"), PIXELS, atol=6)


@needs_simplejpeg
def test_a_jpeg_that_is_cut_short_is_read_only_if_asked():
    contents = text(answer("EncodeJpeg", PIXELS).item()[:-20])
    assert answer("DecodeJpeg", contents, try_recover_truncated=True).shape == PIXELS.shape
    with pytest.raises(InvalidArgumentError, match="cannot be decoded"):
        answer("DecodeJpeg", contents)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_keeps_16_bits(channels):
    pixels = np.random.default_rng(0).integers(0, 1 << 16, (3, 5, channels), np.uint16)
    contents = answer("EncodePng", pixels)
    assert listed("DecodePng", contents, dtype=jf.uint16) == pixels.tolist()
    assert listed("DecodePng", contents) == (pixels >> 8).tolist()


def test_a_transparent_colour_is_no_channel_unless_asked():
    contents = saved(Image.fromarray(PIXELS[:1, :2]), "PNG", transparency=(0, 0, 0))
    assert listed("DecodePng", contents) == [[[0, 0, 0], [15, 0, 0]]]
    assert listed("DecodePng", contents, channels=4) == [[[0, 0, 0, 0], [15, 0, 0, 255]]]


def test_bmp():
    contents = b"BM" + struct.pack("<6I2H24x", 62, 0, 54, 40, 1, 2, 1, 8) + bytes([200, 0, 0, 0, 7, 0, 0, 0])
    assert listed("DecodeBmp", text(contents)) == [[[7]], [[200]]]
    assert listed("DecodeImage", text(contents), channels=4, dtype=jf.uint16)[0] == [[1792, 1792, 1792, 65280]]
    assert listed("DecodeBmp", saved(Image.fromarray(PIXELS), "BMP")) == PIXELS.tolist()
    for damaged in contents[:20], contents[:-1]:
        with pytest.raises(InvalidArgumentError, match="cut short"):
            answer("DecodeBmp", text(damaged))


def test_webp():
    still, other = Image.fromarray(PIXELS), Image.fromarray(PIXELS[::-1])
    contents = saved(still, "WEBP", lossless=True)
    assert listed("DecodeImage", contents) == listed("DecodeWebP", contents) == [PIXELS.tolist()]
    assert listed("DecodeImage", contents, expand_animations=False) == PIXELS.tolist()
    frames = answer("DecodeWebP", saved(still, "WEBP", lossless=True, save_all=True, append_images=[other]))
    assert frames.shape == (2, 16, 16, 4) and (frames[1, ..., :3] == PIXELS[::-1]).all()


def test_what_a_gif_leaves_transparent_is_black_or_as_it_was():
    first, second = (Image.frombytes("P", (3, 1), bytes(indices)) for indices in ([0, 1, 2], [2, 0, 0]))
    for frame in first, second:
        frame.putpalette([9, 9, 9, 1, 1, 1, 2, 2, 2])
    contents = saved(first, "GIF", save_all=True, append_images=[second], transparency=0, disposal=2, optimize=False)
    assert answer("DecodeGif", contents)[:, 0, :, 0].tolist() == [[0, 1, 2], [2, 1, 2]]
    with pytest.raises(InvalidArgumentError, match="2 frames"):
        answer("DecodePng", contents)


@pytest.mark.parametrize(
    ("op", "kind", "channels"),
    [("DecodeImage", "JPEG", 4), ("DecodeImage", "GIF", 1), ("DecodeBmp", "BMP", 1), ("DecodeBmp", "PNG", 0)],
)
def test_what_tensorflow_refuses(op, kind, channels):
    with pytest.raises(InvalidArgumentError, match="image"):
        answer(op, saved(Image.fromarray(PIXELS), kind), channels=channels)
