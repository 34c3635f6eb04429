"""Keeps the garbage collector away from work that makes many long-lived objects."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Its passes over a growing graph find nothing, and take longer than building the graph does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collector_skipped() -> Iterator[None]:
    """Like `collector_paused`, but without the long pass over the new objects afterwards, which stalls all threads."""
    with collector_paused():
        try:
            yield
        finally:
            if not gc.get_freeze_count():  # objects that the application has frozen must stay so
                gc.freeze()
                gc.unfreeze()  # that has moved every object to the oldest generation, without looking at any
