"""Drives one run under asyncio: starts its async kernels, moves it to a thread when it is long, and ends it cleanly."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from time import monotonic
from typing import Any, Protocol, Self, TypeVar

from jitflow import errors
from jitflow.ops.flow.transfers import RUN_PARTITIONS, TRANSFER_OPS
from jitflow.ops.state.channel import LOAN, Loan
from jitflow.sched import backoff
from jitflow.sched.failures import copy_of
from jitflow.sched.pacing import Pacing, call_in_turn, exhaust_turn, let_others_run
from jitflow.sched.stepper import Outcome, Request, Stepper
from jitflow.sched.waits import describe_waits
from jitflow.sched.waking import call_on
from jitflow.sched.workers import Workers, weakly

T = TypeVar("T")

_CURRENT: contextvars.ContextVar[Run | None] = contextvars.ContextVar("jitflow_run", default=None)
_NO_CONTEXT = contextvars.Context()
_REMINDER_SECONDS = 0.02


def enclosing_runs() -> Iterator[Run]:
    """Yield the run whose op the caller is part of, then the run whose op started that one, and so on."""
    run = _CURRENT.get()
    while run:
        yield run
        run = run.parent


def _on_task_done(task: asyncio.Task[Any]) -> None:
    next(enclosing_runs())._forget_task(task)


class RunOwner(Protocol):
    """What a run needs of the `Runner` that admitted it."""

    workers: Workers
    blocking: Workers
    explain: Callable[[BaseException], None]

    @property
    def runs(self) -> list[Run]: ...

    def dismiss(self, run: Run) -> None: ...


class Run:
    """One run in flight, as a context manager. However a wait on it ends, its tasks and its worker have ended first.

    Its state belongs to its event loop, except that a worker has the stepper while `_is_on_worker`.
    """

    # As defaults, since most runs leave most of these alone.
    _stepper: Any = None
    _timer: asyncio.TimerHandle | None = None
    _reminder: asyncio.TimerHandle | None = None
    _wakeup: asyncio.Future[None] | None = None
    _failure: BaseException | None = None
    _waits_at_deadline: dict[Request, str] | None = None
    _partitions_at_deadline: tuple[str, ...] = ()
    _loans: set[Loan] | None = None
    waiting_for = "its turn"
    expected_seconds = 0.0  # without fused code, if that is known
    _seconds_on_worker = _seconds_paused = 0.0
    _is_on_worker = False
    _is_ending = False
    _is_halted = False
    _has_had_turn = False

    def __init__(self, runner: RunOwner, timeout: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.context = contextvars.copy_context()  # each kernel's task gets a copy
        self.parent = _CURRENT.get()
        self.context.run(_CURRENT.set, self)
        self._runner, self._timeout = runner, timeout
        self._tasks: dict[asyncio.Task[Any], Request | None] = {}
        if timeout is not None:
            self._timer = self.loop.call_later(timeout, self._time_out)

    @property
    def executable(self) -> Any:
        """Return the run's executable, or None until the run has begun."""
        return stepper.executable if (stepper := self._stepper) else None

    @property
    def is_parked(self) -> bool:
        """Return whether only async kernels are left, so that nothing is computed until one of them answers."""
        return not self._is_on_worker and bool(self._tasks)

    @property
    def task_count(self) -> int:
        return len(self._tasks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        """Free its memory and leave the session. Something of it is still under way only if its loop was lost."""
        self._is_ending = True
        if self._timer:
            self._timer.cancel()
        if self._reminder:
            self._reminder.cancel()
        if self._is_on_worker:
            self._stepper.stop()  # it is closed when the worker drops it
        elif self._stepper:
            self._stepper.close()
            self._stepper = None
        for loan in list(self._loans) if self._loans else ():
            loan.end()
        self._failure = self.parent = None
        self.context = _NO_CONTEXT  # its own leads back to the run
        self._runner.dismiss(self)

    async def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        """Wait for a condition before the run has begun. Whoever makes it hold calls `wake`."""
        self.waiting_for = what
        while not (self._is_settled() if self._is_ending else condition()):
            self._wakeup = self.loop.create_future()
            try:
                await self._wakeup
            except asyncio.CancelledError as cancellation:
                self._cancel(cancellation)
        self._raise_if_failed()

    async def wait_for(self, future: Future[T], what: str) -> T:
        """Await work that the run needs first, and that goes on whatever becomes of the run."""
        if not future.done():
            future.add_done_callback(weakly(self._wake_from_afar))
            await self.wait_until(future.done, what)
        try:
            if isinstance(future.exception(), errors.OpError):
                raise copy_of(future.exception())  # type: ignore[arg-type]
            return future.result()
        finally:
            del future  # or its error's traceback would lead back to it

    async def wait_in_line(self, seconds: float) -> None:
        """Wait for a turn of the event loop that has room for work of this length."""
        call_in_turn(self.loop, seconds, self._take_turn)
        await self.wait_until(lambda: self._has_had_turn, "its turn")

    async def supervise(self, work: Coroutine[Any, Any, object], what: str) -> None:
        """Await work that the run needs first, and that is cancelled with it."""
        task = self._spawn(work, None)
        if self._is_ending:
            task.cancel()
        await self.wait_until(lambda: task not in self._tasks, what)

    def begin(self, stepper: Stepper) -> None:
        """Take the stepper over, and make its first step."""
        self._stepper = stepper
        if not self._is_ending:
            self._relay(None)
        if self._is_on_worker:  # it may have had a whole slice first
            exhaust_turn(self.loop)

    async def results(self, stepper: Stepper | None = None) -> list[Any]:
        """Await the results and release the run. Given the stepper, it first begins the run."""
        try:
            if stepper:
                self.begin(stepper)
            has_waited = False
            while not self._is_settled():
                self._wakeup, has_waited = self.loop.create_future(), True
                try:
                    await self._wakeup
                except asyncio.CancelledError as cancellation:
                    self._cancel(cancellation)
            self._raise_if_failed()
            results = self._stepper.results()
        finally:
            self.release()
        if not has_waited and monotonic() > Pacing.next_yield:
            await let_others_run()
        return results

    def wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    def end(self, failure: BaseException | None) -> None:
        """End the run. The first reason to end is the one that counts."""
        if not self._is_ending:
            self._is_ending, self._failure = True, failure
            if self._is_on_worker:
                self._stepper.stop()
            # Only once, as in a TaskGroup: another cancellation would cut the ops' clean-up short.
            for task in self._tasks:
                task.cancel()
        if self._stepper and not self._is_on_worker and self._stepper.prepare_to_finish_steps():
            with contextlib.suppress(errors.ResourceExhaustedError):
                self._runner.workers.submit(self._finish_steps, 0.0)
                self._is_on_worker = True
        if self._is_settled():
            self.wake()

    def abort(self, error: BaseException) -> None:
        """Fail the run, from any thread. It stops computing even if its loop is not running."""
        call_on(self.loop, self.end, error)
        self.halt()

    def halt(self) -> None:
        """Stop computing for good, from any thread."""
        self._is_halted = True
        if stepper := self._stepper:
            stepper.stop()

    def hold_steps_back(self) -> bool:
        """Let no more of its steps begin, and return whether those under way are done."""
        return not self._stepper or self._stepper.hold_steps_back(is_on_worker=self._is_on_worker)

    def add_partition_state(self, state: str) -> None:
        """Keep where a partition in another process was stopped, for the error of a run that has timed out."""
        self._partitions_at_deadline += (state,)

    def describe(self, *, in_full: bool = True) -> str:
        """Return the run's state in words. Any thread may call it."""
        return self._describe(describe_waits(self._tasks.copy(), in_full=in_full), in_full=in_full)

    def _describe(self, waits: dict[Request, str], *, in_full: bool) -> str:
        stepper = self._stepper
        return stepper.describe(waits, in_full=in_full) if stepper else f"waiting for {self.waiting_for}"

    def _is_settled(self) -> bool:
        return self._is_ending and not self._is_on_worker and not self._tasks

    def _cancel(self, cancellation: asyncio.CancelledError) -> None:
        """End the run at once, but pass the cancellation on only when the run has settled."""
        self.end(None)
        self._failure, self._waits_at_deadline = cancellation, None

    def _raise_if_failed(self) -> None:
        if self._waits_at_deadline is not None:
            state = "\n".join(self._partitions_at_deadline) or self._describe(self._waits_at_deadline, in_full=False)
            node = next((request.kernel.node.name for request in self._waits_at_deadline), None)
            raise errors.DeadlineExceededError(f"the run did not finish in {self._timeout:g} s:\n{state}", node)
        if self._failure:
            self._runner.explain(self._failure)
            raise self._failure

    def _time_out(self) -> None:
        if not self._is_ending:
            self._waits_at_deadline = describe_waits(self._tasks, in_full=False)
            if any(request.kernel.node.op == RUN_PARTITIONS for request in self._waits_at_deadline):
                self._look_into_partitions()
            self.end(None)

    def _look_into_partitions(self) -> None:
        waits = {run: describe_waits(run._tasks, in_full=False) for run in self._runner.runs if run.parent is self}
        self._partitions_at_deadline = tuple(run._describe(waits[run], in_full=False) for run in waits)
        if waits:
            inner = [request for each in waits.values() for request in each]
            self._waits_at_deadline = {request: "" for request in inner if request.kernel.node.op not in TRANSFER_OPS}

    def _take_turn(self) -> None:
        self._has_had_turn = True
        self.wake()

    def _wake_from_afar(self, _: object) -> None:
        call_on(self.loop, self.wake)

    def _relay(self, answered: Request | None, results: Sequence[Any] = ()) -> None:
        try:
            if answered and self._is_on_worker:
                self._stepper.answer(answered, results, interrupt=True)
                return
            following = self._stepper.relay(answered, results)
            if type(following) is Request:
                self._spawn(self._run_kernel(following), following)
            elif following is Outcome.FINISHED:
                self.end(None)
            elif following is None:
                self._step()
        except BaseException as error:
            self.end(error)

    def _step(self) -> None:
        try:
            self._go_on(self._stepper.step(on_loop=True))
        except BaseException as error:  # Ctrl-C too: it reaches the caller once the run's ops have cleaned up
            self.end(error)

    def _go_on(self, outcome: Outcome) -> None:
        if self._stepper.to_start:
            self._start_kernels(self._stepper.take_to_start())
        if outcome is Outcome.FINISHED:
            self.end(None)
        elif outcome is Outcome.BUSY and not self._is_halted:
            try:
                self._runner.workers.submit(self._work, self._seconds_on_worker)
                self._is_on_worker = True
            except errors.ResourceExhaustedError as error:
                self.end(error)
        elif not self._reminder and self._stepper.is_holding_a_loop:
            self._reminder = self.loop.call_later(_REMINDER_SECONDS, self._remind)

    def _remind(self) -> None:
        """Step a blocked run that holds a loop, since its awaits may need the iterations that are held back."""
        self._reminder = None
        if not (self._is_ending or self._is_halted or self._is_on_worker):
            self._step()

    def _start_kernels(self, requests: Sequence[Request]) -> None:
        for request in () if self._is_ending else requests:
            self._spawn(self._run_kernel(request), request)

    def _spawn(self, work: Coroutine[Any, Any, object], request: Request | None) -> asyncio.Task[Any]:
        # The only kernel of a run needs no copy, which saves an object for each run in flight.
        is_only = request and request.kernel.is_async and self._stepper.executable.awaits_once
        context = self.context if is_only else self.context.copy()
        # Not through the loop's task factory: an eager task would re-enter the driver.
        task: asyncio.Task[Any] = asyncio.Task(work, loop=self.loop, context=context)
        self._tasks[task] = request
        task.add_done_callback(_on_task_done, context=context)
        return task

    def _forget_task(self, task: asyncio.Task[None]) -> None:
        request = self._tasks.pop(task)
        if task.cancelled():
            message = "it was cancelled, though its run was not"
            kind = errors.CancelledError
            self.end(request.kernel.node._error(message, kind) if request else kind(f"{self.waiting_for}: {message}"))
        elif task.exception() or self._is_ending:
            self.end(task.exception())
        else:
            self.wake()

    async def _run_kernel(self, request: Request) -> None:
        kernel = request.kernel
        if kernel.step_depth:
            self._stepper.executable.step_lock.enter_op(kernel.step_depth)
        if kernel.lends:
            self._loans = set() if self._loans is None else self._loans
            LOAN.set(Loan(self._loans))
        try:
            call, request.values = kernel.start(request.values, self._runner.blocking), None
            results = kernel.results_of(await call)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            if not self._is_ending:
                self._fail(request, kernel.async_failure(error, self._stepper.where(request)))
            return
        if self._is_ending:
            return
        # Forgotten here and now, which saves a turn of the loop.
        task: Any = asyncio.current_task(self.loop)
        task.remove_done_callback(_on_task_done)
        del self._tasks[task]
        self._relay(request, results)

    def _fail(self, request: Request, error: BaseException) -> None:
        if not self._stepper.defer(request, error):
            self.end(error)
        elif not self._is_on_worker:
            self._step()

    def _finish_steps(self) -> None:
        """Make, on a worker, the rest of the updates of the steps that the run's end caught halfway."""
        with contextlib.suppress(Exception):  # the run has its reason to end already
            while not self._is_halted and self._stepper.step(on_loop=False) is Outcome.BUSY:
                pass
        call_on(self.loop, self._come_back, Outcome.FINISHED)

    def _work(self) -> None:
        """Step the run on a worker. Runs that have had the least time go first, so long ones starve no others."""
        workers = self._runner.workers
        outcome: Outcome | BaseException = Outcome.BUSY
        while outcome is Outcome.BUSY and not (self._is_ending or self._is_halted or self.loop.is_closed()):
            started = monotonic()
            try:
                outcome = self._stepper.step(on_loop=False)
            except BaseException as error:
                outcome = error
            self._seconds_on_worker += (seconds := monotonic() - started)
            if outcome is Outcome.BUSY and self._stepper.to_start:
                call_on(self.loop, self._start_kernels, self._stepper.take_to_start())
            if outcome is Outcome.BUSY and workers.has_queue:
                workers.submit(self._work, self._seconds_on_worker)
                return
            if outcome is Outcome.BUSY and self._awaits_replacement():
                at_stake = max(self.expected_seconds, self._seconds_on_worker)
                left = backoff.allowance(at_stake, self._timeout) - self._seconds_paused
                self._seconds_paused += backoff.pause(seconds, left, self._awaits_replacement)
        call_on(self.loop, self._come_back, outcome)
        del outcome  # an error would form a cycle with this frame

    def _awaits_replacement(self) -> bool:
        return not (self._is_ending or self._is_halted) and self._stepper.awaits_replacement

    def _come_back(self, outcome: Outcome | BaseException) -> None:
        self._is_on_worker = False
        if isinstance(outcome, BaseException):
            self.end(outcome)
        elif self._is_ending:
            self.end(None)
        elif outcome is Outcome.FINISHED or not self._stepper.has_answers:
            self._go_on(outcome)
        else:
            self._step()
