import pytest

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError
from jitflow.graph.frames import find_frames
from jitflow.graph.order import topological_order
from jitflow.graph.validation import validate
from tests.support.sketch import Sketch


@pytest.fixture
def graph():
    graph = Sketch()
    graph.feed("x")
    graph.feed("p", (), dtypes.bool_)
    return graph


def unchanged(value):
    return value


def test_order_follows_edges_whatever_order_the_nodes_came_in(graph):
    names = ["x"]
    for index in range(5000):
        names.append(graph.add(f"n{index}", "Neg", names[-1]).name)
    assert [node.name for node in topological_order([graph[name] for name in reversed(names)])] == names


def test_a_cycle_is_spelt_out(graph):
    graph.add("a", "Neg", "x")
    graph.add("b", "Neg", "a")
    graph.add_control_edge(graph["b"], graph["a"])
    with pytest.raises(InvalidArgumentError, match="'a' -> 'b' -> 'a'"):
        validate(graph)


def test_an_input_that_surgery_left_open_is_refused(graph):
    graph.add("a", "Neg", "x")
    graph.remove_node(graph["x"])
    with pytest.raises(InvalidArgumentError, match=r"'a'.*input 0 is not connected"):
        validate(graph)


def test_an_enter_runs_outside_its_loop_and_an_exit_inside(graph):
    def body(value):
        return graph.loop("inner", value, "outer/go", unchanged, parallel_iterations=3)

    graph.loop("outer", "x", "p", body)
    frames = find_frames(graph)
    (outer,) = frames.root.children
    (inner,) = outer.children
    assert (inner.name, inner.parent, inner.parallel_iterations) == ("inner", outer, 3)
    assert [node.name for node in inner.enters] == ["inner/enter", "inner/go"]
    assert frames.of[graph["inner/enter"]] is frames.of_outputs(graph["inner/exit"]) is outer
    assert frames.of[graph["inner/exit"]] is frames.entered[graph["inner/go"]] is inner


def test_loops_that_share_a_name_stay_apart(graph):
    graph.loop("b", graph.loop("a", "x", "p", unchanged, frame="same"), "p", unchanged, frame="same")
    first, second = find_frames(graph).root.children
    assert (first.exits, second.exits) == ([graph["a/exit"]], [graph["b/exit"]])


@pytest.mark.parametrize(
    "op, inputs",
    [("AddV2", ["a/value", "x"]), ("AddV2", ["a/value", "b/value"]), ("Neg", ["a/value", "^x"]), ("Exit", ["x"])],
)
def test_an_edge_may_not_cross_a_border(graph, op, inputs):
    graph.loop("a", "x", "p", unchanged)
    graph.loop("b", "x", "p", unchanged)
    graph.add("stray", op, *inputs)
    with pytest.raises(InvalidArgumentError) as caught:
        find_frames(graph)
    assert caught.value.node == "stray"


def test_a_back_edge_may_not_lead_to_another_loop(graph):
    graph.loop("a", "x", "p", unchanged)
    graph.loop("b", "x", "p", unchanged)
    graph._set_input(graph["a/merge"], 1, graph._port("b/next"))
    with pytest.raises(InvalidArgumentError, match=r"'a/merge'.*'b/next'"):
        find_frames(graph)


def test_parallel_iterations_must_be_positive(graph):
    graph.loop("a", "x", "p", unchanged, parallel_iterations=0)
    with pytest.raises(InvalidArgumentError, match=r"'a/enter'.*parallel_iterations"):
        find_frames(graph)
