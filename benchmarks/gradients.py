"""Times gradients that `jf.gradients` builds, and measures the memory of a backward pass.

    python benchmarks/gradients.py

Where TensorFlow is installed, jitflow also runs the graphs that TensorFlow builds for the same gradients.
"""

import argparse
import asyncio
import importlib.util
import resource
import subprocess
import sys
import time

import numpy as np

import jitflow as jf

RANDOM = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return RANDOM.normal(0, scale, shape).astype(np.float32)


HIDDEN, LAST = normal(256, 256, scale=0.06), normal(256, 10, scale=0.06)


def lstm(api, x, w):
    """Batch 4, width 64."""
    steps = x.shape[0]
    inputs = api.TensorArray(api.float32, steps, element_shape=x.shape[1:]).unstack(x)

    def step(t, h, c, loss):
        i, o, f, g = api.split(api.concat([inputs.read(t), h], 1) @ w, 4, 1)
        c = api.sigmoid(f) * c + api.sigmoid(i) * api.tanh(g)
        h = api.sigmoid(o) * api.tanh(c)
        return t + 1, h, c, loss + api.reduce_sum(h * h)

    zero = api.zeros([4, 64])
    return api.while_loop(lambda t, *_: t < steps, step, (0, zero, zero, 0.0))[3]


def mlp(api, x, w):
    """784-256-256-10, batch 128."""
    return -api.reduce_sum(api.nn.log_softmax(api.tanh(api.tanh(x @ w) @ HIDDEN) @ LAST)[:, 0])


def lstm_inputs(steps):
    return normal(steps, 4, 64), normal(128, 256, scale=0.1)


def build(api, loss, arrays):
    feeds = [api.placeholder(api.float32, array.shape, name=name) for name, array in zip("xw", arrays, strict=True)]
    api.identity(api.gradients(loss(api, *feeds), feeds[1])[0], name="gradient")


def by_jitflow(loss, arrays):
    with jf.Graph() as graph:
        build(jf, loss, arrays)
    return graph


def by_tensorflow(loss, arrays, version):
    import tensorflow.compat.v1 as tf

    (tf.enable_control_flow_v2 if version == 2 else tf.disable_control_flow_v2)()
    with tf.Graph().as_default() as graph:
        build(tf, loss, arrays)
    return graph.as_graph_def()


async def ready(session, arrays):
    function = session.make_callable("gradient:0", ["x:0", "w:0"])
    await function.warm_up(*arrays)
    return function


async def compare(loss, arrays, graphs, rounds=100):
    sessions = {name: jf.Session(graph, jit="fused") for name, graph in graphs.items()}
    functions = {name: await ready(session, arrays) for name, session in sessions.items()}
    times, results = {name: [] for name in graphs}, {}
    for _ in range(rounds):
        for name, function in functions.items():
            start = time.perf_counter()
            results[name] = await function(*arrays)
            times[name].append(time.perf_counter() - start)
    for name, session in sessions.items():
        np.testing.assert_allclose(results[name], results["jf.gradients"], rtol=1e-3, atol=1e-3)
        print(f"{loss.__name__:5} {name:26} median {np.median(times[name]) * 1e6:6.0f} us")
        await session.close()


async def print_memory(steps):
    """How far one backward pass raises the peak resident size of this process."""
    arrays = lstm_inputs(steps)
    async with jf.Session(by_jitflow(lstm, arrays), jit="fused") as session:
        function = await ready(session, arrays)
        with open("/proc/self/statm") as status:  # noqa: ASYNC230
            before = int(status.read().split()[1]) * resource.getpagesize()
        await function(*arrays)
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(f"lstm  {steps:6} steps: {grown / 1e6:6.1f} MB, {grown / steps / 1e3:.1f} kB a step")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=int, metavar="STEPS", help="only measure memory, for this many steps")
    if steps := parser.parse_args().memory:
        return asyncio.run(print_memory(steps))
    # First, since a child starts with its parent's peak.
    for steps in (1_000, 10_000):
        subprocess.run([sys.executable, __file__, "--memory", str(steps)], check=True)
    versions = (1, 2) if importlib.util.find_spec("tensorflow") else ()
    for loss, arrays in [(lstm, lstm_inputs(100)), (mlp, (normal(128, 784), normal(784, 256, scale=0.035)))]:
        graphs = {f"tf.gradients, TF{version} loops": by_tensorflow(loss, arrays, version) for version in versions}
        asyncio.run(compare(loss, arrays, {"jf.gradients": by_jitflow(loss, arrays), **graphs}))


if __name__ == "__main__":
    main()
