"""A session's runs in flight and the threads that serve them."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import Protocol, TypeVar

from jitflow import errors
from jitflow.native.large_blocks import return_free_memory
from jitflow.native.storage import ThreadPool
from jitflow.sched.driver import Run, enclosing_runs
from jitflow.sched.forking import survive_forks, undisturbed
from jitflow.sched.private_loop import PrivateLoop
from jitflow.sched.workers import Workers

T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.0002, 0.01
_THREAD_PATIENCE_SECONDS = 1.0
_MOST_PLANNING_THREADS = 8
_MOST_BLOCKED_THREADS = 512


class Runner:
    def __init__(self, threads: int) -> None:
        self.pool = ThreadPool(threads)
        # More workers than cores, since a long kernel cannot be paused to let a short run by.
        self.workers = Workers("jitflow-run", max(8, 2 * threads))
        self.blocking = Workers("jitflow-op", _MOST_BLOCKED_THREADS)  # for users' functions, and all else that waits
        self.planning = Workers("jitflow-plan", _MOST_PLANNING_THREADS, delays_fork=True)
        self.background = Workers("jitflow-tier", 1, delays_fork=True)
        self.is_closed = False  # to new runs
        self.has_ended = False  # and those in flight have ended too
        self.closing_watchers: weakref.WeakSet[ClosingWatcher] = weakref.WeakSet()
        self.explain: Callable[[BaseException], None] = lambda _: None  # may add to a run's error
        self._is_aborting = False
        self._runs: dict[Run, None] = {}
        self._inherited: list[Run] = []
        self._private_loop = PrivateLoop()
        self._thread_owners = self._private_loop, self.workers, self.blocking, self.planning, self.background
        weakref.finalize(self, _end_threads, *self._thread_owners).atexit = False
        _runners.add(self)
        survive_forks(self)

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.copy())

    def check_open(self) -> None:
        """Raise if the session is closed. In the grace period, the ops of runs in flight may still start runs."""
        if self.is_closed and (self._is_aborting or not any(run in self._runs for run in enclosing_runs())):
            raise errors.UnavailableError("the session is closed")

    def admit(self, timeout: float | None = None, *, for_others: bool = False) -> Run:
        """Return a new run on the current event loop. One `for_others` does work that runs in flight wait for."""
        run = Run(self, timeout)
        self._runs[run] = None  # before the check, so that `closing` either finds the run or has it refused
        if self.is_closed and (self._is_aborting or not for_others):
            try:
                self.check_open()
            except errors.UnavailableError:
                run.release()
                raise
        return run

    def dismiss(self, run: Run) -> None:
        self._runs.pop(run, None)

    def block_on(self, work: Callable[[], Awaitable[T]]) -> T:
        self.check_open()
        return self._private_loop.block_on(work)

    def refuse_new_runs(self) -> None:
        self.is_closed = True
        for watcher in list(self.closing_watchers):
            watcher.on_closing()

    def closing(
        self, grace: float, free_memory: Callable[[], None], *, blocks_loop: bool
    ) -> Generator[float, None, None]:
        """Yield the pauses that closing takes. It polls, as runs may be on any event loop, or on a stopped one.

        If it is dropped halfway, it fails the runs and frees the rest without waiting.
        """
        own = set(enclosing_runs())
        blocked = asyncio._get_running_loop() if blocks_loop else None

        def others_have_ended() -> bool:
            return all(run in own or run.loop is blocked or not run.loop.is_running() for run in self.runs)

        try:
            yield from _pauses(lambda: set(self.runs) <= own or all(r.loop.is_closed() for r in self.runs), grace)
            self._abort()
            yield from _pauses(others_have_ended, float("inf"))
        finally:
            self._abort()
            self.has_ended = True
            for run in self.runs:
                if run.loop.is_closed():
                    run.release()
            free_memory()
            threads = _end_threads(*self._thread_owners)
            self.pool.close()
        yield from _pauses(lambda: not any(thread.is_alive() for thread in threads), _THREAD_PATIENCE_SECONDS)
        if blocked is None and asyncio._get_running_loop():
            yield from _on_thread(_return_free_memory)  # it takes long if the application's heap is large
        else:
            _return_free_memory()

    def after_fork(self) -> None:
        # They are kept, since freeing them would run the parent's clean-up a second time.
        self._inherited, self._runs = self._inherited + self.runs, {}

    def _abort(self) -> None:
        if not self._is_aborting:
            self._is_aborting = True
            for run in self.runs:
                run.abort(errors.UnavailableError("the session was closed while the run was in flight"))

    def _stop_computing(self) -> None:
        """Halt all runs at exit, since machine code must not be running when it is freed. Callers are not told."""
        for run in self.runs:
            run.halt()
        for thread in _end_threads(self.workers):
            thread.join(_THREAD_PATIENCE_SECONDS)


class ClosingWatcher(Protocol):
    def on_closing(self) -> None:
        """Take note, on any thread, that the session has begun to refuse new runs."""


def _pauses(condition: Callable[[], bool], seconds: float) -> Iterator[float]:
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while not condition() and (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _on_thread(work: Callable[[], None]) -> Iterator[float]:
    """Yield pauses until `work` is done. It is left out if no thread can be started."""
    thread = threading.Thread(target=work, name="jitflow-close", daemon=True)
    with contextlib.suppress(RuntimeError):
        thread.start()
    yield from _pauses(lambda: not thread.is_alive(), _THREAD_PATIENCE_SECONDS)


def _return_free_memory() -> None:
    with undisturbed:
        return_free_memory()


def _end_threads(*owners: PrivateLoop | Workers) -> list[threading.Thread]:
    return [thread for owner in owners for thread in owner.close() if thread is not threading.current_thread()]


@atexit.register
def _at_exit() -> None:
    for runner in list(_runners):
        if runner.runs:
            runner._stop_computing()


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()
