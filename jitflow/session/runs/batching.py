"""Joins concurrent calls of a callable into one run, where that is proved to give each its own answer.

A batch only ever gives results. If it is not proved safe, or fails, each caller runs its own call in its own task.
"""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jitflow import errors
from jitflow.dtypes import Array
from jitflow.graph.spec import attr_key
from jitflow.sched.driver import Run, enclosing_runs
from jitflow.sched.forking import survive_forks
from jitflow.sched.recording import RECORDER
from jitflow.sched.stepper import SHUFFLE_SEED
from jitflow.sched.waking import call_on
from jitflow.session.runs import execution
from jitflow.session.runs.batch_proofs import BatchProver, Verdict
from jitflow.session.runs.planner import Planned, Planner

if TYPE_CHECKING:
    from jitflow.ops.batching.values import BatchAxis

_MOST_FORMS = 1024

_Answer = asyncio.Future[Sequence[Array] | None]  # None tells the caller to run the call itself


class _Form(NamedTuple):
    """What follows from the shapes of a call's inputs."""

    joined: tuple[bool, ...]
    shared: tuple[int, ...]  # the other inputs, such as scalars, which must be the same for a whole batch
    rows: int  # 0 if it has no one number of rows
    key: Hashable  # None if it runs alone


@dataclass(eq=False, slots=True)
class _Batch:
    key: Hashable
    joined: tuple[bool, ...]
    shared: dict[int, Array]  # copies, so that no caller can change another's input
    context: contextvars.Context  # which is no caller's
    place: Run  # computes nothing, but makes the calls count as in flight
    calls: dict[_Answer, tuple[Sequence[Array], int]] = field(default_factory=dict)  # the inputs, and how many rows
    rows: int = 0
    timer: asyncio.TimerHandle | None = None
    task: asyncio.Task[None] | None = None
    run: Run | None = None


