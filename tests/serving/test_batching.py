import asyncio

import numpy as np
import pytest

import jitflow as jf
from jitflow.serving import dispatching
from jitflow.serving.config import Batching
from jitflow.session.runs import batching


@pytest.mark.parametrize("mixes_rows", [False, True])
async def test_concurrent_calls_share_runs_only_where_that_is_safe(mixes_rows, monkeypatch):
    monkeypatch.setattr(dispatching, "_QUICK_SECONDS", 0)
    split, sizes = batching._split, []
    monkeypatch.setattr(batching, "_split", lambda result, *rest: sizes.append(len(result)) or split(result, *rest))
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, [None, 2])
        y = x + jf.reduce_sum(x, None if mixes_rows else 1, keepdims=True)
    async with jf.Session(graph, jit="off") as session:
        dispatcher = dispatching.Dispatcher(session.make_callable(y, {"x": x}), Batching())

        async def client(n):
            for _ in range(8):
                assert (await dispatcher({"x": np.float32([[n, 1]])})).tolist() == [[2 * n + 1, n + 2]]

        await client(0)
        assert not sizes
        await asyncio.gather(*map(client, range(20)))
        assert not sizes if mixes_rows else max(sizes) >= 10
