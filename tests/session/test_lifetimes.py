import asyncio
import gc
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.native.storage import blocks_in_use
from tests.support.waiting import FOR_EVER, Gate, counting_loop, nothing_left_behind, session_threads, until, wait_until


def gated(gate):
    with jf.Graph() as graph:
        y = gate.op(7)
    return jf.Session(graph, jit="off"), y


async def test_close_gives_runs_their_grace_and_refuses_new_ones():
    gate = Gate()

    @jf.op(jf.int32)
    async def nested(x):
        return await session.run(two) + x

    with jf.Graph() as graph:
        two = jf.constant(2)
        y = nested(gate.op(7))
    session = jf.Session(graph, jit="off")
    f = session.make_callable(two)
    request = asyncio.create_task(session.run(y))
    await gate.reached()
    closing = asyncio.create_task(session.close(grace=3600))
    await asyncio.sleep(0)
    for refused in (f, lambda: session.run(two), lambda: session.assign({})):
        with pytest.raises(errors.UnavailableError):
            await refused()
    gate.is_open = True
    await closing
    assert await request == 9
    await session.close()


async def test_close_fails_what_outlives_the_grace_once_it_has_cleaned_up():
    async def use():
        gate = Gate()
        graph, n, total = counting_loop()
        with graph:
            y = gate.op(jf.Variable(1))
        session = jf.Session(graph, jit="off")
        runs = [session.run(y), session.run(total, {n: FOR_EVER}), asyncio.to_thread(session.run_sync, y)]
        outcomes = asyncio.gather(*runs, return_exceptions=True)
        await gate.reached(2)
        await session.close(grace=0.01)
        assert gate.cleaned == 2
        assert [type(error) for error in await outcomes] == [errors.UnavailableError] * 3

    with nothing_left_behind():
        await use()


async def test_an_op_may_close_its_own_session():
    @jf.op([])
    async def close():
        await session.close(grace=3600)

    with jf.Graph() as graph:
        step = close()
    session = jf.Session(graph, jit="off")
    with pytest.raises(errors.UnavailableError):
        await session.run(step)


async def test_a_cancelled_close_still_closes():
    gate = Gate()
    session, y = gated(gate)
    request = asyncio.create_task(session.run(y))
    await gate.reached()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(session.close(grace=3600), 0.01)
    with pytest.raises(errors.UnavailableError):
        await request


async def test_plain_with_works_inside_an_event_loop():
    gate = Gate()
    session, y = gated(gate)
    with session:
        request = asyncio.create_task(session.run(y))
        await gate.reached()
    with pytest.raises(errors.UnavailableError):
        await request
    assert gate.cleaned == 1


def test_one_session_serves_loops_in_turn_and_run_sync_keeps_one():
    loops = []

    @jf.op(jf.int32, max_concurrency=1)
    async def note(x):
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return x

    with jf.Graph() as graph:
        y = jf.map_fn(note, jf.range(2))
    with jf.Session(graph, jit="off") as session:
        batched = session.make_callable(y).batched(2, 0)
        results = [asyncio.run(session.run(y)), asyncio.run(batched()), session.run_sync(y), session.run_sync(y)]
    np.testing.assert_array_equal(results, [[0, 1]] * 4)
    assert len(set(loops)) == 3
    assert loops[-1].is_closed()


def test_closing_stops_a_run_whose_loop_has_stopped():
    graph, n, total = counting_loop()
    loop, threads = asyncio.new_event_loop(), session_threads()
    with jf.Session(graph, jit="off") as session:
        task = loop.create_task(session.run(total, {n: FOR_EVER}))
        loop.run_until_complete(until(lambda: "iteration" in session.dump_state()))
    assert session_threads() <= threads
    with pytest.raises(errors.UnavailableError):
        loop.run_until_complete(task)
    loop.close()


@pytest.mark.parametrize(("jit", "rounds"), [("off", 10), ("unfused", 300)])
def test_updates_from_many_threads_are_atomic(jit, rounds):
    with jf.Graph() as graph:
        counts = jf.Variable(np.zeros(5000, np.float32))
        step = counts.assign_add(np.ones(5000, np.float32))

    async def client():
        for seen in await asyncio.gather(*(session.run(counts, targets=[step]) for _ in range(rounds))):
            assert seen.min() == seen.max()

    with jf.Session(graph, jit=jit) as session, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(lambda: asyncio.run(client())) for _ in range(3)]
        clients.append(pool.submit(lambda: [session.run_sync(step) for _ in range(rounds)]))
        [each.result() for each in clients]
        assert set(session.run_sync(counts)) == {4 * rounds}


def test_dropping_a_session_frees_it_without_the_collector():
    graph, n, total = counting_loop()
    with graph:
        y = jf.op(jf.int64)(lambda x: x)(total) + jf.Variable(np.int64(1))
    gc.collect()
    blocks, threads = blocks_in_use(), session_threads()
    gc.disable()
    try:
        session = jf.Session(graph, jit="off")
        assert session.run_sync(y, {n: 50}) == 51
        reference = weakref.ref(session)
        del session
        assert reference() is None
        wait_until(lambda: session_threads() <= threads and blocks_in_use() <= blocks)
    finally:
        gc.enable()


