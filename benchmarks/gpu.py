#!/usr/bin/env python3
"""Time jitflow on a GPU beside JAX and PyTorch, on the same work, in one run.

    python gpu.py [WORKLOAD ...] [--engines jax jitflow] [--json FILE]

Feeds, weights and results stay on the GPU, and a call ends when its result has been computed. Products are in full
float32 in every engine. Each engine has a process of its own, and must give the first engine's answer.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import os
import runpy
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

GPU = "/device:GPU:0"
PEERS = ["jax", "torch"]
Prepared = tuple[
    Callable[[], Awaitable[Any]], Callable[[Any], np.ndarray]
]  # a run, and a copy of its result to the host


def borrow(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


async def with_jax(work: Any) -> Prepared:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")
    m = SimpleNamespace(
        **borrow(jax.numpy, "tanh exp sum reshape transpose split"),
        **borrow(jax.nn, "relu sigmoid softmax"),
        concat=jax.numpy.concatenate,
        rsqrt=jax.lax.rsqrt,
        conv=lambda x, w: jax.lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ),
        while_loop=lambda test, body, start: jax.lax.while_loop(lambda s: test(*s), lambda s: body(*s), start),
    )
    function = jax.jit(lambda weights, feeds: work.program(m, weights, *feeds))
    weights, feeds = jax.device_put((work.weights, work.feeds))

    async def run() -> Any:
        return function(weights, feeds).block_until_ready()

    return run, np.asarray


async def with_torch(work: Any) -> Prepared:
    """Eager, as most of its users run it."""
    import torch

    def while_loop(test: Any, body: Any, state: Any) -> Any:
        while test(*state):
            state = body(*state)
        return state

    def conv(x: Any, w: Any) -> Any:
        return torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    m = SimpleNamespace(
        **borrow(torch, "tanh exp sum reshape concat relu sigmoid rsqrt"), conv=conv, while_loop=while_loop
    )
    m.transpose, m.split, m.softmax = torch.permute, torch.chunk, lambda x: torch.softmax(x, -1)
    weights, feeds = ([torch.from_numpy(array).cuda() for array in arrays] for arrays in (work.weights, work.feeds))

    async def run() -> Any:
        result = work.program(m, weights, *feeds)
        torch.cuda.synchronize()
        return result

    return run, lambda result: result.cpu().numpy()


async def with_jitflow(work: Any) -> Prepared:
    import jitflow as jf

    m = SimpleNamespace(
        **borrow(jf, "tanh exp reshape transpose split concat sigmoid while_loop"), **borrow(jf.nn, "relu softmax")
    )
    m.sum, m.rsqrt, m.conv = jf.reduce_sum, jf.math.rsqrt, lambda x, w: jf.nn.conv2d(x, w, 1, "SAME")
    with jf.Graph() as graph, jf.device(GPU):
        inputs = [jf.placeholder(jf.float32, array.shape) for array in work.feeds]
        output = work.program(m, [jf.constant(array) for array in work.weights], *inputs)
    session = jf.Session(graph, jit="fused", allow_soft_placement=False)
    feeds = await session.make_callable(inputs, inputs, fetch_devices=dict.fromkeys(inputs, GPU))(*work.feeds)
    function = session.make_callable(output, inputs, fetch_devices={output: GPU})
    return lambda: function(*feeds), lambda result: result.copy_to_host()


ENGINES = {"jax": with_jax, "torch": with_torch, "jitflow": with_jitflow}


async def measure(engine: str, work: Any) -> tuple[float, np.ndarray]:
    run, to_host = await ENGINES[engine](work)
    for _ in range(3):
        answer = to_host(await run())
    times, end = [], time.perf_counter() + 0.5
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        await run()
        times.append(time.perf_counter() - start)
    return statistics.median(times), answer


def measure_by_name(engine: str, module: str, name: str) -> tuple[float, np.ndarray]:
    return asyncio.run(measure(engine, runpy.run_path(module)[name]()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    parser.add_argument("--workloads", default=str(Path(__file__).with_name("gpu_workloads.py")))
    parser.add_argument("--json", type=Path, help="also write the seconds here")
    args = parser.parse_args()
    names = args.names or [maker.__name__ for maker in runpy.run_path(args.workloads)["WORKLOADS"]]
    pools = {engine: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for engine in args.engines}
    seconds: dict[str, dict[str, float]] = {}
    print(f"{'microseconds':<14}" + "".join(f"{engine:>13}" for engine in pools) + f"{'x best peer':>13}")
    for name in names:
        row, expected = seconds.setdefault(name, {}), None
        for engine, pool in pools.items():
            try:
                taken, answer = pool.submit(measure_by_name, engine, args.workloads, name).result()
                expected = answer if expected is None else expected
                np.testing.assert_allclose(answer, expected, rtol=2e-3, atol=2e-3)
                row[engine] = taken
            except Exception as error:
                print(
                    f"{name} on {engine}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", file=sys.stderr
                )
        line = f"{name:<14}" + "".join(f"{row[e] * 1e6:>13,.1f}" if e in row else f"{'-':>13}" for e in pools)
        peers = [row[peer] for peer in PEERS if peer in row]
        print(line + (f"{min(peers) / row['jitflow']:>13.3f}" if peers and "jitflow" in row else ""), flush=True)
    if args.json:
        args.json.write_text(json.dumps(seconds, indent=1))
    return int(any(len(row) < len(pools) for row in seconds.values()))


if __name__ == "__main__":
    sys.exit(main())
