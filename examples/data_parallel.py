"""Trains a small network on two Dask workers with all-reduce, and checks the result against training on one.

    python examples/data_parallel.py

Each worker keeps a copy of the weights and takes its share of every batch. The copies stay equal, since each applies
the same mean gradient.
"""

from __future__ import annotations

import asyncio
from typing import NamedTuple

import numpy as np
from distributed import Client, LocalCluster

import jitflow as jf

FEATURES, HIDDEN, BATCH = 8, 16, 64


class Training(NamedTuple):
    graph: jf.Graph
    shards: list[jf.Tensor]  # a row holds the features and then the target
    loss: jf.Tensor
    step: jf.Node
    replicas: list[list[jf.Variable]]


def build(workers: int) -> Training:
    rng = np.random.default_rng(0)
    initial = [rng.normal(0, 0.3, shape).astype(np.float32) for shape in [(FEATURES, HIDDEN), (HIDDEN, 1)]]
    devices = [f"/job:worker/task:{task}" for task in range(workers)]
    shards, losses, replicas, gradients, updates = [], [], [], [], []
    with jf.Graph() as graph:
        for task, device in enumerate(devices):
            with jf.device(device), jf.name_scope(f"replica_{task}"):
                shards.append(shard := jf.placeholder(jf.float32, [None, FEATURES + 1], name="shard"))
                replicas.append(weights := [jf.Variable(value, name=f"w{i}") for i, value in enumerate(initial)])
                predicted = jf.tanh(shard[:, :-1] @ weights[0]) @ weights[1]
                losses.append(jf.reduce_mean(jf.square(predicted - shard[:, -1:])))
                gradients.append([jf.identity(gradient) for gradient in jf.gradients(losses[-1], weights)])
        means = [jf.all_reduce(list(each), op="mean") for each in zip(*gradients, strict=True)]
        for device, weights, own in zip(devices, replicas, zip(*means, strict=True), strict=True):
            with jf.device(device):
                updates.append(jf.train.SGD(0.1).apply_gradients(list(zip(own, weights, strict=True))))
        return Training(graph, shards, jf.all_reduce(losses, op="mean")[0], jf.group(*updates), replicas)


async def train(client: Client, workers: int, steps: int, jit: str = "auto") -> tuple[list[float], list[np.ndarray]]:
    """The loss at each step, and the last replica's weights."""
    training, rng, losses = build(workers), np.random.default_rng(1), []
    async with jf.Session(training.graph, cluster=client, jit=jit, allow_soft_placement=False) as session:
        step = session.make_callable(training.loss, training.shards, targets=training.step)
        for _ in range(steps):
            x = rng.normal(size=(BATCH, FEATURES))
            batch = np.column_stack([x, np.sin(x[:, 0]) + x[:, 1] / 2]).astype(np.float32)
            losses.append(float(await step(*np.split(batch, workers))))
        return losses, await session.run(training.replicas[-1])


def main() -> None:
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        (losses, on_two), (_, on_one) = (asyncio.run(train(client, workers, 200)) for workers in (2, 1))
    gap = max(np.abs(a - b).max() for a, b in zip(on_two, on_one, strict=True))
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}; the weights differ from one worker's by at most {gap:.1e}")


if __name__ == "__main__":
    main()
