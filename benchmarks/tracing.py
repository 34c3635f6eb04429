"""Times an LSTM loop at batch 1 with and without a `jf.Trace`. The calls take turns.

python benchmarks/tracing.py
"""

import asyncio
import statistics
import time

import numpy as np

import jitflow as jf

STEPS, WIDTH, CALLS = 200, 128, 1000


def lstm(x):
    random = np.random.default_rng(0)
    weights = random.normal(0, WIDTH**-0.5, (2 * WIDTH, 4 * WIDTH)).astype(np.float32)
    bias = random.normal(0, 0.1, 4 * WIDTH).astype(np.float32)
    inputs = jf.TensorArray(jf.float32, STEPS).unstack(x)

    def step(t, h, c, outputs):
        i, o, f, g = jf.split(jf.concat([inputs.read(t), h], 1) @ weights + bias, 4, 1)
        c = jf.sigmoid(f) * c + jf.sigmoid(i) * jf.tanh(g)
        h = jf.sigmoid(o) * jf.tanh(c)
        return t + 1, h, c, outputs.write(t, h)

    zero = jf.zeros([1, WIDTH])
    return jf.while_loop(lambda t, *_: t < STEPS, step, (0, zero, zero, jf.TensorArray(jf.float32, STEPS)))[3].stack()


async def seconds(function, value):
    start = time.perf_counter()
    await function(value)
    return time.perf_counter() - start


async def main():
    value = np.random.default_rng(1).standard_normal((STEPS, 1, WIDTH), np.float32)
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, value.shape)
        y = lstm(x)
    for jit in ("fused", "unfused"):
        async with jf.Session(graph, jit=jit) as session:
            plain, trace = session.make_callable(y, [x]), jf.Trace(max_events=10_000_000)
            traced = plain.with_options(trace=trace)
            await plain.warm_up(value)
            pairs = [(await seconds(plain, value), await seconds(traced, value)) for _ in range(CALLS)]
        without, within = (statistics.median(times) for times in zip(*pairs, strict=True))
        print(f"{jit}: {without * 1e6:.0f} µs, traced {within * 1e6:.0f} µs, ratio {within / without:.3f}")


if __name__ == "__main__":
    asyncio.run(main())
