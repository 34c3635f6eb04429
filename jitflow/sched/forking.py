"""Makes `fork` wait for jitflow's work on other threads.

A child has only the thread that forked. A lock, a half-imported module or a half-updated variable that another thread
had would stay so for ever, so such work is done inside `with undisturbed:`.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from threading import get_ident
from typing import Protocol

_PATIENCE_SECONDS = 10.0  # a fork is not held up for ever by one endless kernel
_POLL_SECONDS = 0.0005


class _Gate:
    """A re-entrant shared lock that holds `fork` back. It takes no real lock unless a fork is waiting."""

    def __init__(self) -> None:
        self._inside: list[int] = []  # read through copies: without the GIL, a scan could miss an item that moves
        self._forker: int | None = None
        self._forking = threading.RLock()

    def __enter__(self) -> None:
        self._inside.append(me := get_ident())
        while self._forker not in (None, me) and self._inside.copy().count(me) == 1:
            self._inside.remove(me)
            with self._forking:
                pass
            self._inside.append(me)

    def __exit__(self, *_: object) -> None:
        self._inside.remove(get_ident())

    def shut(self) -> None:
        self._forking.acquire()
        self._forker, deadline = get_ident(), time.monotonic() + _PATIENCE_SECONDS
        while set(self._inside.copy()) - {self._forker} and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def open(self) -> None:
        self._forker = None
        self._forking.release()

    def open_in_child(self) -> None:
        self._inside = [thread for thread in self._inside if thread == self._forker]
        self._forker, self._forking = None, threading.RLock()
        for survivor in list(_survivors):
            survivor.after_fork()


class Survivor(Protocol):
    def after_fork(self) -> None:
        """Forget, in the child, the parent's threads and the work that they would have done."""


undisturbed = _Gate()
_survivors: weakref.WeakSet[Survivor] = weakref.WeakSet()
survive_forks = _survivors.add

os.register_at_fork(before=undisturbed.shut, after_in_parent=undisturbed.open, after_in_child=undisturbed.open_in_child)
