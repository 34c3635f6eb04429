import asyncio

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.testing import shuffled_schedule
from tests.support.waiting import FOR_EVER, Gate, nothing_left_behind, until


async def collected(session, tensors, feeds=None, **options):
    async with session.stream(tensors, feeds, **options) as values:
        return [value async for value in values]


def sums():
    """Gives n, the results, and the tensors inside the loop by name."""
    inside = {}

    def test(i, total):
        inside["test"] = i < n
        return inside["test"]

    def even(i):
        inside["half"] = i // 2
        return inside["half"]

    def body(i, total):
        inside["i"], inside["square"] = i, i * i
        jf.cond(i % 2 == 0, lambda: even(i), lambda: i)
        return i + 1, total + inside["square"]

    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [])
        results = jf.while_loop(test, body, (np.int64(0), np.int64(0)), parallel_iterations=4)
    return graph, n, results, inside


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_results_and_inner_tensors_come_in_order(jit):
    graph, n, (count, total), inside = sums()
    async with jf.Session(graph, jit=jit) as session:
        async with session.stream({"i": inside["i"], "sum": total}, {n: 4}, fetches=[count, total]) as values:
            assert [(each["i"], each["sum"]) async for each in values] == [(0, 0), (1, 1), (2, 5), (3, 14)]
            assert await values.result() == [4, 14]
        assert await values.result() == [4, 14]
        assert await collected(session, total, {n: 0}) == []
        assert await collected(session, inside["half"], {n: 7}, buffer=0) == [0, 1, 2, 3]
        assert await collected(session, inside["test"].name, {n: 2}) == [True, True, False]


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_nested_loops_in_branches(jit):
    pairs = []

    def inner(i):
        def body(j):
            pairs.append(i * 10 + j)
            return j + 1

        return jf.while_loop(lambda j: j < i, body, 0)

    def outer(i, total):
        return i + 1, total + jf.cond(i != 2, lambda: inner(i), lambda: 0)

    with jf.Graph() as graph:
        taken = jf.placeholder(jf.bool, [])
        total = jf.cond(taken, lambda: jf.while_loop(lambda i, _: i < 5, outer, (0, 0))[1], lambda: -1)
    async with jf.Session(graph, jit=jit) as session:
        for seed in range(3):
            with shuffled_schedule(seed):
                assert await collected(session, pairs[0], {taken: True}) == [10, 30, 31, 32, 40, 41, 42, 43]
        async with session.stream(pairs[0], {taken: False}, fetches=total) as values:
            assert ([value async for value in values], await values.result()) == ([], -1)


async def test_iterations_that_finish_out_of_order_are_given_in_order():
    finished, inside = [], []

    @jf.op(jf.int32, shape=[])
    async def backwards(i):
        await until(lambda: len(finished) == 5 - i)
        finished.append(int(i))
        return i

    with jf.Graph() as graph:
        jf.map_fn(lambda i: inside.append(backwards(i)) or inside[0], jf.range(6))
    async with jf.Session(graph, jit="off") as session:
        assert await collected(session, inside[0]) == list(range(6))
    assert finished == [5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_a_slow_reader_holds_the_loop_back_and_its_effects_happen(jit):
    inside = []

    def body(i):
        steps.assign_add(1)
        inside.append(i * 2)
        return i + 1

    with jf.Graph() as graph:
        steps = jf.Variable(0)
        jf.while_loop(lambda i: i >= 0, body, 0, parallel_iterations=3)
    async with jf.Session(graph, jit=jit) as session, session.stream(inside[0], buffer=2) as values:
        assert [await anext(values) for _ in range(5)] == [0, 2, 4, 6, 8]
        await until(lambda: "waits for the stream's reader" in session.dump_state())
        await asyncio.sleep(0.05)
        assert 5 + 2 <= await session.run(steps) <= 5 + 2 + 3


async def test_leaving_the_block_cancels_the_run_and_waits_for_its_ops():
    async def use():
        gate = Gate()
        with jf.Graph() as graph:
            count = jf.while_loop(lambda i: i < 9, lambda i: jf.cond(i < 2, lambda: i, lambda: gate.op(i)) + 1, 0)
        async with jf.Session(graph, jit="off") as session:
            async with session.stream(count) as values:
                assert [await anext(values), await anext(values)] == [1, 2]
                await gate.reached()
            assert (gate.cleaned, session.dump_state()) == (1, "0 runs in flight")
            with pytest.raises(errors.CancelledError, match="left"):
                await values.result()
            async with session.stream(count):
                pass

    with nothing_left_behind():
        await use()


async def test_result_finishes_a_run_whose_values_are_not_read():
    graph, n, (count, total), _ = sums()
    async with jf.Session(graph, jit="off") as session, session.stream(count, {n: 30}, fetches=total) as values:
        assert await values.result() == sum(i * i for i in range(30))
        assert [value async for value in values] == list(range(1, 31))


async def test_a_failure_comes_after_the_values_before_it():
    seen = []
    with jf.Graph() as graph:
        body = lambda i, _: (i + 1, jf.gather([5, 6, 7], i))  # noqa: E731
        _, picked = jf.while_loop(lambda i, _: i < 9, body, (0, 0), parallel_iterations=1)
    async with jf.Session(graph, jit="off") as session, session.stream(picked, buffer=8) as values:
        await until(lambda: session.dump_state() == "0 runs in flight")
        with pytest.raises(errors.InvalidArgumentError, match="iteration 3"):
            async for value in values:
                seen.append(value)
    assert seen == [5, 6, 7]


async def test_a_timeout_or_a_close_ends_a_stream():
    graph, n, (count, _), _ = sums()
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(errors.DeadlineExceededError):
            await collected(session, count, {n: FOR_EVER}, timeout=0.05)
        async with session.stream(count, {n: FOR_EVER}) as values:
            await session.close()
            with pytest.raises(errors.UnavailableError):
                await values.result()


async def test_streams_of_one_plan_are_kept_apart():
    graph, n, (count, _), _ = sums()
    async with jf.Session(graph, jit="off") as session:
        both = await asyncio.gather(collected(session, count, {n: 3}), collected(session, count, {n: 5}))
    assert both == [[1, 2, 3], [1, 2, 3, 4, 5]]


async def test_what_cannot_be_streamed_is_refused_on_entering():
    graph, n, (count, _), _ = sums()
    with graph:
        after, other = count + 1, jf.while_loop(lambda i: i < 3, lambda i: i + 1, 0)
    async with jf.Session(graph, jit="off") as session:
        for tensors, feeds, options, message in [
            (after, {n: 1}, {}, "neither inside a loop"),
            (n, {n: 1}, {}, "neither inside a loop"),
            ([count, other], {n: 1}, {}, "follows one loop"),
            (count.node, {n: 1}, {}, "only tensors"),
            (count, {n: "text"}, {}, "cannot feed"),
            (count, {}, {}, "lacks a feed"),
            (count, {n: 1}, {"buffer": -1}, "buffer"),
        ]:
            with pytest.raises(errors.InvalidArgumentError, match=message):
                async with session.stream(tensors, feeds, **options):
                    pass
        with pytest.raises(errors.FailedPreconditionError, match="async with"):
            await anext(session.stream(count, {n: 1}))
        assert session.dump_state() == "0 runs in flight"
