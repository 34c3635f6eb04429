import logging

import pytest

from jitflow.errors import InvalidArgumentError
from jitflow.passes.pipeline import Request
from tests.support.sketch import Sketch, graph_def


def cpu(number):
    return f"/job:localhost/replica:0/task:0/device:CPU:{number}"


def devices(graph, **options):
    return {node.name: node._assigned_device for node in graph.open(cpu_devices=3, **options).graph.nodes}


@pytest.mark.parametrize("name", ["/cpu:2", "CPU:2", "/device:CPU:2", "/job:localhost/task:0/device:*:2", cpu(2)])
def test_every_spelling_of_a_device(name):
    graph = Sketch()
    graph.feed("x", device=name)
    assert devices(graph, allow_soft_placement=False) == {"x": cpu(2)}


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("name", ["/gadget:first", "/cpu", "/job:", "/task:-1"])
def test_a_malformed_name_is_refused_on_opening(name, pruned):
    graph = Sketch()
    graph.feed("lost", device=name)
    with pytest.raises(InvalidArgumentError, match=r"'lost'.*not a device name"):
        graph.open(place_pruned_graph=pruned)


def test_soft_placement_keeps_what_it_can_of_a_request():
    graph = Sketch()
    graph.feed("gpu", device="/gpu:1")
    graph.feed("far", device="/job:worker/task:3/cpu:1")
    assert devices(graph) == {"gpu": cpu(0), "far": cpu(1)}
    with pytest.raises(InvalidArgumentError, match="'gpu'"):
        devices(graph, allow_soft_placement=False)


def test_colocation_is_transitive_and_conflicts_are_refused():
    graph = Sketch()
    graph.feed("a", _class=("loc:@b",))
    graph.feed("b", _class=("loc:@c",))
    graph.feed("c", device="/cpu:1")
    assert set(devices(graph, allow_soft_placement=False).values()) == {cpu(1)}
    graph.feed("rebel", device="/cpu:2", _class=("loc:@a",))
    assert set(devices(graph).values()) == {cpu(1)}
    with pytest.raises(InvalidArgumentError, match=r"'rebel'.*'c'"):
        devices(graph, allow_soft_placement=False)


def test_an_update_runs_where_its_variable_is():
    graph = Sketch()
    graph.feed("x")
    graph.variable("v", device="/cpu:2")
    graph.add("set", "Assign", "v", "x", device="/cpu:1")
    assert devices(graph, allow_soft_placement=False) == {"x": cpu(0), "v": cpu(2), "set": cpu(2)}


def test_state_stays_where_a_pruned_run_put_it():
    graph = Sketch()
    graph.feed("x")
    graph.variable("v")
    for number in (1, 2):
        graph.add(f"set{number}", "Assign", "v", "x", device=f"/cpu:{number}")
    base = graph.open(cpu_devices=3, place_pruned_graph=True)
    plans = [base.plan_graph(Request(("x",), (name,))) for name in ("set2", "set1")]
    assert [plan["v"]._assigned_device for plan in plans] == [cpu(2), cpu(2)]


def test_state_stays_put_when_the_graph_grows():
    graph = Sketch()
    graph.variable("v")
    more = """node { name: "set" op: "Assign" input: "v" input: "v" device: "/cpu:1"
                     attr { key: "T" value { type: DT_FLOAT } } }"""
    assert graph.open(cpu_devices=2).extended(graph_def(more)).graph["set"]._assigned_device == cpu(0)


def test_placement_is_logged(caplog):
    graph = Sketch()
    graph.feed("x", device="/gpu:0")
    with caplog.at_level(logging.DEBUG, "jitflow.placement"):
        graph.open()
    assert caplog.messages == [f"x (Placeholder): {cpu(0)} (asked for /gpu:0)"]
