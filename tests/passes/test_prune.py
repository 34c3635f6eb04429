import pytest

from jitflow import dtypes
from jitflow.errors import InvalidArgumentError, NotFoundError, UnimplementedError
from tests.support.sketch import Sketch, fetched, ops_of


@pytest.fixture
def graph():
    graph = Sketch()
    graph.feed("x", (None, 2))
    graph.feed("w")
    graph.add("a", "Neg", "x")
    graph.add("b", "Exp", "a")
    graph.add("c", "Tanh", "w", "^a")
    return graph


def test_a_feed_cuts_off_what_is_upstream(graph):
    plan = graph.plan("b", feeds="w a")
    assert ops_of(plan) == ["Exp"]
    assert plan["b"].inputs[0].node.attrs["index"] == 1
    assert [node.attrs["_tensor"] for node in plan.nodes if node.op == "_Arg"] == ["w:0", "a:0"]


def test_a_fed_placeholder_keeps_its_shape(graph):
    plan = graph.plan("x", feeds="x")
    assert fetched(plan).attrs["shape"].dims == (None, 2)


def test_a_feed_satisfies_control_edges_and_targets(graph):
    assert ops_of(graph.plan("c", feeds="w a", targets="w")) == ["Tanh"]


def test_a_target_is_kept_though_nothing_reads_it(graph):
    graph.add("last", "Identity", "b")
    assert ops_of(graph.plan("", feeds="x", targets="last")) == ["Exp", "Identity", "Neg"]


def test_one_error_lists_all_that_a_run_lacks(graph):
    graph.add("odd", "Oddity", "b")
    graph.add("rare", "Rarity", "c")
    with pytest.raises(UnimplementedError, match=r"Oddity.*'odd'.*Rarity.*'rare'.*'x'.*'w'"):
        graph.plan("odd rare")
    with pytest.raises(InvalidArgumentError, match=r"'x' \(float32, shape \[None, 2\]\).*'w'"):
        graph.plan("c")


def test_a_fed_output_of_an_unknown_op_has_its_readers_dtype(graph):
    graph.add("odd", "Oddity")
    graph.add("reader", "Neg", "odd:1", T=dtypes.int64)
    plan = graph.plan("reader", feeds="odd:1")
    assert plan["reader"].inputs[0].dtype is dtypes.int64


def test_a_connection_replaces_a_tensor(graph):
    plan = graph.plan("c w", feeds="x", connections=[("w", "b")])
    assert plan["c"].inputs[0].node is fetched(plan, 1) is plan["b"]


@pytest.mark.parametrize("connections", [[("x", "b")], [("a", "a")], [("x", "w"), ("w", "b")]])
def test_a_cyclic_connection_is_refused_even_if_unneeded(graph, connections):
    graph.const("other", 1.0)
    with pytest.raises(InvalidArgumentError, match="cycle"):
        graph.plan("other", connections=connections)


def test_bad_names_are_refused(graph):
    with pytest.raises(NotFoundError, match="ghost"):
        graph.plan("ghost:0")
    with pytest.raises(InvalidArgumentError, match="'a:1'"):
        graph.plan("b", feeds="a:1")
    with pytest.raises(InvalidArgumentError, match="fed twice"):
        graph.plan("b", feeds="a a:0")


def test_a_tensor_in_a_loop_is_neither_fed_nor_fetched(graph):
    graph.const("p", False)
    last = graph.loop("loop", "x", "p", lambda value: value)
    assert ops_of(graph.plan(last, feeds=last)) == []
    for fetches, feeds in [("loop/value", "x"), (last, "loop/enter")]:
        with pytest.raises(InvalidArgumentError, match="each iteration of the loop 'loop'"):
            graph.plan(fetches, feeds)
