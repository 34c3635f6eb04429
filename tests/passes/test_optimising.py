import random
from functools import reduce

import numpy as np
import pytest

import jitflow as jf
from jitflow import dtypes
from jitflow.graph.order import ancestors
from jitflow.graph.validation import validate
from jitflow.ops.attrs import ShapeAttr
from tests.support.sketch import Sketch, fetched, ops_of


@pytest.fixture
def graph():
    graph = Sketch()
    graph.feed("x", (2, 3))
    graph.feed("p", (), dtypes.bool_)
    graph.const("two", 2.0)
    return graph


def plan_of(graph, fetches):
    plan = graph.plan(fetches, feeds="x p")
    validate(plan)
    return plan


def test_constants_and_known_shapes_are_folded(graph):
    graph.add("size", "Size", "x")
    graph.add("count", "Cast", "size", DstT=dtypes.float32)
    graph.add("y", "Mul", "count", "two")
    plan = plan_of(graph, "y")
    assert ops_of(plan) == ["Const"]
    assert fetched(plan).attrs["value"] == np.float32(12)


def test_failing_huge_and_random_nodes_are_left_for_the_run(graph):
    graph.const("zero", 0)
    graph.const("vast", [50_000, 50_000])
    graph.const("few", [2])
    graph.add("failing", "FloorDiv", "zero", "zero")
    graph.add("huge", "Fill", "vast", "two")
    graph.add("random", "RandomUniform", "few", dtype=dtypes.float32)
    assert {"FloorDiv", "Fill", "RandomUniform"} < set(ops_of(plan_of(graph, "failing huge random")))


def test_a_failing_check_on_a_constant_is_kept(graph):
    graph.const("nan", np.nan)
    graph.add("checked", "CheckNumerics", "nan", message="")
    graph.add("y", "Neg", "checked")
    assert ops_of(plan_of(graph, "y")) == ["CheckNumerics", "Const", "Neg"]


def test_a_folded_node_stays_dead_on_its_branch(graph):
    graph.add("switch", "Switch", "two", "p")
    graph.add("y", "Neg", "switch:1")
    plan = plan_of(graph, "y")
    constant = fetched(plan)
    (guard,) = constant.control_inputs
    assert (constant.attrs["value"], guard.inputs[0].name) == (-2, "switch:1")


def test_a_folded_node_stays_in_its_loop(graph):
    def body(value):
        graph.const("inner", 3.0, f"^{value}")
        graph.add("square", "Square", "inner")
        return graph.add("sum", "AddV2", value, "square").name

    plan = plan_of(graph, graph.loop("loop", "x", "p", body))
    constant = plan["sum"].inputs[1].node
    assert (constant.attrs["value"], [node.name for node in constant.control_inputs]) == (9, ["loop/value"])


def test_a_folded_node_still_waits_for_every_side_effect(graph):
    graph.variable("v")
    last = "two"
    for index in range(30):
        graph.add(f"set{index}", "Assign", "v", "x")
        last = graph.add(f"neg{index}", "Neg", last, f"^set{index}").name
    plan = plan_of(graph, last)
    assert "Neg" not in ops_of(plan)
    assert {f"set{index}" for index in range(30)} < {node.name for node in ancestors([fetched(plan)])}


@pytest.fixture
def constant_cond(graph):
    graph.const("no", False)
    graph.add("training", "PlaceholderWithDefault", "no", shape=ShapeAttr(()))
    graph.add("switch", "Switch", "x", "training")
    graph.add("off", "Neg", "switch:0")
    graph.add("on", "Exp", "switch:1")
    graph.add("merge", "Merge", "on", "off")
    return graph


def test_an_untaken_branch_is_removed(constant_cond):
    plan = plan_of(constant_cond, "merge merge:1")
    assert [op for op in ops_of(plan) if op != "Identity"] == ["Const", "Neg"]
    assert fetched(plan, 1).attrs["value"] == 1


def test_a_branch_stays_if_it_is_fetched_or_its_predicate_fed(constant_cond):
    assert "Exp" in ops_of(plan_of(constant_cond, "merge on"))
    assert "Exp" in ops_of(constant_cond.plan("merge", feeds="x training"))


def test_equal_nodes_are_merged_through_identities(graph):
    graph.add("same", "Identity", "x")
    graph.const("other_two", 2.0)
    graph.add("a", "Mul", "x", "two")
    graph.add("b", "Mul", "same", "other_two")
    assert ops_of(plan_of(graph, "a b")) == ["Const", "Mul"]


def test_nearly_equal_nodes_stay_apart(graph):
    graph.const("zero", 0.0)
    graph.const("minus_zero", -0.0)
    graph.add("a", "Sub", "x", "two")
    graph.add("swapped", "Sub", "two", "x")
    graph.add("later", "Sub", "x", "two", "^swapped")
    plan = plan_of(graph, "zero minus_zero a swapped later")
    assert len({fetched(plan, index) for index in range(5)}) == 5


def test_loops_of_one_name_are_not_joined(graph):
    exits = [graph.loop(name, "x", "p", lambda value: value, frame="same") for name in "ab"]
    assert len(validate(plan_of(graph, " ".join(exits))).root.children) == 2


def test_identities_that_mean_something_stay(graph):
    graph.variable("v")
    graph.add("read", "Identity", "v")
    graph.add("switch", "Switch", "p", "p")
    graph.add("pivot", "Identity", "switch:1")
    graph.add("y", "Neg", "read", "^pivot")
    graph.add("ordered", "Identity", "x", "^y")
    assert ops_of(plan_of(graph, "ordered")).count("Identity") == 3


def random_program(rng, values, depth):
    """A random nest of conds and loops over a list of `values` numbers: a builder of it, and the same in Python."""
    kind = rng.choice(["cond", "loop", "sum"]) if depth else "value"
    if kind == "value":
        index = rng.randrange(values)
        return (lambda xs: xs[index],) * 2
    (a, plain_a), (b, plain_b), (c, plain_c) = [random_program(rng, values, depth - 1) for _ in range(3)]
    if kind == "sum":
        return lambda xs: a(xs) + b(xs) - 1, lambda xs: plain_a(xs) + plain_b(xs) - 1
    if kind == "cond":
        return (
            lambda xs: jf.cond(a(xs) % 2 == 0, lambda: b(xs), lambda: c(xs)),
            lambda xs: plain_b(xs) if plain_a(xs) % 2 == 0 else plain_c(xs),
        )

    def loop(xs):
        trips = a(xs) % 3
        return jf.while_loop(lambda i, _: i < trips, lambda i, x: (i + 1, b([x, *xs[1:]])), [0, c(xs)])[1]

    return loop, lambda xs: reduce(lambda x, _: plain_b([x, *xs[1:]]), range(plain_a(xs) % 3), plain_c(xs))


@pytest.mark.parametrize("seed", range(25))
async def test_programs_that_are_partly_constant_keep_their_meaning(seed):
    built, plain = random_program(random.Random(seed), values=3, depth=3)
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [])
        y = built([jf.constant(4), jf.constant(7), x])
    async with jf.Session(graph, jit="off") as session:
        assert [await session.run(y, {x: value}) for value in range(3)] == [plain([4, 7, value]) for value in range(3)]
