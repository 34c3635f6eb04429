"""`max_concurrency`: a semaphore that serves several event loops and threads, and that nested runs cannot deadlock.

An op keeps its permit while it awaits a run, and that run may need a permit too. When all holders of a limit wait, in
the end, for one another, one call is let in over the limit. It takes the place of a holder that can do nothing.
"""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections import OrderedDict
from contextvars import ContextVar

from jitflow.sched.waking import wake

_ENCLOSING: ContextVar[tuple[Permit, ...]] = ContextVar("jitflow_enclosing_permits", default=())


class Limit:
    def __init__(self, most: int) -> None:
        self.most = most
        self.holders: set[Permit] = set()
        self.waiting: OrderedDict[Permit, asyncio.Future[None]] = OrderedDict()
        with _allocator.lock:
            _allocator.limits.add(self)

    async def acquire(self) -> Permit:
        """Wait for a permit. Call it in a task of its own, since the permit stays in the task's context."""
        permit = Permit(self, tuple([outer for outer in _ENCLOSING.get() if outer in outer.limit.holders]))
        _ENCLOSING.set((*permit.enclosing, permit))
        if turn := _allocator.ask(permit):
            try:
                await turn
            except BaseException:
                permit.release()
                raise
        return permit


class Permit:
    """One call's place, in the queue or under way. `enclosing` are those of the calls that wait for this one."""

    def __init__(self, limit: Limit, enclosing: tuple[Permit, ...]) -> None:
        self.limit, self.enclosing = limit, enclosing

    def release(self) -> None:
        _allocator.give_back(self)


class _PermitAllocator:
    """Hands out the permits of all limits, since a deadlock may involve several, in several Sessions."""

    def __init__(self) -> None:
        self.limits: weakref.WeakSet[Limit] = weakref.WeakSet()
        self.start_afresh()

    def start_afresh(self) -> None:
        self.lock = threading.RLock()  # the garbage collector may end an abandoned call at any point
        self._nested: dict[Permit, None] = {}  # those that wait, within a call that holds another
        for limit in self.limits:
            limit.holders.clear()
            limit.waiting.clear()

    def ask(self, permit: Permit) -> asyncio.Future[None] | None:
        """Grant a permit at once and return None, or queue it and return the future to await."""
        limit = permit.limit
        with self.lock:
            if len(limit.holders) < limit.most:
                limit.holders.add(permit)
                return None
            turn = limit.waiting[permit] = asyncio.get_running_loop().create_future()
            if permit.enclosing:
                self._nested[permit] = None
                self._break_deadlocks()
            return turn

    def give_back(self, permit: Permit) -> None:
        limit = permit.limit
        with self.lock:
            limit.holders.discard(permit)
            limit.waiting.pop(permit, None)
            self._nested.pop(permit, None)
            while limit.waiting and len(limit.holders) < limit.most:
                self._grant(next(iter(limit.waiting)))
            self._break_deadlocks()

    def _grant(self, permit: Permit) -> None:
        self._nested.pop(permit, None)
        if wake(permit.limit.waiting.pop(permit)):
            permit.limit.holders.add(permit)

    def _break_deadlocks(self) -> None:
        stuck = list(self._nested)
        while stuck:
            blocked = {outer for permit in stuck for outer in permit.enclosing}
            hopeless = {limit for limit in {permit.limit for permit in stuck} if limit.holders <= blocked}
            still_stuck = [permit for permit in stuck if permit.limit in hopeless]
            if len(still_stuck) == len(stuck):
                self._grant(still_stuck.pop())
            stuck = still_stuck


_allocator = _PermitAllocator()
os.register_at_fork(after_in_child=_allocator.start_afresh)
