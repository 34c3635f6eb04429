"""A slow run pauses between its slices while the code that will replace its loop needs the GIL or the cores.

Such a run gets about a hundredth as far as that code would, so the pauses bring its end nearer.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jitflow.native.loader import LOADER

# A pause, in lengths of the slice before it.
_FOR_THE_GIL, _FOR_THE_CORES = 10, 4
_MOST_SECONDS = 1.5  # for all of a run's pauses, since it may be nearly done
_SHARE_OF_TIMEOUT = 8
_POLL_SECONDS = 0.002

_preparing: set[int] = set()


@contextmanager
def preparing() -> Iterator[None]:
    """Mark the building and loading of faster code. Each of its many system calls would wait 5 ms for the GIL."""
    _preparing.add(threading.get_ident())
    try:
        yield
    finally:
        _preparing.discard(threading.get_ident())


def allowance(seconds_at_stake: float, timeout: float | None) -> float:
    """Return for how long a run may pause in all, given how long it has taken or is expected to."""
    return min(_MOST_SECONDS, seconds_at_stake / 2, math.inf if timeout is None else timeout / _SHARE_OF_TIMEOUT)


def pause(slice_seconds: float, most_seconds: float, is_waiting: Callable[[], bool]) -> float:
    """Sleep for as long as that helps and the run is waiting for its replacement, and return the seconds."""
    started = time.monotonic()
    while is_waiting() and time.monotonic() - started < min(most_seconds, slice_seconds * _pause_per_slice()):
        time.sleep(_POLL_SECONDS)
    return time.monotonic() - started


def _pause_per_slice() -> int:
    return _FOR_THE_GIL if _preparing else _FOR_THE_CORES if LOADER.fills_every_core else 0
