"""A bounded buffer that tasks on any threads and event loops share, each side served in order of arrival."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar

from jitflow.errors import CancelledError, OutOfRangeError


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Waiter:
    """A place in a line. The task is only woken, and moves elements itself, so a cancelled one has moved none."""

    def __init__(self, wanted: int = 0) -> None:
        self.wanted = wanted
        self.woken: asyncio.Future[None] | None = None

    def wake(self) -> bool:
        """Return False if the task will never run again."""
        woken, self.woken = self.woken, None
        if woken is not None:
            try:
                woken.get_loop().call_soon_threadsafe(_resolve, woken)
            except RuntimeError:
                return False
        return True


class Loan:
    """Elements that were taken from a channel, and that count as its own until the loan ends or its run does."""

    _by_number: ClassVar[weakref.WeakValueDictionary[int, Loan]] = weakref.WeakValueDictionary()

    def __init__(self, loans_of_run: set[Loan]) -> None:
        self.elements: list[Any] = []
        self.deposit: Deposit | None = None  # kept alive for as long, since a tensor only refers to it
        self._loans_of_run = loans_of_run
        loans_of_run.add(self)
        self._by_number[id(self)] = self

    @classmethod
    def numbered(cls, number: int) -> Loan:
        """Return the loan whose `id` a tensor holds."""
        return cls._by_number[number]

    @staticmethod
    def current() -> Loan:
        """Return the current task's loan. A kernel that is sent to a worker cannot refer to `LOAN` itself."""
        loan = LOAN.get()
        assert loan
        return loan

    def end(self) -> None:
        self.elements, self.deposit = [], None
        self._loans_of_run.discard(self)


class Deposit:
    """Elements that a step enqueues. They count as the channel's from that step on, whenever they are really put."""

    def __init__(self, channel: Channel, elements: list[Any], loan: Loan) -> None:
        self.elements, self.waiting = elements, deque(elements)
        self.is_settled = self._is_delivered = False
        self._channel, self._loan = channel, loan
        loan.deposit = self
        channel.expect(self)

    def settle(self) -> None:
        """Note that the step is being made."""
        self.is_settled = True
        if self._is_delivered:
            self._loan.end()

    async def deliver(self) -> None:
        await self._channel.put(self.elements, self.waiting)
        self._is_delivered = True
        if self.is_settled:
            self._loan.end()


LOAN: ContextVar[Loan | None] = ContextVar("jitflow_loan", default=None)  # for what the current task takes


