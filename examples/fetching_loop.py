"""A loop that fetches rows over HTTP while it computes on those that have arrived.

    pip install fastapi httpx uvicorn
    python examples/fetching_loop.py

It starts a slow store of its own on loopback, and compares one request at a time with sixteen.
"""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import httpx
import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Response

import jitflow as jf

ROWS = np.random.default_rng(0).standard_normal((64, 128), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((128, 128), np.float32) / 11
LATENCY_SECONDS = 0.02

store = FastAPI()


@store.get("/rows/{row_id}")
async def row(row_id: int) -> Response:
    if not 0 <= row_id < len(ROWS):
        raise HTTPException(404)
    await asyncio.sleep(LATENCY_SECONDS)
    return Response(ROWS[row_id].tobytes())


@asynccontextmanager
async def serving(app: FastAPI) -> AsyncIterator[str]:
    """Gives the address of `app`, served on a free port."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await running


async def scores_of(client: httpx.AsyncClient, row_ids: Sequence[int], most_requests: int) -> np.ndarray:
    @jf.op(jf.float32, shape=[1, 128], max_concurrency=most_requests)
    async def fetch(row_id: np.ndarray) -> np.ndarray:
        response = await client.get(f"/rows/{row_id}")
        return np.frombuffer(response.raise_for_status().content, np.float32).reshape(1, -1)

    with jf.Graph() as graph:
        ids = jf.placeholder(jf.int64, [None], name="ids")
        scores = jf.map_fn(
            lambda i: jf.reduce_sum(jf.tanh(fetch(i) @ WEIGHTS)), ids, jf.float32, parallel_iterations=32
        )

    async with jf.Session(graph) as session:
        return await session.run(scores, {ids: row_ids}, timeout=60)


async def main() -> None:
    async with serving(store) as url, httpx.AsyncClient(base_url=url, trust_env=False) as client:
        for most_requests in (1, 16):
            started = time.perf_counter()
            scores = await scores_of(client, range(len(ROWS)), most_requests)
            print(f"{most_requests:2} at a time: {time.perf_counter() - started:.2f} s, best row {scores.argmax()}")


if __name__ == "__main__":
    asyncio.run(main())
