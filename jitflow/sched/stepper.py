"""Moves one run forward on the calling thread: drains it, and answers its requests with NumPy kernels."""

from __future__ import annotations

import os
import random
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from jitflow import dtypes, errors
from jitflow.dtypes import Array
from jitflow.kernels.steps import COUNTER_BITS
from jitflow.kernels.table import OUT_OF_MEMORY
from jitflow.native.arrays import Held, borrow, from_python, take_array
from jitflow.native.calls import Call, Context
from jitflow.native.events import open_log, record_event
from jitflow.native.primitives import atomic_load, words
from jitflow.native.storage import allocate_zeros
from jitflow.native.values import Value, retain
from jitflow.ops.flow.steps import LAST_LEVEL
from jitflow.ops.numerics import kernel_arithmetic
from jitflow.ops.state.holding import lasting_copy
from jitflow.sched.compiled import layout
from jitflow.sched.compiled.activation import push_ready
from jitflow.sched.compiled.drain import FUEL
from jitflow.sched.compiled.fast_path import LONGEST_ON_LOOP, SLICE_ON_LOOP
from jitflow.sched.compiled.layout import Activation, NodeInfo, RunState
from jitflow.sched.compiled.lifecycle import release_steps
from jitflow.sched.compiled.relay import NOT_TAKEN, REQUEST_FIELDS
from jitflow.sched.container_memory import checking_numpy_memory
from jitflow.sched.deferred_failure import DeferredFailure
from jitflow.sched.executable import Executable
from jitflow.sched.forking import undisturbed
from jitflow.sched.inspection import describe_run, position_of_request, position_text
from jitflow.sched.loop_watcher import LoopWatcher
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.recording import RECORDER, Recorder, take_log
from jitflow.sched.step_kernel import StepKernel

SHUFFLE_SEED: ContextVar[int | None] = ContextVar("jitflow_shuffle_seed", default=None)

_SLICE_ON_WORKER = 20_000_000
_INSPECTION_PAUSE_SECONDS = 0.0005
FINISHING_SECONDS = 2.0  # an update that failed leaves its step open for ever, while other loops may go on
_SHUFFLE_MODULUS = 2147483647
_SLOTS = Activation.LAYOUT["slots"].offset
_NO_RUN = RunState(allocate_zeros(RunState.BYTES))  # takes the flags that other threads set too late


class _Flags:
    lock = threading.RLock()  # held to set a flag of a run that another thread may close


os.register_at_fork(after_in_child=lambda: setattr(_Flags, "lock", threading.RLock()))


class Outcome(Enum):
    FINISHED = auto()
    BLOCKED = auto()  # only async kernels can move the run on
    BUSY = auto()  # there is more to do


@dataclass(eq=False, slots=True)
class Request:
    """A node that the drain has left to Python."""

    activation: int
    kernel: NumpyKernel
    outputs: int  # the address for their handles
    values: Any  # the inputs' handles. For an async kernel, copies of the inputs until it starts, and then its results.
    made: int = 0  # when, if the run is traced


