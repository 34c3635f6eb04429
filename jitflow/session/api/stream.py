"""What `Session.stream` gives."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self

from jitflow import errors
from jitflow.dtypes import Array
from jitflow.ops.flow.emit import READER
from jitflow.sched.driver import Run
from jitflow.sched.failures import without_frames
from jitflow.sched.stepper import Stepper
from jitflow.session.runs import execution
from jitflow.session.runs.names import Arrange
from jitflow.session.runs.planner import Planned, Planner


class Stream:
    """An async context manager that starts a run, and an async iterator over the values that its loop gives."""

    def __init__(
        self,
        planner: Planner,
        planned: Planned,
        feeds: Sequence[Any],
        arrange_values: Arrange,
        arrange_results: Arrange,
        timeout: float | None,
        buffer: int,
    ) -> None:
        self._planner, self._planned, self._feeds, self._timeout = planner, planned, feeds, timeout
        self._arrange_values, self._arrange_results = arrange_values, arrange_results
        self._room: float = buffer
        self._values: deque[list[Array]] = deque()
        self._waiters: list[asyncio.Future[None]] = []
        self._run: Run | None = None
        self._task: asyncio.Task[None] | None = None
        self._results: list[Any] = []
        self._failure: BaseException | None = None
        self._has_ended = self._was_left = False

    async def __aenter__(self) -> Self:
        if self._run:
            raise errors.FailedPreconditionError("a stream can be entered only once; call session.stream again")
        run = self._run = self._planner.runner.admit(self._timeout)
        try:
            run.context.run(READER.set, self._take)
            run.begin(Stepper(*await execution.prepare(self._planner, run, self._planned, self._feeds)))
        except BaseException:
            run.release()
            raise
        self._task = asyncio.Task(self._complete(run))
        self._task.add_done_callback(self._on_task_done)
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._run
        self._was_left = True
        self._values.clear()
        self._run.end(errors.CancelledError("the stream was left before its run had finished"))
        cancellation = None
        while not self._has_ended:
            try:
                await self._until(lambda: self._has_ended)
            except asyncio.CancelledError as error:
                cancellation = error  # passed on once the run's ops have cleaned up
        if cancellation:
            raise cancellation

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        """Return the next value. Those that came before a failure are returned before it is raised."""
        self._check_entered()
        await self._until(lambda: bool(self._values) or self._has_ended)
        if self._values:
            self._wake_all()
            return self._arrange_values(self._values.popleft())
        if self._failure and not self._was_left:
            raise self._failure
        raise StopAsyncIteration

    async def result(self) -> Any:
        """Return the values of `fetches`. The loop is no longer held back, and its values are kept until read."""
        self._check_entered()
        self._room = float("inf")
        self._wake_all()
        await self._until(lambda: self._has_ended)
        if self._failure:
            raise self._failure
        return self._arrange_results(self._results)

    def _check_entered(self) -> None:
        if not self._task:
            raise errors.FailedPreconditionError("a stream is used as `async with session.stream(...) as values:`")

    async def _take(self, values: list[Array]) -> None:
        self._values.append(values)
        self._wake_all()
        await self._until(lambda: len(self._values) <= self._room)

    async def _complete(self, run: Run) -> None:
        try:
            self._results = await run.results()
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            self._failure = without_frames(error) if isinstance(error, errors.OpError) else error

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        assert self._run
        if task.cancelled():
            self._failure = errors.CancelledError("the stream's run was cancelled")
            self._run.end(None)
        self._run.release()
        self._has_ended = True
        self._wake_all()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)

    def _wake_all(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
