"""Which tier a plan's first runs get, and how that is reported."""

import asyncio
import io
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import jitflow as jf
from jitflow.fusion import pipeline
from jitflow.native.loader import LOADER
from jitflow.sched import backoff
from jitflow.session.tiers import progress
from tests.support.waiting import until


def halving():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [3])
        return graph, x, jf.while_loop(lambda i, _: i < 4, lambda i, y: (i + 1, y * 0.5), (0, x))[1]


def tier_lines(session, *arguments):
    return [line.strip() for line in session.explain(*arguments).partition("\nPasses:")[0].splitlines()[1:]]


@pytest.fixture
def may_fuse(monkeypatch):
    """Holds fusion up on the background thread, until it is set."""
    event, fused_graph = threading.Event(), pipeline.fused_graph

    def held_up(*args, **options):
        if threading.current_thread().name == "jitflow-tier":
            event.wait(60)
        return fused_graph(*args, **options)

    monkeypatch.setattr(pipeline, "fused_graph", held_up)
    yield event
    event.set()


async def test_a_second_run_has_the_fused_code_that_is_cached_and_compiles_nothing(monkeypatch):
    graph, x, y = halving()
    async with jf.Session(graph, jit="fused") as session:
        await session.run(y, {x: np.ones(3)})
    queued = []
    monkeypatch.setattr("jitflow.sched.loop_watcher.FIRST_REVIEW", 1 << 60)  # a loaded machine makes any run long
    monkeypatch.setattr("jitflow.session.tiers.plan._PATIENCE_SECONDS", 60)
    monkeypatch.setattr(LOADER._queue, "put", lambda unit, rank: queued.append(unit))
    async with jf.Session(graph) as session:
        function = session.make_callable(y, [x])
        await function(np.ones(3))
        monkeypatch.setattr(function._plan.unfused, "numpy_kernel", None)
        assert (await function(np.full(3, 16))).tolist() == [1, 1, 1]
        assert tier_lines(session, y, [x]) == ["now: fused for these shapes"]
    assert not queued


async def test_a_run_does_not_wait_long_for_its_code_and_explain_says_what_is_missing(may_fuse):
    graph, x, y = halving()
    async with jf.Session(graph) as session:
        assert tier_lines(session, y, [x]) == ["now: interpreted", "waits for: its first run"]
        for _ in range(2):
            assert (await session.run(y, {x: np.full(3, 16)})).tolist() == [1, 1, 1]
        now, waiting = tier_lines(session, y, {x: np.ones(3)})
        assert "fused for" not in now
        assert waiting == "waits for: fused for these shapes, optimising the graph"
        may_fuse.set()
        await session.make_callable(y, [x]).warm_up(np.ones(3))
        assert tier_lines(session, y, {x: np.ones(3)}) == ["now: fused for these shapes"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("stream", [Terminal, Notebook])
async def test_a_long_wait_for_the_compiler_is_shown_and_then_erased(stream, may_fuse, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    graph, x, y = halving()
    async with jf.Session(graph, jit="fused") as session, asyncio.timeout(120):
        running = asyncio.create_task(session.run(y, {x: np.ones(3)}))
        while "s, optimising the graph" not in sys.stderr.getvalue():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        may_fuse.set()
        await running
        *_, shown, erased, rest = sys.stderr.getvalue().split("\r")
    assert (erased, rest) == (" " * len(shown.rstrip()), "")


@pytest.mark.parametrize(("stream", "quiet_seconds"), [(io.StringIO, 0), (Terminal, 600)])
async def test_nothing_is_shown_in_a_log_or_for_a_short_wait(stream, quiet_seconds, may_fuse, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    graph, x, y = halving()
    async with jf.Session(graph, jit="fused") as session:
        asyncio.get_running_loop().call_later(0.3, may_fuse.set)
        await session.run(y, {x: np.ones(3)})
    assert not sys.stderr.getvalue()


@pytest.mark.parametrize(("fed", "is_long"), [(3, False), (1_000_000, True)])
async def test_a_first_run_that_is_bound_to_be_long_has_cached_code_from_its_start(fed, is_long, monkeypatch):
    monkeypatch.setattr("jitflow.session.tiers.plan._PATIENCE_SECONDS", 60)
    monkeypatch.setattr("jitflow.session.tiers.plan._HEAD_START_SECONDS", 30)
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int32, [])
        total = jf.while_loop(lambda i, t: (i < n) & (t >= 0), lambda i, t: (i + 1, t + 2), (0, 0))[1]
    async with jf.Session(graph, jit="fused") as session:
        await session.run(total, {n: 1})
    async with jf.Session(graph) as session:
        assert await session.run(total, {n: fed}) == 2 * fed
        (plan,) = session._planner.tiering.plans
        assert not plan.unfused._numpy_kernels if is_long else plan.unfused._numpy_kernels
        assert tier_lines(session, total, [n])[0] == ("now: fused for these shapes" if is_long else "now: interpreted")


def test_a_slow_run_pauses_only_while_that_helps_and_within_its_allowance(monkeypatch):
    now = 0.0

    def sleep(seconds):
        nonlocal now
        now += seconds

    monkeypatch.setattr(backoff, "time", SimpleNamespace(monotonic=lambda: now, sleep=sleep))
    monkeypatch.setattr(backoff, "LOADER", SimpleNamespace(fills_every_core=False))
    monkeypatch.setattr(backoff, "_preparing", set())
    assert backoff.pause(0.02, 1, lambda: True) == 0
    with backoff.preparing():
        assert backoff.pause(0.02, 1, lambda: True) == pytest.approx(0.2, abs=0.003)
        assert backoff.pause(0.02, backoff.allowance(9, timeout=0.4), lambda: True) == pytest.approx(0.05, abs=0.003)
        assert backoff.pause(0.02, 1, lambda: False) == 0


@pytest.fixture
def large_model(monkeypatch):
    monkeypatch.setattr("jitflow.session.tiers.plan._PATIENCE_SECONDS", 60)
    monkeypatch.setattr("jitflow.session.tiers.plan._LARGE_MODEL_BYTES", 1000)
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [2, 20])
        y = jf.tanh(x @ np.eye(20, dtype=np.float32))
    return graph, x, y


async def test_a_large_model_has_cached_code_from_its_first_run(large_model):
    graph, x, y = large_model
    for jit in ("fused", "auto"):
        async with jf.Session(graph, jit=jit) as session:
            np.testing.assert_allclose(await session.run(y, {x: np.ones((2, 20))}), np.tanh(1), 1e-6)
            assert tier_lines(session, y, [x])[0] == "now: fused for these shapes"


async def test_a_large_model_loads_its_unfused_kernels_only_while_it_lacks_fused_code(large_model, monkeypatch):
    graph, x, y = large_model
    async with jf.Session(graph, jit="fused") as session:
        await session.run(y, {x: np.ones((2, 20))})
    async with jf.Session(graph) as session:
        await session.run(y, {x: np.ones((2, 20))})
        (plan,) = session._planner.tiering.plans
        assert "unfused" not in plan._tiers
    monkeypatch.setattr("jitflow.session.tiers.tier.Tier.finish", lambda tier, failure: None)  # it never arrives
    async with jf.Session(graph) as session:
        await session.run(y, {x: np.ones((2, 20))})
        (plan,) = session._planner.tiering.plans
        await until(lambda: "unfused" in plan._tiers)
