import numpy as np

import jitflow as jf
from jitflow.passes.pipeline import BaseGraph, Options, Request
from tests.support.rewrites import normal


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
