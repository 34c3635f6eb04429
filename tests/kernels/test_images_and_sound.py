"""The native image and sound kernels against the NumPy ones."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.kernels.choice import select_kernel
from jitflow.ops.static import Static
from tests.ops.arrays.calls import call
from tests.support.calls import answer, check_native, is_served, normal, text
from tests.support.kernels import node_for, run_native

ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


@pytest.mark.parametrize("op", ["ResizeBilinear", "ResizeNearestNeighbor"])
@pytest.mark.parametrize("alignment", ALIGNMENTS)
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((2, 5, 7, 3), [9, 4]),
        ((1, 1, 1, 1), [3, 2]),
        ((1, 6, 4, 2), [6, 4]),
        ((3, 41, 9, 20), [1, 31]),
        ((2, 41, 30, 3), [123, 77]),
    ],
)
def test_resizing(op, alignment, shape, size):
    check_native(op, normal(*shape), size, **alignment)


@pytest.mark.parametrize("size", [[1, 1], [4, 5], [24, 24]])
def test_cropping(size):
    images, boxes = normal(2, 19, 18, 3), normal(9, 4) * 0.4 + 0.5
    check_native("CropAndResize", images, boxes, np.arange(9, dtype=np.int32) % 2, size, extrapolation_value=7.0)
    assert is_served(call("CropAndResize", images, boxes[:0], [], size))
    assert not is_served(call("CropAndResize", images, boxes[:1] * np.nan, [0], size))


@pytest.mark.parametrize("count", [0, 1, 300])
@pytest.mark.parametrize("threshold", [0.0, 0.4, 1.0])
def test_suppression(count, threshold):
    inputs = normal(count, 4), normal(count).round(1), 150, threshold
    check_native("NonMaxSuppressionV2", *inputs)
    assert is_served(call("NonMaxSuppressionV3", *inputs, -0.5))
    assert is_served(call("NonMaxSuppressionV4", *inputs, 0.0, pad_to_max_output_size=True))
    assert is_served(call("NonMaxSuppressionV5", *inputs, 0.0, 0.0))
    assert not is_served(call("NonMaxSuppressionV5", *inputs, 0.0, 0.5))


@pytest.mark.parametrize(("box_sets", "in_all", "flag"), [(1, 5, True), (3, 40, True), (3, 40, False)])
def test_suppression_in_each_class(box_sets, in_all, flag):
    inputs = normal(2, 30, box_sets, 4), normal(2, 30, 3).round(1), 4, in_all, 0.3, 0.2
    check_native("CombinedNonMaxSuppression", *inputs, pad_per_class=flag, clip_boxes=flag)


@pytest.mark.parametrize(
    "wanted", [{}, {"desired_channels": 1, "desired_samples": 7}, {"desired_channels": 3, "desired_samples": 70}]
)
def test_decoding_wav(wanted):
    contents = answer("EncodeWav", normal(50, 2), 16000).item()
    check_native("DecodeWav", text(contents), **wanted)
    for place in range(48):
        is_served(call("DecodeWav", text(contents[:place] + b"\x03" + contents[place + 1 :]), **wanted))
        assert not is_served(call("DecodeWav", text(contents[:place]), **wanted))


@pytest.mark.parametrize(("window_size", "stride"), [(2, 1), (3, 2), (64, 100), (480, 160), (4000, 1)])
def test_spectrogram(window_size, stride):
    attrs = {"window_size": window_size, "stride": stride, "magnitude_squared": stride == 160}
    check_native("AudioSpectrogram", normal(3000, 2), tolerance=1e-6, **attrs)


@pytest.mark.parametrize("length", [2, 256])
def test_real_fft_of_a_known_length(length):
    made = call("RFFT", normal(3, 7, 300), [length])
    node = node_for(made.op, made.inputs, **made.attrs)
    assert not select_kernel(node)
    node.inputs[1].node._statics = [Static((1,), made.inputs[1])]
    (spectra,) = run_native(node, made.inputs)
    assert spectra.dtype == jf.complex64
    np.testing.assert_allclose(spectra, np.fft.rfft(made.inputs[0].astype(float), length), atol=1e-5)
    assert run_native(node, [made.inputs[0], made.inputs[1] * 2]) is None


@pytest.mark.parametrize("bins", [2, 33, 513])
@pytest.mark.parametrize("rate", [8000, 44100])
def test_mfcc(bins, rate):
    check_native("Mfcc", normal(2, 9, bins) ** 2, rate, tolerance=1e-5)
    check_native(
        "Mfcc",
        np.zeros((1, 1, bins), np.float32),
        rate,
        tolerance=1e-5,
        lower_frequency_limit=0.0,
        dct_coefficient_count=40,
    )
