import asyncio
import collections
import contextlib
import random

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from tests.support.waiting import FOR_EVER, nothing_left_behind

CLIENTS = 100
NEVER_FAILS = -1


class Service:
    """Each method is one kind of request, and checks its own answer."""

    def __init__(self, jit):
        self.open_calls = self.extensions = 0

        @jf.op(jf.int64, shape=[], max_concurrency=24)
        async def lookup(i, bad):
            self.open_calls += 1
            try:
                await asyncio.sleep(0.001 * (i % 2))
                if i == bad:
                    raise LookupError
                return i + 1
            finally:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)
                self.open_calls -= 1

        with jf.Graph() as graph:
            self.n = jf.placeholder(jf.int64, [], name="n")
            self.bad = jf.placeholder(jf.int64, [])
            self.rows = jf.placeholder(jf.int64, [None])
            self.looked_up = jf.map_fn(lambda i: lookup(i, self.bad) * 2, self.rows, parallel_iterations=3)
            self.tripled = jf.op(jf.int64)(lambda x: x * 3)(self.n)
            self.picked = jf.gather(np.arange(8) * 5, self.rows)
            self.count = jf.while_loop(lambda i: i < self.n, lambda i: i + 1, np.int64(0))
            self.hits = jf.Variable(np.int64(0))
            self.hit = self.hits.assign_add(1)
        self.session = jf.Session(graph, jit=jit)
        self.batched = self.session.make_callable(self.picked, [self.rows]).batched(8, 0.001)
        self.hits_begun = self.hits_done = 0

    async def look_up(self, rng, timeout):
        rows, bad = rng.sample(range(8), rng.randrange(4)), rng.choice([NEVER_FAILS, rng.randrange(8)])
        result = await self.session.run(self.looked_up, {self.rows: rows, self.bad: bad}, timeout=timeout)
        assert bad not in rows
        assert result.tolist() == [2 * row + 2 for row in rows]

    async def use_a_thread(self, rng, timeout):
        n = rng.randrange(1000)
        assert await self.session.run(self.tripled, {self.n: n}, timeout=timeout) == 3 * n

    async def pick(self, rng, timeout):
        row = rng.randrange(9)
        try:
            assert await self.batched.with_options(timeout)([row]) == 5 * row
        except errors.InvalidArgumentError:
            assert row == 8

    async def run_a_loop(self, rng, timeout):
        n = FOR_EVER if timeout and rng.random() < 0.3 else rng.randrange(10)
        assert await self.session.run(self.count, {self.n: n}, timeout=timeout) == n

    async def stream(self, rng, timeout):
        async with self.session.stream(self.count, {self.n: FOR_EVER}, timeout=timeout) as values:
            for expected in range(1, rng.randrange(5)):
                assert await anext(values) == expected

    async def update(self, rng, timeout):
        self.hits_begun += 1
        await self.session.run([], targets=[self.hit], timeout=timeout)
        self.hits_done += 1

    async def extend(self, rng, timeout):
        number = self.extensions = self.extensions + 1
        with jf.Graph() as addition:
            jf.constant(number, name=f"added_{number}")
        self.session.extend(addition.to_graph_def())
        assert await self.session.run(f"added_{number}:0", timeout=timeout) == number


async def client(service, rng, requests, outcomes):
    kinds = [service.look_up, service.use_a_thread, service.pick, service.run_a_loop, service.stream, service.update]
    for _ in range(requests):
        request = service.extend if rng.random() < 0.003 else rng.choice(kinds)
        timeout = rng.choice([None, None, None, rng.uniform(0.0001, 0.02)])
        task = asyncio.create_task(request(random.Random(rng.random()), timeout))
        if rng.random() < 0.25:
            await asyncio.sleep(rng.choice([0, 0, 0.002]))
            for _ in range(rng.randrange(1, 3)):
                task.cancel()
                await asyncio.sleep(0)
        await asyncio.wait([task])
        try:
            task.result()
            outcomes["finished"] += 1
        except (asyncio.CancelledError, errors.DeadlineExceededError, LookupError) as error:
            outcomes[type(error).__name__] += 1


@pytest.mark.parametrize(("jit", "requests"), [("off", 4), ("unfused", 25), ("auto", 15)])
async def test_a_storm_of_runs_gives_right_answers_and_leaves_nothing_behind(jit, requests):
    complaints, outcomes = [], collections.Counter()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))

    async def storm():
        service = Service(jit)
        async with service.session as session, asyncio.timeout(600):
            await asyncio.gather(*(client(service, random.Random(seed), requests, outcomes) for seed in range(CLIENTS)))
            assert (service.open_calls, session.dump_state()) == (0, "0 runs in flight")
            assert 0 < service.hits_done <= await session.run(service.hits) <= service.hits_begun

    with nothing_left_behind():
        await storm()
        await asyncio.sleep(0)
    assert set(outcomes) == {"finished", "CancelledError", "DeadlineExceededError", "LookupError"}
    assert not complaints
