"""What follows from knowing the shapes of feeds and the values of weights. No code is compiled."""

from collections import Counter

import numpy as np
import pytest

import jitflow as jf
from jitflow.errors import InvalidArgumentError
from jitflow.fusion import pipeline
from jitflow.graph.inference import static_of
from jitflow.graph.validation import validate
from tests.support.rewrites import normal

raw = jf.raw_ops
W, SCALE = normal(6, 6), normal(6)


@pytest.fixture(autouse=True)
def _keep_loops_interpretable(monkeypatch):
    monkeypatch.setattr(pipeline, "PASSES", [each for each in pipeline.PASSES if each is not pipeline.fuse_loops])


async def specialised(build, value):
    """Checks that the answer is kept. Gives the ops that are left, and the shape that is known for the result."""
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None] * value.ndim)
        weights = {"w": W, "scale": SCALE}
        y = build(x, *(jf.Variable(array, name=name) for name, array in weights.items()))
    made = []

    def specialise(plan):
        if any(node.op == "_Retval" for node in plan.nodes):
            shapes = {name: array.shape for name, array in weights.items()}
            made.append(plan := pipeline.fused_graph(plan, [value.shape], shapes, frozen=weights))
            validate(plan)
        return plan

    async with jf.Session(graph, jit="off", passes={"post_pruning": [specialise]}) as session:
        got = await session.run(y, {x: value})
    async with jf.Session(graph, jit="off") as session:
        np.testing.assert_allclose(got, await session.run(y, {x: value}), rtol=1e-4, atol=1e-5, strict=True)
    (result,) = (node for node in made[0].nodes if node.op == "_Retval")
    return Counter(node.op for node in made[0].nodes), static_of(result.inputs[0]).shape


async def test_weights_in_variables_fold_into_their_product():
    ops, _ = await specialised(lambda x, w, scale: jf.nn.relu(x @ w * jf.exp(scale) - scale), normal(3, 6))
    assert set(ops) == {"_Arg", "_Retval", "Const", "_EpilogueMatMul"}


async def test_a_folded_shape_does_not_keep_a_product_from_its_bias():
    def build(x, w, scale):
        product = x @ w
        return jf.reshape(product + scale, [jf.shape(product)[0], 2, 3])

    ops, shape = await specialised(build, normal(3, 6))
    assert (ops["_EpilogueMatMul"], ops["Shape"], shape) == (1, 0, (3, 2, 3))


@pytest.mark.parametrize("sign", [1, -1])
async def test_constants_stay_on_their_branches(sign):
    def build(x, w, scale):
        return jf.cond(x[0, 0] > 0, lambda: jf.cast(jf.shape(x @ w), jf.float32), lambda: scale[:2])

    ops, _ = await specialised(build, np.full((3, 6), sign, np.float32))
    assert not ops["ReadVariableOp"]


async def test_a_variable_that_a_loop_may_be_waiting_on_is_still_read():
    def build(x, w, scale):
        return jf.while_loop(lambda y: y[0, 0] < jf.abs(scale[0]) + 3, lambda y: y + jf.abs(w[0]) + 1, [x])[0]

    ops, _ = await specialised(build, normal(3, 6))
    assert ops["ReadVariableOp"]


async def test_an_assertion_still_fails_before_what_it_guards():
    def build(x, w, scale):
        with jf.control_dependencies([raw.Assert(condition=x[0, 0] < 0, data=["too large"])]):
            index = jf.identity(jf.shape(x)[0] + 9)
        return jf.gather(x, index)

    with pytest.raises(InvalidArgumentError, match="too large"):
        await specialised(build, np.ones((3, 6), np.float32))


def with_list(xs, w):
    def step(t, items):
        return t + 1, raw.TensorListSetItem(input_handle=items, index=t, item=jf.tanh(xs[t] @ w))

    empty = raw.TensorListReserve(element_shape=[-1, 6], num_elements=jf.shape(xs)[0], element_dtype=jf.float32)
    _, items = jf.while_loop(lambda t, _: t < jf.shape(xs)[0], step, (0, empty))
    return raw.TensorListStack(input_handle=items, element_shape=[-1, 6], element_dtype=jf.float32)


def with_array(xs, w):
    def step(t, array):
        return t + 1, array.write(t, jf.tanh(xs[t] @ w))

    start = 0, jf.TensorArray(jf.float32, jf.shape(xs)[0])
    return jf.while_loop(lambda t, _: t < jf.shape(xs)[0], step, start)[1].stack()


