"""How near float32 matrix products come to the CPU's peak rate of multiply-adds, which is measured here too.

    python benchmarks/matmul_peak.py

The products are timed through `Session`, with constant weights, on one thread and on all.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import jitflow as jf
from jitflow.native.loader import LOADER
from jitflow.native.primitives import call_address
from jitflow.native.unit import Unit

SIZES = [(1, 256, 512), (32, 512, 1024), (125, 64, 64), (256, 784, 512), (333, 777, 555), (1024, 1024, 1024)]
INDEPENDENT_SUMS = 12
ROUNDS = 2_000_000
SECONDS = 0.3


def multiply_adds() -> Any:
    """`entry(rounds, room)` does nothing but multiply and add in registers, and returns how many operations it did."""
    from jitflow.codegen.maths import Vectors
    from jitflow.codegen.maths.loops import Elements, Variable, counted, index_of, register_lanes
    from jitflow.codegen.maths.polynomials import multiply_add
    from jitflow.codegen.memory import begin_entry

    builder = begin_entry(2)
    rounds, room = index_of(builder, builder.function.args[0]), Elements.at(builder, builder.function.args[1], "f4")
    vectors = Vectors(builder, register_lanes("f4"))
    starts = [room.load(vectors, index * vectors.count) for index in range(INDEPENDENT_SUMS)]
    sums = list(map(Variable, starts))
    with counted(builder, 0, rounds):
        for total in sums:
            total.set(multiply_add(*starts[:2], total.get()))
    for index, total in enumerate(sums):
        room.store(total.get(), index * vectors.count)
    builder.ret((rounds * (2 * vectors.count * INDEPENDENT_SUMS)).value)
    return builder.module


async def least_seconds(action: Callable[[], Awaitable[Any]]) -> float:
    least, end = float("inf"), time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        await action()
        least = min(least, time.perf_counter() - start)
    return least


async def peak_rate(threads: int) -> float:
    address = await asyncio.wrap_future(LOADER.request(Unit("matmul_peak:multiply_adds")))

    def spin(_: int) -> int:
        room = np.zeros(1024, np.float32)
        return call_address(address, ROUNDS, room.ctypes.data)

    with ThreadPoolExecutor(threads) as pool:

        async def spin_all() -> int:
            return sum(pool.map(spin, range(threads)))

        return await spin_all() / await least_seconds(spin_all)


async def product_rate(rows: int, depth: int, columns: int, threads: int) -> float:
    rng = np.random.default_rng(0)
    a = rng.standard_normal((rows, depth), np.float32)
    with jf.Graph() as graph:
        x = jf.placeholder(jf.float32, a.shape)
        y = x @ rng.standard_normal((depth, columns), np.float32)
    async with jf.Session(graph, threads=threads) as session:
        product = session.make_callable(y, [x])
        await product.warm_up(a)
        return 2 * rows * depth * columns / await least_seconds(lambda: product(a))


async def main() -> None:
    counts = sorted({1, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1})
    peaks = {threads: await peak_rate(threads) for threads in counts}
    print(f"{'GFLOP/s on threads:':<20}" + "".join(f"{threads:>14}" for threads in counts))
    print(f"{'peak':<20}" + "".join(f"{peak / 1e9:>14.0f}" for peak in peaks.values()))
    for size in SIZES:
        rates = [(await product_rate(*size, threads), peak) for threads, peak in peaks.items()]
        cells = [f"{rate / 1e9:.0f} ({rate / peak:.0%})" for rate, peak in rates]
        print(f"{' x '.join(map(str, size)):<20}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    asyncio.run(main())
