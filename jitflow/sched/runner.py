"""A session's runs in flight and the threads that serve them."""

from __future__ import annotations

import asyncio
import os
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from jitflow import errors
from jitflow.native.storage import ThreadPool
from jitflow.sched.driver import Run
from jitflow.sched.private_loop import PrivateLoop
from jitflow.sched.workers import Workers

T = TypeVar("T")

_POLL_SECONDS = 0.001
_THREAD_PATIENCE_SECONDS = 0.5
_MOST_CHORES = 512


class Runner:
    def __init__(self, threads: int) -> None:
        self.pool = ThreadPool(threads)
        # More workers than cores, since a long kernel cannot be paused to let a short run by.
        self.workers = Workers("jitflow-run", max(8, 2 * threads))
        self.chores = Workers("jitflow-chore", _MOST_CHORES)  # for work that may block
        self.background = Workers("jitflow-plan", 1)
        self.is_closed = False  # to new runs
        self.has_ended = False  # and those in flight have ended too
        self._runs: dict[Run, None] = {}
        self._private_loop = PrivateLoop()
        self._lock = threading.Lock()
        weakref.finalize(self, _end_threads, self._private_loop, self.workers, self.chores, self.background)
        _runners.add(self)

    @property
    def runs(self) -> list[Run]:
        return list(self._runs)

    def check_open(self) -> None:
        if self.is_closed:
            raise errors.UnavailableError("the session is closed")

    def admit(self, timeout: float | None) -> Run:
        """A new run on the current event loop, which must be passed to `dismiss`."""
        run = Run(self.workers, self.chores, timeout)
        with self._lock:
            self.check_open()
            self._runs[run] = None
        return run

    def dismiss(self, run: Run) -> None:
        run.dispose()
        self._runs.pop(run, None)

    def block_on(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        self.check_open()
        return self._private_loop.block_on(work)

    def refuse_new_runs(self) -> None:
        with self._lock:
            self.is_closed = True

    def abandon_runs_on_this_loop(self) -> None:
        """For a caller that is about to block this thread's event loop: fail its runs, which cannot be waited for."""
        for run in self.runs:
            if run.is_on_this_thread():
                run.abort(_closed_in_flight())
                self._runs.pop(run, None)

    async def close(self, grace: float, on_ended: Callable[[], None]) -> None:
        """Runs may be on any event loop, or on none that is running, so this polls."""
        self.refuse_new_runs()
        try:
            await _poll(lambda: not self._runs, grace)
        finally:
            for run in self.runs:
                run.abort(_closed_in_flight())
        await _poll(lambda: not any(run.can_progress() for run in self.runs), None)
        self.has_ended = True
        on_ended()
        threads = _end_threads(self._private_loop, self.workers, self.chores, self.background)
        self.pool.close()
        await _poll(lambda: not any(thread.is_alive() for thread in threads), _THREAD_PATIENCE_SECONDS)

    def _forget_parents_runs(self) -> None:
        self._lock, self._runs = threading.Lock(), {}


def _closed_in_flight() -> errors.UnavailableError:
    return errors.UnavailableError("the session was closed while the run was in flight")


async def _poll(condition: Callable[[], bool], seconds: float | None) -> None:
    started = time.monotonic()
    while not condition() and (seconds is None or time.monotonic() - started < seconds):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)


def _end_threads(private_loop: PrivateLoop, *workers: Workers) -> list[threading.Thread]:
    threads = private_loop.close() + [thread for each in workers for thread in each.close()]
    return [thread for thread in threads if thread is not threading.current_thread()]


def _after_fork() -> None:
    for runner in _runners:
        runner._forget_parents_runs()


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
