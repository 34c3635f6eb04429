"""Makes the garbage collector's full passes rarer while very many runs are in flight.

A run in flight is some thirty objects, none of them garbage. At the usual rate, a full pass would walk over them all
for every 2,000 new runs, and stall the event loop each time. Young garbage is collected as ever.
"""

from __future__ import annotations

import gc

CROWD = 1000  # runs in one session

_RARER = 10


class _FullPasses:
    def __init__(self) -> None:
        self._crowded: set[int] = set()
        self._usual = self._raised = 0

    def begin_crowd(self, owner: object) -> None:
        young, middle, old = gc.get_threshold()
        if old != self._raised:
            self._usual, self._raised = old, old * _RARER
            gc.set_threshold(young, middle, self._raised)
        self._crowded.add(id(owner))

    def end_crowd(self, owner: object) -> None:
        """A threshold that the application has set meanwhile is left alone."""
        self._crowded.discard(id(owner))
        young, middle, old = gc.get_threshold()
        if not self._crowded and old == self._raised != 0:
            self._raised = 0
            gc.set_threshold(young, middle, self._usual)


full_passes = _FullPasses()
