import asyncio
import threading
import time

import pytest

import jitflow as jf
from jitflow import errors
from tests.support.waiting import FOR_EVER, Gate, counting_loop, nothing_left_behind, until


def gated_rows(gate):
    with jf.Graph() as graph:
        fail_at = jf.placeholder_with_default(-1, [], name="fail_at")

        @jf.op(jf.int32)
        async def maybe_fail(i, bad):
            if i == bad:
                await gate.reached(3)
                raise LookupError("no such row")
            return i

        y = jf.map_fn(lambda i: gate.op(maybe_fail(i, fail_at)), jf.range(4), name="rows")
    return graph, y


async def by_cancel(session, y, gate):
    task = asyncio.create_task(session.run(y))
    await gate.reached(4)
    for _ in range(3):  # as a cancel scope does
        task.cancel("enough")
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_asyncio_timeout(session, y, gate):
    async def expire():
        await gate.reached(4)
        limit.reschedule(0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit:
            expiring = asyncio.create_task(expire())
            await session.run(y)
    await expiring


async def by_task_group(session, y, gate):
    with pytest.raises(ExceptionGroup) as raised:
        async with asyncio.TaskGroup() as group:
            group.create_task(session.run(y))
            await gate.reached(4)
            raise KeyError
    assert [type(error) for error in raised.value.exceptions] == [KeyError]


async def by_deadline(session, y, gate):
    seconds = 0.02
    while not gate.entered:
        with pytest.raises(errors.DeadlineExceededError):
            await session.run(y, timeout=(seconds := 2 * seconds))


async def by_failure(session, y, gate):
    with pytest.raises(LookupError):
        await session.run(y, {"fail_at": 2})


def in_debug_mode():
    loop = asyncio.new_event_loop()
    loop.set_debug(True)
    return loop


def with_uvloop():
    return pytest.importorskip("uvloop").new_event_loop()


def with_eager_tasks():
    if not hasattr(asyncio, "eager_task_factory"):
        pytest.skip("eager tasks came with Python 3.12")
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


@pytest.mark.parametrize("new_loop", [in_debug_mode, with_uvloop, with_eager_tasks])
@pytest.mark.parametrize("end", [by_cancel, by_asyncio_timeout, by_task_group, by_deadline, by_failure])
def test_a_run_ends_only_after_its_ops_have_cleaned_up(end, new_loop):
    complaints = []

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
        gate = Gate()
        graph, y = gated_rows(gate)
        async with jf.Session(graph, jit="off") as session:
            await end(session, y, gate)
            assert gate.cleaned == gate.entered > 0
            assert (len(asyncio.all_tasks()), session.dump_state()) == (1, "0 runs in flight")
            gate.is_open = True
            assert (await session.run(y)).tolist() == [0, 1, 2, 3]

    with nothing_left_behind(), asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(main())
    assert not complaints


async def test_a_plain_op_is_waited_for_and_a_queued_one_never_starts():
    may_end, calls = threading.Event(), []

    @jf.op(jf.int32, max_concurrency=1)
    def block(i):
        calls.append("began")
        may_end.wait()
        calls.append("ended")
        return i

    with jf.Graph() as graph:
        y = block(1) + block(2)
    async with jf.Session(graph, jit="off") as session:
        task = asyncio.create_task(session.run(y))
        await until(lambda: calls)
        task.cancel()
        await asyncio.sleep(0.02)
        assert not task.done()
        may_end.set()
        await asyncio.wait([task])
    assert (task.cancelled(), calls) == (True, ["began", "ended"])


class Stop(BaseException):
    pass


@pytest.mark.parametrize(("raised", "seen"), [(Stop, Stop), (asyncio.CancelledError, errors.CancelledError)])
async def test_an_op_that_raises_no_ordinary_exception_does_not_hang_its_run(raised, seen):
    async def odd():
        raise raised

    with jf.Graph() as graph:
        step = jf.op([])(odd)()
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises(seen):
            await session.run(step)
        with pytest.raises(seen):
            session.run_sync(step)


@pytest.mark.parametrize("jit", ["off", "unfused", "fused"])
async def test_an_endless_loop_stops_and_lets_short_runs_by(jit):
    graph, n, total = counting_loop()
    async with jf.Session(graph, jit=jit, threads=1) as session:
        f = session.make_callable(total, [n])
        await f.warm_up(1)
        endless = [asyncio.create_task(f(FOR_EVER)) for _ in range(2 if jit == "off" else 10)]
        await asyncio.sleep(0.02)
        for count in (3, 20 if jit == "off" else 300_000):
            assert await f(count) == count
        with pytest.raises(errors.DeadlineExceededError, match=r"(?s)0\.05 s.*iteration \d+"):
            await f.with_options(timeout=0.05)(FOR_EVER)
        assert "float32[2] (8 bytes)" in session.dump_state()
        [task.cancel() for task in endless]
        await asyncio.wait(endless)
        assert session.dump_state() == "0 runs in flight"
        assert await f(2) == 2


async def test_a_tight_loop_of_short_runs_lets_other_tasks_run():
    graph, n, total = counting_loop()
    async with jf.Session(graph, jit="fused") as session:
        f = session.make_callable(total, [n])
        await f.warm_up(1)
        for call in (lambda: f(1), lambda: session.run(total, {n: 1})):
            other, deadline = asyncio.create_task(asyncio.sleep(0.001)), time.monotonic() + 30
            while not other.done():
                assert time.monotonic() < deadline
                await call()


async def test_a_burst_of_heavy_runs_does_not_all_execute_in_one_turn_of_the_loop():
    graph, n, total = counting_loop()
    async with jf.Session(graph, jit="fused") as session:
        f = session.make_callable(total, [n])
        await f.warm_up(1)
        burst = [asyncio.create_task(f(150_000)) for _ in range(200)]
        await asyncio.sleep(0)
        assert session.dump_state().count("\nrun ") > 100
        assert set(map(int, await asyncio.gather(*burst))) == {150_000}


async def test_a_hang_explains_itself():
    gate = Gate(max_concurrency=1)
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 3], name="x")
        rows = jf.map_fn(gate.op, jf.range(2), name="rows")
        job = jf.FIFOQueue(1, [jf.float32], name="jobs").dequeue(name="next_job")
        y = jf.add(jf.tanh(x), job, name="y")
    async with jf.Session(graph, jit="off") as session:
        f = session.make_callable([y, rows], [x])
        task = asyncio.create_task(f([[1, 2, 3]] * 2))
        await until(lambda: "max_concurrency" in session.dump_state())
        state = session.dump_state()
        task.cancel()
        await asyncio.wait([task])
        message, seconds = "", 0.02
        while "max_concurrency" not in message:
            with pytest.raises(errors.DeadlineExceededError) as raised:
                await f.with_options(timeout=(seconds := 2 * seconds))([[1, 2, 3]] * 2)
            message = str(raised.value)
    for text in (state, message):
        assert "'next_job' (QueueDequeueV2) waits for 'jobs'" in text
        assert "(gate) in iteration 0 of loop 'rows/while' waits for its function to return" in text
        assert "in iteration 1 of loop 'rows/while' waits for a place within the op's max_concurrency" in text
        assert "'y' (AddV2) waits for 'next_job:0'; holds float32[2, 3] (24 bytes)" in text
    assert "waiting.py:" in state
    assert ".py" not in message
