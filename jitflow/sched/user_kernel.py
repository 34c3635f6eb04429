"""Calls a user's op: a coroutine on the event loop, and a plain function on a thread."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from jitflow import errors
from jitflow.ops.environment import Environment
from jitflow.ops.user import UserOpDef
from jitflow.sched.limits import Limit
from jitflow.sched.numpy_kernel import NumpyKernel
from jitflow.sched.waking import wake
from jitflow.sched.workers import Workers

_IS_WITHIN_THREAD: contextvars.ContextVar[bool] = contextvars.ContextVar("jitflow_within_op_thread", default=False)


class _BadResult(errors.InvalidArgumentError):
    """Tells jitflow's complaint about a result from whatever the op itself raises."""


class UserKernel(NumpyKernel):
    def _bind(self, definition: UserOpDef, env: Environment) -> Callable[[Sequence[Any]], Any]:
        self._supervisor, definition = definition.supervisor, definition.supervised or definition
        function, keywords = definition.kernel, definition.keywords(self.node.attrs)
        self._definition = definition
        self._is_coroutine = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        most = definition.declared.max_concurrency
        self._limit = env.resources.get_or_create(definition, lambda: Limit(most)) if most else None
        self._is_direct = self._is_coroutine and not most and not self._supervisor
        return lambda inputs: function(*inputs, **keywords)

    def start(self, inputs: Sequence[Any], threads: Workers) -> Awaitable[Any]:
        if self._supervisor:
            return self._supervisor(inputs, lambda own: self._call_with_care(own, threads))
        return self._function(inputs) if self._is_direct else self._call_with_care(inputs, threads)

    def results_of(self, returned: Any) -> list[Any]:
        return self._arrays(returned) if self._is_direct else returned

    def lasting(self, results: Sequence[Any]) -> list[Any]:
        """Return copies of the results, since the function may go on to reuse its arrays."""
        return [np.array(result) for result in results]

    async def _call_with_care(self, inputs: Sequence[Any], threads: Workers) -> list[Any]:
        permit = await self._limit.acquire() if self._limit else None
        try:
            result = self._function(inputs) if self._is_coroutine else await self._on_thread(inputs, threads)
            return result if isinstance(result, list) else self._arrays(await result)
        finally:
            if permit:
                permit.release()

    def async_failure(self, error: BaseException, where: str) -> BaseException:
        """Return what the op raised, which reaches the caller as itself, with the facts in notes."""
        if isinstance(error, _BadResult):
            return self.locate(self.node._error(error.message), where)
        blame = self.node._error(f"raised this {where}".rstrip())
        for note in (blame.message, *getattr(blame, "__notes__", ())):
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        return error

    def _arrays(self, returned: Any) -> list[Any]:
        try:
            return self._definition.arrays(returned)
        except errors.InvalidArgumentError as error:
            raise _BadResult(error.message) from None

    def _call(self, inputs: Sequence[Any]) -> Any:
        """Return the results, or what is to be awaited for them if the function only wraps a coroutine."""
        _IS_WITHIN_THREAD.set(True)
        returned = self._function(inputs)
        return returned if inspect.isawaitable(returned) else self.lasting(self._arrays(returned))

    async def _on_thread(self, inputs: Sequence[Any], threads: Workers) -> Any:
        """Call the function on a thread. That cannot be interrupted, so even a cancellation waits for a begun call."""
        rank = -1 if _IS_WITHIN_THREAD.get() else 0  # all threads may be taken by calls that wait for this one
        call = threads.call(contextvars.copy_context().run, self._call, inputs, rank=rank)
        try:
            await _ended(call)
        except asyncio.CancelledError:
            while not call.cancel() and not call.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await _ended(call)
            if not call.cancelled() and not call.exception() and inspect.iscoroutine(call.result()):
                call.result().close()
            raise
        else:
            return call.result()
        finally:
            del call  # its error would form a cycle with this frame


def _ended(call: Future[Any]) -> asyncio.Future[None]:
    waiter = asyncio.get_running_loop().create_future()
    call.add_done_callback(lambda _: wake(waiter))
    return waiter
