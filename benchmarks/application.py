"""Measure what an async application sees of jitflow: overlap, event-loop lag, cancellation, memory, growth.

    python benchmarks/application.py [MEASURE ...]

Each measure runs in a process of its own and has a target; the exit status is 1 if any is missed.
Where bare asyncio can do the same work, the figure is a ratio to it in the same run.
"""

from __future__ import annotations

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import numpy as np

import jitflow as jf

Measure = Callable[[], Awaitable[float]]
MEASURES: dict[str, tuple[Measure, float]] = {}


def at_most(target: float) -> Callable[[Measure], Measure]:
    def register(measure: Measure) -> Measure:
        MEASURES[measure.__name__] = measure, target
        return measure

    return register


async def best(work: Callable[[], Awaitable[Any]], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        await work()
        times.append(time.perf_counter() - start)
    return min(times)


async def warmed(session: Any, fetch: Any, feed: Any, value: Any) -> Any:
    function = session.make_callable(fetch, [feed])
    await function.warm_up(value)
    return function


def sleeper(seconds: float) -> Callable[[Any], Awaitable[Any]]:
    async def wait(value: Any) -> Any:
        await asyncio.sleep(seconds)
        return value

    return wait


def logistic_loop() -> tuple[Any, Any, Any]:
    """A graph whose run takes as long as `n` says; no optimizer can shorten it."""
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [])
        start = (jf.constant(0, jf.int64), jf.constant(np.linspace(0.1, 0.9, 16, dtype=np.float32)))
        _, x = jf.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, 3.7 * x * (1.0 - x)), start)
    return graph, n, x


@at_most(1.15)
async def overlap() -> float:
    """1,000 iterations await 20 ms each, 100 at a time: time over bare asyncio's"""
    wait, values = sleeper(0.02), np.arange(1000, dtype=np.float32)
    wait_op, slots = jf.op(jf.float32, shape=[])(wait), asyncio.Semaphore(100)

    async def bare(value: Any) -> Any:
        async with slots:
            return await wait(value) * 2

    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None])
        y = jf.map_fn(lambda value: wait_op(value) * 2.0, x, parallel_iterations=100)
    async with jf.Session(graph) as session:
        function = await warmed(session, y, x, values)
        np.testing.assert_array_equal(await function(values), values * 2)
        return await best(lambda: function(values)) / await best(lambda: asyncio.gather(*map(bare, values)))


@at_most(3.0)
async def await_cost() -> float:
    """10,000 dependent async ops in a loop: time over one asyncio task each"""
    wait, count = sleeper(0), np.int32(10_000)
    wait_op = jf.op(jf.int32, shape=[])(wait)

    async def bare() -> None:
        i = np.int32(0)
        while i < count:
            i = await asyncio.create_task(wait(i)) + 1

    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])
        i, _ = jf.while_loop(lambda i, _: i < n, lambda i, k: (wait_op(i) + 1, k), (0, 0))
    async with jf.Session(graph) as session:
        function = await warmed(session, i, n, count)
        assert await function(count) == count
        return await best(lambda: function(count)) / await best(bare)


@at_most(3.0)
async def crowd() -> float:
    """10,000 runs in flight, each awaiting 100 ms: time over bare asyncio's"""
    wait, values = sleeper(0.1), np.arange(10_000, dtype=np.float32)
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [])
        y = jf.op(jf.float32, shape=[])(wait)(x * 2.0) + 1.0
    async with jf.Session(graph) as session:
        function = await warmed(session, y, x, values[0])
        np.testing.assert_array_equal(await asyncio.gather(*map(function, values)), values * 2 + 1)
        ours = await best(lambda: asyncio.gather(*map(function, values)))
        return ours / await best(lambda: asyncio.gather(*map(wait, values)))


@at_most(20.0)
async def loop_lag() -> float:
    """worst event-loop stall in ms, from an empty cache through compiling to a one-second run"""
    graph, n, x = logistic_loop()
    worst = 0.0

    async def heartbeat() -> None:
        nonlocal worst
        while True:
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            worst = max(worst, time.perf_counter() - start - 0.001)

    async with jf.Session(graph) as session:
        beating = asyncio.create_task(heartbeat())
        await asyncio.sleep(0)
        await session.run(x, {n: 10})
        function, count = await warmed(session, x, n, np.int64(10)), 10
        while await best(lambda: function(np.int64(count)), rounds=1) < 1.0:  # noqa: B023
            count *= 4
        await asyncio.sleep(0.01)
        beating.cancel()
    return worst * 1e3


