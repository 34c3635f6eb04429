"""Fused code gives the interpreted answer, bit for bit, wherever its sums are exact."""

import asyncio

import numpy as np
import pytest

import jitflow as jf
from tests.support.rewrites import Rewritten

raw = jf.raw_ops
HOSTILE = np.float32([100, 3, -7, 0.01, 1e8, -1e8, 3e38, 1e-30, 0.0, -0.0, np.inf, np.nan])
SAME = {"strides": [1, 1, 1, 1], "padding": "SAME"}


def whole(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


def assert_same_bits(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def run_in_both_tiers(graph, fetches, feeds):
    with jf.Session(graph, jit="off") as plain, jf.Session(graph, jit="fused") as fused:
        for got, expected in zip(fused.run_sync(fetches, feeds), plain.run_sync(fetches, feeds), strict=True):
            assert_same_bits(got, expected)


def batch_norm(x, rng):
    scale, offset, mean, variance = rng.choice(HOSTILE, (4, x.shape[-1]))
    return raw.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=mean, variance=variance, is_training=False)[0]


@pytest.mark.parametrize("seed", range(60))
async def test_any_chain_after_a_product_is_kept_exactly(seed):
    rng = np.random.default_rng(seed)

    def build(x):
        y = jf.nn.conv2d(x, whole(rng, 1, 1, 5, 8), 1, "SAME")
        for step in rng.choice([jf.add, jf.subtract, jf.multiply, jf.divide, None], rng.integers(1, 7)):
            y = step(y, rng.choice(HOSTILE, rng.choice([1, 8]))) if step else batch_norm(y, rng)
        return jf.nn.relu(y) if seed % 2 else y

    program, x = Rewritten(build, (1, 6, 6, 5)), whole(rng, 1, 6, 6, 5)
    assert_same_bits(await program.run(x), await program.run(x, rewrite=False))
    assert program.ops["_EpilogueConv2D"] == 1


def test_compiled_epilogues():
    rng = np.random.default_rng(0)
    with jf.Graph() as graph:
        x, image = jf.placeholder(jf.float32, [4, 100]), jf.placeholder(jf.float32, [1, 10, 10, 32])
        small = whole(rng, 3, 3)
        fetches = [
            x @ whole(rng, 100, 20) / 100.0,
            x @ whole(rng, 100, 20) + 2.0**26,
            batch_norm(jf.nn.conv2d(image, whole(rng, 3, 3, 32, 32), 1, "SAME"), rng),
            batch_norm(raw.DepthwiseConv2dNative(input=image, filter=whole(rng, 3, 3, 32, 1), **SAME), rng),
            batch_norm(image, rng),
            jf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, jf.floor((y @ small + 1e8) / 1e7)), (0, x[:, :3]))[
                1
            ],
        ]
    run_in_both_tiers(graph, fetches, {x: whole(rng, 4, 100), image: whole(rng, 1, 10, 10, 32)})


async def test_a_recurrent_layers_bias_follows_both_parts_of_its_sum():
    rng = np.random.default_rng(0)
    weights, bias = whole(rng, 96, 64), np.full(64, 2.0**26, np.float32)

    def build(xs):
        def step(t, state):
            return t + 1, (jf.concat([xs[t], state], 1) @ weights + bias)[:, :32] % 32.0

        return jf.while_loop(lambda t, _: t < 4, step, (0, jf.ones([2, 32])))[1]

    program, xs = Rewritten(build, (4, 2, 64)), whole(rng, 4, 2, 64)
    assert_same_bits(await program.run(xs), await program.run(xs, rewrite=False))
    assert program.ops["BatchMatMulV2"] == 1


def test_padding_is_zeros_even_for_an_infinite_weight():
    rng = np.random.default_rng(0)
    weights = whole(rng, 3, 3, 4, 2)
    weights[0, 0, 1] = np.inf
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [1, 5, 5, 4])
        padded, valid = jf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), SAME | {"padding": "VALID"}
        fetches = [
            raw.Conv2D(input=x, filter=weights, **SAME),
            raw.DepthwiseConv2dNative(input=x, filter=weights, **SAME),
            raw.DepthwiseConv2dNative(input=padded, filter=weights[..., :1], **valid),
        ]
    run_in_both_tiers(graph, fetches, {x: np.abs(whole(rng, 1, 5, 5, 4)) + 1})


async def test_a_variable_may_be_resized_while_a_fused_run_waits():
    is_waiting, may_go_on = asyncio.Event(), asyncio.Event()

    @jf.op(jf.float32)
    async def wait(x):
        is_waiting.set()
        await may_go_on.wait()
        return x

    with jf.Graph() as graph:
        v = jf.Variable([1.0, 2.0], shape=[None])
        resize = v.assign([3.0] * 4)
        with jf.control_dependencies([wait(0.0)]):
            value = v.read_value()
        size = jf.size(value)
    async with jf.Session(graph, jit="fused") as session:
        await session.run(resize)
        await session.assign({v: np.float32([1, 2])})
        running = asyncio.ensure_future(session.run([value, size]))
        await is_waiting.wait()
        await session.run(resize)
        may_go_on.set()
        value, size = await running
    assert (value.tolist(), size) == ([3] * 4, 4)


def test_shapes_that_a_file_records_are_not_believed():
    with jf.Graph() as graph:
        (grown,) = jf.while_loop(
            lambda x: jf.size(x) < 4,
            lambda x: [jf.concat([x, jf.shape(x)], 0)],
            [jf.placeholder(jf.int32, [1], name="x")],
        )
    graph_def = graph.to_graph_def()
    for node in graph_def.node:
        for _ in graph[node.name]._output_types:
            node.attr["_output_shapes"].list.shape.add().dim.add(size=1)
    for jit in ("off", "fused"):
        with jf.Session(graph_def, jit=jit) as session:
            assert session.run_sync(grown.name, {"x:0": [0]}).tolist() == [0, 1, 2, 3]
