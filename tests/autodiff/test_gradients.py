import numpy as np
import pytest

import jitflow as jf
from jitflow.build.core import graph_of
from jitflow.errors import InvalidArgumentError, UnimplementedError
from jitflow.testing import check_gradients


def run(fetches, feeds=None):
    with jf.Session(graph_of([fetches]), jit="off") as session:
        return session.run_sync(fetches, feeds)


def power(x, n):
    return jf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * x), (0, jf.ones_like(x)))[1]


@pytest.fixture(autouse=True)
def graph():
    with jf.Graph() as graph:
        yield graph


def test_weights_stops_and_unconnected_inputs():
    x, other = jf.constant([1.0, 2.0]), jf.constant(3.0)
    middle = x * x
    ys = [middle * x, jf.stop_gradient(x) * x + jf.floor(other)]
    dx, dother = jf.gradients(ys, [x, other], [[1.0, 10.0], None])
    assert dother is None and dx.shape == (2,)
    assert run(dx).tolist() == [4.0, 122.0]
    assert run(jf.gradients(ys[0], [x, middle], stop_gradients=middle))[0].tolist() == [1.0, 4.0]
    assert run(jf.gradients(middle, other, unconnected_gradients="zero")) == [0.0]


@pytest.mark.parametrize("n", [0, 1, 4])
def test_a_loop_of_fed_length_has_three_derivatives(n):
    x, trips = jf.Variable(2.0), jf.placeholder(jf.int32, [])
    derivatives = [power(x, trips)]
    for _ in range(3):
        derivatives += jf.gradients(derivatives[-1], x)
    assert run(derivatives, {trips: n}) == {0: [1, 0, 0, 0], 1: [2, 1, 0, 0], 4: [16, 32, 48, 48]}[n]


def test_a_variable_that_a_loop_changes_counts_as_it_was_read():
    x, scale = jf.constant(1.0), jf.Variable(1.0)
    y = jf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * scale.assign_add(1.0)), (0, x))[1]
    assert run([y, *jf.gradients(y, x)]) == [24, 24]


def test_gathers_from_a_variable():
    table = jf.Variable(np.ones((3, 2)))
    y = jf.reduce_sum(jf.gather(table, [2, 2])) + jf.raw_ops.ResourceGatherNd(
        resource=table.handle, indices=[0, 1], dtype=jf.float64
    )
    assert run(jf.gradients(y, table))[0].tolist() == [[0, 1], [0, 0], [2, 2]]


def test_a_gradient_inside_a_loop_and_a_branch():
    x = jf.constant(2.0)
    outside = power(x, 2)

    def step(i, v, total):
        dv, dx = jf.gradients(jf.reduce_sum(power(v, 2) * outside), [v, x])
        branch = jf.cond(i > 0, lambda: jf.gradients(x * x * x, x)[0], lambda: 0.0)
        return i + 1, jf.concat([v, [1.0]], 0), total + jf.reduce_sum(dv) + dx + branch

    total = jf.while_loop(lambda i, *_: i < 2, step, (0, jf.constant([3.0]), 0.0))[2]
    assert run(total) == (24 + 36) + (32 + 40 + 12)


def test_a_branch_that_is_not_taken_adds_no_nan():
    x = jf.placeholder(jf.float32, [])
    assert run(jf.gradients(jf.cond(x > 0, lambda: jf.sqrt(x), lambda: -x), x), {x: -1}) == [-1]


def test_only_what_the_backward_loop_reads_is_kept(graph):
    x, w = jf.placeholder(jf.float32, [2, 2]), jf.placeholder(jf.float32, [2, 2])
    y = jf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, jf.tanh(h @ jf.transpose(w) * 2 + 1)), (0, x))[1]
    with jf.Session(graph, jit="off") as session:
        before = session.explain(y, [x, w])
        jf.gradients(y, x)
        assert session.explain(y, [x, w]) == before
    assert [node.inputs[1].node.op for node in graph.nodes if node.op == "TensorListPushBack"] == ["Tanh"]


def test_an_op_without_a_rule_is_named_and_nothing_is_added(graph):
    x = jf.placeholder(jf.float32, [1, 1, 3])
    y = power(jf.raw_ops.RGBToHSV(images=x), 2)
    count = graph._node_count
    with pytest.raises(UnimplementedError, match="no gradient rule for RGBToHSV"):
        jf.gradients(y, x)
    assert graph._node_count == count


def test_bad_arguments():
    x, inside = jf.constant([1.0]), []
    y = jf.cond(x[0] > 0, lambda: inside.append(x * 2) or inside[0], lambda: x)
    for arguments, message in [((y, inside), "true branch"), ((y, 1.0), "float"), ((y, x, np.ones(2)), "grad_ys")]:
        with pytest.raises(InvalidArgumentError, match=message):
            jf.gradients(*arguments)


async def test_a_users_gradient_in_a_loop():
    @jf.op(jf.float64, shape=[], gradient=lambda op, dy: dy * op.outputs[0] * op.get_attr("rate"))
    async def grow(x, rate):
        return np.exp(rate * x)

    await check_gradients(
        lambda x: jf.foldl(lambda y, row: grow(y * row, rate=0.5), x), np.array([0.3, 0.2, -1]), order=2
    )
    x = jf.constant(1.0)
    with pytest.raises(UnimplementedError, match="gradient="):
        jf.gradients(jf.op(jf.float32)(lambda x: x)(x), x)


async def test_collectives():
    def exchange(a, b):
        devices, placed = ["/cpu:0", "/cpu:1"], []
        for device, x in zip(devices, (a, b), strict=True):
            with jf.device(device):
                placed.append(jf.sin(x))
        return jf.all_reduce(placed, "mean")[0], jf.all_gather(placed)[1], jf.broadcast(placed[0], devices)[1]

    await check_gradients(exchange, np.array([0.3, 1.0]), np.array([2.0, -1.0]), cpu_devices=2)


def test_a_long_chain():
    y = x = jf.constant(1.0)
    for _ in range(1500):
        y = -jf.identity(y)
    assert jf.gradients(y, x)[0].shape == ()


LIBRARY = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "direct" op: "Square1" input: "x" }
node { name: "nested" op: "Twice" input: "x" }
node { name: "noisy" op: "Noisy" input: "x" }
node { name: "loop" op: "While" input: "x" attr { key: "T" value { list { type: DT_FLOAT } } }
       attr { key: "cond" value { func { name: "Small" } } } attr { key: "body" value { func { name: "Twice" } } } }
library {
  function { signature { name: "Square1" input_arg { name: "a" type: DT_FLOAT }
                         output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "m" op: "Square" input: "a" attr { key: "T" value { type: DT_FLOAT } } }
    ret { key: "b" value: "m:y:0" } }
  function { signature { name: "Own" input_arg { name: "a" type: DT_FLOAT } input_arg { name: "d" type: DT_FLOAT }
                         output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "m" op: "Mul" input: "a" input: "d" attr { key: "T" value { type: DT_FLOAT } } }
    ret { key: "b" value: "m:z:0" } }
  function { signature { name: "Twice" input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "p" op: "Square1" input: "a" } node_def { name: "q" op: "Square1" input: "p:b:0" }
    ret { key: "b" value: "q:b:0" } }
  function { signature { name: "Small" input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_BOOL } }
    node_def { name: "c" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 20 } } } }
    node_def { name: "l" op: "Less" input: "a" input: "c:output:0" attr { key: "T" value { type: DT_FLOAT } } }
    ret { key: "b" value: "l:z:0" } }
  function { signature { name: "Noisy" is_stateful: true input_arg { name: "a" type: DT_FLOAT }
                         output_arg { name: "b" type: DT_FLOAT } }
    node_def { name: "s" op: "Shape" input: "a" attr { key: "T" value { type: DT_FLOAT } } }
    node_def { name: "r" op: "RandomUniform" input: "s:output:0" attr { key: "T" value { type: DT_INT32 } }
               attr { key: "dtype" value { type: DT_FLOAT } } }
    node_def { name: "m" op: "Mul" input: "a" input: "r:output:0" attr { key: "T" value { type: DT_FLOAT } } }
    ret { key: "b" value: "m:z:0" } }
  %s
}
"""


@pytest.mark.parametrize("own", [False, True])
def test_function_calls(graph, tmp_path, own):
    (tmp_path / "g.pbtxt").write_text(LIBRARY % ('gradient { function_name: "Square1" gradient_func: "Own" }' * own))
    jf.import_graph_def(jf.read_graph_def(tmp_path / "g.pbtxt"))
    x, ys = graph["x:0"], [graph[f"{name}:0"] for name in ("direct", "nested", "loop", "noisy")]
    values, (*exact, noisy) = run([ys, [jf.gradients(y, x)[0] for y in ys]], {x: 2})
    assert values[:3] == [4, 16, 65536]
    assert exact == ([2, 8, 32768] if own else [4, 32, 524288])
    assert values[3] == 2 * noisy
    assert graph["loop"].op == "While"