class Batcher:
    """Joins a callable's concurrent calls into batches. A call joins only others on its own event loop."""

    def __init__(self, planner: Planner, planned: Planned, max_batch_size: Any, max_delay: Any, max_queue: Any) -> None:
        self._planner, self._planned, self._plan = planner, planned, planned.result()[1]
        self._runner = planner.runner
        self._most_rows = execution.checked_count(max_batch_size, "max_batch_size", 1)
        self._most_calls = execution.checked_count(max_queue, "max_queue", 1)
        self._delay = execution.checked_seconds(max_delay, "max_delay")
        if self._delay < 0:
            raise errors.InvalidArgumentError(f"max_delay cannot be negative, as {max_delay} is")
        shapes = [node.attrs["shape"].dims for node in self._plan.unfused.feeds]
        self._may_grow = [shape is None or shape[:1] == (None,) for shape in shapes]
        self._weights: frozenset[int] = frozenset()
        self._forms: dict[Hashable, _Form] = {}  # by the dtypes and shapes of numeric inputs that have been checked
        self._prover = BatchProver(planner, planned, self._most_rows)
        self.after_fork()
        survive_forks(self)
        self._runner.closing_watchers.add(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._filling: dict[Hashable, _Batch] = {}
        self._batches: dict[_Batch, None] = {}  # oldest first
        self._single_runs: set[Run] = set()
        self._call_count = 0  # in the batches and in the single runs

    def share_by_identity(self, feeds: frozenset[int]) -> None:
        """Have these feeds, which may be large, be the very same array for a whole batch. Call it before any call."""
        self._weights = feeds
        self._may_grow = [may_grow and index not in feeds for index, may_grow in enumerate(self._may_grow)]

    def on_closing(self) -> None:
        """Start the waiting batches now: no more calls will come, and `max_delay` may outlast the grace period."""
        for batch in list(self._filling.values()):
            call_on(batch.place.loop, self._start, batch)

    async def check(self, run: Run, values: Sequence[Any]) -> None:
        """Raise InvalidArgumentError unless such calls can share a run."""
        arrays, form = self._checked(values)
        if not form.rows:
            raise errors.InvalidArgumentError(
                "calls cannot be batched: the inputs whose first size is not fixed must all have the same number of"
                " rows, which must be at least one"
            )
        await self._planner.initialiser.ensure(run, self._planned.result()[0])
        (await self._prover.verdict(run, arrays, form.joined)).check()

    async def full_batch(self, run: Run, values: Sequence[Any]) -> Sequence[Array] | None:
        """Return the feeds of a full batch of such calls, or None if they would run singly."""
        arrays, form = self._checked(values)
        if form.key is None or (await self._prover.verdict(run, arrays, form.joined)).axes is None:
            return None
        count = self._most_rows // form.rows
        return [np.concatenate([x] * count) if grows else x for x, grows in zip(arrays, form.joined, strict=True)]

    async def call(self, values: Sequence[Any], timeout: float | None) -> Sequence[Array]:
        form = self._forms.get(tuple([type(x) is np.ndarray and (x.dtype, x.shape) for x in values]))
        if form is None:
            values, form = self._checked(values)
        loop = asyncio.get_running_loop()
        answer: _Answer = loop.create_future()
        if self._runner.is_closed:
            self._runner.check_open()
        with self._lock:
            if self._call_count >= self._most_calls:
                self._check_room()
            if (batch := self._join(values, form, answer, loop)) is None:
                run = self._admit_single(timeout)
        if batch:
            timer = None if timeout is None else loop.call_later(timeout, _time_out, answer, batch, timeout)
            try:
                if (results := await answer) is not None:
                    return results
                time_left = max(timer.when() - loop.time(), 0) if timer else None
                run = self._admit_single(time_left, for_others=True)
            finally:
                if timer:
                    timer.cancel()
                if batch in self._batches and not loop.is_closed() and (task := self._leave(answer, batch)):
                    await _cancel_and_wait(task)
        try:
            return await execution.finish(self._planner, run, self._planned, values)
        finally:
            self._forget_single(run)

    def _checked(self, values: Sequence[Any]) -> tuple[Sequence[Array], _Form]:
        arrays = execution.feed_arrays(self._plan, values)
        joined = tuple([may_grow and x.ndim > 0 for may_grow, x in zip(self._may_grow, arrays, strict=True)])
        counts = {len(array) for array in itertools.compress(arrays, joined)}
        rows = counts.pop() if len(counts) == 1 else 0
        shapes = tuple([array.shape[1:] for array in itertools.compress(arrays, joined)])
        shared = tuple([index for index, is_joined in enumerate(joined) if not is_joined])
        form = _Form(joined, shared, rows, (joined, shapes) if 0 < rows < self._most_rows else None)
        if len(self._forms) < _MOST_FORMS and not any(array.dtype == object for array in arrays):
            self._forms[tuple([(array.dtype, array.shape) for array in arrays])] = form
        return arrays, form

    def _join(
        self, arrays: Sequence[Array], form: _Form, answer: _Answer, loop: asyncio.AbstractEventLoop
    ) -> _Batch | None:
        """Add the call to a batch, unless it is known to run singly. The caller holds the lock."""
        joined, shared, rows, shapes = form
        if shapes is None or (not self._plan.is_initialised and any(enclosing_runs())):
            return None  # the op that makes the call may be part of an initialiser, for which a batch would wait
        key: tuple[object, ...] = loop, shapes, RECORDER.get(), SHUFFLE_SEED.get()
        if shared:
            key += tuple([id(arrays[at]) if at in self._weights else attr_key(arrays[at]) for at in shared])
        batch = self._filling.get(key)
        if batch and batch.rows + rows > self._most_rows:
            self._start(batch)
            batch = None
        if batch is None:
            if self._prover.is_refused(arrays, joined):
                return None
            batch = self._filling[key] = self._new_batch(key, arrays, form)
        batch.calls[answer] = arrays, rows
        batch.rows += rows
        self._call_count += 1
        if batch.rows == self._most_rows or self._runner.is_closed:
            self._start(batch)
        return batch

    def _new_batch(self, key: Hashable, arrays: Sequence[Array], form: _Form) -> _Batch:
        context = contextvars.Context()
        context.run(RECORDER.set, RECORDER.get())
        context.run(SHUFFLE_SEED.set, SHUFFLE_SEED.get())
        place = self._runner.admit()
        place.waiting_for = "a batch of calls"
        shared = {index: arrays[index] if index in self._weights else arrays[index].copy() for index in form.shared}
        batch = _Batch(key, form.joined, shared, context, place)
        batch.timer = place.loop.call_later(self._delay, self._start, batch, context=context)
        self._batches[batch] = None
        return batch

    def _admit_single(self, timeout: float | None, *, for_others: bool = False) -> Run:
        run = self._runner.admit(timeout, for_others=for_others)
        with self._lock:
            self._single_runs.add(run)
            self._call_count += 1
        return run

    def _forget_single(self, run: Run) -> None:
        with self._lock:
            self._call_count -= run in self._single_runs
            self._single_runs.discard(run)

    def _check_room(self) -> None:
        """Raise if the queue is full. All calls beyond one running batch, or as many single runs, count as queued."""
        for batch in [batch for batch in self._batches if batch.place.loop.is_closed()]:
            self._remove(batch)
        for run in [run for run in self._single_runs if run.loop.is_closed()]:
            self._forget_single(run)
        running = next((len(batch.calls) for batch in self._batches if batch.run), 0)
        if self._call_count - max(running, min(len(self._single_runs), self._most_rows)) >= self._most_calls:
            message = f"the batching queue is full, with {self._most_calls} calls; try again, or raise max_queue"
            raise errors.ResourceExhaustedError(message)

    def _leave(self, answer: _Answer, batch: _Batch) -> asyncio.Task[None] | None:
        """Take a call out of its batch, and return the batch's task if that is left working for nobody."""
        with self._lock:
            batch.rows -= batch.calls.pop(answer)[1]
            self._call_count -= 1
        if not batch.task and not batch.calls:
            self._remove(batch)
        return batch.task if batch.task and all(other.done() for other in batch.calls) else None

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
        if not self._stop_filling(batch):
            return
        if len(batch.calls) == 1:
            self._hand_back(batch)
        else:
            batch.task = asyncio.Task(self._run(batch), loop=batch.place.loop, context=batch.context.copy())
            batch.task.add_done_callback(lambda _: self._hand_back(batch), context=batch.context)

    def _hand_back(self, batch: _Batch) -> None:
        """Have the callers that still wait run singly. The batch keeps its place until the last of them has begun."""
        batch.task = batch.run = None
        for answer in batch.calls:
            if not answer.done():
                answer.set_result(None)
        if not batch.calls:
            self._remove(batch)

    async def _run(self, batch: _Batch) -> None:
        try:
            with self._runner.admit(for_others=True) as batch.run:
                answers = await self._answers(batch, batch.run)
        except Exception:  # each caller's own run shows whether it was at fault; a batch has had no effect
            return
        if answers:
            self._remove(batch)  # before its callers go on
        for answer, results in answers:
            if not answer.done():
                answer.set_result(results)

    async def _answers(self, batch: _Batch, run: Run) -> list[tuple[_Answer, Sequence[Array]]]:
        """Run the batch and return each caller's results, or none if it is not proved safe."""
        verdict = await self._verdict(batch, run)
        calls = {answer: call for answer, call in batch.calls.items() if not answer.done()}
        if verdict is None or verdict.axes is None or len(calls) < 2:
            return []
        inputs, counts = zip(*calls.values(), strict=True)
        feeds = [
            batch.shared[index] if index in batch.shared else np.concatenate(column)
            for index, column in enumerate(zip(*inputs, strict=True))
        ]
        results = await execution.finish(self._planner, run, self._planned, feeds)
        if not self._prover.still_holds(verdict):
            return []
        bounds = list(itertools.accumulate(counts, initial=0))
        columns = [_split(result, axis, bounds) for result, axis in zip(results, verdict.axes, strict=True)]
        return list(zip(calls, zip(*columns, strict=True) if columns else [()] * len(calls), strict=True))

    async def _verdict(self, batch: _Batch, run: Run) -> Verdict | None:
        """Return None while initialisers have users' ops to run, which must see a caller's context."""
        base, initialiser = self._planned.result()[0], self._planner.initialiser
        if not (self._plan.is_initialised or await initialiser.ensure(run, base, may_call_users=False)):
            return None
        first, _ = next(iter(batch.calls.values()))
        return await self._prover.verdict(run, [batch.shared.get(*each) for each in enumerate(first)], batch.joined)


def _split(result: Array, batch: BatchAxis | None, bounds: list[int]) -> list[Array]:
    """Return each call's part of a result, as a copy: a view would let one caller reach another's rows."""
    spans = itertools.pairwise(bounds)
    if batch is None:
        return [result.copy() for _ in spans]
    if batch.axis == 0 and batch.size == 1 and len(result) == bounds[-1]:
        return [result[start:end].copy() for start, end in spans]
    before, after = result.shape[: batch.axis], result.shape[batch.axis + 1 :]
    blocks = result.reshape(*before, batch.outer, bounds[-1], batch.inner, *after)
    leading = (slice(None),) * (batch.axis + 1)
    return [
        blocks[*leading, start:end].reshape(*before, (end - start) * batch.size, *after).copy() for start, end in spans
    ]


def _time_out(answer: _Answer, batch: _Batch, timeout: float) -> None:
    if not answer.done():
        state = batch.run.describe(in_full=False) if batch.run else "waiting for more calls"
        message = f"the call did not finish in {timeout:g} s, nor did its batch:\n{state}"
        answer.set_exception(errors.DeadlineExceededError(message))


async def _cancel_and_wait(task: asyncio.Task[None]) -> None:
    """Cancel a task and wait for it to end. A cancellation of the caller is passed on only afterwards."""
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
