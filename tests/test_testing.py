import itertools

import numpy as np
import pytest

import jitflow as jf
from jitflow.testing import assert_tiers_agree, shuffled_schedule


async def test_tiers_that_agree_give_their_results():
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None])
        fetches = {"y": x * 2, "rest": [jf.size(x), jf.constant("text"), jf.no_op()]}
    results = await assert_tiers_agree(graph, fetches, {x: [1, np.nan]})
    np.testing.assert_array_equal(results["y"], [2, np.nan])
    with pytest.raises(jf.errors.InvalidArgumentError, match="lacks a feed"):
        await assert_tiers_agree(graph, fetches)


async def test_a_difference_names_the_fetch_and_the_tiers():
    calls = itertools.count()
    with jf.Graph() as graph:
        y = jf.op(jf.float32)(lambda: 1 + next(calls) / 1000)(name="y")
        failing = jf.op(jf.int32)(lambda: "text" if next(calls) % 2 else 0)()
    with pytest.raises(AssertionError, match="'y:0' differs between jit='unfused' and jit='off'"):
        await assert_tiers_agree(graph, y)
    await assert_tiers_agree(graph, y, rtol=0.01)
    with pytest.raises(AssertionError, match="gave InvalidArgumentError"):
        await assert_tiers_agree(graph, failing)


@pytest.mark.parametrize("jit", ["off", "unfused"])
async def test_a_seed_picks_one_of_many_orders(jit):
    order = []

    @jf.op([])
    async def note(i):
        order.append(int(i))

    with jf.Graph() as graph:
        steps = [note(i) for i in range(6)]

    async def order_for(seed):
        order.clear()
        with shuffled_schedule(seed):
            await session.run(steps)
        return tuple(order)

    async with jf.Session(graph, jit=jit) as session:
        orders = [await order_for(seed) for seed in range(8)]
        assert orders == [await order_for(seed) for seed in range(8)]
    assert len(set(orders)) > 4
    assert {tuple(sorted(each)) for each in orders} == {tuple(range(6))}
