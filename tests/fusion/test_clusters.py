"""Fused regions against the nodes that they replace."""

import random

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.fusion.regions import program_of
from jitflow.graph.inference import infer_statics
from jitflow.graph.node import Port
from jitflow.graph.order import topological_order
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.passes.rules.batch_norm import expand_batch_norms
from tests.support.fusion import normal
from tests.support.kernels import run_native, run_numpy


def plan(build, *arrays, known_shapes=True):
    """The graph of `build` on placeholders, with a `_Retval` for each result and with shapes inferred."""
    with jf.Graph() as graph:
        feeds = [jf.placeholder(x.dtype, x.shape if known_shapes else None, f"x{k}") for k, x in enumerate(arrays)]
        results = build(*feeds)
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        graph.add_node("_Retval", [result], {"index": index}, name=f"result{index}")
    graph = graph.copy()
    infer_statics(graph)
    return graph


def evaluate(graph, arrays, run_fused=run_numpy):
    values = {}
    for node in topological_order(graph.nodes):
        inputs = [values[port.node][port.slot] for port in node.inputs]
        if node.op == "Placeholder":
            values[node] = [arrays[int(node.name[1:])]]
        else:
            values[node] = (
                inputs if node.op == "_Retval" else (run_fused if node.op == FUSED_OP else run_numpy)(node, inputs)
            )
    return [values[node][0] for node in graph.nodes if node.op == "_Retval"]


def working_ops(graph):
    return sorted(node.op for node in graph.nodes if node.op not in ("Placeholder", "_Retval", "Const"))


def fused_and_checked(build, *arrays, known_shapes=True, atol=1e-5):
    graph = plan(build, *arrays, known_shapes=known_shapes)
    expected = evaluate(graph, arrays)
    expand_batch_norms(graph)
    fuse_elementwise(graph)
    for run in (run_numpy, run_native, lambda node, inputs: run_native(node, inputs, reusable=True)):
        for actual, wanted in zip(evaluate(graph, arrays, run), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=atol, strict=True)
    return working_ops(graph)


def gated(x, y):
    return 0.5 * x * (1.0 + jf.tanh(0.8 * (x + 0.04 * x * x * x))) * y + jf.exp(-y * y)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 5), 1), ((301, 257), 1), ((301, 157), 0), ((40, 1001), 0), ((90_001,), None), ((7, 1, 9, 33), [0, 3])],
)
def test_a_trailing_reduction_joins_its_operand(shape, axis):
    def build(x, y):
        z = gated(x, y)
        return jf.reduce_mean(z, axis), jf.reduce_max(z, axis), z

    assert fused_and_checked(build, normal(*shape), normal(*shape, seed=1)) == [FUSED_OP]


@pytest.mark.parametrize(("batch", "width"), [(1, 128), (5, 37), (9, 3)])
def test_lstm_gates_read_their_slices_in_place(batch, width):
    def cell(gates, c):
        i, o, f, g = jf.split(gates, 4, 1)
        c = jf.sigmoid(f) * c + jf.sigmoid(i) * jf.tanh(g)
        return jf.sigmoid(o) * jf.tanh(c), c

    assert fused_and_checked(cell, normal(batch, 4 * width), normal(batch, width)) == [FUSED_OP]


@pytest.mark.parametrize("shape", [(103,), (300, 301)])
def test_a_stencil_is_one_node(shape):
    def step(u):
        return jf.concat([u[:1], u[1:-1] + 0.1 * (u[2:] - 2.0 * u[1:-1] + u[:-2]), u[-1:]], 0)

    assert fused_and_checked(step, normal(*shape)) == [FUSED_OP]


def test_strided_reads_and_writes():
    def build(x):
        return jf.stack([x[::-1, ::2] * 2.0, x[:, 1::2] + x[:, 3:4], x[:, :5]], -1), x[:, 0] - x[:, 7]

    assert fused_and_checked(build, normal(70, 10)) == [FUSED_OP] * 2


