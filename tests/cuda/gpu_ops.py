"""Each op gives on the GPU what it gives on the CPU. `test_cuda.py` runs this file."""

import math

import numpy as np
import pytest

import jitflow as jf
from jitflow.ops.state.update_rules import RULES
from tests.support.gpu_ops import GPU, NODES, elementwise_nodes, floats, ints, one_node, update


def run(graph, fetches, feeds, jit="off"):
    with jf.Session(graph, jit=jit, allow_soft_placement=False) as session:
        return session.run_sync(fetches, feeds), session.explain(fetches, feeds)


def assert_same(results, expected, what=""):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), what
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6, err_msg=what)


@pytest.mark.parametrize(("op", "values", "attrs"), NODES, ids=[op for op, *_ in NODES])
def test_node(op, values, attrs):
    results, plan = run(*one_node(op, values, attrs))
    assert f"_Gpu{op}" in plan
    assert_same(results, run(*one_node(op, values, attrs, device=""))[0])


@pytest.mark.parametrize("dtype", [jf.float32, jf.int32, jf.int64, jf.uint8])
def test_every_elementwise_op(dtype):
    may_fault = {"Div", "RealDiv", "FloorDiv", "TruncateDiv", "Mod", "TruncateMod", "FloorMod", "Pow", "Inv"}
    for op, values, attrs in elementwise_nodes(dtype):
        if dtype.is_floating or op not in may_fault | {"Reciprocal"}:
            results, plan = run(*one_node(op, values, attrs))
            assert f"_Gpu{op}" in plan, op
            assert_same(results, run(*one_node(op, values, attrs, device=""))[0], op)


@pytest.mark.parametrize("rule", RULES)
def test_update_rule(rule):
    results, plan = run(*update(rule))
    assert f"_GpuResourceApply{rule}" in plan
    assert_same(results, run(*update(rule, device=""))[0])


@pytest.mark.parametrize(
    ("op", "values", "attrs"),
    [
        ("AddV2", [floats(2), floats(3)], {}),
        ("Div", [np.ones(70, np.int32), np.zeros(70, np.int32)], {}),
        ("MatMul", [floats(2, 3), floats(2, 3)], {}),
        ("Gather", [floats(2), ints(0, 2)], {}),
        ("Reshape", [floats(2), ints(3)], {}),
        ("Slice", [floats(2), ints(1), ints(2)], {}),
        ("Sum", [floats(2), ints(1)], {}),
        ("ArgMax", [floats(0), np.int32(0)], {}),
        ("ConcatV2", [floats(2, 1), floats(2, 2), np.int32(0)], {}),
        ("SparseSoftmaxCrossEntropyWithLogits", [floats(1, 3), ints(3)], {}),
        (
            "Conv2DBackpropInput",
            [ints(1, 3, 3, 1), floats(1, 1, 1, 1), floats(1, 2, 2, 1)],
            {"strides": (1, 1, 1, 1), "padding": "SAME"},
        ),
    ],
)
def test_errors_read_as_on_the_cpu(op, values, attrs):
    messages = []
    for device in (GPU, ""):
        with pytest.raises(jf.errors.InvalidArgumentError) as failure:
            run(*one_node(op, values, attrs, device))
        messages.append((failure.value.node, failure.value.message))
    assert messages[0] == messages[1]


def test_a_tensor_too_large_for_memory_is_an_error():
    with pytest.raises(jf.errors.ResourceExhaustedError, match="'node'"):
        run(*one_node("Fill", [ints(1 << 22, 1 << 22), floats()], {}))


def test_users_functions_are_fused_unless_they_may_raise():
    @jf.elementwise
    def swish(x):
        total = 0
        for _ in range(2):
            total += x / (1 + np.exp(-x)) if x < 1e30 else math.tanh(x)
        return total / 2

    @jf.elementwise
    def checked(x):
        if x < 0:
            raise ValueError("negative")
        return x

    with jf.Graph() as graph, jf.device(GPU):
        x = jf.placeholder(jf.float32, [None])
        y, z = swish(x * 2) + 1, checked(x * 2)
    value = np.float32([-1, 2])
    results, plan = run(graph, [y], {x: value}, "fused")
    assert_same(results, [2 * value / (1 + np.exp(-2 * value)) + 1])
    assert plan.count("= _Gpu") == 1
    with pytest.raises(jf.errors.InvalidArgumentError, match="negative"):
        run(graph, [z], {x: value})


def layer_norm(x, w):
    centred = x - jf.reduce_mean(x, 1, keepdims=True)
    return centred * jf.math.rsqrt(jf.reduce_mean(centred * centred, 1, keepdims=True) + 1e-5) * w[0]


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (layer_norm, "FusedElementwise"),
        (lambda x, w: jf.nn.softmax(x * 2 + 1), "FusedElementwise"),
        (lambda x, w: jf.reduce_sum(jf.exp(x) * x, 0), "FusedElementwise"),
        (lambda x, w: jf.concat([jf.tanh(x[:, :3]), x * x], 1), "FusedElementwise"),
        (lambda x, w: jf.tanh(x @ w + np.float32(range(9))), "EpilogueMatMul"),
    ],
)
def test_fused_code_is_one_node(build, op):
    def answer(device, jit):
        with jf.Graph() as graph, jf.device(device):
            y = build(*[jf.placeholder(jf.float32, x.shape, name=name[0]) for name, x in feeds.items()])
        return run(graph, [y], feeds, jit)

    feeds = {"x:0": floats(3, 9), "w:0": floats(9, 9)}
    results, plan = answer(GPU, "auto")
    assert plan.count("= _Gpu") == plan.count("a CUDA graph of 1 node\n") == 1
    assert f"_{op}(" in "".join(plan.after.values())
    assert_same(results, answer("", "off")[0])


def test_a_sum_of_int64s_wraps_round():
    with jf.Graph() as graph, jf.device(GPU):
        x = jf.placeholder(jf.int64, [70])
        grows = x + 1 > x
    assert not run(graph, grows, {x: np.full(70, 2**63 - 1)}, "fused")[0].any()


def test_a_users_function_with_a_loop_and_a_helper():
    def helper(x, scale=2.0):
        for coefficient in (0.5, 0.25):
            x = max(x, 0) * x + coefficient
        return np.exp(-x) * scale + math.copysign(math.atan(x), x) + np.floor(x * x + 1)

    with jf.Graph() as graph, jf.device(GPU):
        y = jf.elementwise(lambda x: x / helper(x))(x := jf.placeholder(jf.float32, [2]))
    result, plan = run(graph, y, {x: [1, -2]})
    np.testing.assert_allclose(result, [1 / helper(1), -2 / helper(-2)], 1e-6)
    assert "on the host" not in plan
