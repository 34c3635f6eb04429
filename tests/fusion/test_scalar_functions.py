"""`jf.elementwise`, interpreted and compiled."""

import math
import threading

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.passes.scalar_functions import resolve_scalar_functions
from tests.fusion.test_clusters import evaluate, normal, plan, working_ops
from tests.support.kernels import run_native, run_numpy

TABLE = np.array([10.0, 20.0, 30.0])


@jf.elementwise
def huber(x, delta=1.0):
    return 0.5 * x * x if abs(x) <= delta else delta * (abs(x) - 0.5 * delta)


@jf.elementwise
def collatz_steps(n):
    if n < 0:
        raise ValueError("n is negative")
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def both_ways(op, *arrays):
    """What the op gives in Python, which the machine code must match."""
    graph = plan(op, *arrays)
    resolve_scalar_functions(graph)
    (node,) = (node for node in graph.nodes if node.op == "_UserElementwise")
    (interpreted,), (compiled,) = run_numpy(node, arrays), run_native(node, arrays)
    np.testing.assert_allclose(compiled, interpreted, rtol=1e-6, strict=True)
    return interpreted


def run(op, x):
    with jf.Graph() as graph:
        feed = jf.placeholder(x.dtype)
        result = op(feed)
    with jf.Session(graph, jit="off") as session:
        return session.run_sync(result, {feed: x})


def test_branches_and_broadcasting():
    result = both_ways(huber, np.float32([[0.5], [-3]]), np.float32([1, 4]))
    np.testing.assert_array_equal(result, np.float32([[0.125, 0.125], [2.5, 4.5]]), strict=True)


def test_a_loop_never_sees_the_padding_of_a_vector():
    np.testing.assert_array_equal(both_ways(collatz_steps, np.int32([1, 6, 27])), np.int32([0, 8, 111]), strict=True)


def test_domain_errors_give_nan_and_infinity_in_every_tier():
    result = both_ways(jf.elementwise(lambda x: math.log(x) + 1 / math.sqrt(x + 1)), np.float64([0, -1, 3]))
    np.testing.assert_allclose(result, [-np.inf, np.nan, math.log(3) + 0.5])


def test_helpers_closures_and_tables():
    scale = 2

    def doubled(x):
        return scale * x

    @jf.elementwise(dtype=jf.float64)
    def looked_up(index, flag):
        return doubled(TABLE[index]) + (huber(3.0) if flag else 0.0)

    np.testing.assert_array_equal(both_ways(looked_up, np.int32([0, 2]), np.array([True, False])), [22.5, 60])


def test_it_is_fused_with_its_neighbours():
    x = normal(5, 41)
    graph = plan(lambda x: jf.reduce_sum(huber(x * 3.0, 0.5), 1), x)
    expected = evaluate(graph, [x])
    resolve_scalar_functions(graph)
    assert working_ops(fuse_elementwise(graph)) == [FUSED_OP]
    np.testing.assert_allclose(evaluate(graph, [x], run_native), expected, rtol=1e-5)


def test_what_the_function_raises_names_the_node():
    bad = np.int32([4, -1])
    graph = plan(collatz_steps, bad)
    resolve_scalar_functions(graph)
    assert run_native(graph["collatz_steps"], [bad]) is None
    with pytest.raises(jf.errors.InvalidArgumentError, match=r"collatz_steps.*n is negative"):
        run(collatz_steps, bad)


def test_a_fraction_is_not_cut_to_an_integer():
    with pytest.raises(jf.errors.InvalidArgumentError, match="dtype="):
        run(jf.elementwise(lambda n: n / 2), np.int32([3]))


def test_each_use_keeps_the_values_that_it_was_built_with():
    def build(x):
        nonlocal offset
        first = shifted(x)
        offset = 10
        return first, shifted(x)

    offset = 1
    shifted = jf.elementwise(lambda x: x + offset)
    assert run(build, np.int32(5)) == (6, 15)


def test_a_function_that_cannot_be_copied_still_runs():
    lock = threading.Lock()
    assert run(jf.elementwise(lambda x: x + lock.locked()), np.int32(5)) == 5


def test_an_export_holds_only_the_name_and_a_session_supplies_the_function():
    with jf.Graph() as graph:
        huber(jf.placeholder(jf.float32, name="x"))
    exported = graph.to_graph_def()
    assert (exported.node[-1].op, sorted(exported.node[-1].attr)) == ("huber", ["Tin", "Tout"])
    with jf.Session(exported, jit="off", ops=[huber]) as session:
        assert session.run_sync("huber:0", {"x:0": 3.0}) == 2.5
    exported.node[-1].attr["Tin"].list.type[0] = jf.float64.code
    with pytest.raises(jf.errors.InvalidArgumentError, match="must be float64"):
        jf.Session(exported, ops=[huber])


def test_a_file_cannot_supply_a_function():
    with jf.Graph() as graph, pytest.raises(jf.errors.InvalidArgumentError, match=r"only jf\.elementwise"):
        graph.add_node("_UserElementwise", [jf.constant(1.0)], {"function": "code", "Tout": jf.float32})
