"""Times whole small programs, from launching Python to the last answer, on jitflow and JAX with default settings.

    python benchmarks/first_run.py [PROGRAM ...]

Nothing is warmed up. In each round jitflow runs on an empty cache, and then on the cache that this left. Run it on an
installed jitflow, since a bare checkout has nothing prebuilt.
"""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

ROUNDS = 3

Program = tuple[Callable[..., Any], list[np.ndarray], int]  # a function of (ops, *feeds), the feeds, and the calls


def random(*shape: int, scale: float = 1.0) -> np.ndarray:
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype(np.float32)


def gcds() -> Program:
    """Nested scalar loops: Euclid's algorithm on a million pairs."""

    def function(ops, n):
        def add_one_gcd(i, total):
            return i + 1, total + ops.loop(lambda _, b: b > 0, lambda a, b: (b, a % b), (n, i))[0]

        return ops.loop(lambda i, _: i < n, add_one_gcd, (n // n, n * 0))[1]

    return function, [np.int32(1_000_000)], 1


def fixed_points() -> Program:
    """Nested vector loops: 10,000 times, iterate 256 contractions until all have settled."""

    def function(ops, x):
        def solve(i, x):
            def is_moving(old, new):
                return ops.max(ops.abs(new - old)) > 1e-5

            _, root = ops.loop(is_moving, lambda _, y: (y, ops.tanh(y) * 0.5 + x), (x + 1, x))
            return i + 1, 1 - root * 0.5

        return ops.loop(lambda i, _: i < 10_000, solve, (0, x))[1]

    return function, [random(256)], 1


def regression() -> Program:
    """A loop of matrix products: 20,000 steps of gradient descent."""

    def function(ops, x, y, w):
        def step(i, w):
            fit = ops.tanh(x @ w)
            return i + 1, w - ops.transpose(x) @ ((fit - y) * (1 - fit * fit)) * 0.001

        return ops.loop(lambda i, _: i < 20_000, step, (0, w))[1]

    return function, [x := random(64, 32), np.tanh(x[:, :16]), random(32, 16, scale=0.1)], 1


def requests() -> Program:
    """Many short runs: 1,000 calls of a recurrent network of 100 steps."""

    def function(ops, x, w, h):
        return ops.loop(lambda t, _: t < 100, lambda t, h: (t + 1, ops.tanh(h @ w + x[t])), (0, h))[1]

    return function, [random(100, 1, 384), random(384, 384, scale=0.03), random(1, 384)], 1000


PROGRAMS = {program.__name__: program for program in (gcds, fixed_points, regression, requests)}


def on_jax(function: Callable[..., Any], feeds: list[np.ndarray]) -> Callable[[], np.ndarray]:
    import jax

    class Ops:
        abs, max, tanh, transpose = jax.numpy.abs, jax.numpy.max, jax.numpy.tanh, jax.numpy.transpose

        def loop(test, body, start):
            return jax.lax.while_loop(lambda state: test(*state), lambda state: body(*state), start)

    compiled = jax.jit(lambda *arrays: function(Ops, *arrays))
    return lambda: np.asarray(compiled(*feeds))


def on_jitflow(function: Callable[..., Any], feeds: list[np.ndarray]) -> Callable[[], np.ndarray]:
    import jitflow as jf

    class Ops:
        abs, max, tanh, transpose, loop = jf.abs, jf.reduce_max, jf.tanh, jf.transpose, jf.while_loop

    with jf.Graph() as graph:
        fed = {jf.placeholder(feed.dtype, feed.shape): feed for feed in feeds}
        result = function(Ops, *fed)
    session = jf.Session(graph)
    return lambda: session.run_sync(result, fed)


def as_function(function: Callable[..., Any], feeds: list[np.ndarray]) -> Callable[[], np.ndarray]:
    import jitflow as jf

    class Ops:
        abs, max, tanh, transpose = np.abs, np.max, np.tanh, np.transpose

        def loop(test, body, state):
            while test(*state):
                state = body(*state)
            return state

    decorated = jf.function(lambda *arrays: function(Ops, *arrays))
    return lambda: np.asarray(decorated(*feeds))


def child(engine: str, name: str) -> None:
    function, feeds, calls = PROGRAMS[name]()
    call = {"jax": on_jax, "graph": on_jitflow, "function": as_function}[engine](function, feeds)
    for _ in range(calls):
        answer = call()
    print(json.dumps({"finished": time.time(), "answer": answer.tolist()}))


def launch(engine: str, name: str, cache: str) -> tuple[float, Any]:
    launched, command = time.time(), [sys.executable, __file__, "--child", engine, name]
    reply = json.loads(subprocess.check_output(command, env=os.environ | {"JITFLOW_CACHE_DIR": cache}))
    return reply["finished"] - launched, reply["answer"]


def one_round(name: str, ours: str) -> list[float]:
    """Return the seconds of JAX, of an empty cache and of a full one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        cold, peer, warm = (launch(engine, name, cache) for engine in (ours, "jax", ours))
    for _, answer in (cold, warm):
        np.testing.assert_allclose(answer, peer[1], rtol=1e-3, atol=1e-3)
    return [peer[0], cold[0], warm[0]]


def main(names: list[str]) -> None:
    print("| program | JAX, s | empty cache, s | full cache, s | times sooner, empty | times sooner, full |")
    for ours, name in itertools.product(("graph", "function"), names or PROGRAMS):
        peer, cold, warm = np.min([one_round(name, ours) for _ in range(ROUNDS)], axis=0)
        print(
            f"| {name}, as a {ours} |",
            *(f"{figure:.2f} |" for figure in (peer, cold, warm, peer / cold, peer / warm)),
            flush=True,
        )


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main(sys.argv[1:])
