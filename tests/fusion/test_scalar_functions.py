"""`jf.elementwise`, interpreted and compiled."""

import dataclasses
import enum
import functools
import math
import sys
import threading
import types
import typing

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion.clusters import fuse_elementwise
from jitflow.ops.maths.fused import FUSED_OP
from jitflow.ops.maths.snapshot import Snapshot
from jitflow.passes.scalar_functions import resolve_scalar_functions
from tests.fusion.test_clusters import evaluate, normal, plan, working_ops
from tests.fusion.test_scalar_semantics import compiled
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
    (interpreted,), (native,) = run_numpy(node, arrays), run_native(node, arrays)
    np.testing.assert_array_equal(native, interpreted, strict=True)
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


@pytest.mark.parametrize("jit", ["off", "fused"])
def test_python_answers_for_what_machine_code_cannot_even_in_a_loop(jit):
    @jf.elementwise
    def mixed(n):
        return n * 6364136223846793005 % 1000003 + 1 // (n + 1)

    with jf.Graph() as graph:
        x = jf.placeholder(jf.int64, [2])
        _, y = jf.while_loop(lambda i, _: i < 3, lambda i, n: (i + 1, mixed(n) * 2), (0, x))
    expected = [1, 7]
    for _ in range(3):
        expected = [mixed.py_func(n) * 2 for n in expected]
    with jf.Session(graph, jit=jit) as session:
        assert session.run_sync(y, {x: [1, 7]}).tolist() == expected
        with pytest.raises(jf.errors.InvalidArgumentError, match=r"mixed.*ZeroDivisionError"):
            session.run_sync(y, {x: [1, -1]})


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda v: (v > 0) + (v > 1) + 0.0, np.float64(2.5), 2),
        (lambda v: v - math.floor(v), np.float64(1e30), 0),
        (lambda v: (v + 1e-9) - v > 0, np.float32(1), 1),
        (lambda v: (1 << v) >> 68, np.int64(70), 4),
        (lambda v: np.log(v), np.float32(0), -np.inf),
        (lambda v: v / 4, np.float16(1), 0.25),
        (lambda v: v * 1j, np.complex64(2), 2j),
        (lambda v: math.log(v), np.float32(0), "math domain error|positive input"),
        (lambda v: float(int(v)), np.float64("nan"), "NaN"),
        (lambda v: 1 << v, np.int64(70), "71 bits, which int64 cannot hold"),
        (lambda v: v + 1, np.int8(127), "128, which int8 cannot hold"),
        (lambda v: v**0.5, np.float32(-1), "complex number"),
        (lambda v: 10 ** int(v), np.float32(400), "too large for a float"),
        (lambda v: None, np.float32(0), "must return one number"),
    ],
)
def test_a_function_means_what_it_means_in_python(function, x, expected):
    if isinstance(expected, str):
        with pytest.raises(jf.errors.InvalidArgumentError, match=expected):
            run(jf.elementwise(function), x)
    else:
        assert run(jf.elementwise(function), x) == expected


def test_all_that_a_function_reads_is_fixed_when_its_op_is_built(monkeypatch):
    settings = types.ModuleType("settings")
    settings.inner, settings.settings, settings.unread = types.ModuleType("inner"), settings, threading.Lock()
    monkeypatch.setitem(sys.modules, "settings", settings)
    table, options = np.zeros(2), {}

    class Mode(enum.Enum):
        PLAIN, DOUBLE = 1, 2

    class Pair(typing.NamedTuple):
        low: float
        high: float

    @dataclasses.dataclass(frozen=True, slots=True)
    class Gain:
        base: float
        extra: typing.ClassVar[float]

        @property
        def total(self):
            return self.base + self.extra

        def __call__(self, x):
            return x * self.total

    def read(module):
        return module.inner.shift

    def set_all(value):
        settings.scale = settings.inner.shift = table[1] = options["bias"] = Gain.extra = read.more = value
        settings.pair, settings.mode, settings.gain = Pair(0, value), Mode(value), Gain(value)

    def function(x):
        x = settings.gain(x) * settings.scale + read(settings) + table[1] + options.get("bias") + read.more
        return x + settings.pair.high + (100 if settings.mode is Mode.PLAIN else 200)

    set_all(1)
    first, again, expected = Snapshot.of(function), Snapshot.of(function), function(3.0)
    set_all(2)
    assert first == again != Snapshot.of(function)
    assert not first.shared
    assert first.function(3.0) == compiled(first, ["float64"], np.dtype(float))(np.array([3.0])) == expected == 111


def test_a_recursive_function_keeps_its_values_too():
    @functools.cache
    def fibonacci(n):
        return first if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    first = 1
    snapshot = Snapshot.of(lambda n: fibonacci(n))
    first = 2
    assert snapshot.function(80) == 37889062373143906


def test_nothing_from_outside_the_snapshot_is_compiled_in():
    with pytest.raises(TypeError, match="cannot be compiled"):
        compiled(Snapshot.of(lambda x: x * sys.getrecursionlimit()), ["float64"], np.dtype(float))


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
    def build(x):
        nonlocal offset
        y, offset = jf.elementwise(lambda x: x + lock.locked() + offset)(x), 10
        return y

    lock, offset = threading.Lock(), 1
    assert run(build, np.int32(5)) == 6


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
