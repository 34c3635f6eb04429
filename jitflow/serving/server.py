"""The process of `jitflow serve`: its two ports, its start-up message, and its orderly end."""

from __future__ import annotations

import asyncio
import json
import shlex
import signal
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from jitflow.serving.http_server import HttpServer, listen
from jitflow.serving.repository import Repository
from jitflow.serving.rest import RestApp

_MOST_EXAMPLE_ELEMENTS = 64


class Addresses(NamedTuple):
    host: str
    rest_port: int
    rpc_port: int

    def of(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


async def serve(app: RestApp, addresses: Addresses, on_started: Callable[[], None]) -> None:
    """Serve until SIGTERM or SIGINT, and then let the requests in flight finish."""
    repository, loop, is_stopping = app._repository, asyncio.get_running_loop(), asyncio.Event()
    grace, rpc = repository.settings.timeout, None
    http = HttpServer(app, grace)

    def stop() -> None:
        http.force_exit = is_stopping.is_set()  # a second signal does not wait
        http.should_exit = True
        is_stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    sockets = [listen(addresses.host, addresses.rest_port)] if addresses.rest_port else []
    if addresses.rpc_port:
        from jitflow.serving.rpc import start_rpc

        rpc = await start_rpc(repository, addresses.of(addresses.rpc_port), is_stopping)
    serving, stopping = asyncio.create_task(http.serve(sockets)), asyncio.create_task(is_stopping.wait())
    try:
        await asyncio.wait([repository.start(), stopping, serving], return_when=asyncio.FIRST_COMPLETED)
        if repository.start().done():
            repository.start().result()
            on_started()
        await asyncio.wait([stopping, serving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        http.should_exit = True
        is_stopping.set()
        await asyncio.gather(serving, *([rpc.stop(grace)] if rpc else []))
        await repository.close()


def describe_start(repository: Repository, addresses: Addresses) -> Iterator[str]:
    """Yield the lines of the start-up message."""
    if addresses.rest_port:
        yield f"REST at http://{addresses.of(addresses.rest_port)}"
    if addresses.rpc_port:
        yield f"gRPC at {addresses.of(addresses.rpc_port)}"
    reachable = addresses._replace(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(addresses.host, addresses.host))
    for name, model in repository.models.items():
        url = f"http://{reachable.of(addresses.rest_port)}/v1/models/{quote(name)}"
        versions = ", ".join(map(str, sorted(model.available)))
        yield f"{name}: version {versions}" if versions else f"{name}: waiting for a version that loads"
        if addresses.rest_port:
            yield "  " + shlex.join(["curl", f"{url}/metadata" if versions else url])
        if addresses.rest_port and versions:
            servable = model.servable()
            signature = servable.signatures.get(servable.default_name)
            example = signature and signature.example()
            if (
                example
                and sum(x.size if x.dtype != object else 1 << 30 for x in example.values()) <= _MOST_EXAMPLE_ELEMENTS
            ):
                body = json.dumps({"inputs": {key: array.tolist() for key, array in example.items()}})
                yield "  " + shlex.join(["curl", "-d", body, f"{url}:predict"])
