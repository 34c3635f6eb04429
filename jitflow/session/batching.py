"""Joins concurrent calls of a callable into one run, along axis 0."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitflow import errors
from jitflow.dtypes import Array
from jitflow.graph.spec import attr_key
from jitflow.sched.driver import Run
from jitflow.sched.forking import survive_forks
from jitflow.sched.waking import call_on
from jitflow.session import execution
from jitflow.session.planner import Planned, Planner


@dataclass(eq=False)
class _Call:
    run: Run
    arrays: list[Array]
    rows: int
    is_answered: bool = False
    results: list[Array] | None = None  # None, once answered, sends the call to run alone


@dataclass(eq=False)
class _Batch:
    key: Hashable
    loop: asyncio.AbstractEventLoop
    calls: dict[_Call, None] = field(default_factory=dict)
    rows: int = 0
    timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None
    has_begun: bool = False
    misfit: tuple[str, str] | None = None


class Batcher:
    """Calls join only others on their own event loop. Each is a run in flight, with its own timeout."""

    def __init__(self, planner: Planner, planned: Planned, max_batch_size: Any, max_delay: Any, max_queue: Any) -> None:
        self._planner, self._planned, self._plan = planner, planned, planned.result()[1]
        self._most_rows = execution.checked_count(max_batch_size, "max_batch_size", 1)
        self._most_calls = execution.checked_count(max_queue, "max_queue", 1)
        self._delay = execution.checked_seconds(max_delay, "max_delay")
        if self._delay < 0:
            raise errors.InvalidArgumentError(f"max_delay cannot be negative, as {max_delay} is")
        shapes = [node.attrs["shape"].dims for node in self._plan.unfused.feeds]
        self._may_grow = [shape is None or shape[:1] == (None,) for shape in shapes]
        self.after_fork()
        survive_forks(self)
        planner.runner.closing_watchers.add(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._filling: dict[Hashable, _Batch] = {}
        self._batches: dict[_Batch, None] = {}  # all that have calls, oldest first
        self._call_count = 0

    def on_closing(self) -> None:
        """No more calls will come, and `max_delay` may be longer than the grace period."""
        for batch in list(self._filling.values()):
            call_on(batch.loop, self._start, batch)

    def full_batch(self, values: Sequence[Any]) -> list[Array]:
        """The feeds of a full batch of such calls."""
        arrays = execution.feed_arrays(self._plan, values)
        rows = _rows(arrays, self._is_joined(arrays))
        return self._joined([arrays] * max(self._most_rows // rows, 1)) if rows else arrays

    async def call(self, values: Sequence[Any], timeout: float | None) -> list[Any]:
        arrays = execution.feed_arrays(self._plan, values)
        with self._planner.runner.admit(timeout) as run:
            is_joined = self._is_joined(arrays)
            call = _Call(run, arrays, _rows(arrays, is_joined))
            batch = self._join(call, is_joined)
            try:
                await run.wait_until(lambda: call.is_answered, "its batch")
                results, misfit = call.results or [], batch.misfit
                if call.results is None and not misfit:
                    results = await execution.finish(self._planner, run, self._planned, arrays)
                    misfit = self._misfit(results, call.rows) if call.rows else None
            finally:
                if task := self._leave(call, batch):
                    await _cancel_and_wait(task)
        if misfit:
            raise errors.InvalidArgumentError(*misfit)
        return results

    def _is_joined(self, arrays: Sequence[Array]) -> list[bool]:
        """The other inputs, such as scalars, must be the same for a whole batch."""
        return [may_grow and array.ndim > 0 for may_grow, array in zip(self._may_grow, arrays, strict=True)]

    def _joined(self, calls: Sequence[Sequence[Array]]) -> list[Array]:
        columns = zip(zip(*calls, strict=True), self._is_joined(calls[0]), strict=True)
        return [np.concatenate(column) if is_joined else column[0].copy() for column, is_joined in columns]

    def _join(self, call: _Call, joined: list[bool]) -> _Batch:
        loop, goes_alone = call.run.loop, not 0 < call.rows < self._most_rows
        pairs = zip(call.arrays, joined, strict=True)
        key = call if goes_alone else (loop, *[x.shape[1:] if is_joined else attr_key(x) for x, is_joined in pairs])
        with self._lock:
            self._check_room()
            batch = self._filling.get(key)
            if batch and batch.rows + call.rows > self._most_rows:
                self._start(batch)
            if key not in self._filling:
                self._filling[key] = _Batch(key, loop)
            batch = self._filling[key]
            self._batches[batch] = batch.calls[call] = None
            batch.rows += call.rows
            self._call_count += 1
        if goes_alone or batch.rows == self._most_rows or self._planner.runner.is_closed:
            self._start(batch)
        elif not batch.timer:
            batch.timer = loop.call_later(self._delay, self._start, batch, context=call.run.context.copy())
        return batch

    def _check_room(self) -> None:
        """Batches overlap freely, so all calls behind the oldest running batch count as queued."""
        if self._call_count >= self._most_calls:
            running = next((len(batch.calls) for batch in self._batches if batch.has_begun), 0)
            if self._call_count - running >= self._most_calls:
                message = f"the batching queue is full, with {self._most_calls} calls; try again, or raise max_queue"
                raise errors.ResourceExhaustedError(message)

    def _leave(self, call: _Call, batch: _Batch) -> asyncio.Task[None] | None:
        """The last caller to leave a batch that is still running gets its task."""
        with self._lock:
            del batch.calls[call]
            batch.rows -= call.rows
            self._call_count -= 1
            if batch.calls:
                return None
            del self._batches[batch]
            self._stop_filling(batch)
        return batch.task if batch.task and not batch.task.done() and not batch.loop.is_closed() else None

    def _stop_filling(self, batch: _Batch) -> bool:
        if batch.timer:
            batch.timer.cancel()
        with self._lock:
            return self._filling.get(batch.key) is batch and bool(self._filling.pop(batch.key))

    def _start(self, batch: _Batch) -> None:
        if self._stop_filling(batch):
            context = next(iter(batch.calls)).run.context.copy()
            batch.task = asyncio.Task(self._run(batch), loop=batch.loop, context=context)
            batch.task.add_done_callback(lambda _: _answer(batch))

    async def _run(self, batch: _Batch) -> None:
        """If the batch fails, each call runs alone, so that only those at fault get an error."""
        batch.has_begun, calls = True, list(batch.calls)
        if len(calls) < 2:
            return
        with contextlib.suppress(Exception):
            feeds, rows = self._joined([call.arrays for call in calls]), batch.rows
            run = self._planner.runner.admit(for_others=True)
            results = await execution.finish(self._planner, run, self._planned, feeds)
            batch.misfit, start = self._misfit(results, rows), 0
            for call in () if batch.misfit else calls:
                call.results = [result[start : start + call.rows].copy() for result in results]
                start += call.rows

    def _misfit(self, results: Sequence[Array], rows: int) -> tuple[str, str] | None:
        """The message and node of an error, if a result does not have a row for each row of input."""
        for node, result in zip(self._plan.unfused.fetches, results, strict=True):
            if result.shape[:1] != (rows,):
                name = node.attrs["_tensor"]
                message = f"'{name}' cannot be batched: for {rows} rows of input it has shape {list(result.shape)}"
                return message, name.rpartition(":")[0]
        return None


def _rows(arrays: Sequence[Array], joined: list[bool]) -> int:
    """0 for a call that has no one number of rows, and so runs alone."""
    counts = {len(array) for array in itertools.compress(arrays, joined)}
    return counts.pop() if len(counts) == 1 else 0


def _answer(batch: _Batch) -> None:
    for call in batch.calls:
        call.is_answered = True
        call.run.wake()


async def _cancel_and_wait(task: asyncio.Task[None]) -> None:
    """The caller is failing already, so a further cancellation need not be passed on."""
    task.cancel()
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
