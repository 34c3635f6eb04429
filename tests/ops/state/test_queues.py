import asyncio

import pytest

from jitflow import dtypes, errors
from jitflow.ops.attrs import ShapeAttr
from jitflow.ops.state.channel import Channel
from tests.support.state import Ops

INTS = {"component_types": (dtypes.int32,)}


async def started(coroutine):
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0)
    return task


async def test_a_closed_queue_refuses_input_and_drains():
    ops = Ops()
    queue = ops.FIFOQueueV2(shapes=(ShapeAttr(()),), **INTS)
    await ops.QueueEnqueueManyV2(queue, [1, 2, 3, 4])
    await ops.QueueCloseV2(queue)
    with pytest.raises(errors.CancelledError):
        await ops.QueueEnqueueV2(queue, 5)
    assert (await ops.QueueDequeueV2(queue, **INTS)).tolist() == 1
    with pytest.raises(errors.OutOfRangeError):
        await ops.QueueDequeueManyV2(queue, 4, **INTS)
    assert (await ops.QueueDequeueUpToV2(queue, 4, **INTS)).tolist() == [2, 3, 4]


async def test_a_padding_queue_behind_an_old_handle():
    ops = Ops()
    queue = ops.PaddingFIFOQueue(shapes=(ShapeAttr((None,)),), **INTS)
    await ops.QueueEnqueue(queue, [1])
    await ops.QueueEnqueue(queue, [2, 3])
    with pytest.raises(errors.InvalidArgumentError, match="shape"):
        await ops.QueueEnqueue(queue, 4)
    assert (await ops.QueueDequeueMany(queue, 2, **INTS)).tolist() == [[1, 0], [2, 3]]


async def test_a_shuffling_queue_holds_some_back_until_closed():
    ops = Ops()
    queue = ops.RandomShuffleQueueV2(shapes=(ShapeAttr(()),), min_after_dequeue=3, seed=1, **INTS)
    await ops.QueueEnqueueManyV2(queue, list(range(20)))
    taking = await started(ops.QueueDequeueManyV2(queue, 20, **INTS))
    assert not taking.done()
    await ops.QueueCloseV2(queue)
    taken = (await taking).tolist()
    assert sorted(taken) == list(range(20)) != taken


async def test_cancelled_waits_take_and_leave_nothing():
    channel = Channel(2)
    await channel.put([["a"]])
    for wait in channel.take(2), channel.put([["b"], ["c"]]):
        task = await started(wait)
        task.cancel()
        await asyncio.wait([task])
    assert channel.size == 1
    assert await channel.take(1) == [["a"]]


async def test_an_element_goes_to_the_next_waiter_if_the_woken_one_is_cancelled():
    channel = Channel(1)
    first, second = await started(channel.take(1)), await started(channel.take(1))
    await channel.put(["a"])
    first.cancel()
    assert await asyncio.wait_for(second, 5) == ["a"]


async def test_batches_larger_than_the_capacity_pass_in_order():
    channel = Channel(2)
    _, _, *taken = await asyncio.wait_for(
        asyncio.gather(channel.put([1, 2, 3, 4, 5]), channel.put([6]), channel.take(4), channel.take(2)), 5
    )
    assert taken == [[1, 2, 3, 4], [5, 6]]


async def test_closing_waits_for_the_puts_before_it_and_fails_those_after():
    channel = Channel(1)
    tasks = [await started(wait) for wait in (channel.put([1, 2]), channel.close(), channel.put([3]), channel.close())]
    assert not channel.is_closed
    assert await asyncio.wait_for(channel.take(5, or_fewer=True), 5) == [1, 2]
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert [isinstance(outcome, errors.CancelledError) for outcome in outcomes] == [False, False, True, True]


async def test_aborting_fails_waiting_puts():
    channel = Channel(1)
    putting = await started(channel.put([1, 2]))
    channel.abort()
    assert await asyncio.wait_for(channel.take(2, or_fewer=True), 5) == [1]
    with pytest.raises(errors.CancelledError):
        await putting


async def test_loops_on_other_threads_share_a_channel():
    channel = Channel(1)

    async def produce(start):
        for number in range(start, start + 200):
            await channel.put([number])

    async def consume():
        return [(await channel.take(1))[0] for _ in range(400)]

    producers = [asyncio.to_thread(asyncio.run, produce(start)) for start in (0, 200)]
    taken, *_ = await asyncio.wait_for(asyncio.gather(consume(), *producers), 20)
    assert sorted(taken) == list(range(400))
    assert [number for number in taken if number < 200] == list(range(200))
