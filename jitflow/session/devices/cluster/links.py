"""A session's connections to its workers, and what Dask knows of their health."""

from __future__ import annotations

import asyncio
import importlib
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Scheduler, rpc
from distributed.scheduler import heartbeat_interval

from jitflow.errors import InvalidArgumentError, UnavailableError
from jitflow.sched.waking import call_on
from jitflow.session.devices.cluster.channel import Channel, MessageKind, dial

TICK_SECONDS = 0.5
_DISCOVERY_SECONDS = 8
_LEAST_MISSED_HEARTBEATS = 10


def worker_addresses(client: Client) -> list[str]:
    """Return the workers' addresses in the order of their names: numbers first, and by value."""
    if not isinstance(client, Client):
        raise InvalidArgumentError(f"cluster must be a distributed.Client, not {type(client).__name__}")
    if client.status != "running":
        raise UnavailableError(f"the Dask client is not running; it is {client.status}")
    try:
        names = {address: str(worker["name"]) for address, worker in _identity(client)["workers"].items()}
    except OSError as error:
        raise UnavailableError(f"the Dask scheduler did not answer: {error!r}") from None
    if not names:
        raise UnavailableError("the cluster has no workers; call client.wait_for_workers first")

    def order(address: str) -> tuple[float, str]:
        return int(names[address]) if names[address].isdecimal() else float("inf"), names[address]

    return sorted(names, key=order)


def _identity(client: Client) -> dict[str, Any]:
    if not client.asynchronous:
        return client.scheduler_info(n_workers=-1)
    # Opening a session blocks the client's own loop, so the scheduler is asked in another way.
    if isinstance(scheduler := getattr(client.cluster, "scheduler", None), Scheduler):
        return scheduler.identity()

    async def ask() -> dict[str, Any]:
        async with asyncio.timeout(_DISCOVERY_SECONDS):
            async with rpc(client.scheduler.address, connection_args=client.connection_args) as remote:
                return await remote.identity(n_workers=-1)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


class Link:
    """The way to one worker. It lives on the Dask client's event loop, and may be used from any thread."""

    def __init__(self, client: Client, device: str, address: str) -> None:
        self.device, self.address = device, address
        self.opened: Future[None] = Future()  # also done if it could not be opened
        self.loss = ""  # why it is gone for good, and the worker's state with it
        self.signs_of_life = 0
        self._client, self._loop = client, client.loop.asyncio_loop
        self._channel = Channel()
        self._task: asyncio.Task[None] | None = None

    @property
    def is_on_this_thread(self) -> bool:
        """Return whether the link's event loop is on this thread, where blocking would stop its messages."""
        return asyncio._get_running_loop() is self._loop

    def open(self, greeting: dict[str, Any], on_message: Callable[..., None]) -> None:
        """Start connecting. `on_message` gets the link and each message, and at the end a CUT_OFF of its device."""
        call_on(self._loop, self._open, greeting, on_message)

    def post(self, *message: Any) -> None:
        call_on(self._loop, self._channel.post, *message)

    def close(self) -> None:
        call_on(self._loop, self._close)

    def lose(self, reason: str) -> None:
        """Give the worker up for good, which fails the runs that need it. Call it on the client's loop."""
        self.loss = self.loss or reason
        self._loop.call_soon(self._close)  # by then its task has begun, and so will report the loss

    def error(self, reason: str) -> UnavailableError:
        advice = "Open a new session, and restore its variables from a checkpoint"
        return UnavailableError(f"the worker for {self.device} at {self.address} {reason}. {advice}")

    def _open(self, greeting: dict[str, Any], on_message: Callable[..., None]) -> None:
        self._task = self._task or asyncio.create_task(self._serve(greeting, on_message))

    def _close(self) -> None:
        if self._task:
            self._task.cancel()

    async def _serve(self, greeting: dict[str, Any], on_message: Callable[..., None]) -> None:
        def hear(*message: Any) -> None:
            self.signs_of_life += 1
            on_message(self, *message)

        async def install(dask_worker: Any) -> None:
            # Nested, so that it is pickled whole: importing jitflow on the worker's loop would stop its heartbeats.
            module = await asyncio.to_thread(importlib.import_module, "jitflow.session.dask_worker")
            module.install(dask_worker)

        try:
            if not self.loss:
                await self._client.run(install, workers=[self.address])
                comm = await dial(self.address, self._client.connection_args, **greeting)
                self.opened.set_result(None)
                await self._channel.serve(comm, hear)
        except Exception as error:
            self.loss = f"could not be used ({error!r})"
        finally:
            self.loss = self.loss or "was lost"
            self._channel.close()
            if not self.opened.done():
                self.opened.set_result(None)
            on_message(self, MessageKind.CUT_OFF, self.device)


class Heartbeats:
    """Watches Dask's heartbeats, since a worker that hangs, or whose network fails, closes no connection.

    They also stop while one of its tasks holds the GIL, so a worker is given as long as the scheduler gives it.
    """

    def __init__(self, client: Client, links: list[Link]) -> None:
        self._client, self._links = client, links
        self._worker_ttl = parse_timedelta(dask.config.get("distributed.scheduler.worker-ttl") or None)
        self._is_schedulers_ttl = False  # it may differ from this process's setting
        self._interval = heartbeat_interval(len(links))
        self._last_answer = 0.0
        self._last_seen: dict[str, float] = {}
        self._next_look = 0.0
        self._task: asyncio.Task[None] | None = None

    @property
    def time_to_live(self) -> float:
        """Return how many seconds a worker may be silent, by the rule of `Scheduler.check_worker_ttl`."""
        return max(self._worker_ttl, _LEAST_MISSED_HEARTBEATS * self._interval) if self._worker_ttl else math.inf

    @property
    def is_answered(self) -> bool:
        """Return whether the scheduler has told of any heartbeats of late."""
        return time.monotonic() < self._last_answer + _LEAST_MISSED_HEARTBEATS * self._interval / 2

    def look(self) -> None:
        """Poll the scheduler, from any thread. Each worker with a new heartbeat soon has one more sign of life."""
        if time.monotonic() > self._next_look and self._client.status == "running":
            self._next_look = time.monotonic() + self._interval / 2
            call_on(self._client.loop.asyncio_loop, self._start)

    def _start(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._ask())

    async def _ask(self) -> None:
        def worker_ttl(dask_scheduler: Any) -> float | None:
            return dask_scheduler.worker_ttl  # nested, so that the scheduler need not have jitflow

        try:
            workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
            self._note(workers)
            if not self._is_schedulers_ttl:
                self._worker_ttl = await self._client.run_on_scheduler(worker_ttl)
                self._is_schedulers_ttl = True
        except Exception:
            return  # no news, which in the end counts against every worker

    def _note(self, workers: dict[str, Any]) -> None:
        self._last_answer, self._interval = time.monotonic(), heartbeat_interval(len(workers))
        for link in self._links:
            if link.address not in workers:
                link.lose("was removed by the Dask scheduler")
            elif workers[link.address]["last_seen"] != self._last_seen.get(link.address):
                self._last_seen[link.address] = workers[link.address]["last_seen"]
                link.signs_of_life += 1
