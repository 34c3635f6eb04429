"""A checkpoint, a restore, a cancellation and the end of the data all fall between two steps."""

import asyncio
import itertools
import random
import threading
from contextlib import asynccontextmanager

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from jitflow.formats.checkpoint import open_checkpoint
from jitflow.sched import step_lock

TIERS = ["off", "unfused", "fused"]
FOR_EVER = 2**31 - 1


@pytest.fixture
def saved(tmp_path):
    async def save(session):
        await session.save(tmp_path / "model", timeout=120)
        checkpoint = open_checkpoint(tmp_path / "model")
        return {name: checkpoint.read(name).tolist() for name in checkpoint.tensors if not name.startswith("_")}

    return save


@pytest.fixture
def patient(monkeypatch):
    """A slow machine must not make a save settle for a state within a compound step."""
    monkeypatch.setattr(step_lock, "PATIENCE_SECONDS", 60)


@asynccontextmanager
async def running(work):
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        (outcome,) = await asyncio.gather(task, return_exceptions=True)
    assert not isinstance(outcome, Exception), outcome


async def until_above(session, variable, least=0):
    while (await session.run(variable)).max() <= least:  # noqa: ASYNC110
        await asyncio.sleep(0.001)


def repeat(body, count=FOR_EVER):
    def step(i):
        body()
        return i + 1

    return jf.while_loop(lambda i: i < count, step, [0])[0]


@jf.op(jf.float32, shape=[])
async def one(*_):
    await asyncio.sleep(0)
    return 1


def random_step(choices, variables, depth):
    """Adds one to each variable, in ways that finish at different times."""
    updates = []
    for variable in choices.sample(variables, len(variables)):
        way = choices.choice(["plain", "read", "await", "late await", "branch", "count", *["loop"] * (depth < 2)])
        if way == "loop":
            updates.append(repeat(lambda v=variable: v.assign_add(0.25), 4))
        elif way == "read" and depth == 0:  # only where no other run adds to it meanwhile
            updates.append(variable.assign_add(variable * 0 + 1))
        elif way == "branch":
            either = [lambda v=variable: v.assign_add(1.0), lambda v=variable: v.assign_add(one())]
            updates.append(jf.cond(jf.random.uniform([]) < 0.5, *either))
        elif way == "count":
            updates.append(variable.assign_add(jf.cast(repeat(lambda: None, 3), jf.float32) / 3))
        else:
            amount = {"await": one, "late await": lambda: one(*updates[-1:])}.get(way, lambda: 1.0)()
            updates.append(variable.assign_add(amount))
    return updates


