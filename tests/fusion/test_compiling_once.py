"""Graphs that differ only in their numbers share their machine code."""

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion.pipeline import fused_graph
from jitflow.graph.frames import find_frames
from jitflow.native.compiler import Compiler
from jitflow.passes.continuation import continuation_of, facts_about_loops
from jitflow.sched.executable import Executable

X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(4, 16)


def descent(x, rate, steps, tolerance):
    def step(i, w, _):
        gradient = jf.tanh(w) - x * 0.5
        return i + 1, w - rate * gradient, jf.reduce_max(jf.abs(gradient))

    return jf.while_loop(lambda i, _, error: (i < steps) & (error > tolerance), step, (0, x, 1.0))[1]


def training(x, rate, steps, decay):
    w, optimizer = jf.Variable(np.full((16, 16), decay, np.float32)), jf.train.Adam(rate)

    def step(i):
        with jf.control_dependencies([optimizer.minimize(jf.reduce_mean(jf.square(x @ w - x)) + decay * w * w)]):
            return i + 1

    return jf.while_loop(lambda i: i < steps, step, 0)


def straight(x, scale, count, bound):
    return jf.minimum(jf.exp(x * scale + 0.5) / (bound + 1.1), bound) + jf.cast(
        jf.cast(x, jf.int32) + count, jf.float32
    )


def layers(x, scale, seed, bias, depth=2):
    rng = np.random.default_rng(seed)
    for _ in range(depth):
        w, b = rng.standard_normal((16, 16), np.float32), rng.standard_normal(16, np.float32) * np.float32(bias - 0.5)
        x = jf.nn.softmax(jf.tanh(x @ w + b) * scale + 0.5) * (b + 1) + b
    return x


def open_plan(build, *numbers, declared=X.shape):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, declared)
        result = build(x, *numbers)
    session = jf.Session(graph, jit="off")
    return session, session.make_callable(result, [x])._planned.result()[1]


def units_of(plan, graph):
    executable = Executable(graph, plan._tiering.resources, plan._tiering.runner.pool)
    return {unit for choice in executable.choices() for unit in choice.units}


def fused_units(build, *numbers, declared=X.shape):
    session, plan = open_plan(build, *numbers, declared=declared)
    with session:
        return units_of(plan, fused_graph(plan.graph, None, {}))


@pytest.mark.parametrize("declared", [X.shape, (None, 16), None])
@pytest.mark.parametrize("build", [descent, training, straight, layers])
def test_other_numbers_need_no_other_code(build, declared):
    """Some of the numbers equal each other, or the graph's other constants, so that CSE merges them."""
    first, *others = (
        fused_units(build, *numbers, declared=declared)
        for numbers in [(0.1, 1000, 1e-3), (0.003, 77, 0.2), (0.5, 2, 0.5), (1.0, 16, 1.0)]
    )
    assert any(unit.is_generated for unit in first)
    assert others == [first] * 3


def test_identical_layers_share_their_code():
    assert fused_units(layers, 0.3, 0, 0.1, 6) == fused_units(layers, 0.3, 0, 0.1, 2)


def test_a_divisor_and_an_exponent_stay_in_the_code():
    def build(x, divisor, exponent):
        return jf.cast(jf.cast(x, jf.int32) // divisor, jf.float32) ** exponent

    assert fused_units(build, 3, 2.0) != fused_units(build, 5, 2.0) != fused_units(build, 5, 1.7)
    assert fused_units(build, 5, 1.7) == fused_units(build, 5, 2.3)


def test_a_loop_and_its_continuation_share_their_code():
    session, plan = open_plan(descent, 0.1, 1000, 1e-3)
    with session:
        frames = find_frames(plan.graph)
        continuation = continuation_of(frames.root.children[0], facts_about_loops(plan.graph, [X.shape], {}))
        assert units_of(plan, fused_graph(*continuation, {})) == units_of(plan, fused_graph(plan.graph, [X.shape], {}))


@pytest.mark.parametrize("build", [descent, straight, layers])
def test_a_sweep_compiles_once_and_uses_each_number(build, monkeypatch):
    def run(jit, numbers):
        with jf.Graph() as graph:
            x = jf.placeholder(jf.float32, X.shape)
            result = build(x, *numbers)
        with jf.Session(graph, jit=jit) as session:
            return session.run_sync(result, {x: X})

    run("fused", (0.1, 30, 1e-3))
    compiled, compile_unit = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *args: compiled.append(args[1]) or compile_unit(*args))
    for numbers in [(0.1, 30, 1e-3), (0.25, 7, 0.02), (0.5, 2, 0.5)]:
        np.testing.assert_allclose(run("fused", numbers), run("off", numbers), rtol=1e-4, atol=1e-5)
    assert compiled == []
