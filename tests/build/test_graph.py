import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitflow as jf
from tests.support.building import refused, run
from tests.support.sketch import graph_def


def test_there_is_no_default_graph():
    with pytest.raises(jf.errors.FailedPreconditionError, match="no current graph"):
        jf.constant(1)


def test_an_op_takes_its_graph_from_its_inputs():
    with jf.Graph() as first:
        x = jf.constant(2.0)
    with jf.Graph() as second, jf.name_scope("other"):
        y, foreign = jf.reduce_sum(x * 3), jf.constant(1.0)
    assert y.graph is first
    assert y.name == "Sum:0"
    assert run(y) == 6
    with refused(first, "another graph"):
        x + foreign
    assert second._node_count == 1


async def test_tasks_share_a_graph_but_not_their_scopes():
    graph = jf.Graph()

    async def build(name):
        with graph, jf.name_scope(name):
            await asyncio.sleep(0)
            return jf.constant(1).name

    assert await asyncio.gather(build("a"), build("b"), build("a")) == ["a/Const:0", "b/Const:0", "a_1/Const:0"]


def test_threads_build_loops_in_one_graph():
    graph = jf.Graph()

    def build(count):
        with graph:
            return jf.while_loop(lambda i: i < count, lambda i: i + 1, [0])[0]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(build, range(20)))
    assert run(results) == list(range(20))


def test_a_copy_has_its_own_tensors_with_their_shapes(graph):
    _, grown = jf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, jf.concat([x, x], 0)), (0, jf.ones([1, 3])))
    jf.Variable([1, 2], name="v", trainable=False)
    copy = graph.copy()
    assert graph[grown.name] is grown
    assert copy[grown.name] is copy[grown.name] is not grown
    assert copy[grown.name].shape == (None, 3)
    assert [(v.name, v.trainable) for v in copy.variables] == [("v:0", False)]


def test_add_node_takes_a_node_def(graph):
    jf.constant(3.0, name="x")
    text = 'node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }'
    assert run(graph.add_node(graph_def(text).node[0]).outputs) == [-3]


def test_mistakes_leave_the_graph_unchanged(graph):
    x, count = jf.placeholder(jf.float32, [2, 3]), jf.placeholder(jf.int32, [])
    for match, mistake in [
        ("broadcast", lambda: x * [1.0, 2.0]),
        ("must be float32", lambda: x + count),
        ("without changing", lambda: count * 0.5),
        ("MatMul", lambda: x @ x),
        ("out of range", lambda: jf.reduce_logsumexp(x, 2)),
        ("too many", lambda: x[0, 0, 0]),
        ("None", lambda: x + None),
        ("unknown size", lambda: jf.zeros([None, 2])),
    ]:
        with refused(graph, match):
            mistake()


def test_an_error_notes_the_users_line(graph):
    with pytest.raises(jf.errors.InvalidArgumentError) as caught:
        jf.nn.softmax(jf.ones([2]) + jf.ones([3]))
    assert __file__ in caught.value.__notes__[0]


def test_a_repeated_kind_of_op_still_gets_its_scopes(graph):
    x = jf.placeholder(jf.float32, [2])
    with jf.control_dependencies([x]):
        first = x * x
    with jf.name_scope("s"), jf.device("/cpu:0"):
        second, third = x * x, x * x
    assert list(first.node.control_inputs) == [x.node]
    assert (third.name, third.device, third.shape) == ("s/Mul_1:0", "/device:CPU:0", (2,))
    assert not third.node.control_inputs
    assert third.node._origin == second.node._origin
    assert run(third, {x: [2, 3]}).tolist() == [4, 9]


def test_repeated_ops_keep_their_own_numbers(graph):
    x = jf.placeholder(jf.float32, [])
    results = [1 / (x * number) for number in (0.0, -0.0, 2, 0.0, -0.0, 2)]
    assert run(results, {x: 1}) == [np.inf, -np.inf, 0.5] * 2


def test_devices_nest_and_colocation_is_recorded(graph):
    with jf.device("/job:worker"), jf.device("/cpu:1"):
        x = jf.constant(1)
        with jf.colocate_with(x):
            y = jf.constant(2)
    assert x.device == "/job:worker/device:CPU:1"
    assert y.node.attrs["_class"] == ("loc:@Const",)


def test_a_reused_name_warns(graph):
    jf.placeholder(jf.int32, name="x"), jf.Variable(0, name="v")
    with pytest.warns(UserWarning, match="'x_1'"):
        jf.placeholder(jf.int32, name="x")
    with pytest.warns(UserWarning, match="'v_1'"):
        jf.Variable(0, name="v")


def test_a_constant_keeps_the_value_it_was_given(graph):
    array = np.zeros(2, np.float32)
    x = jf.constant(array)
    array += 1
    assert run(x).tolist() == [0, 0]


def test_every_public_name_exists():
    for name in jf.__all__:
        value = getattr(jf, name)
        for inner in getattr(value, "__all__", ()) if type(value) is type(jf) else ():
            assert getattr(value, inner) is not None


def test_importing_loads_nothing_heavy():
    code = "import sys, jitflow; print([m for m in ('numba', 'llvmlite', 'google.protobuf') if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
