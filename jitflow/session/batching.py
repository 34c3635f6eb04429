"""Joins concurrent calls of a callable into one run, along axis 0."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitflow import errors
from jitflow.dtypes import Array
from jitflow.graph.spec import attr_key
from jitflow.sched.driver import Run
from jitflow.sched.forking import survive_forks
from jitflow.sched.waking import call_on
from jitflow.session import execution
from jitflow.session.planner import Planned, Planner

_MOST_FORMS = 1024


class _Form(NamedTuple):
    """What follows from the shapes of a call's inputs."""

    joined: tuple[bool, ...]  # the other inputs, such as scalars, must be the same for a whole batch
    rows: int  # 0 if it has no one number of rows
    key: Hashable  # None if it runs alone


@dataclass(eq=False, slots=True)
class _Call:
    arrays: Sequence[Array]
    form: _Form
    answer: asyncio.Future[list[Array]]
    context: contextvars.Context
    run: Run | None = None  # the one that is working on it


@dataclass(eq=False)
class _Batch:
    key: Hashable
    place: Run  # computes nothing, but makes the calls count as in flight
    calls: dict[_Call, None] = field(default_factory=dict)
    rows: int = 0
    timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None
    has_begun: bool = False


class _Unsplittable(Exception):
    """A result does not have a row for each row of input. Its arguments are those of the error for each caller."""


