"""Times three programs on a GPU, beside JAX if it is installed, with inputs and results staying on the device.

python benchmarks/gpu.py
NUMBA_ENABLE_CUDASIM=1 python benchmarks/gpu.py --shrink 128 --repeats 1  # only checks the answers
"""

import argparse
import asyncio
import importlib.util
import os
import time
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

import jitflow as jf

GPU = "/device:GPU:0"


def noise(*shape, scale=1.0):
    return (scale * np.random.default_rng(sum(shape)).standard_normal(shape)).astype(np.float32)


def elementwise(size):
    """A gated activation and a row sum over 4 million floats."""

    def program(m, x, y):
        gelu = 0.5 * x * (1.0 + m.tanh(0.7978846 * (x + 0.044715 * x * x * x)))
        return m.total(gelu * y + m.exp(-y * y), 1)

    x = noise(size(4096), size(1024))
    return program, [x, x[::-1].copy()]


def mlp(size):
    """784-512-512-10 with softmax, batch 256."""
    widths = [size(784), size(512), size(512), 10]
    layers = [(noise(rows, columns, scale=rows**-0.5), noise(columns)) for rows, columns in pairwise(widths)]

    def program(m, x):
        for weights, bias in layers[:-1]:
            x = m.relu(x @ weights + bias)
        return m.softmax(x @ layers[-1][0] + layers[-1][1])

    return program, [noise(size(256), widths[0])]


def lstm_32(size):
    """An LSTM's last output after 50 steps of a while loop; batch 32, width 256."""
    steps, batch, width = size(50), size(32), size(256)
    weights, bias = noise(2 * width, 4 * width, scale=width**-0.5), noise(4 * width)

    def program(m, x):
        def step(t, h, c):
            i, o, f, g = m.split(m.join([x[t], h], 1) @ weights + bias, 4, 1)
            c = m.sigmoid(f) * c + m.sigmoid(i) * m.tanh(g)
            return t + 1, m.sigmoid(o) * m.tanh(c), c

        zeros = np.zeros((batch, width), np.float32)
        return m.loop(lambda t, *_: t < steps, step, (0, zeros, zeros))[1]

    return program, [noise(steps, batch, width)]


def graph_of(program, arrays, device):
    spelling = SimpleNamespace(tanh=jf.tanh, exp=jf.exp, sigmoid=jf.sigmoid, relu=jf.nn.relu, softmax=jf.nn.softmax)
    vars(spelling).update(total=jf.reduce_sum, join=jf.concat, split=jf.split, loop=jf.while_loop)
    with jf.Graph() as graph, jf.device(device):
        inputs = [jf.placeholder(jf.float32, array.shape) for array in arrays]
        return graph, inputs, program(spelling, *inputs)


async def best_seconds(call, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        await call()
        times.append(time.perf_counter() - started)
    return min(times)


async def time_jitflow(program, arrays, repeats):
    graph, inputs, output = graph_of(program, arrays, "/device:CPU:0")
    async with jf.Session(graph, jit="off") as session:
        expected = await session.run(output, dict(zip(inputs, arrays, strict=True)))
    graph, inputs, output = graph_of(program, arrays, GPU)
    async with jf.Session(graph, jit="fused", allow_soft_placement=False) as session:
        resident = await session.make_callable(inputs, inputs, fetch_devices=dict.fromkeys(inputs, GPU))(*arrays)
        run = session.make_callable(output, inputs, fetch_devices={output: GPU})
        np.testing.assert_allclose((await run(*resident)).copy_to_host(), expected, rtol=1e-3, atol=1e-3)
        return await best_seconds(lambda: run(*resident), repeats)


async def time_jax(program, arrays, repeats):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    def loop(test, body, start):
        return jax.lax.while_loop(lambda state: test(*state), lambda state: body(*state), start)

    jnp, nn = jax.numpy, jax.nn
    spelling = SimpleNamespace(tanh=jnp.tanh, exp=jnp.exp, sigmoid=nn.sigmoid, relu=nn.relu, softmax=nn.softmax)
    vars(spelling).update(total=jnp.sum, join=jnp.concatenate, split=jnp.split, loop=loop)
    compiled, resident = jax.jit(lambda *inputs: program(spelling, *inputs)), jax.device_put(arrays)

    async def call():
        compiled(*resident).block_until_ready()

    with jax.default_matmul_precision("float32"):  # as jitflow's products are
        await call()
        return jax.default_backend(), await best_seconds(call, repeats)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    parser.add_argument("--repeats", type=int, default=50)
    options = parser.parse_args()
    for workload in (elementwise, mlp, lstm_32):
        program, arrays = workload(lambda size: max(size // options.shrink, 2))
        line = f"{workload.__name__:12} jitflow {await time_jitflow(program, arrays, options.repeats) * 1e3:9.3f} ms"
        if importlib.util.find_spec("jax"):
            backend, seconds = await time_jax(program, arrays, options.repeats)
            line += f"   JAX on {backend} {seconds * 1e3:9.3f} ms"
        print(line)


if __name__ == "__main__":
    asyncio.run(main())
