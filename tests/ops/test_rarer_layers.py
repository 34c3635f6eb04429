import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from tests.support.rewrites import normal, run_raw


@pytest.mark.parametrize(("in_batch", "second"), [(False, 0), (True, 4)])
def test_the_first_maximum_is_located(in_batch, second):
    images = np.array([[1, 7, 7, 2], [5, 0, 0, 5]], np.float32).reshape(2, 2, 2, 1)
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    largest, places = run_raw("MaxPoolWithArgmax", input=images, include_batch_in_index=in_batch, **window)
    assert (largest.ravel().tolist(), places.ravel().tolist()) == ([7, 5], [1, second])


def test_dilation_adds_the_filter_before_it_takes_maxima():
    image, weights = np.float32([0, 5, 1, 2]).reshape(1, 1, 4, 1), np.float32([0, 3]).reshape(1, 2, 1)
    result = run_raw("Dilation2D", input=image, filter=weights, strides=[1] * 4, rates=[1] * 4, padding="SAME")
    assert result.ravel().tolist() == [8, 5, 5, 2]


@pytest.mark.parametrize(("scaled", "expected"), [(False, 12), (True, 16)])
def test_the_first_batch_norm(scaled, expected):
    vectors = {"m": [1.0], "v": [3.0], "beta": [10.0], "gamma": [3.0]}
    attrs = {"variance_epsilon": 1.0, "scale_after_normalization": scaled}
    assert run_raw("BatchNormWithGlobalNormalization", t=[[[[5.0]]]], **vectors, **attrs).item() == expected


def test_rows_are_updated_modulo_their_number():
    assert run_raw("InplaceUpdate", x=[1, 2, 3], i=[-1, 3], v=[8, 9]).tolist() == [9, 2, 8]
    assert run_raw("InplaceSub", x=[1, 2, 3], i=[1, 1], v=[8, 9]).tolist() == [1, -15, 3]


def test_quantising_clamps_and_rounds():
    ranged = {"input": [-9.0, 0.5, 1.5, 9.0], "input_min": -4.0, "input_max": 3.0, "range_given": True, "num_bits": 3}
    assert run_raw("QuantizeAndDequantizeV2", **ranged).tolist() == [-4, 0, 2, 3]
    assert run_raw("QuantizeAndDequantizeV4", **ranged, round_mode="HALF_UP").tolist() == [-4, 1, 2, 3]
    with pytest.raises(InvalidArgumentError, match="input_min"):
        run_raw("QuantizeAndDequantizeV3", **ranged | {"input_min": 5.0})


def test_factors_multiply_back():
    x = normal(2, 5, 3)
    (q, r), (s, u, v), (e, vectors) = (
        run_raw("Qr", input=x),
        run_raw("Svd", input=x),
        run_raw("SelfAdjointEigV2", input=x.mT @ x),
    )
    np.testing.assert_allclose(q @ r, x, atol=1e-5)
    np.testing.assert_allclose(u * s[:, None] @ v.mT, x, atol=1e-5)
    np.testing.assert_allclose(vectors * e[:, None] @ vectors.mT, x.mT @ x, atol=1e-4)


def test_cross_product():
    assert run_raw("Cross", a=[1, 0, 0], b=[0, 1, 0]).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("fill_mode", "expected"),
    [("CONSTANT", [9, 9, 1, 2]), ("NEAREST", [1, 1, 1, 2]), ("REFLECT", [2, 1, 1, 2]), ("WRAP", [3, 4, 1, 2])],
)
def test_a_shifted_image_is_filled(fill_mode, expected):
    image, shift = np.float32([1, 2, 3, 4]).reshape(1, 1, 4, 1), np.float32([[1, 0, -2, 0, 1, 0, 0, 0]])
    arguments = {"images": image, "transforms": shift, "output_shape": [1, 4], "fill_value": 9.0}
    for interpolation in ("NEAREST", "BILINEAR"):
        shifted = run_raw("ImageProjectiveTransformV3", **arguments, interpolation=interpolation, fill_mode=fill_mode)
        assert shifted.ravel().tolist() == expected


def test_a_convolution_joined_to_its_resizing_and_padding():
    image, ones = np.float32([2, 4]).reshape(1, 1, 2, 1), np.ones((1, 2, 1, 1), np.float32)
    arguments = {"input": image, "filter": ones, "paddings": [[0, 0], [0, 0], [1, 0], [0, 0]], "mode": "REFLECT"}
    arguments |= {"strides": [1] * 4, "padding": "VALID"}
    assert run_raw("FusedPadConv2D", **arguments).ravel().tolist() == [6, 6]
    assert run_raw("FusedResizeAndPadConv2D", size=[1, 4], **arguments).ravel().tolist() == [5, 5, 7, 8]


def test_encoded_images_decode():
    image = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    assert run_raw("DecodePng", contents=run_raw("EncodePng", image=image)).tolist() == image.tolist()
    jpeg = run_raw("EncodeJpegVariableQuality", images=image, quality=100)
    assert run_raw("ExtractJpegShape", contents=jpeg).tolist() == [4, 4, 3]
    pytest.importorskip("simplejpeg")
    np.testing.assert_allclose(
        run_raw("DecodeAndCropJpeg", contents=jpeg, crop_window=[1, 2, 3, 1]), image[1:, 2:3], atol=4
    )


def test_tensors_are_serialized_and_fingerprinted():
    serialized = run_raw("SerializeTensor", tensor=np.uint8([7]))
    assert serialized.item() == b'\x08\x04\x12\x04\x12\x02\x08\x01"\x01\x07'
    assert run_raw("ParseTensor", serialized=serialized, out_type=jf.uint8).tolist() == [7]
    with pytest.raises(InvalidArgumentError, match="not of type int8"):
        run_raw("ParseTensor", serialized=serialized, out_type=jf.int8)
    for empty in ([""], np.zeros((1, 0))):
        assert run_raw("Fingerprint", data=empty, method="farmhash64").view("<u8").item() == 0x9AE16A3B2F90404F


def test_incomplete_integrals_and_bessel_functions():
    x = np.array([0, 0.1, 0.5, 3, 23, 40])
    np.testing.assert_allclose(run_raw("Igammac", a=np.float64(2), x=x), (1 + x) * np.exp(-x), 1e-12)
    np.testing.assert_allclose(run_raw("Igamma", a=np.float64(1), x=x), -np.expm1(-x), 1e-12)
    p = x / 40
    np.testing.assert_allclose(run_raw("Betainc", a=np.float64(2), b=np.float64(2), x=p), p * p * (3 - 2 * p), 1e-12)
    np.testing.assert_allclose(run_raw("BesselI0e", x=-x), np.i0(x) * np.exp(-x), 1e-12)
    np.testing.assert_allclose(run_raw("BesselI1", x=-x), (np.i0(x - 1e-5) - np.i0(x + 1e-5)) / 2e-5, 1e-7)


def test_lu_factors_and_least_squares():
    factors, order = run_raw("Lu", input=[[1.0, 4.0], [2.0, 2.0]])
    assert (factors.tolist(), order.tolist()) == ([[2, 2], [0.5, 3]], [1, 0])
    system = {"matrix": [[1.0], [1.0]], "rhs": [[2.0], [4.0]], "l2_regularizer": np.float64(1)}
    assert run_raw("MatrixSolveLs", **system).item() == pytest.approx(2)
    assert run_raw("MatrixSolveLs", **system, fast=False).item() == pytest.approx(3)