class Stepper:
    """Owns a run's native state until `close`. One thread at a time may step it."""

    _address = 0
    _waiting_inspectors = 0
    _recorder: Recorder | None = None
    _shuffler: random.Random | None = None
    _failure: DeferredFailure | None = None
    _watcher: LoopWatcher | None = None
    _finish_by = 0.0  # once the run has ended, and only its committed steps go on
    _holds_steps_back = False
    _has_drained_since_hold = False

    def __init__(self, executable: Executable, feeds: Sequence[Any], address: int = 0) -> None:
        """Open a run or, given an `address`, go on with one that the fast path began."""
        self.executable = executable
        # These become lists when needed: with many runs in flight, every object adds to the garbage collector's work.
        self.to_start: Any = ()  # async kernels, for the driver
        self._answers: Any = ()
        self._requests: Any = ()
        self._awaited = 0
        self._feeds = feeds  # the run borrows their memory
        self._stepping = threading.Lock()
        self._address = address or executable.engine.open_run(executable.address)
        if not self._address:
            raise errors.ResourceExhaustedError("there is not enough memory to start a run")
        executable.open_runs.add(self._address)
        self._status = RunState(address).status if address else 0
        if executable.replacements:
            self._watcher = LoopWatcher(executable.replacements, feeds)
        if not address:
            self._begin(feeds)
        elif (recorder := RECORDER.get()) and Context(self._run.context).events:
            self._recorder = recorder

    @property
    def _run(self) -> Any:
        """Return a view of the run's memory. It is not kept, as it would be one more object for each run in flight."""
        return RunState(self._address) if self._address else _NO_RUN

    def _begin(self, feeds: Sequence[Array]) -> None:
        run, seed = self._run, SHUFFLE_SEED.get()
        if seed is not None:
            run.shuffle = (seed * 7919 + 12345) % (_SHUFFLE_MODULUS - 1) + 1
            self._shuffler = random.Random(seed)
        for index, (node, array) in enumerate(zip(self.executable.feeds, feeds, strict=True)):
            make = borrow if isinstance(array, np.ndarray) else from_python  # a recursive call may pass a handle
            words(run.arguments)[index] = make(run.context, array, node._output_types[0])
        if recorder := RECORDER.get():
            if not open_log(run.context, recorder.room()):
                raise errors.ResourceExhaustedError("there is not enough memory to trace a run")
            self._recorder = recorder

    @property
    def has_answers(self) -> bool:
        return bool(self._answers)

    @property
    def is_holding_a_loop(self) -> bool:
        """Return whether a loop is held for its replacement. If so, a blocked run needs a step now and then."""
        return bool(self._watcher and self._watcher.is_holding)

    @property
    def awaits_replacement(self) -> bool:
        """Return whether faster code is being made for one of its loops, and it awaits nothing else."""
        return bool(self._watcher and self._watcher.is_waiting) and not self._awaited

    def take_to_start(self) -> Sequence[Request]:
        """Take the requests whose async kernels are to be started. Call it on the thread that has the stepper."""
        requests, self.to_start = self.to_start, ()
        return requests

    def answer(self, request: Request, results: Sequence[Any], *, interrupt: bool) -> None:
        """Queue an answer, on the event loop. `interrupt` has a thread that is stepping the run take it soon."""
        self._post(request, request.kernel.lasting(results), interrupt)

    def defer(self, request: Request, error: BaseException) -> bool:
        """Take an async kernel's error, on the event loop. Return False if it is to end the run at once instead."""
        failure = DeferredFailure(self.executable.tables, request.activation, error)
        if is_deferred := failure.has_earlier_iterations:
            self._post(request, failure, interrupt=True)
        return is_deferred

    def _post(self, request: Request, answer: Sequence[Any] | DeferredFailure, interrupt: bool) -> None:
        request.values = answer
        if self._answers == ():
            self._answers = []
        self._answers.append(request)
        if interrupt:
            self._run._attention = 1

    def relay(self, answered: Request | None, results: Sequence[Any] = ()) -> Request | Outcome | None:
        """Take the fast path, on the event loop, in place of `answer` or of the first step. It never takes long.

        Gives the one kernel to start, or the outcome if there is none; or None if the run needs a `step`.
        """
        relay, advance = self.executable.relay, self.executable.engine.advance_address
        got: Any = NOT_TAKEN
        is_usual = not self._recorder and not self._failure and not (answered and answered.kernel.begins_step)
        if watcher := self._watcher:
            is_usual, started = is_usual and not watcher.is_due, time.monotonic_ns()
        if relay and advance and is_usual and (answered or self._status == layout.BLOCKED):
            with self._stepping:
                got = relay(self._address, advance, answered.activation if answered else 0, *results)
            if watcher:
                watcher.computed += time.monotonic_ns() - started
        if got == NOT_TAKEN:
            if answered:
                self.answer(answered, results, interrupt=False)
            return None
        self._status = 0
        if type(got) is list:
            self._awaited += not answered
            return Request(got[0], self.executable.numpy_kernel(got[1]), got[2], got[REQUEST_FIELDS:])
        self._awaited -= bool(answered)
        if got == layout.FINISHED:
            return Outcome.FINISHED
        return Outcome.BLOCKED if got == layout.BLOCKED and self._awaited else None

    def stop(self) -> None:
        """Have the run stop, from any thread."""
        with _Flags.lock:
            self._run._stop = 1

    def prepare_to_finish_steps(self) -> bool:
        """Return whether a run that has ended has committed steps. If so, `step` now goes on until they are done."""
        if not self._address or self._finish_by:
            return False
        run: Any = RunState(self._address)
        context = Context(run.context)
        if not context.committed_steps or run._stop == OUT_OF_MEMORY:
            return False
        self._finish_by, self._failure = time.monotonic() + FINISHING_SECONDS, None
        self._answers, self._status, run._stop, context.is_ending = (), 0, 0, 1
        return True

    def hold_steps_back(self, *, is_on_worker: bool) -> bool:
        """Let no more steps begin, and return whether all plain steps that had begun are done.

        Call it on the event loop.
        """
        if not self._address:
            return True
        context = Context(self._run.context)
        context.is_ending, self._holds_steps_back = 1, True
        may_be_beginning = is_on_worker and not self._has_drained_since_hold
        return not may_be_beginning and not atomic_load(context.open_steps) >> COUNTER_BITS * LAST_LEVEL

    def step(self, *, on_loop: bool) -> Outcome:
        """Work for one slice of time at most, and on the event loop start nothing that may be long."""
        while self._waiting_inspectors and not on_loop:
            time.sleep(_INSPECTION_PAUSE_SECONDS)  # locks are not fair
        with undisturbed, self._stepping:
            started, watcher = time.monotonic_ns(), self._watcher
            length = SLICE_ON_LOOP if on_loop else _SLICE_ON_WORKER
            deadline = started + (min(length, watcher.interval) if watcher else length)
            status, self._status = self._status, 0
            if status == layout.PAUSED and not self._run.first_request and on_loop:
                return Outcome.BUSY  # the fast path has had the slice
            try:
                while not (outcome := self._judge(status or self._drain(deadline, on_loop), deadline, on_loop)):
                    status = 0
                if watcher and outcome is not Outcome.FINISHED and not self._run._stop:
                    watcher.computed += time.monotonic_ns() - started
                    outcome = Outcome.BUSY if watcher.is_due and watcher.review(self._run) else outcome
            except Exception:
                raise
            except BaseException:
                release_steps(self._run)
                self._disown()  # Ctrl-C may have left the counts half updated: better to leak than to free twice
                raise
            return outcome

    def _drain(self, deadline: int, on_loop: bool) -> int:
        run = self._run
        run._attention, self._has_drained_since_hold = 0, self._holds_steps_back
        while self._answers:
            request = self._answers.pop(0)
            self._awaited -= 1
            if type(request.values) is DeferredFailure:
                self._note_failure(request, request.values)
                continue
            try:
                request.kernel.store(run.context, request.values, request.outputs)
            except errors.OpError as error:
                raise request.kernel.locate(error, self.where(request)) from None
            if self._recorder:
                self._record(request, request.made)
            push_ready(run, request.activation)
        time_left = 1 if self._failure or self._finish_by else max(deadline - time.monotonic_ns(), 1)
        return self.executable.engine.advance(self._address, FUEL, time_left, LONGEST_ON_LOOP if on_loop else 0)

    def _judge(self, status: int, deadline: int, on_loop: bool) -> Outcome | None:
        """Deal with what the drain left, and return None if the run is to be drained again."""
        run = self._run
        if status == layout.FINISHED:
            return Outcome.FINISHED
        if run._stop == OUT_OF_MEMORY:
            raise errors.ResourceExhaustedError("memory ran out during the run")
        if run._stop:
            return Outcome.BUSY
        if self._finish_by and (not Context(run.context).committed_steps or time.monotonic() > self._finish_by):
            return Outcome.FINISHED
        if self._failure and self._failure.is_due:
            raise self._take_failure()
        awaited = self._awaited
        self._collect_requests()
        if status != layout.PAUSED and not self._requests and not self._answers:
            if self._watcher and not self._awaited and self._watcher.unblock(run):
                return None
            if self._failure and not self._awaited:
                raise self._take_failure()
            if not self._awaited:
                raise errors.FailedPreconditionError(f"the run can never finish:\n{self._describe({}, in_full=False)}")
            return Outcome.BLOCKED
        if not on_loop and self._awaited > awaited:
            return Outcome.BUSY  # so that the new async kernels start before more is computed
        if self._requests and not self._serve_requests(deadline, on_loop):
            return Outcome.BUSY
        must_leave = Context(run.context).refused if on_loop else self._waiting_inspectors
        return Outcome.BUSY if must_leave or time.monotonic_ns() > deadline else None

    def _collect_requests(self) -> None:
        run = self._run
        address, run.first_request = run.first_request, 0
        while address:
            activation = Activation(address)
            if activation.request == layout.ANSWERED_BY_DRIVER:
                index, inputs, outputs = NodeInfo(activation.node).index, address + _SLOTS, Value(activation.state).data
            else:
                call = Call(activation.request)
                index, inputs, outputs = call.node, call.inputs, call.outputs
            kernel = self.executable.numpy_kernel(index)
            request = Request(address, kernel, outputs, None)
            is_held_back = kernel.begins_step and self._holds_steps_back
            if is_held_back or ((kernel.is_async or kernel.begins_step) and self._is_abandoned(address)):
                pass
            elif kernel.is_async or (isinstance(kernel, StepKernel) and not kernel.try_to_begin(run.context)):
                try:
                    request.values = kernel.copied_inputs(inputs) if kernel.is_async else [run.context]
                except errors.OpError as error:
                    raise kernel.locate(error, self.where(request)) from None
                self._awaited += 1
                request.made = time.monotonic_ns() if self._recorder else 0
                self.to_start = self.to_start or []
                self.to_start.append(request)
            else:
                request.values = kernel.handles_at(inputs)
                self._requests = self._requests or []
                self._requests.append(request)
            address = activation.next

    def _is_abandoned(self, activation: int) -> bool:
        return bool(self._finish_by or (self._failure and self._failure.abandons(activation)))

    def _note_failure(self, request: Request, failure: DeferredFailure) -> None:
        """Keep the failure that a sequential run would have met first, and raise it if nothing is to be waited for."""
        request.values, first = None, self._failure
        if first and first.abandons(request.activation):
            return
        is_unrelated = first and not first.follows(request.activation)
        self._failure = first if is_unrelated else failure
        if is_unrelated or failure.is_due or self._finish_by:
            raise self._take_failure()
        Context(self._run.context).is_ending = 1

    def _take_failure(self) -> BaseException:
        failure, self._failure = self._failure, None
        assert failure
        return failure.take_error()

    def _serve_requests(self, deadline: int, on_loop: bool) -> bool:
        """Run the NumPy kernels that the drain asked for, and return False if some are left for a worker."""
        run, now = self._run, time.monotonic_ns()
        with kernel_arithmetic(), checking_numpy_memory(self.executable.engine.numpy_allocator):
            for served in range(self._shuffle_requests() if self._shuffler else len(self._requests)):
                request = self._requests[0]
                if (served and now > deadline) or run._stop or (on_loop and request.kernel.may_be_long(request.values)):
                    return False
                del self._requests[0]
                try:
                    request.kernel.run(run.context, request.values, request.outputs)
                except errors.OpError as error:
                    request.kernel.locate(error, self.where(request))
                    self._note_failure(request, DeferredFailure(self.executable.tables, request.activation, error))
                    continue
                if self._recorder:
                    self._record(request, now)
                push_ready(run, request.activation)
                started, now = now, time.monotonic_ns()
                request.kernel.is_slow = now - started > SLICE_ON_LOOP
        return True

    def _shuffle_requests(self) -> int:
        """Return how many to serve before the next drain, so that one's successors can overtake the others."""
        assert self._shuffler
        self._shuffler.shuffle(self._requests)
        return 1

    def _record(self, request: Request, start: int) -> None:
        tables = self.executable.tables
        iteration = next((number for _, number in position_of_request(tables, request.activation)), 0)
        record_event(self._run.context, tables.index_of[request.kernel.node], iteration, start, False)

    def _end_recording(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.add(self.executable.recording(take_log(self._run.context)))

    def where(self, request: Request) -> str:
        """Return the loop iterations in which a request was made."""
        return position_text(position_of_request(self.executable.tables, request.activation))

    def results(self) -> list[Any]:
        """Return the results of a finished run."""
        with self._stepping:
            self._end_recording()
            address = self._disown()  # first, since a closed run's address goes to the next run, on any thread
            taken = self.executable.engine.take_results(address)
            if type(taken) is list:
                return taken
            self._address = address
            self.executable.open_runs.add(address)
        results: list[Any] = []
        handles = words(RunState(self._address).results)
        for index, node in enumerate(self.executable.fetches):
            name = node.attrs["_tensor"]
            if not handles[index]:
                message = (
                    f"'{name}' has no value: it is in a branch that was not taken. Fetch the cond's result instead"
                )
                raise errors.InvalidArgumentError(message, name.rpartition(":")[0])
            is_handle = node.attrs["T"].kind == "O"  # only a recursive call gives one
            if not is_handle and Value(handles[index]).dtype == dtypes.resource.code:
                message = f"'{name}' is the handle of a TensorArray, a stack, a queue or a table, and cannot be fetched"
                raise errors.InvalidArgumentError(message, name.rpartition(":")[0])
            results.append(lasting_copy(Held(retain(handles[index]))) if is_handle else take_array(handles[index]))
        return results

    def describe(self, waits: Mapping[Request, str], *, in_full: bool) -> str:
        """Return the run's state in words, from any thread. `waits` says what each async kernel is waiting for."""
        with _Flags.lock:
            self._waiting_inspectors += 1
            self._run._attention = 1
        try:
            if not self._stepping.acquire(timeout=4 * _SLICE_ON_WORKER / 1e9):
                return "a long kernel is running"
        finally:
            with _Flags.lock:
                self._waiting_inspectors -= 1
        try:
            return self._describe(waits, in_full=in_full) if self._address else "it has ended"
        finally:
            self._stepping.release()

    def _describe(self, waits: Mapping[Request, str], *, in_full: bool) -> str:
        reasons = {request.activation: (request.kernel.node, reason) for request, reason in waits.items()}
        return "\n".join(describe_run(self.executable.tables, self._address, reasons, in_full=in_full))

    def close(self) -> None:
        if self._address and self._address in self.executable.open_runs:
            with self._stepping:
                self._end_recording()
                if address := self._disown():
                    self.executable.engine.close_run(address)
        # The traceback of a failed run holds this object.
        self._address, self.executable = 0, None  # type: ignore[assignment]
        self._feeds = self._requests = self._answers = self.to_start = ()
        self._failure = self._watcher = None

    def _disown(self) -> int:
        """Give up the run's address, so that no other thread writes to memory that is to be freed or used again."""
        with _Flags.lock:
            address, self._address = self._address, 0
        self.executable.open_runs.discard(address)
        return address

    def __del__(self, is_exiting: Any = sys.is_finalizing) -> None:
        if self._address and not is_exiting():
            self.close()
