"""A running loop that is handed over to its replacement gives what it gives when it is interpreted throughout."""

import asyncio
import gc
import random

import numpy as np
import pytest

import jitflow as jf
from jitflow.native.storage import blocks_in_use
from jitflow.sched.replacement import Replacement
from jitflow.testing import shuffled_schedule
from tests.support.programs import STEPS, InGraph, run_program
from tests.support.replacing import forced_hand_overs
from tests.support.waiting import until

VECTOR = np.array([1.0, -2.0, 0.5], np.float32)
BOTH_WAYS = pytest.mark.parametrize("compiled", [False, True], ids=["rewritten", "compiled"])


def outcome_of(session, fetches, feeds, afterwards):
    try:
        results = session.run_sync(fetches, feeds, timeout=300)
    except jf.errors.OpError as error:
        results = [type(error).__name__, error.message]
    return [*results, *session.run_sync(list(afterwards))]


def compare(graph, fetches, feeds, seeds, compiled, afterwards=(), refusals=0.0, most_polls=30):
    """Return the outcome of an interpreted run, and the hand-overs in the runs that have been compared with it."""
    with jf.Session(graph, jit="off") as session:
        expected = outcome_of(session, fetches, feeds, afterwards)
    all_made = []
    for seed in seeds:
        with (
            forced_hand_overs(seed, compiled=compiled, refusals=refusals, most_polls=most_polls) as made,
            jf.Session(graph, jit="unfused" if compiled else "off") as session,
        ):
            actual = outcome_of(session, fetches, feeds, afterwards)
        for ours, theirs in zip(actual, expected, strict=True):
            if np.asarray(theirs).dtype.kind == "f":
                np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, strict=True)
            else:
                np.testing.assert_array_equal(ours, theirs, strict=True)
        all_made += made
    return expected, all_made


def random_program(chance, depth):
    kind = chance.choice(["then", "then", "cond", "loop", "loop"]) if depth else "step"
    if kind == "step":
        return chance.choice(sorted(STEPS))
    if kind == "loop":
        return "loop", chance.randint(4, 7), chance.choice([1, 2, 10]), random_program(chance, depth - 1)
    return kind, *[2] * (kind == "cond"), random_program(chance, depth - 1), random_program(chance, depth - 1)


@pytest.mark.parametrize(("compiled", "count"), [(False, 8), (True, 6)], ids=["rewritten", "compiled"])
def test_random_nests_of_loops_and_conds(compiled, count):
    gc.collect()
    before, all_made = blocks_in_use(), []
    for seed in range(count):
        chance = random.Random(seed)
        program = "loop", 7, chance.choice([1, 3]), random_program(chance, 2 + seed % 2)
        with jf.Graph() as graph:
            inputs = jf.placeholder(jf.int32, []), jf.placeholder(jf.int32, []), jf.placeholder(jf.float32, [3])
            outputs = run_program(program, machine := InGraph(), inputs)
        feeds = dict(zip(inputs, (chance.randint(-20, 20), chance.choice([5, 6]), VECTOR), strict=True))
        with shuffled_schedule(seed):
            all_made += compare(graph, outputs, feeds, [seed, seed + 100], compiled, [machine.total], refusals=0.3)[1]
    assert len({index for index, _ in all_made}) > 1
    assert len({iteration for _, iteration in all_made}) > 2
    gc.collect()
    assert blocks_in_use() == before


@BOTH_WAYS
def test_variables_and_seeded_draws(compiled):
    with jf.Graph() as graph:
        total, count = jf.Variable(np.zeros(3, np.float32)), jf.Variable(0)

        def step(i, x):
            noise = jf.random.uniform([3], seed=7)
            total.assign_add(noise * x)
            count.assign_add(1)
            return i + 1, x * 0.5 + noise

        results = jf.while_loop(lambda i, _: i < 40, step, (0, VECTOR))
        later = jf.random.uniform([], seed=8)
    expected, made = compare(graph, results, {}, range(3), compiled, [total, count, later])
    assert expected[3] == 40
    assert len(made) == 3


@BOTH_WAYS
def test_lists_and_the_stacks_of_gradients(compiled):
    rng = np.random.default_rng(0)
    with jf.Graph() as graph:
        xs, w = jf.placeholder(jf.float32, [None, 4]), jf.constant(rng.standard_normal((4, 4), np.float32) / 3)

        def step(t, h, outputs):
            h = jf.cond(t % 3 < 1, lambda: jf.tanh(h @ w + xs[t]), lambda: h * 0.9)
            return t + 1, h, outputs.write(t, h)

        start = 0, jf.ones([1, 4]), jf.TensorArray(jf.float32, jf.shape(xs)[0])
        stacked = jf.while_loop(lambda t, *_: t < jf.shape(xs)[0], step, start)[2].stack()
        fetches = [stacked, *jf.gradients(jf.reduce_sum(stacked * stacked), [xs, w])]
    _, made = compare(graph, fetches, {xs: rng.standard_normal((30, 4), np.float32)}, range(2), compiled)
    assert len({index for index, _ in made}) == 2