@pytest.mark.parametrize("layer", [with_list, with_array])
async def test_shapes_are_known_through_stacked_recurrent_layers(layer):
    ops, shape = await specialised(lambda x, w, scale: layer(layer(layer(x, w), w), w), normal(4, 3, 6))
    assert (shape, ops["Shape"], ops["ReadVariableOp"]) == ((4, 3, 6), 0, 0)


async def test_a_custom_gradients_marker_does_not_split_a_cluster():
    ops, _ = await specialised(lambda x, w, scale: jf.exp(raw.IdentityN(input=[x * scale, x])[0]), normal(3, 6))
    assert set(ops) == {"_Arg", "_Retval", "Const", "_FusedElementwise"}


def flat(tensors):
    return jf.concat([jf.reshape(tensor, [-1]) for tensor in tensors], 0)


@pytest.mark.parametrize("factor", [1.0, 0.25])
@pytest.mark.parametrize(("layout", "shape"), [("NCHW", (2, 6, 5, 1)), ("NHWC", (2, 3, 5, 6))])
async def test_batch_norm_in_training_is_decomposed_with_its_gradient(layout, shape, factor):
    def build(x, w, scale):
        mean, variance = (jf.zeros([0]),) * 2 if factor == 1 else (w[1], w[2])
        inputs = {"x": x, "scale": scale, "data_format": layout}
        y = raw.FusedBatchNormV3(**inputs, offset=w[0], mean=mean, variance=variance, exponential_avg_factor=factor)
        reserves = {f"reserve_space_{number}": y[2 + number] for number in (1, 2, 3)}
        gradients = [
            raw.FusedBatchNormGradV3(y_backprop=jf.sin(x), **inputs, **reserves, is_training=is_training)
            for is_training in (True, False)
        ]
        return flat([*y, *gradients[0], *gradients[1]])

    ops, _ = await specialised(build, normal(*shape))
    assert not any("BatchNorm" in op for op in ops)


@pytest.mark.parametrize("beta", [0.5, 0.75, 1.3])
async def test_local_response_norm_is_decomposed(beta):
    ops, _ = await specialised(lambda x, *_: raw.LRN(input=x, depth_radius=2, alpha=0.3, beta=beta), normal(2, 3, 2, 7))
    assert not ops["LRN"]


@pytest.mark.parametrize("options", [{}, {"use_peephole": True, "cell_clip": 0.5, "forget_bias": 0.2}])
async def test_block_cells_are_decomposed(options):
    def build(x, w, scale):
        weights = {"w": normal(12, 24), "wci": w[0], "wcf": w[1], "wco": w[2], "b": normal(24)}
        lstm = raw.LSTMBlockCell(x=x, cs_prev=x * 2, h_prev=jf.sin(x), **weights, **options)
        gru = raw.GRUBlockCell(x=x, h_prev=lstm[6], w_ru=normal(12, 12), w_c=normal(12, 6), b_ru=normal(12), b_c=scale)
        return flat([*lstm, *gru])

    ops, _ = await specialised(build, normal(3, 6))
    assert not any("Cell" in op for op in ops)


@pytest.mark.parametrize(("channels", "is_folded"), [([0, 0], True), ([1, 0], False)])
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
async def test_a_convolution_does_its_own_padding(op, channels, is_folded):
    def build(x, *_):
        padded = jf.pad(x, [[0, 0], [0, 1], [4, 2], channels])
        weights = normal(3, 3, 4 + sum(channels), 2)
        return getattr(raw, op)(input=padded, filter=weights, strides=[1, 2, 2, 1], padding="VALID")

    ops, _ = await specialised(build, normal(2, 6, 5, 4))
    assert ops["Pad"] != is_folded


async def test_early_ops_fold_as_their_successors_do():
    def build(x, w, scale):
        image = jf.reshape(raw.SparseMatMul(a=x, b=w, transpose_b=True, a_is_sparse=True), [1, 1, 3, 6])
        image = raw.Conv2D(input=image, filter=normal(1, 1, 6, 6), strides=[1] * 4, padding="VALID")
        vectors = {"m": w[0], "v": w[1] * w[1], "beta": w[2], "gamma": scale}
        return raw.BatchNormWithGlobalNormalization(
            t=image, **vectors, variance_epsilon=0.1, scale_after_normalization=True
        )

    ops, _ = await specialised(build, normal(3, 6))
    assert set(ops) == {"_Arg", "_Retval", "Const", "MatMul", "Reshape", "_EpilogueConv2D"}
