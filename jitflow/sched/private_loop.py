"""An event loop on a thread of its own, for callers that have none or cannot await."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from jitflow import errors

T = TypeVar("T")


class PrivateLoop:
    """Starts on first use."""

    def __init__(self) -> None:
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def block_on(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work` with the caller's context variables. Ctrl-C cancels it, and waits for it to clean up."""
        loop, thread = self._started()
        if thread is threading.current_thread():
            raise errors.FailedPreconditionError("an async op cannot call run_sync; use `await session.run(...)`")
        tasks: list[asyncio.Task[T]] = []
        ended = threading.Event()

        def begin() -> None:
            tasks.append(loop.create_task(work()))
            tasks[0].add_done_callback(lambda _: ended.set())

        loop.call_soon_threadsafe(begin)
        try:
            _wait(ended, thread)
        except BaseException:
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            _wait(ended, thread)
            raise
        if not ended.is_set() or tasks[0].cancelled():
            raise errors.UnavailableError("the session was closed while the run was in flight")
        return tasks.pop().result()

    def close(self) -> list[threading.Thread]:
        """Have the thread end, and return it if there is one."""
        running, self._running = self._running, None
        if not running or self._process != os.getpid():
            return []
        running[0].call_soon_threadsafe(running[0].stop)
        return [running[1]]

    def _started(self) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
        if self._process != os.getpid():
            self._start_afresh()
        with self._lock:
            if not self._running:
                loop = asyncio.new_event_loop()
                self._running = loop, threading.Thread(target=_serve, args=(loop,), name="jitflow-loop", daemon=True)
                self._running[1].start()
            return self._running


def _wait(ended: threading.Event, thread: threading.Thread) -> None:
    while not ended.wait(0.1) and thread.is_alive():
        pass


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # for its clean-up of tasks and generators
        runner.get_loop().run_forever()
