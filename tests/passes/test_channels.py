from unittest import mock

import numpy as np
import pytest

import jitflow as jf
from jitflow.passes.pipeline import BaseGraph, Options, Request
from tests.support.rewrites import Specialised, normal


def network(x, data_format):
    def per_axis(*items):
        return [1, 1, *items] if data_format == "NCHW" else [1, *items, 1]

    layout = {"padding": "SAME", "data_format": data_format}
    y = jf.raw_ops.Conv2D(input=x, filter=normal(3, 2, 3, 4), strides=per_axis(2, 1), **layout)
    y = jf.nn.relu(jf.nn.bias_add(y, normal(4), data_format))
    y = jf.erf(y * jf.minimum(y - 0.5, 6.0) / 6.0)
    return y + jf.raw_ops.MaxPool(input=y, ksize=per_axis(3, 2), strides=per_axis(1, 1), **layout)


async def test_a_network_with_channels_first_is_transposed_only_at_its_ends():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, (None, 3, 6, 5))
        first = network(x, "NCHW")
        last = jf.transpose(network(jf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])
    plan = BaseGraph.open(graph.copy(), Options()).plan_graph(Request((x.name,), (first.name,)))
    assert [node.op for node in plan.nodes].count("Transpose") == 2
    async with jf.Session(graph, jit="off") as session:
        got, expected = await session.run([first, last], {x: normal(2, 3, 6, 5)})
    np.testing.assert_allclose(got, expected, rtol=1e-5, strict=True)


def convolved(x, channels=4):
    filters = normal(1, 1, x.shape[1], channels)
    return jf.raw_ops.Conv2D(input=x, filter=filters, strides=[1] * 4, padding="SAME", data_format="NCHW")


BETWEEN_LAYERS = {
    "constants": lambda y, z: jf.maximum(y * normal(4, 1, 1) + normal(5), 0.5),
    "another operand": lambda y, z: y + z,
    "squeeze and excite": lambda y, z: y * jf.sigmoid(convolved(jf.reduce_mean(y, [2, -1], keepdims=True))),
    "concat": lambda y, z: jf.concat([y, z, normal(2, 1, 3, 5), -y], 1),
    "split": lambda y, z: jf.subtract(*jf.split(y, 2, axis=1)),
    "pad": lambda y, z: jf.pad(y, [[0, 0], [1, 0], [0, 2], [3, 1]], constant_values=2),
    "slice": lambda y, z: jf.slice(y[:, 1:, ::-2], [0, 1, 0, 2], [2, 2, -1, 3]),
    "gather": lambda y, z: jf.gather(y, [0, 0, 2], axis=2),
    "scan": lambda y, z: jf.math.cumprod(jf.tanh(y), axis=1, exclusive=True),
    "no gradient": lambda y, z: jf.raw_ops.PreventGradient(input=y),
    "shape": lambda y, z: y * jf.cast(jf.shape(y)[1], jf.float32),
    "in a loop": lambda y, z: y + jf.while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, convolved(v) + z), (0, z))[1],
}


@pytest.mark.parametrize("name", BETWEEN_LAYERS)
async def test_transposes_sink_through_what_stands_between_layers(name):
    def build(x, z):
        return convolved(BETWEEN_LAYERS[name](convolved(x), z), 2)

    x, z = normal(2, 3, 3, 5), normal(2, 4, 3, 5)
    with jf.Graph() as graph:
        feeds = jf.placeholder(jf.float32, x.shape), jf.placeholder(jf.float32, z.shape)
        y = build(*feeds)
    plan = BaseGraph.open(graph.copy(), Options()).plan_graph(Request(tuple(each.name for each in feeds), (y.name,)))
    expected = {"another operand": 3, "concat": 3, "in a loop": 6}.get(name, 2)
    assert [node.op for node in plan.nodes].count("Transpose") == expected
    assert all(node.out_edges or node.op in ("_Arg", "_Retval") for node in plan.nodes)
    async with jf.Session(graph, jit="off") as session:
        got = await session.run(y, dict(zip(feeds, (x, z), strict=True)))
    with mock.patch("jitflow.passes.rules.transpose_sinking.sink_transposes"), jf.Session(graph, jit="off") as session:
        np.testing.assert_allclose(got, session.run_sync(y, dict(zip(feeds, (x, z), strict=True))), 1e-5, 1e-5)


def test_an_image_becomes_tokens_with_no_transpose():
    def build(x):
        y = convolved(jf.transpose(x, [0, 3, 1, 2]))
        return jf.transpose(jf.reshape(y, [jf.shape(y)[0], 4, -1]), [0, 2, 1])

    assert not Specialised(build, (None, 3, 5, 2)).check(normal(2, 3, 5, 2))["Transpose"]


def test_keys_that_are_transposed_as_a_stack_of_matrices_are_transposed_once():
    def build(x):
        batch, _, length, _ = jf.unstack(jf.shape(x))
        return jf.reshape(jf.transpose(jf.reshape(x, [-1, length, 4]), [0, 2, 1]), [batch, 2, 4, length])

    ops = Specialised(build, (None, 2, None, 4)).check(normal(3, 2, 5, 4))
    assert (ops["Transpose"], ops["Reshape"]) == (1, 0)


@pytest.mark.parametrize(("window", "stride", "padding"), [(7, 1, "SAME"), (3, 2, "VALID"), (4, 3, "SAME")])
def test_a_group_for_each_channel_is_a_depthwise_convolution(window, stride, padding):
    graph = Specialised(lambda x, w: jf.nn.conv2d(x, w, stride, padding), (None, 9, 11, 5), (window, window, 1, 5))
    x = normal(2, 9, 11, 5)
    x[0, 3, 3, 1] = np.inf
    assert graph.check(x, normal(window, window, 1, 5))["DepthwiseConv2dNative"] == 1
