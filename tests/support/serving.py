"""Models to serve, and a real server on loopback."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import time
from typing import NamedTuple

import httpx
import numpy as np

import jitflow as jf

PATIENCE_SECONDS = 120


def export(folder, build):
    """Write a SavedModel. `build` makes the graph, and returns its inputs and outputs."""
    with jf.Graph() as graph:
        inputs, outputs = build()
    with jf.Session(graph, jit="off") as session:
        asyncio.run(jf.save_model(session, folder, inputs, outputs))
    return folder


def scaling(factor):
    def build():
        x = jf.placeholder(jf.float32, [None])
        return {"x": x}, {"y": x * jf.Variable(np.float32(factor))}

    return build


def echo():
    dtypes = {"f": jf.float32, "i": jf.int64, "u": jf.uint64, "b": jf.bool, "s": jf.string, "s_bytes": jf.string}
    inputs = {key: jf.placeholder(dtype) for key, dtype in dtypes.items()}
    return inputs, {key: jf.identity(tensor) for key, tensor in inputs.items()}


def on_examples():
    serialised = jf.placeholder(jf.string, [None])
    spec = {"x": jf.io.FixedLenFeature([], jf.float32), "bias": jf.io.FixedLenFeature([], jf.int64, 0)}
    features = jf.io.parse_example(serialised, spec)
    y = features["x"] + jf.cast(features["bias"], jf.float32)
    classes = jf.tile(jf.constant([["up", "down"]]), [jf.size(y), 1])
    return {"inputs": serialised}, {"outputs": y, "scores": jf.stack([y, -y], 1), "classes": classes}


def counting():
    """Its run takes as long as `n` says."""
    n = jf.placeholder(jf.int64, [])
    start = jf.constant(0, jf.int64), jf.constant([0.1, 0.7])
    count, x = jf.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, 3.7 * x * (1.0 - x)), start)
    return {"n": n}, {"count": count + jf.cast(x[0] > 2, jf.int64)}


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


class Server(NamedTuple):
    process: subprocess.Popen
    http: httpx.Client
    rest_port: int
    rpc_port: int

    def post(self, route, **body):
        return self.http.post(f"/v1/models/{route}", json=body)

    def states(self, name):
        listed = self.http.get(f"/v1/models/{name}").json()["model_version_status"]
        return {int(each["version"]): (each["state"], each["status"]["error_code"]) for each in listed}

    def metric(self, start):
        lines = [line for line in self.http.get("/metrics").text.splitlines() if line.startswith(start)]
        return sum(float(line.rpartition(" ")[2]) for line in lines)

    def wait_for_requests(self, count):
        eventually(lambda: self.metric("jitflow_requests_in_flight") == count)

    @contextlib.contextmanager
    def raw(self, route, body, length=None):
        """A connection on which a request has been sent, and nothing read."""
        with socket.create_connection(("127.0.0.1", self.rest_port), PATIENCE_SECONDS) as connection:
            head = f"POST /v1/models/{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n\r\n"
            connection.sendall(head.encode() + body)
            yield connection


@contextlib.contextmanager
def serving(*arguments, route="/health/ready", cwd=None):
    rest_port, rpc_port = free_ports(2)
    flags = [f"--rest_api_port={rest_port}", f"--port={rpc_port}", "--jit=off", "--file_system_poll_wait_seconds=0.05"]
    command = [sys.executable, "-m", "jitflow", "serve", *flags, *map(str, arguments)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=cwd) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{rest_port}", trust_env=False, timeout=PATIENCE_SECONDS) as http,
    ):

        def is_up():
            assert process.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return http.get(route).is_success

        try:
            eventually(is_up)
            yield Server(process, http, rest_port, rpc_port)
        finally:
            process.kill()