def test_inference_batch_norm_joins_its_activation():
    def build(x):
        vectors = {name: np.abs(normal(5, seed=k)) for k, name in enumerate(["scale", "offset", "mean", "variance"])}
        return jf.tanh(jf.raw_ops.FusedBatchNormV3(x=x, is_training=False, **vectors)[0])

    assert fused_and_checked(build, normal(2, 3, 4, 5)) == [FUSED_OP]


def test_a_small_operand_is_computed_on_its_own():
    assert fused_and_checked(lambda x, b: x * jf.exp(b * 2.0) + b, normal(50, 10), normal(10)) == [FUSED_OP] * 2


def test_a_region_is_cut_where_it_would_make_a_cycle():
    def build(x):
        y = jf.tanh(x) * 2.0
        return jf.exp(y + jf.matmul(y, y))

    assert fused_and_checked(build, normal(4, 4)) == ["MatMul", FUSED_OP, FUSED_OP]


def test_a_thousand_scalar_ops_are_one_node():
    def chain(x, y):
        for _ in range(250):
            x = jf.maximum(x * y - y, y) + y
        return x

    assert fused_and_checked(chain, np.float32(3), np.float32(0.999)) == [FUSED_OP]


def test_long_chains_are_cut_into_regions_that_share_code():
    def chain(x):
        for _ in range(3000):
            x = x + 1.0
        return x

    graph = fuse_elementwise(plan(chain, normal(8)))
    programs = [program_of(node) for node in graph.nodes if node.op == FUSED_OP]
    assert (len(programs), len(set(programs))) == (10, 1)


@pytest.mark.parametrize("shapes", [((), ()), ((9, 5), (5,)), ((300, 1), (1, 200))])
def test_unknown_shapes(shapes):
    assert fused_and_checked(gated, *(normal(*shape) for shape in shapes), known_shapes=False) == [FUSED_OP]


@pytest.mark.parametrize("size", [1, 45, 200_000])
def test_a_fault_is_reported_by_the_original_node(size):
    x, y = np.full(size, 7, np.int32), np.full(size, 2, np.int32)
    y[-1] = 1
    graph = fuse_elementwise(plan(lambda x, y: jf.floordiv(x, y - 1, name="ratio") + 1, x, y))
    (node,) = (node for node in graph.nodes if node.op == FUSED_OP)
    inputs = [{"x0": x, "x1": y}[port.node.name] for port in node.inputs]
    assert run_native(node, inputs, reusable=True) is None
    with pytest.raises(jf.errors.InvalidArgumentError, match="division by zero") as caught:
        run_numpy(node, inputs)
    assert caught.value.node == "ratio"


def members_of(graph):
    regions = (node.attrs["region"] for node in graph.nodes if node.op == FUSED_OP)
    return sorted(
        sorted(m.definition.name for m in region.members if m.definition.name != "Const") for region in regions
    )


def test_control_edges_are_kept():
    def build(x):
        first = jf.exp(-x)
        with jf.control_dependencies([first]):
            return first, jf.tanh(first) * 2.0

    graph = fuse_elementwise(plan(build, normal(4)))
    first, second = (node for node in graph.nodes if node.op == FUSED_OP)
    assert members_of(graph) == [["Exp", "Neg"], ["Mul", "Tanh"]]
    assert list(second.control_inputs) == [first]


def test_a_node_that_may_be_dead_takes_no_live_one_with_it():
    def build(x, flag):
        y = jf.exp(-x)
        return y, y * jf.raw_ops.Switch(data=x, pred=flag)[1]

    assert members_of(fuse_elementwise(plan(build, normal(4), np.True_))) == [["Exp", "Neg"]]


def test_a_region_does_not_wait_for_what_its_own_result_unblocks():
    def build(x):
        queue = jf.FIFOQueue(1, [jf.float32], [[4]])
        y = jf.exp(-x)
        queue.enqueue([y])
        return jf.tanh(y + queue.dequeue())

    assert members_of(fuse_elementwise(plan(build, normal(4)))) == [["AddV2", "Tanh"], ["Exp", "Neg"]]


