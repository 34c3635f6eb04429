"""Pieces for tests of runs that are under way."""

import asyncio
import contextlib
import gc
import threading
import time

import jitflow as jf
from jitflow.native.storage import blocks_in_use

FOR_EVER = 2**62
PATIENCE_SECONDS = 30


def counting_loop():
    """A graph whose run takes as long as `n` says, and gives `n`. No optimiser can shorten it."""
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [], name="n")
        start = jf.constant(0, jf.int64), jf.constant([0.1, 0.7])
        count, x = jf.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, 3.7 * x * (1.0 - x)), start)
        total = jf.add(count, jf.cast(x[0] > 2, jf.int64), name="total")
    return graph, n, total


class Gate:
    """Its op returns its input once the gate is open. If it is cancelled, it takes a while to clean up."""

    def __init__(self, **options):
        self.entered = self.cleaned = 0
        self.is_open = False

        async def gate(x):
            self.entered += 1
            try:
                await until(lambda: self.is_open)
            finally:
                await asyncio.sleep(0.005)
                self.cleaned += 1
            return x

        self.op = jf.op(jf.int32, **options)(gate)

    async def reached(self, count=1):
        await until(lambda: self.entered >= count)


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def session_threads():
    """Those that load and compile code serve the whole process, so they are left out."""
    names = ("jitflow-run", "jitflow-op", "jitflow-plan", "jitflow-tier", "jitflow-loop")
    return {thread for thread in threading.enumerate() if thread.name in names}


@contextlib.contextmanager
def nothing_left_behind():
    """All that the block makes must be out of reach when it ends."""

    def tasks():
        return asyncio.all_tasks() if asyncio._get_running_loop() else set()

    gc.collect()
    blocks, threads, tasks_before = blocks_in_use(), session_threads(), tasks()
    yield
    assert tasks() <= tasks_before
    assert session_threads() <= threads
    gc.collect()
    assert blocks_in_use() <= blocks
