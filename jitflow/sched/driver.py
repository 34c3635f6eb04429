"""Drives one run under asyncio: starts its async kernels, moves it to a thread when it is long, and ends it cleanly."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from jitflow import errors
from jitflow.sched.stepper import Outcome, Request, Stepper
from jitflow.sched.workers import Workers, weakly

T = TypeVar("T")


class Run:
    """Its state belongs to the event loop, except that a worker has the stepper while `_is_on_worker`."""

    _stepper: Stepper

    def __init__(self, workers: Workers, op_threads: Workers, timeout: float | None) -> None:
        self._workers, self._op_threads = workers, op_threads
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._context = contextvars.copy_context()
        self._timeout, self._started = timeout, time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._waiting_for = ""
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_on_worker = False
        self._seconds_on_worker = 0.0
        self._is_ending = False
        self._has_timed_out = False
        self._failure: BaseException | None = None
        self._wakeup: asyncio.Future[None] | None = None

    async def wait_for(self, future: Future[T], what: str) -> T:
        """Await work that the run needs first, and that goes on whatever becomes of the run."""
        if not future.done():
            self._waiting_for = what
            future.add_done_callback(weakly(self._wake_from_afar))
            await self._until(lambda: future.done() or self._is_ending)
            self._raise_if_failed()
        return future.result()

    async def complete(self, stepper: Stepper) -> list[Any]:
        """The results. However this ends, the run's kernels have ended before it, and its memory is freed."""
        self._stepper, self._waiting_for = stepper, ""
        try:
            self._step()
            if not self._is_settled():
                await self._until(self._is_settled)
            self._raise_if_failed()
            return stepper.results()
        finally:
            self._is_ending = True
            if self._is_on_worker:
                stepper.stop()  # the loop was torn down around the run; dropping the stepper closes it
            else:
                stepper.close()

    def dispose(self) -> None:
        self._failure = None
        if self._timer:
            self._timer.cancel()

    def describe(self, *, in_full: bool) -> str:
        """From any thread."""
        if self._waiting_for or not hasattr(self, "_stepper"):
            return f"waiting for {self._waiting_for or 'its turn'}"
        return self._stepper.describe(in_full=in_full)

    def abort(self, error: BaseException) -> None:
        """Fail the run, from any thread."""
        self._on_loop(self._end, error)

    def is_on_this_thread(self) -> bool:
        return self._thread == threading.get_ident()

    def can_progress(self) -> bool:
        """Whether the run can go on while the caller waits: not if its loop is stopped, or the caller is its op."""
        return self._loop.is_running() and asyncio.current_task() not in self._tasks

    def _raise_if_failed(self) -> None:
        if self._has_timed_out:
            state = self.describe(in_full=False)
            raise errors.DeadlineExceededError(f"the run did not finish in {self._timeout:g} s:\n{state}")
        if self._failure:
            raise self._failure

    def _is_settled(self) -> bool:
        return self._is_ending and not self._is_on_worker and not self._tasks

    async def _until(self, condition: Callable[[], bool]) -> None:
        """A cancellation ends the run, but is passed on only once the condition holds."""
        if self._timeout is not None and not self._timer:
            self._timer = self._loop.call_later(self._started + self._timeout - time.monotonic(), self._time_out)
        cancellation = None
        while not condition():
            self._wakeup = self._loop.create_future()
            try:
                await self._wakeup
            except asyncio.CancelledError as error:
                if cancellation:
                    self._cancel_tasks()  # asked again: do not wait for slow clean-up either
                cancellation = error
                self._end(None)
        if cancellation:
            try:
                raise cancellation
            finally:
                del cancellation

    def _time_out(self) -> None:
        self._has_timed_out = not self._is_ending
        self._end(None)

    def _end(self, failure: BaseException | None) -> None:
        """The first reason to end is the one that counts."""
        if not self._is_ending:
            self._is_ending, self._failure = True, failure
            if self._is_on_worker:
                self._stepper.stop()
            self._cancel_tasks()
        self._wake_if_settled()

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _wake_if_settled(self) -> None:
        if self._is_settled():
            self._wake()

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def _wake_from_afar(self, _: object) -> None:
        self._on_loop(self._wake)

    def _step(self) -> None:
        try:
            outcome = self._stepper.step(on_loop=True)
        except Exception as error:
            self._end(error)
        else:
            self._go_on(outcome)

    def _go_on(self, outcome: Outcome) -> None:
        self._start_kernels()
        if outcome is Outcome.FINISHED:
            self._end(None)
        elif outcome is Outcome.BUSY:
            self._is_on_worker = True
            self._workers.submit(self._work, self._seconds_on_worker)
        elif self._stepper.has_answers:
            self._step()

    def _start_kernels(self) -> None:
        while self._stepper.to_start and not self._is_ending:
            kernel = self._run_kernel(*self._stepper.to_start.popleft())
            # Not through the loop's task factory: an eager task would re-enter the driver.
            task = asyncio.Task(kernel, loop=self._loop, context=self._context.copy())
            self._tasks.add(task)
            task.add_done_callback(self._forget_task)

    def _forget_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled() and not self._is_ending:
            self._end(errors.CancelledError("an async op was cancelled, though its run was not"))
        self._wake_if_settled()

    async def _run_kernel(self, request: Request, inputs: list[Any]) -> None:
        try:
            results = await request.kernel.evaluate_async(inputs, self._op_threads)
        except Exception as error:
            self._end(request.kernel.locate(error, self._stepper.where(request)))
            return
        if not self._is_ending:
            self._stepper.answer(request, results)
            if not self._is_on_worker:
                self._tasks.discard(asyncio.current_task())
                self._step()

    def _work(self) -> None:
        """On a worker. Runs that have had the least time go first, so that long ones do not starve the rest."""
        outcome: Outcome | Exception = Outcome.BUSY
        while outcome is Outcome.BUSY and not self._is_ending and not self._loop.is_closed():
            started = time.monotonic()
            try:
                outcome = self._stepper.step(on_loop=False)
            except Exception as error:
                outcome = error
            self._seconds_on_worker += time.monotonic() - started
            if outcome is Outcome.BUSY and self._stepper.to_start:
                self._on_loop(self._start_kernels)
            if outcome is Outcome.BUSY and self._workers.has_queue:
                self._workers.submit(self._work, self._seconds_on_worker)
                return
        self._on_loop(self._come_back, outcome)

    def _on_loop(self, callback: Callable[..., None], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback, *args)

    def _come_back(self, outcome: Outcome | Exception) -> None:
        self._is_on_worker = False
        if isinstance(outcome, Exception) or self._is_ending:
            self._end(outcome if isinstance(outcome, Exception) else None)
        else:
            self._go_on(outcome)
