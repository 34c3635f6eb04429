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
