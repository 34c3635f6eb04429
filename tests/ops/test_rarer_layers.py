import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from tests.support.rewrites import normal


def run(op, **arguments):
    with jf.Graph() as graph:
        outputs = getattr(jf.raw_ops, op)(**arguments)
    with jf.Session(graph, jit="off") as session:
        return session.run_sync(outputs)


@pytest.mark.parametrize(("in_batch", "second"), [(False, 0), (True, 4)])
def test_the_first_maximum_is_located(in_batch, second):
    images = np.array([[1, 7, 7, 2], [5, 0, 0, 5]], np.float32).reshape(2, 2, 2, 1)
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    largest, places = run("MaxPoolWithArgmax", input=images, include_batch_in_index=in_batch, **window)
    assert (largest.ravel().tolist(), places.ravel().tolist()) == ([7, 5], [1, second])


def test_dilation_adds_the_filter_before_it_takes_maxima():
    image, weights = np.float32([0, 5, 1, 2]).reshape(1, 1, 4, 1), np.float32([0, 3]).reshape(1, 2, 1)
    result = run("Dilation2D", input=image, filter=weights, strides=[1] * 4, rates=[1] * 4, padding="SAME")
    assert result.ravel().tolist() == [8, 5, 5, 2]


@pytest.mark.parametrize(("scaled", "expected"), [(False, 12), (True, 16)])
def test_the_first_batch_norm(scaled, expected):
    vectors = {"m": [1.0], "v": [3.0], "beta": [10.0], "gamma": [3.0]}
    attrs = {"variance_epsilon": 1.0, "scale_after_normalization": scaled}
    assert run("BatchNormWithGlobalNormalization", t=[[[[5.0]]]], **vectors, **attrs).item() == expected


def test_rows_are_updated_modulo_their_number():
    assert run("InplaceUpdate", x=[1, 2, 3], i=[-1, 3], v=[8, 9]).tolist() == [9, 2, 8]
    assert run("InplaceSub", x=[1, 2, 3], i=[1, 1], v=[8, 9]).tolist() == [1, -15, 3]


def test_quantising_clamps_and_rounds():
    ranged = {"input": [-9.0, 0.5, 1.5, 9.0], "input_min": -4.0, "input_max": 3.0, "range_given": True, "num_bits": 3}
    assert run("QuantizeAndDequantizeV2", **ranged).tolist() == [-4, 0, 2, 3]
    assert run("QuantizeAndDequantizeV4", **ranged, round_mode="HALF_UP").tolist() == [-4, 1, 2, 3]
    with pytest.raises(InvalidArgumentError, match="input_min"):
        run("QuantizeAndDequantizeV3", **ranged | {"input_min": 5.0})


def test_factors_multiply_back():
    x = normal(2, 5, 3)
    (q, r), (s, u, v), (e, vectors) = run("Qr", input=x), run("Svd", input=x), run("SelfAdjointEigV2", input=x.mT @ x)
    np.testing.assert_allclose(q @ r, x, atol=1e-5)
    np.testing.assert_allclose(u * s[:, None] @ v.mT, x, atol=1e-5)
    np.testing.assert_allclose(vectors * e[:, None] @ vectors.mT, x.mT @ x, atol=1e-4)


def test_cross_product():
    assert run("Cross", a=[1, 0, 0], b=[0, 1, 0]).tolist() == [0, 0, 1]
