"""What runs inside a Dask worker: for each session, the worker's partitions, its variables and its runs."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Worker
from distributed.comm import Comm

from jitflow.build.graph import Graph
from jitflow.dtypes import Array
from jitflow.ops.flow.transfers import RENDEZVOUS, Rendezvous
from jitflow.sched.driver import Run
from jitflow.sched.recording import RECORDER, Recording
from jitflow.session.api.session import Session
from jitflow.session.devices.cluster.channel import HANDLER, Channel, MessageKind, dial
from jitflow.session.devices.cluster.serialisation import Report, deserialise_graph, serialise_error
from jitflow.session.devices.partitions import Task, perform
from jitflow.session.tiers.plan import Plan


def install(dask_worker: Worker) -> None:
    if HANDLER not in dask_worker.handlers:
        extension = dask_worker.extensions[HANDLER] = WorkerExtension(dask_worker)
        dask_worker.handlers[HANDLER] = extension.accept


class WorkerExtension:
    def __init__(self, worker: Worker) -> None:
        self.sessions: dict[str, WorkerSession] = {}  # by name
        self._worker = worker

    async def accept(self, comm: Comm, session: str, options: dict[str, Any] | None = None) -> None:
        """Serve a connection. A session's has `options`, and its state lasts as long. Another worker's has none."""
        if options is None:
            if hosted := self.sessions.get(session):
                await comm.write(True)
                await Channel().serve(comm, hosted.on_message)
            comm.abort()
            return
        hosted = self.sessions[session] = WorkerSession(self._worker, session, options)
        try:
            await comm.write(True)
            await hosted.channel.serve(comm, hosted.on_message)
        finally:
            del self.sessions[session]
            await hosted.close()


class _Registered(NamedTuple):
    plan: Future[Plan]
    addresses: dict[str, str | None]  # of the plan's other devices; None for those in the session's process


@dataclass
class _WorkerRun:
    """A run on this worker. If it is traced, this is its recorder."""

    most_events: int | None
    task: asyncio.Task[list[Array]] = field(init=False)
    started: int = field(default_factory=time.monotonic_ns)
    recordings: list[Recording] = field(default_factory=list)
    state: str = ""

    def room(self) -> int:
        return self.most_events or 0

    def add(self, recording: Recording) -> None:
        self.recordings.append(recording)


class WorkerSession:
    """One session's state on this worker."""

    def __init__(self, worker: Worker, name: str, options: dict[str, Any]) -> None:
        self.channel = Channel()  # to the session
        self.plans: dict[int, _Registered] = {}
        self.runs: dict[int, _WorkerRun] = {}
        self.rendezvous: dict[int, Rendezvous] = {}
        self._worker, self._name = worker, name
        self._session = Session(Graph(), jit=options["jit"], threads=options["threads"] or worker.state.nthreads)
        self._tiering = self._session._planner.tiering
        self._peers: dict[str, tuple[Channel, asyncio.Task[None]]] = {}
        self._last_started = -1
        self._is_closed = False

    def on_message(self, kind: MessageKind, *rest: Any) -> None:
        if not self._is_closed:
            getattr(self, f"_on_{kind.name.lower()}")(*rest)

    async def close(self) -> None:
        self._is_closed = True
        tasks: list[asyncio.Task[Any]] = [record.task for record in self.runs.values()]
        tasks += [task for _, task in self._peers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._session.close()
        self.plans.clear()

    def _on_register(self, plan: int, data: bytes, addresses: dict[str, str | None], folder: Path | None) -> None:
        tiering = self._tiering
        tiering.resources.readable_folder = folder
        self.plans[plan] = _Registered(
            tiering.runner.planning.call(lambda: Plan(deserialise_graph(data), tiering)), addresses
        )

    def _on_forget(self, plan: int) -> None:
        self.plans.pop(plan, None)

    def _on_start(self, run: int, plan: int, task: Task, feeds: list[Array], most_events: int | None) -> None:
        self._last_started = run
        rendezvous, registered = self.rendezvous.setdefault(run, Rendezvous()), self.plans[plan]
        for device, address in registered.addresses.items():
            rendezvous.routes[device] = partial(self._send, run, device, address)
        record, context = _WorkerRun(most_events), contextvars.copy_context()
        context.run(RENDEZVOUS.set, rendezvous)
        context.run(RECORDER.set, None if most_events is None else record)
        self.runs[run] = record
        record.task = asyncio.create_task(self._perform(registered.plan, task, feeds), context=context)
        record.task.add_done_callback(partial(self._report, run))

    def _on_cancel(self, run: int) -> None:
        if record := self.runs.get(run):
            record.state = "\n".join(each.describe(in_full=False) for each in self._runs_of(run))
            record.task.cancel()

    def _on_hold_steps(self, question: int, run: int) -> None:
        are_done = [each.hold_steps_back() for each in self._runs_of(run)] if run in self.runs else []
        self.channel.post(MessageKind.ANSWER, question, all(are_done))

    def _runs_of(self, run: int) -> list[Run]:
        return [each for each in self._tiering.runner.runs if each.context.get(RENDEZVOUS) is self.rendezvous[run]]

    def _on_describe(self, question: int) -> None:
        self.channel.post(MessageKind.ANSWER, question, self._session.dump_state())

    def _on_tensor(self, run: int, key: Hashable, value: Any) -> None:
        """Deliver a tensor. Runs start in numerical order, which tells an early tensor from one that is too late."""
        if run > self._last_started and run not in self.rendezvous:
            self.rendezvous[run] = Rendezvous()
        if run in self.rendezvous:
            self.rendezvous[run].deliver(key, value)

    async def _perform(self, plan: Future[Plan], task: Task, feeds: list[Array]) -> list[Array]:
        if not plan.done():
            with self._tiering.runner.admit() as waiting:
                await waiting.wait_for(plan, "its plan")
        try:
            return await perform(plan.result(), self._tiering, task, [np.require(x, None, ["C", "A"]) for x in feeds])
        except (SystemExit, KeyboardInterrupt) as error:
            raise BaseExceptionGroup(repr(error), [error]) from None  # by itself it would stop the worker's loop

    def _report(self, run: int, task: asyncio.Task[list[Array]]) -> None:
        record = self.runs.pop(run)
        del self.rendezvous[run]
        failure = asyncio.CancelledError() if task.cancelled() else task.exception()
        results, serialised = ([], serialise_error(failure)) if failure else (task.result(), None)
        span = record.started, time.monotonic_ns()
        self.channel.post(MessageKind.ENDED, run, Report(results, serialised, record.state, record.recordings, span))

    def _send(self, run: int, device: str, address: str | None, key: Hashable, value: Any) -> None:
        if self._is_closed:
            return
        if address and device not in self._peers:
            channel = Channel()
            self._peers[device] = channel, asyncio.create_task(self._serve_peer(device, address, channel))
        (self._peers[device][0] if address else self.channel).post(MessageKind.TENSOR, run, key, value)

    async def _serve_peer(self, device: str, address: str, channel: Channel) -> None:
        try:
            with contextlib.suppress(OSError):
                comm = await dial(address, self._worker.connection_args, session=self._name)
                await channel.serve(comm, self.on_message)
        finally:
            del self._peers[device]
            self.channel.post(MessageKind.CUT_OFF, device)
