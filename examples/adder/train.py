"""Train a recurrent network to add two numbers bit by bit, and freeze it as adder.pb.

It learns from numbers of up to 8 bits, and then adds numbers of any length: its state has learnt to hold the carry.
"""

import asyncio
from pathlib import Path

import numpy as np

import jitflow as jf

WIDTH, BITS, BATCH, STEPS = 8, 8, 32, 300


def add(a, b, cell, readout):
    """For vectors of numbers: the network's sums, and how far its digits are from those of the true sums."""

    def step(a, b, rest, place, state, total, loss, _):
        bits = jf.cast(jf.stack([a % 2, b % 2, jf.ones_like(a)], 1), jf.float32)
        state = jf.tanh(jf.concat([bits, state], 1) @ cell)
        logits = jf.reduce_sum(state * readout, 1)
        loss += jf.reduce_mean(jf.softplus(logits) - logits * jf.cast(rest % 2, jf.float32))
        total += jf.cast(logits > 0, jf.int64) * place
        # One step after both numbers are used up, the carry is too.
        return a // 2, b // 2, rest // 2, place * 2, state, total, loss, jf.reduce_any((a > 0) | (b > 0))

    start = a, b, a + b, np.int64(1), jf.zeros([a.shape[0], WIDTH]), jf.zeros_like(a), 0.0, True
    return jf.while_loop(lambda *state: state[-1], step, start)[5:7]


async def train(jit="auto"):
    random = np.random.default_rng(0)
    with jf.Graph() as graph:
        cell = jf.Variable(random.normal(0, 0.5, (3 + WIDTH, WIDTH)), jf.float32, "cell")
        readout = jf.Variable(random.normal(0, 0.5, WIDTH), jf.float32, "readout")
        a, b = jf.placeholder(jf.int64, [BATCH]), jf.placeholder(jf.int64, [BATCH])
        step = jf.train.Adam(0.05).minimize(add(a, b, cell, readout)[1])
    async with jf.Session(graph, jit=jit) as session:
        for _ in range(STEPS):
            await session.run(step, dict(zip((a, b), random.integers(0, 1 << BITS, (2, BATCH)), strict=True)))
        return await session.run([cell, readout])


def freeze(cell, readout):
    with jf.Graph() as graph:
        a, b = jf.placeholder(jf.int64, [], name="a"), jf.placeholder(jf.int64, [], name="b")
        total = jf.reshape(add(a[None], b[None], jf.constant(cell), jf.constant(readout))[0], [], name="sum")
    # Only what the sum needs: the loss, and the true sum that it reads, stay behind.
    needed, waiting = set(), [total.node]
    while waiting:
        if (node := waiting.pop()) not in needed:
            needed.add(node)
            waiting += node.in_nodes
    return graph.copy(node for node in graph.nodes if node in needed)


if __name__ == "__main__":
    jf.write_graph_def(freeze(*asyncio.run(train())).to_graph_def(), Path(__file__).with_name("adder.pb"))
