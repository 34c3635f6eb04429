import numpy as np
import pytest

from tests.support.kernels import node_for, run_native, run_numpy
from tests.support.rewrites import normal

VALUES = np.array([[0, 3, 3], [9, 1, 0]], np.int32)
NO_WEIGHTS, SIZE = np.zeros(0, np.float32), np.array(4, np.int32)


def check(op, *inputs, **attrs):
    node = node_for(op, inputs, **attrs)
    (got,), (expected,) = run_native(node, inputs), run_numpy(node, inputs)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)


def is_declined(op, *inputs, **attrs):
    return run_native(node_for(op, inputs, **attrs), inputs) is None


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("values", [VALUES, VALUES[0], VALUES[:0], VALUES[:, :0]])
def test_each_row_is_counted(values, binary):
    values, splits = values.copy(), np.array([0, 0, values.size // 2, values.size])
    for weights in (NO_WEIGHTS, normal(*values.shape)):
        check("DenseBincount", values, SIZE, weights, binary_output=binary)
        check("RaggedBincount", splits, values.ravel(), SIZE, weights.ravel(), binary_output=binary)


def test_bad_counts_are_left_to_be_reported():
    assert is_declined("DenseBincount", -VALUES, SIZE, NO_WEIGHTS)
    assert is_declined("DenseBincount", VALUES, np.array(-1, np.int32), NO_WEIGHTS)
    for splits in ([0, 7], [1, 6], [0, 9, 6], []):
        assert is_declined("RaggedBincount", np.array(splits, np.int64), VALUES.ravel(), SIZE, NO_WEIGHTS)


@pytest.mark.parametrize("channels", [3, 300])
@pytest.mark.parametrize(("window", "stride", "padding"), [(2, 2, "VALID"), (3, 2, "SAME"), (3, 1, "SAME")])
def test_pooling_gradients(channels, window, stride, padding):
    images = normal(2, 7, 6, channels).round()  # so that maxima tie
    attrs = {"ksize": (1, window, window, 1), "strides": (1, stride, stride, 1), "padding": padding}
    (pooled,) = run_numpy(node_for("MaxPool", [images], **attrs), [images])
    gradient, sizes = normal(*pooled.shape), np.array(images.shape, np.int32)
    check("MaxPoolGrad", images, pooled.copy(), gradient, **attrs)
    check("AvgPoolGrad", sizes, gradient, **attrs)
    assert is_declined("AvgPoolGrad", sizes, gradient[:, 1:].copy(), **attrs)
