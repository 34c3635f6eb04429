"""Native elementwise and reduction kernels against their NumPy kernels."""

import numpy as np
import pytest

from jitflow import dtypes
from tests.support.kernels import node_for, run_native, run_numpy


def sample(shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng([seed, *shape])
    if dtype is bool:
        return np.asarray(rng.random(shape) < 0.5)
    return np.asarray(rng.standard_normal(shape) * (1 if np.dtype(dtype).kind == "f" else 50)).astype(dtype)


def assert_agrees(op, *inputs, atol=1e-6, **attrs):
    inputs = [np.asarray(x) for x in inputs]
    node = node_for(op, inputs, **attrs)
    for reusable in (False, True):
        results = run_native(node, inputs, reusable=reusable)
        assert results is not None, "the kernel declined"
        for actual, expected in zip(results, run_numpy(node, inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5 * (actual.dtype.kind == "f"), atol=atol, strict=True)


def assert_declines(op, *inputs, **attrs):
    inputs = [np.asarray(x) for x in inputs]
    assert run_native(node_for(op, inputs, **attrs), inputs, reusable=True) is None


BROADCASTS = [
    ((), ()),
    ((1,), ()),
    ((), (37,)),
    ((7,), (7,)),
    ((64,), (1,)),
    ((1, 1), (5,)),
    ((0, 3), (3,)),
    ((0,), ()),
    ((900, 3), (3,)),
    ((900, 10), (900, 1)),
    ((5, 1), (1, 70)),
    ((2, 1, 4, 1, 3), (3, 1, 5, 1)),
    ((300_001,), (300_001,)),
    ((3, 50_001), (50_001,)),
    ((40, 1001, 3), (40, 1, 3)),
]


@pytest.mark.parametrize(("a", "b"), BROADCASTS)
def test_broadcasting(a, b):
    assert_agrees("Sub", sample(a), sample(b, seed=1))
    assert_agrees("Sub", sample(b, np.int64), sample(a, np.int64, 1))
    assert_agrees("Less", sample(a, np.int8), sample(b, np.int8, 1))
    assert_agrees("SelectV2", sample(b, bool), sample(a), sample(b))


def test_layouts():
    x = sample((4, 3, 5))
    assert_agrees("BiasAdd", x, sample((5,)))
    assert_agrees("BiasAdd", x, sample((3,)), data_format="NCHW")
    assert_agrees("Select", sample((4,), bool), x, -x)
    assert_agrees("Select", True, x, -x)
    assert_agrees("ClipByValue", x, np.float32(-0.5), np.abs(x) / 2)
    assert_agrees("AddN", x, x * 2, x * 3)


def test_shapes_that_do_not_fit_are_declined():
    x = sample((4, 3))
    assert_declines("Sub", x, sample((4,)))
    assert_declines("BiasAdd", x, sample((1,)))
    assert_declines("BiasAdd", x, x)
    assert_declines("Select", sample((3,), bool), x, x)
    assert_declines("Select", sample((4, 3), bool), x, np.float32(1))
    assert_declines("ClipByValue", np.float32(1), x, x)
    assert_declines("AddN", x, np.float32(1), x)


@pytest.mark.parametrize("size", [1, 5, 100_003])
def test_only_a_real_zero_divisor_faults(size):
    x, y = sample((size,), np.int32), np.full(size, -7, np.int32)
    assert_agrees("FloorDiv", x, y)
    y[-1] = 0
    assert_declines("FloorDiv", x, y)


REDUCTIONS = [
    ((), []),
    ((5,), [0]),
    ((5, 3), []),
    ((7, 100), [-1]),
    ((100, 75), [0]),
    ((4, 5, 6, 7), [0, 2]),
    ((4, 1, 6, 1), [1, 3]),
    ((2, 3, 1, 4, 5), [3, 1, 4]),
    ((3, 0, 2), [1]),
    ((3, 0, 2), [0, 1]),
    ((3, 0), [0]),
    ((200_001,), [0]),
    ((601, 301), [1]),
    ((601, 301), [0]),
    ((3, 60_001), [0]),
]


@pytest.mark.parametrize(("shape", "axes"), REDUCTIONS)
def test_reductions(shape, axes):
    axes = np.array(axes, np.int32)
    assert_agrees("Sum", sample(shape), axes, atol=2e-4)
    assert_agrees("Mean", sample(shape), axes, keep_dims=True)
    assert_agrees("Max", sample(shape), axes.astype(np.int64))
    assert_agrees("Prod", sample(shape, np.int32) | 1, axes)
    assert_agrees("All", sample(shape) < 2, axes)


def test_a_long_sum_keeps_its_precision():
    assert_agrees("Sum", np.full((2_000_000, 2), 0.1, np.float32), np.int32(0))


def test_a_mean_of_integers_does_not_overflow():
    assert_agrees("Mean", np.int32([[2**31 - 1] * 9, [-7] + [0] * 8]), np.int32(1))


def test_nan_wins_a_maximum():
    assert_agrees("Max", np.where(np.eye(70, 71), np.nan, 1).astype(np.float32), np.int32(0))


def test_invalid_axes_are_declined():
    for axes in ([2], [-3], [0, -2]):
        assert_declines("Sum", sample((2, 3)), np.int32(axes))
    assert_declines("ArgMax", sample((2, 3)), np.int32(2))


def test_reductions_with_fixed_axes():
    x = sample((6, 3, 5))
    assert_agrees("L2Loss", x)
    assert_agrees("BiasAddGrad", x)
    assert_agrees("BiasAddGrad", x, data_format="NCHW")


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_positions_skip_nan_and_prefer_the_first(axis):
    x = sample((30, 20, 40)).round()
    x[x < -1] = np.nan
    assert_agrees("ArgMax", x, np.int32(axis))
    assert_agrees("ArgMin", sample((3, 4, 5), np.int32), np.int64(axis), output_type=dtypes.int32)


@pytest.mark.parametrize("shape", [(1, 1), (256, 10), (3, 1001), (70, 500)])
def test_softmax_and_cross_entropies(shape):
    logits = sample(shape) * 40
    assert_agrees("Softmax", logits)
    assert_agrees("LogSoftmax", logits)
    assert_agrees("SoftmaxCrossEntropyWithLogits", logits, np.abs(sample(shape, seed=1)))
    assert_agrees("SparseSoftmaxCrossEntropyWithLogits", logits, np.arange(shape[0]) % shape[1])
    assert_declines("SparseSoftmaxCrossEntropyWithLogits", logits, np.full(shape[0], shape[1]))
