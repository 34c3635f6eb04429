import numpy as np
import pytest

from jitflow import dtypes
from jitflow.graph.inference import infer_statics, static_of
from jitflow.ops.attrs import ShapeAttr
from tests.support.sketch import Sketch


@pytest.fixture
def graph():
    graph = Sketch()
    graph.feed("x", (2, 3))
    graph.feed("p", (), dtypes.bool_)
    return graph


def inferred(graph, name, **variable_shapes):
    infer_statics(graph, variable_shapes)
    return static_of(graph._port(name))


def test_a_shape_that_a_loop_keeps_is_known(graph):
    assert inferred(graph, graph.loop("a", "x", "p", lambda x: graph.add("neg", "Neg", x).name)).shape == (2, 3)


def test_a_size_that_a_loop_changes_is_unknown_in_all_that_follows(graph):
    def doubled(value):
        graph.const("axis", 0, f"^{value}")
        graph.add("size", "Size", value)
        return graph.add("longer", "ConcatV2", value, value, "axis").name

    last = graph.loop("b", graph.loop("a", "x", "p", doubled), "p", lambda value: value)
    assert inferred(graph, last).shape == (None, 3)
    assert inferred(graph, "size").value is None


def test_a_rank_that_a_loop_changes_is_unknown(graph):
    assert inferred(graph, graph.loop("a", "x", "p", lambda x: graph.add("deeper", "Pack", x).name)).shape is None


def test_a_loop_variable_is_not_constant_though_it_starts_so(graph):
    graph.const("one", 1)
    last = graph.loop("a", "one", "p", lambda value: graph.add("twice", "AddV2", value, value).name)
    assert inferred(graph, last).value is None
    assert inferred(graph, "twice").value is None


def test_small_values_are_computed_and_give_shapes(graph):
    graph.add("shape", "Shape", "x")
    graph.const("factors", [3, 2])
    graph.add("larger", "Mul", "shape", "factors")
    graph.const("zero", 0.0)
    graph.add("filled", "Fill", "larger", "zero")
    np.testing.assert_array_equal(inferred(graph, "larger").value, [6, 6])
    assert inferred(graph, "filled").shape == (6, 6)


def test_a_node_that_must_fail_is_just_unknown(graph):
    graph.add("bad", "MatMul", "x", "x")
    assert inferred(graph, "bad").shape is None


def test_a_variable_has_only_the_shape_that_the_caller_guarantees(graph):
    graph.variable("v", (2, 3))
    graph.add("assigned", "Assign", "v", "x", validate_shape=False)
    graph.add("h", "VarHandleOp", dtype=dtypes.float32, shape=ShapeAttr((2, 3)))
    graph.add("read", "ReadVariableOp", "h", dtype=dtypes.float32)
    assert [inferred(graph, name).shape for name in ("v", "assigned", "read")] == [None] * 3
    assert [inferred(graph, name, v=(4,), h=(5,)).shape for name in ("v", "assigned", "read")] == [(4,), (4,), (5,)]