@at_most(10.0)
async def cancel() -> float:
    """CPU time in ms that an endless compiled loop still uses after its task is cancelled"""
    graph, n, x = logistic_loop()
    async with jf.Session(graph) as session:
        function = await warmed(session, x, n, np.int64(10))
        task = asyncio.ensure_future(function(np.int64(2**62)))
        await asyncio.sleep(0.3)
        start = time.process_time()
        task.cancel()
        await asyncio.sleep(0.5)
        used = time.process_time() - start
        assert task.cancelled()
        assert (await function(np.int64(10))).shape == (16,)
        return used * 1e3


@at_most(0.34)
async def batching() -> float:
    """512 concurrent one-row calls of a 1024-wide MLP: time batched over time unbatched"""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((512, 1, 1024), dtype=np.float32)
    with jf.Graph() as graph:
        y = x = jf.placeholder(jf.float32, [None, 1024])
        for _ in range(3):
            y = jf.tanh(jf.matmul(y, rng.standard_normal((1024, 1024), dtype=np.float32) / 32))
    async with jf.Session(graph) as session:
        function = await warmed(session, y, x, rows[0])
        await function.warm_up(rows[:64, 0])
        batched = function.batched(max_batch_size=64, max_delay=0.002)
        np.testing.assert_allclose(
            np.concatenate(await asyncio.gather(*map(batched, rows))), await function(rows[:, 0]), atol=1e-4
        )
        ours = await best(lambda: asyncio.gather(*map(batched, rows)))
        return ours / await best(lambda: asyncio.gather(*map(function, rows)))


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


@at_most(5.0)
async def memory() -> float:
    """MB gained over 50,000 good runs, 5,000 failed ones, 200 timeouts and a loop of 1,000,000 iterations"""
    graph, n, x = logistic_loop()
    with graph:
        picked = jf.gather(x * np.ones((4096, 1), np.float32), n * 1000)

    async def mix(scale: int) -> None:
        for _ in range(500 * scale):
            await session.run(x, {n: 3})
        for _ in range(50 * scale):
            await fails(session.run(picked, {n: 5}), jf.errors.InvalidArgumentError)
        for _ in range(2 * scale):
            await fails(session.run(picked, {n: 2**40}, timeout=0.005), jf.errors.DeadlineExceededError)
        await session.run(x, {n: 10_000 * scale})

    async with jf.Session(graph, jit="unfused") as session:
        await warmed(session, x, n, np.int64(3))
        await warmed(session, picked, n, np.int64(3))
        await mix(5)
        before = resident_mb()
        await mix(100)
        return resident_mb() - before


async def fails(run: Awaitable[Any], error: type[Exception]) -> None:
    try:
        await run
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")


@at_most(25.0)
async def growth() -> float:
    """building, opening and first running 100,000 nodes: time over that for 10,000 (10 is linear, 100 quadratic)"""

    async def first_run(nodes: int) -> None:
        with jf.Graph() as graph:
            y = x = jf.placeholder(jf.int64, [])
            for _ in range(nodes // 2):
                y = jf.maximum(y + x, x)
        async with jf.Session(graph) as session:
            assert await session.run(y, {x: 1}) == nodes // 2 + 1

    small, large = [await best(lambda: first_run(nodes), rounds=2) for nodes in (10_000, 100_000)]  # noqa: B023
    assert large < 30, f"100,000 nodes took {large:.0f} s"
    return large / small


def measure_apart(name: str) -> bool:
    measure, target = MEASURES[name]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | ({"JITFLOW_CACHE_DIR": empty} if name == "loop_lag" else {})
        command = [sys.executable, __file__, "--here", name]
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, check=True)
        except subprocess.TimeoutExpired:
            figure, held = "no answer in 300 s", False
        except subprocess.CalledProcessError as error:
            figure, held = (error.stderr.splitlines() or [f"exit {error.returncode}"])[-1][:120], False
        else:
            value = float(done.stdout.split()[-1])
            figure, held = f"{value:.2f}", value <= target
    print(f"{'ok  ' if held else 'MISS'} {name:<11}{figure:>9} (at most {target:g})  {measure.__doc__}", flush=True)
    return held


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        print(asyncio.run(MEASURES[sys.argv[2]][0]()))
    else:
        missed = [name for name in sys.argv[1:] or MEASURES if not measure_apart(name)]
        print(f"missed: {', '.join(missed) or 'none'}")
        sys.exit(bool(missed))
