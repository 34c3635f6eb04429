"""The NumPy kernels of the image and signal ops."""

import colorsys
import io
import sys
import wave

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import jitflow as jf
from jitflow import errors
from tests.support.calls import answer, listed, normal, text

RAMP = np.array([0, 4, 8], np.float32).reshape(1, 1, 3, 1)


@pytest.mark.parametrize(
    ("op", "width", "attrs", "expected"),
    [
        ("ResizeBilinear", 6, {}, [0, 2, 4, 6, 8, 8]),
        ("ResizeBilinear", 5, {"align_corners": True}, [0, 2, 4, 6, 8]),
        ("ResizeBilinear", 6, {"half_pixel_centers": True}, [0, 1, 3, 5, 7, 8]),
        ("ResizeNearestNeighbor", 2, {}, [0, 4]),
        ("ResizeNearestNeighbor", 2, {"half_pixel_centers": True}, [0, 8]),
        ("ResizeNearestNeighbor", 5, {"align_corners": True}, [0, 4, 4, 8, 8]),
        ("ResizeBicubic", 5, {"align_corners": True}, [0, 1.625, 4, 6.375, 8]),
        ("ResizeArea", 2, {"align_corners": False}, [4 / 3, 20 / 3]),
    ],
)
def test_resizing(op, width, attrs, expected):
    assert_allclose(answer(op, RAMP, [1, width], **attrs).ravel(), expected, 1e-6)


def test_antialiased_resizing_weighs_all_the_pixels():
    resized = answer("ScaleAndTranslate", RAMP**2, [1, 1], [1, 1 / 3], [0.0, 0.0], kernel_type="triangle")
    assert_allclose(resized.item(), (16 + 64 * 2 / 3) / (7 / 3), 1e-6)


@pytest.mark.parametrize("method", ["Bilinear", "Bicubic", "NearestNeighbor"])
def test_resize_gradients_are_transposes(method):
    images, slopes = normal(2, 4, 7, 3), normal(2, 9, 5, 3)
    resized = answer(f"Resize{method}", images, [9, 5], half_pixel_centers=True)
    spread = answer(
        f"Resize{method}Grad", slopes, [4, 7] if method == "NearestNeighbor" else images, half_pixel_centers=True
    )
    assert_allclose((resized * slopes).sum(), (spread * images).sum(), 1e-4)


def test_crops_and_patches():
    assert answer(
        "CropAndResize", RAMP, [[0, 0.25, 0, 1.25]], [0], [1, 3], extrapolation_value=-1.0
    ).ravel().tolist() == [2, 6, -1]
    with pytest.raises(errors.OutOfRangeError, match="box_ind"):
        answer("CropAndResize", RAMP, [[0.0, 0, 1, 1]], [1], [1, 1])
    window = {"ksizes": (1, 1, 2, 1), "strides": (1, 1, 1, 1), "rates": (1, 1, 1, 1), "padding": "SAME"}
    assert listed("ExtractImagePatches", RAMP, **window) == [[[[0, 4], [4, 8], [8, 0]]]]


def test_suppression():
    boxes, scores = np.array([[0, 0, 1, 1], [0, 0.5, 1, 0], [2, 2, 3, 3]], np.float32), [0.8, 0.9, 0.1]
    assert listed("NonMaxSuppressionV2", boxes, scores, 5, 0.4) == [1, 2]
    assert listed("NonMaxSuppressionV4", boxes, scores, 3, 0.5, 0.1, pad_to_max_output_size=True) == [[1, 0, 0], 2]
    assert_allclose(
        answer("NonMaxSuppressionV5", boxes, scores, 5, 0.4, 0.0, 0.5)[1], [0.9, 0.8 * np.exp(-0.25), 0.1], 1e-6
    )
    by_class = [[[0.8, 0.7], [0.9, 0], [0, 0]]]
    assert listed("CombinedNonMaxSuppression", boxes[None, :, None], by_class, 2, 3, 0.4, 0.1)[2:] == [[[0, 1, 0]], [2]]


def test_colours():
    colours = np.random.default_rng(0).random((1, 20, 3), np.float32)
    hsv = answer("RGBToHSV", colours)
    assert_allclose(hsv[0], [colorsys.rgb_to_hsv(*colour) for colour in colours[0]], atol=1e-6)
    assert_allclose(answer("HSVToRGB", hsv), colours, atol=1e-6)
    assert_allclose(answer("AdjustHue", colours, 1 / 3), np.roll(colours, 1, -1), atol=1e-6)
    assert answer("AdjustContrastv2", RAMP, 0.5).ravel().tolist() == [2, 4, 6]


def test_decoding_images(monkeypatch):
    pixels, file = np.random.default_rng(0).integers(0, 256, (4, 5, 4), np.uint8), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    contents = file.getvalue()
    assert listed("DecodePng", text(contents)) == pixels.tolist()
    assert listed("DecodeJpeg", text(contents), channels=3) == pixels[..., :3].tolist()
    assert_allclose(answer("DecodeImage", text(contents), dtype=jf.float32), pixels / 255, 1e-6)
    for damaged in contents[:60], b"text":
        with pytest.raises(errors.InvalidArgumentError, match="image"):
            answer("DecodeImage", text(damaged))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(errors.UnimplementedError, match="pip install pillow simplejpeg"):
        answer("DecodePng", text(contents))


def test_wav_files():
    contents = listed("EncodeWav", [[0.5], [-2.0]], 8000)
    with wave.open(io.BytesIO(contents)) as file:
        assert (file.getframerate(), file.readframes(9)) == (8000, b"\0\x40\0\x80")
    with_a_note = contents[:12] + b"JUNK\2\0\0\0ab" + contents[12:]
    assert listed("DecodeWav", text(with_a_note), desired_channels=2, desired_samples=3) == [
        [[0.5, 0.5], [-1, -1], [0, 0]],
        8000,
    ]
    for length in range(len(contents)):
        with pytest.raises(errors.InvalidArgumentError, match="WAV"):
            answer("DecodeWav", text(contents[:length]))


def test_a_tone_has_its_peak_in_one_bin():
    tone = np.cos(np.arange(100, dtype=np.float32) * np.pi / 4)[:, None]
    spectrogram = answer("AudioSpectrogram", tone, window_size=16, stride=40)
    assert_allclose(spectrogram, [[[0, 2, 4, 2, 0, 0, 0, 0, 0]] * 3], atol=1e-4)


def test_loudness_moves_only_the_first_coefficient():
    powers = normal(1, 2, 257) ** 2
    difference = answer("Mfcc", powers * 100, 16000) - answer("Mfcc", powers, 16000)
    assert_allclose(difference, [[[np.log(10) * np.sqrt(80), *[0] * 12]] * 2], atol=1e-4)


def test_fourier_transforms():
    signal = normal(2, 4, 7)
    spectrum = answer("RFFT2D", signal, [4, 5])
    assert_allclose(spectrum, answer("FFT2D", signal[..., :5].astype(np.complex64))[..., :3], atol=1e-5)
    assert_allclose(answer("IRFFT2D", spectrum, [4, 5]), signal[..., :5], atol=1e-5)
    assert listed("IFFT", np.ones(4, np.complex64)) == [1, 0, 0, 0]
    with pytest.raises(errors.InvalidArgumentError, match="too short"):
        answer("RFFT", signal, [8])
