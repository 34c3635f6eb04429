"""Gradients through random nests of loops and conds."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jitflow as jf
from jitflow.testing import assert_tiers_agree, check_gradients, shuffled_schedule

# Each takes an integer that steers control flow, a scalar, a vector whose length changes, and an outer matrix.
STEPS = {
    "bend": lambda n, s, v, w: (n + 1, jf.sin(s * v[0]), v),
    "scale": lambda n, s, v, w: (n * 3 % 7, s, jf.tanh(v * s + w[0, 1])),
    "grow": lambda n, s, v, w: (n, s, jf.concat([v, v[:1] * s], 0)[-4:]),
    "pick": lambda n, s, v, w: (n + 2, s + jf.reduce_sum(jf.gather(w, n % 3)) * s / 2, v),
    "row": lambda n, s, v, w: (n, jf.reduce_mean(v) * w[n % 3][0], v),
    "reset": lambda n, s, v, w: (n + jf.size(v), s, w[1]),
    "scan": lambda n, s, v, w: (n, s, jf.scan(lambda a, x: jf.cos(a * x + s), v)),
    "map": lambda n, s, v, w: (n, s, jf.map_fn(lambda x: x * jf.sin(x + s), v)),
}

programs = st.recursive(
    st.sampled_from(sorted(STEPS)),
    lambda inner: st.one_of(
        st.tuples(st.just("then"), inner, inner),
        st.tuples(st.just("cond"), inner, inner),
        st.tuples(st.just("case"), inner, inner, inner),
        st.tuples(st.just("loop"), inner),
    ),
    max_leaves=5,
)
looping_programs = st.tuples(st.just("loop"), programs)
INPUTS = np.array(0.7), np.array([0.3, -0.8]), np.array([[0.5, -0.4], [0.9, 0.2], [-0.6, 0.1]])


def build(program, n, s, v, w):
    if isinstance(program, str):
        return STEPS[program](n, s, v, w)
    kind, *parts = program
    branches = [lambda part=part: build(part, n, s, v, w) for part in parts]
    if kind == "then":
        return build(parts[1], *branches[0](), w)
    if kind == "cond":
        return jf.cond(n % 2 < 1, *branches)
    if kind == "case":
        return jf.switch_case(n % 3, branches)
    return jf.while_loop(
        lambda i, *_: i < n % 4, lambda i, m, *state: (i + 1, *build(parts[0], m + i, *state, w)), (0, n, s, v)
    )[1:]


def check(program, n, **options):
    asyncio.run(
        check_gradients(lambda *inputs: build(program, *inputs)[1:], np.int32(n), *INPUTS, directions=1, **options)
    )


@settings(max_examples=20)
@given(looping_programs, st.integers(0, 7), st.booleans(), st.integers(0, 99))
def test_first_derivatives(program, n, static_shapes, seed):
    with shuffled_schedule(seed):
        check(program, n, static_shapes=static_shapes)


@settings(max_examples=5)
@given(looping_programs, st.integers(1, 2))
def test_second_derivatives(program, n):
    check(program, n, order=2)


@pytest.mark.parametrize("jit", ["unfused", "fused"])
@settings(max_examples=3)
@given(looping_programs)
def test_compiled_tiers(jit, program):
    check(program, 3, jit=jit)


@settings(max_examples=8)
@given(programs, st.integers(0, 7))
def test_an_imported_graph_has_the_same_gradients(program, n):
    def with_gradients(graph, ys):
        with graph:
            dxs = jf.gradients(ys, [graph[f"{name}:0"] for name in "svw"], unconnected_gradients="zero")
        return asyncio.run(assert_tiers_agree(graph, dxs, {"n": n}, tiers=["off"]))

    with jf.Graph() as built:
        xs = [jf.constant(value, name=name) for value, name in zip(INPUTS, "svw", strict=True)]
        ys = build(program, jf.placeholder(jf.int32, [], "n"), *xs)[1:]
    with jf.Graph() as imported:
        clones = jf.import_graph_def(built.to_graph_def(), return_elements=[y.name for y in ys])
    for ours, theirs in zip(with_gradients(built, ys), with_gradients(imported, clones), strict=True):
        np.testing.assert_allclose(ours, theirs)
