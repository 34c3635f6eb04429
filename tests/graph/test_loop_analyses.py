"""The analyses of a loop's structure, its induction variables and its predicates."""

import pytest

import jitflow as jf
from jitflow.graph.frames import find_frames
from jitflow.graph.induction import counter_at, induction_variable_at, known_integer, runs_at_least_once
from jitflow.graph.inference import infer_statics
from jitflow.graph.loops import invariant_at, order_with_loops, variable_at, variable_leaving_by
from jitflow.graph.node import Port
from jitflow.graph.order import past_identities
from jitflow.graph.predicates import ALWAYS, find_body, find_predicates


def port(tensor):
    return Port(tensor.node, int(tensor.name.rpartition(":")[2]))


def loop_of(test, start, stride):
    """Return a graph with one loop, and the ports of some tensors in and around it."""
    seen = {}

    def body(i, fixed):
        seen.update(i=i, fixed=fixed, index=3 - 2 * i, square=i * i)
        return i + stride, fixed

    with jf.Graph() as graph:
        seen["x"] = jf.placeholder(jf.float32, [])
        seen["last"], _ = jf.while_loop(lambda i, _: test(i), body, [start, seen["x"]])
    infer_statics(graph)
    return graph, {name: port(tensor) for name, tensor in seen.items()}


def test_variables_and_invariants_are_told_apart():
    _graph, at = loop_of(lambda i: i < 5, 0, 1)
    variable = variable_at(at["i"])
    assert variable == variable_leaving_by(at["last"])
    assert known_integer(variable.initial) == 0
    assert variable_at(at["index"]) is None and invariant_at(at["i"]) is None
    assert past_identities(invariant_at(at["fixed"])) == at["x"]


def test_an_induction_variable_has_a_range_under_the_tightest_limit():
    _graph, at = loop_of(lambda i: (i < 20) & (i <= 8), 1, 3)
    index = induction_variable_at(at["index"])
    assert (index.first, index.increment, index.extremes()) == (1, -6, (-11, 1))
    assert induction_variable_at(at["square"]) is None
    assert induction_variable_at(Port(index.variable.merge, 0)) is None  # the head goes one stride further


@pytest.mark.parametrize(
    ("test", "start", "stride", "limits"),
    [
        (lambda i: i < 5, 0, 1, [5]),
        (lambda i: (i < 5) & (i < 0), 0, 1, [0, 5]),
        (lambda i: i < 5, 1, 1, None),
        (lambda i: i < 5, 0, 2, None),
        (lambda i: (i < 5) & (i * i < 9), 0, 1, None),
    ],
)
def test_only_a_count_from_zero_up_to_limits_gives_a_trip_count(test, start, stride, limits):
    _graph, at = loop_of(test, start, stride)
    counter = counter_at(at["i"])
    assert (counter and sorted(map(known_integer, counter.limits))) == limits
    assert runs_at_least_once(variable_at(at["i"])) == (limits == [5])


def test_the_body_is_what_runs_only_when_the_test_holds():
    graph, at = loop_of(lambda i: i < 5, 0, 1)
    frames = find_frames(graph)
    (loop,) = frames.root.children
    body = find_body(order_with_loops(frames, loop)[0], loop.test)
    assert body >= {at["index"].node, *loop.next_iterations}
    assert body.isdisjoint([loop.test, loop.test.inputs[0].node, *loop.exits])
    assert find_predicates(frames)[at["last"].node] == ALWAYS


def test_branches_have_opposite_predicates_and_their_merge_has_none():
    with jf.Graph() as graph:
        flag, x = jf.placeholder(jf.bool, []), jf.placeholder(jf.float32, [])
        merged = jf.cond(flag, lambda: x + 1, lambda: x * 2)
    predicates, merge = find_predicates(find_frames(graph)), past_identities(port(merged)).node
    ((condition, first),), ((other, second),) = map(predicates.of_port, merge.inputs)
    assert condition == other and {first, second} == {False, True}
    assert predicates[merge] == ALWAYS
