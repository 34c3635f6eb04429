import pytest

import jitflow as jf
from tests.support.building import refused, run


@pytest.fixture(scope="module")
def doubler():
    """y = x * 2 ** 3 + bias, with the power in a loop and the bias in a variable."""
    with jf.Graph() as source:
        x, bias = jf.placeholder(jf.float32, [], name="x"), jf.Variable(1.0, name="bias")
        _, scaled = jf.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, v * 2), (0, x))
        jf.add(scaled, bias, name="y")
    return source.to_graph_def()


def apply(graph_def, prefix, x):
    return jf.import_graph_def(graph_def, prefix, {"x:0": x}, return_elements=["y:0"])[0]


def test_an_export_runs_as_it_is(doubler):
    with jf.Session(doubler, jit="off") as session:
        assert session.run_sync("y:0", {"x:0": 1}) == 9


def test_two_imports_share_nothing(graph, doubler):
    y = apply(doubler, "b", apply(doubler, "a", 1))
    assert y.shape == ()
    with jf.control_dependencies([graph.variables[0].assign(5.0)]):
        assert run(apply(doubler, "c", 1)) == 9
    assert run(y) == 73


def test_import_inside_a_loop_and_a_branch(graph, doubler):
    def body(i, x):
        return i + 1, jf.cond(i % 2 == 0, lambda: apply(doubler, "even", x), lambda: x + apply(doubler, "odd", 0))

    assert run(jf.while_loop(lambda i, _: i < 3, body, (0, 1.0))[1]) == 81


def test_a_failed_import_adds_nothing(graph, doubler):
    pair = jf.ones([2])
    with refused(graph, "input_map gives shape"):
        apply(doubler, "", pair)
    assert run(apply(doubler, "", 1)) == 9  # though both graphs have a node named Const
    with refused(graph, "already has"):
        apply(doubler, "", 1)


@pytest.fixture(scope="module")
def accumulator():
    """`step` sets total = total * 2 + x, in a cond. Nothing needs `reset`."""
    with jf.Graph() as source:
        x, total = jf.placeholder(jf.float32, [], name="x"), jf.Variable(1.0, name="total")
        jf.identity(jf.cond(x >= 0, lambda: total.assign(total * 2 + x), lambda: x), name="step")
        total.assign(0.0, name="reset")
    return source.to_graph_def()


@pytest.mark.parametrize("is_used", [True, False])
def test_imported_assignments_keep_their_order_across_iterations(graph, accumulator, is_used):
    def body(i, last):
        jf.import_graph_def(accumulator, "m", {"x": jf.cast(i, jf.float32)})
        step = graph["m/step:0"]
        return i + 1, step if is_used else last

    _, last = jf.while_loop(lambda i, _: i < 5, body, (0, 0.0))
    with jf.Session(graph, jit="off") as session:
        assert session.run_sync(last) == (58 if is_used else 0)
        assert session.run_sync(graph.variables[0]) == 58


def test_an_imported_reference_variable_is_ordered_too(graph):
    with jf.Graph() as source:
        total = source.add_node("VariableV2", [], {"dtype": jf.float32, "shape": []}, name="total")
        source.add_node("Assign", [total, jf.constant(1.0)], {"_jitflow_init": True})
        value = jf.identity(source["total:0"]) * 2 + 1
        source.add_node("Assign", [total, value], name="step")

    def body(i):
        jf.import_graph_def(source.to_graph_def(), "m", return_elements=["step"])
        return i + 1

    count = jf.while_loop(lambda i: i < 5, body, [0])
    with jf.Session(graph, jit="off") as session:
        session.run_sync(count)
        assert session.run_sync("m/total:0") == 63


def test_ops_can_be_built_on_an_imported_user_op(graph):
    @jf.op(jf.float32)
    def triple(x):
        return x * 3

    with jf.Graph() as source:
        triple(jf.constant(2.0), name="y")
    jf.import_graph_def(source.to_graph_def(), "m")
    with jf.Session(graph, jit="off", ops=[triple]) as session:
        assert session.run_sync(graph["m/y:0"] + 1) == 7


def test_new_nodes_avoid_the_names_that_a_session_was_extended_with(graph, doubler):
    with jf.Session(graph, jit="off") as session:
        session.extend(doubler)
        [count] = jf.while_loop(lambda i: i < 4, lambda i: i + 1, [0])
        assert session.run_sync([count, "y:0"], {"x": 1}) == [4, 9]
