import asyncio
import contextlib
import gc
import os
import runpy
import signal
import sys
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st

import jitflow as jf
from jitflow import errors
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.session.devices.cluster import client as cluster_client
from jitflow.session.devices.cluster.serialisation import Report, on_local_clock
from tests.support.placing import check_scattered_program
from tests.support.programs import looping_programs, programs
from tests.support.waiting import FOR_EVER, until

WORKERS = ["/job:worker/task:0", "/job:worker/task:1"]
ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture(scope="module")
def client():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # the workers cannot import this module
    with LocalCluster(n_workers=2, threads_per_worker=1, **ON_LOOPBACK) as cluster, Client(cluster) as client:
        yield client
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def open_session(graph, client):
    return jf.Session(graph, cluster=client, jit="off", allow_soft_placement=False)


def held_by(dask_worker):
    """For each session: how many plans, runs and rendezvous the worker holds."""
    extension = dask_worker.extensions.get("jitflow")
    return (
        [(len(hosted.plans), len(hosted.runs), len(hosted.rendezvous)) for hosted in extension.sessions.values()]
        if extension
        else []
    )


async def until_each_holds(client, held):
    await until(lambda: all(each == held for each in client.run(held_by).values()))


def process_of(client, task):
    return dict(client.run(lambda dask_worker: (dask_worker.name, os.getpid())).values())[task]


def counting_across_workers():
    """Worker 0 counts the iterations. Worker 1 adds them up in a variable."""
    with jf.Graph() as graph:
        n = jf.placeholder(jf.int64, [], name="n")
        with jf.device(WORKERS[1]):
            total = jf.Variable(np.int64(0), name="total")

        def step(i):
            with jf.control_dependencies([total.assign_add(i)]):
                return i + 1

        with jf.device(WORKERS[0]):
            (count,) = jf.while_loop(lambda i: i < n, lambda i: [step(i)], [np.int64(0)])
    return graph, n, count, total


async def until_counting(session, total):
    before = await session.run(total)
    while await session.run(total) == before:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@settings(max_examples=6)
@given(programs | looping_programs, st.integers(0, 1000))
def test_programs_placed_at_random_give_the_same_answers(client, program, seed):
    devices = [*WORKERS, "/job:localhost/cpu:0", "/job:localhost/cpu:1"]
    asyncio.run(check_scattered_program(program, devices, seed, cluster=client, jit="off", cpu_devices=2))


async def test_ops_run_in_their_workers_and_tensors_go_straight_between_them(client, monkeypatch):
    heard, dispatch = [], cluster_client._dispatch
    monkeypatch.setattr(cluster_client, "_dispatch", lambda *args: (heard.append(args[3].name), dispatch(*args)))
    process = jf.op(jf.int64, name="process")(lambda: os.getpid())
    with jf.Graph() as graph:
        with jf.device(WORKERS[0]):
            first = process()
        with jf.device(WORKERS[1]):
            both = jf.stack([first, process()])
    async with open_session(graph, client) as session:
        assert session.list_devices()[-1] == "/job:worker/replica:0/task:1/device:CPU:0"
        for _ in range(2):
            assert list(await session.run(both)) == [process_of(client, 0), process_of(client, 1)]
        assert heard == ["ENDED"] * 4
        await until_each_holds(client, [(1, 0, 0)])
    await until_each_holds(client, [])


async def test_a_dropped_session_frees_its_workers(client):
    graph, n, count, _ = counting_across_workers()
    assert open_session(graph, client).run_sync(count, {n: 2}) == 2
    await until(lambda: gc.collect() >= 0 and not any(client.run(held_by).values()))


async def test_variables_stay_on_their_worker(client, tmp_path):
    graph, n, count, total = counting_across_workers()
    async with open_session(graph, client) as session:
        await session.assign({total: 100})
        assert await session.run(count, {n: 40}) == 40
        await session.save(tmp_path / "saved")
        await session.run(count, {n: 3})
        assert await session.run(total) == 883
        await session.restore(tmp_path / "saved")
        async with session.stream(count, {n: 3}) as counts:
            assert [each async for each in counts] == [1, 2, 3]
        assert await session.run(total) == 883