@pytest.mark.parametrize("seed", range(12))
async def test_saves_beside_random_concurrent_updates_are_whole(seed, saved, patient):
    choices = random.Random(seed)
    with jf.Graph() as graph:
        variables = []
        for name in "abc":
            with jf.device(f"/cpu:{choices.randrange(2) if seed % 3 == 2 else 0}"):
                variables.append(jf.Variable(0.0, name=name))
        step = random_step(choices, variables, 0)
        loop = repeat(lambda: random_step(choices, variables, 1))
        nested = repeat(lambda: repeat(lambda: random_step(choices, variables, 2), 3))

    stop = threading.Event()

    def step_on_a_thread():
        while not stop.is_set():
            session.run_sync(step)

    async with jf.Session(graph, jit=TIERS[seed // 3 % 3], cpu_devices=2) as session:
        thread = asyncio.ensure_future(asyncio.to_thread(step_on_a_thread))
        try:
            async with running(session.run(loop)), running(session.run(nested)):
                for _ in range(5):
                    await until_above(session, variables[0], await session.run(variables[0]))
                    values = await saved(session)
                    assert values["a"] == values["b"] == values["c"] > 0
        finally:
            stop.set()
            await thread


@pytest.mark.parametrize("jit", TIERS)
async def test_a_loop_that_never_idles_is_saved_restored_assigned_and_cancelled_between_steps(jit, saved, tmp_path):
    with jf.Graph() as graph:
        a, b = jf.Variable(np.zeros(50_000), name="a"), jf.Variable(0.0, jf.float64, name="b")
        loop = repeat(lambda: [b.assign(b + 1), a.assign_add(jf.ones_like(a))])
    async with jf.Session(graph, jit=jit) as session:
        for _ in range(4):
            async with running(session.run(loop)):
                await until_above(session, b, await session.run(b))
                values = await saved(session)
                assert set(values["a"]) == {values["b"]}
                await session.restore(tmp_path / "model")
                await session.assign({a: np.full(50_000, 1e6), b: 1e6})
                await until_above(session, b, 1e6)
            assert set((await session.run(a)).tolist()) == {(await session.run(b)).item()}


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_a_loop_across_devices_is_cancelled_between_steps(jit, monkeypatch):
    monkeypatch.setattr("jitflow.session.devices.partitions.FINISHING_SECONDS", 60)
    with jf.Graph() as graph:
        a = jf.Variable(0)
        with jf.device("/cpu:1"):
            b = jf.Variable(0)
        loop = repeat(lambda: b.assign(a.assign_add(1)))
    async with jf.Session(graph, jit=jit, cpu_devices=2) as session:
        for _ in range(8):
            async with running(session.run(loop)):
                await until_above(session, b, await session.run(b))
            assert await session.run(a) == await session.run(b)


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_a_step_with_a_loop_between_its_updates_is_finished_when_cancelled(jit, monkeypatch):
    monkeypatch.setattr("jitflow.sched.stepper.FINISHING_SECONDS", 60)

    def step():
        count = a.assign_add(1)
        b.assign(jf.while_loop(lambda x: x < count, lambda x: x + 1, [count - 50])[0])

    with jf.Graph() as graph:
        a, b = jf.Variable(0), jf.Variable(0)
        loop = repeat(step)
    async with jf.Session(graph, jit=jit) as session:
        for _ in range(4):
            async with running(session.run(loop)):
                await until_above(session, b, await session.run(b))
            assert await session.run(a) == await session.run(b)


@pytest.mark.parametrize("jit", TIERS)
async def test_a_loop_whose_condition_updates_is_saved_between_iterations(jit, saved):
    with jf.Graph() as graph:
        a, b = jf.Variable(0, name="a"), jf.Variable(0, name="b")
        limit = jf.placeholder(jf.int32, [])
        (loop,) = jf.while_loop(lambda _: a.assign_add(1) < limit, lambda _: [b.assign_add(1)], [0])
    async with jf.Session(graph, jit=jit) as session:
        async with running(session.run(loop, {limit: FOR_EVER})):
            await until_above(session, b)
            for _ in range(3):
                values = await saved(session)
                assert values["a"] == values["b"]
        await session.assign({a: 0, b: 0})
        assert await session.run(loop, {limit: 3}) == 2
        assert await saved(session) == {"a": 3, "b": 2}


async def test_a_loop_that_waits_for_data_is_between_steps_and_its_awaits_overlap(saved):
    calls, waiting = itertools.count(), asyncio.Barrier(11)

    @jf.op(jf.float32, shape=[])
    async def next_batch():
        if next(calls) >= 3:
            await waiting.wait()
            await asyncio.Event().wait()
        return 1

    with jf.Graph() as graph:
        w, count = jf.Variable(0.0, name="w"), jf.Variable(0, name="count")
        loop = repeat(lambda: [jf.train.SGD(1.0).minimize(-w * next_batch()), count.assign_add(1)])
    async with jf.Session(graph, jit="off") as session, running(session.run(loop)):
        await waiting.wait()
        assert await saved(session) == {"w": 3, "count": 3}


async def test_awaits_between_the_updates_of_a_step_overlap():
    together = asyncio.Barrier(5)

    @jf.op(jf.int32, shape=[])
    async def meet(_):
        await together.wait()
        return 1

    with jf.Graph() as graph:
        started, done = jf.Variable(0), jf.Variable(0)
        loop = repeat(lambda: done.assign_add(meet(started.assign_add(1))), 10)
    async with jf.Session(graph, jit="off") as session:
        await session.run(loop, timeout=60)
        assert await session.run([started, done]) == [10, 10]


async def test_an_endless_loop_within_a_step_is_saved_between_its_own_iterations(saved, monkeypatch):
    monkeypatch.setattr(step_lock, "PATIENCE_SECONDS", 0.02)
    with jf.Graph() as graph:
        started, a, b = (jf.Variable(0.0, name=name) for name in ("started", "a", "b"))
        with jf.control_dependencies([started.assign(1.0)]):
            loop = repeat(lambda: [a.assign_add(1.0), b.assign_add(one())])
    async with jf.Session(graph, jit="off") as session, running(session.run(loop)):
        await until_above(session, b)
        values = await saved(session)
        assert values["started"] == 1 and values["a"] == values["b"] > 0


@pytest.mark.parametrize("jit", TIERS)
async def test_a_streams_reader_can_save(jit, saved):
    with jf.Graph() as graph:
        a, b = jf.Variable(0, name="a"), jf.Variable(0, name="b")
        seen = []
        repeat(lambda: [seen.append(a + 0), a.assign_add(1), b.assign_add(1)])
    async with jf.Session(graph, jit=jit) as session, session.stream(seen[0], buffer=0) as stream:
        for _ in range(3):
            await anext(stream)
            values = await saved(session)
            assert values["a"] == values["b"]


async def test_an_op_can_save_after_a_step_but_not_within_one(saved, monkeypatch):
    monkeypatch.setattr("jitflow.session.runs.between_steps.PATIENCE_SECONDS", 0.01)
    states = []

    @jf.op(jf.int32, shape=[])
    async def checkpoint(*_):
        states.append(await saved(session))
        return 1

    with jf.Graph() as graph:
        a, b = jf.Variable(0, name="a"), jf.Variable(0, name="b")
        after, within = checkpoint(a.assign_add(1), b.assign_add(1)), b.assign_add(checkpoint(a.assign_add(1)))
    async with jf.Session(graph, jit="off") as session:
        await session.run(after)
        with pytest.raises(errors.FailedPreconditionError, match="between two updates"):
            await session.run(within)
    assert states == [{"a": 1, "b": 1}]


async def test_a_save_lets_through_a_run_that_a_step_is_waiting_for(saved, patient):
    halfway, saving = asyncio.Event(), asyncio.Event()

    @jf.op(jf.int32, shape=[])
    async def through_another_run(_):
        halfway.set()
        await saving.wait()
        return await session.run(add_to_c)

    with jf.Graph() as graph:
        a, b, c = (jf.Variable(0, name=name) for name in "abc")
        step, add_to_c = b.assign_add(through_another_run(a.assign_add(1))), c.assign_add(1)
    async with jf.Session(graph, jit="off") as session, running(session.run(step)):
        await halfway.wait()
        asyncio.get_running_loop().call_later(0.02, saving.set)
        assert await saved(session) == {"a": 1, "b": 1, "c": 1}


async def test_a_run_that_blocks_the_event_loop_of_a_waiting_save_goes_on(saved, monkeypatch):
    monkeypatch.setattr(step_lock, "PATIENCE_SECONDS", 0.05)
    with jf.Graph() as graph:
        a, b = jf.Variable(0, name="a"), jf.Variable(0, name="b")
        queue = jf.FIFOQueue(1, [jf.int32], shapes=[[]])
        with jf.control_dependencies([a.assign_add(1)]):
            step = b.assign_add(queue.dequeue())
        fill, both = queue.enqueue([1]), [a.assign_add(1), b.assign_add(1)]
    async with jf.Session(graph, jit="off") as session, running(session.run(step)):
        await until_above(session, a)
        saving = asyncio.ensure_future(saved(session))
        await asyncio.sleep(0.01)
        session.run_sync(both)
        await session.run(fill)
        assert await saving == {"a": 2, "b": 2}


async def test_a_ref_variable_is_saved_as_it_was_though_it_is_updated_in_place(saved):
    with jf.Graph() as graph:
        a, b = (jf.raw_ops.VariableV2(shape=[200_000], dtype=jf.float32, name=name) for name in "ab")
        ones = jf.ones([200_000])
        start = [jf.raw_ops.Assign(ref=each, value=ones) for each in (a, b)]
        step = [jf.raw_ops.AssignAdd(ref=each, value=ones).node for each in (a, b)]

    async def train():
        while True:
            await session.run(step)

    async with jf.Session(graph, jit="off") as session:
        await session.run(start)
        async with running(train()):
            for _ in range(4):
                values = await saved(session)
                assert len({*values["a"], *values["b"]}) == 1


@pytest.mark.parametrize("jit", ["off", "fused"])
async def test_a_loop_that_dequeues_ahead_resumes_with_each_element_once(jit, tmp_path):
    fourth, go_on = asyncio.Event(), asyncio.Event()

    @jf.op(jf.int32, shape=[])
    async def prepare(x):
        if x == 4:
            fourth.set()
            await go_on.wait()
        return x

    with jf.Graph() as graph:
        total, queue = jf.Variable(0), jf.FIFOQueue(32, [jf.int32], shapes=[[]])
        fill, close, size = queue.enqueue_many([list(range(20))]), queue.close(), queue.size()
        loop = repeat(lambda: total.assign_add(prepare(queue.dequeue())))
    async with jf.Session(graph, jit=jit) as session:
        await session.run(fill)
        async with running(session.run(loop)):
            await fourth.wait()
            await until_above(session, total, 5)
            assert await session.run(size) < 16
            await session.save(tmp_path / "model")
    go_on.set()
    async with jf.Session(graph, jit=jit) as session:
        await session.restore(tmp_path / "model")
        assert await session.run([total, size]) == [6, 16]
        await session.run(close)
        with pytest.raises(errors.OutOfRangeError):
            await session.run(loop)
        assert await session.run(total) == sum(range(20))


async def restored(graph, path, fetches):
    async with jf.Session(graph, jit="off") as session:
        await session.restore(path)
        return await session.run(fetches)


@pytest.mark.parametrize("jit", ["off", "fused"])
@pytest.mark.parametrize("shape", ["independent", "after the update", "twice", "beside an await", "before the update"])
async def test_a_full_queue_is_saved_in_step_with_the_variables(jit, shape, tmp_path):
    def body():
        if shape == "before the update":
            with jf.control_dependencies([queue.enqueue([1])]):
                count.assign_add(1)
            return
        made = count.assign_add(nothing() + 1 if shape == "beside an await" else 1)
        for _ in range(1 + (shape == "twice")):
            queue.enqueue([made if shape in ("after the update", "twice") else 1])

    @jf.op(jf.int32, shape=[])
    async def nothing():
        await asyncio.sleep(0.002)
        return 0

    with jf.Graph() as graph:
        count, queue = jf.Variable(0), jf.FIFOQueue(5, [jf.int32], shapes=[[]])
        loop, size = repeat(body), queue.size()
    async with jf.Session(graph, jit=jit) as session, running(session.run(loop)):
        while True:
            is_full = await session.run(size) == 5
            await session.save(tmp_path / "model", timeout=120)
            steps, elements = await restored(graph, tmp_path / "model", [count, size])
            assert elements == steps * (1 + (shape == "twice"))
            if is_full:
                break
        assert await session.run(size) == 5


@pytest.mark.parametrize("seed", range(3))
async def test_no_element_is_lost_or_repeated_on_its_way_through_a_pipeline(seed, tmp_path):
    with jf.Graph() as graph:
        sent, received = jf.Variable(0), jf.Variable(0)
        first, second = (jf.FIFOQueue(2 + seed, [jf.int32], shapes=[[]]) for _ in range(2))
        producer = repeat(lambda: [sent.assign_add(1), first.enqueue([1])])
        relay = repeat(lambda: second.enqueue([first.dequeue()]))
        consumer = repeat(lambda: received.assign_add(second.dequeue()))
        balance = sent - received - first.size() - second.size()
    async with (
        jf.Session(graph, jit="off") as session,
        running(session.run(producer)),
        running(session.run(relay)),
        running(session.run(consumer)),
    ):
        for least in range(0, 40, 5):
            await until_above(session, received, least)
            await session.save(tmp_path / "model", timeout=120)
            assert await restored(graph, tmp_path / "model", balance) == 0


@pytest.mark.parametrize("jit", ["off", "fused"])
@pytest.mark.parametrize("by_queues", [True, False])
@pytest.mark.parametrize("sends_an_update", [True, False])
async def test_a_step_may_wait_for_the_reply_to_its_own_request(jit, by_queues, sends_an_update):
    inbox, turn = asyncio.Queue(), asyncio.Lock()

    @jf.op([])
    async def send(x):
        inbox.put_nowait(x + 1)

    @jf.op(jf.int32, shape=[])
    async def receive():
        async with turn:
            return await inbox.get()

    def body():
        request = count.assign_add(1) - 1 if sends_an_update else value + 0
        requests.enqueue([request]) if by_queues else send(request)
        value.assign(replies.dequeue() if by_queues else receive())

    with jf.Graph() as graph:
        value, count = jf.Variable(0), jf.Variable(0)
        requests, replies = (jf.FIFOQueue(4, [jf.int32], shapes=[[]]) for _ in range(2))
        loop, server = repeat(body, 5), repeat(lambda: replies.enqueue([requests.dequeue() + 1]))
    async with jf.Session(graph, jit=jit) as session, running(session.run(server)):
        await session.run(loop, timeout=120)
        assert await session.run(value) == 5


async def test_a_loop_with_no_clear_iterations_is_saved_when_its_run_ends(saved):
    halfway, go_on = asyncio.Event(), asyncio.Event()

    @jf.op(jf.int32, shape=[])
    async def pause(_):
        halfway.set()
        await go_on.wait()
        return 1

    with jf.Graph() as graph:
        a, b = jf.Variable(0, name="a"), jf.Variable(0, name="b")
        loop = repeat(lambda: b.assign_add(pause(a.assign_add(1))), 3)
    graph_def = graph.to_graph_def()
    (test,) = [node for node in graph_def.node if node.op == "LoopCond"]
    test.op, test.attr["T"].type = "Identity", jf.bool.code
    async with jf.Session(graph_def, jit="off", ops=[pause]) as session, running(session.run(loop.name)):
        await halfway.wait()
        asyncio.get_running_loop().call_later(0.02, go_on.set)
        assert await saved(session) == {"a": 3, "b": 3}


@pytest.mark.parametrize("device", ["/cpu:0", "/cpu:1"])
@pytest.mark.parametrize("jit", TIERS)
async def test_the_steps_in_flight_are_made_when_a_queue_ends(jit, device):
    with jf.Graph() as graph:
        with jf.device(device):
            w, count = jf.Variable(0.0), jf.Variable(0)
        queue = jf.FIFOQueue(32, [jf.float32], shapes=[[]])
        fill, close = queue.enqueue_many([[1.0] * 20]), queue.close()
        loop = repeat(lambda: [w.assign_add(queue.dequeue() + 0 * one(w)), count.assign_add(1)])
    async with jf.Session(graph, jit=jit, cpu_devices=2) as session:
        await session.run(fill), await session.run(close)
        with pytest.raises(errors.OutOfRangeError):
            await session.run(loop)
        assert await session.run([w, count]) == [20, 20]


@pytest.mark.parametrize(("jit", "device"), [("off", "/cpu:0"), ("off", "/cpu:1"), ("unfused", ""), ("fused", "")])
@pytest.mark.parametrize("count", [1, 13])
async def test_the_last_step_is_made_when_a_prefetch_finds_no_more_data(jit, device, count):
    def body(x):
        following = queue.dequeue()
        w.assign_add(x * one(x))
        return [following]

    with jf.Graph() as graph:
        with jf.device(device):
            w = jf.Variable(0.0)
        queue = jf.FIFOQueue(32, [jf.float32], shapes=[[]])
        fill, close = queue.enqueue_many([[1.0] * count]), queue.close()
        loop = jf.while_loop(lambda x: x > 0, body, [queue.dequeue()])
    async with jf.Session(graph, jit=jit, cpu_devices=2) as session:
        await session.run(fill), await session.run(close)
        with pytest.raises(errors.OutOfRangeError):
            await session.run(loop, timeout=60)
        assert await session.run(w) == count


@pytest.mark.parametrize("updates", [False, True])
async def test_earlier_iterations_finish_when_an_op_has_no_more_data(updates):
    written, has_ended = [], asyncio.Event()

    @jf.op(jf.int32, shape=[])
    async def fetch(i):
        if i >= 7:
            has_ended.set()
            raise KeyError(int(i)) if updates else EOFError(int(i))
        await has_ended.wait()
        return i

    @jf.op([])
    async def write(x):
        written.append(int(x))

    def body(i):
        write(total.assign_add(fetch(i)) if updates else fetch(i))
        return i + 1

    with jf.Graph() as graph:
        total = jf.Variable(0)
        loop = jf.while_loop(lambda i: i < 100, body, [0])
    async with jf.Session(graph, jit="off") as session:
        with pytest.raises((KeyError, EOFError)) as caught:
            await session.run(loop)
    assert caught.value.args == (7,)
    assert sorted(written) == (list(itertools.accumulate(range(7))) if updates else list(range(7)))


@pytest.mark.parametrize("jit", TIERS)
async def test_a_step_that_fails_before_its_updates_makes_none_and_the_earlier_ones_make_all(jit):
    def body(i):
        count.assign_add(1)
        total.assign_add(jf.gather(jf.range(12), i))
        return i + 1

    with jf.Graph() as graph:
        count, total = jf.Variable(0), jf.Variable(0)
        loop = jf.while_loop(lambda i: i < 100, body, [0])
    async with jf.Session(graph, jit=jit) as session:
        with pytest.raises(errors.InvalidArgumentError, match="iteration 12"):
            await session.run(loop)
        assert await session.run([count, total]) == [12, 66]


@pytest.mark.parametrize("jit", TIERS)
async def test_a_stream_gives_all_the_values_before_a_failure(jit):
    with jf.Graph() as graph:
        _, last = jf.while_loop(lambda i, _: i < 100, lambda i, _: (i + 1, jf.gather(jf.range(15), i)), (0, 0))
    values = []
    async with jf.Session(graph, jit=jit) as session, session.stream(last, buffer=0) as stream:
        with pytest.raises(errors.InvalidArgumentError):
            async for value in stream:
                values.append(int(value))
    assert values == list(range(15))


POLLS = {
    "branch": lambda v: jf.cond(v[0] > 0, lambda: True, lambda: False),
    "inner loop": lambda v: jf.while_loop(lambda x: x < v[0] - 0.5, lambda x: x + 1, [0.0])[0] > 0,
    "value into an inner loop": lambda v: jf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, x), (0, v[0]))[1] > 0,
    "length": lambda v: jf.size(v) > 2,
}


@pytest.mark.parametrize("poll", POLLS)
async def test_a_fused_loop_sees_an_assignment_to_the_variable_that_it_polls(poll):
    with jf.Graph() as graph:
        control = jf.Variable([0.0, 0.0], shape=[None if poll == "length" else 2])
        (stop,) = jf.while_loop(lambda stop: ~stop, lambda _: [POLLS[poll](control)], [False])
    async with jf.Session(graph, jit="fused") as session:
        wait = session.make_callable(stop).with_options(timeout=60)
        await wait.warm_up()
        waiting = asyncio.ensure_future(wait())
        await asyncio.sleep(0.05)
        await session.assign({control: [1.0] * (3 if poll == "length" else 2)})
        assert await waiting
