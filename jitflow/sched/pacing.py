"""Keeps runs that execute on the event loop from hogging it.

Most of the state is shared by all loops, since the fast path cannot afford to look a loop up. It only decides when
to give way, so a race or another loop's doings cost at most a needless turn of the loop.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import ClassVar
from weakref import WeakValueDictionary

_SECONDS_A_TURN = 0.002
_HEAVY_SECONDS = 0.0002  # lighter runs would spend a large share of their time on queueing

_Line = deque[tuple[float, Callable[[], None]]]

# Each line is held by its loop's callback, so it goes when the loop is closed.
_lines: WeakValueDictionary[asyncio.AbstractEventLoop, _Line] = WeakValueDictionary()


class Pacing:
    next_yield = 0.0  # a run that finishes inline never lets the loop turn, so one yields every so often
    yielding: ClassVar[list[None]] = []  # an item for each task that is doing so; `+=` could lose counts
    is_turn_exhausted = False  # this turn of the loop has been long enough, so heavy runs wait for a later one


async def let_others_run() -> None:
    Pacing.yielding.append(None)
    Pacing.is_turn_exhausted = True
    try:
        await asyncio.sleep(0)
    finally:
        # Tasks in tight loops share one allowance.
        Pacing.next_yield = monotonic() + _SECONDS_A_TURN / max(len(Pacing.yielding), 1)
        Pacing.yielding.pop()
        Pacing.is_turn_exhausted = False


def exhaust_turn(loop: asyncio.AbstractEventLoop) -> None:
    Pacing.is_turn_exhausted = True
    loop.call_soon(setattr, Pacing, "is_turn_exhausted", False)


class Weight:
    """How long one plan's runs take on the event loop: the less of the last two, as one may have been interrupted."""

    def __init__(self) -> None:
        self.seconds = self._last = 0.0

    @property
    def is_heavy(self) -> bool:
        return self.seconds > _HEAVY_SECONDS

    def note(self, seconds: float) -> None:
        self.seconds, self._last = min(seconds, self._last), seconds


def call_in_turn(loop: asyncio.AbstractEventLoop, seconds: float, callback: Callable[[], None]) -> None:
    """Queue work of this length. Each turn of the event loop lets a few of those that wait go on, in order."""
    if (line := _lines.get(loop)) is None:
        line = _lines[loop] = deque()
        loop.call_soon(_serve_line, loop, line)
    line.append((seconds, callback))


def _serve_line(loop: asyncio.AbstractEventLoop, line: _Line) -> None:
    seconds_left = _SECONDS_A_TURN
    while line and seconds_left > 0:
        seconds, callback = line.popleft()
        seconds_left -= seconds
        callback()
    if line:
        loop.call_soon(_serve_line, loop, line)
    else:
        del _lines[loop]
