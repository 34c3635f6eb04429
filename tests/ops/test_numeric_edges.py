"""Numeric ops on NaN, infinity, zero, empty tensors and bad arguments. The expected values are TensorFlow 2.22's."""

from math import inf, nan

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from tests.ops.arrays.calls import call
from tests.support.calls import answer, check_native, longs

ROW = {"ksize": (1, 1, 3, 1), "strides": (1, 1, 3, 1), "padding": "VALID"}
ROW_3D = {"ksize": (1, 1, 1, 3, 1), "strides": (1, 1, 1, 3, 1), "padding": "VALID"}
DENSE = {"strides": (1, 1, 1, 1), "padding": "VALID"}


def floats(value, *shape):
    return np.float32(value).reshape(shape or np.shape(value))


def zeros(*shape):
    return np.zeros(shape, np.float32)


def row(*values):
    return floats(values, 1, 1, -1, 1)


WINDOWS = row(nan, 1, 2, 1, nan, 2, -inf, -inf, -inf, 4, 4, 3)

# Each output's elements, or for an empty one its shape.
ANSWERS = [
    (
        call("Betainc", [0.0, 1, 0, 0, 2, -1], [1.0, 0, 0, 2, inf, 1], [0.5, 0.5, 0.5, 0, 1, 0]),
        [[1, 0, nan, 1, 1, nan]],
    ),
    (call("Igammac", np.float64([1e-20, 2]), np.float64([1, 0])), [[2.193839e-21, 1]]),
    (
        call("Zeta", np.float64([2, 3, 2, 2.5, 3, 1]), np.float64([-13.5, -3, -3, -0.5, -30.25, 2])),
        [[9.798206, nan, inf, nan, -62.01202, inf]],
    ),
    (call("Polygamma", np.float64([0, 1, 2]), np.float64([0, -13.5, -2])), [[nan, 9.798206, nan]]),
    (call("ClipByValue", np.array([5 - 5j, 0.5 + 3j]), np.array(-1 - 1j), np.array(1 + 1j)), [[(1 - 1j), (0.5 + 1j)]]),
    (call("Cast", np.complex64([1j, 1]), DstT=jf.bool), [[False, True]]),
    (call("Cast", np.float64([1.0004883]), DstT=jf.float16), [[1]]),
    (call("Cast", np.complex64([-3.3]), DstT=jf.float16, Truncate=True), [[-3.298828]]),
    (call("FloorDiv", np.zeros(0, np.int32), 0), [np.zeros(0)]),
    (call("Pow", np.zeros((0, 1), np.int32), [[1, -1]]), [np.zeros((0, 2))]),
    (call("MaxPoolGradWithArgmax", WINDOWS[:, :, :6], row(5, 6), longs([[[[99], [4]]]]), **ROW), [[0, 0, 0, 0, 6, 0]]),
    (call("Mean", np.zeros(0, np.complex64), 0), [[0j]]),
    (call("EuclideanNorm", np.uint8([16, 4]), 0), [[4]]),
    (
        call(
            "MatrixDeterminant", floats([[[nan, 1], [1, 1]], [[0, nan], [0, 1]], [[1, 1], [inf, 1]], [[1, 2], [2, 4]]])
        ),
        [[nan, nan, -inf, -0]],
    ),
    (
        call(
            "LogMatrixDeterminant", floats([[[nan, 1], [1, 1]], [[-0.932, -0.932], [-0.932, -0.932]], [[0, 2], [1, 0]]])
        ),
        [[nan, -0, -1], [nan, -inf, 0.6931472]],
    ),
    (call("MatrixInverse", floats([[inf, 1], [1, 1]])), [[0, -0, 0, 1]]),
    (call("Svd", floats([[inf, 1], [1, 1]])), [[nan, nan], [nan, nan, nan, nan], [nan, nan, nan, nan]]),
    (call("Qr", np.float16([[3], [4]])), [[-0.5996094, -0.7998047], [-5]]),
    (call("Qr", zeros(2, 0), full_matrices=True), [[1, 0, 0, 1], np.zeros((2, 0))]),
    (call("MaxPool", WINDOWS, **ROW), [[2, 2, -3.402823e38, 4]]),
    (
        call(
            "MaxPool",
            floats([nan, 1, -inf, -inf], 1, 1, 1, 4),
            ksize=(1, 1, 1, 2),
            strides=(1, 1, 1, 2),
            padding="SAME",
        ),
        [[nan, -inf]],
    ),
    (call("MaxPool3D", row(-inf, -inf, -inf)[None], **ROW_3D), [[-inf]]),
    (call("MaxPoolWithArgmax", WINDOWS, **ROW), [[nan, 2, -inf, 4], [0, 5, 6, 9]]),
    (call("MaxPoolGrad", WINDOWS, row(2, 2, -inf, 4), row(1, 2, 3, 4), **ROW), [[1, 0, 0, 0, 0, 2, 3, 0, 0, 4, 0, 0]]),
    (call("MaxPool3DGrad", row(4, 4, 3)[None], row(4)[None], row(7)[None], **ROW_3D), [[7, 7, 0]]),
    (call("MaxPoolGradGradV2", row(1, 4, 4), row(4), row(5, 6, 7), [1, 1, 3, 1], [1, 1, 3, 1], padding="VALID"), [[6]]),
    (
        call("Dilation2DBackpropInput", row(nan, nan, 1), zeros(1, 2, 1), row(5, 6), rates=(1, 1, 1, 1), **DENSE),
        [[5, 0, 6]],
    ),
    (call("DepthwiseConv2dNative", zeros(2, 3, 3, 0), zeros(1, 1, 0, 2), **DENSE), [np.zeros((2, 3, 3, 0))]),
    (call("FakeQuantWithMinMaxVarsGradient", [1.0, 2, 3], [nan, 0.5, 9], 0.0, 1.0), [[0, 2, 0], [0], [3]]),
    (call("ResizeNearestNeighborGrad", zeros(0, 0, 7, 0), [5, 3]), [np.zeros((0, 5, 3, 0))]),
    (call("CropAndResizeGradImage", row(inf), [[2.0, 2, 3, 3]], [0], [1, 2, 2, 1], T=jf.float32), [[0, 0, 0, 0]]),
    (call("Mfcc", np.ones((1, 1, 33), np.float32), 4000, dct_coefficient_count=2), [[0, 0]]),
    (call("CTCGreedyDecoder", floats([[[1, nan, 2, 0]]]), [1]), [[0, 0], [2], [1, 1], [-2]]),
    (
        call("StatelessRandomGammaV2", [2, 3], [1, 2], [0.3, 1, 2.5]),
        [[0.005774909, 2.248735, 2.836853, 0.3124972, 1.893509, 1.970149]],
    ),
    (
        call("StatelessRandomPoisson", [3, 3], [1, 2], [0.9, 10, 1000], dtype=jf.int32),
        [[3, 18, 1002, 3, 7, 997, 1, 13, 961]],
    ),
    (
        call("StatelessRandomBinomial", [2, 2, 3], [1, 2], [[5.0], [200]], [0.3, 0.96, 1]),
        [[3, 4, 5, 60, 186, 200, 2, 5, 5, 59, 189, 200]],
    ),
    (
        call("StatelessParameterizedTruncatedNormal", [2, 3], [1, 2], 1.0, 2.0, [-9, 0.5, 6], [9, 1.5, inf]),
        [[2.08822, 0.7719902, 6.517284, 1.414761, 1.149346, 6.177252]],
    ),
]

