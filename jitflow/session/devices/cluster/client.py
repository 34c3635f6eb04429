"""The session's side of a cluster: its plans on the workers, and their runs."""

from __future__ import annotations

import asyncio
import itertools
import math
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from distributed import Client

from jitflow.dtypes import Array
from jitflow.graph.devices import DeviceSpec
from jitflow.ops.environment import Resources
from jitflow.ops.flow.transfers import RENDEZVOUS, Rendezvous
from jitflow.passes.partitioning import Partition
from jitflow.sched.driver import enclosing_runs
from jitflow.sched.recording import RECORDER
from jitflow.sched.waking import call_on
from jitflow.sched.workers import weakly
from jitflow.session.devices.cluster.channel import MessageKind
from jitflow.session.devices.cluster.links import TICK_SECONDS, Heartbeats, Link, worker_addresses
from jitflow.session.devices.cluster.serialisation import Report, deserialise_error, on_local_clock, serialise_graph
from jitflow.session.devices.partitions import Results, Task

_STOPPING_SECONDS = 8  # how long a run that has failed or was cancelled waits for a silent worker to stop
_DESCRIBING_SECONDS = 2


class Cluster:
    """The workers that there are when a session opens. Each is first connected to when a run needs it."""

    def __init__(self, client: Client, jit: str, threads: int | None) -> None:
        addresses = worker_addresses(client)
        self.devices = tuple(DeviceSpec("worker", 0, task, "CPU", 0) for task in range(len(addresses)))
        links = [Link(client, str(device), address) for device, address in zip(self.devices, addresses, strict=True)]
        self.links = {link.device: link for link in links}
        self.heartbeats = Heartbeats(client, links)
        self.greeting = {"session": uuid.uuid4().hex, "options": {"jit": jit, "threads": threads}}
        self.remote_runs: dict[int, _RemoteRun] = {}  # by run
        self.questions: dict[int, Future[Any]] = {}
        self.numbers = itertools.count()  # for plans, runs and questions
        self.starting = threading.Lock()
        self.close = weakref.finalize(self, _close_all, links)

    def register(self, parts: list[Partition], resources: Resources) -> RemotePlan:
        """Return the remote share of a plan. `parts` are all of its partitions, the local ones too."""
        return RemotePlan(self, parts, resources)

    def describe(self) -> list[str]:
        """Return the state of each worker that has runs of this session. It blocks briefly for their answers."""
        busy = {link for remote in list(self.remote_runs.values()) for link in remote.links.values() if not link.loss}
        asked = {
            link: next(self.numbers) for link in self.links.values() if link in busy and not link.is_on_this_thread
        }
        for link, question in asked.items():
            self.questions[question] = Future()
            link.post(MessageKind.DESCRIBE, question)
        answered = wait([self.questions[question] for question in asked.values()], _DESCRIBING_SECONDS).done
        answers = {link: self.questions.pop(question) for link, question in asked.items()}
        return [
            f"on {link.device}: {answer.result() if answer in answered else 'no answer'}"
            for link, answer in answers.items()
        ]


class RemotePlan:
    """The partitions of one plan that are on workers. They are sent with its first run."""

    def __init__(self, cluster: Cluster, parts: list[Partition], resources: Resources) -> None:
        self._cluster, self._resources, self._number = cluster, resources, next(cluster.numbers)
        self._parts = {cluster.links[part.device]: part for part in parts if part.device in cluster.links}
        self._unsent = {link: serialise_graph(part.graph, part.device) for link, part in self._parts.items()}
        self._addresses = dict.fromkeys(part.device for part in parts) | {
            link.device: link.address for link in self._parts
        }
        weakref.finalize(self, _forget, list(self._parts), self._number)

    async def connect(self) -> None:
        """Connect to the plan's workers, which must all know the session before any of them sends to another."""
        if unopened := [link for link in self._parts if not link.opened.done()]:
            remote = _RemoteRun(self._cluster.heartbeats, unopened, Rendezvous())
            for link in unopened:
                link.open(
                    self._cluster.greeting, partial(_dispatch, self._cluster.remote_runs, self._cluster.questions)
                )
                link.opened.add_done_callback(weakly(remote.wake_threadsafe))
            await remote.until(lambda: bool(remote.failure) or all(link.opened.done() for link in unopened))
            if remote.failure:
                raise remote.failure

    async def perform(self, task: Task, feeds: Sequence[Array]) -> Results:
        """Perform a task on the workers. However it ends, the run has ended on every worker that still answers."""
        remote = _RemoteRun(self._cluster.heartbeats, self._parts, RENDEZVOUS.get())
        run = self._start(remote, task, feeds)
        try:
            await remote.until(lambda: bool(remote.failure) or not remote.awaited)
            if remote.failure:
                raise remote.failure
        except GeneratorExit:
            self._cancel(remote, run)
            raise
        except BaseException:
            self._cancel(remote, run)
            remote.patience = _STOPPING_SECONDS
            await remote.until(lambda: not remote.awaited)
            for link, report in remote.reports.items():
                if report.state:
                    next(enclosing_runs()).add_partition_state(f"on {link.device}:\n{report.state}")
            raise
        finally:
            del self._cluster.remote_runs[run]
            remote.failure = None  # its traceback leads back here
        return {
            index: x
            for link, part in self._parts.items()
            for index, x in zip(part.fetches, remote.reports[link].results, strict=False)
        }

    async def hold_steps_back(self, seconds: float) -> bool:
        """Let the current run begin no more steps on the workers, and return whether they say that theirs are done."""
        questions, asked = self._cluster.questions, []
        for run, remote in list(self._cluster.remote_runs.items()):
            for link in remote.awaited if remote.rendezvous is RENDEZVOUS.get() else ():
                asked.append(question := next(self._cluster.numbers))
                questions[question] = Future()
                link.post(MessageKind.HOLD_STEPS, question, run)
        try:
            answers = [asyncio.wrap_future(questions[question]) for question in asked]
            silent = (await asyncio.wait(answers, timeout=seconds))[1] if answers else ()
            return not silent and all(answer.result() for answer in answers)
        finally:
            for question in asked:
                del questions[question]

    def _start(self, remote: _RemoteRun, task: Task, feeds: Sequence[Array]) -> int:
        with self._cluster.starting:
            run = next(self._cluster.numbers)
            self._cluster.remote_runs[run] = remote
            for link in self._parts:
                remote.rendezvous.routes[link.device] = partial(link.post, MessageKind.TENSOR, run)
                if link.loss:
                    remote.give_up_on(link, link.loss)
            if remote.failure:
                remote.awaited.clear()
                remote.rendezvous.routes = dict.fromkeys(remote.rendezvous.routes, lambda key, value: None)
                return run
            for link, part in self._parts.items():
                if link in self._unsent:
                    others = {device: at for device, at in self._addresses.items() if device != link.device}
                    folder = self._resources.readable_folder
                    link.post(MessageKind.REGISTER, self._number, self._unsent.pop(link), others, folder)
                link.post(
                    MessageKind.START,
                    run,
                    self._number,
                    task,
                    part.share_of(feeds),
                    remote.recorder and remote.recorder.room(),
                )
        return run

    def _cancel(self, remote: _RemoteRun, run: int) -> None:
        for link in self._parts.keys() - remote.reports.keys():
            link.post(MessageKind.CANCEL, run)


