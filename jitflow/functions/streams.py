"""`jf.parallel` and `jf.source`, as Python runs them."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any, TypeVar

import numpy as np

from jitflow.build.user_ops import op
from jitflow.errors import FailedPreconditionError, InvalidArgumentError

T = TypeVar("T")

_ITEMS_AHEAD = 2


def parallel(iterable: Iterable[T], limit: int) -> Iterable[T]:
    """Mark a `for` loop of a `jf.function` as one in which the ops of up to `limit` iterations may be in flight.

    The result is that of the plain loop. After a `break`, a `return` or an error, the calls that had begun for later
    iterations are cancelled, and their errors dropped. Outside a `jf.function` it returns `iterable`.
    """
    if isinstance(limit, bool) or not isinstance(limit, int | np.integer) or not 0 < limit < 2**31:
        raise InvalidArgumentError(f"the limit of jf.parallel must be a positive integer, not {limit!r}")
    return iterable


class Source:
    """An async iterator over the items of another, as arrays. A `jf.function` reads it a few items ahead."""

    def __init__(self, iterable: AsyncIterable[Any], dtypes: Any, shapes: Any) -> None:
        if not hasattr(iterable, "__aiter__"):
            raise InvalidArgumentError(f"jf.source takes an async iterable, not {iterable!r:.60}")
        self._definition = op(dtypes, shapes, "source")(source).definition
        self._iterable = iterable
        self._iterator: AsyncIterator[Any] | None = None
        self._ahead: deque[Any] = deque()  # what has been read and not taken: each item's arrays, or an exception
        self._reader: asyncio.Task[None] | None = None
        self._arrival: asyncio.Future[None] | None = None

    def __aiter__(self) -> Source:
        return self

    async def __anext__(self) -> Any:
        arrays = self._take() if self._ahead else await self._read()
        items = [array if array.ndim else array[()] for array in arrays]
        return tuple(items) if self._definition.declared.gives_list else items[0]

    async def _read(self) -> list[Any]:
        self._iterator = aiter(self._iterable) if self._iterator is None else self._iterator
        try:
            item = await anext(self._iterator)
        except StopAsyncIteration:
            self._iterator = None  # an iterable that can start again does so for the next loop
            raise
        try:
            return [np.array(array) for array in self._definition.arrays(item)]
        except InvalidArgumentError as error:
            raise InvalidArgumentError(error.message.replace("the op's result", "the source's item")) from None

    def _take(self) -> list[Any]:
        if isinstance(self._ahead[0], Exception):
            raise self._ahead.popleft()
        return self._ahead.popleft()

    async def _next_arrays(self) -> list[Any]:
        """Return the next item, and have those after it read in the meantime."""
        self._read_ahead()
        while not self._ahead:
            self._arrival = asyncio.get_running_loop().create_future()
            await self._arrival
        arrays = self._take()
        self._read_ahead()
        return arrays

    def _read_ahead(self) -> None:
        if (self._reader is None or self._reader.done()) and self._has_room():
            self._reader = asyncio.create_task(self._fill())

    def _has_room(self) -> bool:
        return len(self._ahead) < _ITEMS_AHEAD and not (self._ahead and isinstance(self._ahead[-1], Exception))

    async def _fill(self) -> None:
        while self._has_room():
            try:
                self._ahead.append(await self._read())
            except asyncio.CancelledError:
                message = "the source was cancelled in the middle of an item, when a function stopped reading it"
                self._ahead.append(FailedPreconditionError(message))
                raise
            except Exception as error:
                self._ahead.append(error)
            finally:
                if self._arrival and not self._arrival.done():
                    self._arrival.set_result(None)

    async def _stop_reading(self) -> None:
        reader, self._reader = self._reader, None
        if reader and reader.cancel():
            cancellation = None
            while not reader.done():
                try:
                    await asyncio.wait([reader])
                except asyncio.CancelledError as error:
                    cancellation = error  # passed on once the iterable has cleaned up
            if cancellation:
                raise cancellation


def source(iterable: AsyncIterable[Any], dtypes: Any, shapes: Any = None) -> Source:
    """Return an argument for a `jf.function`, which can read it with `async for`.

    `dtypes` and `shapes` describe each item as `jf.op` describes a result, so a list of dtypes is for tuples. Items
    are read in order, a few ahead of the loop. Those that a loop leaves unread are there for the next one.
    """
    return Source(iterable, dtypes, shapes)