async def test_the_tables_queues_and_streams_of_workers_are_saved(client, tmp_path):
    raw, key = jf.raw_ops, np.int64([1])
    with jf.Graph() as graph:
        with jf.device(WORKERS[0]):
            table = raw.MutableHashTableV2(key_dtype=jf.int64, value_dtype=jf.int64)
            insert = raw.LookupTableInsertV2(table_handle=table, keys=key, values=key + 4)
            found = raw.LookupTableFindV2(table_handle=table, keys=key, default_value=np.int64(0))[0]
            queue = jf.FIFOQueue(1, jf.int32)
            put, size = queue.enqueue(3), queue.size()
        with jf.device(WORKERS[1]):
            draw = jf.random.uniform([], seed=1)
    async with open_session(graph, client) as session:
        await session.run([insert, put, draw])
        await session.save(tmp_path / "saved")
        await jf.save_model(session, tmp_path / "export", {}, {"found": found, "draw": draw})
        expected = await session.run(draw)
    for options in ({"cluster": client}, {}):
        async with jf.Session(graph, jit="off", **options) as session:
            await session.restore(tmp_path / "saved")
            assert await session.run([found, size, draw]) == [5, 1, expected]
    async with await jf.load_model(tmp_path / "export", jit="off") as model:
        assert await model() == {"found": 5, "draw": expected}


async def test_a_workers_error_is_the_one_reported(client):
    @jf.op(jf.int32)
    async def fail():
        raise KeyError("lost")

    lock = threading.Lock()
    with jf.Graph() as graph:
        with jf.device(WORKERS[0]):
            waiting = jf.FIFOQueue(1, [jf.int32], shapes=[[]]).dequeue()
            unpicklable = jf.op(jf.bool, name="locked")(lambda: lock.locked())()
        with jf.device(WORKERS[1]):
            index = jf.placeholder(jf.int32, [])
            picked, failed = jf.gather([1, 2], index, name="picked") + waiting, fail() + waiting
    async with open_session(graph, client) as session:
        with pytest.raises(errors.InvalidArgumentError) as caught:
            await session.run(picked, {index: 5})
        assert caught.value.node == "picked"
        with pytest.raises(KeyError, match="lost"):
            await session.run(failed)
        with pytest.raises(errors.InvalidArgumentError, match=r"cannot be pickled.*locked"):
            await session.run(unpicklable)


async def test_a_timeout_reaches_every_worker(client):
    graph, n, count, total = counting_across_workers()
    async with open_session(graph, client) as session:
        await session.run(count, {n: 1})
        with pytest.raises(errors.DeadlineExceededError, match=r"on /job:worker/replica:0/task:1.*\n.*in iteration"):
            await session.run(count, {n: FOR_EVER}, timeout=0.3)
        assert all(runs == 0 for held in client.run(held_by).values() for _, runs, _ in held)
        assert await session.run(total) == await session.run(total)


async def test_traces_and_dump_state_show_the_workers_nodes(client):
    graph, n, count, total = counting_across_workers()
    async with open_session(graph, client) as session:
        await session.run(count, {n: 1})
        await session.run(count, {n: 3}, trace=(trace := jf.Trace()))
        (whole,) = (event for event in trace.events if event.op == "_RunPartitions")
        updates = [event for event in trace.events if event.op == "AssignAddVariableOp"]
        assert [(event.iteration, "task:1" in event.device) for event in updates] == [(0, True), (1, True), (2, True)]
        assert all(whole.start < event.start < whole.start + whole.duration for event in updates)
        assert {"_Send", "_Recv"} <= {event.op for event in trace.events if "task:0" in event.device}
        running = asyncio.ensure_future(session.run(count, {n: FOR_EVER}))
        await until_counting(session, total)
        assert session.dump_state().count("/device:CPU:0: 1 run in flight") == 2
        running.cancel()


def test_a_trace_from_another_machine_is_moved_to_this_ones_clock():
    with jf.Graph() as graph:
        y = jf.random.normal([])
    with jf.Session(graph, jit="off") as session:
        session.run_sync(y, trace=(trace := jf.Trace()))
    (recording,) = trace._recordings
    start, end = int(recording.header["start"]), int(recording.header["end"])
    (moved,) = on_local_clock(Report([], None, "", [recording], (start, end)), end + 1000, 2 * end - start + 1200)
    assert moved.header["start"] == end + 1100
    assert list(moved.events["end"] - recording.events["end"]) == [end + 1100 - start] * recording.event_count