class Channel:
    def __init__(self, capacity: int, reserve: int = 0, random_words: Iterator[int] | None = None) -> None:
        """Make an empty channel.

        `reserve` elements are held back until it is closed. With `random_words`, elements leave in random order.
        """
        self.capacity = sys.maxsize if capacity < 0 else capacity
        self.is_closed = False
        self.reserve, self._random_words = reserve, random_words
        self._elements: deque[Any] = deque()
        self._start_lines()

    def _start_lines(self) -> None:
        self._process = os.getpid()
        self._lock = threading.RLock()  # a collected task leaves its line from wherever the collector runs
        self._loans: weakref.WeakKeyDictionary[Loan, None] = weakref.WeakKeyDictionary()
        self._deposits: weakref.WeakKeyDictionary[Deposit, None] = weakref.WeakKeyDictionary()
        self._putters: deque[_Waiter] = deque()
        self._takers: deque[_Waiter] = deque()

    @property
    def size(self) -> int:
        return len(self._elements)

    def expect(self, deposit: Deposit) -> None:
        self._forget_parents_waiters()
        with self._lock:
            self._deposits[deposit] = None

    async def put(self, elements: list[Any], rest: deque[Any] | None = None) -> None:
        """Add the elements, moving them out of `rest` as room appears. A cancel withdraws those not yet taken."""
        waiting = deque(elements) if rest is None else rest

        def add() -> bool:
            self._check_open()
            for _ in range(min(len(waiting), self._room())):
                self._elements.append(waiting.popleft())
            return not waiting

        def withdraw() -> None:
            if len(waiting) < len(elements):
                own = set(map(id, elements))
                self._elements = deque(element for element in self._elements if id(element) not in own)

        if elements:
            self._forget_parents_waiters()
            await self._in_turn(self._putters, _Waiter(), add, withdraw)

    async def take(self, count: int, *, or_fewer: bool = False) -> list[Any]:
        """Remove `count` elements at once. `or_fewer` accepts the last few of a closed channel."""
        taken: list[Any] = []

        def remove() -> bool:
            if self.size < count + self.reserve and not self.is_closed:
                return False
            if self.size < (1 if or_fewer else count):
                raise OutOfRangeError(f"the queue is closed, and holds {self.size} of the {count} elements wanted")
            taken.extend(self._pop() for _ in range(min(count, self.size)))
            if loan := LOAN.get():
                loan.elements, self._loans[loan] = taken, None
            return True

        self._forget_parents_waiters()
        await self._in_turn(self._takers, _Waiter(count), remove, lambda: None)
        return taken

    def elements(self) -> list[Any]:
        """Return the elements as of the steps made so far: those on loan, those held, and those still to be put."""
        self._forget_parents_waiters()
        with self._lock:
            early = {id(each) for deposit in self._deposits if not deposit.is_settled for each in deposit.elements}
            late = [each for deposit in self._deposits if deposit.is_settled for each in deposit.waiting]
            lent = [each for loan in self._loans for each in loan.elements]
            return [each for each in (*lent, *self._elements, *late) if id(each) not in early]

    def replace(self, elements: list[Any]) -> None:
        """Hold `elements` in place of the present ones, even if they exceed the capacity."""
        self._forget_parents_waiters()
        with self._lock:
            self._elements = deque(elements)
            for deposit in self._deposits:
                if deposit.is_settled:
                    deposit.waiting.clear()
            self._wake(self._putters)
            self._wake(self._takers)

    async def close(self) -> None:
        """Close the channel once the puts that are already waiting have finished."""

        def shut() -> bool:
            self._check_open()
            self.is_closed = True
            return True

        self._forget_parents_waiters()
        await self._in_turn(self._putters, _Waiter(), shut, lambda: None)

    def abort(self) -> None:
        """Close the channel now, and fail the puts that are waiting."""
        with self._lock:
            self.is_closed = True
            self._wake(self._putters)
            self._wake(self._takers)

    def _forget_parents_waiters(self) -> None:
        """Forget the parent's waiters after a fork, since they would stand first in line for ever."""
        if self._process != os.getpid():
            self._start_lines()

    def _check_open(self) -> None:
        if self.is_closed:
            raise CancelledError("the queue is closed")

    def _room(self) -> int:
        # A batch that is larger than the capacity gathers here, where a cancelled wait leaves it in order.
        wanted = self._takers[0].wanted + self.reserve if self._takers else 0
        return max(self.capacity, wanted) - self.size

    def _pop(self) -> Any:
        if self._random_words is None:
            return self._elements.popleft()
        index = next(self._random_words) % self.size
        self._elements[index], self._elements[-1] = self._elements[-1], self._elements[index]
        return self._elements.pop()

    async def _in_turn(
        self, line: deque[_Waiter], waiter: _Waiter, attempt: Callable[[], bool], undo: Callable[[], None]
    ) -> None:
        other_line = self._takers if line is self._putters else self._putters
        with self._lock:
            line.append(waiter)
        try:
            while True:
                with self._lock:
                    size, is_first = self.size, line[0] is waiter
                    if is_first and attempt():
                        return
                    woken = waiter.woken = asyncio.get_running_loop().create_future()
                    # A putter may have added some of its elements, and a taker may have raised the limit.
                    if is_first and (self.size != size or line is self._takers):
                        self._wake(other_line)
                await woken
        except asyncio.CancelledError:
            with self._lock:
                undo()
            raise
        finally:
            with self._lock:
                if waiter in line:
                    line.remove(waiter)
                self._wake(line)
                self._wake(other_line)

    @staticmethod
    def _wake(line: deque[_Waiter]) -> None:
        while line and not line[0].wake():
            line.popleft()
