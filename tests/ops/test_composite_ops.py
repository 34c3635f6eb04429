"""Ops that are defined by a decomposition: Grappler's fused ops, Conv, and XLA's dynamic slices."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitflow as jf
from jitflow.build.core import apply_op
from jitflow.errors import InvalidArgumentError
from jitflow.testing import assert_tiers_agree, check_gradients
from tests.support.calls import answer, listed, normal

ACTIVATIONS = {
    "Relu": lambda x: np.maximum(x, 0),
    "Relu6": lambda x: x.clip(0, 6),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "LeakyRelu": lambda x: np.where(x < 0, 0.3 * x, x),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "GeluExact": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "GeluApproximate": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "_FusedHardSwish": lambda x: x * (x + 3).clip(0, 6) / 6,
    "_MklSwish": lambda x: x / (1 + np.exp(-x)),
    "Mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
}
WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME"}
GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_product_with_a_bias_and_an_activation(activation):
    a, b, bias = normal(4, 5), normal(3, 5), normal(3)
    attrs = {"transpose_b": True, "fused_ops": ("BiasAdd", activation), "leakyrelu_alpha": 0.3}
    close(answer("_FusedMatMul", a, b, bias, **attrs), ACTIVATIONS[activation](a @ b.T + bias))


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative", "Conv3D"])
def test_a_convolution_with_a_bias_and_a_residual(op):
    spatial = (2,) * (3 if op == "Conv3D" else 2)
    window = WINDOW | {"strides": (1,) * (len(spatial) + 2)}
    x, weights = normal(1, *spatial, 3), normal(*spatial, 3, 2)
    plain = answer(op, x, weights, **window)
    bias, residual = normal(plain.shape[-1]), normal(*plain.shape)
    fused = answer(f"_Fused{op}", x, weights, bias, residual, fused_ops=("BiasAdd", "Add", "Relu"), **window)
    close(fused, np.maximum(plain + bias + residual, 0))


def test_batch_norm_and_prelu():
    x, weights, (scale, offset, mean, root) = normal(1, 3, 3, 2), normal(2, 2, 2, 2), normal(4, 2)
    plain, vectors = answer("Conv2D", x, weights, **WINDOW), (scale, offset, mean, root**2)
    expected = (plain - mean) / np.sqrt(root**2 + 0.5) * scale + offset
    close(answer("_FusedConv2D", x, weights, *vectors, fused_ops=("FusedBatchNorm",), epsilon=0.5, **WINDOW), expected)
    attrs = {"epsilon": 0.5, "is_training": False, "activation_mode": "Relu"}
    close(answer("_FusedBatchNormEx", plain, *vectors, **attrs)[0], np.maximum(expected, 0))
    leaky = answer("_FusedConv2D", x, weights, offset, scale, fused_ops=("BiasAdd", "Prelu"), **WINDOW)
    close(leaky, (plain + offset) * np.where(plain + offset < 0, scale, 1))


def test_the_other_fused_ops():
    x, scale, offset = normal(2, 3, 3, 3), *normal(2, 3)

    def standard(axes):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)

    close(answer("_MklLayerNorm", x, scale, offset, epsilon=0.1), standard(-1) * scale + offset)
    first = answer("_MklFusedInstanceNorm", x, scale, offset, epsilon=0.1, reduction_axes=(2, 3))
    close(first, standard((2, 3)) * scale[:, None, None] + offset[:, None, None])
    close(answer("_MklFusedBatchMatMulV2", x, x, 0.5, offset, fused_ops=("Mul", "Add")), x @ x / 2 + offset)
    close(answer("_UnaryOpsComposition", x, op_names=("Tanh", "Exp")), np.exp(np.tanh(x)))
    buckets = listed("StringToHashBucketFast", [b"-7", b"12"], num_buckets=99)
    assert listed("_TensorToHashBucketFast", [-7, 12], num_buckets=99) == buckets


def test_conv_has_any_number_of_batch_axes():
    x, weights = normal(2, 3, 4, 4, 2), normal(2, 2, 2, 5)
    expected = np.stack([answer("Conv2D", images, weights, **WINDOW) for images in x])
    close(answer("Conv", x, weights, batch_dims=2, **WINDOW), expected)
    close(answer("Conv", x[0, 0], weights, batch_dims=0, **WINDOW), expected[0, 0])
    first = answer("Conv", np.moveaxis(x[0], 3, 1), weights, data_format="CHANNELS_FIRST", **WINDOW)
    close(first, np.moveaxis(expected[0], 3, 1))


@pytest.mark.parametrize(("start", "top", "left"), [([1, 1], 1, 1), ([-3, 9], 0, 2), ([2, -1], 1, 0)])
def test_a_dynamic_slice_moves_until_it_fits(start, top, left):
    assert listed("XlaDynamicSlice", GRID, start, [2, 2]) == GRID[top : top + 2, left : left + 2].tolist()
    expected = GRID.copy()
    expected[top : top + 2, left : left + 2] = -1
    assert listed("XlaDynamicUpdateSlice", GRID, -np.ones((2, 2), np.float32), start) == expected.tolist()


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("XlaDynamicSlice", [GRID, [0, 0], [4, 1]]),
        ("XlaDynamicSlice", [GRID, [0], [1, 1]]),
        ("XlaDynamicUpdateSlice", [GRID, normal(4, 1), [0, 0]]),
        ("XlaDynamicUpdateSlice", [GRID, normal(2), [0, 0]]),
    ],
)
def test_a_dynamic_slice_that_cannot_fit(op, inputs):
    with pytest.raises(InvalidArgumentError):
        answer(op, *inputs)


async def test_a_loop_of_composite_ops_runs_as_their_parts():
    weights, bias = normal(4, 4), normal(4)

    def step(index, rows):
        last = jf.raw_ops.XlaDynamicSlice(input=rows, start_indices=[index, 0], size_indices=[1, 4])
        (row,) = apply_op("_FusedMatMul", [last, weights, bias], {"fused_ops": ("BiasAdd", "Relu")}).outputs
        return index + 1, jf.raw_ops.XlaDynamicUpdateSlice(input=rows, update=row, indices=[index + 1, 0])

    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [3, 4])
        _, rows = jf.while_loop(lambda index, _: index < 2, step, [0, x])
    expected = GRID.copy()
    for index in range(2):
        expected[index + 1] = np.maximum(expected[index] @ weights + bias, 0)
    close(await assert_tiers_agree(graph, rows, {x: GRID}), expected)
    with jf.Session(graph) as session:
        assert "Python" not in str(session.explain(rows, {x: GRID}))


def test_unknown_fused_ops_fail_only_the_runs_that_need_them():
    with jf.Graph() as graph:
        x = jf.constant(normal(2, 2))
        apply_op("_FusedMatMul", [x, x], {"fused_ops": ("Relu",)}, "product")
    graph_def = graph.to_graph_def()
    graph_def.node[-1].attr["fused_ops"].list.s[0] = b"Other"
    with jf.Session(graph_def, jit="off") as session:
        assert session.run_sync(x.name).shape == (2, 2)
        with pytest.raises(InvalidArgumentError, match="'Other'"):
            session.run_sync("product:0")


def _dense_layer(x, w, bias):
    return apply_op("_FusedMatMul", [x, w, bias], {"fused_ops": ("BiasAdd", "_MklSwish")}).outputs[0]


def _looped_layer(x, w, bias):
    def step(i, y):
        return i + 1, jf.cond(i < 1, lambda: _dense_layer(y, w, bias), lambda: jf.raw_ops.Prelu(x=y, alpha=bias))

    return jf.while_loop(lambda i, _: i < 3, step, (0, x))[1]


@pytest.mark.parametrize("layer", [_dense_layer, _looped_layer])
async def test_a_composite_has_the_gradient_of_its_parts(layer):
    rng = np.random.default_rng(0)
    await check_gradients(layer, rng.normal(size=(2, 3)), rng.normal(size=(3, 3)), rng.normal(size=3), order=2)