REFUSED = [
    call("ApproximateEqual", 1.0, [1.0, 2]),
    call("Betainc", [0.5], 0.5, [0.5, 0.5]),
    call("SparseSoftmaxCrossEntropyWithLogits", zeros(0, 0), []),
    call("MatrixInverse", floats([[nan, 1], [1, 1]])),
    call("MatrixInverse", floats([[-0.932, -0.932], [-0.932, -0.932]])),
    call("Lu", floats([[nan]])),
    call("SelfAdjointEigV2", floats([[1, 1], [inf, 1]])),
    call("MatrixSolveLs", floats([[1]]), floats([[1]]), np.array(nan)),
    call("MaxPoolWithArgmax", zeros(0, 1, 3, 1), **ROW),
    call("FusedBatchNorm", zeros(1, 1, 1, 1), zeros(1), zeros(1), zeros(1, 1), zeros(1)),
    call("QuantizeAndDequantizeV3", zeros(2, 3), -1.0, [1.0, 1, 1], 4, axis=1),
    call("QuantizeAndDequantizeV4Grad", zeros(2, 3), zeros(2, 3), zeros(2), zeros(2), axis=1),
    call("CropAndResizeGradImage", zeros(1, 0, 0, 1), zeros(1, 4), [0], [1, 2, 2, 1], T=jf.float32),
    call("NonMaxSuppressionWithOverlaps", zeros(1, 1), zeros(1), -1, 0.5, 0.0),
    call("CTCGreedyDecoder", zeros(2, 0, 3), []),
    call("CTCLoss", zeros(2, 2, 3), longs([[0, 0]]), [1], [2, 2]),
    call("CTCLoss", zeros(1, 1, 3), longs([[0, 0], [0, 1]]), [1, 1], [1], preprocess_collapse_repeated=True),
    call("LSTMBlockCell", zeros(0, 1), zeros(0, 1), zeros(0, 1), zeros(2, 4), zeros(1), zeros(1), zeros(1), zeros(4)),
    call("StatelessRandomGammaV2", [2, 3], [1, 2], [0.5]),
    call("StatelessRandomUniformV2", [2], np.uint64([1]), np.uint64([[1, 2]]), 1),
    call("StatelessParameterizedTruncatedNormal", [2], [1, 2], 0.0, 1.0, -inf, inf),
]