def test_a_region_does_not_span_a_loop():
    def build(x):
        y = jf.exp(-x)
        looped = jf.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, a, a), (0, y, x))[2]
        return jf.tanh(y + looped)

    assert members_of(fuse_elementwise(plan(build, normal(4)))) == [["AddV2", "Tanh"], ["Exp", "Neg"]]


def test_a_loop_body_is_one_region_and_its_scalars_stay_apart():
    def step(i, x, v):
        v = v - jf.cond(i < 2, lambda: x, lambda: -x) * 0.5
        return i + 1, jf.tanh(x) + v, v

    graph = plan(lambda x: jf.while_loop(lambda i, x, v: i * 2 < 9, step, (0, x, x))[1], normal(4))
    assert members_of(fuse_elementwise(graph)) == [["AddV2", "Mul", "Sub", "Tanh"]]


def test_loop_variables_that_do_not_go_round_together_stay_apart():
    def build(x):
        return jf.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, (y := jf.exp(-a)), y * b), (0, x, x))[2]

    assert members_of(fuse_elementwise(plan(build, normal(4)))) == [["Exp", "Mul", "Neg"]]
    graph = plan(build, normal(4))
    product = next(node for node in graph.nodes if node.op == "Mul")
    (carry,) = product.out_nodes
    goes_on = next(node for node in graph.nodes if node.op == "Less")
    graph._set_input(carry, 0, Port(graph.add_node("Switch", [Port(product, 0), Port(goes_on, 0)]), 1))
    infer_statics(graph)
    assert members_of(fuse_elementwise(graph)) == [["Exp", "Neg"]]


def random_graph(rng, *inputs):
    values = list(inputs)
    for _ in range(25):
        x, y = rng.choice(values[-4:]), rng.choice(values)
        axis = rng.randrange(len(x.shape)) if x.shape else None
        steps = [
            lambda x, y, axis: jf.tanh(x),
            lambda x, y, axis: x * 0.5 - y,
            lambda x, y, axis: jf.where(x > 0.3, x * y, 1.5),
            lambda x, y, axis: jf.maximum(x, y),
            lambda x, y, axis: jf.reduce_mean(x, axis, keepdims=rng.random() < 0.5),
            lambda x, y, axis: jf.reduce_min(x * 2.0, axis, keepdims=True),
            lambda x, y, axis: x[..., ::-1] + x[..., :1],
            lambda x, y, axis: jf.concat([x[1:] * 2.0, -x[:1]], 0),
            lambda x, y, axis: jf.reshape(jf.reshape(x, [-1])[::-1], x.shape),
            lambda x, y, axis: jf.expand_dims(x, 0)[0] + jf.cast(jf.cast(y > 0.1, jf.int8), jf.float32),
        ]
        try:
            values.append(rng.choice(steps)(x, y, axis))
        except (jf.errors.InvalidArgumentError, IndexError):
            continue
    return values[-1], *rng.sample(values, 2)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(seed):
    rng = random.Random(seed)
    a, b, c = (rng.choice([1, 2, 3, 7, 19, 70]) for _ in range(3))
    inputs = normal(a, b, c), normal(b, 1), normal(c), normal(a, 1, c, seed=1), normal()
    fused_and_checked(lambda *feeds: random_graph(rng, *feeds), *inputs)


async def test_an_attr_that_an_op_refuses_gives_its_error_and_no_failed_compile():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [2])
        y = jf.raw_ops.FakeQuantWithMinMaxArgs(inputs=x + 1.0, num_bits=40) * 2.0
    async with jf.Session(graph, jit="fused") as session:
        with pytest.raises(jf.errors.InvalidArgumentError, match="num_bits must be from 2 to 16"):
            await session.run(y, {x: [1, 2]})
