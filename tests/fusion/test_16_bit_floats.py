"""float16 and bfloat16 run as machine code, and every tier rounds after each op."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.ops.maths.fused import FUSED_OP
from tests.support.fusion import Fused, normal
from tests.support.kernels import node_for, run_native, run_numpy

pytestmark = pytest.mark.parametrize("dtype", [jf.float16, jf.bfloat16], ids=str)


def hostile(dtype, *shape, seed=0):
    x = normal(*shape, seed=seed) * 30
    x.flat[:7] = [np.inf, -np.inf, np.nan, 65504, -0.0, 1e-7, 6e4][: x.size]
    return x.astype(dtype.dtype)


def whole(dtype, *shape):
    """Return small integers, whose sums are exact in float32 whatever their order, but not in 16 bits."""
    return np.rint(normal(*shape) * 6).astype(dtype.dtype)


@pytest.mark.parametrize("sizes", ["exact", "like"])
def test_a_region_rounds_after_each_op(dtype, sizes):
    def build(x, y):
        z = jf.maximum((x * y + x) / 3.0 - y, x)
        return z, jf.cast(z, jf.float32) * 1.001, z > y

    fused = Fused(build, [(None, None), (1, None)], [(5, 37), (1, 37)], sizes, dtype)
    assert fused.ops == [FUSED_OP]
    fused.check(hostile(dtype, 5, 37), hostile(dtype, 1, 37, seed=1)[:, ::-1], rtol=0, atol=0)


@pytest.mark.parametrize("shapes", [((), ()), ((9, 5), (5,)), ((70, 1), (1, 45))])
def test_a_lone_op_has_a_kernel(dtype, shapes):
    inputs = [hostile(dtype, *shape, seed=k) for k, shape in enumerate(shapes)]
    node = node_for("Mul", inputs)
    (actual,), (expected,) = run_native(node, inputs, reusable=True), run_numpy(node, inputs)
    assert actual.dtype == expected.dtype
    np.testing.assert_array_equal(actual.astype(float), expected.astype(float))


def test_norms_and_softmax_are_one_kernel(dtype):
    def build(x):
        centred = x - jf.reduce_mean(x, -1, keepdims=True)
        return jf.nn.softmax(centred / jf.reduce_max(jf.abs(centred), -1, keepdims=True))

    fused = Fused(build, [(None, 45)], [(3, 45)], "like", dtype)
    assert fused.ops == [FUSED_OP]
    fused.check(whole(dtype, 7, 45), rtol=2**-7, atol=0)


async def test_layers_run_natively_and_as_their_numpy_kernels_do(dtype):
    filters, weights, image = (
        whole(dtype, 3, 3, 2, 8),
        whole(dtype, 8, 8) / dtype.dtype.type(64),
        whole(dtype, 2, 7, 7, 2),
    )

    def step(index, state):
        return index + 1, jf.maximum(jf.matmul(state, weights) * 0.25, -state)

    with jf.Graph() as graph:
        x = jf.placeholder(dtype, [None, 7, 7, 2])
        padded = jf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        features = jf.nn.relu(jf.nn.conv2d(padded, filters, 1, "VALID") + whole(dtype, 8))
        pooled = jf.reduce_mean(jf.nn.max_pool2d(features, 2, 2, "SAME"), [1, 2])
        rows = jf.reshape(jf.transpose(features, [0, 2, 1, 3]), [-1, 8])
        looped = jf.while_loop(lambda index, _: index < 2, step, (0, features[:, 0, 0]))[1]
        fetches = [features, pooled, jf.argmax(rows, 1), jf.reduce_sum(rows, 0), looped]
    async with jf.Session(graph, jit="off") as plain, jf.Session(graph, jit="fused") as fused:
        assert "Run by Python" not in fused.explain(fetches, {x: image})
        expected, actual = await plain.run(fetches, {x: image}), await fused.run(fetches, {x: image})
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(got.astype(float), wanted.astype(float))
    padded = np.pad(image, [[0, 0], [1, 1], [1, 1], [0, 0]])
    convolution = node_for("Conv2D", [padded, filters], strides=(1, 1, 1, 1), padding="VALID")
    unwidened = np.maximum(run_numpy(convolution, [padded, filters])[0] + whole(dtype, 8), 0)
    np.testing.assert_array_equal(actual[0].astype(float), unwidened.astype(float))


async def test_rounded_weights_follow_their_variable(dtype):
    values, x = normal(40, 24) * 300, whole(dtype, 3, 40)
    with jf.Graph() as graph:
        weights, feed = jf.Variable(np.rint(values)), jf.placeholder(dtype, [None, 40])
        product, update = jf.matmul(feed, jf.cast(weights, dtype)), weights.assign_add(np.ones((40, 24), np.float32))
    async with jf.Session(graph, jit="unfused") as session:
        assert "_WidenedWeights" in session.explain(product, [feed])
        for step in range(3):
            rounded = (np.rint(values) + step).astype(dtype.dtype).astype(np.float32)
            for _ in range(3):
                actual = await session.run(product, {feed: x})
                assert actual.tobytes() == (x.astype(np.float32) @ rounded).astype(dtype.dtype).tobytes()
            await session.run([], targets=[update])