@pytest.mark.parametrize("jit", ["auto", "fused"])
async def test_workers_compile_their_partitions(client, jit):
    """With "auto", that happens in the middle of a loop."""

    def compiled(dask_worker):
        (hosted,) = dask_worker.extensions["jitflow"].sessions.values()
        plans = [registered.plan.result() for registered in hosted.plans.values()]
        tiers = [tier for plan in plans for tier in plan._tiers.values()]
        return bool(tiers) and all(tier.done.done() and not tier.failure for tier in tiers)

    await until_each_holds(client, [])
    graph, n, count, total = counting_across_workers()
    async with jf.Session(graph, cluster=client, jit=jit, allow_soft_placement=False) as session:
        async with session.stream(count, {n: FOR_EVER}, timeout=300) as counts:
            seen = []
            while not seen or not all(client.run(compiled).values()):
                seen.append(await anext(counts))
                await asyncio.sleep(0.05)
            seen += [await anext(counts) for _ in range(40)]
        assert seen == list(range(1, len(seen) + 1))
        await session.assign({total: 0})
        assert await session.run(count, {n: 100}) == 100
        assert await session.run(total) == 4950


async def test_cancelling_during_a_transfer_leaves_nothing_behind(client):
    sent = asyncio.Event()

    @jf.op([])
    async def tell(_):
        sent.set()

    with jf.Graph() as graph:
        size = jf.placeholder(jf.int32, [])
        with jf.device(WORKERS[0]):
            large = jf.ones([size])
            first = large[0]
        with jf.device("/job:localhost"):
            told = tell(first)
        with jf.device(WORKERS[1]):
            total = jf.reduce_sum(large)
    async with open_session(graph, client) as session:
        running = asyncio.ensure_future(session.run([total, told], {size: 1 << 24}))
        await sent.wait()
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        # This tensor follows the large one, so that has arrived by the time this run ends.
        assert (await session.run([total, told], {size: 5}))[0] == 5
        await until_each_holds(client, [(1, 0, 0)])


async def test_data_parallel_training_matches_training_on_one_worker(client):
    train = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "data_parallel.py"))["train"]
    (losses, on_two), (expected, on_one) = [await train(client, workers, 10, "off") for workers in (2, 1)]
    assert losses[-1] < 0.7 * losses[0]
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    for two, one in zip(on_two, on_one, strict=True):
        np.testing.assert_allclose(two, one, atol=1e-5)


async def test_an_async_client_on_the_sessions_own_loop():
    graph, n, count, total = counting_across_workers()
    cluster = LocalCluster(n_workers=2, processes=False, protocol="tcp", asynchronous=True, **ON_LOOPBACK)
    async with (
        cluster,
        Client(cluster, asynchronous=True, set_as_default=False) as own,
        open_session(graph, own) as session,
    ):
        assert await session.run(count, {n: 4}) == 4
        assert await session.run(total) == 6


@contextlib.contextmanager
def stopped(process):
    """It sends no heartbeats, as if a task held its GIL."""
    os.kill(process, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process, signal.SIGCONT)


async def test_a_worker_may_be_silent_for_the_schedulers_worker_ttl(client, monkeypatch):
    graph, n, count, total = counting_across_workers()
    scheduler, process = client.cluster.scheduler, process_of(client, 1)
    async with open_session(graph, client) as session:
        running = asyncio.ensure_future(session.run(count, {n: FOR_EVER}))
        await until_counting(session, total)
        cluster = session._planner.tiering.cluster
        with stopped(process), monkeypatch.context() as patch:
            patch.setattr(cluster_client, "TICK_SECONDS", 0.01)
            patch.setattr(cluster_client, "_STOPPING_SECONDS", 0.1)
            await until(
                lambda: any(
                    ticks > 30 for remote in cluster.remote_runs.values() for _, ticks in remote.awaited.values()
                )
            )
            assert (running.done(), cluster.heartbeats.time_to_live) == (False, 300)
            running.cancel()  # which does not wait for that long
            with pytest.raises(asyncio.CancelledError):
                await running
    monkeypatch.setattr(scheduler, "worker_ttl", 1.0)  # Dask allows ten heartbeats all the same
    async with open_session(graph, client) as session:
        running = asyncio.ensure_future(session.run(count, {n: FOR_EVER}))
        await until_counting(session, total)
        with stopped(process), pytest.raises(errors.UnavailableError, match=r"task:1.*no sign of life for 5 s"):
            await asyncio.wait_for(running, 60)


