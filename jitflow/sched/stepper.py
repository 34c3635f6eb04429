"""Moves one run forward on the calling thread: drains it, and answers its requests with NumPy kernels."""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from jitflow import errors
from jitflow.dtypes import Array
from jitflow.native.arrays import Held, borrow, from_python, take_array
from jitflow.native.calls import Call, Context
from jitflow.native.language import Words
from jitflow.native.primitives import address_of, words
from jitflow.native.values import Value, retain
from jitflow.ops.state.holding import lasting_copy
from jitflow.sched import layout
from jitflow.sched.activation import push_ready
from jitflow.sched.drain import FUEL
from jitflow.sched.entry import LONGEST_ON_LOOP, SLICE_ON_LOOP
from jitflow.sched.executable import Executable
from jitflow.sched.inspection import describe_run, position_of_request, position_text
from jitflow.sched.layout import Activation, NodeInfo, RunState
from jitflow.sched.numpy_kernel import NumpyKernel

SHUFFLE_SEED: ContextVar[int | None] = ContextVar("jitflow_shuffle_seed", default=None)

_SLICE_ON_WORKER = 20_000_000
_SHUFFLE_MODULUS = 2147483647


class Outcome(Enum):
    FINISHED = auto()
    BLOCKED = auto()  # only async kernels can move the run on
    BUSY = auto()  # there is more to do


class Request(NamedTuple):
    """A node that the drain has left to Python."""

    activation: int
    kernel: NumpyKernel
    inputs: list[int]
    outputs: Words


