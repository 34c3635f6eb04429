import pytest

import jitflow as jf
from tests.support.rewrites import Rewritten, normal

W, BIAS = normal(5, 6), normal(6)
SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def batch_norm(x, **attrs):
    scale, offset, mean, variance = normal(4, 6)
    return jf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance**2, **attrs)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: jf.nn.relu(jf.nn.bias_add(x @ W, BIAS)),
        lambda x: jf.nn.relu6(x @ (W * 9)),
        lambda x: BIAS[None] + x @ W,
        lambda x: (jf.matmul(x, W.T, transpose_b=True) - 2.0) * BIAS / 3.0 + BIAS,
    ],
)
async def test_a_dense_layer_becomes_one_node(build):
    ops = await Rewritten(build, (None, 5)).check(normal(3, 5))
    assert set(ops) == {"_Arg", "Const", "_BiasedMatMul", "_Retval"}


@pytest.mark.parametrize(("op", "weights"), [("Conv2D", (3, 3, 3, 6)), ("DepthwiseConv2dNative", (3, 3, 3, 2))])
async def test_batch_norm_goes_into_the_convolution(op, weights):
    def build(x):
        y = getattr(jf.raw_ops, op)(input=x, filter=normal(*weights), **SAME)
        return jf.nn.relu(batch_norm(jf.nn.bias_add(y, BIAS), is_training=False)[0])

    ops = await Rewritten(build, (None, 4, 4, 3)).check(normal(2, 4, 4, 3))
    assert set(ops) == {"_Arg", "Const", "_Biased" + op, "_Retval"}


async def test_fed_weights_take_a_fed_bias_but_no_scale():
    program = Rewritten(lambda x, w, bias: (x @ w + bias) * BIAS, (2, 3, 5), (5, 6), (6,))
    ops = await program.check(normal(2, 3, 5), W, BIAS)
    assert (ops["_BiasedBatchMatMulV2"], ops["Mul"], ops["AddV2"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("build", "kept"),
    [
        (lambda x: x @ W + normal(6, 1), "AddV2"),
        (lambda x: x @ W + normal(1, 1, 6), "AddV2"),
        (lambda x: BIAS - x @ W, "Sub"),
        (lambda x: jf.nn.relu(x @ W) + BIAS, "AddV2"),
        (lambda x: jf.nn.relu(y := x @ W) - y, "Relu"),
    ],
)
async def test_what_cannot_be_folded_is_kept(build, kept):
    assert (await Rewritten(build, (6, 5)).check(normal(6, 5)))[kept] == 1


@pytest.mark.parametrize(("training", "output"), [(True, 0), (False, 1)])
async def test_batch_norm_is_kept_for_its_statistics(training, output):
    def build(x):
        return batch_norm(jf.raw_ops.Conv2D(input=x, filter=normal(1, 1, 3, 6), **SAME), is_training=training)[output]

    assert (await Rewritten(build, (2, 4, 4, 3)).check(normal(2, 4, 4, 3)))["FusedBatchNormV3"] == 1


@pytest.mark.parametrize("count", [0, 3])
async def test_folded_constants_stay_in_their_loop_and_branch(count):
    def build(x, n):
        def step(i, x):
            return i + 1, jf.cond(i > 0, lambda: x @ normal(6, 6) * BIAS + 1.0, lambda: x)

        return jf.while_loop(lambda i, _: i < n, step, (0, x))[1]

    assert (await Rewritten(build, (2, 6), ()).check(normal(2, 6), count))["Mul"] == 0


async def test_an_error_names_the_product():
    program = Rewritten(lambda x: jf.nn.relu(jf.matmul(x, W, name="layer") + BIAS), (None, None))
    with pytest.raises(jf.errors.InvalidArgumentError, match="inner sizes") as caught:
        await program.run(normal(2, 4))
    assert (caught.value.node, program.ops["_BiasedMatMul"]) == ("layer", 1)
