"""An event loop on a thread of its own, for callers that have none or cannot await."""

from __future__ import annotations

import asyncio
import contextvars
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from jitflow import errors
from jitflow.sched.forking import survive_forks
from jitflow.sched.waking import call_on

T = TypeVar("T")

_POLL_SECONDS = 0.05  # a signal that another thread receives does not end a wait
_WAKING_SECONDS = 1.0


class PrivateLoop:
    """An event loop on a thread of its own, which starts on first use."""

    def __init__(self) -> None:
        self._is_closed = False
        self.after_fork()
        survive_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None

    def block_on(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` with the caller's context variables. Ctrl-C cancels it, and waits for it to clean up."""
        loop, thread = self._started()
        if thread is threading.current_thread():
            raise errors.FailedPreconditionError("an async op cannot call run_sync; use `await session.run(...)`")
        call = _BlockingCall(work, thread)
        try:
            call_on(loop, call.begin)
            call.wait()
        except BaseException:
            call_on(loop, call.cancel)
            call.wait()
            raise
        return call.outcome()

    def close(self) -> list[threading.Thread]:
        """Have the thread end, and return it if there is one."""
        with self._lock:
            running, self._running, self._is_closed = self._running, None, True
        if not running:
            return []
        call_on(running[0], running[0].stop)
        return [running[1]]

    def _started(self) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
        with self._lock:
            if self._is_closed:
                raise errors.UnavailableError("the session is closed")
            if not self._running:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_serve, args=(loop,), name="jitflow-loop", daemon=True)
                contextvars.Context().run(thread.start)  # free-threaded Python gives a thread its starter's variables
                self._running = loop, thread
            return self._running


class _BlockingCall(Generic[T]):
    """One piece of work for the loop on `thread`. Whatever it raises, SystemExit included, goes to the caller."""

    def __init__(self, work: Callable[[], Awaitable[T]], thread: threading.Thread) -> None:
        self._work, self._thread = work, thread
        self._task: asyncio.Task[None] | None = None
        self._results: list[T] = []
        self._failures: list[BaseException] = []
        self._has_ended = False
        self._ending = threading.Lock()  # unlike an Event's, a wait for it is safe to interrupt
        self._ending.acquire()

    def begin(self) -> None:
        self._task = asyncio.Task(self._run())
        self._task.add_done_callback(self._end)

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        else:
            self._end(None)

    def wait(self) -> None:
        while not self._has_ended and self._thread.is_alive():
            self._ending.acquire(timeout=_POLL_SECONDS)

    def outcome(self) -> T:
        if self._failures:
            raise self._failures.pop()
        if not self._results:
            raise errors.UnavailableError("the session was closed while the run was in flight")
        return self._results.pop()

    async def _run(self) -> None:
        try:
            self._results.append(await self._work())
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            self._failures.append(error)

    def _end(self, _: Any) -> None:
        self._has_ended = True
        self._ending.release()


def _keep_waking(loop: asyncio.AbstractEventLoop) -> None:
    """Wake the loop regularly, since free-threaded Python frees an object only on the thread that made it."""
    loop.call_later(_WAKING_SECONDS, _keep_waking, loop)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    if "t" in sys.abiflags:
        _keep_waking(loop)
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # for its clean-up of tasks and generators
        runner.get_loop().run_forever()