class Batcher:
    """Calls join only others on their own event loop."""

    def __init__(self, planner: Planner, planned: Planned, max_batch_size: Any, max_delay: Any, max_queue: Any) -> None:
        self._planner, self._planned, self._plan = planner, planned, planned.result()[1]
        self._most_rows = execution.checked_count(max_batch_size, "max_batch_size", 1)
        self._most_calls = execution.checked_count(max_queue, "max_queue", 1)
        self._delay = execution.checked_seconds(max_delay, "max_delay")
        if self._delay < 0:
            raise errors.InvalidArgumentError(f"max_delay cannot be negative, as {max_delay} is")
        shapes = [node.attrs["shape"].dims for node in self._plan.unfused.feeds]
        self._may_grow = [shape is None or shape[:1] == (None,) for shape in shapes]
        self._forms: dict[Hashable, _Form] = {}  # by the dtypes and shapes of numeric inputs that have been checked
        self.after_fork()
        survive_forks(self)
        planner.runner.closing_watchers.add(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._filling: dict[Hashable, _Batch] = {}
        self._batches: dict[_Batch, None] = {}  # oldest first
        self._call_count = 0

    def on_closing(self) -> None:
        """No more calls will come, and `max_delay` may be longer than the grace period."""
        for batch in list(self._filling.values()):
            call_on(batch.place.loop, self._start, batch)

    def full_batch(self, values: Sequence[Any]) -> Sequence[Array]:
        """The feeds of a full batch of such calls."""
        arrays, form = self._checked(values)
        return arrays if form.key is None else _joined([arrays] * (self._most_rows // form.rows), form)

    async def call(self, values: Sequence[Any], timeout: float | None) -> list[Array]:
        loop = asyncio.get_running_loop()
        call = _Call(*self._checked(values), loop.create_future(), contextvars.copy_context())
        batch = self._join(call, loop)
        timer = None if timeout is None else loop.call_later(timeout, _time_out, call, timeout)
        try:
            return await call.answer
        finally:
            if timer:
                timer.cancel()
            if batch in self._batches and not loop.is_closed() and (task := self._leave(call, batch)):
                await _cancel_and_wait(task)

    def _checked(self, values: Sequence[Any]) -> tuple[Sequence[Array], _Form]:
        if form := self._forms.get(tuple([type(x) is np.ndarray and (x.dtype, x.shape) for x in values])):
            return values, form
        arrays = execution.feed_arrays(self._plan, values)
        joined = tuple([may_grow and x.ndim > 0 for may_grow, x in zip(self._may_grow, arrays, strict=True)])
        counts = {len(array) for array in itertools.compress(arrays, joined)}
        rows = counts.pop() if len(counts) == 1 else 0
        shapes = tuple([array.shape[1:] for array in itertools.compress(arrays, joined)])
        form = _Form(joined, rows, (joined, shapes) if 0 < rows < self._most_rows else None)
        if len(self._forms) < _MOST_FORMS and not any(array.dtype == object for array in arrays):
            self._forms[tuple([(array.dtype, array.shape) for array in arrays])] = form
        return arrays, form

    def _join(self, call: _Call, loop: asyncio.AbstractEventLoop) -> _Batch:
        runner, (joined, rows, shapes) = self._planner.runner, call.form
        runner.check_open()
        key: Hashable = call if shapes is None else (loop, shapes)
        if not all(joined):
            key = key, *[attr_key(x) for x, is_joined in zip(call.arrays, joined, strict=True) if not is_joined]
        with self._lock:
            if self._call_count >= self._most_calls:
                self._check_room()
            batch = self._filling.get(key)
            if batch and batch.rows + rows > self._most_rows:
                self._start(batch)
            if not batch or batch.task:
                batch = self._filling[key] = _Batch(key, runner.admit())
                batch.place.waiting_for = "a batch of calls"
                self._batches[batch] = None
            batch.calls[call] = None
            batch.rows += rows
            self._call_count += 1
        if shapes is None or batch.rows == self._most_rows or runner.is_closed:
            self._start(batch)
        elif not batch.timer:
            batch.timer = loop.call_later(self._delay, self._start, batch)
        return batch

    def _check_room(self) -> None:
        """Batches overlap freely, so all calls behind the oldest running batch count as queued."""
        for batch in [batch for batch in self._batches if batch.place.loop.is_closed()]:
            self._remove(batch)
        running = next((len(batch.calls) for batch in self._batches if batch.has_begun), 0)
        if self._call_count - running >= self._most_calls:
            message = f"the batching queue is full, with {self._most_calls} calls; try again, or raise max_queue"
            raise errors.ResourceExhaustedError(message)

    def _leave(self, call: _Call, batch: _Batch) -> asyncio.Task[None] | None:
        """Gives the batch's task if nobody is waiting for it any more."""
        with self._lock:
            del batch.calls[call]
            batch.rows -= call.form.rows
            self._call_count -= 1
        if not batch.task and not batch.calls:
            self._remove(batch)
        return batch.task if all(other.answer.done() for other in batch.calls) else None

    def _stop_filling(self, batch: _Batch) -> bool:
        if batch.timer:
            batch.timer.cancel()
        with self._lock:
            return self._filling.get(batch.key) is batch and bool(self._filling.pop(batch.key))

    def _remove(self, batch: _Batch) -> None:
        self._stop_filling(batch)
        with self._lock:
            if batch in self._batches:
                del self._batches[batch]
                self._call_count -= len(batch.calls)
        batch.place.release()

    def _start(self, batch: _Batch) -> None:
        if self._stop_filling(batch):
            context = next(iter(batch.calls)).context.copy()
            batch.task = asyncio.Task(self._run(batch), loop=batch.place.loop, context=context)
            batch.task.add_done_callback(lambda _: self._end(batch))

    def _end(self, batch: _Batch) -> None:
        self._remove(batch)
        for call in batch.calls:
            if not call.answer.done():
                call.answer.set_exception(errors.CancelledError("the call's batch was cancelled"))

    async def _run(self, batch: _Batch) -> None:
        """If the batch fails, each call runs alone, so that only those at fault get an error."""
        batch.has_begun, calls = True, [call for call in batch.calls if not call.answer.done()]
        if calls and not await self._answer(calls):
            async with asyncio.TaskGroup() as group:
                for call in calls:
                    if not call.answer.done():
                        task = group.create_task(self._answer([call]), context=call.context)
                        call.answer.add_done_callback(partial(_drop, task))
        self._remove(batch)  # before its callers go on

    async def _answer(self, calls: list[_Call]) -> bool:
        """False if they failed together, and so have no answer yet."""
        try:
            pieces = await self._results(calls)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            is_unsplittable = isinstance(error, _Unsplittable)
            if len(calls) > 1 and isinstance(error, Exception) and not is_unsplittable:
                return False
            for call in calls:
                if not call.answer.done():
                    call.answer.set_exception(errors.InvalidArgumentError(*error.args) if is_unsplittable else error)
        else:
            for call, piece in zip(calls, pieces, strict=True):
                if not call.answer.done():
                    call.answer.set_result(piece)
        return True

    async def _results(self, calls: list[_Call]) -> list[list[Array]]:
        feeds = calls[0].arrays if len(calls) == 1 else _joined([call.arrays for call in calls], calls[0].form)
        run, bounds = self._planner.runner.admit(for_others=True), [0]
        for call in calls:
            call.run = run
            bounds.append(bounds[-1] + call.form.rows)
        results = await execution.finish(self._planner, run, self._planned, feeds)
        for node, result in zip(self._plan.unfused.fetches, results, strict=True):
            if bounds[-1] and result.shape[:1] != (bounds[-1],):
                name = node.attrs["_tensor"]
                message = f"'{name}' cannot be batched: for {bounds[-1]} rows of input it has shape {[*result.shape]}"
                raise _Unsplittable(message, name.rpartition(":")[0])
        if len(calls) == 1:
            return [results]
        return [[result[start:end].copy() for result in results] for start, end in itertools.pairwise(bounds)]


def _joined(calls: Sequence[Sequence[Array]], form: _Form) -> list[Array]:
    columns = zip(zip(*calls, strict=True), form.joined, strict=True)
    return [np.concatenate(column) if is_joined else column[0].copy() for column, is_joined in columns]


def _drop(task: asyncio.Task[bool], _: object) -> None:
    """A call that runs alone stops when its caller has gone."""
    task.cancel()


def _time_out(call: _Call, timeout: float) -> None:
    if not call.answer.done():
        state = call.run.describe(in_full=False) if call.run else "waiting for more calls"
        message = f"the call did not finish in {timeout:g} s, nor did its batch:\n{state}"
        call.answer.set_exception(errors.DeadlineExceededError(message))


async def _cancel_and_wait(task: asyncio.Task[None]) -> None:
    """A cancellation of the caller is passed on only afterwards."""
    if not task.cancelling():
        task.cancel()
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation
