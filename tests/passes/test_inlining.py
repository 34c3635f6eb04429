"""Functions are written here as `name = Op inputs`, with every tensor an int32 unless its op says otherwise."""

from collections import Counter

import numpy as np
import pytest

import jitflow as jf
from jitflow.graph.functions import Function, Library
from jitflow.graph.spec import AttrPlaceholder, NodeSpec
from jitflow.ops.attrs import FunctionAttr
from jitflow.ops.signature import Signature
from jitflow.passes.pipeline import BaseGraph, Options, Request
from tests.support.building import run

INT = jf.int32


def node(text, **attrs):
    name, _, op, *inputs = text.split()
    attrs = {key: FunctionAttr(value) if isinstance(value, str) else value for key, value in attrs.items()}
    return NodeSpec(name, op, tuple(inputs), attrs)


def number(name, value):
    return node(f"{name} = Const", value=np.array(value, np.int32), dtype=INT)


def define(graph, name, args, nodes, returns, effects=(), **attr_types):
    signature = Signature.parse(args)
    results = {arg.name: text for arg, text in zip(signature.outputs, returns.split(), strict=True)}
    effects = {effect: effect for effect in effects}
    parts = signature.inputs, signature.outputs, tuple(nodes), results, effects, attr_types, {}, {}, bool(effects)
    function = Function(name, *parts)
    graph._library = graph._library.merged(Library({name: lambda: function}))


def add(graph, op, *inputs, **attrs):
    return graph.add_node(op, inputs, node("_ = _", **attrs).attrs)


def planned_ops(tensor, *feeds):
    request = Request(tuple(feed.name for feed in feeds), (tensor.name,))
    return Counter(each.op for each in BaseGraph.open(tensor.graph.copy(), Options()).plan_graph(request).nodes)


@pytest.fixture
def graph():
    with jf.Graph() as current:
        yield current


def test_a_direct_call_fills_in_attrs(graph):
    square = node("y = Mul x x", T=AttrPlaceholder("T"))
    define(graph, "Square2", "x: T -> y: T, same: T", [square], "y:z:0 x", T="type")
    results = [add(graph, "Square2", jf.constant(value)).outputs for value in (3, 0.5)]
    assert run(results) == [[9, 3], [0.25, 0.5]]
    with jf.Session(graph.to_graph_def(), jit="off") as session:
        assert session.run_sync("Square2:0") == 9


def test_only_the_outputs_that_are_read_are_inlined(graph):
    nodes = [node("y = Neg x", T=INT), node("z = Exotic x")]
    define(graph, "f", "x: int32 -> y: int32, z: int32", nodes, "y:y:0 z:out:0")
    y, z = add(graph, "PartitionedCall", jf.constant(3), f="f", Tout=(INT, INT)).outputs
    assert run(y) == -3
    with pytest.raises(jf.errors.UnimplementedError, match="Exotic"):
        run(z)


def test_a_batch_function_is_a_plain_call(graph):
    define(graph, "f", "x: int32, k: int32 -> y: int32", [node("y = Sub x k", T=INT)], "y:z:0")
    inputs = {"in_tensors": [jf.constant([5, 7])], "captured_tensors": [jf.constant(1)]}
    node_attrs = {"f": FunctionAttr("f"), "Tin": [INT], "Tcaptured": [INT], "Tout": [INT]}
    assert run(jf.raw_ops.BatchFunction(**inputs, **node_attrs)[0]).tolist() == [4, 6]


def test_only_a_direct_call_runs_effects_that_are_not_declared(graph):
    v = jf.Variable(0)
    define(graph, "f", "x: int32, v: resource -> y: int32", [node("add = AssignAddVariableOp v x", dtype=INT)], "x")
    direct = add(graph, "f", jf.constant(1), v.handle)
    partitioned = add(graph, "StatefulPartitionedCall", jf.constant(10), v.handle, f="f", Tout=(INT,))
    with jf.control_dependencies([direct, partitioned]):
        assert run(v + 0) == 1


def test_a_supplied_op_may_be_inside_a_function(graph):
    define(graph, "f", "x: int32 -> y: int32", [node("y = Triple x")], "y:tripled:0")
    (y,) = add(graph, "f", jf.constant(5)).outputs
    with jf.Session(graph.to_graph_def(), jit="off", ops=[jf.op(INT, name="Triple")(lambda x: x * 3)]) as session:
        assert session.run_sync(y.name) == 15


def counting_loop(graph, limit, handle, extra_nodes=(), effects=()):
    """Counts to `limit` in steps of a variable's value, beside a counter that nothing reads."""
    args = "spare: int32, i: int32, limit: int32, v: resource ->"
    define(graph, "test", f"{args} go: bool", [node("go = Less i limit")], "go:z:0")
    body = [
        node("step = ReadVariableOp v", dtype=INT),
        *extra_nodes,
        node("done = NoOp ^step " + " ".join(f"^{effect}" for effect in effects)),
        node("twice = AddV2 spare spare"),
        node("sum = AddV2 i step:value:0"),
        node("next = Identity sum:z:0 ^done"),
        node("same = Identity limit ^done"),
    ]
    outputs = "a: int32, b: int32, c: int32, d: resource"
    define(graph, "step", f"{args} {outputs}", body, "twice:z:0 next:output:0 same:output:0 v", ["step", *effects])
    return add(
        graph,
        "While",
        jf.constant(1),
        jf.constant(0),
        limit,
        handle,
        cond="test",
        body="step",
        _lower_using_switch_merge=True,
    ).outputs


def test_a_while_is_as_lean_as_a_built_loop(graph):
    limit, v = jf.placeholder(INT, []), jf.Variable(3)
    count = counting_loop(graph, limit, v.handle)[1]
    (built,) = jf.while_loop(lambda i: i < limit, lambda i: i + v, [0])
    assert run(count, {limit: 10}) == 12
    assert planned_ops(count, limit) == planned_ops(built, limit)


def test_a_while_keeps_its_effects_in_order_though_only_an_invariant_is_fetched(graph):
    v = jf.Variable(1)
    double = node("double = AssignAddVariableOp v step:value:0", dtype=INT)
    limit = counting_loop(graph, jf.constant(20), v.handle, [double], ["double"])[2]
    with jf.control_dependencies([limit]):
        assert run([limit, v + 0]) == [20, 32]


def test_a_call_in_a_built_loop_and_branch_runs_only_when_they_do(graph):
    v = jf.Variable(0)
    nodes = [number("one", 1), node("bump = AssignAddVariableOp v one:output:0", dtype=INT)]
    define(graph, "bump", "v: resource -> one: int32", nodes, "one:output:0", ["bump"])

    def body(i, total):
        return i + 1, total + jf.cond(
            i < 2,
            lambda: jf.raw_ops.StatefulPartitionedCall(args=[v.handle], Tout=[INT], f=FunctionAttr("bump"))[0],
            lambda: 10,
        )

    _, total = jf.while_loop(lambda i, _: i < 5, body, (0, 0))
    with jf.control_dependencies([total]):
        assert run([total, v + 0]) == [32, 2]


def test_case_and_if_choose_as_tensorflow_does(graph):
    for value in range(3):
        define(graph, f"f{value}", "-> y: int32", [number("y", value)], "y:output:0")
    branches = tuple(FunctionAttr(f"f{value}") for value in range(3))
    cases = [add(graph, "Case", jf.constant(k), branches=branches, Tout=(INT,)).outputs[0] for k in (-1, 0, 1, 7)]
    tests = [jf.constant(value) for value in (0.0, 2, "", [False], [])]
    ifs = [add(graph, "If", test, then_branch="f1", else_branch="f0", Tout=(INT,)).outputs[0] for test in tests]
    assert run([cases, ifs]) == [[2, 0, 1, 2], [0, 1, 0, 1, 0]]


def test_a_function_may_hold_tf1_control_flow(graph):
    nodes = [
        node("enter = Enter x")._replace(attrs={"frame_name": "inner"}),
        node("merge = Merge enter:output:0 next:output:0", N=2),
        number("limit", 20)._replace(inputs=("^merge",)),
        node("less = Less merge:output:0 limit:output:0"),
        node("go = LoopCond less:z:0"),
        node("switch = Switch merge:output:0 go:output:0"),
        node("twice = AddV2 switch:output_true:0 switch:output_true:0"),
        node("next = NextIteration twice:z:0"),
        node("exit = Exit switch:output_false:0"),
    ]
    define(graph, "grow", "x: int32 -> y: int32", nodes, "exit:output:0")
    branches = {"then_branch": "grow", "else_branch": "grow", "Tout": (INT,)}
    flag = jf.placeholder(jf.bool, [])
    assert run(add(graph, "If", flag, jf.constant(3), **branches).outputs, {flag: True}) == [24]


def define_countdown(graph):
    """Adds n, n - 1, ... 1 to a variable, and gives back its handle."""
    args, types = "n: int32, v: resource -> out: resource", {"Tout": (jf.resource,)}
    more = [
        node("add = AssignAddVariableOp v n", dtype=INT),
        number("one", 1),
        node("less = Sub n one:output:0"),
        node("rest = countdown less:z:0 v ^add"),
    ]
    define(graph, "more", args, more, "rest:out:0", ["rest"])
    define(graph, "stop", args, [], "v")
    define(
        graph,
        "countdown",
        args,
        [node("if = If n n v", then_branch="more", else_branch="stop", **types)],
        "if:output:0",
        ["if"],
    )


def test_recursion_passes_handles(graph):
    define_countdown(graph)
    (handle,) = add(graph, "countdown", jf.constant(30), jf.Variable(0).handle).outputs
    assert run(jf.raw_ops.ReadVariableOp(resource=handle, dtype=INT)) == 465


def test_endless_recursion_is_an_error(graph, monkeypatch):
    monkeypatch.setattr("jitflow.session.runs.recursion.MOST_RECURSION", 20)
    define_countdown(graph)
    with pytest.raises(jf.errors.ResourceExhaustedError, match="recursed"):
        run(add(graph, "countdown", jf.constant(-1), jf.Variable(0).handle))


def chain(graph, length, calls_each):
    define(graph, "f0", "x: int32 -> y: int32", [node("y = Neg x")], "y:y:0")
    for level in range(1, length):
        nodes = [node(f"n{k} = f{level - 1} {f'n{k - 1}:y:0' if k else 'x'}") for k in range(calls_each)]
        define(graph, f"f{level}", "x: int32 -> y: int32", nodes, f"n{calls_each - 1}:y:0")
    return add(graph, f"f{length - 1}", jf.constant(5)).outputs[0]


def test_calls_may_nest_deeper_than_python_recurses(graph):
    assert run(chain(graph, 600, 1)) == -5


def test_a_function_that_would_inline_to_billions_of_nodes_is_refused(graph):
    with pytest.raises(jf.errors.ResourceExhaustedError, match="inlined"):
        run(chain(graph, 35, 2))


@pytest.mark.parametrize(
    ("nodes", "result", "match"),
    [
        ([node("y = Neg nowhere:y:0")], "y:y:0", "no node named 'nowhere'"),
        ([node("y = Neg y:y:0")], "y:y:0", "depends on itself"),
        ([node("y = Neg x")], "y:y:3", "no tensor"),
        ([node("y = Neg x", T=AttrPlaceholder("U"))], "y:y:0", "attr 'U'"),
        ([node("y = Less x x")], "y:z:0", "must be int32"),
        ([node("y = f x x")], "y:y:0", "needs a function from 2"),
    ],
)
def test_a_malformed_function_names_its_caller(graph, nodes, result, match):
    define(graph, "f", "x: int32 -> y: int32", nodes, result)
    with pytest.raises(jf.errors.InvalidArgumentError, match=f"'caller'.*{match}"):
        run(graph.add_node("f", [jf.constant(1)], name="caller").outputs)
