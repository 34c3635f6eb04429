"""A session's step lock. Steps hold it shared, and a save, a restore or an assignment holds it exclusively."""

from __future__ import annotations

import asyncio
import ctypes
import threading
import weakref
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from time import monotonic
from typing import Any

from jitflow.kernels.steps import COUNTER_BITS, FIRST_CLOSED_BIT, count_steps
from jitflow.native.primitives import atomic_add, atomic_load
from jitflow.ops.environment import Resources
from jitflow.ops.flow.steps import LAST_LEVEL
from jitflow.sched.forking import survive_forks, undisturbed
from jitflow.sched.waking import wake

# For each op around the current task that is within a step: its lock's address, its task, and its `DEPTH_ATTR`.
_OPS: ContextVar[tuple[tuple[int, weakref.ref[Any], int], ...]] = ContextVar("jitflow_ops_in_steps", default=())

PATIENCE_SECONDS = 0.5

_POLL_SECONDS = 0.001
_FAIRNESS_SECONDS = 0.05  # steps that were held back have this long to begin before the lock closes again
_COUNTERS = (1 << FIRST_CLOSED_BIT) - 1

Sleep = Callable[[float], Awaitable[None]]


class _Claim:
    """One attempt to hold the lock exclusively. It accepts a state within `level` compound steps."""

    def __init__(self, level: int, expiry: float) -> None:
        self.level, self.expiry = level, expiry
        self.is_granted = False


class StepLock:
    """A reader-writer lock over steps. Counters decide when it is granted; time, only when to settle for less or retry.

    A claim closes the lock to new steps, and waits for those under way. It first waits for compound steps too, and
    stops doing so if they last, as one with an endless loop does. A claim that is not granted in time lapses, since
    a step under way may be waiting for one that it holds back.
    """

    def __init__(self) -> None:
        self._word = ctypes.c_int64()
        self.address = ctypes.addressof(self._word)
        self.after_fork()
        survive_forks(self)

    @staticmethod
    def of(resources: Resources) -> StepLock:
        return resources.get_or_create(StepLock, StepLock)

    def after_fork(self) -> None:
        self._word.value = 0
        self._mutex = threading.RLock()  # a collected task leaves `_waiters` from wherever the collector runs
        self._claim: _Claim | None = None
        self._waiters: set[asyncio.Future[None]] = set()
        self._opened_at = 0.0

    @property
    def is_held(self) -> bool:
        return bool((claim := self._claim) and claim.is_granted)

    def enter_op(self, depth: int) -> None:
        """Note that the current task is that of an async op, and that a step is waiting for it."""
        others = [entry for entry in _OPS.get() if entry[0] != self.address or entry[2] > depth]
        _OPS.set((*others, (self.address, weakref.ref(asyncio.current_task()), depth)))

    def callers_depth(self) -> int:
        """Return the `DEPTH_ATTR` of the op that the caller is part of, or 0 if there is none or it has returned."""
        ops = ((task(), depth) for address, task, depth in _OPS.get() if address == self.address)
        return max((depth for task, depth in ops if task and not task.done()), default=0)

    async def begin_step(self, context: int, steps: int, closed_bit: int) -> None:
        """Wait until a run that found the lock closed has begun its step."""
        woken = None
        try:
            while True:
                with undisturbed, self._mutex:
                    self._waiters.discard(woken)
                    claim = self._claim
                    if claim and not claim.is_granted and monotonic() >= claim.expiry:
                        self._open()
                    # A step that the claim waits for is in turn waiting for this run.
                    is_awaited = claim and not claim.is_granted and self.callers_depth() > claim.level
                    if count_steps(context, steps, 0 if is_awaited else closed_bit):
                        return
                    assert claim
                    self._waiters.add(woken := asyncio.get_running_loop().create_future())
                # The claim's own event loop may be blocked, by this very run, so the waiter ends a lapsed claim.
                await asyncio.wait([woken], timeout=None if claim.is_granted else claim.expiry - monotonic())
        finally:
            with self._mutex:
                self._waiters.discard(woken)

    async def acquire(self, sleep: Sleep, level: int = 0) -> None:
        """Return with the lock held exclusively, within no more than `level` compound steps if that can be had."""
        patience = PATIENCE_SECONDS
        while not await self.try_to_acquire(sleep, level, patience):
            patience *= 2
            await sleep(2 * _POLL_SECONDS)  # lets a rival claim in

    async def try_to_acquire(self, sleep: Sleep, level: int, patience: float, *, by_force: bool = False) -> bool:
        """Make one claim, and return whether it was granted. `by_force`, it is granted where it would lapse."""
        while not (claim := self._close(level, patience)):
            await sleep(_POLL_SECONDS)
        try:
            since = monotonic()
            while self._claim is claim and not self._grant(claim):
                if monotonic() >= since + PATIENCE_SECONDS and self._settle_for_less(claim, patience):
                    since = monotonic()
                elif monotonic() >= since + patience:
                    return by_force and self._grant(claim, by_force=True)
                else:
                    await sleep(_POLL_SECONDS)
            return claim.is_granted
        finally:
            with undisturbed, self._mutex:
                if self._claim is claim and not claim.is_granted:
                    self._open()

    def release(self) -> None:
        with undisturbed, self._mutex:
            self._open()

    def _close(self, level: int, patience: float) -> _Claim | None:
        with undisturbed, self._mutex:
            if self._claim or (self._waiters and monotonic() < self._opened_at + _FAIRNESS_SECONDS):
                return None
            self._claim = _Claim(level, _expiry(patience))
            self._set_closed_levels(level + 1)
            return self._claim

    def _settle_for_less(self, claim: _Claim, patience: float) -> bool:
        """Accept a state within one more compound step, and return True, if one such is under way."""
        with undisturbed, self._mutex:
            is_inside = self._counters(claim.level) & (1 << COUNTER_BITS) - 1
            if self._claim is not claim or claim.level == LAST_LEVEL or not is_inside:
                return False
            claim.level, claim.expiry = claim.level + 1, _expiry(patience)
            self._set_closed_levels(claim.level + 1)
            return True

    def _grant(self, claim: _Claim, *, by_force: bool = False) -> bool:
        with undisturbed, self._mutex:
            claim.is_granted = self._claim is claim and (by_force or not self._counters(claim.level))
            return claim.is_granted

    def _open(self) -> None:
        self._claim, self._opened_at = None, monotonic()
        self._set_closed_levels(0)
        self._waiters = {waiter for waiter in self._waiters if wake(waiter)}

    def _counters(self, level: int) -> int:
        """Return the counters of the steps that a claim at this level waits for."""
        return (atomic_load(self.address) & _COUNTERS) >> COUNTER_BITS * level

    def _set_closed_levels(self, count: int) -> None:
        closed = atomic_load(self.address) & ~_COUNTERS
        atomic_add(self.address, ((1 << count) - 1 << FIRST_CLOSED_BIT) - closed)


def _expiry(patience: float) -> float:
    """Return a time by which a claim whose event loop runs has given up by itself."""
    return monotonic() + patience + PATIENCE_SECONDS
