"""NumPy kernels and shape rules of elementwise ops and reductions, at the edges where TensorFlow and NumPy differ."""

import math

import numpy as np
import pytest

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.ops.static import Static
from tests.support.kernels import node_for, run_numpy

NAN, INF, LOWEST = math.nan, math.inf, -(2**31)
f32, i32 = np.float32, np.int32


def run(op, *inputs, **attrs):
    inputs = [np.asarray(x) for x in inputs]
    return run_numpy(node_for(op, inputs, **attrs), inputs)[0]


def infer(op, dtype, *inputs, **attrs):
    node = node_for(op, [np.zeros((), dtype)] * len(inputs), **attrs)
    return node._definition.infer([x if isinstance(x, Static) else Static(x) for x in inputs], node.attrs)[0]


@pytest.mark.parametrize(
    ("op", "inputs", "expected"),
    [
        ("Div", [i32([-7, 7, LOWEST]), i32([2, -2, -1])], i32([-3, -3, LOWEST])),
        ("FloorDiv", [i32([-7, 7, LOWEST]), i32([2, -2, -1])], i32([-4, -4, LOWEST])),
        ("FloorDiv", [f32([1, -1]), f32([0, INF])], f32([INF, 0])),
        ("Mod", [i32([-7, 7, LOWEST]), i32([2, -2, -1])], i32([-1, 1, 0])),
        ("FloorMod", [f32([-7, 7, 1]), f32([2, -2, 0])], f32([1, -1, NAN])),
        ("Pow", [f32([-INF, -1, 4]), f32(0.5)], f32([INF, NAN, 2])),
        ("Mul", [np.int8([100]), np.int8([3])], np.int8([44])),
        ("DivNoNan", [f32([1, NAN]), f32(0)], f32([0, 0])),
        ("Xlogy", [f32([0, 2]), f32([0, 1])], f32([0, 0])),
        ("Maximum", [f32([NAN, 1]), f32([1, NAN])], f32([NAN, NAN])),
        ("Round", [f32([0.5, 1.5, -2.5])], f32([0, 2, -2])),
        ("LeftShift", [i32([1, 1]), i32([-3, 40])], i32([1, LOWEST])),
        ("Softplus", [f32([-200, 0, 200])], f32([0, math.log(2), 200])),
        ("Sigmoid", [np.float16([-20, 0])], np.float16([0, 0.5])),
        ("SqrtGrad", [f32([0, 2]), f32([0, 8])], f32([0, 2])),
        ("Select", [[True, False], i32([[1, 2], [3, 4]]), i32([[5, 6], [7, 8]])], i32([[1, 2], [7, 8]])),
        ("Digamma", [[1.0, -0.5]], np.array([-0.5772156649, 0.0364899740])),
        ("Zeta", [2.0, 1.0], np.array(math.pi**2 / 6)),
        ("Erfinv", [[1e-20, math.erf(1.5), -1.0]], np.array([1e-20 * math.sqrt(math.pi) / 2, 1.5, -INF])),
        ("ComplexAbs", [np.complex64([3 + 4j])], f32([5])),
        ("Mean", [i32([[-7, 0], [2**31 - 1] * 2]), i32(1)], i32([-3, 2**31 - 1])),
        ("Mean", [f32([]), i32(0)], f32(NAN)),
        ("Max", [f32([]), i32(0)], f32(-INF)),
        ("Sum", [np.ones(3000, np.float16), i32(0)], np.float16(3000)),
        ("ArgMax", [f32([NAN, 1, 3, 3]), i32(0)], np.int64(2)),
        ("LogSoftmax", [f32([1000, 0])], f32([0, -1000])),
    ],
)
def test_values(op, inputs, expected):
    np.testing.assert_allclose(run(op, *inputs), expected, rtol=1e-7 * (expected.dtype.kind == "f"), strict=True)


def test_casts():
    np.testing.assert_array_equal(run("Cast", f32([-2.7, NAN, 1e20]), DstT=dtypes.int32), [-2, LOWEST, LOWEST])
    np.testing.assert_array_equal(run("Cast", f32([0, -0.0, NAN]), DstT=dtypes.bool_), [False, False, True])
    assert run("Cast", f32(1.9999), DstT=dtypes.bfloat16, Truncate=True) == 1.9921875


def test_strings():
    words = np.array([b"a", b"b"], object)
    assert run("Add", words, np.array(b"!", object)).tolist() == [b"a!", b"b!"]
    assert run("Equal", words, np.array(b"b", object)).tolist() == [False, True]


def test_equality_may_ignore_shapes_that_clash():
    assert run("NotEqual", i32([1, 2]), i32([1, 2, 3]), incompatible_shape_error=False).tolist() is True
    assert infer("Equal", i32, (None,), (3,), incompatible_shape_error=False).shape is None


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        ("FloorMod", [i32([1, 2]), i32([1, 0])], "division by zero"),
        ("Pow", [i32(2), i32(-1)], "negative"),
        ("AddV2", [f32([1, 2]), f32([1, 2, 3])], r"\[2\] and \[3\] cannot be broadcast"),
        ("AddN", [f32([1, 2]), f32(1)], "must be equal"),
        ("BiasAdd", [f32([[1, 2]]), f32([1])], "2 channels"),
        ("Sum", [f32([[1]]), i32([0, -2])], "twice"),
        ("ArgMin", [f32([]), i32(0)], "empty"),
        ("SparseSoftmaxCrossEntropyWithLogits", [f32([[1, 2]]), i32([2])], "label 2"),
    ],
)
def test_errors(op, inputs, words):
    with pytest.raises(InvalidArgumentError, match=words):
        run(op, *inputs)


def test_shape_rules():
    assert infer("Mul", f32, (None, 1, 3), (5, None)).shape == (None, 5, 3)
    assert infer("BiasAdd", f32, (2, None, 7), (4,), data_format="NCHW").shape == (2, 4, 7)
    assert infer("Sum", i32, (2, None, 7), Static((1,), i32([-2]))).shape == (2, 7)
    assert infer("Sum", i32, (2, 1, 7), (None,), keep_dims=True).shape == (None, 1, None)


def test_known_items_pass_through_integer_ops():
    sizes = Static((3,), known_items=(None, 4, 6))
    assert infer("Mul", i32, sizes, Static((), np.array(2, i32))).items == (None, 8, 12)
    assert infer("FloorDiv", i32, sizes, Static((3,), i32([1, 0, 4]))).items == (None, None, 1)
    assert infer("Cast", i32, sizes, DstT=dtypes.int64).items == (None, 4, 6)