@pytest.mark.parametrize(("made", "expected"), ANSWERS, ids=[made.op for made, _ in ANSWERS])
def test_answers(made, expected):
    results = answer(made.op, *made.inputs, **made.attrs)
    for result, wanted in zip(results if isinstance(results, list) else [results], expected, strict=True):
        tolerance = 1e-3 if made.inputs[0].dtype == np.float16 else 1e-5
        np.testing.assert_allclose(result.ravel() if result.size else result, wanted, rtol=tolerance)


@pytest.mark.parametrize("made", REFUSED, ids=[made.op for made in REFUSED])
def test_refusals(made):
    with pytest.raises(InvalidArgumentError):
        answer(made.op, *made.inputs, **made.attrs)


def test_the_native_pooling_gradient_treats_nan_and_infinity_alike():
    check_native("MaxPoolGrad", WINDOWS, row(2, 2, -inf, 4), row(1, 2, 3, 4), **ROW)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: jf.raw_ops.Xlogy(x=x, y=2.0), np.log(2)),
        (lambda x: jf.raw_ops.Xlog1py(x=x, y=2.0), np.log(3)),
        (lambda x: jf.raw_ops.Xdivy(x=x, y=2.0), 0),
        (lambda x: jf.raw_ops.EuclideanNorm(input=x, axis=0), 0),
    ],
)
def test_gradients_at_zero(function, expected):
    with jf.Graph() as graph:
        x = jf.constant([0.0])
        gradients = jf.gradients(function(x), [x])
    with jf.Session(graph, jit="off") as session:
        np.testing.assert_allclose(session.run_sync(gradients), [[expected]], rtol=1e-6)


def test_divide_no_nan_takes_integers():
    with jf.Graph() as graph:
        quotient = jf.math.divide_no_nan([1, 2], [2, 0])
    with jf.Session(graph, jit="off") as session:
        np.testing.assert_array_equal(session.run_sync(quotient), np.array([0.5, 0]), strict=True)
