"""What the rewriter does for every rule: its checks, and what it carries over."""

import pytest

from jitflow import dtypes
from jitflow.errors import InternalError
from jitflow.graph.inference import infer_statics, refresh_statics, static_of
from jitflow.graph.validation import validate
from jitflow.ops.attrs import ShapeAttr
from jitflow.passes.patterns import Const, Op
from jitflow.passes.pipeline import OPTIMISING_PASSES
from jitflow.passes.prune import TARGET_ATTR
from jitflow.passes.rewrite import RuleSet
from tests.support.sketch import Sketch, ops_of

rules = RuleSet("rules")


@rules.rule(Op("Neg", Op("Neg", "x")))
def cancel_negations(b, node, x):
    return x


@rules.rule(Op("Pow", "x", Const("power")))
def expand_power(b, node, x, power):
    product = b.op("Mul", x, x)
    return product if power == 2 else None


@rules.rule(Op("Mul", "x", "x"))
def square(b, node, x):
    return b.op("Square", x)


@pytest.fixture
def graph():
    graph = Sketch()
    graph.feed("x", (2, 3))
    graph.feed("p", (), dtypes.bool_)
    return graph


def rewritten(graph, fetch):
    """Return the node that a user of `fetch` reads after the rules."""
    user = graph.add("user", "Exp", fetch)
    rules(graph)
    validate(graph)
    return user.inputs[0].node


def names(nodes):
    return sorted(node.name for node in nodes)


def test_new_nodes_are_rewritten_too_and_take_the_roots_name_and_device(graph):
    graph.const("two", 2.0)
    graph.add("y", "Pow", "x", "two")._assigned_device = "/cpu:1"
    result = rewritten(graph, "y")
    assert (result.op, result.name, result._assigned_device, result._statics[0].shape) == (
        "Square",
        "y",
        "/cpu:1",
        (2, 3),
    )
    assert ops_of(graph) == ["Exp", "Placeholder", "Placeholder", "Square"]


def test_a_rule_that_declines_leaves_no_trace(graph):
    graph.const("three", 3.0)
    graph.add("y", "Pow", "x", "three")
    graph.add("z", "Mul", "x", "y")
    assert rewritten(graph, "z").op == "Mul"
    assert names(graph.nodes) == ["p", "three", "user", "x", "y", "z"]


@pytest.mark.parametrize("obstacle", ["", "user", "control user", "device", "target", "target root", "reference"])
def test_nodes_are_merged_only_where_nothing_could_tell(graph, obstacle):
    graph.variable("v")
    inner, outer = graph.add("inner", "Neg", "v" if obstacle == "reference" else "x"), graph.add("y", "Neg", "inner")
    if obstacle.endswith("user"):
        graph.add("other", "Exp", *(["inner"] if obstacle == "user" else ["x", "^inner"]))
    elif obstacle == "device":
        inner._assigned_device = "/cpu:1"
    elif obstacle.startswith("target"):
        (inner if obstacle == "target" else outer).attrs[TARGET_ATTR] = True
    assert rewritten(graph, "y").name == ("y" if obstacle else "x")


def test_control_edges_in_and_out_are_carried_over(graph):
    first, second = graph.add("first", "NoOp"), graph.add("second", "NoOp")
    graph.add("inner", "Neg", "x", "^first")
    graph.add("y", "Neg", "inner", "^second")
    later = graph.add("later", "NoOp", "^y")
    result = rewritten(graph, "y")
    assert (result.op, set(result.control_inputs), [*later.control_inputs]) == ("Identity", {first, second}, [result])


def test_a_replacement_stays_on_the_branch_of_an_operand_that_it_no_longer_reads(graph):
    graph.const("two", 2.0)
    graph.add("switch", "Switch", "two", "p")
    graph.add("y", "Pow", "x", "switch:1")
    (anchor,) = rewritten(graph, "y").control_inputs
    assert anchor.inputs[0].name == "switch:1"


def test_a_control_edge_is_not_moved_to_a_switch(graph):
    graph.add("switch", "Switch", "x", "p")
    graph.add("inner", "Neg", "switch:1")
    graph.add("y", "Neg", "inner")
    later = graph.add("later", "NoOp", "^y")
    result = rewritten(graph, "y")
    assert (result.op, result.inputs[0].name, later.in_nodes) == ("Identity", "switch:1", [result])


def test_shapes_are_inferred_again_only_if_a_rewrite_changed_them(graph):
    refine = RuleSet("refine")
    refine.rule(Op("Tanh", "x"))(lambda b, node, x: b.op("Sin", b.op("EnsureShape", x, shape=ShapeAttr((5,)))))
    graph.feed("any")
    graph.add("y", "Tanh", "any")
    graph.add("z", "Mul", "y", "y")
    rewritten(graph, "z")
    assert graph._inferred_revision == graph._revision
    refine(graph)
    refresh_statics(graph)
    assert static_of(graph._port("user")).shape == (5,)


def test_rules_that_never_end_are_reported(graph):
    endless = RuleSet("endless")
    endless.rule(Op("Neg", "x"))(lambda b, node, x: b.like(node, x))
    graph.add("y", "Neg", "x")
    graph.add("user", "Exp", "y")
    with pytest.raises(InternalError, match="never stops"):
        endless(graph)


@pytest.mark.parametrize(("op", "start"), [("Identity", "x"), ("Neg", "x"), ("Square", "one")])
def test_the_edits_to_a_chain_are_linear_in_its_length(op, start):
    def edits(length):
        graph, last = Sketch(), start
        graph.feed("x")
        graph.const("one", 1.0)
        for index in range(length):
            effect = [f"^{graph.feed(f'effect{index}').name}"] if start == "one" else []
            if op == "Identity":
                graph.add(f"user{index}", "Exp", last).attrs[TARGET_ATTR] = True
            last = graph.add(f"n{index}", op, last, *effect).name
        graph.add("out", "Exp", last).attrs[TARGET_ATTR] = True
        infer_statics(graph)
        before = graph._revision
        for each_pass in (rules, *OPTIMISING_PASSES):
            each_pass(graph)
        assert op not in ops_of(graph)
        return graph._revision - before

    assert edits(800) < 2.1 * edits(400)
