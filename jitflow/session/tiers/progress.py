"""A line on a terminal or in a notebook, while a run has been waiting for the compiler for long."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 2.0
_PAUSE_SECONDS = 0.25
_WIDEST = 79  # a line that wraps cannot be erased

Status = Callable[[], str | None]  # what a run waits for, or None if it no longer waits for the compiler


class _Line:
    """Shows the oldest wait, from a thread that lives only while there are waits."""

    def __init__(self) -> None:
        self.is_muted = False  # the command line has a report of its own
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waits: dict[Status, float] = {}
        self._has_thread, self._width = False, 0

    def add(self, status: Status) -> None:
        """Show a wait until it is removed or its status is None."""
        if self.is_muted or not _is_watched():
            return
        with self._changed, contextlib.suppress(RuntimeError):  # no thread can be started
            self._waits[status] = time.monotonic()
            if not self._has_thread:
                threading.Thread(target=self._serve, name="jitflow-progress", daemon=True).start()
                self._has_thread = True

    def remove(self, status: Status) -> None:
        with self._changed:
            if self._waits.pop(status, None) is not None and not self._waits:
                self._draw("")
                self._changed.notify()

    def _serve(self) -> None:
        with self._changed:
            while self._waits:
                self._redraw()
                self._changed.wait(_PAUSE_SECONDS)
            self._has_thread = False

    def _redraw(self) -> None:
        status, since = next(iter(self._waits.items()))
        if (text := status()) is None:
            self.remove(status)
        elif (seconds := time.monotonic() - since) > QUIET_SECONDS:
            self._draw(f"jitflow: {seconds:.0f} s, {text.partition(' (')[0]}"[:_WIDEST])

    def _draw(self, text: str) -> None:
        if text or self._width:
            with contextlib.suppress(OSError, ValueError):
                sys.stderr.write(f"\r{text:{self._width}}" + "\r" * (not text))
                sys.stderr.flush()
        self._width = len(text)


def _is_watched() -> bool:
    """Return whether standard error is a terminal or a notebook's."""
    try:
        return type(sys.stderr).__module__.startswith("ipykernel.") or sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, or closed
        return False


@contextmanager
def showing(status: Status) -> Iterator[None]:
    """Show a wait that lasts as long as the block. The line is erased before the program goes on."""
    LINE.add(own := lambda: status())  # runs that wait for the same thing come and go separately
    try:
        yield
    finally:
        LINE.remove(own)


LINE = _Line()
os.register_at_fork(after_in_child=LINE.reset)