async def test_an_initial_value_may_come_from_a_user_op():
    gate = Gate()
    with jf.Graph() as graph:
        first = jf.Variable(gate.op(7), name="first")
        second = jf.Variable(first * 2)
        broken = jf.Variable(jf.op(jf.int32)(lambda: 1 // 0)())
    async with jf.Session(graph, jit="off") as session:
        f = session.make_callable(second)
        await f.warm_up()
        assert gate.entered == 0
        cancelled, waiting = asyncio.create_task(f()), asyncio.create_task(f())
        await gate.reached()
        cancelled.cancel()
        await gate.reached(2)
        gate.is_open = True
        assert (await waiting, await f(), gate.entered) == (14, 14, 2)
        with pytest.raises(errors.FailedPreconditionError, match="initialiser failed: ZeroDivisionError"):
            await session.run(broken)


PRELUDE = """
import asyncio, os, signal, threading, time
import numpy as np
import jitflow as jf
from tests.support.waiting import *

graph, n, total = counting_loop()

def in_background(work):
    threading.Thread(target=work, daemon=True).start()

def in_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(0 if check() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


def run_script(text):
    command = [sys.executable, "-W", "error", "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(text)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=Path(__file__).parents[2])
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_child_of_a_busy_process_can_use_its_session():
    run_script("""
        with graph:
            counts = jf.Variable(np.zeros(5000, np.float32))
            step = counts.assign_add(np.ones(5000, np.float32))
            queue = jf.FIFOQueue(1, [jf.int32])
            put, take = queue.enqueue(5), queue.dequeue()
            gate = Gate(max_concurrency=1)
            gated = gate.op(3)
        session = jf.Session(graph)

        def keep_stepping():
            while True:
                session.run_sync(step)

        def check():
            gate.is_open = True
            f = session.make_callable(total, [n])
            asyncio.run(f.warm_up(5))
            seen, *answers = session.run_sync([counts, take, gated], targets=[put, step])
            is_right = answers == [5, 3] and asyncio.run(f(500_000)) == 500_000
            asyncio.run(session.close())
            return is_right

        session.run_sync(total, {n: 1})
        in_child(check)  # while the first compile is under way
        for fetch in (take, gated, total):
            in_background(lambda fetch=fetch: session.run_sync(fetch, {n: FOR_EVER}))
        in_background(keep_stepping)
        wait_until(lambda: session.dump_state().count(") waits for") > 1)
        for _ in range(3):
            in_child(check)
        assert session.run_sync(total, {n: 9}) == 9
        os._exit(0)
    """)


@pytest.mark.parametrize("jit", ["auto", "fused"])
def test_the_interpreter_exits_cleanly_with_runs_in_flight(jit, tmp_path, monkeypatch):
    if jit == "auto":
        monkeypatch.setenv("JITFLOW_CACHE_DIR", str(tmp_path))  # so that a compile is under way too
    printed = run_script(f"""
        with graph:
            stuck = jf.op([])(lambda: time.sleep(3600))()
        session = jf.Session(graph, jit="{jit}")
        print(session.run_sync(total, {{n: 3}}))
        in_background(lambda: session.run_sync(total, {{n: FOR_EVER}}))
        in_background(lambda: session.run_sync(stuck))
        wait_until(lambda: "iteration" in session.dump_state())
        time.sleep(0.2)
    """)
    assert printed == ["3"]


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="no thread can start once the interpreter is exiting")
def test_an_exit_handler_gets_its_answer_though_nothing_is_compiled_any_more():
    printed = run_script("""
        import atexit
        from jitflow.native.loader import LOADER

        atexit.register(lambda: print(jf.Session(graph, jit="fused").run_sync(total, {n: 3})))
        atexit.register(LOADER._at_exit)  # as when the handler is older than the import
    """)
    assert printed == ["3"]


def test_ctrl_c_ends_a_run_after_its_ops_have_cleaned_up():
    printed = run_script("""
        gate = Gate()
        with graph:
            both = [total, gate.op(1)]
        session = jf.Session(graph, jit="fused")
        session.run_sync(total, {n: 1})

        async def in_notebook():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            session.run_sync(both, {n: FOR_EVER})

        def interrupt(count):
            wait_until(lambda: gate.entered == count)
            os.kill(os.getpid(), signal.SIGINT)

        ways = [
            lambda: session.run_sync(both, {n: FOR_EVER}),
            lambda: asyncio.run(session.run(both, {n: FOR_EVER})),
            lambda: asyncio.run(in_notebook()),
        ]
        for count, way in enumerate(ways, 1):
            signal.signal(signal.SIGINT, signal.default_int_handler)
            in_background(lambda: interrupt(count))
            try:
                way()
            except KeyboardInterrupt:
                print(gate.cleaned, session.dump_state()[0], session.run_sync(total, {n: 4}))
    """)
    assert printed == ["1", "0", "4", "2", "0", "4", "3", "0", "4"]