async def test_a_worker_that_the_scheduler_has_removed_fails_the_run_at_once(client, monkeypatch):
    graph, n, count, total = counting_across_workers()
    async with open_session(graph, client) as session:
        running = asyncio.ensure_future(session.run(count, {n: FOR_EVER}))
        await until_counting(session, total)
        handlers, links = client.cluster.scheduler.handlers, session._planner.tiering.cluster.links
        identity, address = handlers["identity"], list(links.values())[1].address

        def identity_without_the_worker(n_workers):
            return {"workers": {at: each for at, each in identity(n_workers)["workers"].items() if at != address}}

        monkeypatch.setitem(handlers, "identity", identity_without_the_worker)
        with pytest.raises(errors.UnavailableError, match=r"task:1.*removed by the Dask scheduler"):
            await asyncio.wait_for(running, 60)


async def test_after_a_worker_is_killed_in_a_loop_work_resumes_from_a_checkpoint(client, tmp_path):
    graph, n, count, total = counting_across_workers()
    before = set(client.nthreads())
    async with open_session(graph, client) as session:
        await session.run(count, {n: 5})
        await session.save(tmp_path / "saved")
        running = asyncio.ensure_future(session.run(count, {n: FOR_EVER}))
        await until_counting(session, total)
        os.kill(process_of(client, 1), signal.SIGKILL)
        with pytest.raises(errors.UnavailableError, match="task:1"):
            await asyncio.wait_for(running, 10)
        with pytest.raises(errors.UnavailableError, match="checkpoint"):
            await session.run(total)
    await until(lambda: set(client.nthreads()) - before)  # its nanny has started another
    await until_each_holds(client, [])
    async with open_session(graph, client) as session:
        await session.restore(tmp_path / "saved")
        await session.run(count, {n: 3})
        assert await session.run(total) == 13


@pytest.mark.parametrize("second", WORKERS)
async def test_a_loop_on_workers_is_saved_between_two_iterations(client, tmp_path, second):
    with jf.Graph() as graph:
        with jf.device(WORKERS[0]):
            a = jf.Variable(0, name="a")
        with jf.device(second):
            b = jf.Variable(0, name="b")
        with jf.device(WORKERS[0]):
            loop = jf.while_loop(lambda i: i < 2**30, lambda i: [i + 1, a.assign_add(1), b.assign_add(1)][:1], [0])
    async with open_session(graph, client) as session:
        running = asyncio.ensure_future(session.run(loop))
        await until_counting(session, b)
        for _ in range(5):
            await session.save(tmp_path / "saved", timeout=120)
            checkpoint = open_checkpoint(tmp_path / "saved")
            assert checkpoint.read("a") == checkpoint.read("b") > 0
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)


@pytest.mark.parametrize("second", [WORKERS[1], "/job:localhost"])
async def test_a_loop_on_workers_is_cancelled_between_two_iterations(client, second, monkeypatch):
    monkeypatch.setattr("jitflow.session.devices.partitions.FINISHING_SECONDS", 60)
    with jf.Graph() as graph:
        with jf.device(WORKERS[0]):
            a = jf.Variable(0)
        with jf.device(second):
            b = jf.Variable(0)
        with jf.device(WORKERS[0]):
            loop = jf.while_loop(lambda i: i < 2**30, lambda i: [i + 1, b.assign(a.assign_add(1))][:1], [0])
    async with open_session(graph, client) as session:
        for _ in range(6):
            await session.assign({a: 0, b: 0})
            running = asyncio.ensure_future(session.run(loop))
            await until_counting(session, b)
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)
            assert await session.run(a) == await session.run(b)


async def test_a_step_on_a_worker_takes_from_a_queue(client):
    with jf.Graph() as graph, jf.device(WORKERS[0]):
        total, queue = jf.Variable(0), jf.FIFOQueue(1, [jf.int32], shapes=[[]])
        put, step = queue.enqueue([3]), total.assign_add(queue.dequeue())
    async with open_session(graph, client) as session:
        await session.run(put)
        assert await session.run(step) == 3


def test_only_a_client_is_taken_for_a_cluster():
    with pytest.raises(errors.InvalidArgumentError, match=r"distributed.Client"):
        jf.Session(jf.Graph(), cluster="tcp://127.0.0.1:1")
