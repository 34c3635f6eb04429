"""A soak: a server under load that gets a new version every ten seconds must fail no request, and must not grow.

    python benchmarks/swapping.py [--minutes 60] [--clients 8] [--pause 0.05]

Each version has 4 MB of weights and is written in place, so the server also sees half-written ones. Its answers say
which version gave them, and each is checked. Half of the clients use REST and half gRPC; each waits `--pause` seconds
between requests. The exit status is 1 after any failed request or wrong answer, or if the server's memory in the last
quarter of the time is over 5% above that in the second. It needs Linux, and the `test` extra.
"""

from __future__ import annotations

import argparse
import asyncio
import collections
import contextlib
import itertools
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc
import httpx
import numpy as np

import jitflow as jf
from jitflow import protos
from jitflow.protos.tensors import encode_tensor

WIDTH, HIDDEN, OUTPUTS = 16, 1024, 4
SWAP_SECONDS = 10
SHAPES = [(WIDTH, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, OUTPUTS)]
WEIGHTS = [
    np.random.default_rng(0).standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5) for shape in SHAPES
]
ROWS = np.random.default_rng(1).standard_normal((64, 1, WIDTH), np.float32)
ANSWERS = np.tanh(np.tanh(np.tanh(ROWS @ WEIGHTS[0]) @ WEIGHTS[1]) @ WEIGHTS[2])

Ask = Callable[[np.ndarray], Awaitable[list[float]]]


async def publish(folder: Path, version: int) -> None:
    """Copy in a version whose answers are the first's plus its number, and remove the one three before it."""
    with jf.Graph() as graph:
        x = y = jf.placeholder(jf.float32, [None, WIDTH])
        for weights in WEIGHTS:
            y = jf.tanh(y @ jf.Variable(weights))
        y += jf.Variable(np.float32(version))
    with tempfile.TemporaryDirectory() as draft:
        async with jf.Session(graph, jit="off") as session:
            await jf.save_model(session, Path(draft) / "model", {"x": x}, {"y": y})
        await asyncio.to_thread(shutil.copytree, Path(draft) / "model", folder / str(version))
    shutil.rmtree(folder / str(version - 3), ignore_errors=True)


async def ask_for_ever(ask: Ask, pause: float, counts: collections.Counter[str], versions: set[int]) -> None:
    last = 0
    for row, answer in itertools.cycle(zip(ROWS, ANSWERS, strict=True)):
        try:
            offsets = np.array(await ask(row)) - answer[0]
            version = round(offsets[0])
            is_right = version >= last and np.allclose(offsets, version, 0, 1e-3)
            counts["right" if is_right else "wrong"] += 1
            versions.add(last := version)
        except Exception as error:
            counts["failed"] += 1
            print(repr(error), file=sys.stderr)
        await asyncio.sleep(pause)


def megabytes(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 2**20


async def soak(folder: Path, server: subprocess.Popen[bytes], ports: list[int], arguments: argparse.Namespace) -> bool:
    counts, versions, sizes = collections.Counter(right=0, wrong=0, failed=0), set[int](), []
    async with (
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{ports[0]}", trust_env=False, timeout=60) as http,
        grpc.aio.insecure_channel(f"127.0.0.1:{ports[1]}", [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")

        async def by_rest(row: np.ndarray) -> list[float]:
            reply = await http.post("/v1/models/m:predict", json={"instances": row.tolist()})
            return reply.raise_for_status().json()["predictions"][0]

        async def by_rpc(row: np.ndarray) -> list[float]:
            request = protos.PredictRequest(model_spec={"name": "m"})
            encode_tensor(row, request.inputs["x"])
            reply = await predict(request.SerializeToString(), timeout=60)
            return list(protos.PredictResponse.FromString(reply).outputs["y"].float_val)

        asks = itertools.islice(itertools.cycle([by_rest, by_rpc]), arguments.clients)
        clients = [asyncio.create_task(ask_for_ever(ask, arguments.pause, counts, versions)) for ask in asks]
        start = time.monotonic()
        for version in range(2, 2 + int(arguments.minutes * 60 / SWAP_SECONDS)):
            await publish(folder, version)
            await asyncio.sleep(start + (version - 1) * SWAP_SECONDS - time.monotonic())
            sizes.append(megabytes(server))
            if version % 30 == 0:
                print(f"version {version}: {sizes[-1]:.1f} MB, {dict(counts)}", flush=True)
        for client in clients:
            client.cancel()
    quarters = [statistics.median(each) for each in np.array_split(sizes, 4)]
    print(f"{dict(counts)}; {len(versions)} versions answered; MB by quarter: {np.round(quarters, 1).tolist()}")
    return not counts["wrong"] and not counts["failed"] and quarters[3] <= 1.05 * quarters[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0.05)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as probes:
        ports = [probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)]
    with tempfile.TemporaryDirectory() as name:
        asyncio.run(publish(folder := Path(name), 1))
        flags = ["--model_name=m", f"--rest_api_port={ports[0]}", f"--port={ports[1]}", "--json"]
        with subprocess.Popen(
            [sys.executable, "-m", "jitflow", "serve", name, *flags], stdout=subprocess.PIPE
        ) as server:
            try:
                assert server.stdout and server.stdout.readline(), "the server did not start"
                return int(not asyncio.run(soak(folder, server, ports, arguments)))
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(main())
