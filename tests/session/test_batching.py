import asyncio

import numpy as np
import pytest

import jitflow as jf
from jitflow import errors
from tests.support.waiting import Gate, until

NEVER = 3600


@pytest.fixture
async def model():
    """A callable that looks rows up in a table and scales them, and the shape of each batch that it has run."""
    batches = []

    @jf.op(jf.int32, shape=[None, None])
    async def note(ids):
        batches.append(ids.shape)
        return ids

    with jf.Graph() as graph:
        ids, scale = jf.placeholder(jf.int32, [None, None]), jf.placeholder(jf.int32, [])
        y = jf.gather(np.arange(10, dtype=np.int32) * 10, note(ids)) * scale
    async with jf.Session(graph, jit="off") as session:
        yield session.make_callable({"y": y}, {"ids": ids, "scale": scale}), batches


@pytest.fixture
async def gated():
    gate = Gate()
    with jf.Graph() as graph:
        x = jf.placeholder(jf.int32, [None])
        y = gate.op(x)
    async with jf.Session(graph, jit="off") as session:
        yield session, session.make_callable(y, [x]), gate


async def test_calls_are_joined_and_each_gets_its_own_rows(model):
    f, batches = model
    batched = f.batched(max_batch_size=4, max_delay=NEVER)
    assert type(batched) is type(f)
    assert batched.inputs == f.inputs
    results = await asyncio.gather(batched([[1]], 2), batched(ids=[[2], [3]], scale=2), batched([[4]], scale=2))
    assert [result["y"].tolist() for result in results] == [[[20]], [[40], [60]], [[80]]]
    assert all(result["y"].base is None for result in results)
    assert batches == [(4, 1)]


async def test_only_matching_calls_are_joined_and_none_is_padded_or_split(model):
    f, batches = model
    batched = f.batched(max_batch_size=3, max_delay=0.01)
    calls = [([[1]], 1), ([[2, 3]], 1), ([[4]], 2), ([[5]], 1), ([[6]] * 5, 1), ([[7]] * 2, 1), (np.zeros((0, 1)), 1)]
    results = await asyncio.gather(*(batched(*call) for call in calls))
    for (ids, scale), result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result["y"], np.array(ids) * 10 * scale)
    assert sorted(batches) == [(0, 1), (1, 1), (1, 2), (2, 1), (2, 1), (5, 1)]


async def test_a_bad_input_fails_only_its_own_call(model):
    batched = model[0].batched(max_batch_size=3, max_delay=NEVER)
    calls = [batched(ids, 1) for ids in ([[1]], [["text"]], [[99]], [3], [[2]])]
    first, *bad, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first["y"], last["y"]) == (10, 20)
    assert [type(error) for error in bad] == [errors.InvalidArgumentError] * 3
    assert len(asyncio.all_tasks()) == 1


async def test_a_call_that_is_cancelled_or_times_out_leaves_the_others_alone(gated):
    _, f, gate = gated
    batched = f.batched(max_batch_size=3, max_delay=NEVER)
    early = asyncio.create_task(batched([0]))
    await asyncio.sleep(0)
    early.cancel()
    await asyncio.wait([early])
    first, second, third = map(asyncio.create_task, [batched([1]), batched.with_options(0.05)([2]), batched([3])])
    await gate.reached()
    first.cancel()
    with pytest.raises(errors.DeadlineExceededError, match="its batch"):
        await second
    gate.is_open = True
    assert (await third).tolist() == [3]
    assert (first.cancelled(), gate.entered) == (True, 1)


async def test_a_batch_stops_when_all_its_callers_have_gone(gated):
    session, f, gate = gated
    batched = f.batched(max_batch_size=2, max_delay=NEVER)
    calls = [asyncio.create_task(batched([i])) for i in range(2)]
    await gate.reached()
    [call.cancel() for call in calls]
    await asyncio.wait(calls)
    assert (gate.cleaned, session.dump_state(), len(asyncio.all_tasks())) == (1, "0 runs in flight", 1)


async def test_the_queue_is_bounded(gated):
    _, f, gate = gated
    batched = f.batched(max_batch_size=2, max_delay=0, max_queue=3)
    calls = [asyncio.create_task(batched([i])) for i in range(2)]
    await gate.reached()
    calls += [asyncio.create_task(batched([i])) for i in range(2, 5)]
    await asyncio.sleep(0)
    with pytest.raises(errors.ResourceExhaustedError, match="max_queue"):
        await batched([5])
    gate.is_open = True
    assert np.concatenate(await asyncio.gather(*calls)).tolist() == [0, 1, 2, 3, 4]
    assert await batched([6]) == 6


@pytest.mark.parametrize("grace", [0, NEVER])
async def test_closing_finishes_or_fails_queued_calls(gated, grace):
    session, f, gate = gated
    batched, gate.is_open = f.batched(max_batch_size=8, max_delay=NEVER), bool(grace)
    calls = asyncio.gather(batched([1]), batched([2]), return_exceptions=True)
    await until(lambda: session.dump_state().endswith("a batch of calls"))
    await session.close(grace)
    outcomes = [type(each) if isinstance(each, Exception) else each.item() for each in await calls]
    assert outcomes == ([1, 2] if grace else [errors.UnavailableError] * 2)
    with pytest.raises(errors.UnavailableError):
        await batched([3])


async def test_a_result_without_rows_and_bad_options_are_refused():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None])
        total = jf.reduce_sum(x, name="total")
    async with jf.Session(graph, jit="off") as session:
        f = session.make_callable(total, [x])
        batched = f.batched(2, 0)
        for error in await asyncio.gather(batched([1]), batched([2]), batched([3]), return_exceptions=True):
            assert (type(error), error.node) == (errors.InvalidArgumentError, "total")
        for options in [(0, 1), (1.5, 1), (1, -1), (1, "soon"), (1, 1, 0)]:
            with pytest.raises(errors.InvalidArgumentError):
                f.batched(*options)
