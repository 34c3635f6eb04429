"""Keeps runs that execute on the event loop from hogging it.

The state is shared by all loops, since the quick way in cannot afford to look a loop up. It only decides when to give
way, so a race or another loop's doings cost at most a needless yield or a hop to a worker.
"""

from __future__ import annotations

import asyncio
from time import monotonic

_SECONDS_BETWEEN_YIELDS = 0.002
_HEAVY_SECONDS = 0.0002  # for less than this, a hop to a worker costs the loop as much as the work does
_HEAVY_IN_A_ROW = 2  # one may be the garbage collector's doing
_MOST_HEAVY_STEPS = 10


class Pacing:
    next_yield = 0.0  # a run that finishes inline never lets the loop turn, so one yields every so often
    yielding = 0  # tasks that are doing so
    is_crowded = False  # this turn of the loop has been long enough, so heavy work goes to workers
    heavy_seconds = 0.0  # of this turn


async def let_others_run() -> None:
    Pacing.yielding += 1
    Pacing.is_crowded = True
    try:
        await asyncio.sleep(0)
    finally:
        # Tasks in tight loops share one allowance.
        Pacing.next_yield = monotonic() + _SECONDS_BETWEEN_YIELDS / max(Pacing.yielding, 1)
        Pacing.yielding -= 1
        Pacing.is_crowded = False


def _end_turn() -> None:
    Pacing.heavy_seconds, Pacing.is_crowded = 0.0, False


class Weight:
    """Whether one plan's steps on the event loop have lately been long."""

    def __init__(self) -> None:
        self._heavy_steps = 0  # in a row
        self._trusted_for = 0  # steps; then one is timed again, as the machine may only have been busy

    def must_leave_loop(self) -> bool:
        """For a crowded turn."""
        self._trusted_for -= 1
        return self._trusted_for > 0

    def note_step(self, seconds: float) -> None:
        if seconds < _HEAVY_SECONDS:
            self._heavy_steps = self._trusted_for = 0
            return
        self._heavy_steps += 1
        if self._heavy_steps >= _HEAVY_IN_A_ROW:
            self._trusted_for = min(self._heavy_steps, _MOST_HEAVY_STEPS) ** 3
            Pacing.heavy_seconds += seconds
            Pacing.is_crowded |= Pacing.heavy_seconds > _SECONDS_BETWEEN_YIELDS
            asyncio.get_running_loop().call_soon(_end_turn)
