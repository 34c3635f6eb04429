"""How a compute-bound step scales from one Dask worker to two, and what a trivial run across two costs.

    python benchmarks/cluster.py

Each worker has one thread. Times are medians. One worker and two take turns, so that a slow minute hits both, and
the best round of each counts. The first run on an empty cache also waits for the compiler.
"""

from __future__ import annotations

import asyncio
import contextlib
import operator
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import jitflow as jf

ROWS, WIDTH, LAYERS = 2048, 512, 12
ROUNDS, STEPS, TRIVIAL_RUNS = 6, 3, 200


def compute_bound_step(workers: int) -> tuple[jf.Graph, list[jf.Tensor]]:
    """The workers share the rows of a batch, pass them through dense layers, and all-reduce a gradient-sized matrix."""
    rng = np.random.default_rng(0)
    batch = rng.normal(size=(ROWS, WIDTH)).astype(np.float32)
    initial = rng.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    with jf.Graph() as graph:
        weights, products = [], []
        for task, shard in enumerate(np.split(batch, workers)):
            with jf.device(f"/job:worker/task:{task}"):
                weights.append(jf.Variable(initial, name=f"weights_{task}"))
                x = rows = jf.Variable(shard, name=f"rows_{task}").read_value()
                for _ in range(LAYERS):
                    x = jf.tanh(x @ weights[-1])
                products.append(jf.matmul(rows, x, transpose_a=True))
        updates = []
        for variable, total in zip(weights, jf.all_reduce(products), strict=True):
            with jf.device(variable.device):
                updates.append(jf.reduce_sum(variable.assign_add(total * 1e-7)))
    return graph, updates


def trivial_run() -> tuple[jf.Graph, jf.Tensor, jf.Tensor]:
    with jf.Graph() as graph:
        x = y = jf.placeholder(jf.float32, [])
        for task in range(2):
            with jf.device(f"/job:worker/task:{task}"):
                y = y + 1.0
    return graph, x, y


async def median_seconds(call: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(2 + repeats):
        started = time.perf_counter()
        if asyncio.iscoroutine(result := call()):
            await result
        times.append(time.perf_counter() - started)
    return statistics.median(times[2:])


async def measure(client: Client) -> None:
    options: dict[str, Any] = {"cluster": client, "jit": "fused", "allow_soft_placement": False}
    async with contextlib.AsyncExitStack() as sessions:
        steps = []
        for graph, updates in map(compute_bound_step, (1, 2)):
            steps.append((await sessions.enter_async_context(jf.Session(graph, **options))).make_callable(updates))
        rounds = [[await median_seconds(step, STEPS) for step in steps] for _ in range(ROUNDS)]
    one, two = map(min, zip(*rounds, strict=True))
    print(f"compute-bound step: {one * 1e3:.1f} ms on one worker, {two * 1e3:.1f} ms on two: {one / two:.2f}x as fast")
    graph, x, y = trivial_run()
    async with jf.Session(graph, **options) as session:
        f = session.make_callable(y, [x])
        ours = await median_seconds(lambda: f(1.0), TRIVIAL_RUNS)
    dasks = await median_seconds(lambda: client.submit(operator.add, 1, 1, pure=False).result(), TRIVIAL_RUNS)
    print(f"trivial run across two workers: {ours * 1e3:.2f} ms; client.submit(...).result(): {dasks * 1e3:.2f} ms")


def main() -> None:
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        asyncio.run(measure(client))


if __name__ == "__main__":
    main()
