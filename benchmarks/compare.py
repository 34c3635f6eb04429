"""Time jitflow beside TensorFlow, JAX and ONNX Runtime on the same work, in one run.

    pip install tensorflow-cpu jax onnx onnxruntime
    python benchmarks/compare.py [WORKLOAD ...] [--engines tensorflow jitflow] [--json FILE]

Each engine has a process of its own, takes NumPy arrays and returns one, and must give TensorFlow's answer.
The engine `unfused` is jitflow with jit="unfused".
Engines take turns, so that a slow minute hits them all; a figure is the best of the rounds' medians.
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
import tempfile
import time
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

PEERS = ["tensorflow", "jax", "onnxruntime"]
Run = Callable[[], Awaitable[Any]]


def awaitable(function: Callable[[], Any]) -> Run:
    async def run() -> Any:
        return function()

    return run


def with_tensorflow(work: Any, path: Path) -> Run:
    """Also writes the GraphDef and the answer that the other engines use."""
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(a.dtype, a.shape, name) for name, a in work.feeds.items()]
        tf.identity(work.graph(tf, *inputs), name="out")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    # RunCallable is TensorFlow's fastest entry point; the public make_callable goes back through run().
    session = v1.Session(graph=graph)
    function = session._make_callable_from_options(CallableOptions(feed=[t.name for t in inputs], fetch=["out:0"]))
    arrays = [np.asarray(a) for a in work.feeds.values()]
    np.save(path.with_suffix(".npy"), function(*arrays)[0])
    return awaitable(lambda: function(*arrays)[0])


def with_jax(work: Any, path: Path) -> Run | None:
    if work.jax is None:
        return None
    import jax

    function, arrays = jax.jit(lambda *args: work.jax(jax, *args)), list(work.feeds.values())
    return awaitable(lambda: np.asarray(function(*arrays)))


def with_onnxruntime(work: Any, path: Path) -> Run | None:
    if work.onnx is None:
        return None
    import onnxruntime
    from onnx import helper, numpy_helper

    nodes, weights = work.onnx()
    graph = helper.make_graph(
        [helper.make_node(op, ins.split(), [out], **dict(*attrs)) for op, ins, out, *attrs in nodes],
        "bench",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in work.feeds.items()
        ],
        [helper.make_empty_tensor_value_info("out")],
        [numpy_helper.from_array(np.asarray(a), n) for n, a in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return awaitable(lambda: session.run(None, work.feeds)[0])


def with_jitflow(work: Any, path: Path, jit: str = "auto") -> Run:
    import jitflow as jf

    session = jf.Session(jf.read_graph_def(path), jit=jit)
    function = session.make_callable("out:0", [f"{name}:0" for name in work.feeds])
    arrays = list(work.feeds.values())

    def run() -> Awaitable[Any]:
        return function(*arrays)

    run.warm_up = lambda: function.warm_up(*arrays)  # type: ignore[attr-defined]
    return run


ENGINES = {
    "tensorflow": with_tensorflow,
    "jax": with_jax,
    "onnxruntime": with_onnxruntime,
    "unfused": lambda work, path: with_jitflow(work, path, "unfused"),
    "jitflow": with_jitflow,
}


async def median_seconds(run: Run, budget: float) -> float:
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        await run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


async def serve(engine: str, module: str, folder: Path, pipe: Connection) -> None:
    """Answer each workload name with its time, None where the engine cannot express it, or an error text."""
    makers = {maker.__name__: maker for maker in runpy.run_path(module)["WORKLOADS"]}
    runs: dict[str, Run | None] = {}
    while name := pipe.recv():
        try:
            if name not in runs:
                runs[name] = ENGINES[engine](makers[name](), folder / f"{name}.pb")
                if hasattr(runs[name], "warm_up"):
                    await runs[name].warm_up()
            if (run := runs[name]) is None:
                pipe.send(None)
                continue
            np.testing.assert_allclose(await run(), np.load(folder / f"{name}.npy"), rtol=2e-3, atol=2e-3)
            pipe.send(await median_seconds(run, 0.2))
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}")


def worker(*args: Any) -> None:
    asyncio.run(serve(*args))


def measure(module: str, names: list[str], engines: list[str], rounds: int) -> dict[str, dict[str, float]]:
    context = multiprocessing.get_context("spawn")
    seconds: dict[str, dict[str, float]] = {name: {} for name in names}
    with tempfile.TemporaryDirectory() as folder:
        pipes = {}
        for engine in engines:
            pipes[engine], far_end = context.Pipe()
            context.Process(target=worker, args=(engine, module, Path(folder), far_end), daemon=True).start()
            far_end.close()
        for name in names:
            answers: dict[str, list[Any]] = {engine: [] for engine in engines}
            for _ in range(rounds):
                for engine, pipe in pipes.items():
                    pipe.send(name)
                    answers[engine].append(pipe.recv())
                    time.sleep(0.05)  # let spinning thread pools go idle
            for engine, times in answers.items():
                if failure := next((t for t in times if isinstance(t, str)), None):
                    print(f"{name} on {engine}: {failure}", file=sys.stderr)
                elif times[0] is not None:
                    seconds[name][engine] = min(times)
        for pipe in pipes.values():
            pipe.send("")
    return seconds


def report(seconds: dict[str, dict[str, float]], engines: list[str]) -> None:
    print(f"{'microseconds':<14}" + "".join(f"{e:>13}" for e in engines) + f"{'x tensorflow':>14}{'x best peer':>13}")
    for name, row in seconds.items():
        line = f"{name:<14}" + "".join(f"{row[e] * 1e6:>13,.1f}" if e in row else f"{'-':>13}" for e in engines)
        if ours := row.get("jitflow" if "jitflow" in engines else "unfused"):
            best = min(row[e] for e in PEERS if e in row)
            line += f"{row['tensorflow'] / ours:>14.2f}{best / ours:>13.2f}"
        print(line)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    parser.add_argument("--workloads", default=str(Path(__file__).with_name("workloads.py")))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the seconds here")
    args = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    names = args.names or [maker.__name__ for maker in runpy.run_path(args.workloads)["WORKLOADS"]]
    engines = [engine for engine in ENGINES if engine == "tensorflow" or engine in args.engines]
    seconds = measure(args.workloads, names, engines, args.rounds)
    report(seconds, engines)
    if args.json:
        args.json.write_text(json.dumps(seconds, indent=1))
    return int(any(engine not in row for row in seconds.values() for engine in engines if engine not in PEERS))


if __name__ == "__main__":
    sys.exit(main())