class Stepper:
    """Owns a run's native state until `close`. One thread at a time may step it."""

    def __init__(self, executable: Executable, feeds: Sequence[Any], address: int = 0) -> None:
        """Given an `address`, it goes on with a run that the quick way in began."""
        self.executable = executable
        self.to_start: deque[tuple[Request, list[Any]]] = deque()  # async kernels with their inputs, for the driver
        self.awaited: dict[int, Request] = {}
        self._feeds = feeds  # the run borrows their memory
        self._answers: deque[tuple[Request, list[Any]]] = deque()
        self._requests: deque[Request] = deque()
        self._lock = threading.Lock()
        self._address = address or executable.engine.open_run(executable.address)
        if not self._address:
            raise errors.ResourceExhaustedError("there is not enough memory to start a run")
        self._run = RunState(self._address)
        self._status = self._run.status if address else 0
        if not address:
            self._begin(feeds)

    def _begin(self, feeds: Sequence[Array]) -> None:
        run, seed = self._run, SHUFFLE_SEED.get()
        if seed is not None:
            run.shuffle = (seed * 7919 + 12345) % (_SHUFFLE_MODULUS - 1) + 1
        for index, (node, array) in enumerate(zip(self.executable.feeds, feeds, strict=True)):
            make = borrow if isinstance(array, np.ndarray) else from_python  # a recursive call may pass a handle
            words(run.arguments)[index] = make(run.context, array, node.output_types[0])

    @property
    def has_answers(self) -> bool:
        return bool(self._answers)

    def answer(self, request: Request, results: list[Any]) -> None:
        """From any thread."""
        self._answers.append((request, results))
        words(self._run.attention)[0] = 1

    def stop(self) -> None:
        """From any thread that knows the run not to be closed."""
        words(self._run.stop)[0] = 1

    def step(self, *, on_loop: bool) -> Outcome:
        """Work for one slice of time at most, and on the event loop start nothing that may be long."""
        with self._lock:
            deadline = time.monotonic_ns() + (SLICE_ON_LOOP if on_loop else _SLICE_ON_WORKER)
            status, self._status = self._status, 0
            if status == layout.PAUSED and not self._run.first_request and on_loop:
                return Outcome.BUSY  # the quick way in has had the slice
            while True:
                status = status or self._drain(deadline, on_loop)
                outcome = self._judge(status, deadline, on_loop)
                if outcome:
                    return outcome
                status = 0

    def _drain(self, deadline: int, on_loop: bool) -> int:
        run = self._run
        words(run.attention)[0] = 0
        while self._answers:
            request, results = self._answers.popleft()
            self._located(request, request.kernel.store, run.context, results, request.outputs)
            del self.awaited[request.activation]
            push_ready(run, request.activation)
        time_left = max(deadline - time.monotonic_ns(), 1)
        return self.executable.engine.advance(self._address, FUEL, time_left, LONGEST_ON_LOOP if on_loop else 0)

    def _judge(self, status: int, deadline: int, on_loop: bool) -> Outcome | None:
        """Deal with what the drain left. None means: drain again."""
        run = self._run
        if status == layout.FINISHED:
            return Outcome.FINISHED
        if run.out_of_memory:
            raise errors.ResourceExhaustedError("memory ran out during the run")
        if words(run.stop)[0]:
            return Outcome.BUSY
        unstarted = len(self.to_start)
        self._collect_requests()
        has_work = status == layout.PAUSED or bool(self._requests or self._answers)
        if self._requests and not self._serve_requests(deadline, on_loop):
            return Outcome.BUSY
        if not has_work:
            if not self.awaited:
                raise errors.FailedPreconditionError(f"the run can never finish:\n{self._describe(in_full=False)}")
            return Outcome.BLOCKED
        must_leave = Context(run.context).refused if on_loop else len(self.to_start) > unstarted
        return Outcome.BUSY if must_leave or time.monotonic_ns() > deadline else None

    def _collect_requests(self) -> None:
        run = self._run
        address, run.first_request = run.first_request, 0
        while address:
            activation = Activation(address)
            request = self._request_of(address, activation)
            if request.kernel.is_async:
                self.to_start.append((request, self._located(request, request.kernel.copied_inputs, request.inputs)))
                self.awaited[address] = request
            else:
                self._requests.append(request)
            address = activation.next

    def _request_of(self, address: int, activation: Activation) -> Request:
        if activation.request == layout.ANSWERED_BY_DRIVER:
            node = NodeInfo(activation.node)
            index, count = node.index, node.input_count
            inputs, outputs = address_of(activation.slots), Value(activation.state).data
        else:
            call = Call(activation.request)
            index, count, inputs, outputs = call.node, call.input_count, call.inputs, call.outputs
        handles: Any = words(inputs)
        return Request(address, self.executable.numpy_kernel(index), handles[:count], words(outputs))

    def _serve_requests(self, deadline: int, on_loop: bool) -> bool:
        """False if some are left for a worker."""
        run, now = self._run, time.monotonic_ns()
        with np.errstate(all="ignore"):
            while self._requests:
                request = self._requests[0]
                if now > deadline or (on_loop and request.kernel.may_be_long(request.inputs)):
                    return False
                self._requests.popleft()
                self._located(request, request.kernel.run, run.context, request.inputs, request.outputs)
                push_ready(run, request.activation)
                started, now = now, time.monotonic_ns()
                request.kernel.is_slow = now - started > SLICE_ON_LOOP
        return True

    def _located(self, request: Request, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except errors.OpError as error:
            request.kernel.locate(error, self.where(request))
            raise

    def where(self, request: Request) -> str:
        """The loop iterations in which a request was made."""
        return position_text(position_of_request(self.executable.tables, request.activation))

    def results(self) -> list[Any]:
        """Of a finished run."""
        taken = self.executable.engine.take_results(self._address)
        if type(taken) is list:
            self._address = 0
            return taken
        results: list[Any] = []
        handles = words(self._run.results)
        for index, node in enumerate(self.executable.fetches):
            name = node.attrs["_tensor"]
            if not handles[index]:
                message = (
                    f"'{name}' has no value: it is in a branch that was not taken. Fetch the cond's result instead"
                )
                raise errors.InvalidArgumentError(message, name.rpartition(":")[0])
            is_handle = node.attrs["T"].kind == "O"  # only a recursive call gives one
            results.append(lasting_copy(Held(retain(handles[index]))) if is_handle else take_array(handles[index]))
        return results

    def describe(self, *, in_full: bool) -> str:
        """From any thread."""
        if not self._lock.acquire(timeout=4 * _SLICE_ON_WORKER / 1e9):
            return "a long kernel is running"
        try:
            return self._describe(in_full=in_full) if self._address else "it has ended"
        finally:
            self._lock.release()

    def _describe(self, *, in_full: bool) -> str:
        awaited = [
            f"awaiting '{request.kernel.node.name}' ({request.kernel.node.op}) {self.where(request)}".rstrip()
            for request in list(self.awaited.values())[: None if in_full else 8]
        ]
        return "\n".join(awaited + describe_run(self.executable.tables, self._address, in_full=in_full))

    def close(self) -> None:
        with self._lock:
            address, self._address = self._address, 0
            if address:
                self.executable.engine.close_run(address)

    def __del__(self, is_exiting: Any = sys.is_finalizing) -> None:
        if getattr(self, "_address", 0) and not is_exiting():
            self.close()
