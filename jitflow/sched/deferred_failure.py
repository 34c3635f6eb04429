"""Holds a failure in a loop back until the loop's earlier iterations are done, as they would be in a sequential loop.

That is done for a loop that updates state or feeds a stream, and for any loop whose data has ended. Any other failure
ends its run at once. An iteration that only prefetched the data that has ended still makes its own steps.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from jitflow.errors import OutOfRangeError
from jitflow.ops.flow.steps import PREFETCHES_ATTR, STEPS_DONE_ATTR
from jitflow.passes.loop_tokens import IN_ORDER_ATTR
from jitflow.sched.compiled.layout import PENDING_MASK, Activation, Frame, FrameInfo, Iteration, NodeInfo
from jitflow.sched.inspection import activations_in, is_continuation, iteration_of
from jitflow.sched.tables import Tables

_END_OF_DATA = (OutOfRangeError, EOFError, StopAsyncIteration, getattr(asyncio, "QueueShutDown", EOFError))


class DeferredFailure:
    """A failure that is held back. Its activation never completes, so its iterations last as long as the run."""

    def __init__(self, tables: Tables, activation: int, error: BaseException) -> None:
        self._errors = [error]
        # A coroutine turns StopIteration into a RuntimeError.
        has_data_ended = isinstance(error, _END_OF_DATA) or isinstance(error.__cause__, StopIteration)
        self._failed_iterations = {  # by frame, innermost first
            frame: number
            for frame, number in (_positions(activation) if isinstance(error, Exception) else ())
            if has_data_ended or _runs_in_order(tables, frame)
        }
        self._steps_done = _steps_done_beside(tables, activation) if has_data_ended and self._failed_iterations else 0

    def take_error(self) -> BaseException:
        """Return the error and forget it, since the frames that raise it hold this object."""
        return self._errors.pop()

    @property
    def has_earlier_iterations(self) -> bool:
        return bool(self._steps_done) or any(self._failed_iterations.values())

    @property
    def is_due(self) -> bool:
        """Return whether all the earlier iterations are done. The run must not be executing."""
        if self._steps_done and Activation(self._steps_done).count & PENDING_MASK:
            return False
        return all(Iteration(Frame(frame).oldest).number >= failed for frame, failed in self._failed_iterations.items())

    def follows(self, activation: int) -> bool:
        """Return whether an activation is in an earlier iteration than the failure."""
        return any(number < self._first_unfinished(frame) for frame, number in _positions(activation))

    def abandons(self, activation: int) -> bool:
        """Return whether an activation is in the iteration that failed, or in a later one."""
        for frame, number in _positions(activation):
            if frame in self._failed_iterations:
                failed = self._first_unfinished(frame)
                return number >= failed if self._is_innermost(frame) else number > failed
        return False

    def _first_unfinished(self, frame: int) -> int:
        """Return the number of the frame's first iteration whose steps are not waited for."""
        return self._failed_iterations.get(frame, 0) + bool(self._steps_done and self._is_innermost(frame))

    def _is_innermost(self, frame: int) -> bool:
        return frame == next(iter(self._failed_iterations))


def _steps_done_beside(tables: Tables, activation: int) -> int:
    """Return the activation that waits for the steps of a prefetch's iteration, or 0 if this is no prefetch."""
    if PREFETCHES_ATTR not in tables.nodes[NodeInfo(Activation(activation).node).index].attrs:
        return 0
    return next(
        (at for node, at in activations_in(tables, iteration_of(activation)) if STEPS_DONE_ATTR in node.attrs), 0
    )


def _positions(activation: int) -> Iterator[tuple[int, int]]:
    """Yield the frame and the iteration's number for each loop around an activation, innermost first."""
    iteration = Iteration(iteration_of(activation))
    while parent := Frame(iteration.frame).parent:
        if not is_continuation(iteration.frame):
            yield iteration.frame, iteration.number
        iteration = Iteration(parent)


def _runs_in_order(tables: Tables, frame: int) -> bool:
    return any(IN_ORDER_ATTR in node.attrs for node in tables.frames[FrameInfo(Frame(frame).info).index].nodes)
