"""Threads for runs that have left the event loop, and for other work that must not block it."""

from __future__ import annotations

import heapq
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 1.0


def weakly(method: Callable[..., object]) -> Callable[..., None]:
    """A callback that does not keep its object alive, and does nothing once that is gone."""
    reference = weakref.WeakMethod(method)

    def call(*args: Any) -> None:
        if alive := reference():
            alive(*args)

    return call


class Workers:
    """Threads start on demand and end when idle. They are daemons, so an endless run cannot hold up the exit."""

    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._order = itertools.count()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._jobs: list[tuple[float, int, Callable[[], object]]] = []
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._is_closed = False

    @property
    def has_queue(self) -> bool:
        return bool(self._jobs)

    def submit(self, job: Callable[[], object], rank: float = 0.0) -> None:
        """Jobs of lower rank go first, and those below 0 never wait for a thread. A job must not raise."""
        if self._process != os.getpid():
            self._start_afresh()
        with self._changed:
            heapq.heappush(self._jobs, (rank, next(self._order), job))
            self._changed.notify()
            if len(self._jobs) > self._idle and (len(self._threads) < self._most or rank < 0):
                thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                thread.start()
                self._threads.add(thread)

    def call(self, function: Callable[..., T], *args: Any, rank: float = 0.0) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args))
                except BaseException as error:
                    future.set_exception(error)

        self.submit(job, rank)
        return future

    def close(self) -> list[threading.Thread]:
        """Have the threads end as soon as they are out of work, and return them."""
        if self._process != os.getpid():
            self._start_afresh()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            return list(self._threads)

    def _serve(self) -> None:
        while job := self._next_job():
            job()
            del job  # it may hold a session

    def _next_job(self) -> Callable[[], object] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._is_closed, _IDLE_SECONDS)
            self._idle -= 1
            if self._jobs:
                return heapq.heappop(self._jobs)[2]
            self._threads.discard(threading.current_thread())
            return None
