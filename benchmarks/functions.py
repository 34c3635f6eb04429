"""Times `@jf.function` beside JAX, Numba and hand-written asyncio, in one run. It needs JAX."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np

import jitflow as jf

jax.config.update("jax_enable_x64", True)

ROUNDS = 7
STEPS = 100_000


def compare(name: str, peer: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int = 1) -> None:
    """Print the best time of each, over rounds that alternate so that both meet the same machine."""
    best = [np.inf, np.inf]
    for _ in range(ROUNDS):
        for side, work in enumerate((ours, theirs)):
            start = time.perf_counter()
            for _ in range(calls):
                work()
            best[side] = min(best[side], (time.perf_counter() - start) / calls)
    print(f"{name:14} {best[0] * 1e6:12.1f} {best[1] * 1e6:12.1f}  {peer:10} {best[1] / best[0]:6.2f}", flush=True)


def compiled(function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
    made = jf.function(function)
    made.warm_up(*args)
    return lambda: made(*args)


def small_call() -> None:
    x, w = np.ones(8, np.float32), np.full((8, 8), 0.1, np.float32)
    ours, jitted, inputs = compiled(lambda x, w: np.tanh(w @ x), x, w), jax.jit(lambda x, w: jnp.tanh(w @ x)), (x, w)
    np.testing.assert_allclose(ours(), jitted(*inputs), rtol=1e-6)
    compare("small call", "jax.jit", ours, lambda: jitted(*inputs).block_until_ready(), calls=5000)
    inputs = jnp.asarray(x), jnp.asarray(w)
    compare("  JAX's arrays", "jax.jit", ours, lambda: jitted(*inputs).block_until_ready(), calls=5000)


def log_density(x: Any) -> Any:
    return -0.5 * (x * x).sum() - 0.1 * (x[0] * x[1]) ** 2


def metropolis(x: Any, steps: int, rng: np.random.Generator) -> Any:
    samples, density = np.empty((steps, len(x))), log_density(x)
    for step in range(steps):
        proposal = x + 0.5 * rng.standard_normal(len(x))
        proposed = log_density(proposal)
        if np.log(rng.random()) < proposed - density:
            x, density = proposal, proposed
        samples[step] = x
    return samples


@jax.jit
def metropolis_in_jax(start: Any, key: Any) -> Any:
    def step(state: Any, key: Any) -> Any:
        (x, density), (one, other) = state, jax.random.split(key)
        proposal = x + 0.5 * jax.random.normal(one, x.shape)
        proposed = log_density(proposal)
        accepts = jnp.log(jax.random.uniform(other)) < proposed - density
        x = jnp.where(accepts, proposal, x)
        return (x, jnp.where(accepts, proposed, density)), x

    return jax.lax.scan(step, (start, log_density(start)), jax.random.split(key, STEPS))[1]


def sampler() -> None:
    start, key = np.zeros(8), jax.random.key(0)
    ours = compiled(metropolis, start, STEPS, np.random.default_rng(0))
    np.testing.assert_allclose(ours().std(0), metropolis_in_jax(start, key).std(0), atol=0.1)
    compare("Metropolis", "JAX", ours, lambda: metropolis_in_jax(start, key).block_until_ready())


def collatz(limit: int) -> int:
    longest = 0
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        longest = max(longest, steps)
    return longest


def mandelbrot(side: int) -> int:
    inside = 0
    for row in range(side):
        for column in range(side):
            a, b, x, y, count = 3 * column / side - 2, 2 * row / side - 1, 0.0, 0.0, 0
            while count < 100 and x * x + y * y < 4:
                x, y, count = x * x - y * y + a, 2 * x * y + b, count + 1
            inside += count == 100
    return inside


def edit_distance(a: Any, b: Any) -> Any:
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
    return table[-1, -1]


def scalar_loops() -> None:
    words = np.random.default_rng(0).integers(0, 4, (2, 1000))
    for function, args in [(collatz, (100_000,)), (mandelbrot, (500,)), (edit_distance, tuple(words))]:
        ours, jitted = compiled(function, *args), numba.njit(function)
        assert ours() == jitted(*args)
        compare(function.__name__, "numba.njit", ours, lambda: jitted(*args))  # noqa: B023


def waits() -> None:
    async def wait(key: Any) -> Any:
        await asyncio.sleep(0.005)
        return key * 0.5

    op, keys = jf.op(jf.float64, shape=[])(wait), np.arange(1000)

    @jf.function
    async def ours(keys: Any) -> Any:
        total = 0.0
        for key in jf.parallel(keys, 32):
            total += np.tanh(await op(key))
        return total

    async def by_hand() -> Any:
        limit = asyncio.Semaphore(32)

        async def one(key: Any) -> Any:
            async with limit:
                return np.tanh(await wait(key))

        return sum(await asyncio.gather(*map(one, keys)))

    with asyncio.Runner() as runner:
        ours.warm_up(keys)
        np.testing.assert_allclose(runner.run(ours(keys)), runner.run(by_hand()))
        compare("1,000 waits", "asyncio", lambda: runner.run(ours(keys)), lambda: runner.run(by_hand()))


if __name__ == "__main__":
    print(f"{'':14} {'jitflow, µs':>12} {'peer, µs':>12}  {'peer':10} {'speed':>6}")
    for benchmark in (small_call, sampler, scalar_loops, waits):
        benchmark()