class _RemoteRun:
    """One run's dealings with its workers. It belongs to the run's event loop."""

    def __init__(self, heartbeats: Heartbeats, links: Iterable[Link], rendezvous: Rendezvous) -> None:
        self.loop, self.rendezvous = asyncio.get_running_loop(), rendezvous
        self.links = {link.device: link for link in links}
        self.awaited = {link: (link.signs_of_life, 0) for link in self.links.values()}  # and ticks since the last
        self.reports: dict[Link, Report] = {}
        self.recorder, self._started = RECORDER.get(), time.monotonic_ns()
        self.failure: Exception | None = None
        self.patience = math.inf  # in seconds of silence, if less than the time that Dask allows
        self._heartbeats = heartbeats
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        self._timer = self.loop.call_later(TICK_SECONDS, self._tick)
        try:
            while not condition():
                await self._changed.wait()
                self._changed.clear()
        finally:
            self._timer.cancel()

    def wake_threadsafe(self, _: object) -> None:
        call_on(self.loop, self._changed.set)

    def on_message(self, link: Link, kind: MessageKind, *rest: Any) -> None:
        if kind is MessageKind.TENSOR:
            self.rendezvous.deliver(*rest)
        elif kind is MessageKind.ENDED and link in self.awaited:
            del self.awaited[link]
            report = self.reports[link] = rest[0]
            if self.recorder:
                for recording in on_local_clock(report, self._started, time.monotonic_ns()):
                    self.recorder.add(recording)
            self._note(report.failure and deserialise_error(report.failure))
        elif kind is MessageKind.CUT_OFF and link.device in self.links and (other := self.links.get(rest[0])):
            if other is link:
                self.give_up_on(link, link.loss)
            else:
                self._note(other.error(f"cannot be reached from {link.device}"))

    def give_up_on(self, link: Link, reason: str) -> None:
        self.awaited.pop(link, None)
        self._note(link.error(reason))

    def _note(self, failure: Exception | None) -> None:
        self.failure = self.failure or failure
        self._changed.set()

    def _tick(self) -> None:
        """Give up on silent workers. It counts ticks, not seconds, so a pause of this process is not their fault."""
        self._heartbeats.look()
        seconds = min(self.patience, self._heartbeats.time_to_live)
        for link, (signs, ticks) in list(self.awaited.items()):
            self.awaited[link] = link.signs_of_life, ticks + 1 if signs == link.signs_of_life else 0
            if self.awaited[link][1] * TICK_SECONDS >= seconds:
                also = "" if self._heartbeats.is_answered else ", and the Dask scheduler does not answer"
                self.give_up_on(link, f"has shown no sign of life for {seconds:g} s{also}")
        self._timer = self.loop.call_later(TICK_SECONDS, self._tick)


def _dispatch(
    remote_runs: dict[int, _RemoteRun], questions: dict[int, Future[Any]], link: Link, kind: MessageKind, *rest: Any
) -> None:
    if kind is MessageKind.CUT_OFF:
        for remote in list(remote_runs.values()):
            call_on(remote.loop, remote.on_message, link, kind, *rest)
    elif kind is MessageKind.ANSWER:
        if answer := questions.get(rest[0]):
            answer.set_result(rest[1])
    elif receiver := remote_runs.get(rest[0]):
        call_on(receiver.loop, receiver.on_message, link, kind, *rest[1:])


def _forget(links: list[Link], plan: int) -> None:
    for link in links:
        if link.opened.done():
            link.post(MessageKind.FORGET, plan)


def _close_all(links: list[Link]) -> None:
    for link in links:
        link.close()
