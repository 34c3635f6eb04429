"""Frames and dead tensors, on graphs that the builder would not make."""

import asyncio

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors

pytestmark = pytest.mark.parametrize("jit", ["off", "unfused", "fused"])


def add(op, *inputs, name=None, after=(), **attrs):
    node = inputs[0].graph.add_node(op, inputs, attrs, name=name, control_inputs=after)
    return node.outputs[0] if len(node.outputs) == 1 else node.outputs


def enter(x, *, is_constant=False, parallel_iterations=10):
    return add("Enter", x, frame_name="frame", is_constant=is_constant, parallel_iterations=parallel_iterations)


def counting_loop(start, limit, step, parallel_iterations=10):
    """Returns the Exit, and the counter as the body sees it."""
    first = enter(start, parallel_iterations=parallel_iterations)
    limit, step = (enter(x, is_constant=True, parallel_iterations=parallel_iterations) for x in (limit, step))
    merged = add("Merge", first, first)[0]
    done, going = add("Switch", merged, add("LoopCond", add("Less", merged, limit)))
    start.graph._set_input(merged.node, 1, add("NextIteration", add("AddV2", going, step))._port)
    return add("Exit", done), going


async def run(graph, jit, fetches, feeds=None, **options):
    async with jf.Session(graph, jit=jit) as session:
        return await session.run(fetches, feeds, **options)


@pytest.mark.parametrize("taken", [False, True])
async def test_a_merge_names_its_live_input_and_ignores_a_dead_control_input(jit, taken):
    with jf.Graph() as graph:
        predicate = jf.placeholder(jf.bool, [])
        if_false, if_true = add("Switch", jf.constant(5), predicate)
        merged = add("Merge", if_false + 1, if_true + 2, after=[add("Identity", if_true).node])
    assert await run(graph, jit, merged, {predicate: taken}) == [6 + taken, int(taken)]


async def test_a_dead_fetch_is_an_error_and_a_dead_target_is_skipped(jit):
    with jf.Graph() as graph:
        predicate = jf.placeholder(jf.bool, [])
        dead = add("Identity", add("Switch", jf.constant(5), predicate)[1], name="untaken")
    assert await run(graph, jit, [], {predicate: False}, targets=[dead.node]) == []
    with pytest.raises(errors.InvalidArgumentError, match="untaken") as raised:
        await run(graph, jit, dead, {predicate: False})
    assert raised.value.node == "untaken"


@pytest.mark.parametrize(("taken", "expected"), [(False, -1), (True, 6)])
async def test_a_loop_that_is_entered_dead_has_a_dead_exit(jit, taken, expected):
    with jf.Graph() as graph:
        predicate = jf.placeholder(jf.bool, [])
        skipped, start = add("Switch", jf.constant(0), predicate)
        result = add("Merge", skipped - 1, counting_loop(start, jf.constant(5), jf.constant(2))[0])[0]
    assert await run(graph, jit, result, {predicate: taken}) == expected


async def test_an_invariant_may_come_from_another_loop_of_the_same_name(jit):
    with jf.Graph() as graph:
        limit = jf.placeholder(jf.int32, [])
        step = counting_loop(jf.constant(0), limit, jf.constant(3))[0]
        result = counting_loop(jf.constant(1), jf.constant(20), step)[0]
    assert await run(graph, jit, result, {limit: 7}) == 28


@pytest.mark.parametrize("parallel_iterations", [1, 2, 5])
async def test_parallel_iterations_is_kept_exactly(jit, parallel_iterations):
    waiting, most = set(), 0

    @jf.op(jf.int32, shape=[])
    async def linger(i):
        nonlocal most
        waiting.add(int(i))
        most = max(most, len(waiting))
        await asyncio.sleep(0.02)
        waiting.remove(int(i))
        return i

    with jf.Graph() as graph:
        result = jf.map_fn(linger, jf.range(8), parallel_iterations=parallel_iterations)
    np.testing.assert_array_equal(await run(graph, jit, result), np.arange(8))
    assert most == parallel_iterations


