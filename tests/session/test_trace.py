import asyncio
import gc
import json

import numpy as np
import pytest

import jitflow as jf
from jitflow.native.storage import blocks_in_use


def recurrence():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [256, 256])
        step = lambda i, y: (i + 1, jf.matmul(y, x, name="product"))  # noqa: E731
        return graph, x, jf.while_loop(lambda i, _: i < 3, step, (0, x), name="steps")[1]


@pytest.mark.parametrize("jit", ["off", "unfused", "fused"])
async def test_each_kernel_is_recorded_with_its_iteration(jit):
    graph, x, y = recurrence()
    trace = jf.Trace()
    async with jf.Session(graph, jit=jit) as session:
        await session.run(y, {x: np.eye(256)})
        await session.run(y, {x: np.eye(256)}, trace=trace)
        await session.run(y, {x: np.eye(256)})
    products = [event for event in trace.events if event.name == "steps/product"]
    assert [(event.frame, event.iteration) for event in products] == [("steps", 0), ("steps", 1), ("steps", 2)]
    assert all(event.duration > 0 and event.device.endswith("CPU:0") for event in products)
    assert trace.runs == 1
    assert 2 * 256 * 256 * 4 <= trace.peak_bytes < 8 * 256 * 256 * 4
    assert "planning" in trace.preparation
    assert ("compiling" in trace.preparation) == (jit != "off")
    assert "steps/product" in trace.summary()


async def test_waits_of_concurrent_calls_are_saved_as_async_entries(tmp_path):
    @jf.op(jf.int32, shape=[])
    async def linger(i):
        await asyncio.sleep(0.01)
        return i

    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [2])
        y = jf.map_fn(linger, x)
    trace = jf.Trace()
    async with jf.Session(graph, jit="off") as session:
        traced = session.make_callable(y, [x]).with_options(trace=trace)
        await asyncio.gather(traced([1, 2]), traced([3, 4]))
    waits = [event for event in trace.events if event.is_wait]
    assert sorted((event.run, event.iteration) for event in waits) == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert min(event.duration for event in waits) >= 0.009
    trace.save(tmp_path / "trace.json")
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(entry["ph"] for entry in entries if "linger" in entry["name"]) == ["b"] * 4 + ["e"] * 4


def test_a_trace_is_bounded_and_keeps_a_failed_run():
    graph, x, y = recurrence()
    with graph:
        failing = jf.gather(y, 300 + jf.size(jf.where(y > 5)))
    trace = jf.Trace(max_events=4)
    with jf.Session(graph, jit="off") as session:
        for _ in range(2):
            with pytest.raises(jf.errors.InvalidArgumentError):
                session.run_sync(failing, {x: np.eye(256)}, trace=trace)
    assert (trace.runs, len(trace.events)) == (2, 4)
    assert trace.dropped > 10
    assert "did not fit" in trace.summary()


def counting_loops(count):
    """Independent loops of products that are too small to be shared between threads."""
    with jf.Graph() as graph:
        n, x = jf.placeholder(jf.int32, []), jf.placeholder(jf.float32, [24, 24])
        step = lambda i, y: (i + 1, jf.matmul(y, x, name="product"))  # noqa: E731
        ys = [jf.while_loop(lambda i, _: i < n, step, (0, x + k), name=f"loop{k}")[1] for k in range(count)]
    return graph, [n, x], ys


@pytest.mark.parametrize("steps", [3, 5000])
async def test_a_callable_keeps_every_event_of_loops_that_run_in_parallel(steps):
    graph, feeds, ys = counting_loops(2)
    values, trace = (np.int32(steps), np.eye(24, dtype=np.float32)), jf.Trace()
    async with jf.Session(graph, jit="fused", threads=2) as session:
        function = session.make_callable(ys, feeds)
        await function(*values)
        results = await function.with_options(trace=trace)(*values)
    np.testing.assert_array_equal(results, [np.eye(24), np.eye(24) + 1])
    for loop in ("loop0", "loop1"):
        assert [event.iteration for event in trace.events if event.name == f"{loop}/product"] == list(range(steps))
        (whole,) = (event for event in trace.events if event.name == loop and not event.is_resumed)
        assert f"{loop}/product" in whole.fused
    assert (trace.runs, trace.dropped) == (1, 0)
    assert 24 * 24 * 4 <= trace.peak_bytes < 20 * 24 * 24 * 4


async def test_traced_runs_give_their_logs_back():
    graph, feeds, ys = counting_loops(2)
    trace, x = jf.Trace(max_events=3000), np.eye(24, dtype=np.float32)

    async def run_some():
        async with jf.Session(graph, jit="fused", threads=2) as session:
            traced = session.make_callable(ys, feeds).with_options(trace=trace, timeout=0.05)
            await traced.warm_up(0, x)
            await traced(np.int32(2), x)
            with pytest.raises(TimeoutError):
                await traced(np.int32(2**31 - 1), x)

    await run_some()
    gc.collect()
    before = blocks_in_use()
    await run_some()
    gc.collect()
    assert blocks_in_use() == before
    assert (trace.runs, len(trace.events)) == (4, 3000)
    assert trace.dropped > 0