@BOTH_WAYS
@pytest.mark.parametrize("refusals", [0.0, 0.5])
def test_an_error_names_the_iterations_of_the_whole_loops(compiled, refusals):
    with jf.Graph() as graph:
        done = jf.Variable(0)

        def inner(i, j, total):
            done.assign_add(100 // (i * 100 + j - 411))
            return i, j + 1, total + 1

        def outer(i, total):
            return i + 1, jf.while_loop(lambda _, j, __: j < 15, inner, (i, 0, total), name="inner")[2]

        results = jf.while_loop(lambda i, _: i < 20, outer, (0, 0), parallel_iterations=1, name="outer")
    expected, made = compare(graph, results, {}, range(4), compiled, [done], refusals)
    assert "in iteration 11 of loop" in expected[1]
    assert "in iteration 4 of loop" in expected[1]
    assert made


@BOTH_WAYS
async def test_a_stream_gets_each_value_once(compiled):
    with jf.Graph() as graph:
        _, total = jf.while_loop(lambda i, _: i < 50, lambda i, total: (i + 1, total + i), (0, 0))
    with forced_hand_overs(1, compiled=compiled) as made:
        async with jf.Session(graph, jit="unfused" if compiled else "off") as session, session.stream(total) as stream:
            assert [value async for value in stream] == list(np.cumsum(range(50)))
    assert made


@BOTH_WAYS
async def test_a_loop_with_awaits_is_replaced_and_keeps_its_limit(compiled):
    waiting = most_waiting = 0

    @jf.op(jf.int32, [])
    async def fetch(i):
        nonlocal waiting, most_waiting
        waiting += 1
        most_waiting = max(most_waiting, waiting)
        await asyncio.sleep(0.001)
        waiting -= 1
        return i

    with jf.Graph() as graph:
        step = lambda i, total: (i + 1, total + fetch(i) * 2 + 1)  # noqa: E731
        _, total = jf.while_loop(lambda i, _: i < 80, step, (0, 0), parallel_iterations=4)
    with forced_hand_overs(2, compiled=compiled) as made:
        async with jf.Session(graph, jit="unfused" if compiled else "off") as session:
            assert await session.run(total, timeout=300) == 80 * 80
    assert made
    assert most_waiting <= 4


async def test_a_held_loop_goes_on_if_an_await_needs_a_later_iteration():
    arrived = [asyncio.Event() for _ in range(31)]
    arrived[-1].set()

    @jf.op(jf.int32, [])
    async def wait_for_next(i):
        arrived[i].set()
        await arrived[i + 1].wait()
        return i

    with jf.Graph() as graph:
        step = lambda i, total: (i + 1, total + wait_for_next(i))  # noqa: E731
        _, total = jf.while_loop(lambda i, _: i < 30, step, (0, 0), parallel_iterations=3)
    with forced_hand_overs(0, compiled=False, most_polls=1, patience=1_000_000):
        async with jf.Session(graph, jit="off") as session:
            assert await session.run(total, timeout=300) == sum(range(30))


async def test_a_replaced_loop_can_be_saved_between_steps_and_cancelled(tmp_path):
    with jf.Graph() as graph:
        a, b = jf.Variable(np.int64(0)), jf.Variable(np.int64(0))

        def step(i):
            a.assign_add(1)
            b.assign_add(2)
            return i ^ 1

        endless = jf.while_loop(lambda i: i < 2, step, 0)
    with forced_hand_overs(3, compiled=True) as made:
        async with jf.Session(graph, jit="unfused") as session, asyncio.timeout(300):
            run = asyncio.ensure_future(session.run(endless))
            await until(lambda: made)
            await session.save(tmp_path / "state")
            run.cancel()
            with pytest.raises(asyncio.CancelledError):
                await run
            for _ in range(2):
                first, second = await session.run([a, b])
                assert second == 2 * first > 0
                await session.restore(tmp_path / "state")


def test_a_timeout_describes_a_replaced_loop():
    with jf.Graph() as graph:
        endless = jf.while_loop(lambda i: i < 2, lambda i: i ^ 1, 0)
    with forced_hand_overs(4, compiled=True) as made, jf.Session(graph, jit="unfused") as session:
        seconds = 0.1
        while len(made) < 2:
            with pytest.raises(jf.errors.DeadlineExceededError) as caught:
                session.run_sync(endless, timeout=seconds)
            seconds *= 2
    assert "is a compiled loop, in iteration" in str(caught.value)


@pytest.mark.parametrize("outer_trips", [1, 3, 1 << 14])
def test_a_long_first_run_is_replaced_under_default_settings(outer_trips, monkeypatch):
    """No fused plan is ever ready here, so the run begins on the unfused one even if the cache is full."""
    made, take_over = [], Replacement.take_over
    monkeypatch.setattr(Replacement, "take_over", lambda *args: made.append(take_over(*args)))
    monkeypatch.setattr("jitflow.session.tiers.plan.Plan._wanted", lambda *_: ("unfused", False))
    inner_trips = (1 << 28) // outer_trips
    with jf.Graph() as graph:

        def outer(i, total):
            return i + 1, jf.while_loop(lambda j, _: j < inner_trips, lambda j, t: (j + 1, t + 1), (0, total))[1]

        _, total = jf.while_loop(lambda i, _: i < outer_trips, outer, (0, 0))
    with jf.Session(graph) as session:
        assert session.run_sync(total, timeout=300) == inner_trips * outer_trips
    assert made
