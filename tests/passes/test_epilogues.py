import re

import numpy as np
import pytest

import jitflow as jf
from jitflow.ir.gemm import MOST_OPERANDS
from tests.support.rewrites import Rewritten, normal

W, BIAS = normal(5, 9), normal(9)
SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def gelu(x):
    return 0.5 * x * (1.0 + jf.math.erf(x / 1.4142135))


def batch_norm(x, **attrs):
    scale, offset, mean, variance = normal(4, 9)
    return jf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance**2, **attrs)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: jf.nn.relu(jf.nn.bias_add(x @ W, BIAS)),
        lambda x: jf.nn.relu6(x @ (W * 9)),
        lambda x: BIAS[None] + x @ W,
        lambda x: (jf.matmul(x, W.T, transpose_b=True) - 2.0) * BIAS / 3.0 + BIAS,
        lambda x: jf.tanh(x @ W + BIAS),
        lambda x: gelu(x @ W + BIAS),
        lambda x: (y := x @ W) * jf.sigmoid(y),
        lambda x: BIAS - jf.nn.relu(x @ W),
        lambda x: jf.where((y := x @ W) > BIAS, y, 0.1 * y),
        lambda x: jf.clip_by_value(x @ W, -1.0, 1.0),
    ],
)
async def test_a_dense_layer_becomes_one_node(build):
    ops = await Rewritten(build, (None, 5)).check(normal(3, 5))
    assert set(ops) == {"_Arg", "Const", "_EpilogueMatMul", "_Retval"}


@pytest.mark.parametrize(("op", "weights"), [("Conv2D", (3, 3, 3, 9)), ("DepthwiseConv2dNative", (3, 3, 3, 3))])
async def test_batch_norm_goes_into_the_convolution(op, weights):
    def build(x):
        y = getattr(jf.raw_ops, op)(input=x, filter=normal(*weights), **SAME)
        return jf.nn.relu(batch_norm(jf.nn.bias_add(y, BIAS), is_training=False)[0])

    ops = await Rewritten(build, (None, 4, 4, 3)).check(normal(2, 4, 4, 3))
    assert set(ops) == {"_Arg", "Const", "_Epilogue" + op, "_Retval"}


@pytest.mark.parametrize("shape", [(1,), (9,), (1, 1, 9), (2, 3, 1), (2, 3, 9)])
async def test_a_fed_operand_varies_by_row_or_column_or_both(shape):
    program = Rewritten(lambda x, w, y: jf.nn.relu(x @ w + y) * y, (2, 3, 5), (5, 9), shape)
    ops = await program.check(normal(2, 3, 5), W, normal(*shape))
    assert set(ops) == {"_Arg", "_EpilogueBatchMatMulV2", "_Retval"}


@pytest.mark.parametrize("rows", [1, 6, 7])
async def test_more_operands_than_an_epilogue_takes_are_applied_after_it(rows):
    """The weights are packed by the third call, which multiplies up to six rows as a single strip."""
    weights, (tests, others) = normal(70, 90), normal(2, MOST_OPERANDS, 90)
    value = normal(rows, 70)
    expected = value @ weights
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, value.shape)
        y = x @ weights
        for keeps, other in zip(tests < 2, others, strict=True):
            y, expected = jf.where(keeps, y, other), np.where(keeps, expected, other)
    async with jf.Session(graph, jit="fused") as session:
        for _ in range(3):
            np.testing.assert_allclose(await session.run(y, {x: value}), expected, 1e-4, 1e-4)
        (inputs,) = re.findall(r"= _EpilogueMatMul\((.*?)\)", str(session.explain(y, {x: value})))
    assert inputs.count(":0") == 2 + MOST_OPERANDS


async def test_one_product_is_the_other_one_s_operand():
    ops = await Rewritten(lambda x: jf.tanh(x @ W + x @ (W * 2) + BIAS), (3, 5)).check(normal(3, 5))
    assert set(ops) == {"_Arg", "Const", "MatMul", "_EpilogueMatMul", "_Retval"}


async def test_an_operand_of_unknown_size_may_broadcast():
    program = Rewritten(lambda x, y: x @ W + y, (None, 5), (None, 9))
    assert (await program.check(normal(1, 5), normal(4, 9)))["AddV2"] == 1


def test_explain_prints_the_epilogue():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, (3, 5))
        y = jf.tanh(jf.matmul(x, W, name="layer") + BIAS)
    with jf.Session(graph) as session:
        assert "layer: MatMul with the epilogue Tanh(AddV2(sum, in2[column]))" in session.explain(y, [x])


@pytest.mark.parametrize(
    ("build", "kept"),
    [
        (lambda x: x[None] @ normal(2, 5, 9) + normal(6, 1), "AddV2"),
        (lambda x: x @ W + normal(1, 1, 9), "AddV2"),
        (lambda x: jf.nn.relu(y := x @ W) - jf.reduce_sum(y), "Relu"),
        (lambda x: jf.cast(x @ W, jf.int32), "Cast"),
        (lambda x: jf.tanh(x @ W[:, :2]), "Tanh"),
    ],
)
async def test_what_cannot_be_folded_is_kept(build, kept):
    assert (await Rewritten(build, (6, 5)).check(normal(6, 5)))[kept] == 1


@pytest.mark.parametrize(("training", "output"), [(True, 0), (False, 1)])
async def test_batch_norm_is_kept_for_its_statistics(training, output):
    def build(x):
        return batch_norm(jf.raw_ops.Conv2D(input=x, filter=normal(1, 1, 3, 9), **SAME), is_training=training)[output]

    assert (await Rewritten(build, (2, 4, 4, 3)).check(normal(2, 4, 4, 3)))["FusedBatchNormV3"] == 1


@pytest.mark.parametrize("count", [0, 3])
async def test_folded_constants_stay_in_their_loop_and_branch(count):
    def build(x, n):
        def step(i, x):
            return i + 1, jf.cond(i > 0, lambda: x @ normal(9, 9) * BIAS + 1.0, lambda: x)

        return jf.while_loop(lambda i, _: i < n, step, (0, x))[1]

    assert (await Rewritten(build, (2, 9), ()).check(normal(2, 9), count))["Mul"] == 0


async def test_an_error_names_the_product():
    program = Rewritten(lambda x: jf.nn.relu(jf.matmul(x, W, name="layer") + BIAS), (None, None))
    with pytest.raises(jf.errors.InvalidArgumentError, match="inner sizes") as caught:
        await program.run(normal(2, 4))
    assert (caught.value.node, program.ops["_EpilogueMatMul"]) == ("layer", 1)
