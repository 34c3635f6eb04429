"""Many threads in one Session. They overlap most on free-threaded Python."""

import asyncio
import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitflow as jf
from jitflow.sched.workers import Workers
from tests.support.waiting import FOR_EVER

THREADS = 6


def on_each_thread(work):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(lambda number: asyncio.run(work(number)), range(THREADS)))


@pytest.mark.parametrize(("jit", "calls"), [("off", 50), ("unfused", 10_000)])
def test_each_thread_gets_its_own_answers_and_no_update_is_lost(jit, calls):
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int64, [None])
        hits = jf.Variable(np.int64(0))
        with jf.control_dependencies([hits.assign_add(1)]):
            doubled = x + x

    async def work(number):
        trace_some = function.with_options(trace=trace)
        for call in range(calls):
            feed = np.full(number + 1, call)
            assert (await (function if call % 10 else trace_some)(feed)).tolist() == [2 * call] * (number + 1)

    with jf.Session(graph, jit=jit) as session:
        function, trace = session.make_callable(doubled, [x]), jf.Trace()
        on_each_thread(work)
        assert session.run_sync(hits) == THREADS * calls
        assert trace.runs == THREADS * calls // 10


@pytest.mark.parametrize("jit", ["off", "unfused"])
def test_looking_at_runs_while_they_end_stops_no_other(jit):
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [])
        count = jf.while_loop(lambda i: i < n, lambda i: i + 1, np.int64(0))

    async def work(number):
        for _ in range(20):
            with contextlib.suppress(jf.errors.DeadlineExceededError):
                await session.run(count, {n: FOR_EVER}, timeout=0.002)
            assert "in flight" in session.dump_state()
            assert await session.run(count, {n: number}) == number

    with jf.Session(graph, jit=jit) as session:
        on_each_thread(work)


def test_a_worker_thread_does_not_keep_its_starters_context_variables():
    variable, workers = contextvars.ContextVar("variable", default="unset"), Workers("test", 1)
    token = variable.set("a caller's")
    try:
        assert workers.call(variable.get).result() == "unset"
    finally:
        variable.reset(token)
        workers.close()
