"""Fused code may have variables' values built in, and must never give an answer from stale ones."""

import numpy as np
import pytest

import jitflow as jf

ONES = np.ones(3, np.float32)


def ops_in_use(function):
    return {node.op for node in function._plan.fast_path.graph.nodes}


@pytest.mark.parametrize("way", ["assign", "run", "earlier callable"])
async def test_a_change_is_seen_by_the_next_run(way):
    with jf.Graph() as graph:
        x, w = jf.placeholder(jf.float32, [3]), jf.Variable(ONES)
        y, step = x * w, w.assign(x)
    async with jf.Session(graph, jit="fused") as session:
        await session.assign({w: 2 * ONES})
        earlier = session.make_callable(step, [x]) if way == "earlier callable" else None
        function = session.make_callable(y, [x])
        np.testing.assert_array_equal(await function(ONES), 2 * ONES)
        assert ("ReadVariableOp" in ops_in_use(function)) == bool(earlier)
        for value in (3 * ONES, 4 * ONES):
            if earlier:
                await earlier(value)
            else:
                await (session.assign({w: value}) if way == "assign" else session.run(step, {x: value}))
            np.testing.assert_array_equal(await function(ONES), value)
            assert "ReadVariableOp" in ops_in_use(function)
