"""Threads for runs that have left the event loop, and for other work that must not block it."""

from __future__ import annotations

import contextlib
import contextvars
import heapq
import itertools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from jitflow.errors import ResourceExhaustedError
from jitflow.sched.forking import survive_forks, undisturbed

T = TypeVar("T")

_IDLE_SECONDS = 1.0


def weakly(method: Callable[..., object]) -> Callable[..., None]:
    """Return a callback that does not keep its object alive, and does nothing once that is gone."""
    reference = weakref.WeakMethod(method)

    def call(*args: Any) -> None:
        if alive := reference():
            alive(*args)

    return call


def _fulfil(futures: list[Future[T]], function: Callable[..., T], args: tuple[Any, ...]) -> None:
    """Resolve a future. It is taken out of its list, or this frame would lead from a traceback back to it."""
    if futures[0].set_running_or_notify_cancel():
        try:
            result = function(*args)
        except BaseException as error:
            futures.pop().set_exception(error)
        else:
            futures.pop().set_result(result)


class Workers:
    """A pool of threads that start on demand and end when idle. As daemons, they cannot hold up the exit."""

    def __init__(self, name: str, most: int, *, delays_fork: bool = False) -> None:
        """Make an empty pool. `delays_fork` is for jobs that end by themselves, and wait for no other thread."""
        self._name, self._most = name, most
        self._around_job = undisturbed if delays_fork else contextlib.nullcontext()
        self._order = itertools.count()
        self._is_closed = False
        self.after_fork()
        survive_forks(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._jobs: list[tuple[float, int, Callable[[], object]]] = []
        self._threads: set[threading.Thread] = set()
        self._idle = 0

    @property
    def has_queue(self) -> bool:
        """Return whether a job waits because all threads are busy."""
        return len(self._jobs) > self._idle

    def submit(self, job: Callable[[], object], rank: float = 0.0) -> None:
        """Queue a job, which must not raise. Lower ranks go first, and those below 0 never wait for a thread."""
        with self._changed:
            if len(self._jobs) >= self._idle and (len(self._threads) < self._most or rank < 0):
                self._add_thread()
            heapq.heappush(self._jobs, (rank, next(self._order), job))
            self._changed.notify()

    def call(self, function: Callable[..., T], *args: Any, rank: float = 0.0) -> Future[T]:
        future: Future[T] = Future()

        self.submit(partial(_fulfil, [future], function, args), rank)
        return future

    def close(self) -> list[threading.Thread]:
        """Have the threads end as soon as they are out of work, and return them."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            return list(self._threads)

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        try:
            contextvars.Context().run(thread.start)  # free-threaded Python gives a thread its starter's variables
        except RuntimeError as error:
            if not self._threads:
                raise ResourceExhaustedError(f"a thread could not be started: {error}") from None
        else:
            self._threads.add(thread)
            self._idle += 1

    def _serve(self) -> None:
        while job := self._next_job():
            with self._around_job:
                job()
            del job  # it may hold a session
            with self._changed:
                self._idle += 1

    def _next_job(self) -> Callable[[], object] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_closed, _IDLE_SECONDS)
            self._idle -= 1
            if self._jobs:
                return heapq.heappop(self._jobs)[2]
            self._threads.discard(threading.current_thread())
            return None
