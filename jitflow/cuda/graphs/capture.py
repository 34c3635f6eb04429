"""Captures a subgraph as CUDA graphs. It needs more than one only around a loop whose test the GPU computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from jitflow.cuda.gpu import Gpu
from jitflow.cuda.graphs.loop_kernel import Iteration, NestLog, launch_iterations
from jitflow.cuda.graphs.steps import Loop
from jitflow.cuda.graphs.tracing import Pauses, Trace, Values
from jitflow.cuda.kernel import Kernel
from jitflow.cuda.memory import Block, Operand, Pool, Tensor
from jitflow.cuda.queues import DryRun, Queue
from jitflow.cuda.strides import copies_of, copy_each
from jitflow.dtypes import Array
from jitflow.errors import OpError

_MOST_UNROLLED_ITERATIONS, _MOST_UNROLLED_LAUNCHES = 256, 16384
# The host reads a loop's test after so many iterations, or sooner if they have this many launches or bytes of results.
_MOST_ITERATIONS, _ENOUGH_LAUNCHES, _ENOUGH_BYTES = 32, 256, 256 << 20


class NotCapturableError(Exception):
    """A loop's tensors change shape, or a loop with a test on the GPU has another within it."""


class Segment(NamedTuple):
    graph: int
    repeats: Tensor | None  # it is launched again for as long as this is true


class Capture(Queue):
    """A queue whose work becomes CUDA graphs. It owns their memory, which is planned by being reused here."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu, self.driver = gpu, gpu.driver
        self._pool, self._kept = Pool(gpu.driver.allocate, gpu.driver.release), list[Tensor]()
        self.stream = gpu.driver.new_stream()
        self.segments: list[Segment] = []
        self._handles, self._is_capturing = [self.stream], False
        gpu.free_after(self, partial(_free, gpu.driver, self._handles, self._pool))

    def take(self, size: int) -> Block:
        return self._gpu.take(size, self._pool)

    def upload(self, x: Array) -> Tensor:
        """Copy it now, on the GPU's own stream, where the graphs will later be launched."""
        self._kept.append(self._gpu.upload(x))
        return self._kept[-1]

    def library(self, kind: Callable[[Any], Any]) -> Any:
        return self._gpu.library(kind)

    def launch(self, kernel: Kernel, blocks: int, buffers: Sequence[Tensor], sizes: Sequence[int]) -> None:
        self._begin()
        super().launch(kernel, blocks, buffers, sizes)

    def call_library(self, function: Callable[..., bool], *arguments: Any) -> bool:
        self._begin()
        return super().call_library(function, *arguments)

    def end_segment(self, repeats: Tensor | None) -> None:
        if repeats:
            self._begin()
        if self._is_capturing:
            self._is_capturing = False
            self._handles.append(graph := self.driver.end_capture(self.stream))
            self.segments.append(Segment(graph, repeats))

    def abandon(self) -> None:
        with suppress(OpError):
            self.end_segment(None)

    def _begin(self) -> None:
        if not self._is_capturing:
            self.driver.begin_capture(self.stream)
            self._is_capturing = True


def _free(driver: Any, handles: list[int], pool: Pool) -> None:
    for handle in handles:
        driver.release(handle)
    pool.free_all()


class CapturingTrace(Trace):
    """A loop becomes one kernel if it can. Otherwise it is unrolled while its test is known, and then repeated."""

    _is_repeating = False

    def loop(self, loop: Loop, state: list[Operand], values: Values) -> Pauses:
        queue = self.queue
        if self._is_repeating or queue.nests is not None:
            return (yield from self._unrolled(loop, state, values, must_end=True))
        is_elementwise = yield from self._as_iteration(loop, [DryRun().empty(x.shape, x.dtype) for x in state], values)
        if not is_elementwise and (yield from self._unrolled(loop, state, values, must_end=False)) is not None:
            return state
        own = copies_of(queue, [self.resident(x) for x in state])
        iteration = yield from self._as_iteration(loop, own, values)
        queue.end_segment(None)
        queue.end_segment(
            launch_iterations(queue, iteration) if iteration else (yield from self._repeat(loop, own, values))
        )
        return own

    def _as_iteration(self, loop: Loop, state: list[Tensor], values: Values) -> Pauses:
        """Return one iteration's nests, if the loop is elementwise."""
        log, values = NestLog(self.queue.upload), dict(values)
        trace = CapturingTrace(log, self.constant)
        trace.constants = self.constants
        try:
            test = trace.resident((yield from trace.head(loop, state, values)))
            count = len(log.nests)
            updated = [trace.resident(x) for x in (yield from trace.body(loop, values))]
        except (NotCapturableError, OpError):  # the body may never run
            return None
        iteration = Iteration(state, log.nests[:count], test, log.nests[count:], updated)
        return iteration if not log.launches and _are_alike(state, updated) and iteration.is_elementwise() else None

    def _unrolled(self, loop: Loop, state: list[Operand], values: Values, *, must_end: bool) -> Pauses:
        """Advance the state in place, and return it if the loop has ended."""
        limit = self.queue.launches + _MOST_UNROLLED_LAUNCHES
        for _ in range(_MOST_UNROLLED_ITERATIONS + 1):
            test = yield from self.head(loop, state, values)
            if isinstance(test, Tensor) or (test and self.queue.launches + len(self.queue.nests or ()) > limit):
                break
            if not test:
                return state
            state[:] = yield from self.body(loop, values)
        if must_end:
            raise NotCapturableError
        return None

    def _repeat(self, loop: Loop, state: list[Tensor], values: Values) -> Pauses:
        """Queue several iterations, each of whose bodies does nothing if its test has failed. Return the last test."""
        queue, blocks = self.queue, {x.block for x in state}
        launches, taken, self._is_repeating = queue.launches, queue.bytes_taken, True

        def apart(x: Tensor) -> Tensor:
            return copies_of(queue, [x])[0] if x.block in blocks else x

        for _ in range(_MOST_ITERATIONS):
            queue.guard = test = apart(self.resident((yield from self.head(loop, state, values))))
            updated = [self.resident(x) for x in (yield from self.body(loop, values))]
            if not _are_alike(state, updated):
                raise NotCapturableError
            copy_each(queue, [(apart(x), y) for x, y in zip(updated, state, strict=True) if x.block is not y.block])
            queue.guard = None
            if queue.launches - launches >= _ENOUGH_LAUNCHES or queue.bytes_taken - taken >= _ENOUGH_BYTES:
                break
        self._is_repeating = False
        return test


def _are_alike(state: Sequence[Tensor], updated: Sequence[Tensor]) -> bool:
    return all(x.shape == y.shape for x, y in zip(state, updated, strict=True))
