"""Decides whether the calls of one signature run at once or in batches, with no settings."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from time import monotonic
from typing import Any

from jitflow.errors import InvalidArgumentError, UnavailableError
from jitflow.serving.config import Batching
from jitflow.session.api.callable import GraphCallable

_QUICK_SECONDS = 150e-6  # joining calls that are quicker than this costs more than it saves
_SLOW_CALLS = 3  # in a row, before batching begins
_SAMPLE_EVERY = 1024
_MOST_WAIT_SECONDS = 1.0


class Dispatcher:
    """Dynamic batching: the calls that arrive while a batch runs make the next one, so a lone call never waits."""

    def __init__(self, function: GraphCallable, batching: Batching) -> None:
        self._single, self._most_calls = function, batching.most_calls
        self._batched = function.batched(batching.most_rows, batching.delay, 1 << 30)
        self._keys = list(function.inputs)  # a call by position is quicker
        self._may_batch: bool | None = None
        self._slow_calls = self._calls = self._running = 0
        self._is_open = False  # calls still join the batch that is forming
        self._delay = batching.delay
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    async def warm_up(self, inputs: Mapping[str, Any]) -> None:
        await self._batched.warm_up(**inputs)

    async def __call__(self, inputs: Mapping[str, Any]) -> Any:
        self._calls += 1
        if self._slow_calls < _SLOW_CALLS or self._calls % _SAMPLE_EVERY < _SLOW_CALLS:
            start = monotonic()
            results = await (self._single(*inputs.values()) if [*inputs] == self._keys else self._single(**inputs))
            self._slow_calls = 0 if monotonic() - start < _QUICK_SECONDS else self._slow_calls + 1
            return results
        if self._may_batch is None:
            await self._check(inputs)
        if not self._may_batch:
            return await self._single(**inputs)
        if self._running and not self._is_open:
            await self._next_batch()
        if not self._is_open:
            self._is_open = True
            asyncio.get_running_loop().call_later(self._delay, setattr, self, "_is_open", False)
        self._running += 1
        try:
            return await self._batched(**inputs)
        finally:
            self._running -= 1
            if not self._running:
                self._release()

    async def _check(self, inputs: Mapping[str, Any]) -> None:
        """Find whether calls like this one can share a run. If not, none is made to wait for another."""
        try:
            await self._batched.check_batching(**inputs)
            self._may_batch = True
        except InvalidArgumentError as error:
            if "cannot be batched" not in error.message:
                raise
            self._may_batch = False

    async def _next_batch(self) -> None:
        if len(self._waiting) >= self._most_calls:
            raise UnavailableError("the batching queue is full; try again")
        loop = asyncio.get_running_loop()
        self._waiting.append(turn := loop.create_future())
        self._timer = self._timer or loop.call_later(_MOST_WAIT_SECONDS, self._release)  # one long run blocks nobody
        await turn

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        for turn in waiting:
            if not turn.done():
                turn.set_result(None)