async def test_a_run_that_can_never_finish_says_what_it_waits_for(jit):
    with jf.Graph() as graph:
        limit = jf.placeholder(jf.int32, [])
        result, counter = counting_loop(jf.constant(0), limit, jf.constant(1), parallel_iterations=2)
        late = enter(add("Identity", result + 1, name="too_late"), is_constant=True, parallel_iterations=2)
        reader = add("AddV2", counter, late, name="reader")
    async with jf.Session(graph, jit=jit) as session:
        with pytest.raises(errors.FailedPreconditionError, match=r"(?s)never finish.*iteration 1.*'reader'"):
            await session.run(result, {limit: 5}, targets=[reader.node])
        assert await session.run(result, {limit: 1}, targets=[reader.node]) == 1


async def test_an_error_names_its_node_and_iterations_and_the_next_run_works(jit):
    def inner(i, total):
        def step(j, total):
            return j + 1, total + jf.floordiv(100, 10 * i + j - bad, name="divide")

        return i + 1, jf.while_loop(lambda j, _: j < 4, step, (0, total), name="inner")[1]

    with jf.Graph() as graph:
        bad = jf.placeholder(jf.int32, [])
        total = jf.while_loop(lambda i, _: i < 3, inner, (0, 0), name="outer")[1]
    async with jf.Session(graph, jit=jit) as session:
        with pytest.raises(errors.InvalidArgumentError, match=r"iteration 3 of .*inner.*iteration 2 of") as raised:
            await session.run(total, {bad: 23})
        assert raised.value.node.endswith("divide")
        assert await session.run(total, {bad: -1}) == sum(100 // (10 * i + j + 1) for i in range(3) for j in range(4))


async def test_a_timeout_stops_an_endless_inner_loop(jit):
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [])
        zero = jf.constant(0, jf.int64)

        def spin(x):
            return jf.while_loop(lambda k, _: k < n, lambda k, x: (k + 1, 3.7 * x * (1.0 - x)), (zero, x))[1]

        result = jf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, spin(x)), (0, 0.5))[1]
    async with jf.Session(graph, jit=jit) as session:
        await session.run(result, {n: 0})
        with pytest.raises(errors.DeadlineExceededError):
            await session.run(result, {n: 2**62}, timeout=0.05)
        assert await session.run(result, {n: 0}) == 0.5


async def test_a_long_chain_needs_no_recursion(jit):
    with jf.Graph() as graph:
        y = x = jf.placeholder(jf.int64, [])
        for _ in range(1500):
            y = jf.maximum(y + x, x)
    assert await run(graph, jit, y, {x: 1}) == 1501


async def test_a_large_result_is_the_callers_own(jit):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None])
        doubled = x + x
    given = np.arange(100_000, dtype=np.float32)
    first, twin, fed = await run(graph, jit, [doubled, doubled, x], {x: given})
    only = await run(graph, jit, doubled, {x: given})
    first[:], fed[:] = 0, 0
    np.testing.assert_array_equal(twin, 2 * np.arange(100_000))
    np.testing.assert_array_equal(only, 2 * given)
    assert only.flags.writeable


async def test_denormals_count_as_zero_inside_a_run_only(jit):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [2])
        tiny = x * 1e-20
    assert list(await run(graph, jit, tiny, {x: [1e-20, 1.0]})) == [0, np.float32(1e-20)]
    assert np.float32(1e-20) * np.float32(1e-20) > 0


async def test_strings_of_every_kind_go_in_and_come_back_as_bytes(jit):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.string)
    given = [np.array([[b"a\0", b""], [b"\xff" * 300, b"d"]], object), np.array([b"b", "é"], object), "c", []]
    expected = [[[b"a\0", b""], [b"\xff" * 300, b"d"]], [b"b", "é".encode()], b"c", []]
    async with jf.Session(graph, jit=jit) as session:
        echo = session.make_callable(x, [x])
        assert [(await echo(value)).tolist() for value in given * 2] == expected * 2
        with pytest.raises(errors.InvalidArgumentError, match="expected str or bytes, got int"):
            await echo(np.array([b"b", 5], object))
